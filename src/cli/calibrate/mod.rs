//! `tacos calibrate`.

mod report;

use super::CheckFailed;
use super::import::ImportArgs;
use super::inputs::protect_input;
use super::output::{self, Format};
use super::output_file::OutputFile;
use super::progress::with_bar;
use super::search::{SearchArgs, with_exit_status};
use super::thresholds::fraction;
use anyhow::{Result, ensure};
use std::path::PathBuf;
use tacos::calibrate::{self, LARGE, Sweep, log};
use tacos::input::Source;
use tacos::{Kind, Topology, topology};

const EXAMPLES: &str = "\
Examples:
  tacos calibrate h100-1x8 all_gather.log -o fitted.toml
  tacos calibrate fitted.toml old.log --collective reduce-scatter --no-fit
  tacos calibrate h100-1x8 new-node.log --no-fit --effort quick --min-efficiency 0.7";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A topology file, `-` for standard input, or a preset that `tacos topo` lists
    topology: String,
    /// The output of nccl-tests or rccl-tests on all its NPUs; `-` for standard input
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<String>,
    /// The collective of the tables that name none: one for all, or one each. If all are named, which to use
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    collective: Vec<Kind>,
    /// Hold the topology against the logs as it is
    #[arg(long, conflicts_with = "output")]
    no_fit: bool,
    /// Write the fitted topology here; with `-` it replaces the report on standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Exit with 1 if a table measures less than this share of its bound from 256 MiB up, such as 0.7 or 70%
    #[arg(long, value_name = "FRACTION", value_parser = fraction, allow_hyphen_values = true)]
    min_efficiency: Option<f64>,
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
    let given = args.import.load(&args.topology)?;
    let sweeps = read_sweeps(args, &given)?;

    let fit = if args.no_fit {
        Ok(None)
    } else {
        with_bar("Fitting", |done| calibrate::fit(&given, &sweeps, options.seed, done))
    };
    let fit = fit.map_err(with_exit_status)?;
    if fit.is_none() && !args.no_fit {
        output::note("every table beats the links' bound, so the topology stays as given; an all-gather fits best");
    }
    let model = fit.as_ref().map_or(&given, |fit| &fit.topology);
    if let Some(file) = &file {
        file.write(|mut out| topology::write_toml(model, &mut out))?;
    }
    if !file.as_ref().is_some_and(OutputFile::is_stdout) {
        let predicted = with_bar("Predicting", |done| calibrate::predict(model, &sweeps, &options, done));
        report::Report::new(&given, fit.as_ref(), &sweeps, &predicted.map_err(with_exit_status)?).print(args.format)?;
    }
    args.min_efficiency.map_or(Ok(()), |least| check_efficiency(&sweeps, least))
}

fn read_sweeps(args: &Args, topology: &Topology) -> Result<Vec<Sweep>> {
    let kinds = &args.collective;
    ensure!(!kinds.contains(&Kind::Custom), "--collective: nccl-tests has no custom collective; name the one it ran");
    let sources = args.logs.iter().map(Source::read).collect::<Result<Vec<_>, _>>()?;
    let mut tables = Vec::new();
    for source in &sources {
        let (found, notes) = log::read(source)?;
        notes.into_iter().for_each(output::note);
        tables.extend(found.into_iter().map(|table| (source, table)));
    }
    let unnamed = tables.iter().filter(|(_, table)| table.kind.is_none()).count();
    if unnamed == 0 && !kinds.is_empty() {
        for &kind in kinds {
            let held = tables.iter().any(|(_, table)| table.kind == Some(kind));
            ensure!(held, "--collective: the logs name their collectives, and {kind} is not among them; remove it");
        }
        tables.retain(|(_, table)| table.kind.is_some_and(|kind| kinds.contains(&kind)));
    } else {
        ensure!(
            kinds.len() < 2 || kinds.len() == unnamed,
            "--collective lists {} kinds for {} without a name; give one for all, or one each",
            kinds.len(),
            output::count(unnamed, "table")
        );
    }
    let mut kinds = kinds.iter().copied().cycle();
    let sweeps = tables.into_iter().map(|(source, table)| {
        let cause = "the log does not name its collective; give it, such as --collective all-gather";
        let kind = table.kind.or_else(|| kinds.next()).ok_or_else(|| source.error_at(table.span.clone(), cause))?;
        if table.ranks.is_none() {
            output::note(source.note_at(table.span.clone(), "the table has no Rank lines; taking one rank per NPU"));
        }
        Ok(Sweep::new(source, table, kind, topology)?)
    });
    sweeps.collect()
}

fn check_efficiency(sweeps: &[Sweep], least: f64) -> Result<()> {
    let mut missed = Vec::new();
    for sweep in sweeps {
        let (log, kind, from) = (output::printable(&sweep.log), sweep.kind, sweep.large_from());
        if from.0 < LARGE.0 / 2 {
            output::note(format_args!("{log}: {kind} ends at {from}, where latency still counts; measure up to 1 GiB"));
        }
        if sweep.efficiency() < least {
            // Rounded down, so that a near miss does not read as a tie.
            let efficiency = (sweep.efficiency() * 1e3).floor() / 1e3;
            missed.push(format!("{kind} in {log} measures {efficiency} of its bound from {from} up"));
        }
    }
    ensure!(missed.is_empty(), CheckFailed(format!("{}, under --min-efficiency {least}", missed.join(", and "))));
    Ok(())
}
