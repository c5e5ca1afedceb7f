//! `tacos place vnpu`: the template for one request, or a placement for many.

use super::vnpu_report::{self, Report};
use crate::cli::CheckFailed;
use crate::cli::output::{self, Format};
use anyhow::{Result, bail, ensure};
use std::path::{Path, PathBuf};
use tacos::input::Source;
use tacos::place::vnpu::{self, Assumptions, ChipKind, Cluster, Job, KINDS, Level, Names, Request, WantsDvpp, k8s};

const EXAMPLES: &str = "\
Examples:
  tacos place vnpu --cores 4 --level high
  tacos place vnpu jobs.toml --cluster cluster.toml --policy pack
  tacos place vnpu jobs.toml --cluster cluster.toml --emit k8s";
const ONE: &str = "One request";
const UNCONFIRMED: &str = "Unconfirmed figures";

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
    /// The vnpu-level label: low or high [default: low]
    #[arg(long, help_heading = ONE)]
    level: Option<String>,
    /// The vnpu-dvpp label: yes, no or null [default: null]
    #[arg(long, value_parser = WantsDvpp::named, help_heading = ONE)]
    dvpp: Option<WantsDvpp>,
    /// 310P, 910B1, 910B2, 910B2C, 910B3, 910B4, 910B4-1, A3-24 or A3-20 [default: 310P]
    #[arg(long, value_name = "KIND", value_parser = ChipKind::named, help_heading = ONE)]
    chip: Option<ChipKind>,
    /// AI CPUs of a whole 910B or A3 chip [default: 7]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(4..=64), help_heading = UNCONFIRMED)]
    ai_cpus: Option<u32>,
    /// Let vir10_4c_16g_m share a 910B4 with other users of DVPP
    #[arg(long, help_heading = UNCONFIRMED)]
    shared_dvpp: bool,
    /// The chip's memory, of which one request gets its share of the cores [default: 24 on a 310P]
    #[arg(long, value_name = "GB", value_parser = clap::value_parser!(u32).range(1..=1024), help_heading = UNCONFIRMED)]
    memory_gb: Option<u32>,
    /// The ring-controller.atlas label for 910B and A3 chips [default: ascend-910b]
    #[arg(long, value_name = "LABEL", requires = "emit", help_heading = UNCONFIRMED)]
    ring_controller: Option<String>,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(args.collective.is_none(), vnpu::NO_COLLECTIVES);
    if let Some(label) = &args.ring_controller {
        k8s::check_name(&label.to_ascii_lowercase().replace('_', "-"), k8s::LONGEST_LABEL)?;
    }
    match (&args.jobs, &args.cluster, args.cores) {
        (Some(jobs), Some(cluster), _) => place_many(args, jobs, cluster),
        (_, _, Some(cores)) => look_up(args, cores),
        _ => bail!("nothing to place; give --cores for one request, or JOBS.toml and --cluster for many"),
    }
}

fn look_up(args: &Args, cores: u32) -> Result<()> {
    let level = args.level.as_deref().map_or(Some(Level::Low), Level::named).unwrap_or_else(|| {
        output::note("the scheduler takes any level but \"high\" as \"low\"");
        Level::Low
    });
    let (kind, request) =
        (args.chip.unwrap_or(KINDS[0]), Request { cores, level, dvpp: args.dvpp.unwrap_or_default() });
    let job =
        Job { name: "vnpu".into(), replicas: 1, kind: kind.name, request, demand: request.demand(&kind)?, image: None };
    match args.emit {
        Some(Emit::K8s) => emit(args, &[job], None),
        None => vnpu_report::print_request(&job, &kind, args.memory_gb, args.format),
    }
}

fn place_many(args: &Args, jobs: &Path, cluster: &Path) -> Result<()> {
    let names = if args.emit.is_some() { Names::Kubernetes } else { Names::Any };
    let assumptions = Assumptions { cpus: args.ai_cpus, shared_dvpp: args.shared_dvpp };
    let cluster = vnpu::read_cluster(&Source::read(cluster)?, assumptions, names)?;
    let (jobs, notes) = vnpu::read_jobs(&Source::read(jobs)?, &cluster, names)?;
    notes.iter().for_each(output::note);
    let assumed = assumed(args, &cluster);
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
            emit(args, &jobs, Some(&cluster))?;
        }
        None => report.print(args.format)?,
    }
    report.failure().map_or(Ok(()), |message| Err(CheckFailed(message).into()))
}

/// The unconfirmed figures that the placement rests on.
fn assumed(args: &Args, cluster: &Cluster) -> Vec<String> {
    let mut lines = Vec::new();
    for kind in cluster.kinds().iter().filter(|kind| !kind.confirmed) {
        if args.ai_cpus.is_none() {
            lines.push(format!("unconfirmed: a {} is assumed to have {} AI CPUs; set --ai-cpus", kind.name, kind.cpus));
        }
        if kind.has_dvpp_templates() && kind.exclusive_dvpp {
            lines.push(format!(
                "unconfirmed: dvpp yes is assumed to take all DVPP of a {}; see --shared-dvpp",
                kind.name
            ));
        }
    }
    lines
}

fn emit(args: &Args, jobs: &[Job], cluster: Option<&Cluster>) -> Result<()> {
    if jobs.iter().any(|job| job.image.is_none()) {
        output::note(format_args!("fill in the image {:?}, or set `image` in a jobs file", k8s::NO_IMAGE));
    }
    if args.ring_controller.is_none() && jobs.iter().any(|job| job.kind != KINDS[0].name) {
        output::note(format_args!("unconfirmed: the label value {:?}; set --ring-controller", k8s::OTHER_CONTROLLER));
    }
    output::print_data(|out| k8s::write(jobs, cluster, args.ring_controller.as_deref(), out))
}
