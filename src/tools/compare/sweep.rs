//! The synthesized schedule, each textbook algorithm and the bound, size by size.

use crate::judge::bound::Bound;
use crate::judge::report::Report;
use crate::model::collective::Collective;
use crate::model::topology::Topology;
use crate::support::parallel::in_parallel;
use crate::support::units::{Bytes, Picos};
use crate::synth::engines::textbook::{Algorithm, Mismatch};
use crate::synth::{self, Budget, Found, Options, SynthError, solve};
use crate::tools::predict::Line;

/// The figures of one verified and simulated schedule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed {
    pub time: Picos,
    /// In bytes per second, as in [`Report`].
    pub algbw: f64,
    pub busbw: f64,
    /// Pieces per share.
    pub chunks: u32,
}

impl Speed {
    pub(super) fn new(report: &Report, chunks: u32) -> Self {
        Self { time: report.time, algbw: report.algbw, busbw: report.busbw, chunks }
    }
}

/// Why a textbook algorithm has no figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Absence {
    #[error("{0}")]
    Mismatch(Mismatch),
    #[error("it has too many transfers to compare; `tacos synth --algorithm` builds it if the memory allows")]
    TooLarge,
    #[error("it would take more than 11 days")]
    TooLong,
}

/// Everything at one size.
#[derive(Clone, Debug, PartialEq)]
pub struct Point {
    pub size: Bytes,
    pub bound: Bound,
    pub synthesized: Speed,
    /// The engine behind `synthesized`.
    pub engine: &'static str,
    /// In the order of [`Algorithm::ALL`]. The in-switch one is there only if a switch reduces.
    pub textbook: Vec<(Algorithm, Result<Speed, Absence>)>,
    pub library: Option<LibraryPoint>,
}

/// What the vendor's library is predicted to take.
#[derive(Clone, Debug, PartialEq)]
pub struct LibraryPoint {
    pub name: &'static str,
    pub line: Line,
    pub predicted: Picos,
    /// A schedule for links with the library's efficiency and cost for each message, and the engine behind it.
    pub charged: Speed,
    pub engine: &'static str,
}

impl LibraryPoint {
    pub fn speedup(&self) -> f64 {
        self.predicted.0 as f64 / self.charged.time.0.max(1) as f64
    }
}

impl Point {
    /// The figures of this job if it takes `time`.
    pub fn speed_at(&self, time: Picos) -> Speed {
        let (own, ratio) = (self.synthesized, self.synthesized.time.0 as f64 / time.0.max(1) as f64);
        Speed { time, algbw: own.algbw * ratio, busbw: own.busbw * ratio, chunks: 1 }
    }

    /// The fastest textbook algorithm; of equals, the first.
    pub fn best_textbook(&self) -> Option<(Algorithm, Speed)> {
        let built = self.textbook.iter().filter_map(|&(algorithm, speed)| Some((algorithm, speed.ok()?)));
        built.min_by_key(|(_, speed)| speed.time)
    }

    /// The best textbook time over the time of `speed`.
    pub fn speedup(&self, speed: &Speed) -> Option<f64> {
        let (_, best) = self.best_textbook()?;
        Some(if best.time == speed.time { 1.0 } else { best.time.0 as f64 / speed.time.0 as f64 })
    }
}

/// Runs `collective` at each of `sizes`. A custom collective has its own size, whatever is asked.
pub fn sweep(
    topology: &Topology,
    collective: &Collective,
    sizes: &[Bytes],
    options: &Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Vec<Point>, SynthError> {
    let at = |size| Collective { size, ..collective.clone() };
    let mut points = in_parallel(sizes, &|done| progress(done / 2.0), |&size| {
        let solution = solve(topology, &at(size), options, &|_| {})?;
        Ok::<_, SynthError>(Point {
            size: solution.schedule.layout.job.size,
            synthesized: Speed::new(&solution.report, solution.search.chunks),
            bound: solution.report.bound,
            engine: solution.search.engine,
            textbook: Vec::new(),
            library: None,
        })
    })?;
    let is_of_interest = |one: &&Algorithm| **one != Algorithm::InSwitch || !topology.reducing_switches().is_empty();
    let algorithms = || Algorithm::ALL.iter().filter(is_of_interest);
    let tasks = (0..points.len()).flat_map(|point| algorithms().map(move |&algorithm| (point, algorithm)));
    let tasks: Vec<_> = tasks.collect();
    let speeds = in_parallel(&tasks, &|done| progress(0.5 + done / 2.0), |&(point, algorithm)| {
        let options = Options { algorithm: Some(algorithm), ..Options::default() };
        let found = synth::search(topology, &at(points[point].size), &options, Budget::for_comparison(), &|_| {});
        match found.and_then(Found::into_solution) {
            Ok(Some(solution)) => Ok(Ok(Speed::new(&solution.report, solution.search.chunks))),
            Ok(None) | Err(SynthError::TooLarge { .. }) => Ok(Err(Absence::TooLarge)),
            Err(SynthError::NotApplicable { reason, .. }) => Ok(Err(Absence::Mismatch(reason))),
            Err(SynthError::Sim(crate::judge::sim::SimError::TooLong)) => Ok(Err(Absence::TooLong)),
            Err(error) => Err(error),
        }
    })?;
    for ((point, algorithm), speed) in tasks.into_iter().zip(speeds) {
        points[point].textbook.push((algorithm, speed));
    }
    Ok(points)
}
