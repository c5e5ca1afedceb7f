//! `tacos place` for TPU slices.

use super::emit::EmitArgs;
use super::mesh::MeshArgs;
use super::ranking::Ranking;
use super::report::Report;
use super::request::{Request, wiring};
use super::times::TimesArgs;
use crate::cli::output::{self, Format};
use anyhow::{Context, Result, ensure};
use tacos::place::tpu::{Inventory, Plan, Slice, joined};

const ALL_HELP: &str = "List every bundle, and every transfer of --schedule, not just the first screen";

#[derive(clap::Args)]
#[group(id = "TpuArgs")]
#[command(mut_arg("all", |all| all.help(ALL_HELP).help_heading(None)))]
pub struct Args {
    /// table: the plan and its times; json: the same, with every bundle; csv: the bundles
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    request: Request,
    #[command(flatten)]
    emit: EmitArgs,
    #[command(flatten)]
    mesh: MeshArgs,
    #[command(flatten)]
    times: TimesArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let Args { request, times, .. } = args;
    times.options()?;
    let slices = request.candidates()?;
    let needs_times = times.wants_schedule() || args.mesh.is_set();
    ensure!(
        !needs_times || args.emit.emit.is_none() && args.format != Format::Csv,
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
        let one_needed = needs_times || args.emit.emit.is_some();
        ensure!(!one_needed, "{} comes in the shapes {shapes}; choose one with --topology", slices[0].pod_type());
        return Ranking::new(slices, request, times)?.print(args.format);
    };
    let plan = match &inventory {
        Some(inventory) => request.reserve(slice.clone(), inventory)?,
        None => request.plan(slice.clone())?,
    };
    print(args, &plan)
}

/// Those of `slices` that the job fits in. If there are none, the error is that of a shape which the cluster has.
fn on_hand(slices: Vec<Slice>, inventory: &Inventory, request: &Request) -> Result<Vec<Slice>> {
    let present = slices.iter().find(|slice| inventory.hosts.iter().any(|host| host.is_like(slice)));
    let fallback = present.unwrap_or(&slices[0]).clone();
    let fitting: Vec<_> =
        slices.into_iter().filter(|slice| request.reserve(slice.clone(), inventory).is_ok()).collect();
    Ok(if fitting.is_empty() { vec![fallback] } else { fitting })
}

fn print(args: &Args, plan: &Plan) -> Result<()> {
    let (network, warnings) = (args.request.network(&plan.slice)?, args.request.warnings(plan));
    warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
    let wiring = wiring(plan, &network);
    let name =
        if plan.slices == 1 { plan.slice.to_string() } else { format!("{} slices of {}", plan.slices, plan.slice) };
    let topology = wiring.topology(&name).with_context(|| format!("cannot wire {name}; lower --num-slices"))?;
    if let Some(target) = args.emit.emit {
        return args.emit.print(target, plan, &network, &topology);
    }
    let report = Report { plan, network: &network, name: args.emit.name.as_deref() };
    if args.format == Format::Csv {
        return output::print_cells(report.csv_rows());
    }
    let mesh = args.mesh.plan(&wiring, &topology, &args.times)?;
    let times = args.times.measure(&topology)?;
    if args.times.takes_stdout()? {
        return Ok(());
    }
    if args.format == Format::Json {
        let mut json = report.json();
        json["warnings"] = warnings.into();
        json["collectives"] = serde_json::to_value(times.json())?;
        if let Some(mesh) = &mesh {
            json["mesh"] = serde_json::to_value(mesh.json())?;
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
