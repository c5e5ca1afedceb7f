//! Jobs as Kubernetes Deployments for MindCluster's dynamic mode.

use super::{Cluster, Job, KINDS};
use crate::place::yaml::quote;
use std::io::{self, Write};

/// A job's name is also a label value, which is this long at most.
pub const LONGEST_LABEL: usize = 63;
/// Stands in for the image of a job that names none.
pub const NO_IMAGE: &str = "replace-with-your-image";
/// The `ring-controller.atlas` label assumed for chips other than the 310P. Unconfirmed.
pub const OTHER_CONTROLLER: &str = "ascend-910b";

const SETTINGS: &str = "\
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
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let label =
        |part: &str| part.starts_with(plain) && part.ends_with(plain) && part.chars().all(|c| plain(c) || c == '-');
    if name.len() <= longest && name.split('.').all(label) { Ok(()) } else { Err(ForbiddenName(name.into(), longest)) }
}

/// Writes one Deployment per job. In a mixed `cluster`, each is held to the nodes of its own chip kind.
pub fn write(jobs: &[Job], cluster: Option<&Cluster>, controller: Option<&str>, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{SETTINGS}")?;
    let mixed = cluster.filter(|cluster| cluster.kinds().len() > 1);
    for job in jobs {
        let controller = match controller {
            _ if job.kind == KINDS[0].name => quote("ascend-310P"),
            Some(given) => quote(given),
            None => quote(OTHER_CONTROLLER) + " # unconfirmed",
        };
        let (name, image) = (quote(&job.name), quote(job.image.as_deref().unwrap_or(NO_IMAGE)));
        let (level, dvpp) = (quote(job.request.level.name()), quote(job.request.dvpp.name()));
        let (replicas, cores) = (job.replicas, job.request.cores);
        writeln!(
            out,
            "---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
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
        vnpu-level: {level}
        vnpu-dvpp: {dvpp}
    spec:
      schedulerName: volcano
      containers:
        - name: main
          image: {image}
          resources:
            requests:
              huawei.com/npu-core: {cores}
            limits:
              huawei.com/npu-core: {cores}"
        )?;
        let hosts: Vec<_> =
            mixed.iter().flat_map(|cluster| cluster.nodes_of(job.kind)).map(|(_, node)| quote(&node.name)).collect();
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
