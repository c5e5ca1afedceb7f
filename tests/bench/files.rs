//! `verify` and `sim` on large schedule files, which are in the page cache.

use crate::measure;

/// The mesh, the collective of 1 GiB, and the runs.
const FILES: [(&str, &str, usize); 3] =
    [("32x32", "all-gather", 5), ("64x64", "all-gather", 3), ("32x32", "all-reduce", 5)];

const COMMANDS: [&str; 3] = ["verify", "sim", "sim --slow-link 0-1=0.5"];

pub fn table() -> anyhow::Result<()> {
    println!("| Schedule | Transfers | File, MB | Command | Process, s | MB/s | Peak memory, MiB |");
    println!("|---|--:|--:|---|--:|--:|--:|");
    let folder = tempfile::tempdir()?;
    let (topology, file) = (folder.path().join("mesh.toml"), folder.path().join("schedule.json"));
    for (shape, kind, runs) in FILES {
        std::fs::write(
            &topology,
            format!("kind = 'mesh'\nshape = '{shape}'\nbandwidth = '50 GiB/s'\nlatency = '0.5 us'"),
        )?;
        let flags = format!("--collective {kind} --chunks 1 --effort quick");
        let made = measure::tacos(&format!("synth {flags}"), &[topology.as_ref(), "-o".as_ref(), file.as_ref()], 1)?;
        let (transfers, megabytes) = (made.number("transfers")?, file.metadata()?.len() as f64 / 1e6);
        for command in COMMANDS {
            let run = measure::tacos(command, &[file.as_ref()], runs)?;
            let (seconds, peak) = (run.wall.as_secs_f64(), run.peak_mib);
            print!("| {kind}, {shape} mesh | {transfers} | {megabytes:.0} | `{command}` ");
            println!("| {seconds:.2} | {:.0} | {peak} |", megabytes / seconds);
        }
    }
    Ok(())
}
