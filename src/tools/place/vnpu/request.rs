//! From a pod's cores and labels to its template, by MindCluster's "Dynamic Virtualization" table.

use super::{ChipKind, Dvpp, Template};
use crate::support::names::{self, UnknownName};

/// Why no collective is planned over vNPUs.
pub const NO_COLLECTIVES: &str = "collectives cannot run over vNPUs: MindCluster's dynamic vNPU scheduling treats \
    replicas as independent and does not support distributed jobs (that HCCL has this limit too is unconfirmed); \
    schedule whole NPUs outside dynamic mode, and plan the collective with `tacos synth`";

/// The `vnpu-level` label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Level {
    #[default]
    Low,
    High,
}

impl Level {
    /// `None` for any other value, which the scheduler takes as low.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Low, Self::High].into_iter().find(|level| names::same(level.name(), name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::High => "high",
        }
    }
}

/// The `vnpu-dvpp` label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WantsDvpp {
    Yes,
    No,
    #[default]
    Null,
}

impl WantsDvpp {
    pub fn named(name: &str) -> Result<Self, UnknownName> {
        names::choose("dvpp value", name, &[Self::Yes, Self::No, Self::Null], Self::name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Yes => "yes",
            Self::No => "no",
            Self::Null => "null",
        }
    }

    fn share(self) -> Dvpp {
        match self {
            Self::Yes => Dvpp::All,
            Self::No => Dvpp::None,
            Self::Null => Dvpp::Share,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub cores: u32,
    pub level: Level,
    pub dvpp: WantsDvpp,
}

/// What one pod holds: part of a chip, or a number of whole chips on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allocation {
    Part(&'static Template),
    Whole(u32),
}

impl Allocation {
    pub fn template(self) -> Option<&'static Template> {
        match self {
            Self::Part(template) => Some(template),
            Self::Whole(_) => None,
        }
    }
}

/// The allocation that a request gets, and the one that it may degrade to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demand {
    pub shape: Allocation,
    pub fallback: Option<Allocation>,
}

impl Demand {
    pub fn shapes(self) -> impl Iterator<Item = Allocation> {
        [self.shape].into_iter().chain(self.fallback)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    #[error("a {kind} has no template of {cores} cores; ask for {valid} or a multiple of {whole} (whole chips)")]
    Cores { kind: &'static str, cores: u32, valid: String, whole: u32 },
    #[error("a {kind} has no {cores}-core template with dvpp {dvpp}; leave dvpp null{or}")]
    Dvpp { kind: &'static str, cores: u32, dvpp: &'static str, or: String },
}

impl Request {
    /// The request for the smallest template that has `memory_gb` and suits `dvpp`, or else for enough whole chips.
    pub fn by_memory(kind: &ChipKind, memory_gb: u32, level: Level, dvpp: WantsDvpp) -> Self {
        let enough = kind.offered().filter(|template| template.memory_gb >= memory_gb && template.dvpp == dvpp.share());
        let whole = memory_gb.div_ceil(kind.memory_gb()).saturating_mul(kind.cores);
        Self { cores: enough.map(|template| template.cores).min().unwrap_or(whole), level, dvpp }
    }

    /// The labels that it asks for, and that Volcano would reject on this kind.
    pub fn rejected_labels(self, kind: &ChipKind) -> Option<String> {
        let labels = [
            (self.level != Level::Low).then(|| format!("vnpu-level {}", self.level.name())),
            (self.dvpp != WantsDvpp::Null).then(|| format!("vnpu-dvpp {}", self.dvpp.name())),
        ];
        let labels = labels.into_iter().flatten().collect::<Vec<_>>().join(" and ");
        (!labels.is_empty() && !kind.takes_labels(self.cores)).then(|| {
            format!("Volcano rejects {labels} for {} cores of a {}, so such labels are left out", self.cores, kind.name)
        })
    }

    pub fn demand(self, kind: &ChipKind) -> Result<Demand, RequestError> {
        let Self { cores, level, dvpp } = self;
        if cores > 0 && cores.is_multiple_of(kind.cores) {
            return Ok(Demand { shape: Allocation::Whole(cores / kind.cores), fallback: None });
        }
        let offered = kind.offered();
        let sized = offered.clone().filter(|template| template.cores == cores);
        if sized.clone().next().is_none() {
            let mut valid: Vec<_> = offered.map(|template| template.cores.to_string()).collect();
            valid.dedup();
            return Err(RequestError::Cores { kind: kind.name, cores, valid: valid.join(", "), whole: kind.cores });
        }
        let wanted = dvpp.share();
        let matching = sized.filter(|template| template.dvpp == wanted);
        let Some(lean) = matching.clone().min_by_key(|template| template.cpus) else {
            let other = kind.templates.iter().find(|template| template.dvpp == wanted);
            let or = other.map(|template| format!(", or ask for {} cores", template.cores)).unwrap_or_default();
            return Err(RequestError::Dvpp { kind: kind.name, cores, dvpp: dvpp.name(), or });
        };
        Ok(match matching.filter(|template| level == Level::High && template.cpus > lean.cpus).max_by_key(|t| t.cpus) {
            Some(rich) => Demand { shape: Allocation::Part(rich), fallback: Some(Allocation::Part(lean)) },
            None => Demand { shape: Allocation::Part(lean), fallback: None },
        })
    }
}
