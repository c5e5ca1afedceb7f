//! A job at several sizes, beside its bound, its healthy time and its time in the best order of hosts.

use super::bounds::bounds;
use super::error::PredictError;
use super::lines::Line;
use super::predictor::{Predictor, Run, checked};
use super::task::{Exchange, Task};
use super::workload::{Routing, Settings};
use crate::model::collective::{Collective, Job};
use crate::support::units::{Bytes, Picos};
use itertools::Itertools;
use rustc_hash::FxHashMap;

pub struct Question<'a> {
    pub collective: &'a Collective,
    /// Whether it is a custom one in which each rank sends its `size` to the next.
    pub is_shift: bool,
    /// In place of the collective's own.
    pub sizes: Option<&'a [Bytes]>,
    pub settings: Settings,
}

pub struct Forecast {
    pub ranks: usize,
    /// Those of the job without faults, if there are faults.
    pub healthy_ranks: Option<usize>,
    pub nodes: usize,
    pub bus_factor: f64,
    /// Within a node that has direct links, and between nodes.
    pub rings: Option<u32>,
    pub channels: Option<usize>,
    /// The hosts, if another order is faster at some size.
    pub best_order: Option<Vec<String>>,
    pub rows: Vec<Prediction>,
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
    /// The time without the faults, if there are any.
    pub healthy: Option<Picos>,
    /// The time of the same hosts when they are ranked leaf by leaf, unless theirs is less.
    pub best_order: Picos,
    /// Under ECMP, where `time` is the median.
    pub(crate) p95: Option<Picos>,
    pub(crate) size: Bytes,
    pub(crate) line: Line,
}

impl Predictor<'_> {
    pub(crate) fn forecast(&self, question: &Question<'_>) -> Result<Forecast, PredictError> {
        let (&Question { collective, is_shift, sizes, ref settings }, fabric) = (question, &self.fabric);
        let job = Job::new(collective, fabric.topology)?;
        let unit = if is_shift { collective.size } else { job.size };
        let (sizes, mut task) = (sizes.unwrap_or(std::slice::from_ref(&unit)), Task::of_job(&job)?);
        if is_shift {
            task.exchange = Exchange::Shift;
        }
        let narrowed = fabric.topology.without_fallback(&job.groups);
        let (forecast, bounds) = rayon::join(
            || self.without_bounds(&task, collective, sizes, settings),
            || bounds(narrowed.as_ref().unwrap_or(fabric.topology), &job, unit, sizes),
        );
        let mut forecast = forecast?;
        for (row, bound) in forecast.rows.iter_mut().zip(bounds) {
            checked(bound.micros())?;
            row.bound = bound;
            [&mut row.time, &mut row.best_order].into_iter().chain(&mut row.p95).for_each(|it| *it = bound.max(*it));
        }
        Ok(forecast)
    }

    fn without_bounds(
        &self,
        task: &Task,
        collective: &Collective,
        sizes: &[Bytes],
        settings: &Settings,
    ) -> Result<Forecast, PredictError> {
        let (fabric, run) = (&self.fabric, self.run(task, settings)?);
        let ordered = task.in_best_order(fabric);
        let best = ordered.as_ref().and_then(|task| self.run(task, settings).ok());
        // Without the faults, failed NPUs are ranks again.
        let whole = self.healthy.as_ref().filter(|_| !collective.kind.is_custom()).and_then(|healthy| {
            let whole = Task::of_job(&Job::new(collective, healthy.topology).ok()?).ok().filter(|it| it != task)?;
            Some((whole.ranks().count(), Run::on(healthy, &whole, settings, self.constants.as_ref()).ok()?))
        });
        let row = |&size: &Bytes| {
            let timed = run.time(size);
            let healthy = whole.as_ref().map(|(_, run)| run.time(size).micros);
            Ok(Prediction {
                time: checked(timed.micros)?,
                bound: Picos::ZERO,
                limit: run.limit(size),
                healthy: healthy.or_else(|| run.healthy_micros(size)).map(checked).transpose()?,
                best_order: checked(best.iter().map(|run| run.time(size).micros).fold(timed.micros, f64::min))?,
                p95: (settings.routing != Routing::Adaptive).then(|| checked(timed.p95_micros)).transpose()?,
                size,
                line: timed.line,
            })
        };
        let rows = sizes.iter().map(row).collect::<Result<Vec<_>, PredictError>>()?;
        let gains = rows.iter().any(|row| row.best_order.micros() < 0.999 * row.time.micros());
        let best_order = ordered.filter(|_| gains).map(|task| {
            let hosts = fabric.hosts().iter().flat_map(|host| host.npus.iter().map(|&npu| (npu, &host.name)));
            let hosts: FxHashMap<_, _> = hosts.collect();
            task.ranks().filter_map(|npu| hosts.get(&npu)).unique().map(|&name| name.clone()).collect()
        });
        let (groups, views) = (&run.workload().groups, run.workload().classes.iter().map(|layouts| &layouts[0].view));
        let members = groups.iter().flat_map(|group| &group.members);
        Ok(Forecast {
            ranks: task.ranks().count(),
            bus_factor: task.bus_factor(),
            healthy_ranks: whole.map(|it| it.0).or(self.healthy.as_ref().map(|_| task.ranks().count())),
            nodes: task.ranks().map(|npu| fabric.places[npu.index()].0).unique().count(),
            rings: members.filter_map(|member| member.rings().count).min(),
            channels: views.map(|view| view.channels).filter(|&channels| channels > 0).min(),
            best_order,
            rows,
        })
    }
}
