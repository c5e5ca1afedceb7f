//! What the library is asked to run, at any size.

use super::error::PredictError;
use super::links::Fabric;
use crate::model::collective::{Job, Kind, Party};
use crate::model::step::{Pattern, Router};
use crate::model::topology::NodeId;
use crate::support::units::Bytes;
use itertools::Itertools;
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub exchange: Exchange,
    /// The communicators, which run at once.
    pub groups: Vec<Vec<NodeId>>,
    /// A position in each group.
    pub root: usize,
    /// Whether NPUs that are no ranks forward where nothing else joins two ranks of a node. No library does that.
    pub relay: bool,
    /// Whether it runs along all axes of a mesh or torus for which no library is known, and not as NCCL would.
    pub along_axes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Exchange {
    Collective(Kind),
    /// Each rank sends the whole size to the next.
    Shift,
    /// Tokens on their way to their experts.
    Routed(Router),
    /// By group.
    Sends(Vec<Vec<Message>>),
}

/// The positions in their group of a sender and a receiver, and the share of the size that it sends.
pub type Message = (usize, usize, f64);

impl Exchange {
    pub fn kind(&self) -> Kind {
        if let Self::Collective(kind) = *self { kind } else { Kind::Custom }
    }
}

impl Task {
    /// The chunks of a custom job become shares of its size.
    pub fn of_job(job: &Job) -> Result<Self, PredictError> {
        let exchange = if job.kind.is_custom() { Exchange::Sends(sends(job)?) } else { Exchange::Collective(job.kind) };
        Ok(Self { exchange, groups: job.groups.clone(), root: job.root as usize, relay: false, along_axes: false })
    }

    /// The cells of a matrix become shares of `size`.
    pub fn of_pattern(pattern: &Pattern, groups: Vec<Vec<NodeId>>, size: Bytes) -> Self {
        let exchange = match pattern {
            Pattern::Collective(kind) => Exchange::Collective(*kind),
            Pattern::Routed(router) => Exchange::Routed(*router),
            Pattern::Shift => Exchange::Shift,
            Pattern::Matrix(matrix) => {
                let sends = matrix.sends().map(|(from, to, bytes)| (from, to, bytes.0 as f64 / size.0 as f64));
                Exchange::Sends(vec![sends.collect(); groups.len()])
            }
        };
        Self { exchange, groups, root: 0, relay: false, along_axes: false }
    }

    /// The distinct NPUs.
    pub fn ranks(&self) -> impl Iterator<Item = NodeId> {
        self.groups.iter().flatten().copied().unique()
    }

    /// Bus bandwidth over algorithm bandwidth. For a list of sends, the most that one rank sends or receives.
    pub fn bus_factor(&self) -> f64 {
        let Exchange::Sends(by_group) = &self.exchange else {
            return self.exchange.kind().bus_factor(self.groups.iter().map(Vec::len).max().unwrap_or(1));
        };
        let ends = by_group.iter().zip(&self.groups).flat_map(|(sends, ranks)| {
            sends.iter().flat_map(|&(from, to, share)| [((ranks[from], true), share), ((ranks[to], false), share)])
        });
        ends.into_grouping_map().sum().into_values().fold(0.0, f64::max)
    }

    /// The same ranks leaf by leaf and pod by pod, so that a ring leaves each only once. `None` if they are so already,
    /// or if their order does not steer the traffic.
    pub fn in_best_order(&self, fabric: &Fabric<'_>) -> Option<Self> {
        if self.exchange != Exchange::Shift && self.exchange.kind().phases() == 0 {
            return None;
        }
        let planes = &fabric.topology.intact().map_or(fabric.topology, |it| it).hierarchy().planes;
        let place = |npu: &NodeId| {
            let node = fabric.places[npu.index()].0;
            let leaf = fabric.nodes[node].leaf.iter();
            (leaf.flat_map(|leaf| planes.iter().rev().map(|planes| planes.of[leaf.index()])).collect_vec(), node)
        };
        let ordered = |ranks: &Vec<NodeId>| {
            let mut sorted = ranks.iter().copied().sorted_by_cached_key(place).collect_vec();
            if self.exchange.kind().has_root() {
                let root = sorted.iter().position(|&npu| npu == ranks[self.root]).unwrap_or(0);
                sorted.rotate_left((root + ranks.len() - self.root) % ranks.len());
            }
            sorted
        };
        let groups = self.groups.iter().map(ordered).collect_vec();
        (groups != self.groups).then(|| Self { groups, ..self.clone() })
    }
}

/// Chunks between the same two ranks are one message.
fn sends(job: &Job) -> Result<Vec<Vec<Message>>, PredictError> {
    if !job.is_point_to_point() {
        return Err(PredictError::Kind(job.kind));
    }
    let positions = job.groups.iter().map(|ranks| FxHashMap::from_iter(ranks.iter().zip(0..))).collect_vec();
    let mut sends = vec![FxHashMap::<_, f64>::default(); job.groups.len()];
    for chunk in &job.custom {
        let group = chunk.group as usize;
        let position = |party: &Party| -> usize { positions[group][&party.npus(&job.groups[group])[0]] };
        let ends = (position(&chunk.sources), position(&chunk.destinations));
        *sends[group].entry(ends).or_default() += chunk.bytes.0 as f64 / job.size.0 as f64;
    }
    let list = |sends: FxHashMap<(usize, usize), f64>| {
        let moved = sends.into_iter().filter(|((from, to), _)| from != to).sorted_by_key(|send| send.0);
        moved.map(|((from, to), share)| (from, to, share)).collect()
    };
    Ok(sends.into_iter().map(list).collect())
}
