//! The lines that the summaries of several commands share.

use super::{GOOD, count, field, printable, words};
use crate::judge::report::Report;
use crate::model::schedule::Schedule;
use crate::model::topology::Topology;
use std::io::{self, Write};

pub const GIGA: f64 = 1e9;

/// The faults that a summary names. `tacos topo` lists more.
pub const LISTED_FAULTS: usize = 4;

/// The verdict on a schedule: its time, how far that is from the bound, and why.
pub fn write_time(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let time = words::against_bound(report.time, "", report.bound.time);
    field(out, "Simulated time", format_args!("{time} (efficiency {:.3})", report.efficiency()))?;
    field(out, "Bottleneck", printable(&report.bound.bottleneck))
}

/// In nccl-tests' unit, with more places where a tiny message would round to zero.
pub fn write_bandwidths(algbw: f64, busbw: f64, out: &mut dyn Write) -> io::Result<()> {
    let speed = |bytes_per_second: f64| {
        format!("{:.*} GB/s", if bytes_per_second < GIGA { 6 } else { 2 }, bytes_per_second / GIGA)
    };
    field(out, "Bandwidth", format_args!("algbw {}, busbw {}", speed(algbw), speed(busbw)))
}

pub fn write_topology(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    let mut parts = vec![count(topology.npus(), "NPU")];
    if !topology.failed_npus().is_empty() {
        parts[0] += &format!(" ({} failed)", topology.failed_npus().len());
    }
    if let hosts @ 2.. = topology.hosts().len() {
        parts[0] += &format!(" in {hosts} hosts");
    }
    if !topology.switches().is_empty() {
        let reducing = Some(topology.reducing_switches().len()).filter(|&count| count > 0);
        let reducing = reducing.map(|count| format!(" ({count} reducing)")).unwrap_or_default();
        parts.push(count(topology.switches().len(), "switch") + &reducing);
    }
    parts.extend([count(topology.working_links().len(), "link"), topology.link_model().name().to_owned()]);
    let name = if topology.name().is_empty() { String::new() } else { printable(topology.name()) + ": " };
    field(out, "Topology", name + &parts.join(", "))?;
    write_faults(topology, LISTED_FAULTS, "; ", out)
}

/// Nothing for a fabric without faults.
pub fn write_faults(topology: &Topology, most: usize, separator: &str, out: &mut dyn Write) -> io::Result<()> {
    match &topology.damage()[..] {
        [] => Ok(()),
        damage => field(out, "Faults", words::first_of(damage, most, separator)),
    }
}

/// The lines that say which problem a schedule solves.
pub fn write_job(schedule: &Schedule, out: &mut dyn Write) -> io::Result<()> {
    write_topology(schedule.topology(), out)?;
    let job = &schedule.layout.job;
    let mut text = format!("{} of {} on {}", job.kind, job.size, count(job.ranks(), "rank"));
    if job.groups.len() > 1 {
        text += &format!(" in {} groups", job.groups.len());
    }
    if job.kind.has_root() {
        text += &format!(", root {}", job.root);
    }
    field(out, "Collective", format_args!("{text}, {}", count(schedule.layout.chunks.len(), "chunk")))
}

/// Of a valid schedule or program.
pub fn write_verdict(same_bits: bool, out: &mut dyn Write) -> io::Result<()> {
    let but = if same_bits { "" } else { ", but the ranks add in different orders, so their floats can differ" };
    field(out, "Verdict", format_args!("{GOOD}valid{GOOD:#}{but}"))
}
