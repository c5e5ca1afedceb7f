//! Jobs as Kubernetes Deployments for MindCluster's dynamic mode.

use super::{Job, VnpuCluster};
use crate::tools::place::kubernetes::{Cpu, Memory, is_dns_label};
use crate::tools::place::yaml::quote;
use std::io::{self, Write};

/// A job's name is also a label value, which is this long at most.
pub const LONGEST_LABEL: usize = 63;
pub const LONGEST_NAME: usize = 253;
/// Stands in for the image of a job that names none.
pub const NO_IMAGE: &str = "replace-with-your-image";
/// The `ring-controller.atlas` label of chips other than the 310P.
const OTHER_CONTROLLER: &str = "ascend-910b";

const PREAMBLE: &str = "\
# Dynamic vNPUs need Ascend Docker Runtime and two cluster settings:
#   1. Start Ascend Device Plugin with -presetVirtualDevice=false and -volcanoType=true.
#   2. In volcano-scheduler.conf, set presetVirtualDevice to \"false\" in the arguments of init-params.
# Volcano chooses the nodes and chips itself.";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "Kubernetes forbids the name {0:?}; use up to {1} of a-z, 0-9, '-' and '.', with a letter or digit at each end"
)]
pub struct ForbiddenName(String, usize);

/// Accepts the DNS subdomains of up to `longest` characters.
pub fn check_name(name: &str, longest: usize) -> Result<(), ForbiddenName> {
    let valid = name.len() <= longest && name.split('.').all(is_dns_label);
    if valid { Ok(()) } else { Err(ForbiddenName(name.into(), longest)) }
}

/// What all the Deployments share.
#[derive(Clone, Copy, Debug)]
pub struct Manifest<'a> {
    /// For jobs that name none.
    pub image: Option<&'a str>,
    /// A line for the shell.
    pub command: Option<&'a str>,
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
    pub namespace: Option<&'a str>,
    /// A Volcano queue.
    pub queue: Option<&'a str>,
    pub fault_scheduling: &'a str,
    pub host_arch: Option<&'a str>,
    /// The `ring-controller.atlas` label of chips other than the 310P.
    pub controller: Option<&'a str>,
}

/// A further line of YAML that ends in `value`, or nothing without one.
fn line(start: &str, value: Option<impl ToString>) -> String {
    value.map(|value| format!("\n{start} {}", quote(&value.to_string()))).unwrap_or_default()
}

/// Kubernetes would expand `$(NAME)` and `$$` before the shell sees them.
fn unexpanded(command: &str) -> String {
    let is_special = |at: usize| command[at..].starts_with("$(") || command[at..].starts_with("$$");
    command.char_indices().flat_map(|(at, c)| is_special(at).then_some('$').into_iter().chain([c])).collect()
}

/// Writes one Deployment per job. In a mixed `cluster`, each is held to the nodes of its own chip kind.
pub fn write(
    jobs: &[Job],
    cluster: Option<&VnpuCluster>,
    settings: &Manifest<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out, "{PREAMBLE}")?;
    let mixed = cluster.filter(|cluster| cluster.kinds().len() > 1);
    let (namespace, on_fault) = (line("  namespace:", settings.namespace), quote(settings.fault_scheduling));
    let queue = line("      annotations:\n        scheduling.volcano.sh/queue-name:", settings.queue);
    let selector = line("      nodeSelector:\n        host-arch:", settings.host_arch);
    let command =
        line("          command:\n            - sh\n            - -c\n            -", settings.command.map(unexpanded));
    let host = line("              cpu:", settings.cpu) + &line("              memory:", settings.memory);
    for job in jobs {
        let controller =
            quote(if job.kind.is_310p() { "ascend-310P" } else { settings.controller.unwrap_or(OTHER_CONTROLLER) });
        let (name, image) = (quote(&job.name), quote(job.image.as_deref().or(settings.image).unwrap_or(NO_IMAGE)));
        let (replicas, cores) = (job.replicas, job.request.cores);
        let labelled = Some(job.request).filter(|_| job.kind.takes_labels(cores));
        let level = line("        vnpu-level:", labelled.map(|request| request.level.name()));
        let dvpp = line("        vnpu-dvpp:", labelled.map(|request| request.dvpp.name()));
        writeln!(
            out,
            "---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}{namespace}
spec:
  replicas: {replicas}
  selector:
    matchLabels:
      app: {name}
  template:
    metadata:
      labels:
        app: {name}
        ring-controller.atlas: {controller}
        fault-scheduling: {on_fault}{level}{dvpp}{queue}
    spec:
      schedulerName: volcano{selector}
      containers:
        - name: main
          image: {image}{command}
          resources:
            requests:
              huawei.com/npu-core: {cores}{host}
            limits:
              huawei.com/npu-core: {cores}{host}"
        )?;
        let hosts: Vec<_> = mixed
            .iter()
            .flat_map(|cluster| cluster.nodes_of(job.kind.name))
            .map(|(_, node)| quote(&node.name))
            .collect();
        if !hosts.is_empty() {
            writeln!(
                out,
                "      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: kubernetes.io/hostname
                    operator: In
                    values: [{}]",
                hosts.join(", ")
            )?;
        }
    }
    Ok(())
}
