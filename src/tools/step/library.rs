//! What NCCL or RCCL is predicted to take for each line, with all its groups on the links at once.

use crate::model::step::{Step, Traffic};
use crate::model::topology::NodeId;
use crate::support::units::Picos;
use crate::tools::predict::{PredictError, Predictor, Routing, Settings, Task};
use rayon::prelude::*;

/// `npus` has the NPU of each position. There is no prediction where ranks meet only through other NPUs.
pub fn predict(predictor: &Predictor<'_>, routing: Routing, step: &Step, npus: &[NodeId]) -> Vec<Option<Picos>> {
    let time = |line: &Traffic| {
        let task = Task::of_pattern(&line.pattern, step.groups(&line.axes, npus), line.size);
        match predictor.run(&task, &Settings { algorithms: None, routing }) {
            Ok(run) => Some(Picos::from_micros(run.time(line.size).micros)),
            Err(error) => (error == PredictError::OneRank).then_some(Picos::ZERO),
        }
    };
    step.traffic.par_iter().map(time).collect()
}
