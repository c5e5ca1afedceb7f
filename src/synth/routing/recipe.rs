//! The settings of one routing candidate, what they cost, and how the search varies them.

use crate::collective::{Job, Kind};
use crate::topology::{NodeId, Topology};
use crate::units::Picos;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;

/// Trees are about this deep, in messages. It weighs the pipeline's fill against the latency per message.
const TYPICAL_DEPTH: f64 = 10.0;

/// Work, in about a nanosecond each, of timing one task once: over a direct link, and through switches.
const TASK_WORK: (f64, f64) = (450.0, 900.0);

#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    pub pieces: u32,
    /// How many pieces at the start and at the end shrink, to fill and drain the pipeline sooner.
    pub taper: (u32, u32),
    /// The weight of the mean delay from root to terminal, against the greatest link load.
    pub depth_weight: f64,
    /// What a route through a switch pays at first for sharing a link; see `routes`.
    pub surcharge: f64,
    /// For how many sweeps it pays that in full.
    pub strict_sweeps: u32,
    /// Routing expects merged messages whose wire time is this many latencies.
    pub merged_latencies: f64,
    /// The weight of a task's remaining path in the first pass, against its piece's place in the buffer.
    pub tail_weight: f64,
    /// The longest merged message, as a share of the time to the nearer end of the schedule.
    pub ramp: f64,
    /// Rerouting sweeps, and timing passes.
    pub sweeps: u32,
    pub passes: u32,
}

impl Recipe {
    pub fn new(kind: Kind, pieces: u32, surcharge: f64) -> Self {
        // An all-reduce must start copying early, so its pieces go in order. The others go deepest first.
        let tail_weight = if kind == Kind::AllReduce { 6.0 } else { 30.0 };
        Self {
            pieces,
            taper: (1, 1),
            depth_weight: 4.0,
            surcharge,
            strict_sweeps: 1,
            merged_latencies: 200.0,
            tail_weight,
            ramp: 0.5,
            sweeps: 6,
            passes: 12,
        }
    }

    /// The pieces' relative sizes.
    pub fn weights(&self) -> Vec<u32> {
        let weight = |piece: u32| {
            let steps = self.taper.0.saturating_sub(piece).max(self.taper.1.saturating_sub(self.pieces - 1 - piece));
            (0..steps).fold(81, |weight, _| weight * 2 / 3)
        };
        // Too few pieces to spare any for the ends stay equal.
        (0..self.pieces)
            .map(|piece| if self.pieces > self.taper.0 + self.taper.1 { weight(piece) } else { 1 })
            .collect()
    }

    /// A neighbour that differs in about two settings. With `recut` the pieces may differ too.
    pub fn varied(&self, recut: bool, switched: bool, rng: &mut Xoshiro256PlusPlus) -> Self {
        let mut next = self.clone();
        let pick = |choices: &[f64], rng: &mut Xoshiro256PlusPlus| choices.choose(rng).copied().unwrap_or(1.0);
        for _ in 0..2 {
            match rng.random_range(if recut { 0 } else { 3 }..7 + u32::from(switched)) {
                0 | 1 => {
                    let factor = pick(&[0.6, 0.8, 1.3, 1.5, 2.0], rng);
                    let pieces = f64::from(next.pieces) * factor;
                    next.pieces = (if factor < 1.0 { pieces.floor() } else { pieces.ceil() } as u32).max(1);
                }
                2 => next.taper = (rng.random_range(0..=3), rng.random_range(0..=4)),
                3 => next.depth_weight *= pick(&[0.25, 0.5, 2.0, 4.0], rng),
                4 => next.tail_weight *= pick(&[0.2, 0.4, 2.5, 5.0], rng),
                5 => next.ramp = pick(&[0.0, 0.05, 0.2, 0.5, 2.0], rng),
                6 => next.merged_latencies = pick(&[1.0, 20.0, 60.0, 200.0, 600.0], rng),
                _ => (next.surcharge, next.strict_sweeps) = (pick(&[0.5, 3.0, 10.0], rng), rng.random_range(1..=5)),
            }
        }
        next
    }
}

/// How large a job is for this engine, per piece.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    pub tasks: f64,
    sweep_work: f64,
    pass_work: f64,
    /// The count at which the fill of the pipeline costs as much as the messages' latencies.
    pub balanced_pieces: f64,
}

impl Scale {
    pub fn new(topology: &Topology, job: &Job, bound: Picos) -> Self {
        let links = || topology.working_links().iter().map(|&id| topology.link(id));
        let (all_links, nodes) = (links().count() as f64, topology.nodes() as f64);
        let trunks = links().filter(|link| !topology.is_npu(link.from) && !topology.is_npu(link.to)).count() as f64;
        let (distance, healthy) = (mean_distance(topology, job.groups[0][0]), topology.healthy_npus().count());
        let tree = |terminals: usize| {
            let count = terminals as f64;
            let per_step = 120.0 + 25.0 * topology.switches().len() as f64 + 10.0 * trunks;
            match terminals {
                1 => (distance, 10.0 * all_links + if topology.switches().is_empty() { 50.0 } else { 120.0 } * nodes),
                _ if terminals == healthy => (count - 1.0, 25.0 * all_links + count * per_step),
                _ => ((count * distance).min(healthy as f64), count * (per_step + 8.0 * all_links + 40.0 * nodes)),
            }
        };
        let (mut tasks, mut sweep_work) = (0.0, 0.0);
        let mut add = |trees: usize, terminals: usize| {
            let (edges, work) = tree(terminals);
            (tasks, sweep_work) = (tasks + trees as f64 * edges, sweep_work + trees as f64 * work);
        };
        for ranks in job.groups.iter().map(Vec::len).filter(|&ranks| ranks > 1) {
            match job.kind {
                Kind::AllGather | Kind::ReduceScatter => add(ranks, ranks),
                Kind::AllReduce => add(2 * ranks, ranks),
                Kind::Broadcast | Kind::Reduce => add(1, ranks),
                Kind::AllToAll => add(ranks * (ranks - 1), 1),
                Kind::Gather | Kind::Scatter => add(ranks - 1, 1),
                Kind::Custom => {}
            }
        }
        for chunk in &job.custom {
            let group = &job.groups[chunk.group as usize];
            let (sources, destinations) = (chunk.sources.npus(group).len(), chunk.destinations.npus(group).len());
            add(usize::from(sources > 1), sources);
            add(1, destinations);
        }
        let latency = links().map(|link| link.latency.0 as f64).sum::<f64>() / all_links.max(1.0);
        let messages_per_link = (TYPICAL_DEPTH * bound.0 as f64 / latency.max(bound.0 as f64 * 1e-5)).sqrt();
        let senders = links().filter(|link| topology.is_npu(link.from)).count() as f64;
        let tasks = tasks.max(1.0);
        // Pieces below a few latencies gain nothing, and only pad the message.
        let fastest = links().map(|link| link.bandwidth.bytes_per_second()).fold(1.0, f64::max);
        let share =
            job.custom.iter().map(|chunk| chunk.bytes).max().unwrap_or(job.share_bytes(job.groups[0].len())).0 as f64;
        let most = (4.0 * share * 1e12 / fastest / latency.max(1.0)).min(share / 64.0);
        let direct = links().filter(|link| topology.is_npu(link.from) && topology.is_npu(link.to)).count() as f64;
        let pass_work = tasks * (TASK_WORK.0 * direct + TASK_WORK.1 * (senders - direct)) / senders.max(1.0);
        Self { tasks, sweep_work, pass_work, balanced_pieces: (messages_per_link * senders / tasks).min(most).max(1.0) }
    }

    /// The work of the first routing or of one sweep, and that of one pass.
    pub fn steps(&self, recipe: &Recipe) -> (f64, f64) {
        (self.sweep_work * f64::from(recipe.pieces), self.pass_work * f64::from(recipe.pieces))
    }

    /// All the work of a candidate. Listing and simulating its transfers counts as two passes.
    pub fn work(&self, recipe: &Recipe) -> f64 {
        let (sweep, pass) = self.steps(recipe);
        f64::from(1 + recipe.sweeps) * sweep + f64::from(2 + recipe.passes) * pass
    }
}

/// The mean number of NPU-to-NPU transfers on the way from `start`.
fn mean_distance(topology: &Topology, start: NodeId) -> f64 {
    let (mut distance, mut queue) = (vec![None; topology.nodes()], std::collections::VecDeque::from([(start, 0u32)]));
    distance[start.index()] = Some(0);
    while let Some((node, so_far)) = queue.pop_front() {
        for next in topology.outgoing(node).iter().map(|&id| topology.link(id).to) {
            if distance[next.index()].is_none() {
                let so_far = so_far + u32::from(topology.is_npu(next));
                distance[next.index()] = Some(so_far);
                queue.push_back((next, so_far));
            }
        }
    }
    let reached: Vec<_> = distance[..topology.npus() as usize].iter().flatten().map(|&hops| f64::from(hops)).collect();
    // Balanced paths detour a little.
    1.0 + reached.iter().sum::<f64>() / reached.len() as f64
}
