//! What NCCL or RCCL is predicted to take for the lines of steps, with all groups of a line on the links at once.

use super::Total;
use crate::model::step::{Pattern, Step, Traffic};
use crate::model::topology::NodeId;
use crate::support::units::{Bytes, Picos};
use crate::tools::predict::{PredictError, Predictor, Routing, Run, Settings, Task};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex};

/// A pattern, what its cells are shares of, and the positions of its first and last groups, which tell the others.
type Demand = (Pattern, Option<Bytes>, [Vec<u32>; 2]);

/// The library on some NPUs, for any number of steps. It lays each distinct line once.
pub struct Library<'a> {
    predictor: &'a Predictor<'a>,
    routing: Routing,
    /// By position.
    npus: &'a [NodeId],
    runs: Mutex<FxHashMap<Demand, Result<Arc<Run<'a>>, PredictError>>>,
}

impl<'a> Library<'a> {
    pub fn new(predictor: &'a Predictor<'a>, routing: Routing, npus: &'a [NodeId]) -> Self {
        Self { predictor, routing, npus, runs: Mutex::default() }
    }

    /// One run of a line, alone on the links.
    pub fn line(&self, step: &Step, line: &Traffic) -> Result<Picos, PredictError> {
        match step.group_size(&line.axes) {
            1 => Ok(Picos::ZERO),
            _ => Ok(Picos::from_micros(self.run(step, line)?.time(line.size).micros)),
        }
    }

    pub fn total(&self, step: &Step) -> Result<Total, PredictError> {
        Ok(self.by_line(step)?.0)
    }

    /// Also each line's part of the communication.
    pub fn by_line(&self, step: &Step) -> Result<(Total, Vec<Picos>), PredictError> {
        let times = step.traffic.iter().map(|line| Ok((self.line(step, line)?, None)));
        Ok(Total::by_line(step, times.collect::<Result<Vec<_>, PredictError>>()?))
    }

    fn run(&self, step: &Step, line: &Traffic) -> Result<Arc<Run<'a>>, PredictError> {
        let ends = [0, step.ranks() / step.group_size(&line.axes) - 1].map(|group| step.group(&line.axes, group));
        let demand = (line.pattern.clone(), matches!(line.pattern, Pattern::Matrix(_)).then_some(line.size), ends);
        let known = self.runs.lock().expect("no holder panics").get(&demand).cloned();
        known.unwrap_or_else(|| {
            let task = Task::of_pattern(&line.pattern, step.groups(&line.axes, self.npus), line.size);
            // On a grid, relays also select its own collectives, so they are no mere fallback there.
            let task = Task { relay: step.relay && self.predictor.fabric.grid().is_some(), ..task };
            let run = self.predictor.run(&task, &Settings { algorithms: None, routing: self.routing }).map(Arc::new);
            self.runs.lock().expect("no holder panics").insert(demand, run.clone());
            run
        })
    }
}
