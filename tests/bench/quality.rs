//! Simulated times at default effort, against the lower bound and the best textbook algorithm.

use crate::measure;
use tacos::Algorithm;

const MESH: &str = "kind = 'mesh'\nshape = '8x8'\nbandwidth = '50 GB/s'\nlatency = '0.5 us'";
const BIG: &[&str] = &["all-gather", "all-reduce", "all-to-all"];

/// Servers as in the a100 presets.
pub fn a100_servers(count: u32) -> String {
    include_str!("../../topologies/a100-4x8.toml").replace("size = 4", &format!("size = {count}"))
}

pub fn table() -> anyhow::Result<()> {
    let cluster = a100_servers(32);
    let cases: [(&str, &str, &[&str], &str); 12] = [
        ("dgx1", "dgx1", &["all-gather", "all-reduce", "all-to-all", "broadcast"], "1GB"),
        ("a100-2x8", "a100-2x8", BIG, "1GB"),
        ("a100-4x8", "a100-4x8", BIG, "1GB"),
        ("32 A100 servers", &cluster, BIG, "1GB"),
        ("mi250-1x16", "mi250-1x16", BIG, "1GB"),
        ("dragonfly-4x5", "dragonfly-4x5", BIG, "1GB"),
        ("8x8 mesh", MESH, BIG, "1GB"),
        ("torus-8x8", "torus-8x8", BIG, "1GB"),
        ("dgx1", "dgx1", &["all-gather"], "64KB"),
        ("dgx1", "dgx1", &["all-gather"], "1MB"),
        ("a100-4x8", "a100-4x8", &["all-reduce"], "1KB"),
        ("a100-4x8", "a100-4x8", &["all-reduce"], "16MB"),
    ];
    println!(
        "| Fabric | Collective | Size | Time, us | Over the bound | Engine | Best textbook, us | Process, s | MiB |"
    );
    println!("|---|---|--:|--:|--:|---|--:|--:|--:|");
    for (name, topology, kinds, size) in cases {
        for kind in kinds {
            let flags = format!("--collective {kind} --size {size}");
            let run = measure::synth(topology, &flags, 1)?;
            let with =
                |algorithm| measure::synth(topology, &format!("{flags} --algorithm {algorithm}"), 1)?.number("time_us");
            // Some algorithms do not apply, and on hundreds of ranks some take minutes to list.
            let textbook = Algorithm::ALL
                .iter()
                .filter(|_| topology != cluster)
                .filter_map(|algorithm| with(algorithm).ok())
                .reduce(f64::min);
            let textbook = textbook.map_or(String::new(), |time| format!("{time:.2}"));
            let (time, engine) = (run.number("time_us")?, run.summary["search"]["engine"].as_str().unwrap_or_default());
            let (ratio, seconds, mib) = (time / run.number("lower_bound_us")?, run.wall.as_secs_f64(), run.peak_mib);
            println!(
                "| {name} | {kind} | {size} | {time:.2} | {ratio:.3} | {engine} | {textbook} | {seconds:.1} | {mib} |"
            );
        }
    }
    Ok(())
}
