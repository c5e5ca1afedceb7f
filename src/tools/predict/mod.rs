//! Predicts the time that NCCL or RCCL takes. The steps and the bandwidths come from the fabric (`view`), and a few
//! constants of the GPU's generation turn them into lines (`lines`).

mod bounds;
mod fit;
mod lines;
mod view;

pub use bounds::Cut;
pub use fit::{Series, fit};
pub use lines::{Algorithm, Algorithms, Line};
pub use view::FabricView;

use super::cluster::Cluster;
use crate::formats::topology::Machine;
use crate::judge::sim::SimError;
use crate::model::collective::{Collective, Job, JobError, Kind};
use crate::model::library::Constants;
use crate::model::topology::Topology;
use crate::support::units::{Bandwidth, Bytes, Picos};

/// Why there is no prediction.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the variants")]
pub enum PredictError {
    #[error("there is no model of {0}; choose all-reduce, all-gather, reduce-scatter, all-to-all, broadcast or reduce")]
    Kind(Kind),
    #[error("a prediction is for one communicator, and this job has {0} groups; choose one with --ranks")]
    Groups(usize),
    #[error("a single rank uses no link; choose two or more")]
    OneRank,
    #[error(
        "the ranks do not reach each other without other NPUs, which a library does not use; check the faults, --ranks \
         and the units of the bandwidths"
    )]
    Apart,
    #[error("--algorithm: {0}; choose another algorithm, or leave --algorithm out")]
    Algorithm(String),
    #[error(transparent)]
    Job(#[from] JobError),
    #[error("{}", SimError::TooLong)]
    TooLong,
}

/// One job as the library sees it, at any size.
#[derive(Clone, Debug)]
pub struct Workload {
    pub kind: Kind,
    pub view: FabricView,
    /// Without relays.
    pub cut: Cut,
}

/// What NCCL or RCCL is predicted to do at one size.
#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    /// The predicted time.
    pub time: Picos,
    /// No schedule is faster than this.
    pub bound: Picos,
    /// What takes most of the time, in words.
    pub limit: String,
    pub(crate) line: Line,
}

impl Cluster {
    /// The time that NCCL or RCCL takes, as `tacos predict` reports it. For a GPU of no known generation, that is the
    /// time on the nominal links, with no cost of the library's own.
    ///
    /// ```
    /// use tacos::{Bytes, Cluster, ClusterOptions, Collective, FabricKind, Kind};
    ///
    /// let mut options = ClusterOptions::default();
    /// options.nodes = Some(4);
    /// options.fabric = Some(FabricKind::Rail);
    /// let cluster = Cluster::open("dgx-h100", &options, &mut Vec::new())?;
    ///
    /// let nccl = cluster.predict(&Collective::new(Kind::AllReduce, Bytes(1 << 30)))?;
    /// println!("{}, limited by {}", nccl.time, nccl.limit);
    /// assert!(nccl.time >= nccl.bound);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn predict(&self, collective: &Collective) -> Result<Prediction, PredictError> {
        let narrowed = self.topology.without_fallback(&collective.groups);
        let topology = narrowed.as_ref().unwrap_or(&self.topology);
        let (_, mut one) = at_sizes(topology, &self.machine, collective, &[collective.size], None)?;
        Ok(one.remove(0))
    }
}

/// A prediction for each of `sizes`, by the fastest of the `allowed` algorithms.
pub fn at_sizes(
    topology: &Topology,
    machine: &Machine,
    collective: &Collective,
    sizes: &[Bytes],
    allowed: Option<&Algorithms>,
) -> Result<(FabricView, Vec<Prediction>), PredictError> {
    let job = Job { size: sizes.iter().copied().fold(Bytes(1), Bytes::max), ..Job::new(collective, topology)? };
    let workload = Workload::new(topology, &job)?;
    let constants = constants_of(machine).unwrap_or_else(|| workload.plain());
    let lines = allowed.map_or_else(|| Ok(workload.lines(&constants)), |only| workload.lines_of(only, &constants))?;
    // The library uses no relays, but the bound must hold for schedules that do.
    let has_relays = job.relay && job.ranks() < topology.healthy_npus().count();
    let relayed = has_relays.then(|| Cut::of(topology, &job, job.size));
    let bounds = relayed.as_ref().unwrap_or(&workload.cut).bounds(topology, &job, sizes);
    let all: Vec<_> = sizes.iter().zip(bounds).map(|(&size, bound)| workload.predict(&lines, size, bound)).collect();
    if all.iter().any(|one| one.time > Picos::LIMIT) { Err(PredictError::TooLong) } else { Ok((workload.view, all)) }
}

/// The constants of the file's `[library]` or its GPU's generation, unless it has neither.
pub fn constants_of(machine: &Machine) -> Option<Constants> {
    machine.library.or_else(|| machine.gpu?.generation.map(Constants::of))
}

/// The collective library of the machine's vendor, if its GPU is known.
pub fn library_name(machine: &Machine) -> Option<&'static str> {
    machine.gpu?.library()
}

/// Where the constants come from: a generation, `fitted` or `plain`.
pub fn model_name(machine: &Machine) -> &'static str {
    let generation = machine.gpu.and_then(|gpu| gpu.generation);
    let is_fitted = machine.library.is_some_and(|own| generation.is_none_or(|name| own.0 != Constants::of(name).0));
    if is_fitted { "fitted" } else { generation.unwrap_or("plain") }
}

impl Workload {
    /// For sizes up to the job's.
    pub fn new(topology: &Topology, job: &Job) -> Result<Self, PredictError> {
        let ranks = match &job.groups[..] {
            _ if job.kind.is_custom() || job.kind.is_personal() && job.kind.has_root() => {
                Err(PredictError::Kind(job.kind))
            }
            [ranks] if ranks.len() < 2 => Err(PredictError::OneRank),
            [ranks] => Ok(ranks),
            groups => Err(PredictError::Groups(groups.len())),
        }?;
        let cut = || Cut::of(topology, &Job { relay: false, ..job.clone() }, job.size);
        let (view, cut) = rayon::join(|| FabricView::of(topology, ranks), cut);
        Self::joined(job.kind, view, cut)
    }

    /// Unless the ranks need relays.
    pub fn joined(kind: Kind, view: FabricView, cut: Cut) -> Result<Self, PredictError> {
        let is_joined = cut.bound.time < Picos::NEVER && view.outer > 0.0;
        is_joined.then_some(Self { kind, view, cut }).ok_or(PredictError::Apart)
    }

    /// The constants of a machine of no known generation.
    pub fn plain(&self) -> Constants {
        lines::plain(&self.view)
    }

    pub fn lines(&self, constants: &Constants) -> Vec<Line> {
        lines::lines(self.kind, &self.view, self.cut.micros_per_byte(), constants)
    }

    /// The lines of the `allowed` algorithms, of which one at least must be able to run.
    fn lines_of(&self, Algorithms(allowed): &Algorithms, constants: &Constants) -> Result<Vec<Line>, PredictError> {
        let mut lines = self.lines(constants);
        lines.retain(|line| allowed.contains(&line.algorithm));
        let reason =
            |one: &Algorithm| Some(format!("{} cannot run: {}", one.name(), one.obstacle(self.kind, &self.view)?));
        let reason = || allowed.iter().find_map(reason).unwrap_or_else(|| "no algorithm is left".into());
        if lines.is_empty() { Err(PredictError::Algorithm(reason())) } else { Ok(lines) }
    }

    /// By the first to end of `lines`, which is not empty. No time is under the `bound`.
    pub fn predict(&self, lines: &[Line], size: Bytes, bound: Picos) -> Prediction {
        let bytes = size.0 as f64;
        let line =
            *lines.iter().min_by(|a, b| a.micros(bytes).total_cmp(&b.micros(bytes))).expect("a ring can always run");
        let (FabricView { inner, nics, outer, .. }, [within, between, cut]) = (&self.view, line.per_byte);
        let speed = |speed: f64| format!("{:.1} GB/s", speed / 1e9).replace(".0 ", " ");
        let limit = match inner.rings.filter(|_| line.algorithm != Algorithm::SendRecv) {
            _ if line.latency > line.wire(bytes) => "latency".to_owned(),
            _ if cut > 1.01 * within.max(between) => self.cut.bound.bottleneck.clone(),
            _ if between > within => format!("a node's NICs: {nics} of {}", speed(outer / *nics as f64)),
            Some(rings) => format!("the rings that fit: {rings} of {}", speed(inner.ring / f64::from(rings))),
            None if inner.ring < inner.ports && line.algorithm != Algorithm::SendRecv => {
                format!("the rings that fit: {}", speed(inner.ring))
            }
            None => format!("a rank's own links: {}", speed(inner.ports)),
        };
        Prediction { time: Picos::from_micros(line.micros(bytes)).max(bound), bound, line, limit }
    }

    /// `topology` with the link efficiencies, the cost for each message and the start-up of `line`.
    pub fn derated(&self, topology: &Topology, line: &Line) -> Topology {
        let mut parts = topology.to_builder();
        parts.startup = Picos::from_micros(line.costs.base);
        for (link, &is_network) in parts.links.iter_mut().zip(&self.view.is_network) {
            let (tier, is_direct) = (usize::from(is_network), topology.is_npu(link.from.max(link.to)));
            link.bandwidth = Bandwidth::new(link.bandwidth.bytes_per_second() * line.costs.shares[tier].min(1.0))
                .unwrap_or(link.bandwidth);
            // A hop's cost lies at its two ends, and covers the switches between.
            let share = if is_direct {
                1.0
            } else if topology.is_npu(link.from.min(link.to)) {
                0.5
            } else {
                0.0
            };
            link.latency = Picos::from_micros(line.costs.hops[tier] * share).max(link.latency);
        }
        parts.build().expect("only speeds and times have changed")
    }
}
