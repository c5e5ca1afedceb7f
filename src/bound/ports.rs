//! What must enter or leave one NPU, over the bandwidth of its links.

use super::Bound;
use crate::collective::{Job, Party};
use crate::topology::{LinkId, NodeId, Topology};
use crate::units::Picos;

pub fn bound(topology: &Topology, job: &Job) -> Option<Bound> {
    let (entering, leaving) = traffic(topology, job);
    let speed = |links: &[LinkId]| links.iter().map(|&id| topology.link(id).bandwidth.bytes_per_second()).sum::<f64>();
    let ports = topology.healthy_npus().flat_map(|npu| {
        [
            (leaving[npu.index()], topology.outgoing(npu), "out of", npu),
            (entering[npu.index()], topology.incoming(npu), "into", npu),
        ]
    });
    let timed = ports.filter(|port| port.0 > 0.0).map(|port| (Picos((port.0 * 1e12 / speed(port.1)) as u64), port));
    let (time, (_, links, way, npu)) = timed.min_by_key(|&(time, _)| std::cmp::Reverse(time))?;
    let count = if links.len() == 1 { "link".into() } else { format!("{} links", links.len()) };
    Some(Bound { time, bottleneck: format!("the {count} {way} NPU {npu}, {:.1} GB/s in all", speed(links) / 1e9) })
}

/// The bytes that must enter and leave each NPU.
fn traffic(topology: &Topology, job: &Job) -> (Vec<f64>, Vec<f64>) {
    let shares = job.shares();
    let count = |inward: bool| {
        // Whole groups are added once, which keeps an all-gather linear in the ranks.
        let (mut own, mut whole) = (vec![0.0; topology.nodes()], vec![0.0; job.groups.len()]);
        for share in &shares {
            let (group, bytes) = (&job.groups[share.group as usize], share.bytes.0 as f64);
            let (near, far) =
                if inward { (&share.destinations, &share.sources) } else { (&share.sources, &share.destinations) };
            match near {
                Party::All => whole[share.group as usize] += bytes,
                listed => listed.npus(group).iter().for_each(|npu| own[npu.index()] += bytes),
            }
            if let &[only] = far.npus(group)
                && (*near == Party::All || near.npus(group).contains(&only))
            {
                own[only.index()] -= bytes;
            }
        }
        for (ranks, bytes) in job.groups.iter().zip(whole) {
            ranks.iter().for_each(|npu: &NodeId| own[npu.index()] += bytes);
        }
        own
    };
    (count(true), count(false))
}
