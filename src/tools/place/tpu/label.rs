//! The labels of a TPU node in Ray and in GKE.

pub const ACCELERATOR_TYPE: &str = "ray.io/accelerator-type";
pub const POD_TYPE: &str = "ray.io/tpu-pod-type";
pub const TOPOLOGY: &str = "ray.io/tpu-topology";
pub const SLICE_NAME: &str = "ray.io/tpu-slice-name";
pub const WORKER_ID: &str = "ray.io/tpu-worker-id";
pub const GKE_ACCELERATOR: &str = "cloud.google.com/gke-tpu-accelerator";
pub const GKE_TOPOLOGY: &str = "cloud.google.com/gke-tpu-topology";
pub const GKE_NODE_POOL: &str = "cloud.google.com/gke-nodepool";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
