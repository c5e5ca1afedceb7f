//! What a layout costs under each protocol: a latency plus a time for each byte.

use super::algorithm::{Algorithm, Protocol};
use super::layout::View;
use crate::model::library::{Constants, Key};

/// The links' latency that the constants of a hop include, within a node and between nodes: that of the presets through
/// one switch.
const USUAL_MICROS: [f64; 2] = [0.7, 2.6];

/// Half of what LL puts on a link is flags.
const LL_PAYLOAD: f64 = 0.5;

/// NCCL sends no larger message with LL (`enqueue.cc`).
const MOST_LL_BYTES: f64 = 16384.0;

/// With more ranks than this for each channel, NCCL gives each peer only one (`graph/paths.cc`).
const PEERS_PER_CHANNEL: usize = 8;

/// What can set the pace of the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Inside,
    Nic,
    Trunk,
    /// There are fewer channels than the nodes are built for, and none goes faster for that.
    FewChannels,
    TreeChannels,
    Borrowed,
    Pair,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line {
    pub algorithm: Algorithm,
    pub protocol: Protocol,
    /// Whether switches reduce for it, within the nodes and between them.
    pub in_switch: [bool; 2],
    /// In microseconds: at the start, and in all.
    pub startup: f64,
    pub latency: f64,
    /// What a message costs beyond its links' latency, within a node and between nodes.
    pub message: [f64; 2],
    /// The shares that it gets of the links within a node, of the NICs and of the trunks.
    pub efficiencies: [f64; 3],
    /// The shares of a link that are payload, within a node and in the network. They count where a link is slow or crowded.
    payloads: [f64; 2],
    /// Microseconds for each byte: to copy a rank's own share, and at each limit that the library knows of.
    copy: f64,
    expected: [(Pace, f64); 6],
}

impl Line {
    /// The microseconds that the library expects to take.
    pub fn expected(&self, bytes: f64) -> f64 {
        self.latency + bytes * self.expected.iter().map(|limit| limit.1).fold(0.0, f64::max)
    }

    /// The constants of sends share one efficiency of the network, so that they cannot tell the protocol across it.
    pub fn at(mut self, view: &View, bytes: f64) -> Self {
        if view.pair.is_some_and(|(_, share)| share * bytes > MOST_LL_BYTES) {
            self.protocol = Protocol::Simple;
        }
        self
    }

    /// The shares that are payload: of the links within a node, of the NICs and of the trunks.
    pub fn payloads(&self) -> [f64; 3] {
        [self.payloads[0], self.payloads[1], self.payloads[1]]
    }

    /// The microseconds for each byte, given the seconds on the busiest link of each tier. Of near ties the first counts.
    pub fn pace(&self, seconds: [f64; 3]) -> (Pace, f64) {
        let [inside, nic, trunk] = std::array::from_fn(|tier| seconds[tier] / self.payloads()[tier]);
        let real = [(Pace::Inside, 1e6 * inside + self.copy), (Pace::Nic, 1e6 * nic), (Pace::Trunk, 1e6 * trunk)];
        let slower = |a: (Pace, f64), b: (Pace, f64)| (if b.1 > 1.001 * a.1 { b.0 } else { a.0 }, a.1.max(b.1));
        self.expected.into_iter().chain(real).fold(self.expected[0], slower)
    }
}

/// A line for each protocol. Without `constants` the library costs nothing of its own. Nothing starts before `startup`.
pub fn lines<'a>(view: &'a View, constants: Option<&'a Constants>, startup: f64) -> impl Iterator<Item = Line> + 'a {
    let protocols = view.algorithm.protocols().iter().take(if constants.is_some() { usize::MAX } else { 1 });
    protocols.map(move |&protocol| {
        let costs = constants.map_or_else(|| Costs::plain(view), |constants| Costs::of(view, protocol, constants));
        costs.line(view, protocol, startup)
    })
}

/// The constants that one algorithm and protocol takes. Pairs are for within a node and between nodes.
#[derive(Default)]
struct Costs {
    base: f64,
    /// The microseconds of a hop beyond its links' latency, or of a peer.
    hops: [f64; 2],
    /// The latency of a send's path that the other constants cover.
    covered: [f64; 2],
    shares: [f64; 2],
    payloads: [f64; 2],
    own_share: f64,
    /// Microseconds for each byte.
    tree_channels: f64,
    borrowed: f64,
    pair: f64,
}

impl Costs {
    fn plain(view: &View) -> Self {
        let share = if view.algorithm == Algorithm::Pat { Constants::prior()[Key::Pat] } else { 1.0 };
        let hops = view.hop_micros;
        Self { hops, covered: hops, shares: [1.0, share], payloads: [1.0; 2], ..Self::default() }
    }

    fn of(view: &View, protocol: Protocol, constants: &Constants) -> Self {
        use Key::*;
        let [base, hop, net_hop, share, net_share] = match (view.algorithm, protocol) {
            (Algorithm::SendRecv, Protocol::Ll) => [SendLlBase, SendPeer, SendNetPeer, SendLlShare, SendNetShare],
            (Algorithm::SendRecv, _) => [SendBase, SendPeer, SendNetPeer, SendShare, SendNetShare],
            (Algorithm::Pat, _) => [PatBase, SimpleHop, PatNetHop, SimpleShare, SimpleNetShare],
            (Algorithm::NvlsTree, _) => [NvlsBase, NvlsRank, SimpleNetHop, NvlsShare, SimpleNetShare],
            (_, _) if view.has_nvls => [NvlsBase, NvlsRank, CollNetHop, NvlsShare, CollNetShare],
            (Algorithm::CollNet, _) => [SimpleBase, SimpleHop, CollNetHop, SimpleShare, CollNetShare],
            (_, Protocol::Ll) => [LlBase, LlHop, LlNetHop, LlShare, LlNetShare],
            (_, Protocol::Ll128) => [Ll128Base, Ll128Hop, Ll128NetHop, Ll128Share, Ll128NetShare],
            (_, Protocol::Simple) => [SimpleBase, SimpleHop, SimpleNetHop, SimpleShare, SimpleNetShare],
        }
        .map(|key| constants[key]);
        let (is_spread, per_gb) = (view.nodes > 1, |bytes: f64, key: Key| bytes / constants[key] / 1e3);
        let mut costs = Self {
            base,
            hops: [hop - USUAL_MICROS[0], net_hop - USUAL_MICROS[1]],
            shares: [share, net_share],
            own_share: if is_spread { 0.0 } else { constants[Copy] },
            borrowed: view.borrowed.map_or(0.0, |(_, bytes)| per_gb(bytes, Borrowed)),
            ..Self::default()
        };
        match view.algorithm {
            Algorithm::Ring | Algorithm::Tree if is_spread => costs.shares[0] *= constants[Across],
            Algorithm::NvlsTree => costs.shares[0] /= 1.0 + constants[NvlsFar] * (view.nodes - 1) as f64,
            Algorithm::Pat => {
                costs.base += constants[PatRank] * view.ranks as f64;
                costs.shares[1] *= constants[Pat];
            }
            Algorithm::SendRecv => {
                costs.base += if view.chain.hops[1] > 0.0 { constants[SendNetBase] } else { 0.0 };
                (costs.hops, costs.covered) = ([hop, net_hop], USUAL_MICROS);
                let has_one_channel = view.ranks > PEERS_PER_CHANNEL * view.channels.next_power_of_two();
                let one_channel = view.pair.filter(|_| has_one_channel).map_or(0.0, |it| per_gb(it.1, SendChannel));
                costs.pair = one_channel.max(1e6 * view.pair_seconds / constants[SendPairShare]);
            }
            _ => {}
        }
        if view.has_nvls {
            costs.shares[0] /= 1.0 + constants[NvlsWide] * (view.ranks_per_node as f64 / 8.0).log2().max(0.0);
        }
        let is_sends = view.algorithm == Algorithm::SendRecv;
        let payload = if protocol == Protocol::Ll && !is_sends { LL_PAYLOAD } else { 1.0 };
        let inside = if view.has_nvls { 0.0 } else { constants[if is_sends { SendShare } else { SimpleShare }] };
        costs.payloads = [0, 1].map(|tier| costs.shares[tier].max(payload * [inside, constants[SimpleNetShare]][tier]));
        if view.algorithm == Algorithm::Tree {
            costs.shares[0] *= constants[Tree];
            costs.tree_channels = if view.nodes > 2 { per_gb(2.0 / view.channels as f64, TreeChannel) } else { 0.0 };
        }
        costs
    }

    fn line(self, view: &View, protocol: Protocol, startup: f64) -> Line {
        let (mut startup, mut latency, chain) = (self.base.max(startup), 0.0, view.chain);
        for tier in [0, 1].into_iter().filter(|&tier| chain.hops[tier] > 0.0) {
            if view.algorithm == Algorithm::SendRecv {
                startup += (chain.micros[tier] - self.covered[tier]).max(0.0);
                latency += chain.hops[tier] * self.hops[tier];
            } else {
                latency += chain.hops[tier] * self.hops[tier].max(0.0) + chain.micros[tier];
            }
        }
        let (inside, nic) = (1e6 * view.inside, 1e6 * view.nic);
        let (copy, at_share) = (inside * view.own_share * self.own_share, inside / self.shares[0]);
        let expected = [
            (Pace::Inside, at_share + copy),
            (Pace::Nic, nic / self.shares[1]),
            (Pace::FewChannels, 1e6 * view.inside_by_channel / self.shares[0]),
            (Pace::TreeChannels, self.tree_channels),
            (Pace::Borrowed, self.borrowed),
            (Pace::Pair, self.pair),
        ];
        // One message to an NVSwitch and back stands for a hop for each rank.
        let hops = if view.has_nvls { view.ranks_per_node as f64 } else { 1.0 };
        Line {
            algorithm: view.algorithm,
            protocol,
            in_switch: [
                view.has_nvls,
                view.nodes > 1 && matches!(view.algorithm, Algorithm::Nvls | Algorithm::CollNet),
            ],
            startup,
            latency: startup + latency,
            message: [hops * self.hops[0].max(0.0), self.hops[1].max(0.0)],
            efficiencies: [
                self.shares[0].min(inside / (at_share + copy)),
                self.shares[1].min(nic / self.tree_channels.max(self.pair)),
                self.payloads[1],
            ],
            payloads: self.payloads,
            copy,
            expected,
        }
    }
}
