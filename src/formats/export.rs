//! The exports of the command line, for users of the library. Each verifies the schedule first.

use super::msccl::{self, Caveat, Dialect, Export, Settings};
use super::{chakra, html, perfetto};
use crate::judge;
use crate::judge::report::Report;
use crate::judge::verify::{Violation, verify};
use crate::model::schedule::Schedule;
use crate::model::topology::NodeId;
use crate::support::units::Picos;
use std::io::{self, BufWriter, Write};

/// Why a schedule was not exported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExportError {
    /// The schedule is wrong.
    #[error(transparent)]
    Incorrect(#[from] Violation),
    /// The format cannot express the schedule, or its runtime would not use the file.
    #[error("{0}")]
    Unsupported(String),
    /// The file failed tacos's own check.
    #[error("tacos made a wrong file, which is a bug; please report it with the input: {0}")]
    Bug(String),
    /// The writer failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Schedule {
    /// XML for Microsoft's MSCCL runtime. The format has only equal chunks, so fix their number.
    ///
    /// ```
    /// use tacos::{Chunking, Collective, MscclSettings, Options, Placement, Topology};
    ///
    /// let (ring, _notes) = Topology::read("topologies/ring-8.toml")?;
    /// let mut all_gather = Collective::default();
    /// all_gather.chunks = Chunking::Fixed(2.try_into()?);
    /// let schedule = tacos::synthesize(&ring, &all_gather, &Options::default())?.schedule;
    ///
    /// let mut settings = MscclSettings::default();
    /// settings.placement = Placement::InPlace;
    /// assert!(schedule.to_msccl(&settings)?.contains(r#"inplace="1""#));
    /// assert!(schedule.to_rccl(&settings)?.contains(r#"coll="allgather""#));
    /// assert_eq!(schedule.to_chakra()?.len(), 8);
    ///
    /// let (mut trace, mut page) = (Vec::new(), Vec::new());
    /// schedule.write_perfetto(&mut trace)?;
    /// schedule.write_html(&mut page)?;
    /// assert!(String::from_utf8(trace)?.contains("traceEvents") && String::from_utf8(page)?.contains("<svg"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn to_msccl(&self, settings: &Settings) -> Result<String, ExportError> {
        self.to_xml(Dialect::Msccl, settings)
    }

    /// As [`Self::to_msccl`], for RCCL and for Azure's MSCCL executor.
    pub fn to_rccl(&self, settings: &Settings) -> Result<String, ExportError> {
        self.to_xml(Dialect::Rccl, settings)
    }

    /// Each rank's NPU and its Chakra trace, in rising order. ASTRA-sim looks for the Nth in `PREFIX.N.et`.
    pub fn to_chakra(&self) -> Result<Vec<(NodeId, Vec<u8>)>, ExportError> {
        verify(self)?;
        let traces = chakra::traces(self).map_err(unsupported)?;
        Ok(traces.npus.into_iter().zip(traces.files).collect())
    }

    /// Writes a Chrome trace with a track for each link.
    pub fn write_perfetto(&self, out: impl Write) -> Result<(), ExportError> {
        self.write_verified(out, |out| perfetto::write(self, out))
    }

    /// Writes a page that draws the schedule and works offline.
    pub fn write_html(&self, out: impl Write) -> Result<(), ExportError> {
        self.write_verified(out, |out| html::write_schedule(self, &Report::of(self), None, out))
    }

    fn write_verified(
        &self,
        out: impl Write,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), ExportError> {
        verify(self)?;
        let mut out = BufWriter::new(out);
        write(&mut out)?;
        Ok(out.flush()?)
    }

    fn to_xml(&self, dialect: Dialect, settings: &Settings) -> Result<String, ExportError> {
        verify(self)?;
        let export = msccl::export(self, dialect, settings).map_err(unsupported)?;
        confirm(&export, dialect, self)?;
        Ok(export.xml)
    }
}

fn unsupported(reason: impl ToString) -> ExportError {
    ExportError::Unsupported(reason.to_string())
}

/// Has the interpreter, which shares no logic with the exporter, confirm that the file does the schedule's job.
/// Returns the file's simulated time.
pub fn confirm(export: &Export, dialect: Dialect, schedule: &Schedule) -> Result<Picos, ExportError> {
    let checked =
        judge::msccl::check(&export.xml, Some(dialect)).map_err(|error| ExportError::Bug(error.to_string()))?;
    let job = &schedule.layout.job;
    let wanted = (job.kind, job.groups[0].len(), job.kind.has_root().then_some(job.root));
    if (checked.kind, checked.ranks, checked.root) != wanted || !checked.sizes.contains(&job.size) {
        return Err(ExportError::Bug("it serves another job".into()));
    }
    if !checked.same_bits && !export.caveats.contains(&Caveat::Orders) {
        return Err(ExportError::Bug("its ranks add in different orders".into()));
    }
    let timing = checked.timing(schedule.topology(), &job.groups[0], job.size);
    Ok(timing.map_err(|error| ExportError::Bug(error.to_string()))?.time)
}
