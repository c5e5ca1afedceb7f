//! Collectives of 1 GiB with one chunk per NPU, on large grids.

use crate::measure;
use anyhow::Context;

/// The kind and the shape, the links into the worst-placed NPU, the collective, and how often to run it.
type Case = (&'static str, &'static str, f64, &'static str, usize);

pub fn table() -> anyhow::Result<()> {
    rows(&[
        ("torus", "8x8x8", 6.0, "all-gather", 21),
        ("mesh", "24x24", 2.0, "all-gather", 21),
        ("mesh", "32x32", 2.0, "all-gather", 21),
        ("mesh", "64x64", 2.0, "all-gather", 5),
        ("mesh", "100x100", 2.0, "all-gather", 1),
        ("mesh", "64x64", 2.0, "reduce-scatter", 1),
        ("mesh", "64x64", 2.0, "all-reduce", 1),
    ])
}

/// It takes minutes, so it has a name of its own.
pub fn largest() -> anyhow::Result<()> {
    rows(&[("mesh", "200x200", 2.0, "all-gather", 1)])
}

fn rows(cases: &[Case]) -> anyhow::Result<()> {
    println!(
        "| Fabric | Collective | Transfers | Simulated time, us | Over the round bound | Process, ms | Per move, ns | MiB |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    for &(kind, shape, links, collective, runs) in cases {
        let topology = format!("kind = {kind:?}\nshape = {shape:?}\nbandwidth = \"50 GiB/s\"\nlatency = \"0.5 us\"");
        let run = measure::synth(&topology, &format!("--collective {collective} --chunks 1"), runs)?;
        let (transfers, time, seconds) = (run.number("transfers")?, run.number("time_us")?, run.wall.as_secs_f64());
        let npus = run.summary["npus"].as_u64().context("the summary has no NPUs")?;
        let round_us = 0.5 + (1u64 << 30).div_ceil(npus) as f64 / f64::from(1 << 30) / 50.0 * 1e6;
        let over = time / (((npus - 1) as f64 / links).ceil() * round_us);
        let moves = (npus * (npus - 1)) as f64 * if collective == "all-reduce" { 2.0 } else { 1.0 };
        let (millis, each, mib) = (seconds * 1e3, seconds * 1e9 / moves, run.peak_mib);
        println!(
            "| {shape} {kind} | {collective} | {transfers} | {time:.1} | {over:.3} | {millis:.1} | {each:.0} | {mib} |"
        );
    }
    Ok(())
}
