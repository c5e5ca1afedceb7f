//! The library's choices, each a latency plus a time for each byte. It runs the one that ends first.

use super::FabricView;
use crate::model::collective::Kind;
use crate::model::library::{Constants, Key};
use crate::support::names::{self, UnknownName};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Ring,
    Tree,
    Nvls,
    NvlsTree,
    SendRecv,
}

impl Algorithm {
    /// Those that `NCCL_ALGO` can name.
    const NAMED: [Self; 4] = [Self::Ring, Self::Tree, Self::Nvls, Self::NvlsTree];

    pub fn name(self) -> &'static str {
        ["ring", "tree", "nvls", "nvls-tree", "send-recv"][self as usize]
    }

    /// Why it cannot run, if it cannot.
    pub fn obstacle(self, kind: Kind, view: &FabricView) -> Option<&'static str> {
        let is_nvls = matches!(self, Self::Nvls | Self::NvlsTree);
        let reasons = [
            (
                kind.is_pairwise() != (self == Self::SendRecv),
                "an all-to-all is sends and receives, and has no algorithm to choose",
            ),
            (matches!(self, Self::Tree | Self::NvlsTree) && !kind.reduces_and_spreads(), "it does only all-reduce"),
            (is_nvls && kind.has_root(), "broadcast and reduce always run on rings"),
            (is_nvls && view.per_node < 3, "it needs three ranks or more in each node"),
            (is_nvls && !view.inner.reduces, "the ranks of a node share no reducing switch"),
            (
                self == Self::Nvls && view.nodes > 1,
                "across nodes it needs SHARP, which is not modelled; nvls-tree does without",
            ),
            (self == Self::NvlsTree && view.nodes == 1, "it needs several nodes"),
        ];
        reasons.into_iter().find(|reason| reason.0).map(|reason| reason.1)
    }
}

/// A list as `NCCL_ALGO` takes it: `ring,tree`, or `^nvls` for all others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Algorithms(pub Vec<Algorithm>);

impl FromStr for Algorithms {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        let (list, excludes) = text.trim().strip_prefix('^').map_or((text, false), |list| (list, true));
        let named =
            list.split(',').map(|name| names::choose("algorithm", name.trim(), &Algorithm::NAMED, Algorithm::name));
        let named = named.collect::<Result<Vec<_>, _>>()?;
        Ok(Self(Algorithm::NAMED.into_iter().filter(|one| named.contains(one) != excludes).collect()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Ll,
    Ll128,
    Simple,
}

/// What a protocol costs: microseconds at the start, and within a node and between nodes a hop's microseconds and the
/// share of the nominal bandwidth.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Costs {
    pub base: f64,
    pub hops: [f64; 2],
    pub shares: [f64; 2],
}

impl Protocol {
    pub fn name(self) -> &'static str {
        ["LL", "LL128", "Simple"][self as usize]
    }

    fn costs(self, constants: &Constants) -> Costs {
        let [base, hop, net_hop, share, net_share] = match self {
            Self::Ll => [Key::LlBase, Key::LlHop, Key::LlNetHop, Key::LlShare, Key::LlNetShare],
            Self::Ll128 => [Key::Ll128Base, Key::Ll128Hop, Key::Ll128NetHop, Key::Ll128Share, Key::Ll128NetShare],
            Self::Simple => [Key::SimpleBase, Key::SimpleHop, Key::SimpleNetHop, Key::SimpleShare, Key::SimpleNetShare],
        }
        .map(|key| constants[key]);
        Costs { base, hops: [hop, net_hop], shares: [share, net_share] }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line {
    pub algorithm: Algorithm,
    pub protocol: Protocol,
    pub costs: Costs,
    /// In microseconds.
    pub latency: f64,
    /// Microseconds for each byte: within the nodes, at their NICs, and at the fabric's tightest cut.
    pub per_byte: [f64; 3],
}

impl Line {
    pub fn wire(&self, bytes: f64) -> f64 {
        bytes * self.per_byte.into_iter().fold(0.0, f64::max)
    }

    pub fn micros(&self, bytes: f64) -> f64 {
        self.latency + self.wire(bytes)
    }
}

/// Every line that the job can run. `cut` is the lower bound's microseconds for each byte.
pub fn lines(kind: Kind, view: &FabricView, cut: f64, constants: &Constants) -> Vec<Line> {
    use {Algorithm::*, Protocol::*};
    let rings_and_trees = [Simple, Ll128, Ll].into_iter().flat_map(|protocol| [(Ring, protocol), (Tree, protocol)]);
    let all = rings_and_trees.chain([(Nvls, Simple), (NvlsTree, Simple), (SendRecv, Simple), (SendRecv, Ll)]);
    let possible = all.filter(|(algorithm, _)| algorithm.obstacle(kind, view).is_none());
    possible.map(|choice| line(choice, kind, view, cut, constants)).collect()
}

fn line(
    (algorithm, protocol): (Algorithm, Protocol),
    kind: Kind,
    view: &FabricView,
    cut: f64,
    constants: &Constants,
) -> Line {
    let (ranks, nodes, per_node) = (view.ranks as f64, view.nodes as f64, view.per_node as f64);
    let (mut costs, is_spread) = (protocol.costs(constants), view.nodes > 1);
    // A double binary tree sends the buffer once from each of two nodes, and twice from each of four or more.
    let (levels, tree_bytes) = (nodes.log2().ceil(), (nodes / 2.0).min(2.0));
    let own_share = if is_spread || kind.has_root() { 0.0 } else { constants[Key::Copy] / ranks };
    if is_spread {
        costs.shares[0] *= constants[Key::Across];
    }
    let (latency, [within, between], inner) = match algorithm {
        Algorithm::Ring => {
            let (phases, bytes) = (f64::from(kind.phases()), kind.bus_factor(view.ranks));
            let latency = phases * ((ranks - nodes) * costs.hops[0] + (nodes - 1.0) * costs.hops[1]);
            (latency, [bytes / costs.shares[0] + own_share, bytes], view.inner.ring)
        }
        Algorithm::Tree => {
            let latency = 2.0 * ((per_node - 1.0) * costs.hops[0] + levels * costs.hops[1]);
            (latency, [2.0 / (costs.shares[0] * constants[Key::Tree]) + own_share, tree_bytes], view.inner.ring)
        }
        Algorithm::Nvls | Algorithm::NvlsTree => {
            let wide = 1.0 + constants[Key::NvlsWide] * (per_node / 8.0).log2().max(0.0);
            let far = 1.0 + constants[Key::NvlsFar] * (nodes - 1.0);
            (costs.base, costs.shares[0]) = (constants[Key::NvlsBase], constants[Key::NvlsShare] / (wide * far));
            // A rank's own share goes up to the switch and comes back.
            let bytes = if kind.reduces_and_spreads() { 1.0 + 1.0 / per_node } else { 1.0 };
            let latency = constants[Key::NvlsRank] * per_node + 2.0 * levels * costs.hops[1];
            (latency, [bytes / costs.shares[0], tree_bytes], view.inner.ports)
        }
        Algorithm::SendRecv => {
            let keys = if protocol == Protocol::Ll {
                [Key::SendLlBase, Key::SendLlShare]
            } else {
                [Key::SendBase, Key::SendShare]
            };
            costs = Costs {
                base: constants[keys[0]] + if is_spread { constants[Key::SendNetBase] } else { 0.0 },
                hops: [constants[Key::SendPeer], constants[Key::SendNetPeer]],
                shares: [constants[keys[1]], constants[Key::SendNetShare]],
            };
            let (near, far) = (per_node - 1.0, ranks - per_node);
            let bytes = [near / ranks / costs.shares[0] + own_share, per_node * far / ranks];
            (near * costs.hops[0] + far * costs.hops[1], bytes, view.inner.ports)
        }
    };
    let cut_share = if is_spread { costs.shares[1].max(constants[Key::SimpleNetShare]) } else { 1.0 };
    let per_byte = [within * 1e6 / inner, between * 1e6 / (view.outer * costs.shares[1]), cut / cut_share];
    Line { algorithm, protocol, costs, latency: costs.base + latency, per_byte }
}

/// For a machine of no known generation: the links as the topology gives them, and no cost of the library's own.
pub fn plain(view: &FabricView) -> Constants {
    use Key::*;
    let (mut constants, [hop, net_hop]) = (Constants([0.0; _]), view.latencies.map(|latency| latency.micros()));
    let shares = [LlShare, Ll128Share, SimpleShare, NvlsShare, SendLlShare, SendShare, Across, Tree];
    let groups: [(&[Key], f64); 5] = [
        (&shares, 1.0),
        (&[LlNetShare, Ll128NetShare, SimpleNetShare, SendNetShare], 1.0),
        (&[LlBase, Ll128Base, SimpleBase, NvlsBase, SendLlBase, SendBase], view.startup.micros()),
        (&[LlHop, Ll128Hop, SimpleHop, NvlsRank, SendPeer], hop),
        (&[LlNetHop, Ll128NetHop, SimpleNetHop, SendNetPeer], net_hop),
    ];
    groups.into_iter().for_each(|(keys, value)| keys.iter().for_each(|&key| constants[key] = value));
    constants
}
