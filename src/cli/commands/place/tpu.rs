//! `tacos place` for TPU slices.

use super::emit::{EmitArgs, EmitFormat};
use super::mesh::MeshArgs;
use super::ranking::Ranking;
use super::report::{Report, SCREEN_ROWS};
use super::request::SliceArgs;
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

const LINKS: [&str; 6] = ["twisted", "wraparound", "bandwidth", "latency", "dcn_bandwidth", "dcn_latency"];
const FAULTS: [&str; 6] = ["fail_link", "fail_npu", "fail_switch", "fail_node", "fail_nic", "slow_link"];
const TIMES: [&str; 6] = ["collective", "size", "chunks", "seed", "effort", "threads"];
const MANIFEST: [&str; 7] = ["image", "gke_accelerator", "command", "cpu", "memory", "namespace", "queue"];

#[derive(clap::Args)]
#[group(id = "TpuArgs")]
#[command(mut_arg("all", |all| all.help(ALL_HELP).help_heading(None)))]
#[command(mut_arg("fail_node", |node| node.help(NODE_HELP)))]
#[command(mut_arg("effort", |effort| effort.help(EFFORT_HELP)))]
pub struct Args {
    #[command(flatten)]
    given: Given,
    /// table: the plan and its times; json: the same, with every bundle; csv: the bundles
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    request: SliceArgs,
    #[command(flatten)]
    emit: EmitArgs,
    #[command(flatten)]
    mesh: MeshArgs,
    #[command(flatten)]
    times: TimesArgs,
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
        note_idle_flags(args, None)?;
        return Ranking::new(slices, request, times, args.mesh.read()?.as_ref())?.print(args.format);
    };
    let plan = match &inventory {
        Some(inventory) => request.reserve(slice.clone(), inventory)?,
        None => request.plan(slice.clone())?,
    };
    note_idle_flags(args, Some(&plan))?;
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
    let wiring = plan.wiring(&network);
    let name =
        if plan.slices == 1 { plan.slice.to_string() } else { format!("{} slices of {}", plan.slices, plan.slice) };
    let topology = plan.topology(&wiring, &name).with_context(|| format!("cannot wire {name}; lower --num-slices"))?;
    let topology = args.faults.apply(topology)?;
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

/// Notes each typed flag that changes nothing. There is no `plan` where several shapes are ranked.
fn note_idle_flags(args: &Args, plan: Option<&TpuPlan>) -> Result<()> {
    let (target, times) = (args.emit.emit, &args.times);
    let (manifest, wiring) =
        (matches!(target, Some(EmitFormat::Gke | EmitFormat::Kuberay)), target == Some(EmitFormat::Topology));
    let (ranking, piped, json) = (plan.is_none(), times.takes_stdout()?, args.format == Format::Json);
    let csv = args.format == Format::Csv && !ranking;
    // An inventory is still held against the size of the hosts.
    let unchecked = args.request.inventory.is_none();
    let refused = target.is_none() && plan.is_some_and(|plan| !plan.slice.ray_accepts());
    let short = plan.is_some_and(|plan| plan.bundle_count() as usize <= SCREEN_ROWS) && !times.lists_transfers();
    let one_chip = plan.is_some_and(|plan| plan.slice.chips() == 1);
    let pairs = plan.is_some_and(|plan| plan.slice.shape().axes().iter().all(|&length| length <= 2));
    let hostless = ["name", "resources_per_bundle", "all"];
    let schedule_only = "-o - prints the schedule file in place of the report";
    let rules: &[(bool, &[&str], &str)] = &[
        (!manifest, &MANIFEST, "it fills in the manifest of --emit gke or --emit kuberay"),
        (manifest, &LINKS, "a manifest selects nodes, and their wiring is set when the node pool is made"),
        (manifest, &["resources_per_bundle"], "a pod takes all the chips of its host; --cpu and --memory size it"),
        (target == Some(EmitFormat::Gke) && unchecked, &["tpu_resource_per_chip"], "a JobSet runs without Ray"),
        (target == Some(EmitFormat::Ray), &LINKS, "Ray selects hosts, and knows nothing of their wiring"),
        (target.is_some() && !wiring || csv, &FAULTS, "faults change the wiring and the times, and not the hosts"),
        (target.is_some(), &TIMES, "--emit times no collective"),
        (target.is_some(), &["all"], "--emit prints the whole file"),
        (wiring, &hostless, "the wiring holds only chips and links"),
        (wiring && unchecked, &["chips_per_vm", "tpu_resource_per_chip"], "the wiring holds only chips and links"),
        (csv, &[&LINKS[..], &TIMES, &["name"]].concat(), "CSV lists only the bundles"),
        (ranking, &hostless, "several shapes are ranked; choose one with --topology"),
        (ranking && unchecked, &["tpu_resource_per_chip"], "several shapes are ranked; choose one with --topology"),
        (piped, &[&hostless[..], &["format", "mesh", "inside_slice", "across_slices"]].concat(), schedule_only),
        (piped && unchecked, &["chips_per_vm", "tpu_resource_per_chip"], schedule_only),
        (csv || json, &["all"], "JSON and CSV always list every bundle"),
        (json && times.asks_for_schedule(), &["npu", "chunk"], "JSON lists no transfers"),
        (short, &["all"], "every bundle is listed already; --schedule lists transfers"),
        (refused, &["name"], "SlicePlacementGroup refuses this shape; --emit takes a name"),
        (!times.expands(), &["max_moves"], "it limits -o, and --schedule with --all"),
        (plan.is_some_and(|plan| plan.slices == 1), &["inside_slice"], "there is one slice"),
        (one_chip, &["bandwidth", "latency"], "a slice of one chip has no links"),
        (pairs, &["wraparound"], "an axis of one or two chips gains no link by wrapping"),
    ];
    let mut noted = Vec::new();
    for (_, ids, reason) in rules.iter().filter(|(applies, ..)| *applies) {
        ids.iter().filter(|id| !noted.contains(*id)).for_each(|id| args.given.note_idle(id, reason));
        noted.extend_from_slice(ids);
    }
    Ok(())
}
