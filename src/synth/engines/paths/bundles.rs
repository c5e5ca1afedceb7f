//! Small chunks between a hub and one other server cross the network as one message, and part inside that server.
//! They then pay the network's latency once, as in NCCL's PXN and in DeepEP.

use crate::model::topology::{LinkId, NodeId, Servers, Topology};
use crate::support::units::Bytes;
use crate::synth::routes::Router;
use rustc_hash::FxHashMap;

pub struct Bundling<'a> {
    pub servers: &'a Servers,
    /// The size that a bundle may reach.
    pub most: Bytes,
    /// By server.
    npus: Vec<Vec<NodeId>>,
    router: Router<'a>,
    inside: FxHashMap<(NodeId, NodeId), Option<Vec<LinkId>>>,
}

impl<'a> Bundling<'a> {
    pub fn new(topology: &'a Topology, servers: &'a Servers, most: Bytes) -> Self {
        let mut npus = vec![Vec::new(); servers.count() as usize];
        for (npu, server) in topology.healthy_npus().filter_map(|npu| Some((npu, servers.of(npu)?))) {
            npus[server as usize].push(npu);
        }
        Self { servers, most, npus, router: Router::new(topology), inside: FxHashMap::default() }
    }

    /// The NPUs in the server of `npu`.
    pub fn beside(&self, npu: NodeId) -> &[NodeId] {
        self.servers.of(npu).map_or(&[], |server| &self.npus[server as usize])
    }

    /// The way between two NPUs of one server.
    pub fn inside(&mut self, from: NodeId, to: NodeId) -> Option<&[LinkId]> {
        let Self { inside, router, .. } = self;
        let find = || if from == to { Some(Vec::new()) } else { router.route(from, to, Bytes(1 << 20)) };
        inside.entry((from, to)).or_insert_with(find).as_deref()
    }
}
