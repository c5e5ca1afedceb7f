//! What the readers of GPU servers share: the user's hints, and the fabric of a server.

mod boards;
mod glue;
mod links;
mod nics;
mod pcie;
mod server;

pub(super) use boards::assumed_links;
pub(super) use glue::Vocabulary;
pub(super) use links::Links;
pub(super) use pcie::{Kind, Part, path_up};
pub use server::Server;

pub use crate::model::gpu::{Gpu, Reach};

use crate::model::topology::{NodeId, TopologyBuilder};
use crate::support::names::{self, UnknownName};
use crate::support::units::{Bandwidth, Picos};
use std::str::FromStr;

/// The most devices, bridges and CPUs in one file.
pub const MAX_PARTS: usize = 1024;

/// A path through a switch pays this twice, as does a direct link. The presets assume the same.
const HOP: Picos = Picos(350_000);

fn bandwidth(speed: f64) -> Result<Bandwidth, String> {
    Bandwidth::new(speed).ok_or_else(|| "a link's speed is unknown; check --gpu and --pcie".into())
}

/// Adds a link in one direction.
fn join(fabric: &mut TopologyBuilder, from: NodeId, to: NodeId, speed: f64) -> Result<(), String> {
    let direct = from.max(to).0 < fabric.npus;
    fabric.link(from, to, bandwidth(speed)?, if direct { HOP + HOP } else { HOP });
    Ok(())
}

/// What the description of a GPU server leaves open.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ServerHints {
    pub gpu: Option<Gpu>,
    pub pcie: Option<Pcie>,
    /// For a file that does not show NVLink.
    pub nvlink: Option<Nvlink>,
    /// Leaves out PCIe between GPUs.
    pub nvlink_only: bool,
}

/// A generation of PCIe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pcie(pub(super) u8);

impl Pcie {
    /// For the way to the NICs, if nothing tells the generation.
    pub(super) const USUAL: Self = Self(5);

    /// Gigatransfers per second, and bytes per second of 16 lanes each way.
    const RATES: [(f64, f64); 6] =
        [(2.5, 4e9), (5.0, 8e9), (8.0, 15.75e9), (16.0, 31.5e9), (32.0, 63e9), (64.0, 121e9)];

    pub(super) fn from_gigatransfers(rate: f64) -> Option<Self> {
        (1..).zip(Self::RATES).find(|(_, known)| known.0 == rate).map(|(generation, _)| Self(generation))
    }

    /// Bytes per second, each way.
    pub(super) fn speed(self, lanes: u32) -> f64 {
        Self::RATES[usize::from(self.0) - 1].1 * f64::from(lanes) / 16.0
    }
}

impl FromStr for Pcie {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        match text.trim_start_matches("gen").trim_end_matches(".0").trim().parse() {
            Ok(generation @ 1..=6) => Ok(Self(generation)),
            _ => Err("a PCIe generation is a number from 1 to 6"),
        }
    }
}

/// How the GPUs of a server are linked, apart from PCIe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nvlink {
    Switch,
    Mesh,
    CubeMesh,
    Pairs,
    None,
}

impl Nvlink {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Switch => "switch",
            Self::Mesh => "mesh",
            Self::CubeMesh => "cube-mesh",
            Self::Pairs => "pairs",
            Self::None => "none",
        }
    }
}

impl FromStr for Nvlink {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        names::choose("wiring", name, &[Self::Switch, Self::Mesh, Self::CubeMesh, Self::Pairs, Self::None], Self::name)
    }
}
