//! Chips and their templates as data, and the rule for what shares a chip.

use crate::support::names::{self, UnknownName};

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
}

const fn training(name: &'static str, cores: u32, templates: &'static [Template]) -> ChipKind {
    ChipKind { name, cores, cpus: 6, templates, exclusive_dvpp: true }
}

pub static KINDS: [ChipKind; 9] = [
    ChipKind { name: "310P", cores: 8, cpus: 7, templates: INFERENCE, exclusive_dvpp: true },
    training("910B1", 25, B2),
    training("910B2", 24, B2),
    training("910B2C", 24, B2),
    training("910B3", 20, B3),
    training("910B4", 20, B4),
    training("910B4-1", 20, B3),
    training("A3-24", 24, B2),
    training("A3-20", 20, B3),
];

/// The user's figures for 910B and A3 chips, in place of MindCluster's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Assumptions {
    pub cpus: Option<u32>,
    pub shared_dvpp: bool,
}

impl Assumptions {
    pub fn apply(self, kind: ChipKind) -> ChipKind {
        if kind.is_310p() {
            return kind;
        }
        ChipKind { cpus: self.cpus.unwrap_or(kind.cpus), exclusive_dvpp: !self.shared_dvpp, ..kind }
    }
}

/// What to say when a name that stands for both A3 kinds is taken as `kind`.
pub fn a3_note(kind: &ChipKind) -> String {
    format!("a 910C is an A3, which has 24 or 20 AI Cores; assuming {}. Name A3-24 or A3-20 to choose", kind.name)
}

impl ChipKind {
    /// The kind called `name`, with or without "Ascend" in front. "A3" and "910C" stand for two kinds.
    pub fn named(name: &str) -> Result<Vec<Self>, UnknownName> {
        let lower = name.trim().to_lowercase().replace("910c", "a3");
        let bare = lower.strip_prefix("ascend").unwrap_or(&lower);
        // npu-smi calls the chip 310P3.
        let bare = if names::same(bare, "310P3") { "310P" } else { bare };
        let is_named =
            |kind: &Self| names::same(kind.name, bare) || names::same(bare, "A3") && kind.name.starts_with("A3");
        let found: Vec<_> = KINDS.into_iter().filter(is_named).collect();
        if found.is_empty() {
            Err(UnknownName::new("chip kind", name, &KINDS.map(|kind| kind.name)))
        } else {
            Ok(found)
        }
    }

    pub fn is_310p(&self) -> bool {
        self.name == KINDS[0].name
    }

    /// The largest template of every kind has half of the chip's memory.
    pub fn memory_gb(&self) -> u32 {
        2 * self.templates.iter().map(|template| template.memory_gb).max().unwrap_or(0)
    }

    /// The templates that a job may ask for. The scheduler refuses 3 cores even where a template has them.
    pub fn offered(&self) -> impl Iterator<Item = &'static Template> + Clone + use<> {
        self.templates.iter().filter(|template| template.cores != 3)
    }

    /// Whether a job of so many cores may carry `vnpu-level` and `vnpu-dvpp`. Volcano rejects any other job unless
    /// they have their defaults.
    pub fn takes_labels(&self, cores: u32) -> bool {
        self.is_310p() || self.offered().any(|template| template.cores == cores && template.dvpp == Dvpp::All)
    }

    pub fn has_dvpp_templates(&self) -> bool {
        self.templates.iter().any(|template| template.dvpp == Dvpp::All)
    }

    /// The load of a chip that one job holds whole.
    pub fn full(&self) -> ChipLoad {
        ChipLoad { cores: self.cores, cpus: self.cpus, dvpp: Dvpp::All }
    }

    /// `load` with one more vNPU, if that fits.
    pub fn add(&self, load: ChipLoad, template: &Template) -> Option<ChipLoad> {
        let sum = ChipLoad {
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
pub struct ChipLoad {
    pub cores: u32,
    pub cpus: u32,
    pub dvpp: Dvpp,
}

impl ChipLoad {
    pub const IDLE: Self = Self { cores: 0, cpus: 0, dvpp: Dvpp::None };
}
