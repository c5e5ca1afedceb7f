//! From a pod's cores and labels to its template, by MindCluster's "Dynamic Virtualization" table.

use super::{ChipKind, Dvpp, Template};
use crate::input::{UnknownName, names};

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub cores: u32,
    pub level: Level,
    pub dvpp: WantsDvpp,
}

/// What one pod holds: part of a chip, or a number of whole chips on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    Part(&'static Template),
    Whole(u32),
}

impl Shape {
    pub fn template(self) -> Option<&'static Template> {
        match self {
            Self::Part(template) => Some(template),
            Self::Whole(_) => None,
        }
    }
}

/// The shape that a request gets, and the one that it may degrade to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demand {
    pub shape: Shape,
    pub fallback: Option<Shape>,
}

impl Demand {
    pub fn shapes(self) -> impl Iterator<Item = Shape> {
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
    pub fn demand(self, kind: &ChipKind) -> Result<Demand, RequestError> {
        let Self { cores, level, dvpp } = self;
        if cores > 0 && cores.is_multiple_of(kind.cores) {
            return Ok(Demand { shape: Shape::Whole(cores / kind.cores), fallback: None });
        }
        // The scheduler's job validation refuses 3 cores even where a template has them.
        let offered = kind.templates.iter().filter(|template| template.cores != 3);
        let sized = offered.clone().filter(|template| template.cores == cores);
        if sized.clone().next().is_none() {
            let mut valid: Vec<_> = offered.map(|template| template.cores.to_string()).collect();
            valid.dedup();
            return Err(RequestError::Cores { kind: kind.name, cores, valid: valid.join(", "), whole: kind.cores });
        }
        let wanted = match dvpp {
            WantsDvpp::Yes => Dvpp::All,
            WantsDvpp::No => Dvpp::None,
            WantsDvpp::Null => Dvpp::Share,
        };
        let matching = sized.filter(|template| template.dvpp == wanted);
        let Some(lean) = matching.clone().min_by_key(|template| template.cpus) else {
            let other = kind.templates.iter().find(|template| template.dvpp == wanted);
            let or = other.map(|template| format!(", or ask for {} cores", template.cores)).unwrap_or_default();
            return Err(RequestError::Dvpp { kind: kind.name, cores, dvpp: dvpp.name(), or });
        };
        Ok(match matching.filter(|template| level == Level::High && template.cpus > lean.cpus).max_by_key(|t| t.cpus) {
            Some(rich) => Demand { shape: Shape::Part(rich), fallback: Some(Shape::Part(lean)) },
            None => Demand { shape: Shape::Part(lean), fallback: None },
        })
    }
}
