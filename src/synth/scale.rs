//! How large a job is, from which the engines estimate their work.

use crate::model::collective::Job;
use crate::model::topology::{NodeId, Topology};
use crate::support::units::Picos;

/// The work of one pass of the scheduler for each move, over a direct link and through switches. Measured.
const DIRECT_MOVE_WORK: f64 = 450.0;
const SWITCHED_MOVE_WORK: f64 = 900.0;

/// However low the latency is, it counts as this share of the whole time. It keeps piece counts finite.
pub const LEAST_LATENCY: f64 = 1e-5;

/// Trees are about this deep, in messages. It weighs the pipeline's fill against the latency per message. By hand.
const TYPICAL_DEPTH: f64 = 10.0;

/// Up to so many latencies on the wire, a share of the data is a small message. By hand.
const SMALL_MESSAGE: f64 = 40.0;

/// The size of a job with one piece to a share.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    /// How often a chunk moves from an NPU to an NPU.
    pub moves: f64,
    /// The work of routing every chunk once, and of one pass of the scheduler.
    pub sweep_work: f64,
    pub pass_work: f64,
    /// See [`share_in_latencies`].
    pub share_in_latencies: f64,
    /// The links out of NPUs, and the mean latency of a link in picoseconds.
    senders: f64,
    latency: f64,
    /// Pieces below a few latencies gain nothing, and only pad the message.
    most_pieces: f64,
}

impl Scale {
    pub fn new(topology: &Topology, job: &Job) -> Self {
        let links = || topology.working_links().iter().map(|&id| topology.link(id));
        let (all_links, nodes) = (links().count() as f64, topology.nodes() as f64);
        let trunks = links().filter(|link| !topology.is_npu(link.from) && !topology.is_npu(link.to)).count() as f64;
        let (distance, healthy) = (mean_distance(topology, job.groups[0][0]), topology.healthy_npus().count());
        // A tree's edges, and the routing engine's work on it. The factors are measured.
        let switches = topology.switches().len() as f64;
        let per_terminal = 120.0 + 25.0 * switches + 10.0 * trunks;
        let tree = |terminals: usize| match terminals as f64 {
            1.0 => (distance, 10.0 * all_links + if switches == 0.0 { 50.0 } else { 120.0 } * nodes),
            count if terminals == healthy => (count - 1.0, 25.0 * all_links + count * per_terminal),
            count => ((count * distance).min(healthy as f64), count * (per_terminal + 8.0 * all_links + 40.0 * nodes)),
        };
        let (mut moves, mut sweep_work) = (0.0, 0.0);
        let mut add = |trees: usize, terminals: usize| {
            let (edges, work) = tree(terminals);
            (moves, sweep_work) = (moves + trees as f64 * edges, sweep_work + trees as f64 * work);
        };
        for ranks in job.groups.iter().map(Vec::len).filter(|&ranks| ranks > 1) {
            let owners = if job.kind.has_root() { 1 } else { ranks };
            match job.kind.is_personal() {
                true => add(owners * (ranks - 1), 1),
                false => add(owners * job.kind.phases() as usize, ranks),
            }
        }
        for chunk in &job.custom {
            let group = &job.groups[chunk.group as usize];
            let (sources, destinations) = (chunk.sources.npus(group).len(), chunk.destinations.npus(group).len());
            add(usize::from(sources > 1), sources);
            add(1, destinations);
        }
        let latency = links().map(|link| link.latency.0 as f64).sum::<f64>() / all_links.max(1.0);
        let senders = links().filter(|link| topology.is_npu(link.from)).count() as f64;
        let moves = moves.max(1.0);
        let fastest = links().map(|link| link.bandwidth.bytes_per_second()).fold(1.0, f64::max);
        let share =
            job.custom.iter().map(|chunk| chunk.bytes).max().unwrap_or(job.share_bytes(job.groups[0].len())).0 as f64;
        let most = (4.0 * share * 1e12 / fastest / latency.max(1.0)).min(share / 64.0);
        let direct = links().filter(|link| topology.is_npu(link.from) && topology.is_npu(link.to)).count() as f64;
        let pass_work =
            moves * (DIRECT_MOVE_WORK * direct + SWITCHED_MOVE_WORK * (senders - direct)) / senders.max(1.0);
        let share_in_latencies = share_in_latencies(topology, job);
        Self { moves, sweep_work, pass_work, share_in_latencies, senders, latency, most_pieces: most }
    }

    pub fn is_small_message(&self) -> bool {
        self.share_in_latencies <= SMALL_MESSAGE
    }

    /// The pieces per share at which filling the pipeline costs as much as the messages' latencies.
    pub fn balanced_pieces(&self, bound: Picos) -> f64 {
        let messages_per_link =
            (TYPICAL_DEPTH * bound.0 as f64 / self.latency.max(bound.0 as f64 * LEAST_LATENCY)).sqrt();
        (messages_per_link * self.senders / self.moves).min(self.most_pieces).max(1.0)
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

/// A share's wire time over the latency, each summed over the links.
pub fn share_in_latencies(topology: &Topology, job: &Job) -> f64 {
    let shares = if job.kind.is_custom() { job.custom.len() } else { job.groups[0].len() };
    let (bytes, links) = (job.share_bytes(shares).0 as f64, topology.links());
    let wire: f64 = links.iter().map(|link| bytes * link.per_byte()).sum();
    wire / links.iter().map(|link| link.latency).sum::<Picos>().0.max(1) as f64
}
