//! Every tuned constant of the search, with how it was chosen.
//!
//! *Measured* means read off a timing run. *By hand* means reasoned, and kept because nearby values did no better on
//! generated fabrics. No constant changes what a schedule means: each trades search time against schedule time.

/// How the portfolio spends its work.
pub mod portfolio {
    /// Each effort's work, most candidates of one engine, and gap to the bound. By hand: a third of a second, a few
    /// seconds and most of a minute.
    pub const QUICK: (f64, u32, f64) = (3e8, 4, 0.02);
    pub const NORMAL: (f64, u32, f64) = (4.4e9, 48, 0.005);
    pub const THOROUGH: (f64, u32, f64) = (4e10, 400, 0.001);

    /// The factor on the work for a fabric of so many NPUs. By hand: 16 times the NPUs get 8 times the work.
    pub fn growth(npus: u32) -> f64 {
        let times = (f64::from(npus) / 1024.0).max(1.0);
        times.sqrt() * times.sqrt().sqrt()
    }

    /// Once this share of the work is spent, so many times the gap end the search. By hand: late gains are small.
    pub const LATE_SHARE: f64 = 0.35;
    pub const LATE_GAP: u64 = 4;

    /// The most candidates that run side by side. By hand: wider waves learn less from each other.
    pub const WAVE: usize = 4;

    /// Past this many moves a job is large, and a schedule that meets the round bound is final. By hand: the textbook
    /// algorithms would then take many times as long as matching.
    pub const MANY_MOVES: f64 = 1e5;

    /// The textbook algorithms' work for each move, and in all. Measured.
    pub const BASELINE_WORK: (f64, f64) = (25e3, 4e8);

    /// Bytes for each node or link, each chunk, and each move of a listed schedule, with the judges'. Measured.
    pub const FABRIC_BYTES: f64 = 300.0;
    pub const CHUNK_BYTES: f64 = 200.0;
    pub const LISTED_BYTES: f64 = 200.0;

    /// For a runtime, finer chunks are not worth a search once they gain less than this factor. By hand.
    pub const LEAST_GAIN: f64 = 1.01;

    /// The work of the lower bound, whose searches are capped but whose set-up is not. Measured.
    pub fn bound_work(nodes: usize, links: usize) -> f64 {
        (100.0 * links as f64 * nodes as f64).min(1.5e8) + 2e3 * links as f64
    }
}

/// Fabrics with reducing switches. By hand: a large job cannot pay for every search.
pub mod reducing {
    /// The searches that use the switches come first if those bring the bound under this share of the plain one.
    pub const PROMISING: f64 = 0.95;

    /// Within so many times the bound, a large job is spared those of them that are left.
    pub const NEAR: f64 = 1.1;
}

/// Rounds, for PyTorch and JAX. All by hand.
pub mod rounds {
    /// The pieces per share that are tried, while the job has at most so many moves and a piece so many bytes.
    pub const CHUNKS: [u32; 10] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32];
    pub const SEARCHED_MOVES: usize = 1 << 16;
    pub const LEAST_CHUNK: u64 = 1024;

    /// A round may last as long as so many chunks take on the slowest route, or on the fastest.
    pub const CHUNKS_PER_ROUND: [u64; 9] = [1, 2, 3, 4, 6, 8, 12, 16, 24];

    /// The factors by which one round's length is changed, and the moves that are placed while trying those.
    pub const STRETCHES: [f64; 6] = [0.51, 0.79, 1.26, 1.56, 2.0, 3.0];
    pub const STRETCHED_MOVES: usize = 1 << 23;

    /// The most passes over the moves to settle their rounds, and the most moves.
    pub const PASSES: usize = 16;
    pub const MOST_MOVES: usize = 1 << 22;
}

/// Groups that are solved apart.
pub mod groups {
    /// The share of the work for solving the parts. By hand: the rest is for engines that also use the idle links.
    pub const SOLVE_SHARE: f64 = 0.4;

    /// Within so many times the bound, a quick search of a large job leaves the idle links alone. By hand.
    pub const QUICK_GAP: f64 = 1.15;

    /// Finding the parts may take this share of the work, or of routing every chunk once if that is more. By hand.
    pub const SPLIT_SHARE: f64 = 0.1;

    /// Past so many ranks times links, a group's routes are found from this many of its ranks. By hand: about a second.
    pub const SAMPLED_STEPS: usize = 50_000_000;
    pub const SAMPLED_SOURCES: usize = 3;

    /// The work of looking at one link on the way, and of merging and simulating one move. By hand.
    pub const STEP_WORK: f64 = 10.0;
    pub const MOVE_WORK: f64 = 300.0;
}

/// The list scheduler.
pub mod scheduler {
    /// The work of one pass for each move, over a direct link and through switches, and its bytes. Measured.
    pub const MOVE_WORK: (f64, f64) = (450.0, 900.0);
    pub const MOVE_BYTES: f64 = 350.0;

    /// Trees are about this deep, in messages. It weighs the pipeline's fill against the latency per message. By hand.
    pub const TYPICAL_DEPTH: f64 = 10.0;
}

/// The symmetry engine.
pub mod symmetry {
    /// Its share of the work, and the multiples of the balanced piece count that it tries. By hand.
    pub const SHARE: f64 = 0.25;
    pub const FINENESS: [f64; 4] = [0.5, 1.0, 2.0, 4.0];

    /// Up to this many NPUs, routing does as well as a symmetry of whole servers. By hand.
    pub const FEW_NPUS: u32 = 64;

    /// The work on a tree grows with the size of a block, so larger ones gain nothing. By hand.
    pub const MAX_BLOCK: u32 = 256;

    /// The most rounds of changing parents, and the gain that each must bring for another to follow. By hand.
    pub const ROUNDS: (usize, f64) = (8, 0.002);

    /// An all-to-all's sweeps, and the batches in each: for a single sender, and for each of several. Primes, so that a
    /// batch takes its destinations from all over the fabric. A class's price is its load to the last figure. By hand.
    pub const SWEEPS: u32 = 3;
    pub const BATCHES: (usize, usize) = (61, 7);
    pub const STEEPNESS: i32 = 7;

    /// Measured, as is the work.
    pub const MOVE_BYTES: f64 = 400.0;

    pub fn work(moves: f64, passes: u32, block: u32, searched_links: usize) -> f64 {
        let each = 1500.0 + 250.0 * f64::from(passes) + 40.0 * f64::from(block - 1);
        moves * each + 1200.0 * (f64::from(block) / 8.0).max(1.0) * searched_links as f64
    }
}

/// The matching engine.
pub mod matching {
    /// For a flood that keeps nothing, its links' orders, or everything: the work for each message and for each move,
    /// and the bytes for each move. Measured.
    pub const STREAMED: (f64, f64, f64) = (110.0, 20.0, 0.5);
    pub const REPLAYED: (f64, f64, f64) = (400.0, 50.0, 7.0);
    pub const LISTED: (f64, f64, f64) = (700.0, 200.0, super::portfolio::LISTED_BYTES);

    /// Merged messages start at scattered times, and each takes so many times the work. Measured.
    pub const SCATTER: f64 = 3.5;

    /// With the bound spread over the hops of the longest path, a message may take this share of a hop's time, or this
    /// multiple of the geometric mean of that time and the latency. Measured on meshes and tori of 1,024 to 10,000 NPUs:
    /// shorter messages gain under 1% and take more work, and from 0.7 on the farthest chunks come late.
    pub const HOP_SHARE: f64 = 0.55;
    pub const BALANCE: f64 = 5.0;

    /// Until then it may take this share of the time so far. Measured likewise.
    pub const RAMP: f32 = 0.3;

    /// A link counts as slow only beside one that is over so many times as fast. By hand: merging evens out less.
    pub const MERGED_SLOW: u64 = 2;

    /// An average message is so full. Measured.
    pub const MEAN_FILL: f64 = 0.4;

    /// A merged flood cuts a share until the slowest NPU's links have so many chunks each. By hand: one more or less is
    /// then half the gap that ends a normal search.
    pub const CHUNKS_PER_LINK: f64 = 400.0;

    /// But into no piece of fewer bytes, since pieces are padded to whole elements. By hand.
    pub const LEAST_PIECE: u64 = 4096;

    /// The most pieces, and the share of the work that they may take. From a single root only many pieces fill a deep
    /// fabric, and no other engine can afford as many. By hand.
    pub const PIECES: (u32, f64) = (256, 1.0 / 16.0);
    pub const ROOTED_PIECES: (u32, f64) = (4096, 1.0);

    /// On a large all-reduce, the other engines go first if two floods in turn take so many times the bound. By hand.
    pub const IN_TURN: f64 = 1.05;

    /// Restarts run within this multiple of the round bound, on this share of the work, so many at once. By hand.
    pub const RESTART_GAP: f64 = 1.25;
    pub const RESTART_SHARE: f64 = 0.25;
    pub const RESTART_WAVE: u32 = 4;

    /// With a chunk's wire time below this many latencies, merged messages may beat the round bound. By hand.
    pub const SMALL_CHUNK: f64 = 8.0;
}

/// The routing engine.
pub mod routing {
    /// Where the search starts; it varies all but the sweeps. By hand.
    pub const DEPTH_WEIGHT: f64 = 4.0;
    pub const MERGED_LATENCIES: f64 = 200.0;
    pub const SURCHARGE: f64 = 10.0;
    pub const SWEEPS: u32 = 6;

    /// With fewer sweeps, routes are too uneven to be worth running beside another engine. By hand.
    pub const LEAST_SWEEPS: u32 = 2;

    /// The multiples of the balanced piece count of the first two waves, and a candidate's share of the work. By hand.
    pub const PROBE: (f64, f64) = (0.3, 0.05);
    pub const REFINE: ([f64; 2], f64) = ([1.2, 2.2], 1.0 / 3.0);

    /// A custom collective has no other engine for large messages, so it gets so many times the candidates. By hand.
    pub const CUSTOM_CANDIDATES: u32 = 4;

    /// A search that ends over this multiple of the bound goes on with disturbed recipes. By hand.
    pub const DISTURBED_GAP: f64 = 1.05;

    /// On a tiny job: the waves of those, each recipe's noise and whether it rotates, and the chance that a link is
    /// avoided with the handicap that does it. Swept on 1,338 random fabrics, where more waves gain little.
    pub const DISTURBED_WAVES: u32 = 8;
    pub const DISTURBANCES: [(f64, bool); 4] = [(0.1, true), (1.0, false), (0.5, true), (2.0, false)];
    pub const AVOIDED: (f64, f64) = (0.04, 1e3);

    /// How many budgets a first schedule may spend on sweeps. By hand.
    pub const OVERDRAFT: f64 = 4.0;

    /// Prices count the loads within about one in this many of the greatest: at first, and in the last sweep. By hand.
    pub const FIRST_STEEPNESS: f64 = 10.0;
    pub const LAST_STEEPNESS: f64 = 400.0;

    /// Once the routes have formed, the surcharge drops below 1, or no chunk would move to a link that is idle at one
    /// end of a switch and shared at the other.
    pub const LATER_SURCHARGE: f64 = 0.9;

    /// A route is offered to new trees while it has one in this many of the chunks on its end links. By hand.
    pub const WORTH_OFFERING: u32 = 8;

    /// The work of one path. Measured, like the next two.
    pub fn path_work(links: f64, nodes: f64, switches: f64) -> f64 {
        10.0 * links + if switches == 0.0 { 50.0 } else { 120.0 } * nodes
    }

    /// The work of a tree over all `npus`. Trunks are links between switches.
    pub fn spanning_work(npus: f64, links: f64, switches: f64, trunks: f64) -> f64 {
        25.0 * links + npus * (120.0 + 25.0 * switches + 10.0 * trunks)
    }

    /// The work for each terminal of a tree that may pass through relays.
    pub fn branch_work(links: f64, nodes: f64, switches: f64, trunks: f64) -> f64 {
        spanning_work(1.0, 0.0, switches, trunks) + 8.0 * links + 40.0 * nodes
    }
}

/// The overlay engine. The styles and the shares of ports were swept on generated tori, rail and leaf-spine clusters of
/// 700 to 4,096 NPUs, and the rest was set by hand. The benchmark's large cases were in view throughout.
pub mod overlay {
    /// How trees are grown and timed.
    #[derive(Clone, Copy)]
    pub struct Style {
        /// Trees are about this deep, in messages. It weighs the pipeline's fill against the latency per message.
        pub depth: f64,
        /// Against a link's load: the weight of the time from the root, and of its excess of copies or of sums.
        pub depth_weight: f64,
        pub skew_weight: f64,
        /// A link starts with the load of so many messages, and with so many more if it ends a route over several switches.
        pub handicap: f64,
        pub far_handicap: f64,
        /// By what share of the whole time the last moves of a chunk are put off.
        pub deferral: f64,
        /// How often the deadlines are tightened.
        pub rounds: u32,
        /// The share of the pieces at each end that are smaller.
        pub taper: f64,
        /// The budgets that it may spend beyond the first.
        pub overdraft: f64,
    }

    /// For an all-reduce on a cluster of servers; on direct links, or any fabric so many links across; and for one whose
    /// worst-placed NPU must take in the result nearly all the time.
    pub const SHALLOW: Style = Style {
        depth: 3.0,
        depth_weight: 1.0,
        skew_weight: 0.12,
        handicap: 4.0,
        far_handicap: 8.0,
        deferral: 0.5,
        rounds: 2,
        taper: 0.4,
        overdraft: 0.0,
    };
    pub const DEEP_FROM: u32 = 12;
    pub const DEEP: Style = Style {
        depth: 6.0,
        depth_weight: 0.3,
        skew_weight: 0.0,
        far_handicap: 4.0,
        deferral: 1.0,
        rounds: 0,
        taper: 0.2,
        ..SHALLOW
    };
    pub const PIPELINED: Style = Style {
        depth: 100.0,
        depth_weight: 0.25,
        skew_weight: 0.0,
        handicap: 0.0,
        far_handicap: 0.0,
        deferral: 0.1,
        rounds: 2,
        taper: 0.25,
        overdraft: 1.5,
    };
    /// The third is for a fabric some 60 links across. A smaller one needs fewer pieces.
    pub fn pipelined(links: u32) -> Style {
        let share = (f64::from(links) / 60.0).clamp(0.05, 1.0);
        Style { depth: PIPELINED.depth * share, overdraft: PIPELINED.overdraft * share, ..PIPELINED }
    }

    /// Any but the third, where the work pays for under this share of the pieces, so that messages are long.
    pub const COARSE: f64 = 0.7;
    pub fn coarse(style: Style) -> Style {
        Style { far_handicap: 2.0, deferral: 2.0, taper: 0.1, ..style }
    }

    /// For a collective that only reduces, and one that only spreads.
    pub const REDUCING: Style = Style {
        depth_weight: 0.4,
        handicap: 0.0,
        far_handicap: 9.0,
        deferral: 1.5,
        rounds: 3,
        taper: 0.0,
        skew_weight: 0.0,
        ..SHALLOW
    };
    pub const SPREADING: Style = Style { deferral: 0.4, rounds: 2, ..REDUCING };

    /// Routes contend for a link between switches, so it counts as this much slower.
    pub const CONTENTION: f64 = 1.04;

    /// The time of the two phases in turn, over the bound, from which on the third style replaces the first and the second.
    pub const IN_TURN: (f64, f64) = (1.25, 1.5);

    /// For each candidate: the factors on the piece count and on the depth's weight, and the longest ring that gets no
    /// other across it.
    pub const VARIATIONS: [(f64, f64, usize); 4] = [(1.0, 1.0, 8), (1.0, 0.5, 8), (2.0, 1.0, 8), (0.5, 2.0, 8)];
    pub const ONE_PHASE_VARIATIONS: [(f64, f64, usize); 4] =
        [(1.0, 1.0, 8), (0.5, 1.0, 4), (0.5, 0.5, 8), (2.0, 1.0, 8)];

    /// Its share of the work on a small job, where routing does better.
    pub const SMALL_SHARE: f64 = 1.0 / 16.0;

    /// From so many NPUs on, routing cannot pay for relays. It then has them throughout if the bound without them is so
    /// many times as high.
    pub const RELAYS_FROM: usize = 128;
    pub const RELAYS_GAIN: f64 = 1.05;

    /// Fewer trees cannot even out an all-reduce's loads.
    pub const LEAST_TREES: u32 = 256;

    /// The first and the last piece, as a share of one in the middle.
    pub const LEAST_WEIGHT: f64 = 0.25;

    /// However low the latency is, it counts as this share of the whole time, and a message has so many bytes.
    pub const LEAST_LATENCY: f64 = 1e-5;
    pub const LEAST_BYTES: f64 = 64.0;

    /// Small chunks are taken to merge into messages of so many latencies.
    pub const MERGED_LATENCIES: f64 = 20.0;

    /// With at most so many ports for each server, a port serves several routes.
    pub const SHARED_PORTS: usize = 2;

    /// The ports left to the tiers above: this multiple of one server's or this share of all, but at most this share of
    /// what the uplinks carry.
    pub const UPWARD: (f64, f64, f64) = (1.5, 0.375, 0.75);

    /// Routes move off crowded uplinks so often for each route, and one pushes out at most so many others in turn. One
    /// that stays on such a link gets up to so many ways.
    pub const MOVES_PER_ROUTE: usize = 24;
    pub const LONGEST_PUSH: usize = 256;
    pub const WAYS: usize = 4;

    /// How often a port tries to swap away from a ring neighbour of its own leaf or pod, and the orders drawn for a ring.
    pub const SWAPS: usize = 16;
    pub const DRAWS: usize = 16;

    /// A rank's place is judged from so many far-flung others. If the worst is this many times as remote as the best,
    /// only this share of the range between gives roots.
    pub const OUTPOSTS: usize = 8;
    pub const LOPSIDED: f64 = 1.6;
    pub const CENTRAL: f64 = 0.3;

    /// With fewer pieces than it wants, it ends over so many times the bound.
    pub const COARSE_GAP: f64 = 1.1;

    /// The work for each move, which grows as the tables outgrow the caches, and its bytes with the judges'. Measured.
    pub fn move_work(npus: u32, only_reduces: bool) -> f64 {
        let eighth_root = (f64::from(npus) / 1024.0).max(1.0).sqrt().sqrt().sqrt();
        eighth_root * eighth_root.sqrt() * if only_reduces { 1500.0 } else { 1100.0 }
    }
    pub const MOVE_BYTES: f64 = 150.0;
}

/// When gossip runs.
pub mod small_messages {
    /// Up to this many latencies of wire time in a share it gets all its rules, or a few, and this share of the work.
    /// By hand.
    pub const ALL_RULES: (f64, f64) = (40.0, 0.5);
    pub const FEW_RULES: (f64, f64) = (150.0, 0.15);

    /// Up to this many moves, a quick search tries as many rules as a normal one. By hand: they take milliseconds.
    pub const TINY_MOVES: f64 = 500.0;

    /// The work of simulating one of its moves. Measured.
    pub const MOVE_WORK: f64 = 225.0;
}

/// The gossip engine.
pub mod gossip {
    use ClusterEntry::{Ignored, Once, Repeated};
    use Ties::{Cyclic, Paired, Random};

    /// How data enters a cluster of NPUs.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum ClusterEntry {
        /// Clusters are ignored.
        Ignored,
        /// As often as it helps, but what the cluster lacks goes first.
        Repeated,
        /// Once, which spares the slow links.
        Once,
    }

    /// Which of two equally good receivers is served. The regular orders keep a regular fabric in step.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Ties {
        /// The next by number, as in Bruck's algorithm.
        Cyclic,
        /// The nearest by exclusive or, as in recursive doubling.
        Paired,
        Random,
    }

    /// The fields of a `Rule`: entry, ties, far, patience, cap, opening cap, defers, shares, pieces. The cap is per square
    /// root of the weight, and the opening cap per unit of weight.
    pub type RuleRow = (ClusterEntry, Ties, f64, f64, f64, f64, bool, bool, u32);

    const UNCAPPED: f64 = f64::INFINITY;

    /// The rules that are tried first, in this order. The first is set by hand. `rank_rules` in gossip/ranking.rs chose
    /// the others on 60 generated cases; on 60 more, the best of the ten is 0.9% behind the best of 160 rules.
    pub const FIXED_RULES: [RuleRow; 10] = [
        (Once, Cyclic, 1.0, 0.3, 1.5, UNCAPPED, true, true, 6),
        (Ignored, Cyclic, 0.0, 0.2, UNCAPPED, UNCAPPED, false, false, 4),
        (Once, Random, 0.0, 0.8, 0.65, 0.2, true, false, 6),
        (Repeated, Paired, 0.1, 0.8, 1.2, UNCAPPED, false, true, 5),
        (Repeated, Cyclic, 0.3, 0.8, 2.75, UNCAPPED, false, true, 6),
        (Once, Paired, 1.0, 0.3, 1.0, UNCAPPED, true, true, 6),
        (Repeated, Cyclic, 0.1, 0.1, UNCAPPED, UNCAPPED, true, true, 1),
        (Once, Cyclic, 4.0, 0.5, 2.55, 0.9, false, true, 6),
        (Repeated, Cyclic, 1.0, 0.5, UNCAPPED, 0.7, true, true, 5),
        (Once, Random, 0.0, 0.2, 1.6, 0.65, false, true, 3),
    ];

    /// The rule that serves far destinations first, and how many picoseconds later a message may arrive for each one that its
    /// receiver is farther away. Set by hand: above 1 distance wins, and the nearer to 1, the more a detour counts.
    pub const FAR_FIRST_RULE: RuleRow = (Ignored, Cyclic, 0.0, 0.0, UNCAPPED, UNCAPPED, false, false, 1);
    pub const URGENCY: f64 = 1.5;

    /// What the later rules are drawn from. Wide ranges set by hand, never swept.
    pub mod draw {
        use super::{ClusterEntry, Cyclic, Ignored, Once, Paired, Random, Repeated, Ties};
        use std::ops::Range;

        pub const ENTRY: &[ClusterEntry] = &[Once, Once, Repeated, Repeated, Ignored];
        pub const TIES: &[Ties] = &[Cyclic, Paired, Random, Random];
        pub const FAR: &[f64] = &[0.0, 0.1, 0.3, 1.0, 4.0];
        pub const PATIENCE: &[f64] = &[0.0, 0.05, 0.2, 0.5, 0.8, 1.05];
        pub const CAP: Range<f64> = 0.3..4.0;
        pub const OPENING_CAP: Range<f64> = 0.1..2.0;
        /// This and the next two are probabilities.
        pub const UNCAPPED: f64 = 0.3;
        pub const DEFERS: f64 = 0.6;
        pub const SHARES: f64 = 0.8;
    }

    /// The nanoseconds that each part of a trial counts for. Rough figures, good only for sharing out the work.
    pub mod nanos {
        pub const MESSAGE: f64 = 400.0;
        pub const OFFER: f64 = 15.0;
        pub const OFFERED_ITEM: f64 = 1.0 / 16.0;
        pub const CELL: f64 = 80.0;
        pub const CHUNK: f64 = 150.0;
    }

    // Limits on time and memory. They are round numbers, never swept.

    /// How many rules are worth trying if there is time, the fixed ones included.
    pub const RULES: u32 = 40;
    /// The most entries in any table by NPU and item, or by NPU and route.
    pub const MAX_CELLS: u64 = 1 << 24;
    pub const MAX_CHUNKS: u64 = 1 << 21;
    pub const MAX_PIECES: u32 = 6;
    /// Up to this many NPUs a pipelined link answers every arrival at once, and above it once in `TICK` latencies.
    pub const MAX_EAGER_NPUS: u32 = 64;
    pub const TICK: f64 = 0.04;
    /// Passes that a step of an exchange gets to hold back the sums that would arrive too early.
    pub const MAX_PASSES: usize = 8;

    // Judgements. They were set while the benchmark cases were in view, and never swept on generated fabrics.

    /// Up to this weight the first rule neither cuts shares nor caps messages.
    pub const UNCUT_WEIGHT: f64 = 0.5;
    /// A share may be cut into this many more pieces for each unit of weight.
    pub const PIECES_PER_WEIGHT: f64 = 4.0;
    /// Below this weight, one random rule in `ONE_HUB_EVERY` gives a whole all-reduce one hub.
    pub const LIGHT: f64 = 0.1;
    pub const ONE_HUB_EVERY: u32 = 4;
    /// The most wire time of a merged message on a pipelined link, in latencies.
    pub const PIPELINED_CAP: f64 = 0.002;
    /// What an item is worth to an NPU that would only pass it on, where a destination counts 1.
    pub const RELAY_WORTH: f64 = 0.2;
    /// A rule that defers does so if the message would queue for more than this many latencies.
    pub const DEFER_LATENCIES: f64 = 0.5;
    /// Items are ranked by the bandwidth of the other links that could bring them, in this many levels per link.
    pub const SUPPLY_LEVELS: f64 = 16.0;
}

/// The textbook algorithms.
pub mod textbook {
    use crate::support::units::Bytes;

    // Limits on time and memory. They are round numbers, never swept.

    /// The most moves of a chunk in a variant, not counting an all-reduce's second phase.
    pub const MOVES: f64 = (1 << 20) as f64;
    /// How many times as many an algorithm may have that would otherwise have no variant.
    pub const STRETCH: f64 = 8.0;
    /// The most moves in all batches of a pipelined variant.
    pub const PIPELINED_MOVES: f64 = (1 << 17) as f64;
    /// The most looks at a link to find the routes.
    pub const ROUTING_STEPS: f64 = (1 << 25) as f64;
    /// The most moves of the in-switch all-reduce, and the multiples of its balanced chunk count that a small job tries.
    pub const IN_SWITCH_MOVES: f64 = 2.5 * MOVES;
    pub const IN_SWITCH_FINENESS: [f64; 4] = [0.5, 0.75, 1.0, 1.4];
    pub const MAX_CHANNELS: usize = 24;
    pub const MAX_BATCHES: usize = 1024;
    /// An estimate of the memory to build, simulate and verify one move.
    pub const BYTES_PER_MOVE: f64 = 300.0;
    /// Sparse fabrics have few sets of disjoint rings, so the whole set is drawn again, within this many edges in all.
    pub const REDRAW_EDGES: usize = 4096;
    pub const MAX_DRAWS: usize = 16;
    /// Looks at an edge that the search for one ring may spend, for each rank and for each edge.
    pub const STEPS_PER_RANK: usize = 400;
    pub const STEPS_PER_EDGE: usize = 4;
    /// Backtracking never undoes a wrong turn near the start, so the steps are split among this many fresh starts.
    pub const STARTS: usize = 4;
    /// How many limits on the load of a ring's worst link are tried, from the lowest up.
    pub const LOAD_LIMITS: usize = 5;
    /// How many rings may be added in a row without a gain.
    pub const RINGS_WITHOUT_GAIN: usize = 3;

    // Judgements, never swept.

    /// Routes are compared by their time for a message of this size, for which both latency and bandwidth count.
    pub const PROBE: Bytes = Bytes(1 << 20);
    /// A job past the usual size gets the larger budget if its best time is so many times the bound. Nearer than that,
    /// the algorithms would double the search's time.
    pub const WORTH_STRETCHING: f64 = 1.15;
    /// A large variant is planned only if this share of its estimate beats the best time. The rest allows for faults,
    /// which the estimate may take for typical.
    pub const TRUSTED: f64 = 0.95;
    /// A smaller relative gain in bandwidth is taken for rounding.
    pub const RING_GAIN: f64 = 0.001;
    /// The share of the gaps between rows that must be wide for the rows to be an axis. It leaves room for a few faults.
    pub const WIDER_GAPS: f64 = 0.75;
}
