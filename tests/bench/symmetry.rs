//! Collectives of 8 GiB on whole tori and clusters, at default effort.

use crate::measure;

const TORUS: &str = "kind = 'torus'\nshape = '16x16x24'\nbandwidth = '90 GB/s'\nlatency = '1 us'";

pub fn table() -> anyhow::Result<()> {
    let cluster = include_str!("../../topologies/a100-4x8.toml").replace("size = 4", "size = 128");
    let leaves = "--nic 400Gb/s --fabric leaf-spine --nodes";
    let cases: [(&str, &str, String, &[&str]); 5] = [
        ("16x16x24 torus", TORUS, String::new(), &["all-reduce", "all-gather"]),
        ("128 A100 servers, one switch", &cluster, String::new(), &["all-reduce", "all-to-all"]),
        ("128 H100 servers, leaf-spine", "h100-1x8", format!("{leaves} 128"), &["all-reduce", "all-to-all"]),
        ("1,024 H100 servers, leaf-spine", "h100-1x8", format!("{leaves} 1024"), &["all-reduce"]),
        ("128 DGX-1, 4 NICs each", "dgx1", "--nic 100Gb/s --nics 4 --nodes 128".to_owned(), &["all-reduce"]),
    ];
    println!("| Fabric | NPUs | Collective | Simulated time, us | Over the bound | Process, s | MiB |");
    println!("|---|--:|---|--:|--:|--:|--:|");
    for (name, topology, flags, kinds) in cases {
        for kind in kinds {
            let run = measure::synth(topology, &format!("--collective {kind} --size 8GiB {flags}"), 3)?;
            let (npus, time, seconds) = (run.number("npus")?, run.number("time_us")?, run.wall.as_secs_f64());
            let (ratio, mib) = (time / run.number("lower_bound_us")?, run.peak_mib);
            println!("| {name} | {npus} | {kind} | {time:.0} | {ratio:.3} | {seconds:.2} | {mib} |");
        }
    }
    Ok(())
}
