//! Which NPUs a log's ranks ran on.

use crate::formats::nccl_tests::Table;
use crate::model::topology::{NodeId, Topology};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use std::collections::{BTreeMap, BTreeSet};

/// Each rank's NPU. Hosts take the topology's servers by their names or else in order, and a device is a position in its server.
pub(super) fn npus(table: &Table, topology: &Topology) -> Result<Vec<NodeId>, String> {
    let all: Vec<_> = topology.healthy_npus().collect();
    let (hosts, names) = (table.hosts(), topology.host_names());
    let named: Option<Vec<_>> = hosts.iter().map(|host| Some(names[names.get(host)?].npus.clone())).collect();
    let named = named.filter(|named| !named.is_empty() && table.ranks == Some(table.devices.len() as u32));
    let Some(logged) = table.ranks.filter(|&logged| logged as usize != all.len() || named.is_some()) else {
        return Ok(all);
    };
    let mismatch = format!("the log has {logged} ranks, but the topology has {} working NPUs", all.len());
    if logged as usize > all.len() {
        return Err(format!("{mismatch}; give the topology that it ran on"));
    }
    let unclear = |cause: &str| format!("{mismatch}, and {cause}; list the NPUs that it ran on with --ranks");
    if table.devices.len() != logged as usize {
        return Err(unclear("some Rank lines are missing"));
    }
    let (is_named, servers) = (named.is_some(), named.unwrap_or_else(|| servers(topology)));
    if hosts.len() > servers.len() {
        return Err(unclear(&format!("it shows no {} servers for the log's hosts", hosts.len())));
    }
    let by_host = table.devices.iter().enumerate().into_group_map_by(|(_, device)| device.host.as_str());
    let mut npus = vec![NodeId(0); table.devices.len()];
    for (host, server) in hosts.iter().zip(&servers) {
        let ranks = &by_host[host];
        // A launcher that shows each process only its own GPUs makes them all start at device 0.
        let is_renumbered = !ranks.iter().map(|(_, device)| device.index).all_unique();
        let working = working(server, topology);
        if is_renumbered && ranks.len() != working.len() {
            return Err(unclear(&format!("the ranks on {host} share a device number and do not fill one server")));
        }
        for (order, &(rank, device)) in ranks.iter().enumerate() {
            // One host alone may be the whole fabric.
            let numbered = if hosts.len() == 1 && !is_named {
                Some(&NodeId(device.index))
            } else {
                server.get(device.index as usize)
            };
            let npu = if is_renumbered { working.get(order) } else { numbered };
            let npu = npu.filter(|npu| all.binary_search(npu).is_ok());
            npus[rank] = *npu.ok_or_else(|| unclear(&format!("device {} is none of them", device.index)))?;
        }
    }
    Ok(npus)
}

/// A server with fewer ranks than it should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall {
    /// Its first rank.
    pub rank: usize,
    pub ranks: usize,
    pub npus: usize,
}

/// A test of some GPUs takes the same even share of every server, such as 1 or 4 of 8. Any other count means that a
/// launcher found fewer GPUs than there should be.
pub(super) fn shortfall(npus: &[NodeId], topology: &Topology) -> Option<Shortfall> {
    let rank_of: BTreeMap<_, _> = npus.iter().zip(0..).collect();
    let used = |server: &Vec<NodeId>| {
        let ranks: Vec<_> = server.iter().filter_map(|npu| rank_of.get(npu).copied()).collect();
        Some(Shortfall { rank: *ranks.iter().min()?, ranks: ranks.len(), npus: working(server, topology).len() })
    };
    let used: Vec<_> = servers(topology).iter().filter_map(used).collect();
    let most = used.iter().map(|server| server.ranks).max()?;
    used.into_iter().find(|it| it.ranks < it.npus && (it.ranks < most || !it.npus.is_multiple_of(it.ranks)))
}

/// The NPUs of each host. A fabric that shows none is one.
fn servers(topology: &Topology) -> Vec<Vec<NodeId>> {
    match &topology.hosts()[..] {
        [] => vec![(0..topology.npus()).map(NodeId).collect()],
        hosts => hosts.iter().map(|host| host.npus.clone()).collect(),
    }
}

fn working(server: &[NodeId], topology: &Topology) -> Vec<NodeId> {
    server.iter().copied().filter(|&npu| !topology.is_failed(npu)).collect()
}

/// Whether the ranks reach each other without the other NPUs.
pub(super) fn are_joined(npus: &[NodeId], topology: &Topology) -> bool {
    let ranks = BTreeSet::from_iter(npus);
    let usable = |node| !topology.is_npu(node) || ranks.contains(&node);
    let mut islands = UnionFind::new(topology.nodes());
    for link in topology.links().iter().filter(|link| usable(link.from) && usable(link.to)) {
        islands.union(link.from.0, link.to.0);
    }
    npus.iter().all(|npu| islands.equiv(npu.0, npus[0].0))
}
