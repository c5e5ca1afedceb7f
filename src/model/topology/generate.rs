//! Regular fabrics. Each generator checks the size limits before it allocates.

use super::{NodeId, Topology, TopologyBuilder, TopologyError};
use crate::support::units::{Bandwidth, Picos};

/// The cost of a link.
#[derive(Clone, Copy)]
pub struct Wire {
    pub bandwidth: Bandwidth,
    pub latency: Picos,
}

impl Wire {
    fn join(self, parts: &mut TopologyBuilder, a: u32, b: u32) {
        parts.duplex(NodeId(a), NodeId(b), self.bandwidth, self.latency);
    }
}

/// How the NPUs along one axis are joined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wiring {
    Line,
    Ring,
    OneWayRing,
    Full,
    /// One switch for each line of NPUs.
    Switch,
    /// One switch for the whole fabric.
    SharedSwitch,
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub wiring: Wiring,
    pub size: u32,
    pub wire: Wire,
}

impl Axis {
    /// The switches and the directed links that it adds to a fabric of `npus`.
    fn parts(&self, npus: u64) -> (u64, u64) {
        let size = u64::from(self.size);
        let lines = npus / size;
        match self.wiring {
            _ if size == 1 => (0, 0),
            Wiring::Ring if size > 2 => (0, 2 * npus),
            Wiring::Line | Wiring::Ring => (0, 2 * (npus - lines)),
            Wiring::OneWayRing => (0, npus),
            Wiring::Full => (0, npus * (size - 1)),
            Wiring::Switch => (lines, 2 * npus),
            Wiring::SharedSwitch => (1, 2 * npus),
        }
    }
}

/// The product of `sizes`, if a fabric may have that many NPUs.
fn npu_count(sizes: impl IntoIterator<Item = u32>) -> Result<u32, TopologyError> {
    let npus = sizes.into_iter().fold(1u64, |npus, size| npus.saturating_mul(size.into()));
    Topology::check_size(npus, 0).map(|()| npus as u32)
}

/// The product of `axes`. The first varies fastest in the NPUs' numbers.
pub fn product(axes: &[Axis]) -> Result<TopologyBuilder, TopologyError> {
    let npus = npu_count(axes.iter().map(|axis| axis.size))?;
    let added = || axes.iter().map(|axis| axis.parts(npus.into()));
    Topology::check_size(
        u64::from(npus) + added().map(|parts| parts.0).sum::<u64>(),
        added().map(|parts| parts.1).sum(),
    )?;
    let mut parts = Topology::builder(npus);
    let mut stride = 1;
    for &Axis { wiring, size, wire } in axes.iter().filter(|axis| axis.size > 1) {
        let mut switch = None;
        for first in (0..npus).filter(|npu| npu / stride % size == 0) {
            let npu = |position: u32| first + position % size * stride;
            match wiring {
                Wiring::Line | Wiring::Ring => {
                    let links = if wiring == Wiring::Ring && size > 2 { size } else { size - 1 };
                    (0..links).for_each(|at| wire.join(&mut parts, npu(at), npu(at + 1)));
                }
                Wiring::OneWayRing => {
                    (0..size)
                        .for_each(|at| parts.link(NodeId(npu(at)), NodeId(npu(at + 1)), wire.bandwidth, wire.latency));
                }
                Wiring::Full => pairs(size).for_each(|(a, b)| wire.join(&mut parts, npu(a), npu(b))),
                Wiring::Switch | Wiring::SharedSwitch => {
                    let reused = switch.filter(|_| wiring == Wiring::SharedSwitch);
                    let hub = reused.unwrap_or_else(|| parts.switch(format!("sw{}", parts.switches.len())));
                    (0..size).for_each(|at| wire.join(&mut parts, npu(at), hub.0));
                    switch = Some(hub);
                }
            }
        }
        stride *= size;
    }
    Ok(parts)
}

fn pairs(count: u32) -> impl Iterator<Item = (u32, u32)> {
    (0..count).flat_map(move |a| (a + 1..count).map(move |b| (a, b)))
}

/// `groups` cliques of `size` NPUs, with `global_links` between every two. A group's NPUs take its global links in turn.
pub fn dragonfly(
    [size, groups]: [u32; 2],
    global_links: u32,
    [local, global]: [Wire; 2],
) -> Result<TopologyBuilder, TopologyError> {
    let npus = npu_count([size, groups])?;
    let between = (u64::from(groups) * u64::from(groups - 1)).saturating_mul(global_links.into());
    Topology::check_size(npus.into(), between.saturating_add(u64::from(npus) * u64::from(size - 1)))?;
    let mut parts = Topology::builder(npus);
    for first in (0..groups).map(|group| group * size) {
        pairs(size).for_each(|(a, b)| local.join(&mut parts, first + a, first + b));
    }
    for (a, b) in pairs(groups) {
        for link in 0..global_links {
            let port = |group: u32, peer: u32| group * size + (peer * global_links + link) % size;
            global.join(&mut parts, port(a, b - 1), port(b, a));
        }
    }
    Ok(parts)
}

/// A folded Clos network. Every leaf reaches every spine of its pod, and spine `i` of every pod reaches the same cores.
pub struct FatTree {
    pub npus_per_leaf: u32,
    pub leaves_per_pod: u32,
    pub pods: u32,
    pub spines_per_pod: u32,
    /// Zero in a tree of two levels.
    pub cores_per_spine: u32,
}

impl FatTree {
    /// `wires` holds the links of each level, from the NPUs up.
    pub fn build(&self, wires: &[Wire]) -> Result<TopologyBuilder, TopologyError> {
        let Self { npus_per_leaf, leaves_per_pod, pods, spines_per_pod, cores_per_spine } = *self;
        let npus = npu_count([npus_per_leaf, leaves_per_pod, pods])?;
        let leaves = leaves_per_pod * pods;
        let (spines, cores) = (npu_count([spines_per_pod, pods])?, npu_count([spines_per_pod, cores_per_spine])?);
        let cables =
            u64::from(npus) + u64::from(leaves) * u64::from(spines_per_pod) + u64::from(cores) * u64::from(pods);
        Topology::check_size((npus + leaves + spines + cores).into(), 2 * cables)?;
        let mut parts = Topology::builder(npus);
        for (level, count) in [("leaf", leaves), ("spine", spines), ("core", cores)] {
            parts.switches.extend((0..count).map(|index| format!("{level}{index}")));
        }
        parts.make_hosts_of_npus();
        let (first_spine, first_core) = (npus + leaves, npus + leaves + spines);
        (0..npus).for_each(|npu| wires[0].join(&mut parts, npu, npus + npu / npus_per_leaf));
        for leaf in 0..leaves {
            let first = first_spine + leaf / leaves_per_pod * spines_per_pod;
            (first..first + spines_per_pod).for_each(|spine| wires[1].join(&mut parts, npus + leaf, spine));
        }
        for spine in 0..spines {
            let first = first_core + spine % spines_per_pod * cores_per_spine;
            (first..first + cores_per_spine).for_each(|core| wires[2].join(&mut parts, first_spine + spine, core));
        }
        Ok(parts)
    }
}
