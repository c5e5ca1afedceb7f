//! The predicted library, beside a synthesized schedule that pays the library's costs.

use super::Point;
use super::sweep::{LibraryPoint, Speed};
use crate::formats::topology::Machine;
use crate::model::collective::{Collective, Job};
use crate::model::topology::Topology;
use crate::support::parallel::in_parallel;
use crate::support::units::Picos;
use crate::synth::{Effort, Options, Solution, SynthError, solve};
use crate::tools::predict::{Predictor, Settings, Task};

/// Adds the machine's library to each point, if it has constants and can run the job.
pub fn add_library(
    (topology, machine): (&Topology, &Machine),
    collective: &Collective,
    options: &Options,
    points: &mut [Point],
    progress: &(dyn Fn(f64) + Sync),
) -> Result<(), SynthError> {
    if machine.constants().is_none() {
        return Ok(());
    }
    let (job, predictor) = (Job::new(collective, topology)?, Predictor::new(topology, machine));
    let Ok(run) = Task::of_job(&job).and_then(|task| predictor.run(&task, &Settings::default())) else { return Ok(()) };
    let (name, quick) =
        (machine.library_name().unwrap_or("library"), Options { effort: Effort::Quick, ..options.clone() });
    let added = in_parallel(points, progress, |&Point { size, ref bound, .. }| {
        let timed = run.time(size);
        let Solution { report, search, .. } =
            solve(&predictor.charged(&timed.line), &Collective { size, ..collective.clone() }, &quick, &|_| {})?;
        let (predicted, charged) =
            (Picos::from_micros(timed.micros).max(bound.time), Speed::new(&report, search.chunks));
        Ok::<_, SynthError>(LibraryPoint { name, line: timed.line, predicted, charged, engine: search.engine })
    })?;
    points.iter_mut().zip(added).for_each(|(point, library)| point.library = Some(library));
    Ok(())
}
