//! `tacos step`.

pub(super) mod derived;
mod layout;
pub(super) mod model;
mod report;

use crate::cli::CheckFailed;
use crate::cli::args::import;
use crate::cli::args::inputs::{self, FaultArgs, protect_input};
use crate::cli::args::search::{SearchArgs, line_failure};
use crate::cli::args::thresholds::Thresholds;
use crate::cli::args::{Given, ImportArgs, RoutingArgs};
use crate::cli::output::progress::with_bar;
use crate::cli::output::{Format, OutputFile};
use crate::formats::text::Preset;
use crate::formats::{self, model_config};
use crate::model::collective::Collective;
use crate::model::step::Step;
use crate::model::training::Recompute;
use crate::support::units::Picos;
use crate::tools::cluster::Cluster;
use crate::tools::predict::Predictor;
use crate::tools::step::{Library, Synthesis, orders};
use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use derived::Site;
use model::ModelArgs;
use report::{ModelPart, Report, Times};
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  tacos step dgx-h100 llama3-70b --nodes 8
  tacos step dgx-h100 --nodes 2048 --model config.json --parallel tp=8,pp=16,dp=128 -o step.toml
  tacos step dgx-h100 --nodes 16 --model llama3-70b --parallel auto --batch 512";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("effort", |it| it.help("The work of synthesis for each line [default: normal; past 64 NPUs, one quick search shared among all]")))]
#[command(mut_arg("max_time", |it| it.help("Exit with 1 if the predicted step, or without a compute time its communication, takes longer than this, such as 2s")))]
pub struct Args {
    #[command(flatten)]
    given: Given,
    /// A topology file, `-` for standard input, or a preset that `tacos topo` lists
    topology: String,
    /// A step file, or a preset that `tacos topo` lists
    #[arg(required_unless_present = "model")]
    step: Option<String>,
    /// The computation of one step, behind which overlapped lines hide; it replaces the file's
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    compute: Option<Picos>,
    /// The NPUs that take part, in rank order, such as 0-63 [default: all healthy NPUs]
    #[arg(long, value_name = "NPUS", allow_hyphen_values = true)]
    ranks: Option<String>,
    /// Keep NPUs outside a group from forwarding its data
    #[arg(long)]
    no_relay: bool,
    /// table: the lines, the orders and the best layout; json: the same; csv: the lines
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    /// Write the step that --model gives, to edit; with `-` it replaces the report
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    routing: RoutingArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    import: ImportArgs,
    #[command(flatten)]
    faults: FaultArgs,
    #[command(flatten)]
    search: SearchArgs,
    #[command(flatten)]
    thresholds: Thresholds,
}

pub fn run(args: &Args) -> Result<()> {
    let Cluster { topology, machine, .. } = args.import.open_machine(&args.topology)?;
    let topology = args.faults.apply(topology)?;
    let options = args.search.start()?;
    let ranks = inputs::ranks(args.ranks.as_deref(), &topology)?;
    let topology = import::narrow(topology, &Collective { groups: vec![ranks.clone()], ..Collective::default() });
    [&args.topology]
        .into_iter()
        .chain(&args.model.model)
        .try_for_each(|input| protect_input(input, args.output.as_deref()))?;

    let predictor = Predictor::new(&topology, &machine);
    let routing = args.routing.on(&predictor, options.seed, &args.given);
    let library = Library::new(&predictor, routing, &ranks);
    let model = args.model.read()?;
    let adjusted = |step: Step| Step { relay: step.relay && !args.no_relay, ..step.computing(args.compute) };
    let (step, derived, file) = match &args.step {
        Some(name) => {
            if model.is_some() {
                let is_level = Recompute::from_str(name, true).is_ok();
                let fix = if is_level { format!("write --recompute={name}") } else { "give only one".into() };
                bail!("{name} is taken as a step file, which cannot be used with --model; {fix}");
            }
            let is_model = Preset::find(model_config::PRESETS, name).is_some() && args.given.is_typed("parallel");
            ensure!(!is_model, "--parallel splits a model; write --model {name}");
            if let Some(flag) =
                args.given.flags::<ModelArgs>().first().map(String::as_str).or(args.output.as_ref().map(|_| "-o"))
            {
                bail!("{flag} is for a step that --model derives, and {name} is a finished one; remove it");
            }
            let noun = if topology.failed_npus().is_empty() { "ranks" } else { "healthy ranks" };
            let step = formats::step::read(&inputs::step_source(name)?, |axes| axes.on(ranks.len() as u32, noun))?;
            (adjusted(step), None, None)
        }
        None => {
            let file = args.output.as_deref().map(OutputFile::open).transpose()?;
            let (gpu, compute, relay) = (machine.gpu, args.compute, !args.no_relay);
            let site = Site { library: &library, ranks: ranks.len() as u32, gpu, compute, relay };
            let derived = args.model.derive(model.as_ref().expect("clap requires it"), &site, &args.given)?;
            (derived.step.clone(), Some(derived), file)
        }
    };
    if let Some(file) = file {
        file.write(|out| formats::step::write(&step, out))?;
        if file.is_stdout() {
            ["format", "routing", "max_time", "min_efficiency"]
                .iter()
                .for_each(|id| args.given.note_idle(id, "with `-o -` the step replaces the report"));
            return Ok(());
        }
    }
    let wide = step.axes.iter().filter(|axis| axis.size > 1).count();
    ensure!(
        wide <= orders::MOST_AXES,
        "{wide} axes have too many orders to rank; merge some, so that {} are left",
        orders::MOST_AXES
    );

    let effort = (&options, args.search.is_unhurried());
    let mut synthesis =
        with_bar("Synthesizing", |done| Synthesis::new(&library, &step, effort, done)).map_err(line_failure)?;
    let (synthesized, predicted) = (synthesis.total().checked(&step)?, library.by_line(&step));
    let (mut charged, mut orders) = (None, Vec::new());
    if args.format != Format::Csv {
        charged = with_bar("Comparing", |done| synthesis.at_library_costs(done)).map_err(line_failure)?;
        orders =
            with_bar("Ranking", |done| orders::rank(&library, &mut synthesis, &step, done)).map_err(line_failure)?;
    }
    let exposed = predicted.as_ref().ok().map(|it| &it.1[..]);
    let part = derived.as_ref().map(|derived| ModelPart::new(derived, exposed)).unwrap_or_default();
    let times = Times { library: &library, predicted: &predicted, synthesis: &synthesis, charged, orders: &orders };
    Report::new(&step, &machine, &times, part)?.print(args.format)?;

    if let Some(error) = predicted.as_ref().err().filter(|_| args.given.is_typed("max_time") && machine.gpu.is_some()) {
        bail!(CheckFailed(format!("the library cannot run this step, so it misses --max-time: {error}")));
    }
    let (basis, total) = predicted.as_ref().map_or((synthesized.basis(), synthesized), |it| ("predicted", it.0));
    args.thresholds.check_as(basis, total.time(&step), synthesis.bound().over(synthesized.communication))
}
