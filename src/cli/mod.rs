//! The command line: the commands, and the arguments and output that they share.

pub mod allocator;
mod args;
mod commands;
mod output;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use commands::{
    calibrate, compare, diagnose, export, halo, manual, place, predict, probe, run, sim, step, synth, topo, verify,
};
use output::advice;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  tacos topo
  tacos synth dgx1 all-reduce --size 1GiB -o schedule.json
  tacos place --topology 4x4 --version v6e

Exit status: 0 done, 1 a check failed, 2 bad input.";

#[derive(Parser)]
#[command(version, about, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print no notes and no progress; results and errors stay
    #[arg(short, long, global = true, display_order = 1000)]
    quiet: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Synthesize, verify and simulate a schedule
    Synth(synth::Args),
    /// List the presets, or describe or convert a topology
    Topo(topo::Args),
    /// Check a schedule file, or MSCCL or RCCL XML
    Verify(verify::Args),
    /// Replay a schedule, on its own fabric or a changed one
    Sim(sim::Args),
    /// Compare synthesized schedules with textbook algorithms and the bound, or rank link failures or repairs
    Compare(compare::Args),
    /// Predict the time that NCCL or RCCL takes
    Predict(predict::Args),
    /// Predict a training step, and find the best layout for it
    Step(Box<step::Args>),
    /// Write a schedule for a runtime, a simulator or a viewer
    Export(export::Args),
    /// Execute a schedule on real buffers, check the result and time it
    Run(run::Args),
    /// Measure the links between ranks, and write them as a topology
    Probe(probe::Args),
    /// Hold the model against nccl-tests logs, and fit it to them
    Calibrate(calibrate::Args),
    /// Find the bad host, NIC or uplink in nccl-tests logs, or plan those tests
    Diagnose(Box<diagnose::Args>),
    /// Choose hosts for a job, or plan it on TPU slices or Ascend virtual NPUs
    Place(Box<place::Args>),
    /// Partition a stencil grid and plan its halo exchange
    Halo(Box<halo::Args>),
    /// Print a script that completes commands and flags in a shell
    Completions(manual::CompletionsArgs),
    /// Print the man page
    #[command(after_help = manual::MAN_EXAMPLES)]
    Man,
}

/// A check that failed on good input. It exits with 1, and every other error with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CheckFailed(pub String);

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    let mut cli = Cli::command();
    let matches = cli.get_matches_mut();
    let Cli { command, quiet } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.format(&mut cli).exit());
    output::set_quiet(quiet);
    let outcome = match command {
        Command::Synth(args) => synth::run(&args),
        Command::Topo(args) => topo::run(&args),
        Command::Verify(args) => verify::run(&args),
        Command::Sim(args) => sim::run(&args),
        Command::Calibrate(args) => calibrate::run(&args),
        Command::Diagnose(args) => diagnose::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::Predict(args) => predict::run(&args),
        Command::Step(args) => step::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Probe(args) => probe::run(&args),
        Command::Place(args) => place::run(&args),
        Command::Halo(args) => halo::run(&args),
        Command::Completions(args) => manual::completions(&args),
        Command::Man => manual::man(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let command = matches.subcommand_name().and_then(|name| cli.find_subcommand(name)).unwrap_or(&cli);
    output::error(format_args!("{error:#}{}", advice::flags_for(&error, command)));
    ExitCode::from(if error.is::<CheckFailed>() { 1 } else { 2 })
}
