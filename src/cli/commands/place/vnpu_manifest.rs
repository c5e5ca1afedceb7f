//! The flags of `tacos place vnpu --emit k8s`.

use crate::cli::args::Given;
use crate::cli::output;
use crate::tools::place::kubernetes::{self, Cpu, Memory};
use crate::tools::place::vnpu::k8s::{self, Manifest};
use crate::tools::place::vnpu::{Job, VnpuCluster};
use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;

#[derive(clap::Args)]
#[command(next_help_heading = "Deployments")]
pub struct ManifestArgs {
    /// The container image of jobs that name none
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// A shell command to run in place of the image's own
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    command: Option<String>,
    /// The host CPUs of each pod, such as 4 or 500m
    #[arg(long, value_name = "CPUS", allow_hyphen_values = true)]
    cpu: Option<Cpu>,
    /// The host memory of each pod, such as 16Gi
    #[arg(long, value_name = "BYTES", allow_hyphen_values = true)]
    memory: Option<Memory>,
    /// The Kubernetes namespace
    #[arg(long, value_name = "NAME", value_parser = kubernetes::namespace)]
    namespace: Option<String>,
    /// The Volcano queue
    #[arg(long, value_name = "NAME", value_parser = kubernetes::queue)]
    queue: Option<String>,
    /// The fault-scheduling label: how a pod on a faulty chip is rescheduled
    #[arg(long, value_name = "MODE", default_value = "grace", value_parser = ["grace", "force", "off"], ignore_case = true)]
    fault_scheduling: String,
    /// Run only on hosts with this host-arch label: huawei-arm or huawei-x86
    #[arg(long, value_name = "ARCH", value_parser = host_arch)]
    host_arch: Option<&'static str>,
    /// The ring-controller.atlas label for 910B and A3 chips [default: ascend-910b]
    #[arg(long, value_name = "LABEL", requires = "emit", value_parser = kubernetes::label_value)]
    ring_controller: Option<String>,
}

impl ManifestArgs {
    pub fn emit(&self, jobs: &[Job], cluster: Option<&VnpuCluster>, given: &Given) -> Result<()> {
        if jobs.iter().all(|job| job.kind.is_310p()) {
            given.note_idle("ring_controller", "it is for 910B and A3 chips, and no job uses those");
        }
        if jobs.iter().all(|job| job.image.is_some()) {
            given.note_idle("image", "the jobs file gives every job an image");
        } else if self.image.is_none() {
            output::note(format_args!("fill in the image {:?}, or give --image", k8s::NO_IMAGE));
        }
        let settings = Manifest {
            image: self.image.as_deref(),
            command: self.command.as_deref(),
            cpu: self.cpu,
            memory: self.memory,
            namespace: self.namespace.as_deref(),
            queue: self.queue.as_deref(),
            fault_scheduling: &self.fault_scheduling.to_lowercase(),
            host_arch: self.host_arch,
            controller: self.ring_controller.as_deref(),
        };
        output::print_data(|out| k8s::write(jobs, cluster, &settings, out))
    }
}

fn host_arch(text: &str) -> Result<&'static str, &'static str> {
    match text.trim().to_lowercase().trim_start_matches("huawei-") {
        "arm" | "arm64" | "aarch64" => Ok("huawei-arm"),
        "x86" | "x86_64" | "amd64" => Ok("huawei-x86"),
        _ => Err("write huawei-arm or huawei-x86"),
    }
}
