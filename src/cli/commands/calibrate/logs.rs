//! From the logs and the flags to tables with their collectives and ranks.

use super::Args;
use crate::cli::output;
use crate::formats::nccl_tests::{Log, Table};
use crate::formats::text::Source;
use crate::model::collective::{Collective, Job};
use crate::model::gpu::Gpu;
use crate::model::topology::{NodeId, Topology};
use crate::support::ranges;
use crate::tools::calibrate::Sweep;
use anyhow::{Result, ensure};

/// The one model of GPU that the logs name, if they name any.
pub fn gpu(tables: &[(&Source, &Table)]) -> Result<Option<Gpu>> {
    let mut gpus =
        tables.iter().flat_map(|(log, table)| table.devices.iter().filter_map(move |it| Some((it.gpu?, log, table))));
    let Some((first, first_log, _)) = gpus.next() else { return Ok(None) };
    let Some((other, log, table)) = gpus.find(|(gpu, ..)| *gpu != first) else { return Ok(Some(first)) };
    let cause = format!(
        "this ran on {}, and {} on {}, which are different machines; calibrate each on its own",
        other.name, first_log.name, first.name
    );
    Err(log.error_at(table.span.clone(), cause).into())
}

pub fn listed_npus(text: &str, topology: &Topology) -> Result<Vec<NodeId>> {
    let groups = vec![ranges::parse(text)?.into_iter().map(NodeId).collect()];
    let collective = Collective { groups, ..Collective::default() };
    Ok(Job::new(&collective, topology)?.groups.concat())
}

pub fn sweeps(
    args: &Args,
    logs: Vec<(&Source, Log)>,
    topology: &Topology,
    gpu: Option<Gpu>,
    npus: Option<&[NodeId]>,
) -> Result<Vec<Sweep>> {
    let kinds = &args.collective;
    ensure!(
        !kinds.iter().any(|kind| kind.is_custom()),
        "--collective: nccl-tests has no custom collective; name the one it ran"
    );
    let mut tables = Vec::new();
    for (source, log) in logs {
        let found = log.tables?;
        log.notes.into_iter().for_each(output::note);
        tables.extend(found.into_iter().map(|table| (source, table)));
    }
    let unnamed = tables.iter().filter(|(_, table)| table.kind.is_none()).count();
    if unnamed == 0 && !kinds.is_empty() {
        for &kind in kinds {
            let held = tables.iter().any(|(_, table)| table.kind == Some(kind));
            ensure!(held, "--collective: the logs name their collectives, and {kind} is not among them; remove it");
        }
        let all = tables.len();
        tables.retain(|(_, table)| table.kind.is_some_and(|kind| kinds.contains(&kind)));
        if tables.len() == all {
            args.typed.note_idle("collective", "the logs name their collectives, and hold no other");
        }
    } else {
        ensure!(
            kinds.len() < 2 || kinds.len() == unnamed,
            "--collective lists {} kinds for {} without a name; give one for all, or one each",
            kinds.len(),
            output::count(unnamed, "table")
        );
    }
    let mut kinds = kinds.iter().copied().cycle();
    let sweeps = tables.into_iter().map(|(source, table)| {
        let cause = "the log does not name its collective; give it, such as --collective all-gather";
        let kind = table.kind.or_else(|| kinds.next()).ok_or_else(|| source.error_at(table.span.clone(), cause))?;
        let (span, has_ranks) = (table.span.clone(), table.ranks.is_some());
        if !has_ranks && npus.is_none() {
            output::note(source.note_at(span.clone(), "the table has no Rank lines; taking one rank per NPU"));
        }
        let sweep = Sweep::new(source, table, kind, topology, gpu, npus)?;
        if npus.is_none() && sweep.npus.len() < topology.healthy_npus().count() {
            let npus = ranges::runs(sweep.npus.iter().map(|npu| npu.0)).join(",");
            output::note(
                source
                    .note_at(span, format!("taking NPUs {npus} from the log's hosts and devices; --ranks sets others")),
            );
        }
        Ok(sweep)
    });
    sweeps.collect()
}
