//! `--emit`: the order as a hostfile, or as a script that starts the job.

use super::report::Report;
use crate::cli::args::Given;
use crate::cli::output::OutputFile;
use crate::formats::launch::{Launch, Launcher};
use anyhow::{Result, ensure};
use clap::builder::PossibleValue;
use std::path::{Path, PathBuf};

impl clap::ValueEnum for Launcher {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Hostfile, Self::Srun, Self::Torchrun, Self::Mpirun]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = match self {
            Self::Hostfile => ("hostfile", "A line for each rank, with its host"),
            Self::Srun => ("srun", "A script that starts its arguments under Slurm"),
            Self::Torchrun => ("torchrun", "A script that starts torchrun on each host, with or without Slurm"),
            Self::Mpirun => ("mpirun", "A script that starts its arguments under Open MPI"),
        };
        Some(PossibleValue::new(name).help(help))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Emit")]
pub struct EmitArgs {
    /// Print a hostfile or a launch script that keeps the order, in place of the report
    #[arg(long, value_name = "KIND", ignore_case = true)]
    emit: Option<Launcher>,
    /// Write it to this file, and print the report [default kind: hostfile]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The processes that it starts on each host [default: one for each GPU]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(u16).range(1..))]
    tasks_per_host: Option<u16>,
}

impl EmitArgs {
    /// Where it goes, if anything is to be emitted.
    pub fn open(&self, given: &Given) -> Result<Option<OutputFile>> {
        let path = self.output.as_deref().or(self.emit.map(|_| Path::new("-")));
        let file = path.map(OutputFile::open).transpose()?;
        ensure!(
            !given.is_typed("format") || !file.as_ref().is_some_and(OutputFile::is_stdout),
            "--emit and --format both ask for standard output; add -o FILE, or remove one"
        );
        if file.is_none() {
            given.note_idle("tasks_per_host", "it is for what --emit writes");
        }
        Ok(file)
    }

    pub fn write(&self, file: &OutputFile, report: &Report<'_>) -> Result<()> {
        let ranks_per_host = self.tasks_per_host.map_or(report.ranks / report.hosts.len(), usize::from);
        let launch = Launch { hosts: report.hosts.clone(), ranks_per_host, partition: report.partition };
        let text = launch.text(self.emit.unwrap_or(Launcher::Hostfile))?;
        file.write(|out| out.write_all(text.as_bytes()))
    }
}
