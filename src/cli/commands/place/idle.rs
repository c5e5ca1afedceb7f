//! Which flags of `tacos place` change nothing in what it prints.

use super::emit::EmitFormat;
use super::report::SCREEN_ROWS;
use super::tpu::Args;
use crate::cli::output::Format;
use crate::tools::place::tpu::TpuPlan;

const LINKS: [&str; 6] = ["twisted", "wraparound", "bandwidth", "latency", "dcn_bandwidth", "dcn_latency"];
const FAULTS: [&str; 6] = ["fail_link", "fail_npu", "fail_switch", "fail_node", "fail_nic", "slow_link"];
const TIMES: [&str; 6] = ["collective", "size", "chunks", "seed", "effort", "threads"];
const MANIFEST: [&str; 7] = ["image", "gke_accelerator", "command", "cpu", "memory", "namespace", "queue"];

/// Notes each typed flag that changes nothing. There is no `plan` where several shapes are ranked.
pub fn note_flags(args: &Args, plan: Option<&TpuPlan>) -> anyhow::Result<()> {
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
