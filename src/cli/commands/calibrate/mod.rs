//! `tacos calibrate`.

mod report;

use crate::cli::CheckFailed;
use crate::cli::args::inputs::{self, protect_input};
use crate::cli::args::search::{SearchArgs, with_exit_status};
use crate::cli::args::thresholds::measured_fraction;
use crate::cli::args::{Given, ImportArgs, Opened};
use crate::cli::output::progress::with_bar;
use crate::cli::output::{self, Format, OutputFile};
use crate::formats::nccl_tests;
use crate::formats::text::Source;
use crate::formats::topology::{Machine, write_machine, write_toml};
use crate::model::collective::{Collective, Job, Kind};
use crate::model::gpu::Gpu;
use crate::model::library::Constants;
use crate::model::topology::{NodeId, Topology};
use crate::support::ranges;
use crate::support::units::Picos;
use crate::tools::calibrate::{self, Evidence, Health, LARGE, Library, Sweep};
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
    /// Write the fitted topology here; with `-` it replaces the report on standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Exit with 1 if a run failed, or a table measures less than this share of its bound from 256 MiB up, such as 0.7 or 70%
    #[arg(long, value_name = "FRACTION", value_parser = measured_fraction, allow_hyphen_values = true)]
    min_efficiency: Option<f64>,
    /// Exit with 1 if a run failed, or from 256 MiB up is slower than healthy machines of its kind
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
    let tables: Vec<_> = sources
        .iter()
        .flat_map(|log| nccl_tests::read(log).into_iter().flat_map(|read| read.0).map(move |it| (log, it)))
        .collect();
    let logged = logged_gpu(&tables)?;
    // The hosts of a rack are one node, so their number says nothing.
    let hosts = tables.iter().map(|(_, table)| table.hosts().len() as u32).max();
    let hosts = hosts.filter(|&hosts| hosts > 1 && !logged.is_some_and(|gpu| gpu.name.starts_with("gb")));
    let import = hosts.map_or_else(|| args.import.clone(), |hosts| args.import.or_nodes(hosts));
    let Opened { topology: given, machine, server } = import.open(&args.topology)?;
    if let Some((logged, named)) =
        logged.zip(machine.gpu).filter(|(logged, named)| logged.generation != named.generation)
    {
        output::note(format_args!(
            "the logs ran on {}, but the topology's GPU is {}; check that it is the right one",
            logged.name, named.name
        ));
    }
    let (generation, is_gate) =
        (machine.gpu.and_then(|gpu| gpu.generation), args.gate || args.min_efficiency.is_some());
    ensure!(
        generation.is_some() || !args.gate,
        "--gate: tacos knows no healthy machines of this kind; set `gpu` in the topology, or use --min-efficiency"
    );
    let npus = args.ranks.as_ref().map(|text| listed_npus(text, &given)).transpose().context("--ranks")?;
    let failures: Vec<_> = sources.iter().flat_map(nccl_tests::failures).map(|failure| failure.to_string()).collect();
    if !is_gate {
        failures.iter().for_each(output::note);
    }
    let sweeps = match read_sweeps(args, &sources, &given, npus.as_deref()) {
        // A failed run is reported even if its log has no readable rows.
        Err(error) if is_gate && !failures.is_empty() => {
            output::note(error);
            bail!(CheckFailed(failures.join(", and ")))
        }
        sweeps => sweeps?,
    };

    // A fabric that stands alone keeps the fit of its links, which `synth` then uses.
    let scales = server.is_some() || machine.network.nic.is_some() || machine.library.is_some();
    let library = (scales || generation.is_some()).then(|| Library::new(&given, &sweeps)).flatten();
    let usual =
        library.as_ref().zip(generation).map(|(library, generation)| library.predict(&Constants::of(generation)));
    ensure!(usual.is_some() || !args.gate, "--gate: there is no model of gather or scatter; use --min-efficiency");
    let (library, known) = (library.filter(|_| scales), predict::constants_of(&machine));
    let library = library.filter(|_| known.is_some() || !args.no_fit);

    let is_quiet = file.as_ref().is_some_and(OutputFile::is_stdout);
    let (mut links, mut constants) = (None, None);
    if !args.no_fit {
        match &library {
            Some(library) => constants = library.fit(known.unwrap_or_else(Constants::prior)),
            None => {
                links = with_bar("Fitting", |done| calibrate::fit(&given, &sweeps, options.seed, done))
                    .map_err(with_exit_status)?
            }
        }
        limit_of_fit(Evidence::of(&sweeps), library.is_some()).into_iter().for_each(output::note);
    }
    let model = links.as_ref().map_or(&given, |fit| &fit.topology);
    if let Some(file) = &file {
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
            Some(library) => library.predict(&constants.or(known).unwrap_or_else(Constants::prior)),
            None => with_bar("Predicting", |done| calibrate::predict(model, &sweeps, &options, done))
                .map_err(with_exit_status)?,
        };
        let mut report = report::Report::new(&given, links.as_ref(), &sweeps, &predicted, &failures);
        library.iter().for_each(|_| {
            report.set_library(predict::library_name(&machine).unwrap_or("the library"), constants, &sweeps)
        });
        usual.iter().for_each(|usual| report.set_health(&sweeps, usual));
        report.print(args.format)?;
    }
    let mut failures = failures;
    failures.extend(usual.iter().filter(|_| args.gate).flat_map(|usual| slow_sweeps(&sweeps, usual)));
    if is_gate { check_gate(&sweeps, failures, args.min_efficiency.unwrap_or(0.0)) } else { Ok(()) }
}

/// The one model of GPU that the logs name, if they name any.
fn logged_gpu(tables: &[(&Source, nccl_tests::Table)]) -> Result<Option<Gpu>> {
    let mut gpus =
        tables.iter().flat_map(|(log, table)| table.devices.iter().filter_map(move |it| Some((it.gpu?, log, table))));
    let Some((first, first_log, _)) = gpus.next() else { return Ok(None) };
    let Some((other, log, table)) = gpus.find(|(gpu, ..)| *gpu != first) else { return Ok(Some(first)) };
    let cause = format!(
        "this ran on {}, and {} on {}, which are different machines; calibrate each on its own",
        other.name, first_log.name, first.name
    );
    Err(log.error_at(table.span.clone(), cause).into())
}

/// Small sizes depend on how the test is launched, so they fail no node.
fn slow_sweeps(sweeps: &[Sweep], usual: &[Vec<Picos>]) -> Vec<String> {
    let slow = |(sweep, usual): (&Sweep, &Vec<Picos>)| {
        let large = sweep.rows.iter().zip(usual).filter(|(row, _)| row.size >= sweep.large_from());
        let (slow, rest): (Vec<_>, Vec<_>) = large.partition(|(row, usual)| Health::of(row, **usual) == Health::Slow);
        let (row, usual) = slow.last().filter(|_| slow.len() >= rest.len())?;
        let (log, size) = (output::printable(&sweep.log), row.size);
        Some(format!(
            "{} in {log} takes {} at {size}, where a healthy machine is predicted to take {usual}",
            sweep.kind, row.time
        ))
    };
    sweeps.iter().zip(usual).filter_map(slow).collect()
}

fn listed_npus(text: &str, topology: &Topology) -> Result<Vec<NodeId>> {
    let groups = vec![ranges::parse(text)?.into_iter().map(NodeId).collect()];
    let collective = Collective { groups, ..Collective::default() };
    Ok(Job::new(&collective, topology)?.groups.concat())
}

/// What the logs leave open, and what to measure instead.
fn limit_of_fit(evidence: Option<Evidence>, is_library: bool) -> Option<String> {
    let Some(Evidence { smallest, largest, tells_bandwidth, tells_fixed_costs }) = evidence else {
        return Some(
            "every table beats the links' bound, so the topology stays as given; an all-gather fits best".into(),
        );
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

fn read_sweeps(args: &Args, sources: &[Source], topology: &Topology, npus: Option<&[NodeId]>) -> Result<Vec<Sweep>> {
    let kinds = &args.collective;
    ensure!(
        !kinds.iter().any(|kind| kind.is_custom()),
        "--collective: nccl-tests has no custom collective; name the one it ran"
    );
    let mut tables = Vec::new();
    for source in sources {
        let (found, notes) = nccl_tests::read(source)?;
        notes.into_iter().for_each(output::note);
        tables.extend(found.into_iter().map(|table| (source, table)));
    }
    let unnamed = tables.iter().filter(|(_, table)| table.kind.is_none()).count();
    if unnamed == 0 && !kinds.is_empty() {
        for &kind in kinds {
            let held = tables.iter().any(|(_, table)| table.kind == Some(kind));
            ensure!(held, "--collective: the logs name their collectives, and {kind} is not among them; remove it");
        }
        let all = tables.len();
        tables.retain(|(_, table)| table.kind.is_some_and(|kind| kinds.contains(&kind)));
        if tables.len() == all {
            args.typed.note_idle("collective", "the logs name their collectives, and hold no other");
        }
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
        let (span, has_ranks) = (table.span.clone(), table.ranks.is_some());
        if !has_ranks && npus.is_none() {
            output::note(source.note_at(span.clone(), "the table has no Rank lines; taking one rank per NPU"));
        }
        let sweep = Sweep::new(source, table, kind, topology, npus)?;
        if npus.is_none() && sweep.npus.len() < topology.healthy_npus().count() {
            let npus = ranges::runs(sweep.npus.iter().map(|npu| npu.0)).join(",");
            output::note(
                source
                    .note_at(span, format!("taking NPUs {npus} from the log's hosts and devices; --ranks sets others")),
            );
        }
        Ok(sweep)
    });
    sweeps.collect()
}

fn check_gate(sweeps: &[Sweep], mut failures: Vec<String>, least: f64) -> Result<()> {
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
    if !missed.is_empty() {
        failures.push(format!("{}, under --min-efficiency {least}", missed.join(", and ")));
    }
    ensure!(failures.is_empty(), CheckFailed(failures.join(", and ")));
    Ok(())
}
