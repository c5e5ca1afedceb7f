//! How long `diagnose` takes on three rounds of pairs of 2,048 hosts.

use crate::measure;
use itertools::Itertools;

const HOSTS: usize = 2048;
const LEAF: usize = 32;

/// Each is coprime to the count of hosts, and so gives another order of all of them.
const STRIDES: [usize; 3] = [1, 45, 683];

pub fn table() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let (logs, conf) = (folder.path().join("logs"), folder.path().join("topology.conf"));
    std::fs::create_dir(&logs)?;
    for (stride, at) in STRIDES.into_iter().cartesian_product((0..HOSTS).step_by(2)) {
        let hosts = [at, at + 1].map(|place| place * stride % HOSTS);
        let busbw = if hosts.iter().any(|host| host.is_multiple_of(401)) { 250.0 } else { 460.0 + (at % 7) as f64 };
        std::fs::write(logs.join(format!("{stride}-{at}.log")), log(hosts, busbw))?;
    }
    let leaves =
        (0..HOSTS / LEAF).map(|it| format!("SwitchName=leaf{it} Nodes=n[{}-{}]\n", it * LEAF, (it + 1) * LEAF - 1));
    std::fs::write(
        &conf,
        leaves.collect::<String>() + &format!("SwitchName=spine Switches=leaf[0-{}]", HOSTS / LEAF - 1),
    )?;
    println!("| `tacos diagnose`, 3,072 logs | Process, ms | MiB |\n|---|--:|--:|");
    for (name, flags) in
        [("Alone", String::new()), ("With the fabric", format!("--topology {} --server dgx-h100", conf.display()))]
    {
        // A plan ends with 0 whatever the diagnosis before it has found.
        let run = measure::tacos(&format!("diagnose --plan {flags}"), &[logs.as_ref()], 3)?;
        println!("| {name} | {} | {} |", run.wall.as_millis(), run.peak_mib);
    }
    Ok(())
}

fn log(hosts: [usize; 2], busbw: f64) -> String {
    let rank = |rank: usize| {
        format!("# Rank {rank} Group 0 Pid 1 on n{} device {} [0{1}:00] NVIDIA H100\n", hosts[rank / 8], rank % 8)
    };
    let result = format!("{:.1} {:.2} {busbw} 0", 1.875e6 / busbw, busbw / 1.875);
    format!(
        "# Collective test starting: all_reduce_perf\n{}# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n\
         1000000000 250000000 float sum -1 {result} {result}\n",
        (0..16).map(rank).join("")
    )
}
