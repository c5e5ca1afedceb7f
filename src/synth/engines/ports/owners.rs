//! Where each chunk's flood starts, which is also where its sum ends.

use super::domains::Domains;
use crate::model::collective::Layout;
use crate::model::topology::{NodeId, Topology};

/// By chunk. Only an all-reduce has a choice, and follows `shares`.
pub fn owners(shares: &[(NodeId, f64)], layout: &Layout) -> Vec<NodeId> {
    let kind = layout.job.kind;
    if kind.phases() == 1 {
        let owner = |chunk| if kind.reduces() { layout.destinations(chunk)[0] } else { layout.sources(chunk)[0] };
        return layout.ids().map(owner).collect();
    }
    let (mut owners, mut so_far) = (Vec::new(), 0.0);
    for &(npu, share) in shares {
        so_far += share;
        owners.resize((so_far * layout.chunks.len() as f64).round() as usize, npu);
    }
    owners.resize(layout.chunks.len(), layout.job.groups[0][0]);
    owners
}

/// Each NPU's share of an all-reduce. A domain need not take in what it owns, so one with less ingress, such as a
/// server that has lost a NIC, owns more.
pub fn shares(topology: &Topology, domains: &Domains) -> Vec<(NodeId, f64)> {
    let top = domains.of.len() - 1;
    // By domain: the least that it must own to be through in `time` picoseconds a byte.
    let needs = |time: f64| {
        let mut needs = vec![0.0; domains.ingress.len()];
        for depth in 0..=top {
            for (domain, node) in domains.at(depth) {
                if depth > 0 || domains.is_rank[node.index()] {
                    needs[domain] = f64::max(needs[domain], 1.0 - time * domains.ingress[domain]);
                }
                if let Some(above) = domains.of.get(depth + 1) {
                    needs[above[node.index()] as usize] += needs[domain];
                }
            }
        }
        needs
    };
    let slowest = domains.ingress.iter().copied().filter(|&speed| speed > 0.0).fold(f64::MAX, f64::min);
    let (mut short, mut enough) = (0.0, 1.0 / slowest);
    for _ in 0..50 {
        let time = f64::midpoint(short, enough);
        let needs = needs(time);
        *if domains.at(top).map(|(domain, _)| needs[domain]).sum::<f64>() <= 1.0 { &mut enough } else { &mut short } =
            time;
    }

    // What a domain owns beyond its parts' needs goes to those evenly.
    let (mut shares, whole) = (needs(enough), domains.ingress.len());
    shares.push(1.0);
    for depth in (0..=top).rev() {
        let parent = |node: NodeId| domains.of.get(depth + 1).map_or(whole, |above| above[node.index()] as usize);
        let parts = || domains.at(depth).filter(|&(_, node)| topology.is_npu(node));
        let (mut spare, mut counts) = (shares.clone(), vec![0.0; shares.len()]);
        for (domain, node) in parts() {
            spare[parent(node)] -= shares[domain];
            counts[parent(node)] += 1.0;
        }
        parts().for_each(|(domain, node)| shares[domain] += spare[parent(node)] / counts[parent(node)]);
    }
    domains.holders.iter().filter(|&&node| topology.is_npu(node)).map(|&npu| (npu, shares[npu.index()])).collect()
}
