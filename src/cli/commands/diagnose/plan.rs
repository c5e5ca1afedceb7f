//! `--plan`: rounds of tests, as a script or as JSON.

use crate::cli::args::Given;
use crate::cli::output::{self, Format, OutputFile};
use crate::model::topology::HostId;
use crate::tools::diagnose::plan::{self, Aim, Round};
use crate::tools::diagnose::script::{self, Launcher};
use crate::tools::diagnose::{Diagnosis, Fabric, Sweep};
use anyhow::{Result, bail, ensure};
use clap::builder::PossibleValue;
use itertools::Itertools;
use serde_json::json;

const USUAL_GPUS: usize = 8;

impl clap::ValueEnum for Launcher {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Srun, Self::Mpirun]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(if *self == Self::Srun { "srun" } else { "mpirun" }))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Plan")]
pub struct PlanArgs {
    /// Print a script of tests that cover every host and uplink; with logs, of the tests that they call for
    #[arg(long)]
    plan: bool,
    /// What starts the tests
    #[arg(long, value_name = "LAUNCHER", default_value = "srun", ignore_case = true, requires = "plan")]
    emit: Launcher,
    /// Also test each GPU's NIC alone; with logs, those of the hosts that are at fault
    #[arg(long, requires = "plan")]
    each_nic: bool,
    /// The GPUs of a host [default: as in the logs or the fabric, or else 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..), requires = "plan")]
    gpus_per_host: Option<u8>,
}

pub struct Plan {
    rounds: Vec<Round>,
    names: Vec<String>,
    gpus: usize,
    launcher: Launcher,
}

impl PlanArgs {
    pub fn is_wanted(&self) -> bool {
        self.plan
    }

    /// The tests of the fabric's hosts that have all their GPUs, or else of the `listed` ones.
    pub fn cover(&self, listed: Vec<String>, fabric: Option<&Fabric<'_>>) -> Result<Plan> {
        let names = fabric.map_or(listed, |it| it.hosts.all().iter().map(|host| host.name.clone()).collect());
        let works = |&host: &HostId| {
            fabric.is_none_or(|it| it.hosts[host].npus.iter().all(|&npu| !it.cluster.topology.is_failed(npu)))
        };
        let hosts = (0..names.len() as u32).map(HostId).filter(works).collect_vec();
        ensure!(
            hosts.len() > 1,
            "--plan needs two hosts or more; list them, such as --nodelist 'gpu[01-32]', or give --topology"
        );
        // Without --server, a listing's hosts have one NPU in place of the real ones.
        let gpus = fabric.map(|it| it.hosts[hosts[0]].npus.len()).filter(|&gpus| gpus > 1);
        Ok(self.of(plan::cover(&hosts, fabric, self.each_nic), names, gpus))
    }

    pub fn follow_up(&self, sweep: &Sweep, diagnosis: &Diagnosis) -> Plan {
        let gpus = sweep.runs.iter().map(|run| run.gpus_per_host()).max().filter(|&gpus| gpus > 0);
        self.of(plan::follow_up(sweep, diagnosis, self.each_nic), sweep.hosts.clone(), gpus)
    }

    fn of(&self, rounds: Vec<Round>, names: Vec<String>, gpus: Option<usize>) -> Plan {
        let gpus = self.gpus_per_host.map(usize::from).or(gpus).unwrap_or(USUAL_GPUS);
        Plan { rounds, names, gpus, launcher: self.emit }
    }
}

impl Plan {
    pub fn print(&self, format: Format, given: &Given, file: Option<OutputFile>) -> Result<()> {
        if self.rounds.is_empty() {
            output::note("the logs call for no more tests");
        }
        let text = match format {
            Format::Table => script::write(&self.rounds, &self.names, self.gpus, self.launcher)?,
            Format::Json => {
                given.note_idle("emit", "--format json lists the rounds in place of a script");
                let rounds = self.rounds.iter().map(|round| self.json(round)).collect_vec();
                format!("{:#}\n", json!({ "gpus_per_host": self.gpus, "rounds": rounds }))
            }
            Format::Csv => bail!("--plan has no CSV form; leave out --format for the script, or give --format json"),
        };
        match file {
            Some(file) => file.write(|out| out.write_all(text.as_bytes())),
            None => output::print_data(|out| out.write_all(text.as_bytes())),
        }
    }

    fn json(&self, round: &Round) -> serde_json::Value {
        let aim = match round.aim {
            Aim::Hosts => "hosts",
            Aim::Nics => "nics",
            Aim::Uplinks => "uplinks",
        };
        let tests = round.tests.iter().map(|test| test.iter().map(|host| &self.names[host.index()]).collect_vec());
        json!({ "aim": aim, "tests": tests.collect_vec() })
    }
}
