//! A measured all-reduce on two and on four processes, beside Open MPI's own. Both use TCP on loopback.

#[path = "../suite/confined.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod confined;

use anyhow::{Context, ensure};
use std::path::Path;

const ROUNDS: usize = 20;
const OVER_TCP: &str = "--mca btl self,tcp --mca btl_tcp_if_include lo";

fn shell(folder: &Path, script: &str) -> anyhow::Result<serde_json::Value> {
    let output = confined::shell(script).current_dir(folder).output()?;
    ensure!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

pub fn table() -> anyhow::Result<()> {
    if !cfg!(feature = "mpi") {
        println!("Needs Open MPI: cargo bench --features mpi -- runtime");
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    println!("| Ranks | Size | tacos over TCP, us | Open MPI's own, us | Ratio | tacos over Open MPI, us |");
    println!("|--:|--:|--:|--:|--:|--:|");
    for (ranks, size) in itertools::iproduct!([2, 4], ["1KiB", "1MiB", "64MiB"]) {
        let fabric = format!("kind = 'full'\nshape = [{ranks}]\nbandwidth = '2 GB/s'\nlatency = '20 us'");
        std::fs::write(folder.join("full.toml"), fabric)?;
        shell(folder, &format!("$TACOS synth full.toml all-reduce --size {size} -o s.json --format json"))?;
        let launch = |flags| {
            shell(
                folder,
                &format!("{} -np {ranks} $TACOS run s.json --format json {flags}", confined::mpirun(OVER_TCP)),
            )
        };
        let mut times = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            let (tcp, mpi) = (launch("")?, launch("--transport mpi")?);
            for (all, time) in times.iter_mut().zip([&tcp["time_us"], &mpi["mpi_time_us"], &mpi["time_us"]]) {
                all.push(time.as_f64().context("the report has no time")?);
            }
        }
        let [tcp, own, carried] = times.map(|mut all| {
            all.sort_by(f64::total_cmp);
            f64::midpoint(all[(ROUNDS - 1) / 2], all[ROUNDS / 2])
        });
        println!("| {ranks} | {size} | {tcp:.0} | {own:.0} | {:.2} | {carried:.0} |", tcp / own);
    }
    Ok(())
}
