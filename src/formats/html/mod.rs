//! Self-contained pages of HTML and SVG, with no script.
//!
//! Each part of a schedule's page limits its own size, so that their sum stays under 5 MB.

mod chunks;
mod fabric;
pub mod markup;
mod positions;
mod timeline;

use crate::judge::report::Report;
use crate::model::collective::ChunkId;
use crate::model::schedule::Schedule;
use crate::model::topology::Topology;
use fabric::Drawing;
use markup::{GIGA, text};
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
    markup::page(&title, out, |out| {
        write_summary(schedule, report, out)?;
        let drawing = Drawing::new(topology, report);
        drawing.write(out)?;
        timeline::write(schedule, report, out)?;
        chunks::write(schedule, &drawing, chunk, out)
    })
}

pub fn fabric_name(topology: &Topology) -> String {
    match topology.name() {
        "" => format!("{} NPUs", topology.npus()),
        name => text(name, 100),
    }
}

fn write_summary(schedule: &Schedule, report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let topology = schedule.topology();
    let figures = [
        ("Simulated time", format!("{:.3} us", report.time.micros())),
        ("Lower bound", format!("{:.3} us", report.bound.time.micros())),
        ("Efficiency", format!("{:.3}", report.efficiency())),
        ("Algorithm bandwidth", format!("{:.2} GB/s", report.algbw / GIGA)),
        ("Bus bandwidth", format!("{:.2} GB/s", report.busbw / GIGA)),
        ("NPUs", topology.npus().to_string()),
        ("Links", topology.working_links().len().to_string()),
        ("Chunks", schedule.layout.chunks.len().to_string()),
        ("Transfers", report.usage.transfers.to_string()),
    ];
    let reducing = Some(topology.reducing_switches().len()).filter(|&count| count > 0);
    writeln!(out, "<dl>")?;
    for (name, value) in
        figures.into_iter().chain(reducing.map(|count| ("Reducing switches, in orange", count.to_string())))
    {
        writeln!(out, "<div><dt>{name}</dt><dd>{value}</dd></div>")?;
    }
    writeln!(out, "</dl><p><b>Bottleneck:</b> {}.</p>", text(&report.bound.bottleneck, 1000))
}
