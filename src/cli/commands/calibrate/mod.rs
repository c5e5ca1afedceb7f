//! `tacos calibrate`.

mod flaws;
mod logs;
mod report;

use crate::cli::CheckFailed;
use crate::cli::args::inputs::{self, protect_input};
use crate::cli::args::search::{SearchArgs, with_exit_status};
use crate::cli::args::thresholds::measured_fraction;
use crate::cli::args::{Given, ImportArgs};
use crate::cli::output::progress::with_bar;
use crate::cli::output::{self, Format, OutputFile};
use crate::formats::nccl_tests;
use crate::formats::topology::{Machine, write_machine, write_toml};
use crate::judge::sim::SimError;
use crate::model::collective::Kind;
use crate::model::library::Constants;
use crate::support::units::Picos;
use crate::tools::calibrate::{self, Criteria, Evidence, LARGE, Library};
use crate::tools::cluster::Cluster;
use crate::tools::predict;
use anyhow::{Context, Result, bail, ensure};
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
    typed: Given,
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
    let logs: Vec<_> = sources.iter().map(|source| (source, nccl_tests::read(source))).collect();
    let tables = logs.iter().flat_map(|(source, log)| log.tables.iter().flatten().map(|table| (*source, table)));
    let tables: Vec<_> = tables.collect();
    let logged = logs::gpu(&tables)?;
    // The hosts of a rack are one node, so their number says nothing.
    let hosts = tables.iter().map(|(_, table)| table.hosts().len() as u32).max();
    let hosts = hosts.filter(|&hosts| hosts > 1 && logged.is_none_or(|gpu| gpu.tray.is_none()));
    let Cluster { topology: given, machine, server } = args.import.open_with_default_nodes(&args.topology, hosts)?;
    let generation = machine.gpu.and_then(|gpu| gpu.generation);
    let criteria = Criteria {
        gpu: machine.gpu,
        gates_health: args.gate,
        min_efficiency: args.min_efficiency,
        fits_slow: args.fit_slow,
    };
    let is_gate = criteria.is_gate();
    ensure!(
        generation.is_some() || !args.gate,
        "--gate: tacos knows no healthy machines of this kind; set `gpu` in the topology, or use --min-efficiency"
    );
    let npus = args.ranks.as_ref().map(|text| logs::listed_npus(text, &given)).transpose().context("--ranks")?;
    let failures: Vec<_> = logs.iter().flat_map(|(_, log)| &log.failures).map(ToString::to_string).collect();
    if !is_gate {
        failures.iter().for_each(output::note);
    }
    let sweeps = match logs::sweeps(args, logs, &given, machine.gpu, npus.as_deref()) {
        // A failed run is reported even if its log has no readable rows.
        Err(error) if is_gate && !failures.is_empty() => {
            output::note(error);
            bail!(CheckFailed(failures.join(", and ")))
        }
        sweeps => sweeps?,
    };

    // A fabric that stands alone keeps the fit of its links, which `synth` then uses.
    let scales = server.is_some() || machine.network.nic.is_some() || machine.library.is_some();
    let library = (scales || generation.is_some()).then(|| Library::new(&given, &sweeps));
    let usual = match library.as_ref().zip(generation) {
        Some((library, generation)) => library.predict(&Constants::of(generation)),
        None => vec![None; sweeps.len()],
    };
    let library = library.filter(Library::models_all);
    ensure!(
        library.is_some() || !args.gate,
        "--gate: there is no model of gather or scatter, or of ranks that need relays; use --min-efficiency"
    );
    let known = predict::constants_of(&machine);
    let library = library.filter(|_| scales && (known.is_some() || !args.no_fit));
    let flaws = sweeps.iter().zip(&usual).map(|(sweep, usual)| criteria.flaws(sweep, usual.as_deref(), &sweeps));
    let flaws: Vec<_> = flaws.collect();
    let chosen: Vec<_> = sweeps.iter().zip(&flaws).map(|(sweep, flaws)| criteria.fits(sweep, flaws)).collect();

    let is_quiet = file.as_ref().is_some_and(OutputFile::is_stdout);
    let (mut links, mut constants) = (None, None);
    if !args.no_fit {
        flaws::against_fit(&criteria, &sweeps, &flaws).into_iter().for_each(output::note);
        if !flaws.iter().flatten().any(|flaw| flaw.is_slowness()) {
            args.typed.note_idle("fit_slow", "no table is slow");
        }
        let sound: Vec<_> =
            sweeps.iter().zip(&chosen).filter_map(|(sweep, is_chosen)| is_chosen.then_some(sweep)).collect();
        match &library {
            Some(library) => constants = library.fit(known.unwrap_or_else(Constants::prior), &chosen),
            None => {
                links = with_bar("Fitting", |done| calibrate::fit(&given, &sound, options.seed, done))
                    .map_err(with_exit_status)?
            }
        }
        limit_of_fit(Evidence::of(&sound), library.is_some()).into_iter().for_each(output::note);
    } else if !is_gate {
        flaws::against_comparison(&sweeps, &flaws).into_iter().for_each(output::note);
    }
    let (model, is_fitted) =
        (links.as_ref().map_or(&given, |fit| &fit.topology), links.is_some() || constants.is_some());
    if let Some(file) = file.as_ref().filter(|_| is_fitted) {
        let machine = Machine { library: constants.or(machine.library), ..machine.clone() };
        file.write(|mut out| match library {
            Some(_) => write_machine(server.as_ref().unwrap_or(&given), &machine, &mut out),
            None => write_toml(model, &mut out),
        })?;
    }
    if library.is_some() {
        ["effort", "seed"].iter().for_each(|id| args.typed.note_idle(id, "the library's model needs no search"));
    } else if is_quiet {
        args.typed.note_idle("effort", "with `-o -` nothing is predicted, and the fit is always quick");
    }
    if is_quiet {
        args.typed.note_idle("format", "with `-o -` the topology replaces the report");
    } else {
        let predicted = match &library {
            Some(library) => {
                library.predict(&constants.or(known).unwrap_or_else(Constants::prior)).into_iter().flatten().collect()
            }
            None => with_bar("Predicting", |done| calibrate::predict(model, &sweeps, &options, done))
                .map_err(with_exit_status)?,
        };
        ensure!(predicted.iter().flatten().all(|&time| time <= Picos::LIMIT), SimError::TooLong);
        let mut report = report::Report::new(&given, links.as_ref(), &sweeps, &predicted, &failures);
        library
            .iter()
            .for_each(|_| report.set_library(predict::library_name(&machine).unwrap_or("the library"), constants));
        report.set_health(&sweeps, &usual);
        report.set_verdicts(&flaws, &chosen);
        report.print(args.format)?;
    }
    let mut objections = if is_gate { failures } else { Vec::new() };
    objections.extend(flaws::against_gate(&criteria, &sweeps, &flaws));
    objections.extend((file.is_some() && !is_fitted).then(|| "nothing was fitted, so -o writes nothing".into()));
    ensure!(objections.is_empty(), CheckFailed(objections.join(", and ")));
    Ok(())
}

/// What the logs leave open, and what to measure instead.
fn limit_of_fit(evidence: Option<Evidence>, is_library: bool) -> Option<String> {
    let Some(Evidence { smallest, largest, tells_bandwidth, tells_fixed_costs }) = evidence else {
        return Some("no table is left to fit; give the log of a healthy run that the links can explain".into());
    };
    let sizes = if smallest == largest {
        format!("one size, {largest},")
    } else {
        format!("sizes from {smallest} to {largest}")
    };
    let limit = match (tells_bandwidth, tells_fixed_costs) {
        (false, _) | (_, false) if is_library => {
            "cannot tell all constants, so the others stay near those of the generation"
        }
        (false, false) => "cannot tell start-up from bandwidth, so the topology stays as given",
        (false, true) => "cannot tell a bandwidth, so no bandwidth is fitted",
        (true, false) => {
            "cannot tell start-up from bandwidth, so only bandwidth is fitted, and it absorbs the start-up"
        }
        (true, true) if largest.0 < LARGE.0 / 2 => "may not fill the links, so the fitted bandwidth may be too low",
        (true, true) => return None,
    };
    Some(format!("{sizes} {limit}; measure a sweep from 8 B to 1 GiB or more"))
}
