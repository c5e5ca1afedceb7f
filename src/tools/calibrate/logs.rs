//! Turns logs into sweeps: tables whose collective and NPUs are known.

use super::{CalibrateError, Sweep};
use crate::formats::nccl_tests::{self, Log, Table};
use crate::formats::text::{InputError, Note, Source};
use crate::model::collective::Kind;
use crate::model::gpu::Gpu;
use crate::model::topology::NodeId;
use crate::support::ranges;
use crate::tools::cluster::Cluster;

pub struct Logs<'a>(Vec<(&'a Source, Log)>);

impl<'a> Logs<'a> {
    pub fn read(sources: &'a [Source]) -> Self {
        Self(sources.iter().map(|source| (source, nccl_tests::read(source))).collect())
    }

    /// The runs that crashed or found wrong values.
    pub fn failures(&self) -> Vec<String> {
        self.0.iter().flat_map(|(_, log)| &log.failures).map(ToString::to_string).collect()
    }

    /// The servers of the largest run, if it had several. Trays do not count, because a whole rack is one node.
    pub fn nodes(&self) -> Result<Option<u32>, InputError> {
        let is_tray = self.gpu()?.is_some_and(|gpu| gpu.tray.is_some());
        Ok(self.tables().map(|(_, table)| table.hosts().len() as u32).max().filter(|&hosts| hosts > 1 && !is_tray))
    }

    fn tables(&self) -> impl Iterator<Item = (&Source, &Table)> {
        self.0.iter().flat_map(|(source, log)| log.tables.iter().flatten().map(|table| (*source, table)))
    }

    /// The one model of GPU that the logs name, if they name any.
    fn gpu(&self) -> Result<Option<Gpu>, InputError> {
        let mut gpus = self
            .tables()
            .flat_map(|(log, table)| table.devices.iter().filter_map(move |it| Some((it.gpu?, log, table))));
        let Some((first, first_log, _)) = gpus.next() else { return Ok(None) };
        let Some((other, log, table)) = gpus.find(|(gpu, ..)| *gpu != first) else { return Ok(Some(first)) };
        let cause = format!(
            "this ran on {}, and {} on {}, which are different machines; calibrate each on its own",
            other.name, first_log.name, first.name
        );
        Err(log.error_at(table.span.clone(), cause))
    }

    /// `kinds` names the tables that have no name, or selects tables if all have one. `npus` overrides the logs' hosts
    /// and devices.
    pub fn sweeps(
        self,
        Cluster { topology, machine, .. }: &Cluster,
        kinds: &[Kind],
        npus: Option<&[NodeId]>,
        notes: &mut Vec<Note>,
    ) -> Result<Vec<Sweep>, CalibrateError> {
        if kinds.iter().any(|kind| kind.is_custom()) {
            return Err(CalibrateError::Custom);
        }
        let mut tables = Vec::new();
        for (source, log) in self.0 {
            tables.extend(log.tables?.into_iter().map(|table| (source, table)));
            notes.extend(log.notes);
        }
        let (all, unnamed) = (tables.len(), tables.iter().filter(|(_, table)| table.kind.is_none()).count());
        if unnamed == 0 && !kinds.is_empty() {
            tables.retain(|(_, table)| table.kind.is_some_and(|kind| kinds.contains(&kind)));
            if let Some(&kind) = kinds.iter().find(|&&kind| tables.iter().all(|(_, table)| table.kind != Some(kind))) {
                return Err(CalibrateError::NotLogged(kind));
            }
            if tables.len() == all {
                notes.push(Note::idle("--collective", "the logs name their collectives, and hold no other"));
            }
        } else if kinds.len() > 1 && kinds.len() != unnamed {
            return Err(CalibrateError::KindCount { kinds: kinds.len(), unnamed });
        }
        let mut kinds = kinds.iter().copied().cycle();
        let sweeps = tables.into_iter().map(|(source, table)| {
            let span = table.span.clone();
            let cause = "the log does not name its collective; give it, such as --collective all-gather";
            let kind = table.kind.or_else(|| kinds.next()).ok_or_else(|| source.error_at(span.clone(), cause))?;
            if table.ranks.is_none() && npus.is_none() {
                notes.push(source.note_at(span.clone(), "the table has no Rank lines; taking one rank per NPU"));
            }
            let sweep = Sweep::new(source, table, kind, topology, machine.gpu, npus)?;
            if npus.is_none() && sweep.npus.len() < topology.healthy_npus().count() {
                let npus = ranges::runs(sweep.npus.iter().map(|npu| npu.0)).join(",");
                let text = format!("taking NPUs {npus} from the log's hosts and devices; --ranks sets others");
                notes.push(source.note_at(span, text));
            }
            Ok(sweep)
        });
        sweeps.collect()
    }
}
