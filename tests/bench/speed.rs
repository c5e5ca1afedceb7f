//! All-gather of 1 GiB with one chunk per NPU, on large grids.

use crate::measure;

const GRIDS: [(&str, &str, usize); 5] = [
    ("torus", "8x8x8", 21),
    ("mesh", "24x24", 21),
    ("mesh", "32x32", 21),
    ("mesh", "64x64", 5),
    ("mesh", "100x100", 1),
];

pub fn table() -> anyhow::Result<()> {
    println!("| Fabric | Transfers | Simulated time, us | Process, ms | Per transfer, ns | Peak memory, MiB |");
    println!("|---|--:|--:|--:|--:|--:|");
    for (kind, shape, runs) in GRIDS {
        let topology = format!("kind = {kind:?}\nshape = {shape:?}\nbandwidth = \"50 GiB/s\"\nlatency = \"0.5 us\"");
        let run = measure::synth(&topology, "--chunks 1", runs)?;
        let (transfers, time, seconds) = (run.number("transfers")?, run.number("time_us")?, run.wall.as_secs_f64());
        let (millis, each) = (seconds * 1e3, seconds * 1e9 / transfers);
        println!("| {shape} {kind} | {transfers} | {time:.1} | {millis:.1} | {each:.0} | {} |", run.peak_mib);
    }
    Ok(())
}
