//! What a schedule achieves, for people and as JSON.

pub use super::fields::{
    GIGA, LISTED_FAULTS, write_bandwidths, write_faults, write_job, write_time, write_topology, write_verdict,
};
use super::hot_rank::Hot;
use super::{count, field};
use crate::judge::report::Report;
use crate::model::schedule::Schedule;
use crate::support::units::Picos;
use crate::synth::{Loss, Search, Solution};
use serde::Serialize;
use std::io::{self, Write};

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
        write_time(report, out)?;
        self.loss.map_or(Ok(()), |loss| self.write_loss(loss, out))?;
        if let Origin::File { written, same_bits } = self.origin {
            if written != report.time {
                field(out, "Time in the file", written)?;
            }
            if !same_bits {
                write_verdict(same_bits, out)?;
            }
        }
        write_job(self.schedule, out)?;
        self.hot_rank.iter().try_for_each(|hot| field(out, "Hot rank", hot.words(self.schedule.topology())))?;
        if report.time > Picos::ZERO {
            write_bandwidths(report.algbw, report.busbw, out)?;
            let LinkUse { links, used_links, mean_percent, max_percent } = self.link_use();
            let transfers = count(report.usage.transfers, "transfer");
            let busy = format!("{mean_percent:.1}% mean, {max_percent:.1}% busiest");
            field(out, "Link use", format_args!("{busy}; {used_links} of {links} links carry {transfers}"))?;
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
        let healthy = format!("the {}{ranks} without the faults", loss.healthy);
        let text = match loss.percent().zip(loss.proven_percent()) {
            None => format!("all of the time, against {healthy}"),
            Some((percent @ ..=-0.05, _)) => {
                format!("none: the ranks that are left take {:.1}% less than {healthy}", -percent)
            }
            Some((..0.05, _)) => format!("none against {healthy}"),
            Some((percent, ..0.05)) => format!("{percent:.1}% more than {healthy}"),
            Some((percent, proven)) => {
                format!("{percent:.1}% more than {healthy}; no schedule loses under {proven:.1}%")
            }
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

/// Zero if the whole time is zero, as on a single NPU.
fn percent(picos: f64, whole: Picos) -> f64 {
    if whole == Picos::ZERO { 0.0 } else { 100.0 * picos / whole.0 as f64 }
}
