//! `tacos place` for TPU slices.

use super::emit::EmitArgs;
use super::idle;
use super::mesh::MeshArgs;
use super::ranking::Ranking;
use super::report::Report;
use super::request::{SliceArgs, wiring};
use super::times::TimesArgs;
use crate::cli::args::{FaultArgs, Given};
use crate::cli::output::progress::with_bar;
use crate::cli::output::{self, Format};
use crate::support::names::joined;
use crate::tools::place::tpu::{Inventory, Slice, TpuPlan};
use anyhow::{Context, Result, ensure};

const ALL_HELP: &str = "List every bundle, and every transfer of --schedule, not just the first screen";
const NODE_HELP: &str = "Remove the chips of whole hosts, such as 2 or 0-3, counted by worker, slice after slice";
const EFFORT_HELP: &str = "How much work to spend on a faster schedule [default: quick; normal with --schedule or -o]";

#[derive(clap::Args)]
#[group(id = "TpuArgs")]
#[command(mut_arg("all", |all| all.help(ALL_HELP).help_heading(None)))]
#[command(mut_arg("fail_node", |node| node.help(NODE_HELP)))]
#[command(mut_arg("effort", |effort| effort.help(EFFORT_HELP)))]
pub struct Args {
    #[command(flatten)]
    pub given: Given,
    /// table: the plan and its times; json: the same, with every bundle; csv: the bundles
    #[arg(long, default_value = "table", ignore_case = true)]
    pub format: Format,
    #[command(flatten)]
    pub request: SliceArgs,
    #[command(flatten)]
    pub emit: EmitArgs,
    #[command(flatten)]
    mesh: MeshArgs,
    #[command(flatten)]
    pub times: TimesArgs,
    #[command(flatten)]
    faults: FaultArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let Args { request, times, .. } = args;
    times.options()?;
    let slices = request.candidates()?;
    let needs_times = times.wants_schedule() || args.mesh.is_set();
    ensure!(
        !needs_times || args.emit.emit.is_none() && (args.format != Format::Csv || slices.len() > 1),
        "--emit and --format csv leave no room for --mesh, --schedule or -o; run them apart"
    );
    request.inventory.iter().try_for_each(|path| times.protect(path))?;
    let inventory = request.read_inventory()?;
    let slices = match &inventory {
        Some(inventory) => on_hand(slices, inventory, request)?,
        None => slices,
    };
    let [slice] = &slices[..] else {
        let shapes = joined(slices.iter().map(Slice::shape), ", ");
        let one_needed = times.wants_schedule() || args.emit.emit.is_some() || !args.faults.is_empty();
        ensure!(!one_needed, "{} comes in the shapes {shapes}; choose one with --topology", slices[0].pod_type());
        idle::note_flags(args, None)?;
        return Ranking::new(slices, request, times, args.mesh.read()?.as_ref())?.print(args.format);
    };
    let plan = match &inventory {
        Some(inventory) => request.reserve(slice.clone(), inventory)?,
        None => request.plan(slice.clone())?,
    };
    idle::note_flags(args, Some(&plan))?;
    print(args, &plan)
}

/// Those of `slices` that the job fits in. If there are none, the error is that of a shape which the cluster has.
fn on_hand(slices: Vec<Slice>, inventory: &Inventory, request: &SliceArgs) -> Result<Vec<Slice>> {
    let present = slices.iter().find(|slice| inventory.hosts.iter().any(|host| host.is_like(slice)));
    let fallback = present.unwrap_or(&slices[0]).clone();
    let fitting: Vec<_> =
        slices.into_iter().filter(|slice| request.reserve(slice.clone(), inventory).is_ok()).collect();
    Ok(if fitting.is_empty() { vec![fallback] } else { fitting })
}

fn print(args: &Args, plan: &TpuPlan) -> Result<()> {
    let (network, warnings) =
        (args.request.network(&plan.slice)?, args.request.warnings(plan, args.emit.runs_bundles()));
    warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
    let wiring = wiring(plan, &network);
    let name =
        if plan.slices == 1 { plan.slice.to_string() } else { format!("{} slices of {}", plan.slices, plan.slice) };
    let topology = wiring.topology(&name).with_context(|| format!("cannot wire {name}; lower --num-slices"))?;
    let mut parts = topology.to_builder();
    for (slice, worker) in (0..plan.slices).flat_map(|slice| (0..plan.slice.hosts()).map(move |worker| (slice, worker)))
    {
        let chips = plan.slice.chips_of(worker).iter().map(|at| wiring.chip(slice, at)).collect();
        parts.host(format!("slice{slice}-worker{worker}"), chips, Vec::new());
    }
    let topology = args.faults.apply(parts.build()?)?;
    if let Some(target) = args.emit.emit {
        return args.emit.print(target, plan, &network, &topology);
    }
    let report = Report { plan, network: &network, name: args.emit.name.as_deref() };
    if args.format == Format::Csv {
        return output::print_cells(report.csv_rows());
    }
    ensure!(
        !args.mesh.is_set() || topology.failed_npus().is_empty(),
        "--mesh needs every chip of the slice; leave out --mesh, or --fail-npu and --fail-node"
    );
    let slices = (plan.slice.version(), &wiring, &topology);
    let mesh = args
        .mesh
        .read()?
        .map(|mesh| with_bar("Mapping", |done| mesh.plan(slices, (&args.times, 1.0), done)))
        .transpose()?;
    let times = args.times.measure(&topology)?;
    if args.times.takes_stdout()? {
        return Ok(());
    }
    if args.format == Format::Json {
        let mut json = report.json();
        json["warnings"] = warnings.into();
        json["collectives"] = serde_json::to_value(times.json())?;
        if let Some(mesh) = &mesh {
            json["mesh"] = mesh.json();
        }
        return output::print_json(&json);
    }
    output::print(|out| {
        report.write(args.times.lists_all(), out)?;
        writeln!(out)?;
        times.write(out)?;
        mesh.iter().try_for_each(|mesh| writeln!(out).and_then(|()| mesh.write(out)))
    })
}
