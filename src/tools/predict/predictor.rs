//! The library on one cluster, ready for any number of jobs.

use super::costs;
use super::error::PredictError;
use super::limit;
use super::lines::Line;
use super::link_times;
use super::links::Fabric;
use super::task::Task;
use super::work::Work;
use super::workload::{Lines, Peak, Settings, Timed, Workload};
use crate::formats::topology::Machine;
use crate::model::collective::{Collective, Job};
use crate::model::library::Constants;
use crate::model::topology::{LinkId, Topology};
use crate::support::units::{Bytes, Picos};

/// Predicts many jobs on one cluster, such as the candidates of a placement. It studies the fabric once, and searches
/// for no bound. See [`Cluster::predictor`](crate::Cluster::predictor).
pub struct Predictor<'a> {
    pub(crate) fabric: Fabric<'a>,
    /// The fabric without its faults, if it has any.
    pub(crate) healthy: Option<Fabric<'a>>,
    pub(crate) constants: Option<Constants>,
}

/// A task at any size.
pub struct Run<'a> {
    /// On the fabric, and then on the healthy one.
    workloads: Vec<(Workload<'a>, Lines)>,
}

impl<'a> Predictor<'a> {
    pub(crate) fn new(topology: &'a Topology, machine: &Machine) -> Self {
        let fabric = |topology| Fabric::new(topology, machine);
        let (fabric, healthy) = rayon::join(|| fabric(topology), || topology.intact().map(|it| fabric(it)));
        Self { fabric, healthy, constants: machine.constants() }
    }

    /// The time that the library takes under adaptive routing. Its rings and trees follow the order of the ranks.
    pub fn time(&self, collective: &Collective) -> Result<Picos, PredictError> {
        let job = Job::new(collective, self.fabric.topology)?;
        checked(self.run(&Task::of_job(&job)?, &Settings::default())?.time(job.size).micros)
    }

    pub(crate) fn run(&self, task: &Task, settings: &Settings) -> Result<Run<'_>, PredictError> {
        let mut run = Run::on(&self.fabric, task, settings, self.constants.as_ref())?;
        let healthy = self.healthy.iter().filter_map(|it| Run::on(it, task, settings, self.constants.as_ref()).ok());
        run.workloads.extend(healthy.flat_map(|healthy| healthy.workloads));
        Ok(run)
    }

    /// What all its predictions have taken so far.
    pub(crate) fn work(&self) -> Work {
        self.healthy.iter().fold(self.fabric.meter.read(), |sum, healthy| sum + healthy.meter.read())
    }

    /// The share of a link's speed that `line` gets. Without a link, the least of all.
    pub(crate) fn efficiency(&self, line: &Line, link: Option<LinkId>) -> f64 {
        let least = line.efficiencies.into_iter().fold(1.0, f64::min);
        link.map_or(least, |link| line.efficiencies[link_times::position(self.fabric.tiers[link.index()])].min(1.0))
    }

    /// The fabric with the start-up, the link efficiencies and the cost for each message of `line`.
    pub(crate) fn charged(&self, line: &Line) -> Topology {
        costs::charged(&self.fabric, line)
    }
}

impl<'a> Run<'a> {
    pub(super) fn on(
        fabric: &'a Fabric<'a>,
        task: &Task,
        settings: &Settings,
        constants: Option<&Constants>,
    ) -> Result<Self, PredictError> {
        let workload = Workload::new(fabric, task, settings)?;
        let lines = workload.lines(constants);
        Ok(Self { workloads: vec![(workload, lines)] })
    }

    pub(super) fn workload(&self) -> &Workload<'a> {
        &self.workloads[0].0
    }

    /// A fault can move the library to a luckier algorithm or hash, but nobody can plan on that. So the time is never
    /// under the healthy one.
    pub fn time(&self, size: Bytes) -> Timed {
        let each = self.workloads.iter().map(|(workload, lines)| workload.time(lines, size));
        each.reduce(Timed::or_slower).expect("there is a workload")
    }

    /// The busiest links of the fabric as it is: within nodes, at NICs and between switches.
    pub fn peaks(&self, size: Bytes) -> [Option<Peak>; 3] {
        self.workload().time(&self.workloads[0].1, size).peaks
    }

    /// How long it holds the links of the fabric as it is, or `as_if_healthy`. `each` gets a count of links in a row, and their microseconds.
    pub fn link_times<T>(&self, size: Bytes, as_if_healthy: bool, each: impl Fn(u32, f64) -> T) -> Vec<T> {
        let Some((workload, lines)) = self.workloads.get(usize::from(as_if_healthy)) else { return Vec::new() };
        let Timed { line, choice, .. } = workload.time(lines, size);
        let (times, factors) = (workload.link_times(&choice), line.payloads().map(|it| 1e6 * size.0 as f64 / it));
        times.runs(factors).map(|(links, micros)| each(links, micros)).collect()
    }

    /// The time without the faults, if there are any.
    pub(super) fn healthy_micros(&self, size: Bytes) -> Option<f64> {
        self.workloads.get(1).map(|(workload, lines)| workload.time(lines, size).micros)
    }

    /// What takes most of [`Self::time`].
    pub fn limit(&self, size: Bytes) -> String {
        let each = self.workloads.iter().map(|(workload, lines)| (workload, workload.time(lines, size)));
        let (workload, timed) =
            each.reduce(|a, b| if b.1.is_slower_than(&a.1) { b } else { a }).expect("there is a workload");
        limit::words(workload, &timed)
    }
}

pub fn checked(micros: f64) -> Result<Picos, PredictError> {
    Some(Picos::from_micros(micros)).filter(|&time| time <= Picos::LIMIT).ok_or(PredictError::TooLong)
}
