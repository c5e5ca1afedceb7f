//! Whether a runtime takes a schedule, and how long its file then runs.

use super::buffers::Buffers;
use super::lower::lower;
use super::program::RESIDENT_BLOCKS;
use super::{Dialect, Misfit, Placement, Settings, export};
use crate::judge::msccl::{Timing, time_unchecked};
use crate::model::schedule::Schedule;
use crate::support::units::Picos;

/// How a schedule performs once it is exported.
#[derive(Clone, Debug)]
pub struct Fit {
    /// Of the file that the default settings give. A file keeps neither routes nor the order on a link, so its time
    /// is not the schedule's.
    pub timing: Timing,
    /// Whether it has so many thread blocks that it may hang.
    pub crowded: bool,
}

impl Fit {
    /// Admits a verified schedule if it exports both in place and out of place.
    pub fn of(schedule: &Schedule, dialect: Dialect) -> Result<Self, Misfit> {
        let job = &schedule.layout.job;
        let file = export(schedule, dialect, &Settings { max_size: Some(job.size), ..Settings::default() })?;
        let mut blocks = file.blocks;
        if dialect.serves(job.kind, Placement::InPlace) {
            let buffers = Buffers::new(&schedule.layout, dialect, Placement::InPlace)?;
            blocks = blocks.max(lower(schedule, &buffers, dialect)?.most_blocks());
        }
        let timing = time_unchecked(&file.xml, schedule.topology(), &job.groups[0], job.size)
            .map_err(|error| Misfit::Untimed(error.to_string()))?;
        Ok(Self { timing, crowded: blocks > RESIDENT_BLOCKS })
    }

    /// The better of two fits has the lower cost.
    pub fn cost(&self) -> (bool, Picos) {
        (self.crowded, self.timing.time)
    }
}
