//! Collectives of 8 GiB on large fabrics with faults or tiers, at default effort.

use crate::inputs::grid;
use crate::measure;

pub fn table() -> anyhow::Result<()> {
    let (torus, mesh) = (grid("torus", "8x8x16"), grid("mesh", "32x32"));
    let rails = "--nodes 128 --nic 400Gb/s --fabric rail";
    let leaves = "--nodes 128 --nic 400Gb/s --fabric leaf-spine --oversubscription 2";
    let cases: [(&str, &str, String, &[&str]); 7] = [
        ("8x8x16 torus, a dead link", &torus, "--fail-link 9-10".into(), &["all-gather", "all-reduce", "all-to-all"]),
        ("32x32 mesh", &mesh, String::new(), &["all-reduce"]),
        (
            "128 H100 servers on rails, a dead NIC",
            "h100-1x8",
            format!("{rails} --fail-nic 21"),
            &["all-gather", "all-reduce"],
        ),
        (
            "The same as a SuperPOD, a dead NIC",
            "h100-1x8",
            format!("{rails} --leaf-nodes 32 --fail-nic 21"),
            &["all-reduce"],
        ),
        ("The same on 2:1 leaves, a dead server", "h100-1x8", format!("{leaves} --fail-node 5"), &["all-reduce"]),
        ("The same, a dead spine", "h100-1x8", format!("{leaves} --fail-switch spine2"), &["all-gather", "all-to-all"]),
        (
            "2,048 such servers on 2:1 leaves, a dead NIC and a dead server",
            "h100-1x8",
            format!("{} --fail-nic 21 --fail-node 5", leaves.replace("128", "2048")),
            &["all-reduce"],
        ),
    ];
    println!("| Fabric | Collective | Simulated time, us | Over the bound | Engine | Process, s | MiB |");
    println!("|---|---|--:|--:|---|--:|--:|");
    for (name, topology, flags, kinds) in cases {
        for kind in kinds {
            let run = measure::synth(topology, &format!("--collective {kind} --size 8GiB {flags}"), 1)?;
            let (time, seconds, mib) = (run.number("time_us")?, run.wall.as_secs_f64(), run.peak_mib);
            let (ratio, engine) = (time / run.number("lower_bound_us")?, run.summary["search"]["engine"].as_str());
            println!("| {name} | {kind} | {time:.0} | {ratio:.3} | {} | {seconds:.1} | {mib} |", engine.unwrap_or(""));
        }
    }
    Ok(())
}
