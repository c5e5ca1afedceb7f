//! One server as its readers find it, and the fabric that it makes.

use super::pcie::{Part, PcieTree};
use super::{Gpu, join, nics};
use crate::formats::text::Span;
use crate::model::topology::{Nic, NicPaths, NodeId, PlacedNic, Topology, TopologyBuilder};
use crate::support::units::Bandwidth;
use petgraph::unionfind::UnionFind;

const NVSWITCH: &str = "nvswitch";
const HCCS_SWITCH: &str = "hccs";

/// NVLink or xGMI, with how many links each entry bonds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Links {
    /// GPU, GPU, count.
    pub direct: Vec<(usize, usize, u32)>,
    /// GPU, NVSwitch, count.
    pub switched: Vec<(usize, usize, u32)>,
}

impl Links {
    pub fn is_empty(&self) -> bool {
        self.direct.is_empty() && self.switched.is_empty()
    }

    fn switches(&self) -> usize {
        self.switched.iter().map(|&(_, switch, _)| switch + 1).max().unwrap_or(0)
    }

    /// Whether every GPU reaches every other without PCIe.
    pub fn join_all(&self, gpus: usize) -> bool {
        let mut sets = UnionFind::new(gpus + self.switches());
        let switched = self.switched.iter().map(|&(gpu, switch, _)| (gpu, gpus + switch));
        for (a, b) in self.direct.iter().map(|&(a, b, _)| (a, b)).chain(switched) {
            sets.union(a, b);
        }
        (1..gpus).all(|gpu| sets.equiv(0, gpu))
    }
}

pub struct Server {
    /// The place in the file that notes name.
    pub span: Span,
    pub gpu: Option<Gpu>,
    pub(in crate::formats::import) gpus: usize,
    pub(in crate::formats::import) tree: Vec<Part>,
    pub(in crate::formats::import) links: Links,
    /// Of one NVLink or xGMI link, in bytes per second.
    pub(in crate::formats::import) link_speed: f64,
    /// Whether a GPU can reach another device through a PCIe switch, without going up to the CPU.
    pub(in crate::formats::import) peer_to_peer: bool,
    pub(in crate::formats::import) nvlink_only: bool,
    /// What the reader assumed.
    pub(in crate::formats::import) notes: Vec<String>,
    /// What it assumed about PCIe, which matters only to a fabric that has some.
    pub(in crate::formats::import) pcie_notes: Vec<String>,
}

impl Server {
    /// The most devices, bridges and CPUs in one file.
    pub const MAX_PARTS: usize = 1024;

    /// Whether there is any NVLink or xGMI.
    pub fn has_links(&self) -> bool {
        !self.links.is_empty()
    }

    /// Whether it has an NVSwitch of a generation that can reduce.
    pub fn could_reduce(&self) -> bool {
        !self.links.switched.is_empty() && self.gpu.is_some_and(|gpu| gpu.reduces)
    }

    /// Whether every GPU reaches every other without PCIe.
    pub fn links_join_all(&self) -> bool {
        self.links.join_all(self.gpus)
    }

    /// The server by itself, and what was assumed.
    pub fn alone(&self) -> Result<(Topology, Vec<String>), String> {
        let (fabric, _, mut notes) = self.build(&self.tree, &[])?;
        match nics::listed(&self.tree).len() {
            0 => {}
            1 => notes.push("the server has 1 NIC, which one server does not use; --nodes makes a cluster".into()),
            nics => notes
                .push(format!("the server has {nics} NICs, which one server does not use; --nodes makes a cluster")),
        }
        Ok((fabric.build().map_err(|error| error.to_string())?, notes))
    }

    /// The server as one of a cluster, its NICs, and what was assumed. `count` and `speed` override the file.
    pub fn in_cluster(
        &self,
        count: Option<u32>,
        speed: Option<Bandwidth>,
    ) -> Result<(TopologyBuilder, Vec<Nic>, Vec<String>), String> {
        let (mut tree, mut nic_notes) = (self.tree.clone(), Vec::new());
        let chosen = nics::choose(&mut tree, count, speed, &mut nic_notes)?;
        let (fabric, nics, mut notes) = self.build(&tree, &chosen)?;
        notes.append(&mut nic_notes);
        if let Some(nic) = nics.iter().find(|nic| nic.usable < nic.speed) {
            notes.push(format!("PCIe holds a NIC of {} to {}", nic.speed, nic.usable));
        }
        Ok((fabric, nics, notes))
    }

    /// What a converted file needs to make the same clusters. `None` if it could make none.
    pub fn nic_paths(&self, count: Option<u32>) -> Option<NicPaths> {
        let (fabric, unlimited, _) = self.in_cluster(count, Bandwidth::new(*Bandwidth::RANGE.end())).ok()?;
        let stated = self.in_cluster(count, None).map(|built| built.1).unwrap_or_default();
        let placed = unlimited.iter().enumerate().map(|(index, &Nic { sender, receiver, usable, .. })| PlacedNic {
            sender,
            receiver,
            pcie: usable,
            speed: stated.get(index).map(|nic| nic.speed),
        });
        Some(NicPaths::of(&fabric, placed))
    }

    /// `nics` are positions in `parts`, with their speeds.
    fn build(
        &self,
        parts: &[Part],
        nics: &[(usize, Bandwidth)],
    ) -> Result<(TopologyBuilder, Vec<Nic>, Vec<String>), String> {
        let (mut fabric, mut notes) = (self.own_links()?, self.notes.clone());
        let (tree, own) = (PcieTree::new(parts, nics), fabric.switches.len());
        let between_gpus = !self.nvlink_only && !self.links_join_all();
        let nics = match between_gpus {
            true => tree.join_all(&mut fabric, self.peer_to_peer)?,
            false => tree.lead_to_nics(&mut fabric)?,
        };
        fabric.fallback_switches = (own..fabric.switches.len()).map(|it| NodeId(fabric.npus + it as u32)).collect();
        fabric.make_one_host();
        if between_gpus {
            notes.push(
                "PCIe paths are shared switches, and a CPU's link to the others is taken to be as fast as one x16 \
                 slot; --nvlink-only leaves PCIe out"
                    .into(),
            );
            if !self.peer_to_peer {
                notes.push("these GPUs have no peer-to-peer over PCIe, so all of that traffic passes a CPU".into());
            }
        } else if !self.nvlink_only && self.gpus > 1 {
            let pcie = if nics.is_empty() { "is left out" } else { "leads only to the NICs" };
            notes.push(format!("the GPUs' own links join them all, so PCIe {pcie}"));
        }
        if between_gpus || !nics.is_empty() {
            notes.extend_from_slice(&self.pcie_notes);
        }
        if !fabric.links.is_empty() {
            notes.push("the file gives no latency; assuming 0.7 us for a direct link and 0.35 us at a switch".into());
        }
        Ok((fabric, nics, notes))
    }

    fn own_links(&self) -> Result<TopologyBuilder, String> {
        let mut fabric = Topology::builder(self.gpus as u32);
        let switches = self.links.switches();
        let family = if self.gpu.is_none_or(Gpu::has_nvlink) { NVSWITCH } else { HCCS_SWITCH };
        let name = |index| if switches == 1 { family.to_owned() } else { format!("{family}{index}") };
        let switches: Vec<_> = (0..switches).map(|index| fabric.switch(name(index))).collect();
        let direct = self.links.direct.iter().map(|&(a, b, count)| (a, NodeId(b as u32), count));
        let switched = self.links.switched.iter().map(|&(gpu, switch, count)| (gpu, switches[switch], count));
        for (gpu, peer, count) in direct.chain(switched) {
            let (gpu, speed) = (NodeId(gpu as u32), self.link_speed * f64::from(count));
            join(&mut fabric, gpu, peer, speed)?;
            join(&mut fabric, peer, gpu, speed)?;
        }
        Ok(fabric)
    }
}
