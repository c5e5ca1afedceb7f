//! How long a prediction takes: the whole command at 16,384 GPUs, and one call of the library at 64 hosts.

use crate::measure;
use std::time::Instant;
use tacos::{Bytes, Cluster, ClusterOptions, Collective, FabricKind, Kind, NodeId};

const CALLS: u32 = 500;

pub fn table() -> anyhow::Result<()> {
    println!("| `tacos predict dgx-h100 --nodes 2048`, 24 sizes | Process, ms | MiB |\n|---|--:|--:|");
    for job in [
        "all-reduce",
        "all-to-all",
        "all-reduce --fail-nic 3",
        "all-to-all --fabric leaf-spine --pod-nodes 256 --core-oversubscription 7",
        "all-reduce --fabric leaf-spine --routing ecmp --fail-nic 3",
    ] {
        let run = measure::tacos(&format!("predict dgx-h100 {job} --nodes 2048"), &[], 5)?;
        println!("| `{job}` | {} | {} |", run.wall.as_millis(), run.peak_mib);
    }
    println!("\n| `Predictor::time`, 64 scattered hosts | Of 64 hosts, ms | Of 2,048, ms |\n|---|--:|--:|");
    for kind in [Kind::AllReduce, Kind::AllGather, Kind::AllToAll] {
        println!("| {kind} | {:.2} | {:.2} |", millis(kind, 64)?, millis(kind, 2048)?);
    }
    Ok(())
}

/// The mean over calls that each take other hosts, or another order of them, as a placement would.
fn millis(kind: Kind, hosts: u32) -> anyhow::Result<f64> {
    let mut options = ClusterOptions::default();
    (options.nodes, options.fabric, options.oversubscription) = (Some(hosts), Some(FabricKind::LeafSpine), Some(4.0));
    let cluster = Cluster::open("dgx-h100", &options, &mut Vec::new())?;
    let (predictor, mut job, began) = (cluster.predictor(), Collective::new(kind, Bytes(1 << 30)), Instant::now());
    for call in 0..CALLS {
        let chosen = (0..64).map(|at| (call + at * (2 * call + 1)) % hosts);
        job.groups = vec![chosen.flat_map(|host| 8 * host..8 * host + 8).map(NodeId).collect()];
        std::hint::black_box(predictor.time(&job)?);
    }
    Ok(began.elapsed().as_secs_f64() * 1e3 / f64::from(CALLS))
}
