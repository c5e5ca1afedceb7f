//! A network that is given cable by cable, with its faults, above hosts that are all alike.

use super::nodes::distinct_names;
use super::{ClusterError, ClusterSpec, Faults, LinkId, NicPaths, NodeId, PlacedNic, Tiers, Topology, TopologyBuilder};
use crate::support::units::{Bandwidth, Picos};
use itertools::Itertools;

#[derive(Clone, Debug, PartialEq)]
pub struct CabledNetwork {
    /// In rank order.
    pub hosts: Vec<CabledHost>,
    pub switches: Vec<String>,
    /// The cables between switches, which they name by position.
    pub trunks: Vec<([usize; 2], Cable)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CabledHost {
    pub name: String,
    /// At least one. They are spread over the server's places for NICs, in this order.
    pub nics: Vec<CabledNic>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CabledNic {
    /// Empty if it is not known.
    pub device: String,
    pub leaf: usize,
    pub cable: Cable,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cable {
    pub intact: Bandwidth,
    /// `None` if it is down.
    pub present: Option<Bandwidth>,
}

impl Cable {
    /// As much of it as a way of `limit` bytes per second carries.
    fn within(self, limit: f64) -> Self {
        let held = |speed: Bandwidth| Bandwidth::new(speed.bytes_per_second().min(limit)).unwrap_or(speed);
        Self { intact: held(self.intact), present: self.present.map(held) }
    }
}

impl CabledNetwork {
    /// The cluster with a `server` as each host, and with the cables' faults. Without `pcie`, NICs sit on the NPUs.
    pub fn build(
        &self,
        server: &TopologyBuilder,
        pcie: Option<&NicPaths>,
        latency: Option<Picos>,
    ) -> Result<Topology, ClusterError> {
        let on_npu = |npu| PlacedNic {
            sender: npu,
            receiver: npu,
            pcie: Bandwidth::new(*Bandwidth::RANGE.end()).expect("in range"),
            speed: None,
        };
        let (server, places) = match pcie {
            Some(paths) => paths.places(server),
            None => (server.clone(), (0..server.npus).map(NodeId).map(on_npu).collect()),
        };
        let spec = ClusterSpec { nodes: self.hosts.len() as u32, latency, tiers: Tiers::default(), hosts: None };
        let mut parts = spec.servers(&server, |host| self.hosts[host].name.clone())?;
        let switches = self.switches.iter().map(|name| parts.switch(name)).collect_vec();
        parts.switches = distinct_names(&parts.switches);
        if pcie.is_some() {
            parts.fallback_switches.extend(&switches);
        }

        let (mut cables, mut devices) = (Vec::new(), Vec::new());
        let mut link = |from, to, cable: Cable| {
            cables.push((LinkId(parts.links.len() as u32), cable));
            parts.link(from, to, cable.intact, spec.link_latency());
            cables[cables.len() - 1].0
        };
        for (node, host) in (0..).zip(&self.hosts) {
            let place = |nic: usize| nic * places.len() / host.nics.len();
            let sharers = (0..host.nics.len()).counts_by(place);
            for (at, nic) in host.nics.iter().enumerate() {
                let PlacedNic { sender, receiver, pcie, .. } = places[place(at)];
                let cable = nic.cable.within(pcie.bytes_per_second() / sharers[&place(at)] as f64);
                devices.push((link(spec.moved(&server, node, sender), switches[nic.leaf], cable), &*nic.device));
                link(switches[nic.leaf], spec.moved(&server, node, receiver), cable);
            }
        }
        for &([a, b], cable) in &self.trunks {
            link(switches[a], switches[b], cable);
            link(switches[b], switches[a], cable);
        }
        parts.name_nics(devices)?;
        self.damage(parts.build()?, &cables)
    }

    fn damage(&self, intact: Topology, cables: &[(LinkId, Cable)]) -> Result<Topology, ClusterError> {
        let mut damaged = cables.iter().filter(|(_, cable)| cable.present != Some(cable.intact)).peekable();
        if damaged.peek().is_none() {
            return Ok(intact);
        }
        let mut faults = Faults::new(&intact);
        for &(link, cable) in damaged {
            match cable.present {
                Some(speed) => faults.slow_link(link, speed),
                None => faults.fail_link(link),
            }
        }
        for (host, listed) in intact.hosts().iter().zip(&self.hosts) {
            if listed.nics.iter().all(|nic| nic.cable.present.is_none()) {
                host.npus.iter().for_each(|&npu| faults.fail_npu(npu));
            }
        }
        Ok(faults.finish()?)
    }
}
