//! `tacos diagnose`.

mod files;
mod page;
mod plan;
mod report;
mod table;

use crate::cli::CheckFailed;
use crate::cli::args::inputs::{FaultArgs, protect_input};
use crate::cli::args::{Given, ImportArgs};
use crate::cli::output::{self, Format, OutputFile};
use crate::formats::topology::write_machine;
use crate::support::host_list;
use crate::tools::cluster::Cluster;
use crate::tools::diagnose::{self, Diagnosis, Fabric, Suspect, Sweep, unknown_fabric};
use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use plan::PlanArgs;
use report::Report;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  tacos diagnose --plan --nodelist 'gpu[01-32]' > plan.sh
  tacos diagnose nccl-logs
  tacos diagnose nccl-logs --topology topology.conf --server dgx-h100 -o found.toml --html found.html

Exit status: 0 no suspect, 1 a suspect, 2 bad input.";

/// A note names no more suspects than this.
const NAMED: usize = 8;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    given: Given,
    /// Logs of nccl-tests or rccl-tests on pairs or larger groups of hosts, or folders of them
    #[arg(value_name = "LOG|FOLDER", required_unless_present = "plan")]
    logs: Vec<PathBuf>,
    /// The fabric, in any format: its switches can then be suspects, and the runs are held against the prediction
    #[arg(long, value_name = "FABRIC")]
    topology: Option<String>,
    /// Write the fabric with the faults that are certain; with --plan, the script
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also write the report, a heat map of the pairs and the fabric as one HTML page
    #[arg(long, value_name = "FILE", conflicts_with = "plan")]
    html: Option<PathBuf>,
    /// How to print the results
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    plan: PlanArgs,
    #[command(flatten)]
    import: ImportArgs,
    #[command(flatten)]
    faults: FaultArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let files = files::find(&args.logs)?;
    for input in files.iter().map(|file| file.to_string_lossy().into_owned()).chain(args.topology.clone()) {
        protect_input(&input, args.output.as_deref())?;
        ensure!(
            protect_input(&input, args.html.as_deref()).is_ok(),
            "--html would overwrite the input {input}; give another file name"
        );
    }
    let [file, page] = [&args.output, &args.html].map(|path| path.as_deref().map(OutputFile::open).transpose());
    let (file, page, logs) = (file?, page?, files::read(&files)?);
    let hosts = match args.import.options().nodelist.filter(|_| args.topology.is_none()) {
        Some(list) if files.is_empty() => {
            host_list::expand(&list).context("--nodelist")?.into_iter().unique().collect()
        }
        Some(_) => bail!("--nodelist chooses hosts of a --topology or for a first --plan; the logs name their own"),
        None => diagnose::hosts_of(&logs),
    };
    let (cluster, server) = args.open(&hosts)?;
    // The switch that joins copies of a server is made up, and so is no suspect.
    let fabric = cluster.as_ref().map(Fabric::new);
    let fabric = fabric.map(|it| if server.is_some() { Fabric { switches: Vec::new(), ..it } } else { it });
    if files.is_empty() {
        return args.plan.cover(hosts, fabric.as_ref())?.print(args.format, &args.given, file);
    }
    let sweep = Sweep::new(logs, fabric.as_ref().map(|fabric| (&fabric.hosts, &fabric.racks[..])))?;
    let diagnosis = diagnose::diagnose(&sweep, fabric.as_ref())?;
    if args.plan.is_wanted() {
        return args.plan.follow_up(&sweep, &diagnosis).print(args.format, &args.given, file);
    }

    let report = Report::new(&sweep, fabric.as_ref(), &diagnosis);
    if let Some(file) = &file {
        match fabric.as_ref().filter(|_| server.is_none()) {
            Some(fabric) => write_fabric(file, &sweep, fabric, &diagnosis)?,
            None => {
                let cluster = args.open_hosts(
                    &server.map_or_else(|| usual_server(&sweep), Ok)?,
                    &sweep.hosts,
                    &diagnosis.suspects,
                )?;
                write_fabric(file, &sweep, &Fabric::new(&cluster), &diagnosis)?;
            }
        }
    }
    page.iter()
        .try_for_each(|page| page.write(|out| page::of(&sweep, fabric.as_ref(), &diagnosis, &report).write(out)))?;
    match args.format {
        _ if file.iter().chain(&page).any(OutputFile::is_stdout) => {
            args.given.note_idle("format", "a file takes standard output, so there is no report");
        }
        Format::Table => output::print(|out| table::write(&report, out))?,
        Format::Json => output::print_json(&report)?,
        Format::Csv => table::print_csv(&report.suspects)?,
    }
    ensure!(
        report.suspects.is_empty(),
        CheckFailed(format!("the logs show {}", output::count(report.suspects.len(), "suspect")))
    );
    ensure!(sweep.nameless_crashes == 0, CheckFailed("a run crashed on hosts that its log does not name".into()));
    Ok(())
}

impl Args {
    /// The cluster, if the flags give one. If they give only a server, also its name: each of `hosts` is then one.
    fn open(&self, hosts: &[String]) -> Result<(Option<Cluster>, Option<String>)> {
        let server = match &self.topology {
            None => self.import.options().server,
            Some(topology) => match self.import.open_machine(topology)? {
                one if one.topology.hosts().len() < 2 && one.server.is_none() && topology != "-" => {
                    Some(topology.clone())
                }
                cluster => return Ok((Some(self.with_faults(cluster)?), None)),
            },
        };
        let Some(server) = server else {
            let flags = [self.given.flags::<ImportArgs>(), self.given.flags::<FaultArgs>()].concat();
            let flag = flags.into_iter().find(|flag| flag != "--nodelist");
            return flag.map_or(Ok((None, None)), |flag| {
                bail!("{flag} describes the fabric; add --topology or --server, or remove it")
            });
        };
        // With no host, the error is that of the logs or the plan.
        Ok((hosts.first().map(|_| self.open_hosts(&server, hosts, &[])).transpose()?, Some(server)))
    }

    fn open_hosts(&self, server: &str, hosts: &[String], suspects: &[Suspect]) -> Result<Cluster> {
        self.with_faults(self.import.open_hosts(server, unknown_fabric::network(hosts, suspects))?)
    }

    fn with_faults(&self, cluster: Cluster) -> Result<Cluster> {
        Ok(Cluster { topology: self.faults.apply(cluster.topology)?, ..cluster })
    }
}

fn usual_server(sweep: &Sweep) -> Result<String> {
    let server = sweep.gpu.and_then(unknown_fabric::server);
    let server =
        server.context("-o needs a fabric to put the faults in; add --topology, or --server such as dgx-h100")?;
    output::note(format_args!("-o takes each host as a {server}; --topology gives the real fabric"));
    Ok(server)
}

fn write_fabric(file: &OutputFile, sweep: &Sweep, fabric: &Fabric<'_>, diagnosis: &Diagnosis) -> Result<()> {
    let (topology, left_out) = diagnose::with_faults(sweep, fabric, &diagnosis.suspects).context("-o")?;
    if !left_out.is_empty() {
        let names = left_out.iter().map(|suspect| suspect.part.name(sweep, Some(fabric))).take(NAMED);
        let names = output::printable(&names.chain((left_out.len() > NAMED).then(|| "...".into())).join("; "));
        output::note(format_args!("-o leaves out the suspects that are in doubt or no part of the fabric: {names}"));
    }
    file.write(|mut out| write_machine(&topology, &fabric.cluster.machine.in_cluster(), &mut out))
}
