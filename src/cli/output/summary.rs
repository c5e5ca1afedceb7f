//! What a schedule achieves, for people and as JSON.

use super::hot_rank::Hot;
use super::{GOOD, count, field, printable};
use crate::judge::report::Report;
use crate::model::schedule::Schedule;
use crate::model::topology::Topology;
use crate::support::units::Picos;
use crate::synth::{Loss, Search, Solution};
use serde::Serialize;
use std::io::{self, Write};

pub const GIGA: f64 = 1e9;

pub struct Summary<'a> {
    pub schedule: &'a Schedule,
    pub report: &'a Report,
    pub origin: Origin<'a>,
    /// What the fabric's faults cost.
    pub loss: Option<Loss>,
    pub hot_rank: Option<Hot>,
}

/// Where the schedule came from.
pub enum Origin<'a> {
    Search(&'a Search),
    /// A file that gave this time, and whether its ranks add in one order.
    File {
        written: Picos,
        same_bits: bool,
    },
}

#[derive(Serialize)]
struct Json<'a> {
    topology: &'a str,
    npus: u32,
    ranks: usize,
    groups: usize,
    collective: &'static str,
    size_bytes: u64,
    chunks: usize,
    transfers: u64,
    time_us: f64,
    lower_bound_us: f64,
    bottleneck: &'a str,
    bound_exhaustive: bool,
    gap_percent: Option<f64>,
    efficiency: f64,
    algbw_gb_per_s: f64,
    busbw_gb_per_s: f64,
    link_use: LinkUse,
    peak_scratch_bytes: u64,
    same_bits: bool,
    #[serde(flatten)]
    origin: OriginJson,
    #[serde(flatten)]
    loss: Option<LossJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hot_rank: Option<Hot>,
}

#[derive(Serialize)]
struct LossJson {
    healthy_time_us: f64,
    healthy_ranks: usize,
    loss_percent: Option<f64>,
    proven_loss_percent: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum OriginJson {
    Search { engine: &'static str, chunks_per_share: u32, candidates: u32, work: u64, stop: &'static str },
    WrittenTimeUs(f64),
}

/// For how much of the schedule's time the working links are held.
#[derive(Serialize)]
struct LinkUse {
    links: usize,
    used_links: usize,
    mean_percent: f64,
    max_percent: f64,
}

impl<'a> Summary<'a> {
    pub fn of(solution: &'a Solution) -> Self {
        Self {
            schedule: &solution.schedule,
            report: &solution.report,
            origin: Origin::Search(&solution.search),
            loss: None,
            hot_rank: None,
        }
    }

    pub fn json(&self) -> impl Serialize + use<'a> {
        let Self { schedule, report, .. } = *self;
        let job = &schedule.layout.job;
        Json {
            topology: schedule.topology.name(),
            npus: schedule.topology.npus(),
            ranks: job.ranks(),
            groups: job.groups.len(),
            collective: job.kind.name(),
            size_bytes: job.size.0,
            chunks: schedule.layout.chunks.len(),
            transfers: report.usage.transfers,
            time_us: report.time.micros(),
            lower_bound_us: report.bound.time.micros(),
            bottleneck: &report.bound.bottleneck,
            bound_exhaustive: report.bound.exhaustive,
            gap_percent: self.gap_percent(),
            efficiency: report.efficiency(),
            algbw_gb_per_s: report.algbw / GIGA,
            busbw_gb_per_s: report.busbw / GIGA,
            link_use: self.link_use(),
            peak_scratch_bytes: report.usage.peak_scratch.0,
            same_bits: !matches!(self.origin, Origin::File { same_bits: false, .. }),
            origin: match self.origin {
                Origin::Search(search) => OriginJson::Search {
                    engine: search.engine,
                    chunks_per_share: search.chunks,
                    candidates: search.candidates,
                    work: search.work,
                    stop: search.stop.name(),
                },
                Origin::File { written, .. } => OriginJson::WrittenTimeUs(written.micros()),
            },
            hot_rank: self.hot_rank,
            loss: self.loss.map(|loss| LossJson {
                healthy_time_us: loss.healthy.micros(),
                healthy_ranks: loss.healthy_ranks,
                loss_percent: loss.percent(),
                proven_loss_percent: loss.proven_percent(),
            }),
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let report = self.report;
        write_job(self.schedule, out)?;
        self.hot_rank.iter().try_for_each(|hot| field(out, "Hot rank", hot))?;
        field(out, "Simulated time", format_args!("{GOOD}{:.3} us{GOOD:#}", report.time.micros()))?;
        if let Origin::File { written, same_bits } = self.origin {
            field(out, "Time in the file", format_args!("{:.3} us", written.micros()))?;
            if !same_bits {
                write_verdict(same_bits, out)?;
            }
        }
        let bottleneck = printable(&report.bound.bottleneck);
        field(out, "Lower bound", format_args!("{:.3} us ({bottleneck})", report.bound.time.micros()))?;
        if let Some(gap) = self.gap_percent() {
            field(out, "Gap to the bound", format_args!("{gap:.1}% (efficiency {:.3})", report.efficiency()))?;
        }
        self.loss.map_or(Ok(()), |loss| self.write_loss(loss, out))?;
        if report.time > Picos::ZERO {
            field(out, "Algorithm bandwidth", gigabytes_per_second(report.algbw))?;
            field(out, "Bus bandwidth", gigabytes_per_second(report.busbw))?;
            let LinkUse { links, used_links, mean_percent, max_percent } = self.link_use();
            let busy = format!("{mean_percent:.1}% mean, {max_percent:.1}% busiest");
            field(out, "Link use", format_args!("{busy}; {used_links} of {links} links used"))?;
        }
        if report.usage.peak_scratch.0 > 0 {
            field(out, "Peak scratch", report.usage.peak_scratch)?;
        }
        if !report.bound.exhaustive {
            field(out, "Bound search", "partial: the bound holds, but a higher one may exist")?;
        }
        if let Origin::Search(search) = self.origin {
            let (chunks, tried) = (count(search.chunks, "chunk"), count(search.candidates, "candidate"));
            field(out, "Engine", format_args!("{}, {chunks} per share", search.engine))?;
            field(out, "Search", format_args!("{tried}; {}", search.stop))?;
        }
        Ok(())
    }

    fn write_loss(&self, loss: Loss, out: &mut dyn Write) -> io::Result<()> {
        let has_same_ranks = loss.healthy_ranks == self.schedule.layout.job.ranks();
        let ranks = if has_same_ranks { String::new() } else { format!(" on {}", count(loss.healthy_ranks, "rank")) };
        field(out, "Healthy time", format_args!("{:.3} us{ranks}", loss.healthy.micros()))?;
        let (Some(percent), Some(proven)) = (loss.percent(), loss.proven_percent()) else { return Ok(()) };
        let text = match percent {
            ..0.0 => format!("none: the ranks that are left take {:.2}% less time", -percent),
            0.0 => "none".into(),
            _ => format!("{percent:.2}% more time; the bound proves {proven:.2}%"),
        };
        field(out, "Loss", text)
    }

    /// How far the time lies above the bound. A bound of zero leaves no scale to measure that on.
    fn gap_percent(&self) -> Option<f64> {
        let (time, bound) = (self.report.time, self.report.bound.time);
        (bound > Picos::ZERO || time == bound).then(|| percent((time - bound).0 as f64, bound))
    }

    fn link_use(&self) -> LinkUse {
        let links = self.schedule.topology.working_links();
        let busy = || links.iter().map(|link| self.report.usage.busy[link.index()].0 as f64);
        let total = busy().fold(0.0, |sum, time| sum + time);
        LinkUse {
            links: links.len(),
            used_links: busy().filter(|&time| time > 0.0).count(),
            mean_percent: percent(total / links.len().max(1) as f64, self.report.time),
            max_percent: percent(busy().fold(0.0, f64::max), self.report.time),
        }
    }
}

pub fn write_topology(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    let mut parts = vec![count(topology.npus(), "NPU")];
    if !topology.failed_npus().is_empty() {
        parts[0] += &format!(" ({} failed)", topology.failed_npus().len());
    }
    if !topology.switches().is_empty() {
        let reducing = Some(topology.reducing_switches().len()).filter(|&count| count > 0);
        let reducing = reducing.map(|count| format!(" ({count} reducing)")).unwrap_or_default();
        parts.push(count(topology.switches().len(), "switch") + &reducing);
    }
    parts.extend([count(topology.working_links().len(), "link"), topology.link_model().name().to_owned()]);
    let name = if topology.name().is_empty() { String::new() } else { printable(topology.name()) + ": " };
    field(out, "Topology", name + &parts.join(", "))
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

/// Zero if the whole time is zero, as on a single NPU.
fn percent(picos: f64, whole: Picos) -> f64 {
    if whole == Picos::ZERO { 0.0 } else { 100.0 * picos / whole.0 as f64 }
}

/// In nccl-tests' unit, with more places where a tiny message would round to zero.
pub fn gigabytes_per_second(bytes_per_second: f64) -> String {
    let places = if bytes_per_second < GIGA { 6 } else { 2 };
    format!("{:.places$} GB/s", bytes_per_second / GIGA)
}

/// Of a valid schedule or program.
pub fn write_verdict(same_bits: bool, out: &mut dyn Write) -> io::Result<()> {
    let but = if same_bits { "" } else { ", but the ranks add in different orders, so their floats can differ" };
    field(out, "Verdict", format_args!("{GOOD}valid{GOOD:#}{but}"))
}
