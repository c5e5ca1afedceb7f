//! The labels by which topograph and the clouds say where a node is.

use super::node::Object;

/// Each gives the switches above a node, from its leaf upwards.
pub const FAMILIES: [fn(&Object) -> Vec<String>; 4] = [
    |node| (0..).map_while(|tier| node.label(&format!("fabric.topograph.run/tier-{tier}"))).collect(),
    |node| values(node, "network.topology.nvidia.com/", &["leaf", "spine", "core"]),
    // GKE's third level, `host`, is the machine under a VM, and no switch.
    |node| values(node, "cloud.google.com/gce-topology-", &["subblock", "block"]),
    // EKS counts from the top.
    |node| values(node, "topology.k8s.aws/network-node-layer-", &["4", "3", "2", "1"]),
];

/// Each names a node's NVLink domain.
pub const DOMAINS: [&str; 4] = [
    "nvidia.com/gpu.clique",
    "accelerator.topograph.run/domain",
    "network.topology.nvidia.com/accelerator",
    "topology.k8s.aws/ultraserver-id",
];

/// One label of each family, for errors.
pub const EXAMPLES: &str = "fabric.topograph.run/tier-0, network.topology.nvidia.com/leaf, \
    cloud.google.com/gce-topology-block, topology.k8s.aws/network-node-layer-1 or nvidia.com/gpu.clique";

fn values(node: &Object, prefix: &str, levels: &[&str]) -> Vec<String> {
    levels.iter().filter_map(|level| node.label(&format!("{prefix}{level}"))).collect()
}
