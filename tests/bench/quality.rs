//! Holds today's simulated times against those recorded in `quality.csv`.

use crate::{inputs, measure};
use anyhow::{Context, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::path::Path;

const TABLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bench/quality.csv");

/// A job may take so many times its recorded time, as long as the geometric mean does not rise.
const MOST_LOSS: f64 = 1.01;

/// The quick part has the jobs of at most so much recorded work.
const QUICK_WORK: u64 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Check,
    CheckQuickPart,
    Rewrite,
}

#[derive(Deserialize, Serialize)]
struct Row {
    /// The arguments of `tacos synth`.
    job: String,
    npus: u64,
    time_us: f64,
    lower_bound_us: f64,
    engine: String,
    work: u64,
}

pub fn table(mode: Mode) -> anyhow::Result<()> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("quality");
    inputs::write(&folder)?;
    std::env::set_current_dir(folder)?;
    let mut recorded: Vec<Row> = csv::Reader::from_path(TABLE)?.deserialize().collect::<Result<_, _>>()?;
    recorded.retain(|row| mode != Mode::CheckQuickPart || row.work <= QUICK_WORK);
    let today: Vec<_> = recorded.par_iter().with_max_len(1).map(|row| run(&row.job)).collect::<Result<_, _>>()?;

    println!("| Job | Simulated time, us | Over the record | Over the bound | Engine | Work, millions |");
    println!("|---|--:|--:|--:|---|--:|");
    let ratios: Vec<_> = today.iter().zip(&recorded).map(|(new, old)| new.time_us / old.time_us).collect();
    for (Row { job, time_us, lower_bound_us, engine, work, .. }, ratio) in today.iter().zip(&ratios) {
        let (gap, millions) = (time_us / lower_bound_us, work / 1_000_000);
        println!("| {job} | {time_us:.2} | {ratio:.4} | {gap:.3} | {engine} | {millions} |");
    }
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    println!("\nThe geometric mean of {} jobs is {mean:.4} times the record.", ratios.len());

    if mode == Mode::Rewrite {
        let mut writer = csv::Writer::from_writer(Vec::new());
        today.iter().try_for_each(|row| writer.serialize(row))?;
        return Ok(std::fs::write(TABLE, writer.into_inner()?)?);
    }
    let losers: Vec<_> =
        today.iter().zip(&ratios).filter(|(_, ratio)| **ratio > MOST_LOSS).map(|it| &it.0.job).collect();
    let advice = "mend the loss or, if it is meant, record it with `cargo bench -- quality --rewrite`";
    ensure!(losers.is_empty(), "these jobs lose over 1%: {losers:#?}\n{advice}");
    ensure!(mean <= 1.0, "the geometric mean has risen; {advice}");
    Ok(())
}

fn run(job: &str) -> anyhow::Result<Row> {
    let run = measure::tacos(&format!("synth {job} --threads 1"), &[], 1)?;
    let search = &run.summary["search"];
    Ok(Row {
        job: job.to_owned(),
        npus: run.summary["npus"].as_u64().context("the summary has no NPUs")?,
        time_us: run.number("time_us")?,
        lower_bound_us: run.number("lower_bound_us")?,
        engine: search["engine"].as_str().context("the summary has no engine")?.to_owned(),
        work: search["work"].as_u64().context("the summary has no work")?,
    })
}
