//! A plan as a Kubernetes manifest for GKE. Each host runs one pod, which takes all its chips.

use super::{GKE_RESOURCE, MEGASCALE_PORT, TpuPlan, label};
use crate::support::names::joined;
use crate::tools::place::kubernetes::{Cpu, LONGEST_NAME, ManifestError, Memory, check_name};
use crate::tools::place::yaml::quote;

/// KubeRay's `MaxRayClusterNameLength` and `MaxRayJobNameLength`.
const LONGEST_RAY_CLUSTER: usize = 53;
const LONGEST_RAY_JOB: usize = 47;

/// Ray's head runs no bundle, so it does not grow with the workers.
const HEAD_CPU: &str = "2";
const HEAD_MEMORY: &str = "8Gi";

/// What a manifest needs beyond the plan.
pub struct Workload<'a> {
    pub name: &'a str,
    pub namespace: Option<&'a str>,
    /// A LocalQueue of Kueue.
    pub queue: Option<&'a str>,
    pub image: &'a str,
    /// A line for the shell.
    pub command: Option<&'a str>,
    /// Of each pod that holds chips, as is `memory`.
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
    /// The value of [`label::GKE_ACCELERATOR`].
    pub accelerator: &'a str,
}

/// A JobSet with one indexed Job per slice.
pub fn job_set(plan: &TpuPlan, workload: &Workload<'_>) -> Result<String, ManifestError> {
    let (slices, hosts) = (plan.slices, plan.slice.hosts());
    let suffix = format!("-slice-{}-{}-xxxxx", slices - 1, hosts - 1);
    let why = format!("its last pod's name adds {suffix} and may have {LONGEST_NAME}");
    check_name("JobSet", workload.name, LONGEST_NAME - suffix.len(), &why)?;
    let mut metadata = metadata(workload);
    // A multi-host slice is a node pool of its own, whereas one pool holds many single hosts.
    if hosts > 1 {
        metadata +=
            &format!("\n  annotations:\n    alpha.jobset.sigs.k8s.io/exclusive-topology: {}", label::GKE_NODE_POOL);
    }
    let command = match workload.command {
        // Kubernetes turns $$ into $.
        Some(line) => format!("[\"bash\", \"-c\", {}]", quote(&line.replace("$$", "$$$$"))),
        None => "[\"python3\", \"-c\", \"import jax; print(jax.devices())\"]".to_owned(),
    };
    let mut pod = format!("restartPolicy: Never\n{}\n    command: {command}", pod(plan, workload));
    if slices > 1 {
        pod += &env([
            ("MEGASCALE_COORDINATOR_ADDRESS", format!("{0}-slice-0-0.{0}", workload.name)),
            ("MEGASCALE_PORT", MEGASCALE_PORT.to_string()),
            ("MEGASCALE_NUM_SLICES", slices.to_string()),
        ]);
        pod += "
      - name: MEGASCALE_SLICE_ID
        valueFrom:
          fieldRef:
            fieldPath: metadata.annotations['jobset.sigs.k8s.io/job-index']";
    }
    Ok(format!(
        "# Needs the JobSet controller.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
{metadata}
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
    ))
}

/// A RayCluster or, to run a command, a RayJob that brings its own cluster.
pub fn kuberay(plan: &TpuPlan, workload: &Workload<'_>) -> Result<String, ManifestError> {
    let cluster = ray_cluster(plan, workload);
    let (kind, longest, spec) = match workload.command {
        None => ("RayCluster", LONGEST_RAY_CLUSTER, cluster),
        // In the default mode a submitter's shell would split the line at `&&`. Kueue demands the shutdown.
        Some(line) => {
            let job = "submissionMode: HTTPMode\nshutdownAfterJobFinishes: true\nrayClusterSpec:";
            ("RayJob", LONGEST_RAY_JOB, format!("entrypoint: {}\n{job}\n{}", quote(line), indented(&cluster, 2)))
        }
    };
    check_name(kind, workload.name, longest, "KubeRay makes longer names from it")?;
    Ok(format!(
        "# Needs the KubeRay operator and its TPU webhook. A replica is a slice of numOfHosts pods.
apiVersion: ray.io/v1
kind: {kind}
{}
spec:
{}
",
        metadata(workload),
        indented(&spec, 2)
    ))
}

/// A cluster's spec, whose worker group has one replica per slice.
fn ray_cluster(plan: &TpuPlan, workload: &Workload<'_>) -> String {
    let (image, slices, hosts) = (quote(workload.image), plan.slices, plan.slice.hosts());
    let per_chip = (plan.tpu_per_chip > 1).then(|| ("RAY_TPU_RESOURCE_PER_CHIP", plan.tpu_per_chip.to_string()));
    // If this variable is set, the webhook adds the other MEGASCALE variables.
    let megascale = (slices > 1).then(|| ("MEGASCALE_NUM_SLICES", slices.to_string()));
    // Left alone, KubeRay tells Ray the pod's limit, which counts chips. The value passes through a shell.
    let start = match plan.tpu_per_chip {
        1 => " {}".to_owned(),
        _ => format!("\n      resources: {}", quote(&format!("'{{\"TPU\": {}}}'", plan.tpu_per_host()))),
    };
    // A quota on CPU or memory admits only pods that state theirs, so the head states them if the workers do.
    let head_size = resources([
        workload.cpu.map(|_| ("cpu", quote(HEAD_CPU))),
        workload.memory.map(|_| ("memory", quote(HEAD_MEMORY))),
    ]);
    let head = format!("containers:\n  - name: head\n    image: {image}{head_size}{}", env(per_chip.clone()));
    let worker = pod(plan, workload) + &env(per_chip.into_iter().chain(megascale));
    format!(
        "headGroupSpec:
  rayStartParams: {{}}
  template:
    spec:
{}
workerGroupSpecs:
  - groupName: tpu
    replicas: {slices}
    minReplicas: {slices}
    maxReplicas: {slices}
    numOfHosts: {hosts}
    rayStartParams:{start}
    template:
      spec:
{}",
        indented(&head, 6),
        indented(&worker, 8)
    )
}

fn metadata(workload: &Workload<'_>) -> String {
    let lines = [
        Some(format!("metadata:\n  name: {}", quote(workload.name))),
        workload.namespace.map(|namespace| format!("  namespace: {}", quote(namespace))),
        workload.queue.map(|queue| format!("  labels:\n    kueue.x-k8s.io/queue-name: {}", quote(queue))),
    ];
    joined(lines.into_iter().flatten(), "\n")
}

/// The spec of a pod that holds chips. The container comes last, so that the caller can add keys to it.
fn pod(plan: &TpuPlan, workload: &Workload<'_>) -> String {
    // Slices talk over the hosts' own network, where a pod resolves the cluster's names only under this policy.
    let network = if plan.slices > 1 { "hostNetwork: true\ndnsPolicy: ClusterFirstWithHostNet\n" } else { "" };
    let resources = resources([
        Some((GKE_RESOURCE, plan.slice.chips_per_host().to_string())),
        workload.cpu.map(|cpu| ("cpu", quote(&cpu.to_string()))),
        workload.memory.map(|memory| ("memory", quote(&memory.to_string()))),
    ]);
    format!(
        "{network}nodeSelector:
  {}: {}
  {}: \"{}\"{}
tolerations:
  - key: {GKE_RESOURCE}
    operator: Exists
containers:
  - name: worker
    image: {}{resources}",
        label::GKE_ACCELERATOR,
        quote(workload.accelerator),
        label::GKE_TOPOLOGY,
        plan.slice.shape(),
        affinity(plan).unwrap_or_default(),
        quote(workload.image),
    )
}

/// A container's requests, which are also its limits.
fn resources(amounts: impl IntoIterator<Item = Option<(&'static str, String)>>) -> String {
    match joined(amounts.into_iter().flatten().map(|(name, amount)| format!("\n        {name}: {amount}")), "") {
        none if none.is_empty() => none,
        amounts => format!("\n    resources:\n      requests:{amounts}\n      limits:{amounts}"),
    }
}

/// A container's variables.
fn env(variables: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let entry = |(name, value): (_, String)| format!("\n      - name: {name}\n        value: {}", quote(&value));
    match joined(variables.into_iter().map(entry), "") {
        none if none.is_empty() => none,
        entries => format!("\n    env:{entries}"),
    }
}

/// Keeps the pods to the slices that an inventory had free.
fn affinity(plan: &TpuPlan) -> Option<String> {
    let (key, names) = plan.gke_names()?;
    Some(format!(
        "
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - key: {key}
              operator: In
              values: [{}]",
        joined(names.into_iter().map(quote), ", ")
    ))
}

fn indented(text: &str, spaces: usize) -> String {
    joined(text.lines().map(|line| format!("{:spaces$}{line}", "")), "\n")
}
