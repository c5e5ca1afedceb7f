//! `tacos calibrate`.

mod flaws;
mod report;

use crate::cli::CheckFailed;
use crate::cli::args::inputs::{self, protect_input};
use crate::cli::args::search::SearchArgs;
use crate::cli::args::thresholds::measured_fraction;
use crate::cli::args::{Given, ImportArgs};
use crate::cli::output::{self, Format, OutputFile};
use crate::model::collective::Kind;
use crate::tools::calibrate::{Criteria, Evidence, LARGE, Logs, Review};
use anyhow::{Result, bail, ensure};
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  tacos calibrate dgx-h100 one-node.log ten-nodes.log -o fitted.toml
  tacos calibrate fitted.toml old.log --collective reduce-scatter --no-fit
  tacos calibrate dgx-h100 new-node.log --no-fit --gate";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    given: Given,
    /// A topology file, `-` for standard input, or a preset that `tacos topo` lists
    topology: String,
    /// The output of nccl-tests, rccl-tests or hccl_test, as text or JSON; `-` for standard input
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<String>,
    /// The collective of the tables that name none: one for all, or one each. If all are named, which to use
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    collective: Vec<Kind>,
    /// The NPUs that the logs ran on, in rank order, such as 4-7 [default: from their hosts and devices]
    #[arg(long, value_name = "NPUS", allow_hyphen_values = true)]
    ranks: Option<String>,
    /// Hold the topology against the logs as it is
    #[arg(long, conflicts_with = "output")]
    no_fit: bool,
    /// Also fit the runs that are slower than healthy machines or --min-efficiency, for a machine that is always so
    #[arg(long, conflicts_with = "no_fit")]
    fit_slow: bool,
    /// Write the fitted topology here; with `-` it replaces the report on standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Exit with 1 if a run failed or cannot be trusted, or measures less than this share of its bound from 256 MiB up, such as 0.7 or 70%
    #[arg(long, value_name = "FRACTION", value_parser = measured_fraction, allow_hyphen_values = true)]
    min_efficiency: Option<f64>,
    /// Exit with 1 if a run failed or cannot be trusted, or from 256 MiB up is slower than healthy machines of its kind
    #[arg(long)]
    gate: bool,
    /// How to print the results
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    import: ImportArgs,
    #[command(flatten)]
    search: SearchArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let options = args.search.start()?;
    let inputs = || args.logs.iter().chain([&args.topology]);
    ensure!(inputs().filter(|&input| input == "-").count() < 2, "only one input can be `-`; give the others as files");
    inputs().try_for_each(|input| protect_input(input, args.output.as_deref()))?;
    let file = args.output.as_deref().map(OutputFile::open).transpose()?;
    let sources = args.logs.iter().map(inputs::read).collect::<Result<Vec<_>, _>>()?;
    let logs = Logs::read(&sources);
    let cluster = args.import.open_with_default_nodes(&args.topology, logs.nodes()?)?;
    let Args { gate: gates_health, min_efficiency, no_fit, fit_slow: fits_slow, .. } = *args;
    let criteria = Criteria { gpu: cluster.machine.gpu, gates_health, min_efficiency, wants_fit: !no_fit, fits_slow };
    let is_gate = criteria.checked()?.is_gate();
    let npus = args.ranks.as_ref().map(|text| inputs::ranks(Some(text), &cluster.topology)).transpose()?;
    let failures = logs.failures();
    if !is_gate {
        failures.iter().for_each(output::note);
    }
    let sweeps = match output::with_notes(|notes| logs.sweeps(&cluster, &args.collective, npus.as_deref(), notes)) {
        // A failed run is reported even if its log has no readable rows.
        Err(error) if is_gate && !failures.is_empty() => {
            output::note(error);
            bail!(CheckFailed(failures.join(", and ")))
        }
        sweeps => sweeps?,
    };

    let predictor = cluster.predictor();
    let mut review = Review::new((&cluster, &predictor), &sweeps, &criteria)?;
    if criteria.wants_fit {
        flaws::against_fit(&criteria, &review).into_iter().for_each(output::note);
        if !review.each_flaw().any(|(_, flaw)| flaw.is_slowness()) {
            args.given.note_idle("fit_slow", "no table is slow");
        }
        review.fit(&options);
        limit_of_fit(Evidence::of(&review.usable_sweeps())).into_iter().for_each(output::note);
    } else {
        ["effort", "seed"].iter().for_each(|id| args.given.note_idle(id, "with --no-fit nothing is searched for"));
        flaws::against_comparison(&review).into_iter().filter(|_| !is_gate).for_each(output::note);
    }
    let is_fitted = review.constants.is_some();
    if let Some(file) = file.as_ref().filter(|_| is_fitted) {
        file.write(|mut out| review.write(&mut out))?;
    }
    let mut objections = if is_gate { failures.clone() } else { Vec::new() };
    objections.extend(flaws::against_gate(&criteria, &review));
    if file.as_ref().is_some_and(OutputFile::is_stdout) {
        args.given.note_idle("format", "with `-o -` the topology replaces the report");
    } else {
        let passed = is_gate.then_some(objections.is_empty());
        report::Report::new(&review, &review.predict()?, &failures, passed).print(args.format)?;
    }
    objections.extend((file.is_some() && !is_fitted).then(|| "nothing was fitted, so -o writes nothing".into()));
    ensure!(objections.is_empty(), CheckFailed(objections.join(", and ")));
    Ok(())
}

/// What the logs leave open, and what to measure instead.
fn limit_of_fit(evidence: Option<Evidence>) -> Option<String> {
    let Some(Evidence { smallest, largest, tells_bandwidth, tells_fixed_costs }) = evidence else {
        return Some("no table is left to fit; give the log of a healthy run that the links can explain".into());
    };
    let sizes = if smallest == largest {
        format!("one size, {largest},")
    } else {
        format!("sizes from {smallest} to {largest}")
    };
    let limit = match (tells_bandwidth, tells_fixed_costs) {
        (false, false) => "cannot tell start-up from bandwidth",
        (false, true) => "cannot tell a bandwidth",
        (true, false) => "cannot tell the start-up",
        (true, true) if largest.0 < LARGE.0 / 2 => "may not fill the links",
        (true, true) => return None,
    };
    Some(format!("{sizes} {limit}, so the fit may not hold at other sizes; measure a sweep from 8 B to 1 GiB or more"))
}
