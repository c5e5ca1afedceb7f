//! One server as its readers find it, and the fabric that it makes.

use super::pcie::{Part, PcieTree};
use super::{Gpu, Links, join, nics};
use crate::formats::text::Span;
use crate::model::topology::{Nic, NicPaths, NodeId, PlacedNic, Topology, TopologyBuilder};
use crate::support::names::count;
use crate::support::units::Bandwidth;
use itertools::Itertools;
use std::collections::BTreeMap;

const NVSWITCH: &str = "nvswitch";
const HCCS_SWITCH: &str = "hccs";

pub struct Server {
    /// The place in the file that notes name.
    pub span: Span,
    pub gpu: Option<Gpu>,
    /// What the file calls each GPU.
    pub(in crate::formats::import) names: Vec<String>,
    pub(in crate::formats::import) tree: Vec<Part>,
    /// The device name of each NIC that has one, by its position in the tree.
    pub(in crate::formats::import) devices: BTreeMap<usize, String>,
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
    /// Whether there is any NVLink or xGMI.
    pub fn has_links(&self) -> bool {
        !self.links.is_empty()
    }

    /// Whether every GPU reaches every other without PCIe.
    pub fn links_join_all(&self) -> bool {
        self.links.join_all(self.names.len())
    }

    /// Whether a GPU can send through the NIC of any other, as NCCL's PXN does.
    fn shares_nics(&self) -> bool {
        self.gpu.is_some_and(Gpu::has_nvlink) && self.links_join_all()
    }

    /// The server by itself, and what was assumed.
    pub fn alone(&self) -> Result<(Topology, Vec<String>), String> {
        let (topology, mut notes) = self.without_nics()?;
        let nics = nics::listed(&self.tree).len();
        let unused =
            || format!("the server has {}, which one server does not use; --nodes makes a cluster", count(nics, "NIC"));
        notes.extend((nics > 0).then(unused));
        Ok((topology, notes))
    }

    /// The server before a network is attached, and what was assumed.
    pub fn without_nics(&self) -> Result<(Topology, Vec<String>), String> {
        let (fabric, _, notes) = self.build(&self.tree, &[])?;
        Ok((fabric.build().map_err(|error| error.to_string())?, notes))
    }

    /// The device names of the NICs of [`Self::in_cluster`], or none if one of them has none.
    pub fn nic_devices(&self, count: Option<u32>) -> Vec<String> {
        let any_speed = Bandwidth::new(1.0);
        let chosen = nics::choose(&mut self.tree.clone(), self.shares_nics(), count, any_speed, &mut Vec::new());
        let names = chosen.iter().flatten().map(|(nic, _)| self.devices.get(nic).cloned());
        names.collect::<Option<_>>().unwrap_or_default()
    }

    /// The server as one of a cluster, its NICs, and what was assumed. `count` and `speed` override the file.
    pub fn in_cluster(
        &self,
        count: Option<u32>,
        speed: Option<Bandwidth>,
    ) -> Result<(TopologyBuilder, Vec<Nic>, Vec<String>), String> {
        let (mut tree, mut nic_notes) = (self.tree.clone(), Vec::new());
        let chosen = nics::choose(&mut tree, self.shares_nics(), count, speed, &mut nic_notes)?;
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
        notes.extend(self.missing_links());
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
        }
        if between_gpus || !nics.is_empty() {
            notes.extend_from_slice(&self.pcie_notes);
        }
        Ok((fabric, nics, notes))
    }

    /// A note for each count of links that is below the best GPU's.
    fn missing_links(&self) -> Vec<String> {
        let counts = self.links.counts(self.names.len());
        let most = counts.iter().copied().max().unwrap_or(0);
        // The dies of a healthy MI250 board differ in their links.
        let is_even = !self.gpu.is_some_and(Gpu::is_die);
        let note = |count| {
            let names = self.names.iter().zip(&counts).filter(|&(_, &own)| own == count).map(|(name, _)| name);
            let (names, links) = (names.collect_vec(), self.gpu.map_or("links", Gpu::links_name));
            let have = if names.len() == 1 { "has" } else { "have" };
            let names = names.iter().join(", ");
            match count {
                0 if self.nvlink_only => format!("{names} {have} no {links}, where others have {most}"),
                0 => format!("{names} {have} no {links}, where others have {most}; only PCIe is left"),
                _ => format!("{names} {have} only {count} of the {most} {links} that others have"),
            }
        };
        let fewer = counts.iter().copied().filter(|&count| count < most && (is_even || count == 0));
        fewer.sorted().dedup().map(note).collect()
    }

    fn own_links(&self) -> Result<TopologyBuilder, String> {
        let mut fabric = Topology::builder(self.names.len() as u32);
        let switches = self.links.switches();
        let family = if self.gpu.is_none_or(Gpu::has_nvlink) { NVSWITCH } else { HCCS_SWITCH };
        let name = |index| if switches == 1 { family.to_owned() } else { format!("{family}{index}") };
        let switches: Vec<_> = (0..switches).map(|index| fabric.switch(name(index))).collect();
        if self.gpu.is_some_and(|gpu| gpu.reduces) {
            fabric.reducing_switches.clone_from(&switches);
        }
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
