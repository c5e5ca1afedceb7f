//! A plan as a Kubernetes manifest for GKE. Each host runs one pod, which takes all its chips.

use super::{MEGASCALE_PORT, Plan, joined, label};
use crate::place::yaml::quote;

/// What a manifest needs beyond the plan.
pub struct Workload<'a> {
    pub name: &'a str,
    pub image: &'a str,
    /// The value of [`label::GKE_ACCELERATOR`].
    pub accelerator: &'a str,
}

/// A JobSet with one indexed Job per slice.
pub fn job_set(plan: &Plan, workload: &Workload<'_>) -> String {
    let (name, slices, hosts) = (quote(workload.name), plan.slices, plan.slice.hosts());
    // A multi-host slice is a node pool of its own, whereas one pool holds many single hosts.
    let exclusive = match hosts {
        1 => String::new(),
        _ => format!("\n  annotations:\n    alpha.jobset.sigs.k8s.io/exclusive-topology: {}", label::GKE_NODE_POOL),
    };
    let mut pod = format!("restartPolicy: Never\n{}", pod(plan, workload));
    pod += "\n    command: [\"python3\", \"-c\", \"import jax; print(jax.devices())\"]  # Put the job here.";
    if slices > 1 {
        let coordinator = quote(&format!("{0}-slice-0-0.{0}", workload.name));
        pod += &format!(
            "
    env:
      - name: MEGASCALE_COORDINATOR_ADDRESS
        value: {coordinator}
      - name: MEGASCALE_PORT
        value: \"{MEGASCALE_PORT}\"
      - name: MEGASCALE_NUM_SLICES
        value: \"{slices}\"
      - name: MEGASCALE_SLICE_ID
        valueFrom:
          fieldRef:
            fieldPath: metadata.annotations['jobset.sigs.k8s.io/job-index']"
        );
    }
    format!(
        "# Needs the JobSet controller.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: {name}{exclusive}
spec:
  replicatedJobs:
    - name: slice
      replicas: {slices}
      template:
        spec:
          completionMode: Indexed
          parallelism: {hosts}
          completions: {hosts}
          backoffLimit: 0
          template:
            spec:
{}
",
        indented(&pod, 14)
    )
}

/// A RayCluster whose worker group has one replica per slice.
pub fn ray_cluster(plan: &Plan, workload: &Workload<'_>) -> String {
    let (name, image, slices, hosts) = (quote(workload.name), quote(workload.image), plan.slices, plan.slice.hosts());
    let mut pod = pod(plan, workload);
    if plan.tpu_per_chip > 1 {
        pod +=
            &format!("\n    env:\n      - name: RAY_TPU_RESOURCE_PER_CHIP\n        value: \"{}\"", plan.tpu_per_chip);
    }
    format!(
        "# Needs the KubeRay operator and its TPU webhook. A replica is a slice of numOfHosts pods.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: {name}
spec:
  headGroupSpec:
    rayStartParams: {{}}
    template:
      spec:
        containers:
          - name: head
            image: {image}
  workerGroupSpecs:
    - groupName: tpu
      replicas: {slices}
      minReplicas: {slices}
      maxReplicas: {slices}
      numOfHosts: {hosts}
      rayStartParams: {{}}
      template:
        spec:
{}
",
        indented(&pod, 10)
    )
}

/// A pod's spec, which ends within its container.
fn pod(plan: &Plan, workload: &Workload<'_>) -> String {
    let (chips, shape) = (plan.slice.chips_per_host(), plan.slice.shape());
    format!(
        "nodeSelector:
  {}: {}
  {}: \"{shape}\"{}
containers:
  - name: worker
    image: {}
    resources:
      requests:
        google.com/tpu: {chips}
      limits:
        google.com/tpu: {chips}",
        label::GKE_ACCELERATOR,
        quote(workload.accelerator),
        label::GKE_TOPOLOGY,
        affinity(plan).unwrap_or_default(),
        quote(workload.image),
    )
}

/// Keeps the pods to the slices that an inventory of GKE nodes had free.
fn affinity(plan: &Plan) -> Option<String> {
    let key = plan.reserved.first()?.named_by;
    let known_to_gke = key != label::SLICE_NAME && plan.reserved.iter().all(|slice| slice.named_by == key);
    let names = joined(plan.reserved.iter().map(|slice| quote(&slice.name)), ", ");
    known_to_gke.then(|| {
        format!(
            "
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - key: {key}
              operator: In
              values: [{names}]"
        )
    })
}

fn indented(text: &str, spaces: usize) -> String {
    joined(text.lines().map(|line| format!("{:spaces$}{line}", "")), "\n")
}
