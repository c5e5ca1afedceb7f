//! `tacos place vnpu`: the template for one request, or a placement for many.

use super::vnpu_manifest::ManifestArgs;
use super::vnpu_report::{self, Report};
use crate::cli::CheckFailed;
use crate::cli::args::{Given, inputs};
use crate::cli::output::{self, Format};
use crate::support::names::joined;
use crate::tools::place::vnpu::{
    self, Assumptions, ChipKind, Dvpp, Job, KINDS, Level, Names, Request, VnpuCluster, WantsDvpp,
};
use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};

const EXAMPLES: &str = "\
Examples:
  tacos place vnpu --cores 4 --level high
  tacos place vnpu --chip 910B3 --memory-gb 16
  tacos place vnpu jobs.toml --cluster cluster.toml --policy pack
  tacos place vnpu jobs.toml --cluster cluster.toml --emit k8s";
const ONE: &str = "One request";
const OVERRIDES: &str = "In place of MindCluster's figures";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Policy {
    /// Predict the Volcano scheduler, in order of arrival
    Volcano,
    /// The most pods, then the fewest chips, then the fewest degradations
    Pack,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Emit {
    K8s,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    given: Given,
    /// A TOML file of [[job]] tables
    #[arg(value_name = "JOBS.toml", requires = "cluster", conflicts_with_all = ["cores", "level", "dvpp", "chip", "memory_gb"])]
    jobs: Option<PathBuf>,
    /// A TOML file of [[node]] tables
    #[arg(long, value_name = "CLUSTER.toml", requires = "jobs", conflicts_with = "cores")]
    cluster: Option<PathBuf>,
    /// How to place the jobs
    #[arg(long, default_value = "volcano", ignore_case = true, conflicts_with = "cores")]
    policy: Policy,
    /// The most search steps that pack takes for each goal and chip kind
    #[arg(long, value_name = "N", default_value_t = vnpu::SEARCH_STEPS, conflicts_with = "cores")]
    search_steps: u64,
    /// Print Kubernetes Deployments instead of the report
    #[arg(long, ignore_case = true, conflicts_with = "format")]
    emit: Option<Emit>,
    /// How to report; csv has one row per pod
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    /// Refused, with the reason: vNPUs run no collectives
    #[arg(long, value_name = "NAME")]
    collective: Option<String>,
    /// AI Cores: 1, 2, 4 or a multiple of 8 on a 310P
    #[arg(long, value_name = "N", help_heading = ONE)]
    cores: Option<u32>,
    /// The NPU memory needed, which chooses the template. With --cores, more than any template has is the chip's
    #[arg(long, value_name = "GB", value_parser = clap::value_parser!(u32).range(1..=1024), help_heading = ONE)]
    memory_gb: Option<u32>,
    /// The vnpu-level label: low or high [default: low]
    #[arg(long, help_heading = ONE)]
    level: Option<String>,
    /// The vnpu-dvpp label: yes, no or null [default: null]
    #[arg(long, value_parser = WantsDvpp::named, help_heading = ONE)]
    dvpp: Option<WantsDvpp>,
    /// 310P, 910B1, 910B2, 910B2C, 910B3, 910B4, 910B4-1, A3-24, A3-20 or 910C [default: 310P]
    #[arg(long, value_name = "KIND", help_heading = ONE)]
    chip: Option<String>,
    /// AI CPUs of a whole 910B or A3 chip [default: 6]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(4..=64), help_heading = OVERRIDES)]
    ai_cpus: Option<u32>,
    /// Let vir10_4c_16g_m share a 910B4 with other users of DVPP
    #[arg(long, help_heading = OVERRIDES)]
    shared_dvpp: bool,
    #[command(flatten)]
    manifest: ManifestArgs,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(args.collective.is_none(), vnpu::NO_COLLECTIVES);
    for flag in args.given.flags::<ManifestArgs>().iter().filter(|_| args.emit.is_none()) {
        output::note(format_args!("{flag} changes nothing: it is for the Deployments of --emit k8s"));
    }
    match (&args.jobs, &args.cluster) {
        (Some(jobs), Some(cluster)) => place_many(args, jobs, cluster),
        _ => look_up(args),
    }
}

fn look_up(args: &Args) -> Result<()> {
    let level = args.level.as_deref().map_or(Some(Level::Low), Level::named).unwrap_or_else(|| {
        output::note("the scheduler takes any level but \"high\" as \"low\"");
        Level::Low
    });
    let kinds = args.chip.as_deref().map_or(Ok(vec![KINDS[0]]), ChipKind::named).context("--chip")?;
    let dvpp = args.dvpp.unwrap_or_default();
    let job = |kind: ChipKind| {
        let request = match (args.cores, args.memory_gb) {
            (Some(cores), _) => Request { cores, level, dvpp },
            (None, Some(memory_gb)) => Request::by_memory(&kind, memory_gb, level, dvpp),
            _ => bail!(
                "nothing to place; give --cores or --memory-gb for one request, or JOBS.toml and --cluster for many"
            ),
        };
        Ok(Job { name: "vnpu".into(), replicas: 1, kind, request, demand: request.demand(&kind)?, image: None })
    };
    let job = kinds.iter().find_map(|&kind| job(kind).ok()).map_or_else(|| job(kinds[0]), Ok)?;
    if kinds.len() > 1 {
        output::note(vnpu::a3_note(&job.kind));
    }
    for id in ["policy", "search_steps", "ai_cpus", "shared_dvpp"] {
        args.given.note_idle(id, "it is for placing a jobs file on a --cluster");
    }
    note_idle_labels(args, &job);
    let chip_gb = chip_memory(args, &job);
    match args.emit {
        Some(Emit::K8s) => args.manifest.emit(&[job], None, &args.given),
        None => vnpu_report::print_request(&job, chip_gb, args.format),
    }
}

fn note_idle_labels(args: &Args, Job { kind, request, demand, .. }: &Job) {
    let reason = match request.rejected_labels(kind) {
        Some(rejected) => rejected,
        None if args.emit.is_some() => return,
        None => format!("{} cores of a {} get the same without it", request.cores, kind.name),
    };
    if request.level != Level::Low && demand.fallback.is_none() {
        args.given.note_idle("level", &reason);
    }
    if request.dvpp != WantsDvpp::Null
        && demand.shape.template().is_none()
        && (args.cores.is_some() || !kind.takes_labels(request.cores))
    {
        args.given.note_idle("dvpp", &reason);
    }
}

/// `--memory-gb` beside `--cores`, if it is the whole chip's memory and says more than the template's name does.
fn chip_memory(args: &Args, Job { kind, request, demand, .. }: &Job) -> Option<u32> {
    let (gb, template) = (args.cores.and(args.memory_gb)?, demand.shape.template());
    let is_whole_chip = gb > kind.memory_gb() / 2;
    if is_whole_chip && args.emit.is_none() && (kind.is_310p() || template.is_none()) {
        return Some(gb);
    }
    let reason = match template {
        Some(template) if template.memory_gb < gb && !is_whole_chip => format!(
            "--cores chooses {}, which has only {} GB; leave --cores out, or ask for {}",
            template.name,
            template.memory_gb,
            Request::by_memory(kind, gb, request.level, request.dvpp).cores
        ),
        Some(template) => format!("--cores chooses {}", template.name),
        None => "--cores chooses whole chips".into(),
    };
    args.given.note_idle("memory_gb", &reason);
    None
}

fn place_many(args: &Args, jobs: &Path, cluster: &Path) -> Result<()> {
    let names = if args.emit.is_some() { Names::Kubernetes } else { Names::Any };
    let assumptions = Assumptions { cpus: args.ai_cpus, shared_dvpp: args.shared_dvpp };
    let (cluster, notes) = vnpu::read_cluster(&inputs::read(cluster)?, assumptions, names)?;
    notes.iter().for_each(output::note);
    let (jobs, notes) = vnpu::read_jobs(&inputs::read(jobs)?, &cluster, names)?;
    notes.iter().for_each(output::note);
    note_idle_flags(args, &cluster, &jobs);
    let assumed = assumed(&cluster);
    assumed.iter().for_each(output::note);

    let predicted = vnpu::volcano(&cluster, &jobs);
    let packed = (args.policy == Policy::Pack).then(|| vnpu::pack(&cluster, &jobs, args.search_steps));
    if packed.as_ref().is_some_and(|plan| !plan.proven_optimal) {
        output::note("this packing is not proven optimal; more --search-steps may improve or prove it");
    }
    let report = Report::new(&jobs, &predicted, packed.as_ref(), assumed);
    match args.emit {
        Some(Emit::K8s) => {
            if packed.is_some() {
                output::note("Deployments cannot choose chips, so Volcano may not reach this packing");
            }
            args.manifest.emit(&jobs, Some(&cluster), &args.given)?;
        }
        None => report.print(args.format)?,
    }
    report.failure().map_or(Ok(()), |message| Err(CheckFailed(message).into()))
}

fn note_idle_flags(args: &Args, cluster: &VnpuCluster, jobs: &[Job]) {
    if args.policy != Policy::Pack {
        args.given.note_idle("search_steps", "only --policy pack searches");
    }
    if cluster.kinds().iter().all(ChipKind::is_310p) {
        args.given.note_idle("ai_cpus", "it is for 910B and A3 chips, and the cluster has none");
    }
    let mut nodes = cluster.nodes.iter().filter(|node| node.kind.has_dvpp_templates() && !node.kind.is_310p());
    let is_wanted = jobs.iter().any(|job| !job.kind.is_310p() && job.request.dvpp == WantsDvpp::Yes);
    if !nodes.any(|node| is_wanted || node.chips.iter().any(|load| load.dvpp == Dvpp::All)) {
        args.given.note_idle("shared_dvpp", "nothing takes all the DVPP of a 910B4");
    }
}

/// Where the placement departs from what MindCluster does.
fn assumed(cluster: &VnpuCluster) -> Vec<String> {
    let (kinds, mut lines) = (cluster.kinds(), Vec::new());
    if kinds.len() > 1 {
        lines.push(format!(
            "warning: the cluster mixes chip kinds ({}). Volcano takes one template table for all of it, from an \
             arbitrary node, so it may reject the jobs of the other kinds. This plan assumes that each kind has its \
             own; give each kind a cluster to itself",
            joined(kinds.iter().map(|kind| kind.name), ", ")
        ));
    }
    for (kind, usual) in
        kinds.iter().filter_map(|kind| Some((kind, KINDS.iter().find(|usual| usual.name == kind.name)?)))
    {
        if kind.cpus != usual.cpus {
            lines.push(format!(
                "assuming {} AI CPUs on a {}, where MindCluster counts {}",
                kind.cpus, kind.name, usual.cpus
            ));
        }
        if kind.has_dvpp_templates() && !kind.exclusive_dvpp {
            lines.push(format!("assuming that dvpp yes shares the DVPP of a {}, which MindCluster forbids", kind.name));
        }
    }
    lines
}
