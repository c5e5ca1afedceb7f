//! The rank of a traffic matrix that sends or receives the most.

use super::printable;
use crate::model::collective::TrafficMatrix;
use crate::model::topology::{NodeId, Topology};
use crate::support::units::Bytes;

#[derive(Clone, Copy, serde::Serialize)]
pub struct Hot {
    rank: usize,
    /// In the first group.
    npu: u32,
    direction: &'static str,
    size_bytes: u64,
    times_the_mean: f64,
}

impl Hot {
    pub fn of(matrix: &TrafficMatrix, ranks: &[NodeId]) -> Self {
        let hot = matrix.hot_rank();
        let direction = if hot.receives { "receives" } else { "sends" };
        Self { rank: hot.rank, npu: ranks[hot.rank].0, direction, size_bytes: hot.bytes.0, times_the_mean: hot.skew }
    }

    pub fn words(&self, topology: &Topology) -> String {
        let Self { rank, direction, size_bytes, times_the_mean, .. } = *self;
        let npu = printable(&topology.host_names().noun(NodeId(self.npu)));
        format!("rank {rank} ({npu}) {direction} {}, {times_the_mean:.2} times the mean", Bytes(size_bytes))
    }
}
