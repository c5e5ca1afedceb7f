//! What NCCL or RCCL is predicted to take for a line, with all its groups on the links at once.

use crate::model::step::{Step, Traffic};
use crate::model::topology::NodeId;
use crate::support::units::Picos;
use crate::tools::predict::{PredictError, Predictor, Settings, Task};

/// `npus` has the NPU of each position. There is no prediction where ranks meet only through other NPUs.
pub fn predict(predictor: &Predictor<'_>, step: &Step, line: &Traffic, npus: &[NodeId]) -> Option<Picos> {
    let task = Task::of_pattern(&line.pattern, step.groups(&line.axes, npus), line.size);
    match predictor.run(&task, &Settings::default()) {
        Ok(run) => Some(Picos::from_micros(run.time(line.size).micros)),
        Err(error) => (error == PredictError::OneRank).then_some(Picos::ZERO),
    }
}
