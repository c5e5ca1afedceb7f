//! `tacos topo`.

use crate::cli::args::inputs::{FaultArgs, protect_input};
use crate::cli::args::{Given, ImportArgs};
use crate::cli::output::{self, Align, OutputFile, count, field, printable, summary, words, write_csv, write_table};
use crate::formats::schedule::topology_json;
use crate::model::topology::{Description, Diameter, Topology};
use crate::support::{host_list, names};
use crate::tools::cluster::Cluster;
use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  tacos topo
  tacos topo dgx1
  tacos topo torus-8x8 --fail-npu 5 -o broken.toml
  tacos topo dgx-h100 --nodes 16 --fabric rail --fail-nic node3:2 -o fabric.html
  tacos topo a100-2x8 --format dot | dot -Tsvg > fabric.svg";

/// The most rows of link classes, and the most faults or runs of names, that a description lists.
const LISTED: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// A description
    Table,
    /// The `topology` object of the schedule file
    Json,
    /// One row for each directed link
    Csv,
    /// A topology file to edit
    Toml,
    /// A Graphviz graph
    Dot,
    /// A page that draws the fabric and its faults
    Html,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    given: Given,
    /// A topology file, `-` for standard input, or a preset [default: list the presets]
    topology: Option<String>,
    /// What to write [default: what the extension of -o names, or else table]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    import: ImportArgs,
    #[command(flatten)]
    faults: FaultArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let by_extension = || Format::from_str(args.output.as_ref()?.extension()?.to_str()?, true).ok();
    let format = args.format.or_else(by_extension).unwrap_or(Format::Table);
    let Some(name) = &args.topology else {
        ensure!(
            args.faults.is_empty() && !matches!(format, Format::Toml | Format::Dot | Format::Html),
            "there is no topology to change or convert; name a file or a preset, such as `tacos topo mesh-4x3`"
        );
        for flag in args.given.flags::<ImportArgs>() {
            output::note(format_args!("{flag} changes nothing: with no topology, the presets are listed"));
        }
        let presets = presets()?;
        return args.deliver(format, |out| write_presets(&presets, format, out));
    };
    let Cluster { topology, machine, server } = args.import.open(name)?;
    let (topology, machine) =
        (args.faults.apply(topology)?, if server.is_some() { machine.in_cluster() } else { machine });
    protect_input(name, args.output.as_deref())?;
    args.deliver(format, |mut out| match format {
        Format::Table => write_description(&topology, out),
        Format::Json => {
            let keys = serde_json::Map::deserialize(machine.to_table(topology.npus())?).map_err(io::Error::other)?;
            topology_json(&topology, &keys, out)
        }
        Format::Csv => write_links(&topology, out),
        Format::Toml => crate::formats::topology::write_machine(&topology, &machine, &mut out),
        Format::Dot => crate::formats::topology::write_dot(&topology, &mut out),
        Format::Html => crate::formats::html::write_topology(&topology, out),
    })
}

impl Args {
    fn deliver(&self, format: Format, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        match (&self.output, format) {
            (None, Format::Table) => output::print(write),
            (None, _) => output::print_data(write),
            (Some(path), Format::Table) => {
                let mut plain = anstream::StripStream::new(Vec::new());
                write(&mut plain)?;
                OutputFile::open(path)?.write(|out| out.write_all(&plain.into_inner()))
            }
            (Some(path), _) => OutputFile::open(path)?.write(write),
        }
    }
}

#[derive(Serialize)]
struct PresetRow {
    preset: &'static str,
    name: &'static str,
    /// `None` for all but a topology.
    npus: Option<u32>,
    summary: &'static str,
    /// Of its accelerators. `None` for a generic shape or a collective.
    vendor: Option<&'static str>,
}

fn presets() -> Result<Vec<PresetRow>> {
    let mut rows = Vec::new();
    for preset in crate::formats::topology::PRESETS {
        let (topology, machine, _) = crate::formats::topology::read_machine(&preset.source())?;
        let (npus, vendor) = (Some(topology.npus()), machine.gpu.map(|gpu| gpu.vendor));
        rows.push(PresetRow { preset: "topology", name: preset.name, npus, summary: preset.summary(), vendor });
    }
    for (preset, all) in [
        ("collective", crate::formats::collective::PRESETS),
        ("step", crate::formats::step::PRESETS),
        ("model", crate::formats::model_config::PRESETS),
    ] {
        rows.extend(all.iter().map(|it| PresetRow {
            preset,
            name: it.name,
            npus: None,
            summary: it.summary(),
            vendor: None,
        }));
    }
    Ok(rows)
}

fn write_presets(rows: &[PresetRow], format: Format, out: &mut dyn Write) -> io::Result<()> {
    match format {
        Format::Json => writeln!(out, "{:#}", serde_json::json!({ "presets": rows })),
        Format::Csv => write_csv(rows, out),
        _ => {
            for vendor in BTreeSet::from_iter(rows.iter().map(|row| row.vendor)) {
                let own = rows.iter().filter(|row| row.vendor == vendor);
                let own = own.filter_map(|row| Some([row.name.into(), row.npus?.to_string(), row.summary.into()]));
                write_table([vendor.unwrap_or("Topology"), "NPUs", "Summary"], own, Align::Left, out)?;
                writeln!(out)?;
            }
            let of = |presets: &'static [&str]| {
                let own = rows.iter().filter(|row| presets.contains(&row.preset));
                own.map(|row| [row.name.into(), row.summary.into()])
            };
            write_table(["Collective", "Summary"], of(&["collective", "step"]), Align::Left, out)?;
            writeln!(out)?;
            write_table(["Model", "Summary"], of(&["model"]), Align::Left, out)
        }
    }
}

fn write_description(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    let Description { classes, out_degree, in_degree, diameter } = topology.describe();
    if !topology.name().is_empty() {
        field(out, "Name", printable(topology.name()))?;
    }
    field(out, "NPUs", topology.npus())?;
    let hosts = topology.host_names();
    if let failed @ [_, ..] = topology.failed_npus() {
        field(out, "Failed NPUs", words::first_of(&hosts.runs(failed.to_vec()), LISTED, ", "))?;
    }
    if hosts.are_used() {
        let list = host_list::compress(hosts.all().iter().map(|host| &host.name));
        let list = words::first_of(&Vec::from_iter(host_list::entries(&list)), LISTED, ", ");
        field(out, "Hosts", format_args!("{} ({list})", hosts.all().len()))?;
    }
    summary::write_faults(topology, LISTED, "\n", out)?;
    field(out, "Switches", topology.switches().len())?;
    if !topology.switches().is_empty() {
        field(out, "Switch names", printable(&names::families(topology.switches())))?;
    }
    if let reducing @ [_, ..] = topology.reducing_switches() {
        let labels: Vec<_> = reducing.iter().map(|&switch| topology.label(switch)).collect();
        field(out, "Reducing switches", printable(&names::families(&labels)))?;
    }
    field(out, "Directed links", topology.working_links().len())?;
    field(out, "Link model", topology.link_model().name())?;
    if topology.startup().0 > 0 {
        field(out, "Startup", topology.startup())?;
    }
    field(out, "NPU degree", format_args!("{} out, {} in", spread(out_degree), spread(in_degree)))?;
    let diameter = match diameter {
        Diameter::Exact(links) => count(links, "link"),
        Diameter::Between(low, high) => format!("{low} to {high} links (too large to search in full)"),
        Diameter::Disconnected { from, to } => {
            printable(&format!("none: {} cannot reach {}", hosts.noun(from), hosts.noun(to)))
        }
    };
    field(out, "Diameter", diameter)?;
    if classes.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let rows = classes.iter().take(LISTED).map(|class| {
        [class.joins.to_owned(), class.links.to_string(), class.bandwidth.to_string(), class.latency.to_string()]
    });
    write_table(["Link class", "Directed links", "Bandwidth", "Latency"], rows, Align::Left, out)?;
    if classes.len() > LISTED {
        writeln!(out, "... and {} more; --format csv lists every link", classes.len() - LISTED)?;
    }
    Ok(())
}

fn spread(range: RangeInclusive<usize>) -> String {
    let (low, high) = range.into_inner();
    if low == high { low.to_string() } else { format!("{low} to {high}") }
}

/// Ends are numbers, as in the schedule file, so no cell holds a user's text.
fn write_links(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "link,from,to,bytes_per_second,latency_us,npus")?;
    topology.links().iter().enumerate().try_for_each(|(id, link)| {
        let (speed, latency) = (link.bandwidth.bytes_per_second(), link.latency.micros());
        writeln!(out, "{id},{},{},{speed},{latency},{}", link.from, link.to, topology.npus())
    })
}
