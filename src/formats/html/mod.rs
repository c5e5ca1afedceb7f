//! Self-contained pages of HTML and SVG, with no script.
//!
//! Each part of a page limits its own size, so that their sum stays under 5 MB.

mod blocks;
mod chunks;
mod cluster;
pub mod diagnosis;
mod drawing;
mod fabric;
mod heat_map;
mod marks;
pub mod markup;
mod picture;
mod positions;
mod timeline;

use crate::judge::report::Report;
use crate::model::collective::ChunkId;
use crate::model::schedule::Schedule;
use crate::model::topology::{HostNames, Topology};
use marks::Mark;
use markup::{GIGA, fabric_name, text, write_figures};
use picture::Loads;
use std::io::{self, Write};

/// Writes the page of a verified schedule. It opens on the path of `chunk`, or of the first chunk.
pub fn write_schedule(
    schedule: &Schedule,
    report: &Report,
    chunk: Option<ChunkId>,
    out: &mut dyn Write,
) -> io::Result<()> {
    if let Some(chunk) = chunk.filter(|chunk| chunk.index() >= schedule.layout.chunks.len()) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("the schedule has no chunk {chunk}")));
    }
    let (topology, job) = (schedule.topology(), &schedule.layout.job);
    let title = format!("{} of {} on {}", job.kind, job.size, fabric_name(topology));
    let (hosts, loads, marks) = (topology.host_names(), Loads::of(report), Mark::faults(topology));
    markup::page(&title, out, |out| {
        write_summary(schedule, report, &hosts, out)?;
        marks::write_list(&marks, out)?;
        let picture = fabric::picture(topology, &hosts, Some(&loads));
        fabric::write(&*picture, &marks, true, out)?;
        timeline::write(schedule, report, &hosts, out)?;
        chunks::write(schedule, &hosts, &*picture, chunk, out)
    })
}

/// Writes the page of a fabric and its faults.
pub fn write_topology(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    let (hosts, marks) = (topology.host_names(), Mark::faults(topology));
    markup::page(&fabric_name(topology), out, |out| {
        write_figures(counts(topology, &hosts).chain([("Faults", marks.len().to_string())]), out)?;
        marks::write_list(&marks, out)?;
        fabric::write(&*fabric::picture(topology, &hosts, None), &marks, false, out)
    })
}

fn counts(topology: &Topology, hosts: &HostNames<'_>) -> impl Iterator<Item = (&'static str, String)> {
    let counts = [
        ("Hosts", if hosts.are_used() { hosts.all().len() } else { 0 }),
        ("NPUs", topology.npus() as usize),
        ("Switches", topology.switches().len()),
        ("Reducing switches", topology.reducing_switches().len()),
        ("Links", topology.working_links().len()),
    ];
    counts.into_iter().filter(|&(_, count)| count > 0).map(|(name, count)| (name, count.to_string()))
}

fn write_summary(schedule: &Schedule, report: &Report, hosts: &HostNames<'_>, out: &mut dyn Write) -> io::Result<()> {
    let result = [
        ("Simulated time", report.time.to_string()),
        ("Lower bound", report.bound.time.to_string()),
        ("Efficiency", format!("{:.3}", report.efficiency())),
        ("Algorithm bandwidth", format!("{:.2} GB/s", report.algbw / GIGA)),
        ("Bus bandwidth", format!("{:.2} GB/s", report.busbw / GIGA)),
    ];
    let size =
        [("Chunks", schedule.layout.chunks.len().to_string()), ("Transfers", report.usage.transfers.to_string())];
    write_figures(result.into_iter().chain(counts(schedule.topology(), hosts)).chain(size), out)?;
    writeln!(out, "<p><b>Bottleneck:</b> {}.</p>", text(&report.bound.bottleneck, 1000))
}
