//! Which NPUs a log's ranks ran on.

use crate::formats::nccl_tests::Table;
use crate::model::topology::{Link, NodeId, Topology};
use std::collections::BTreeSet;

/// Each rank's NPU. Hosts take the topology's servers in order, and a device is a position in its server.
pub(super) fn npus(table: &Table, topology: &Topology) -> Result<Vec<NodeId>, String> {
    let all: Vec<_> = topology.healthy_npus().collect();
    let Some(logged) = table.ranks.filter(|&logged| logged as usize != all.len()) else { return Ok(all) };
    let mismatch = format!("the log has {logged} ranks, but the topology has {} working NPUs", all.len());
    if logged as usize > all.len() {
        return Err(format!("{mismatch}; give the topology that it ran on"));
    }
    let unclear = |cause: &str| format!("{mismatch}, and {cause}; list the NPUs that it ran on with --ranks");
    if table.devices.len() != logged as usize {
        return Err(unclear("some Rank lines are missing"));
    }
    let hosts = table.hosts();
    let size = if hosts.len() == 1 { Some(topology.npus()) } else { server_size(topology) };
    let size = size.filter(|&size| hosts.len() <= (topology.npus() / size) as usize);
    let size = size.ok_or_else(|| unclear(&format!("it shows no {} servers for the log's hosts", hosts.len())))?;
    let mut npus = Vec::new();
    for device in &table.devices {
        let host = hosts.iter().take_while(|&&host| host != device.host).count() as u32;
        let npu = (device.index < size).then(|| NodeId(host * size + device.index)).filter(|npu| all.contains(npu));
        npus.push(npu.ok_or_else(|| unclear(&format!("device {} is none of them", device.index)))?);
    }
    if BTreeSet::from_iter(&npus).len() < npus.len() {
        return Err(unclear("ranks on one host share a device number"));
    }
    Ok(npus)
}

/// Whether the ranks reach each other without the other NPUs.
pub(super) fn are_joined(npus: &[NodeId], topology: &Topology) -> bool {
    let ranks = BTreeSet::from_iter(npus);
    let usable = |node| !topology.is_npu(node) || ranks.contains(&node);
    let islands = islands(topology, |link| usable(link.from) && usable(link.to));
    npus.iter().all(|npu| islands[npu.index()] == islands[npus[0].index()])
}

/// The NPUs in a server. Servers are the equal runs of NPUs that remain without the network, whose links have the
/// longest latency or else the least bandwidth.
fn server_size(topology: &Topology) -> Option<u32> {
    let costs: [fn(&Link) -> f64; 2] = [|link| link.latency.micros(), |link| -link.bandwidth.bytes_per_second()];
    costs.into_iter().find_map(|cost| {
        let mut limits: Vec<_> = topology.links().iter().map(cost).collect();
        limits.sort_by(|a, b| b.total_cmp(a));
        limits.dedup();
        limits.into_iter().find_map(|limit| {
            let islands = islands(topology, |link| cost(link) < limit);
            let npus = &islands[..topology.npus() as usize];
            let size = npus.iter().take_while(|&&island| island == 0).count();
            let equal = npus.len() % size == 0 && (0..npus.len()).all(|npu| npus[npu] == npu - npu % size);
            (equal && 1 < size && size < npus.len()).then_some(size as u32)
        })
    })
}

/// For each node, the lowest node that the kept links join it to.
fn islands(topology: &Topology, keep: impl Fn(&Link) -> bool) -> Vec<usize> {
    let mut lowest: Vec<_> = (0..topology.nodes()).collect();
    let root = |lowest: &mut [usize], mut node: usize| {
        while lowest[node] != node {
            lowest[node] = lowest[lowest[node]];
            node = lowest[node];
        }
        node
    };
    for link in topology.links().iter().filter(|link| keep(link)) {
        let (a, b) = (root(&mut lowest, link.from.index()), root(&mut lowest, link.to.index()));
        lowest[a.max(b)] = a.min(b);
    }
    (0..lowest.len()).map(|node| root(&mut lowest, node)).collect()
}
