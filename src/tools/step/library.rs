//! What NCCL or RCCL is predicted to take for the lines of steps, with all groups of a line on the links at once.

use super::{Busy, Total};
use crate::model::step::{GroupKey, Pattern, Step, Traffic};
use crate::model::topology::NodeId;
use crate::support::units::{Bytes, Picos};
use crate::tools::predict::{PredictError, Predictor, Routing, Run, Settings, Task};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::sync::{Arc, RwLock};

/// What a line asks of the library, at any size.
#[derive(PartialEq, Eq, Hash)]
struct Demand {
    pattern: Pattern,
    /// What the cells of a matrix are shares of.
    unit: Option<Bytes>,
    groups: GroupKey,
    relay: bool,
    routing: Routing,
}

/// A line on the links.
pub struct Laid<'a> {
    pub run: Run<'a>,
    /// Whether its ranks meet only through other NPUs. No library forwards so.
    pub is_relayed: bool,
}

/// The library on some NPUs, for any number of steps. It lays each distinct line once.
pub struct Library<'a> {
    predictor: &'a Predictor<'a>,
    routing: Routing,
    /// By position.
    npus: &'a [NodeId],
    /// A position in each group.
    root: usize,
    laid: RwLock<FxHashMap<Demand, Result<Arc<Laid<'a>>, PredictError>>>,
}

impl<'a> Library<'a> {
    pub fn new(predictor: &'a Predictor<'a>, routing: Routing, npus: &'a [NodeId]) -> Self {
        Self { predictor, routing, npus, root: 0, laid: RwLock::default() }
    }

    pub fn with_root(self, root: usize) -> Self {
        Self { root, ..self }
    }

    pub fn predictor(&self) -> &'a Predictor<'a> {
        self.predictor
    }

    pub fn npus(&self) -> &'a [NodeId] {
        self.npus
    }

    /// One run of a line, alone on the links.
    pub fn line(&self, step: &Step, line: &Traffic) -> Result<Picos, PredictError> {
        Ok(self.laid(step, line)?.map_or(Picos::ZERO, |laid| Picos::from_micros(laid.run.time(line.size).micros)))
    }

    pub fn total(&self, step: &Step) -> Result<Total, PredictError> {
        Ok(self.by_line(step)?.0)
    }

    /// Also each line's part of the communication.
    pub fn by_line(&self, step: &Step) -> Result<(Total, Vec<Picos>), PredictError> {
        let on = |as_if_healthy| -> Result<_, PredictError> {
            let lines: Vec<_> =
                step.traffic.iter().map(|line| self.timed_on(step, line, as_if_healthy)).try_collect()?;
            Ok(Total::by_line(step, lines.iter().map(|(time, busy)| (*time, Some(busy)))))
        };
        // A fault can move lines to luckier hashes, but nobody can plan on that.
        let may_be_lucky = self.routing != Routing::Adaptive && self.predictor.healthy.is_some();
        let own = on(false)?;
        Ok(if may_be_lucky { std::cmp::max_by_key(on(true)?, own, |it| it.0.communication) } else { own })
    }

    /// If each line took so many times as long, on the same links.
    pub fn scaled_total(&self, step: &Step, factors: &[f64]) -> Result<Total, PredictError> {
        let scaled =
            |(line, &factor)| self.timed(step, line).map(|(time, busy)| (time.scaled(factor), busy.scaled(factor)));
        let lines: Vec<_> = step.traffic.iter().zip(factors).map(scaled).try_collect()?;
        Ok(Total::of(step, lines.iter().map(|(time, busy)| (*time, Some(busy)))))
    }

    /// As [`Self::line`], with how long it holds each link.
    pub fn timed(&self, step: &Step, line: &Traffic) -> Result<(Picos, Busy), PredictError> {
        self.timed_on(step, line, false)
    }

    fn timed_on(&self, step: &Step, line: &Traffic, as_if_healthy: bool) -> Result<(Picos, Busy), PredictError> {
        // Lines that run in turn share no link.
        let shares_links = step.traffic.len() > 1 && step.traffic.iter().any(|line| line.overlap.is_some());
        let Some(laid) = self.laid(step, line)? else { return Ok(Default::default()) };
        let time = Picos::from_micros(laid.run.time(line.size).micros);
        let held = |links, micros| (links, Picos::from_micros(micros).min(time));
        Ok((
            time,
            if shares_links {
                Busy::of_runs(laid.run.link_times(line.size, as_if_healthy, held))
            } else {
                Busy::default()
            },
        ))
    }

    /// `None` for groups of one rank, which send nothing.
    pub fn laid(&self, step: &Step, line: &Traffic) -> Result<Option<Arc<Laid<'a>>>, PredictError> {
        let groups = step.group_key(&line.axes);
        if groups.is_one_rank() {
            return Ok(None);
        }
        let unit = matches!(line.pattern, Pattern::Matrix(_)).then_some(line.size);
        let routing = match self.routing {
            Routing::Ecmp { seed } if step.traffic.len() > 1 => Routing::EcmpBrief { seed },
            routing => routing,
        };
        let demand = Demand { pattern: line.pattern.clone(), unit, groups, relay: step.relay, routing };
        let known = self.laid.read().expect("no holder panics").get(&demand).cloned();
        // Not under the lock: hashes run in parallel, and a waiting thread may take up another line.
        let laid = known.unwrap_or_else(|| {
            let laid = self.lay(step, line, routing).map(Arc::new);
            self.laid.write().expect("no holder panics").entry(demand).or_insert(laid).clone()
        });
        laid.map(Some)
    }

    fn lay(&self, step: &Step, line: &Traffic, routing: Routing) -> Result<Laid<'a>, PredictError> {
        // In one order, whichever step asks first, since hashes and sums follow it.
        let groups = (0..step.ranks() / step.group_size(&line.axes)).map(|group| step.group(&line.axes, group));
        let groups = groups.sorted_by_key(|positions| positions[0]);
        let groups = groups.map(|positions| positions.iter().map(|&at| self.npus[at as usize]).collect()).collect();
        let task = Task { root: self.root, along_axes: true, ..Task::of_pattern(&line.pattern, groups, line.size) };
        let settings = Settings { algorithms: None, routing };
        let (run, is_relayed) = match self.predictor.run(&task, &settings) {
            Err(PredictError::Apart(..)) if step.relay => {
                (self.predictor.run(&Task { relay: true, ..task }, &settings), true)
            }
            run => (run, false),
        };
        Ok(Laid { run: run?, is_relayed })
    }
}
