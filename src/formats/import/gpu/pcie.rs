//! A server's PCIe tree, as switches and links.
//!
//! A route may turn anywhere in a switch. Where the hardware or the libraries allow only some turns, one PCIe switch
//! becomes two, each for one direction of travel.

use super::{bandwidth, join};
use crate::model::topology::{Nic, NodeId, TopologyBuilder};
use crate::support::units::Bandwidth;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Gpu(usize),
    /// One network port, with its speed if the file gives it.
    Nic(Option<Bandwidth>),
    Switch,
    HostBridge,
    Cpu,
    /// What joins the CPUs of a host.
    System,
}

/// A node of the PCIe tree.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub kind: Kind,
    /// An earlier part.
    pub parent: Option<usize>,
    /// Of the link to the parent, in bytes per second; infinite if there is no such link to cross.
    pub speed: f64,
}

impl Part {
    pub fn is_gpu(&self) -> bool {
        matches!(self.kind, Kind::Gpu(_))
    }
}

/// A part and those above it.
pub fn path_up(parts: &[Part], part: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(part), |&part| parts[part].parent)
}

/// For each part, whether one of `ends` is at or below it.
pub fn leads_to(parts: &[Part], ends: impl IntoIterator<Item = usize>) -> Vec<bool> {
    let mut leads = vec![false; parts.len()];
    ends.into_iter().flat_map(|end| path_up(parts, end)).for_each(|part| leads[part] = true);
    leads
}

pub fn gpus(parts: &[Part]) -> impl Iterator<Item = usize> {
    (0..parts.len()).filter(|&part| parts[part].is_gpu())
}

/// The parts, and the NICs among them that are in use.
pub struct PcieTree<'a> {
    parts: &'a [Part],
    nics: &'a [(usize, Bandwidth)],
}

impl<'a> PcieTree<'a> {
    pub fn new(parts: &'a [Part], nics: &'a [(usize, Bandwidth)]) -> Self {
        Self { parts, nics }
    }

    fn nic_parts(&self) -> impl Iterator<Item = usize> {
        self.nics.iter().map(|nic| nic.0)
    }

    /// Adds paths between all GPUs and NICs. Without peer-to-peer they cannot turn below a CPU:
    ///
    /// ```text
    ///   GPU ──► pcie0.up ──► CPU ──► pcie0.down ──► GPU
    /// ```
    pub fn join_all(&self, fabric: &mut TopologyBuilder, peer_to_peer: bool) -> Result<Vec<Nic>, String> {
        let used = leads_to(self.parts, gpus(self.parts).chain(self.nic_parts()));
        let mut branches = vec![0; self.parts.len()];
        let parents = self.parts.iter().zip(used).filter_map(|(part, used)| part.parent.filter(|_| used));
        parents.for_each(|parent| branches[parent] += 1);

        // For each part: the nearest nodes at or above it for going up and down, and the slowest link on the way.
        let mut anchors: Vec<Option<([NodeId; 2], f64)>> = Vec::new();
        let mut names = SwitchNames::default();
        for (index, part) in self.parts.iter().enumerate() {
            let above = part.parent.and_then(|parent| anchors[parent]);
            let above = above.map(|(nodes, speed)| (nodes, part.speed.min(speed)));
            let nodes = match part.kind {
                Kind::Gpu(gpu) => Some([NodeId(gpu as u32); 2]),
                _ if branches[index] < 2 => None,
                Kind::Switch if !peer_to_peer => Some(names.pair(fabric, part.kind, ["up", "down"])),
                kind => Some([fabric.switch(names.next(kind)); 2]),
            };
            match (nodes, above) {
                (Some([up, down]), Some(([upper_up, upper_down], speed))) => {
                    join(fabric, up, upper_up, speed)?;
                    join(fabric, upper_down, down, speed)?;
                }
                // The CPU has no other branch, so it needs no node.
                (Some([up, down]), None) if up != down => {
                    let way = path_up(self.parts, index).map(|part| self.parts[part]);
                    let way = way.take_while(|part| part.kind == Kind::Switch);
                    join(fabric, up, down, way.map(|part| part.speed).fold(f64::INFINITY, f64::min))?;
                }
                _ => {}
            }
            anchors.push(nodes.map(|nodes| (nodes, f64::INFINITY)).or(above));
        }
        let nic = |&(part, speed): &(usize, Bandwidth)| {
            let ([up, down], pcie) = anchors[part].ok_or("a NIC is on a host without a GPU")?;
            Ok(Nic { sender: down, receiver: up, speed, usable: bandwidth(pcie.min(speed.bytes_per_second()))? })
        };
        self.nics.iter().map(nic).collect()
    }

    /// Adds paths between each GPU and its nearest NICs and each NIC and its nearest GPUs, and none between GPUs:
    ///
    /// ```text
    ///   GPU ──► pcie0.out ──► network ──► pcie0.in ──► GPU
    /// ```
    pub fn lead_to_nics(&self, fabric: &mut TopologyBuilder) -> Result<Vec<Nic>, String> {
        let mut steps = self.steps_to_nics();
        let mut nodes = BTreeMap::new();
        let mut names = SwitchNames::default();
        for (index, part) in self.parts.iter().enumerate() {
            let into: Vec<_> = steps.keys().copied().filter(|step| step.1 == index).collect();
            let out_of: Vec<_> = steps.keys().copied().filter(|step| step.0 == index).collect();
            match (part.kind, &into[..], &out_of[..]) {
                (Kind::Gpu(gpu), ..) => drop(nodes.insert(index, [NodeId(gpu as u32); 2])),
                (_, _, []) => {}
                // A part that is only passed through needs no node.
                (_, &[first], &[second]) => {
                    let speed = steps[&first].min(steps[&second]);
                    steps.retain(|&step, _| step != first && step != second);
                    steps.insert((first.0, second.1), speed);
                }
                (kind, ..) => drop(nodes.insert(index, names.pair(fabric, kind, ["out", "in"]))),
            }
        }
        let mut anchors = BTreeMap::new();
        for ((from, to), speed) in steps {
            let [sender, receiver] = nodes[&from];
            if let Some(&[out, back]) = nodes.get(&to) {
                join(fabric, sender, out, speed)?;
                join(fabric, back, receiver, speed)?;
            } else {
                anchors.insert(to, (sender, receiver, speed));
            }
        }
        let nic = |&(part, speed): &(usize, Bandwidth)| {
            let &(sender, receiver, pcie) = anchors.get(&part).ok_or("a NIC is on a host without a GPU")?;
            Ok(Nic { sender, receiver, speed, usable: bandwidth(pcie.min(speed.bytes_per_second()))? })
        };
        self.nics.iter().map(nic).collect()
    }

    /// The links that GPUs cross towards the NICs, as from, to and speed.
    fn steps_to_nics(&self) -> BTreeMap<(usize, usize), f64> {
        let parts = self.parts;
        let (has_gpu, has_nic) = (leads_to(parts, gpus(parts)), leads_to(parts, self.nic_parts()));
        let meeting = |end, leads: &[bool]| path_up(parts, end).find(|&part| leads[part]);
        let mut steps = BTreeMap::new();
        for (gpu, nic) in gpus(parts).flat_map(|gpu| self.nic_parts().map(move |nic| (gpu, nic))) {
            let above_nic: Vec<_> = path_up(parts, nic).collect();
            let Some(turn) = path_up(parts, gpu).find(|part| above_nic.contains(part)) else { continue };
            if meeting(gpu, &has_nic) == Some(turn) || meeting(nic, &has_gpu) == Some(turn) {
                let climb =
                    |end| path_up(parts, end).zip(path_up(parts, end).skip(1)).take_while(|step| step.0 != turn);
                steps.extend(climb(gpu).map(|(part, parent)| ((part, parent), parts[part].speed)));
                steps.extend(climb(nic).map(|(part, parent)| ((parent, part), parts[part].speed)));
            }
        }
        steps
    }
}

/// Numbers the switches of each kind.
#[derive(Default)]
struct SwitchNames(BTreeMap<&'static str, usize>);

impl SwitchNames {
    fn next(&mut self, kind: Kind) -> String {
        let family = match kind {
            Kind::HostBridge => "host",
            Kind::Cpu => "cpu",
            Kind::System => "sys",
            _ => "pcie",
        };
        let count = self.0.entry(family).or_default();
        *count += 1;
        format!("{family}{}", *count - 1)
    }

    fn pair(&mut self, fabric: &mut TopologyBuilder, kind: Kind, directions: [&str; 2]) -> [NodeId; 2] {
        let name = self.next(kind);
        directions.map(|direction| fabric.switch(format!("{name}.{direction}")))
    }
}
