//! What the readers of GPU servers share: link figures by model, the user's hints, and the fabric of a server.

mod server;

pub(super) use server::{Kind, Links, Part, Server};

use crate::input::{UnknownName, names};
use std::str::FromStr;

/// What the description of a GPU server leaves open.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ServerHints {
    pub gpu: Option<Gpu>,
    pub pcie: Option<Pcie>,
    /// For a file without NVLink data.
    pub nvlink: Option<Wiring>,
    /// Leaves PCIe out.
    pub nvlink_only: bool,
}

/// A model of GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gpu {
    pub(super) name: &'static str,
    /// The most NVLinks or xGMI links that it has.
    pub(super) links: u32,
    /// Nominal bytes per second of one link, each way.
    pub(super) speed: f64,
    pub(super) pcie: Pcie,
    pub(super) reach: Reach,
    /// `sm` or `gcn` in NCCL's XML.
    pub(super) arch: &'static str,
}

/// The richest wiring that a model is sold with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Alone,
    Bridge,
    Mesh,
    Switch,
    Xgmi,
}

const fn gpu(name: &'static str, links: u32, gigabytes: f64, pcie: u8, reach: Reach, arch: &'static str) -> Gpu {
    Gpu { name, links, speed: gigabytes * 1e9, pcie: Pcie(pcie), reach, arch }
}

/// The first model of an architecture stands for it.
pub(super) const GPUS: &[Gpu] = &[
    gpu("p100", 4, 20.0, 3, Reach::Mesh, "60"),
    gpu("v100", 6, 25.0, 3, Reach::Switch, "70"),
    gpu("a100", 12, 25.0, 4, Reach::Switch, "80"),
    gpu("a800", 8, 25.0, 4, Reach::Switch, "80"),
    gpu("h100", 18, 25.0, 5, Reach::Switch, "90"),
    gpu("h200", 18, 25.0, 5, Reach::Switch, "90"),
    gpu("h800", 8, 25.0, 5, Reach::Switch, "90"),
    gpu("h20", 18, 25.0, 5, Reach::Switch, "90"),
    gpu("b200", 18, 50.0, 5, Reach::Switch, "100"),
    gpu("titan-rtx", 2, 25.0, 3, Reach::Bridge, "75"),
    gpu("rtx3090", 4, 14.0625, 4, Reach::Bridge, "86"),
    gpu("a40", 4, 14.0625, 4, Reach::Bridge, "86"),
    gpu("a5000", 4, 14.0625, 4, Reach::Bridge, "86"),
    gpu("a6000", 4, 14.0625, 4, Reach::Bridge, "86"),
    gpu("k80", 0, 0.0, 3, Reach::Alone, "37"),
    gpu("t4", 0, 0.0, 3, Reach::Alone, "75"),
    gpu("a10", 0, 0.0, 4, Reach::Alone, "86"),
    gpu("l4", 0, 0.0, 4, Reach::Alone, "89"),
    gpu("l40s", 0, 0.0, 4, Reach::Alone, "89"),
    gpu("rtx4090", 0, 0.0, 4, Reach::Alone, "89"),
    gpu("rtx5090", 0, 0.0, 5, Reach::Alone, "120"),
    gpu("mi50", 2, 46.0, 4, Reach::Xgmi, "gfx906"),
    gpu("mi100", 3, 46.0, 4, Reach::Xgmi, "gfx908"),
    gpu("mi250", 8, 50.0, 4, Reach::Xgmi, "gfx90a"),
    gpu("mi300x", 7, 64.0, 5, Reach::Xgmi, "gfx942"),
];

impl FromStr for Gpu {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        names::choose("GPU", name, GPUS, |gpu| gpu.name)
    }
}

/// A generation of PCIe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pcie(pub(super) u8);

impl Pcie {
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
pub enum Wiring {
    Switch,
    Mesh,
    CubeMesh,
    Pairs,
    None,
}

impl Wiring {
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

impl FromStr for Wiring {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        names::choose("wiring", name, &[Self::Switch, Self::Mesh, Self::CubeMesh, Self::Pairs, Self::None], Self::name)
    }
}
