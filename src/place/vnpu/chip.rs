//! Chips and their templates as data, and the rule for what shares a chip.

use crate::input::{UnknownName, names};

/// Cores, AI CPUs and template names are from here. None was checked on hardware.
pub const SOURCE: &str = "Ascend/mind-cluster 22bb3d98, component/ascend-for-volcano";

/// How much of the chip's media engines (DVPP) a template takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dvpp {
    None,
    Share,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Template {
    pub name: &'static str,
    pub cores: u32,
    pub cpus: u32,
    pub memory_gb: u32,
    pub dvpp: Dvpp,
}

const fn template(name: &'static str, cores: u32, cpus: u32, memory_gb: u32, dvpp: Dvpp) -> Template {
    Template { name, cores, cpus, memory_gb, dvpp }
}

/// Memory and DVPP are second-hand, from an `npu-smi` printout of a 24 GB chip in HAMi's slicing lab.
const INFERENCE: &[Template] = &[
    template("vir01", 1, 1, 3, Dvpp::Share),
    template("vir02", 2, 2, 6, Dvpp::Share),
    template("vir02_1c", 2, 1, 6, Dvpp::Share),
    template("vir04", 4, 4, 12, Dvpp::Share),
    template("vir04_3c", 4, 3, 12, Dvpp::Share),
    template("vir04_3c_ndvpp", 4, 3, 12, Dvpp::None),
    template("vir04_4c_dvpp", 4, 4, 12, Dvpp::All),
];
/// The scheduler lists vir03_1c_8g too, but refuses jobs of 3 cores.
const B2: &[Template] = &[
    template("vir03_1c_8g", 3, 1, 8, Dvpp::Share),
    template("vir06_1c_16g", 6, 1, 16, Dvpp::Share),
    template("vir12_3c_32g", 12, 3, 32, Dvpp::Share),
];
const B3: &[Template] =
    &[template("vir05_1c_16g", 5, 1, 16, Dvpp::Share), template("vir10_3c_32g", 10, 3, 32, Dvpp::Share)];
const B4: &[Template] = &[
    template("vir05_1c_8g", 5, 1, 8, Dvpp::Share),
    template("vir10_3c_16g", 10, 3, 16, Dvpp::Share),
    template("vir10_3c_16g_nm", 10, 3, 16, Dvpp::None),
    template("vir10_4c_16g_m", 10, 4, 16, Dvpp::All),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChipKind {
    pub name: &'static str,
    pub cores: u32,
    pub cpus: u32,
    pub templates: &'static [Template],
    /// Whether a template that takes all DVPP keeps its other users off the chip.
    pub exclusive_dvpp: bool,
    /// Whether `cpus` and `exclusive_dvpp` have a source. If not, they are the 310P's.
    pub confirmed: bool,
}

const fn training(name: &'static str, cores: u32, templates: &'static [Template]) -> ChipKind {
    ChipKind { name, cores, cpus: 7, templates, exclusive_dvpp: true, confirmed: false }
}

pub const KINDS: [ChipKind; 9] = [
    ChipKind { name: "310P", cores: 8, cpus: 7, templates: INFERENCE, exclusive_dvpp: true, confirmed: true },
    training("910B1", 25, B2),
    training("910B2", 24, B2),
    training("910B2C", 24, B2),
    training("910B3", 20, B3),
    training("910B4", 20, B4),
    training("910B4-1", 20, B3),
    training("A3-24", 24, B2),
    training("A3-20", 20, B3),
];

/// The user's figures in place of the unconfirmed ones.
#[derive(Clone, Copy, Debug, Default)]
pub struct Assumptions {
    pub cpus: Option<u32>,
    pub shared_dvpp: bool,
}

impl Assumptions {
    pub fn apply(self, kind: ChipKind) -> ChipKind {
        if kind.confirmed {
            return kind;
        }
        ChipKind { cpus: self.cpus.unwrap_or(kind.cpus), exclusive_dvpp: !self.shared_dvpp, ..kind }
    }
}

impl ChipKind {
    /// The kind called `name`, with or without "Ascend" in front.
    pub fn named(name: &str) -> Result<Self, UnknownName> {
        let lower = name.trim().to_lowercase();
        let bare = lower.strip_prefix("ascend").unwrap_or(&lower);
        // npu-smi calls the chip 310P3.
        let bare = if names::same(bare, "310P3") { "310P" } else { bare };
        let found = KINDS.into_iter().find(|kind| names::same(kind.name, bare));
        found.ok_or_else(|| UnknownName::new("chip kind", name, &KINDS.map(|kind| kind.name)))
    }

    pub fn has_dvpp_templates(&self) -> bool {
        self.templates.iter().any(|template| template.dvpp == Dvpp::All)
    }

    /// The load of a chip that one job holds whole.
    pub fn full(&self) -> Load {
        Load { cores: self.cores, cpus: self.cpus, dvpp: Dvpp::All }
    }

    /// `load` with one more vNPU, if that fits.
    pub fn add(&self, load: Load, template: &Template) -> Option<Load> {
        let sum = Load {
            cores: load.cores + template.cores,
            cpus: load.cpus + template.cpus,
            dvpp: load.dvpp.max(template.dvpp),
        };
        let clash = self.exclusive_dvpp && sum.dvpp == Dvpp::All && load.dvpp.min(template.dvpp) != Dvpp::None;
        (sum.cores <= self.cores && sum.cpus <= self.cpus && !clash).then_some(sum)
    }
}

/// What is taken of one chip. Loads sort by cores first, so a chip's load only ever grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Load {
    pub cores: u32,
    pub cpus: u32,
    pub dvpp: Dvpp,
}

impl Load {
    pub const IDLE: Self = Self { cores: 0, cpus: 0, dvpp: Dvpp::None };
}
