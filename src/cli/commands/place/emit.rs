//! `--emit`: a plan as a file for another tool.

use crate::cli::output;
use crate::model::topology::Topology;
use crate::tools::place::kubernetes::{self, Cpu, Memory};
use crate::tools::place::tpu::gke::{self, Workload};
use crate::tools::place::tpu::{Network, TpuPlan, Version, label, ray};
use anyhow::{Context, Result, ensure};

const DEFAULT_NAME: &str = "tpu-job";

#[derive(clap::Args)]
#[command(next_help_heading = "Emit")]
pub struct EmitArgs {
    /// Print a file for another tool in place of the report
    #[arg(long, value_name = "KIND", ignore_case = true, conflicts_with = "format")]
    pub emit: Option<EmitFormat>,
    /// The name of the placement group or the Kubernetes object [default: tpu-job]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub name: Option<String>,
    /// The container image of a manifest [default: python:3.12, or rayproject/ray for kuberay]
    #[arg(long, value_name = "IMAGE", requires = "emit", value_parser = image)]
    image: Option<String>,
    /// The value of a manifest's gke-tpu-accelerator selector [default: by version]
    #[arg(long, value_name = "LABEL", requires = "emit", value_parser = kubernetes::label_value)]
    gke_accelerator: Option<String>,
    /// The shell line that each pod of a JobSet runs; for kuberay, the entry point of a RayJob
    #[arg(long, value_name = "LINE", value_parser = command)]
    command: Option<String>,
    /// The cores of each pod that holds chips, such as 24 or 500m
    #[arg(long, value_name = "CORES", allow_negative_numbers = true)]
    cpu: Option<Cpu>,
    /// The memory of each pod that holds chips, such as 200Gi or 200G
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    memory: Option<Memory>,
    /// The namespace of a manifest [default: kubectl's]
    #[arg(long, value_name = "NAME", value_parser = kubernetes::namespace)]
    namespace: Option<String>,
    /// The Kueue LocalQueue that admits a manifest
    #[arg(long, value_name = "NAME", value_parser = kubernetes::queue)]
    queue: Option<String>,
}

fn image(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "name an image, such as python:3.12");
    Ok(text.trim().to_owned())
}

fn command(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "give a shell line, such as 'python train.py'");
    Ok(text.to_owned())
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum EmitFormat {
    /// A Python script that reserves the slices with plain placement groups
    Ray,
    /// A JobSet manifest
    Gke,
    /// A RayCluster manifest or, with --command, a RayJob
    Kuberay,
    /// The wiring, as a topology file for `tacos synth`
    Topology,
}

impl EmitArgs {
    /// Whether what is printed lays Ray's bundles over the hosts.
    pub fn runs_bundles(&self) -> bool {
        matches!(self.emit, None | Some(EmitFormat::Ray))
    }

    pub fn print(&self, target: EmitFormat, plan: &TpuPlan, network: &Network, topology: &Topology) -> Result<()> {
        unpinned(target, plan).into_iter().for_each(output::note);
        let text = match target {
            EmitFormat::Ray => ray::script(plan, self.name()),
            EmitFormat::Gke => gke::job_set(plan, &self.workload(plan, "python:3.12")?).context("--name")?,
            EmitFormat::Kuberay => gke::kuberay(plan, &self.workload(plan, "rayproject/ray")?).context("--name")?,
            EmitFormat::Topology => {
                return output::print_data(|mut out| {
                    let figures = super::report::figures(plan, network);
                    figures.iter().try_for_each(|(label, text)| writeln!(out, "# {label}: {text}"))?;
                    crate::formats::topology::write_toml(topology, &mut out)
                });
            }
        };
        output::print_data(|out| out.write_all(text.as_bytes()))
    }

    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(DEFAULT_NAME)
    }

    fn workload<'a>(&'a self, plan: &TpuPlan, image: &'a str) -> Result<Workload<'a>> {
        let (name, version, single_host) = (self.name(), plan.slice.version(), plan.slice.hosts() == 1);
        let accelerator = self.gke_accelerator.as_deref().or(version.gke_label(single_host));
        let accelerator = accelerator.with_context(|| {
            format!("no GKE accelerator label is known for {version}; give one with --gke-accelerator")
        })?;
        let notes = [
            (
                self.command.is_none() && self.emit == Some(EmitFormat::Gke),
                "the pods only list JAX's devices; give the job with --command",
            ),
            (self.image.is_none(), "the manifest's image has no JAX; name yours with --image"),
            (
                version == Version::V3 && self.gke_accelerator.is_none(),
                "the GKE accelerator label of v3 is unconfirmed; --gke-accelerator overrides it",
            ),
            (version == Version::V7x && !single_host, "a multi-host tpu7x node pool needs a workload policy"),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).for_each(|(_, note)| output::note(note));
        Ok(Workload {
            name,
            namespace: self.namespace.as_deref(),
            queue: self.queue.as_deref(),
            image: self.image.as_deref().unwrap_or(image),
            command: self.command.as_deref(),
            cpu: self.cpu,
            memory: self.memory,
            accelerator,
        })
    }
}

/// Why the file is not pinned to the slices that the inventory has free, if it is not.
fn unpinned(target: EmitFormat, plan: &TpuPlan) -> Option<String> {
    plan.reserved.first()?;
    let why = match target {
        EmitFormat::Ray if (0..plan.slices).all(|slice| plan.slice_name(slice).is_some()) => return None,
        EmitFormat::Gke | EmitFormat::Kuberay if plan.gke_names().is_some() => return None,
        EmitFormat::Ray => format!(
            "Ray selects a slice by {}, which the inventory lacks, so the script takes any idle one; \
             add that label, or give --inventory the output of `ray list nodes --format json`",
            label::SLICE_NAME
        ),
        EmitFormat::Gke | EmitFormat::Kuberay => format!(
            "GKE selects a slice by {}, which the inventory lacks, so the pods take any free one; \
             add that label, or give --inventory the output of `kubectl get nodes,pods -A -o json`",
            if plan.slice.hosts() == 1 { label::HOSTNAME } else { label::GKE_NODE_POOL }
        ),
        EmitFormat::Topology => "the wiring names no hosts".to_owned(),
    };
    Some(format!("the job fits the inventory, but is not pinned to its slices: {why}"))
}
