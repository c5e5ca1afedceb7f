//! Schedules as MSCCL XML, for Microsoft's runtime and, in RCCL's dialect, for RCCL and Azure's executor.
//!
//! Both fall back to their own algorithm in silence, so whatever they would reject or skip is refused here.

mod buffers;
mod caveats;
mod error;
mod fit;
mod limits;
mod lower;
mod program;
mod protocol;
mod search;
mod settings;
mod write;

pub use crate::judge::msccl::Dialect;
pub use caveats::Caveat;
pub use error::{FitError, Misfit};
pub use fit::Fit;
pub use limits::check_limits;
pub use protocol::Protocol;
pub use search::synthesize_for;
pub use settings::{Placement, Settings};

use crate::model::schedule::Schedule;
use crate::support::units::Bytes;
use buffers::Buffers;
use std::ops::RangeInclusive;

/// A file, and what its user should know about it.
#[derive(Clone, Debug)]
pub struct Export {
    pub xml: String,
    /// The sizes of the calls that it serves.
    pub sizes: RangeInclusive<Bytes>,
    /// The element count of a call must be a multiple of this.
    pub count_multiple: u64,
    pub channels: usize,
    /// The most on one GPU.
    pub blocks: usize,
    /// The most on one GPU.
    pub steps: usize,
    /// The most on one GPU, at the largest size.
    pub scratch: Bytes,
    pub caveats: Vec<Caveat>,
}

/// Translates a verified schedule.
pub fn export(schedule: &Schedule, dialect: Dialect, settings: &Settings) -> Result<Export, Misfit> {
    check_limits(schedule, dialect)?;
    let buffers = Buffers::new(&schedule.layout, dialect, settings.placement)?;
    let header = settings.header(&schedule.layout.job, dialect, buffers.division.length)?;
    let program = lower::lower(schedule, &buffers, dialect)?;
    let scratch = program.gpus.iter().map(|gpu| gpu.scratch).max().unwrap_or(0);
    Ok(Export {
        xml: write::Document { header: &header, buffers: &buffers, program: &program }.to_string(),
        count_multiple: buffers.division.count_multiple(dialect),
        channels: program.channels(),
        blocks: program.most_blocks(),
        steps: program.gpus.iter().map(program::Gpu::steps).max().unwrap_or(0),
        scratch: Bytes(header.sizes.end().0.div_ceil(buffers.division.length).saturating_mul(scratch.into())),
        caveats: caveats::find(schedule, &buffers, &program, dialect),
        sizes: header.sizes,
    })
}
