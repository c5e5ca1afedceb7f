//! What a fabric adds to the logs: the switches above each host, and the time that each run should take.

use super::sweep::Run;
use crate::model::topology::{HostId, HostNames, LinkId, NodeId, Port, Topology};
use crate::support::units::Bytes;
use crate::tools::cluster::Cluster;
use crate::tools::predict::{Predictor, Settings, Task};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

pub struct Fabric<'a> {
    pub cluster: &'a Cluster,
    pub hosts: HostNames<'a>,
    /// By host.
    pub nics: Vec<Vec<Port>>,
    /// By host: a number that the trays of one NVLink domain share.
    pub racks: Vec<u32>,
    /// The network's switches, from the leaves up.
    pub switches: Vec<Switch>,
}

pub struct Switch {
    pub node: NodeId,
    /// 0 for a leaf.
    pub level: usize,
    /// The hosts under it, each with the GPUs whose NICs lead to it.
    pub below: BTreeMap<HostId, Vec<u32>>,
    /// In [`Fabric::switches`].
    pub children: Vec<usize>,
    /// In the intact fabric, both ways.
    pub uplinks: Vec<LinkId>,
    pub downlinks: Vec<LinkId>,
}

impl<'a> Fabric<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let (intact, hosts) = (intact(&cluster.topology), cluster.topology.host_names());
        let inner: FxHashSet<_> = hosts.all().iter().flat_map(|host| host.switches.iter().copied()).collect();
        let is_network = |node: NodeId| !intact.is_npu(node) && !inner.contains(&node);
        let mut layer = BTreeMap::<NodeId, Switch>::new();
        let new = |node, level| {
            let (below, children, uplinks, downlinks) = Default::default();
            Switch { node, level, below, children, uplinks, downlinks }
        };
        for (host, gpu, port) in ports(intact, &hosts).into_iter().filter(|it| is_network(intact.link(it.2.out).to)) {
            let node = intact.link(port.out).to;
            let leaf = layer.entry(node).or_insert_with(|| new(node, 0));
            leaf.below.entry(host).or_default().push(gpu);
            leaf.downlinks.extend(port.links());
        }
        let (mut switches, mut levels) = (Vec::<Switch>::new(), FxHashMap::default());
        while !layer.is_empty() {
            levels.extend(layer.values().map(|switch| (switch.node, switch.level)));
            for (node, mut switch) in std::mem::take(&mut layer) {
                for &id in intact.outgoing(node).iter().chain(intact.incoming(node)) {
                    let far = [intact.link(id).from, intact.link(id).to].into_iter().find(|&end| end != node);
                    let Some(far) =
                        far.filter(|&far| is_network(far) && levels.get(&far).is_none_or(|&it| it >= switch.level))
                    else {
                        continue;
                    };
                    switch.uplinks.push(id);
                    if !levels.contains_key(&far) {
                        layer.entry(far).or_insert_with(|| new(far, switch.level + 1)).add_child(
                            switches.len(),
                            &switch,
                            id,
                        );
                    }
                }
                switch.downlinks = switch.downlinks.into_iter().unique().collect();
                switches.push(switch);
            }
        }
        let racks =
            hosts.all().iter().map(|host| intact.servers().and_then(|it| it.of(host.npus[0])).unwrap_or(0)).collect();
        Self { cluster, nics: hosts.nics(), racks, hosts, switches }
    }

    pub fn intact(&self) -> &'a Topology {
        intact(&self.cluster.topology)
    }

    /// The number in its host of the NIC that serves a GPU.
    pub fn nic_of(&self, host: HostId, gpu: u32) -> Option<usize> {
        let (intact, npu) = (self.intact(), *self.hosts[host].npus.get(gpu as usize)?);
        let servers = intact.servers()?;
        let (_, ports) = servers.ports(intact, servers.of(npu)?).into_iter().find(|it| it.0 == npu)?;
        self.nics[host.index()].iter().position(|nic| Some(nic) == ports.first())
    }

    /// The predicted microseconds of a run, unless the fabric lacks its GPUs or cannot join them.
    pub fn predict(&self, predictor: &Predictor<'_>, run: &Run, size: Bytes) -> Option<f64> {
        let npus =
            run.members.iter().flat_map(|it| it.gpus.iter().map(|&gpu| self.hosts[it.host].npus.get(gpu as usize)));
        let works = |npu: &NodeId| !predictor.fabric.topology.is_failed(*npu);
        let npus = npus.map(|npu| npu.copied().filter(works)).collect::<Option<_>>()?;
        let task = Task::of_pattern(run.pattern.as_ref()?, vec![npus], size);
        Some(predictor.run(&task, &Settings::default()).ok()?.time(size).micros)
    }
}

impl Switch {
    fn add_child(&mut self, position: usize, child: &Self, link: LinkId) {
        self.downlinks.push(link);
        if self.children.last() != Some(&position) {
            self.children.push(position);
            for (&host, gpus) in &child.below {
                let own = self.below.entry(host).or_default();
                *own = own.iter().chain(gpus).copied().sorted_unstable().dedup().collect();
            }
        }
    }
}

fn intact(topology: &Topology) -> &Topology {
    topology.intact().map_or(topology, |it| it)
}

/// Each GPU's ports, with its host and its position there.
fn ports(intact: &Topology, hosts: &HostNames<'_>) -> Vec<(HostId, u32, Port)> {
    let Some(servers) = intact.servers() else { return Vec::new() };
    let all = (0..servers.count()).flat_map(|server| servers.ports(intact, server));
    let placed = all.filter_map(|(npu, ports)| {
        let host = hosts.of(npu)?;
        let gpu = hosts[host].npus.partition_point(|&it| it < npu) as u32;
        Some(ports.into_iter().map(move |port| (host, gpu, port)))
    });
    placed.flatten().collect()
}
