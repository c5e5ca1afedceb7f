//! The predicted library, beside a synthesized schedule that pays the library's costs.

use super::Point;
use super::sweep::LibraryPoint;
use crate::model::collective::{Collective, Job};
use crate::model::library::Constants;
use crate::model::topology::Topology;
use crate::support::parallel::in_parallel;
use crate::synth::{Effort, Options, SynthError, solve};
use crate::tools::predict::Workload;

/// Adds the library called `name` to each point, if it has a model of the job.
pub fn add_library(
    (topology, collective): (&Topology, &Collective),
    (name, constants): (&'static str, &Constants),
    options: &Options,
    points: &mut [Point],
    progress: &(dyn Fn(f64) + Sync),
) -> Result<(), SynthError> {
    let (job, sizes) =
        (Job::new(collective, topology)?, Vec::from_iter(points.iter().map(|point| (point.size, point.bound.time))));
    let size = sizes.iter().map(|point| point.0).max().unwrap_or(job.size);
    let Ok(workload) = Workload::new(topology, &Job { size, ..job.clone() }) else { return Ok(()) };
    let (lines, quick) = (workload.lines(constants), Options { effort: Effort::Quick, ..options.clone() });
    let added = in_parallel(&sizes, progress, |&(size, bound)| {
        let predicted = workload.predict(&lines, size, bound);
        let derated = solve(
            &workload.derated(topology, &predicted.line),
            &Collective { size, ..collective.clone() },
            &quick,
            &|_| {},
        )?;
        let algbw = size.0 as f64 / predicted.time.seconds();
        let busbw = algbw * job.kind.bus_factor(job.ranks());
        Ok::<_, SynthError>(LibraryPoint { name, predicted, algbw, busbw, derated: derated.report.time })
    })?;
    points.iter_mut().zip(added).for_each(|(point, library)| point.library = Some(library));
    Ok(())
}
