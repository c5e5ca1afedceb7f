//! One server as its readers find it, and the fabric that it makes.

use crate::topology::{NodeId, Topology, TopologyBuilder};
use crate::units::{Bandwidth, Picos};
use petgraph::unionfind::UnionFind;

/// A path through a switch pays this twice, as does a direct link. The presets assume the same.
const HOP: Picos = Picos(350_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Gpu(usize),
    Nic,
    Switch,
    HostBridge,
    Cpu,
    /// What joins the CPUs.
    System,
}

/// A node of the PCIe tree.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub kind: Kind,
    /// An earlier part.
    pub parent: Option<usize>,
    /// Of the link to the parent, in bytes per second.
    pub speed: f64,
}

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
    pub gpus: usize,
    pub tree: Vec<Part>,
    pub links: Links,
    /// Of one NVLink or xGMI link, in bytes per second.
    pub link_speed: f64,
}

impl Server {
    /// The most devices, bridges and CPUs in one file.
    pub const MAX_PARTS: usize = 1024;

    /// The fabric. What it assumes goes to `notes`.
    pub fn build(&self, nvlink_only: bool, notes: &mut Vec<String>) -> Result<Topology, String> {
        let mut fabric = Topology::builder(self.gpus as u32);
        let switches = self.links.switches();
        let name = |index| if switches == 1 { "nvswitch".to_owned() } else { format!("nvswitch{index}") };
        let switches: Vec<_> = (0..switches).map(|index| fabric.switch(name(index))).collect();
        let bond = |count| self.link_speed * f64::from(count);
        for &(a, b, count) in &self.links.direct {
            join(&mut fabric, NodeId(a as u32), NodeId(b as u32), bond(count))?;
        }
        for &(gpu, switch, count) in &self.links.switched {
            join(&mut fabric, NodeId(gpu as u32), switches[switch], bond(count))?;
        }
        let joined = self.links.join_all(self.gpus);
        let kept = if nvlink_only { 0 } else { self.add_pcie(&mut fabric, joined)? };
        if !nvlink_only && self.gpus > 1 {
            notes.push(match (joined, kept) {
                (true, 0) => "the GPUs' own links join them all, so PCIe is left out".to_owned(),
                (true, _) => format!(
                    "the GPUs' own links join them all, so PCIe is left out but for the switches that NICs hang from \
                     ({kept}); --nvlink-only drops those too"
                ),
                (false, _) => "PCIe paths are shared switches, and a CPU's link to the others is taken to be as fast \
                               as one x16 slot; --nvlink-only leaves PCIe out"
                    .to_owned(),
            });
        }
        match self.tree.iter().filter(|part| part.kind == Kind::Nic).count() {
            0 => {}
            nics => notes.push(format!(
                "the server has {nics} NIC{}, which one server does not use; --nodes, --nics and --nic make a cluster",
                if nics == 1 { "" } else { "s" }
            )),
        }
        if !fabric.links.is_empty() {
            notes.push("the file gives no latency; assuming 0.7 us for a direct link and 0.35 us at a switch".into());
        }
        fabric.build().map_err(|error| error.to_string())
    }

    /// Adds the tree, or with `nics_only` just its switches that hold a NIC, and counts the switches.
    fn add_pcie(&self, fabric: &mut TopologyBuilder, nics_only: bool) -> Result<usize, String> {
        #[derive(Clone, Copy, Default)]
        struct Below {
            /// Children that lead to a GPU.
            branches: usize,
            nic: bool,
            /// A child leads to a NIC and to no GPU.
            own_nic: bool,
        }
        let mut below = vec![Below::default(); self.tree.len()];
        for (index, part) in self.tree.iter().enumerate().rev() {
            let Some(parent) = part.parent else { continue };
            let gpu = matches!(part.kind, Kind::Gpu(_)) || below[index].branches > 0;
            let nic = part.kind == Kind::Nic || below[index].nic;
            below[parent].branches += usize::from(gpu);
            below[parent].nic |= nic;
            below[parent].own_nic |= nic && !gpu;
        }
        // For each part: the nearest node at or above it, and the slowest link on the way there.
        let mut anchors: Vec<Option<(NodeId, f64)>> = Vec::new();
        let before = fabric.switches.len();
        for (part, below) in self.tree.iter().zip(below) {
            let above =
                part.parent.and_then(|parent| anchors[parent]).map(|(node, speed)| (node, part.speed.min(speed)));
            let mut switch = |prefix: &str| {
                let number = fabric.switches.iter().filter(|name| name.starts_with(prefix)).count();
                Some(fabric.switch(format!("{prefix}{number}")))
            };
            let forks = below.branches > 1;
            let node = match part.kind {
                Kind::Gpu(gpu) => Some(NodeId(gpu as u32)),
                Kind::Switch if below.own_nic && below.branches > 0 => switch("pcie"),
                Kind::Switch if forks && (!nics_only || above.is_some()) => switch("pcie"),
                Kind::HostBridge if forks && !nics_only => switch("host"),
                Kind::Cpu if forks && !nics_only => switch("cpu"),
                Kind::System if forks && !nics_only => switch("sys"),
                _ => None,
            };
            if let (Some(node), Some((above, speed))) = (node, above) {
                join(fabric, node, above, speed)?;
            }
            anchors.push(node.map(|node| (node, f64::INFINITY)).or(above));
        }
        Ok(fabric.switches.len() - before)
    }
}

fn join(fabric: &mut TopologyBuilder, a: NodeId, b: NodeId, speed: f64) -> Result<(), String> {
    let bandwidth = Bandwidth::new(speed).ok_or("a link's speed is unknown; check --gpu and --pcie")?;
    let direct = a.max(b).0 < fabric.npus;
    fabric.duplex(a, b, bandwidth, if direct { HOP + HOP } else { HOP });
    Ok(())
}
