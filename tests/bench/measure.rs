//! Runs `tacos` and measures the process.

use anyhow::{Context, ensure};
use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use wait4::Wait4;

pub struct Measured {
    pub summary: serde_json::Value,
    /// The median of the runs.
    pub wall: Duration,
    /// Of that run, over all threads.
    pub cpu: Duration,
    pub peak_mib: u64,
}

impl Measured {
    pub fn number(&self, key: &str) -> anyhow::Result<f64> {
        self.summary[key].as_f64().with_context(|| format!("the summary has no {key}"))
    }
}

/// `topology` is a preset's name or the text of a topology file.
pub fn synth(topology: &str, flags: &str, runs: usize) -> anyhow::Result<Measured> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(topology.as_bytes())?;
    let argument = if topology.contains('=') { file.path() } else { topology.as_ref() };
    tacos(&format!("synth {flags}"), &[argument.as_ref()], runs)
}

/// `line` is split at white space, and `paths` follow its first word.
pub fn tacos(line: &str, paths: &[&OsStr], runs: usize) -> anyhow::Result<Measured> {
    let words: Vec<_> = line.split_whitespace().collect();
    let mut all = Vec::new();
    for _ in 0..runs {
        let began = Instant::now();
        let mut command = Command::new(env!("CARGO_BIN_EXE_tacos"));
        command.arg(words[0]).args(paths).args(&words[1..]).args(["--format", "json"]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let output = std::io::read_to_string(child.stdout.take().context("no standard output")?)?;
        let ended = child.wait4()?;
        let wall = began.elapsed();
        ensure!(ended.status.success(), "tacos {line} failed on {paths:?}");
        let (cpu, peak_mib) = (ended.rusage.utime + ended.rusage.stime, ended.rusage.maxrss >> 20);
        all.push(Measured { summary: serde_json::from_str(&output)?, wall, cpu, peak_mib });
    }
    all.sort_by_key(|run| run.wall);
    Ok(all.swap_remove(runs / 2))
}
