//! A prediction of MindCluster's Volcano plugin.

use super::{Allocation, Assignment, Job, VnpuCluster, VnpuPlan};
use std::collections::{BTreeMap, BTreeSet};

/// Places pods in order of arrival, each on the node with the fewest idle cores that has room.
///
/// Like the plugin, this prefers any node on which the pod need not degrade. The plugin breaks ties
/// by the order of a Go map; here the first node and the lowest chip win.
pub fn volcano(cluster: &VnpuCluster, jobs: &[Job]) -> VnpuPlan {
    let mut plan = VnpuPlan::all_pending(cluster, jobs);
    for kind in cluster.kinds() {
        let shapes: BTreeSet<_> =
            jobs.iter().filter(|job| job.kind.name == kind.name).flat_map(|job| job.demand.shapes()).collect();
        // For each shape, the idle cores and index of the nodes that have room for it.
        let mut open = BTreeMap::<Allocation, BTreeSet<(u32, usize)>>::new();
        for (index, node) in cluster.nodes_of(kind.name) {
            let possible = shapes.iter().take_while(|&&shape| shape <= Allocation::Whole(node.chips.len() as u32));
            for &shape in possible.filter(|&&shape| node.fits(shape)) {
                open.entry(shape).or_default().insert((node.idle_cores(), index));
            }
        }
        for pod in plan.pods.iter_mut().filter(|pod| jobs[pod.job].kind.name == kind.name) {
            let demand = jobs[pod.job].demand;
            let best = demand.shapes().find_map(|shape| Some((shape, *open.get(&shape)?.first()?)));
            let Some((shape, (idle, index))) = best else { continue };
            let node = &mut plan.after.nodes[index];
            pod.assignment =
                node.take(shape).map(|chips| Assignment { node: index, chips, shape, degraded: shape != demand.shape });
            for (&shape, nodes) in &mut open {
                if nodes.remove(&(idle, index)) && node.fits(shape) {
                    nodes.insert((node.idle_cores(), index));
                }
            }
        }
    }
    plan
}
