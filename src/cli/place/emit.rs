//! `--emit`: a plan as a file for another tool.

use crate::cli::output;
use anyhow::{Context, Result};
use tacos::place::tpu::gke::{self, Workload};
use tacos::place::tpu::{Network, Plan, Version, ray};
use tacos::topology::{self, Topology};

const DEFAULT_NAME: &str = "tpu-job";

#[derive(clap::Args)]
#[command(next_help_heading = "Emit")]
pub struct EmitArgs {
    /// Print a file for another tool in place of the report
    #[arg(long, value_name = "KIND", ignore_case = true, conflicts_with = "format")]
    pub emit: Option<Target>,
    /// The name of the placement group or the Kubernetes object [default: tpu-job]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub name: Option<String>,
    /// The container image of a manifest [default: python:3.12, or rayproject/ray for kuberay]
    #[arg(long, value_name = "IMAGE", requires = "emit")]
    image: Option<String>,
    /// The value of a manifest's gke-tpu-accelerator selector [default: by version]
    #[arg(long, value_name = "LABEL", requires = "emit")]
    gke_accelerator: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Target {
    /// A Python script that reserves the slices with plain placement groups
    Ray,
    /// A JobSet manifest
    Gke,
    /// A RayCluster manifest
    Kuberay,
    /// The wiring, as a topology file for `tacos synth`
    Topology,
}

impl EmitArgs {
    pub fn print(&self, target: Target, plan: &Plan, network: &Network, topology: &Topology) -> Result<()> {
        let text = match target {
            Target::Ray => ray::script(plan, self.name()),
            Target::Gke => gke::job_set(plan, &self.workload(plan, "python:3.12")?),
            Target::Kuberay => gke::ray_cluster(plan, &self.workload(plan, "rayproject/ray")?),
            Target::Topology => {
                return output::print_data(|mut out| {
                    let figures = super::report::figures(plan, network);
                    figures.iter().try_for_each(|(label, text)| writeln!(out, "# {label}: {text}"))?;
                    topology::write_toml(topology, &mut out)
                });
            }
        };
        output::print_data(|out| out.write_all(text.as_bytes()))
    }

    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(DEFAULT_NAME)
    }

    fn workload<'a>(&'a self, plan: &Plan, image: &'a str) -> Result<Workload<'a>> {
        let (name, version, single_host) = (self.name(), plan.slice.version(), plan.slice.hosts() == 1);
        let accelerator = self.gke_accelerator.as_deref().or(version.gke_label(single_host));
        let accelerator = accelerator.with_context(|| {
            format!("no GKE accelerator label is known for {version}; give one with --gke-accelerator")
        })?;
        let plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let notes = [
            (
                !plain || name.len() > 63 || name.starts_with('-') || name.ends_with('-'),
                "Kubernetes will refuse this --name; it takes up to 63 lower-case letters, digits and inner hyphens",
            ),
            (self.image.is_none(), "the manifest's image has no JAX; name yours with --image"),
            (
                version == Version::V3 && self.gke_accelerator.is_none(),
                "the GKE accelerator label of v3 is unconfirmed; --gke-accelerator overrides it",
            ),
            (version == Version::V7x && !single_host, "a multi-host tpu7x node pool needs a workload policy"),
            (plan.bundles_per_host > 1, "a pod takes all the chips of its host, whatever a bundle holds"),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).for_each(|(_, note)| output::note(note));
        Ok(Workload { name, image: self.image.as_deref().unwrap_or(image), accelerator })
    }
}
