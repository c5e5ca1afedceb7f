//! The command line: one file per command, and one per piece that commands share.

#![allow(dead_code, unreachable_code, unused_variables, reason = "the commands are not all registered yet")]

mod inputs;
mod output;
mod output_file;

use clap::{Parser, Subcommand};
use std::process::ExitCode;

const EXIT_STATUS: &str = "Exit status: 0 done, 1 a check failed, 2 bad input.";

#[derive(Parser)]
#[command(version, about, after_help = EXIT_STATUS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

/// A check that failed on good input. It exits with 1, and every other error with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CheckFailed(pub String);

pub fn main() -> ExitCode {
    let outcome: anyhow::Result<()> = match Cli::parse().command {};
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    output::error(format_args!("{error:#}"));
    ExitCode::from(if error.is::<CheckFailed>() { 1 } else { 2 })
}
