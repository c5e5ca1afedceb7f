//! The chosen hosts, their predicted time, and the gain over the order by name.

use super::job::Label;
use crate::cli::output::{self, GOOD, ReportFormat, count, field, printable};
use crate::formats::topology::Machine;
use crate::model::topology::{HostId, HostNames};
use crate::support::host_list;
use crate::support::units::{Bytes, Picos};
use crate::tools::place::hosts::{FreeHosts, Placement, Reason, Survey};
use crate::tools::predict::Routing;
use itertools::Itertools;
use serde::Serialize;
use std::io::{self, Write};

/// What a line of 120 columns leaves beside a label.
const VALUE_WIDTH: usize = 99;

/// The table lists no more hosts than fill so many lines.
const MOST_HOST_LINES: usize = 6;

#[derive(Serialize)]
pub struct Report<'a> {
    /// In rank order.
    pub hosts: Vec<&'a str>,
    predicted_us: f64,
    baseline_us: Option<f64>,
    /// The share of the baseline's time that is saved.
    gain_percent: Option<f64>,
    limit: Option<&'a str>,
    #[serde(flatten)]
    job: Label,
    pub ranks: usize,
    library: Option<&'static str>,
    model: &'static str,
    routing: &'static str,
    leaf_switches: usize,
    pub partition: Option<&'a str>,
    free_hosts: usize,
    not_free: Vec<NotFree<'a>>,
    candidates: usize,
    exhaustive: bool,
    #[serde(skip)]
    placement: &'a Placement,
}

#[derive(Serialize)]
struct NotFree<'a> {
    reason: String,
    hosts: Vec<&'a str>,
}

/// In Slurm's notation, cut after `width` characters.
pub fn short_list<'a>(names: impl IntoIterator<Item = &'a str>, width: usize) -> String {
    cut(printable(&host_list::compress(names)), width)
}

fn cut(text: String, width: usize) -> String {
    if text.chars().count() <= width { text } else { text.chars().take(width - 3).chain("...".chars()).collect() }
}

impl<'a> Report<'a> {
    pub fn new(
        (names, survey, machine): (&'a HostNames<'_>, &Survey, &Machine),
        (hosts, partition): (&FreeHosts, Option<&'a str>),
        (job, routing): (Label, Routing),
        placement: &'a Placement,
    ) -> Self {
        let named = |hosts: &[HostId]| hosts.iter().map(|&host| &*names[host].name).collect();
        let not_free =
            |(reason, hosts): (&Reason, &Vec<HostId>)| NotFree { reason: reason.to_string(), hosts: named(hosts) };
        let gain = |baseline: Picos| 100.0 * (baseline - placement.time).0 as f64 / baseline.0.max(1) as f64;
        Self {
            hosts: named(&placement.hosts),
            predicted_us: placement.time.micros(),
            baseline_us: placement.baseline.map(Picos::micros),
            gain_percent: placement.baseline.map(gain),
            limit: placement.limit.as_deref(),
            job,
            ranks: placement.hosts.iter().map(|&host| names[host].npus.len()).sum(),
            library: machine.library_name(),
            model: machine.model_name(),
            routing: if routing == Routing::Adaptive { "adaptive" } else { "ecmp" },
            leaf_switches: survey.leaves(&placement.hosts),
            partition,
            free_hosts: hosts.free.len(),
            not_free: hosts.others.iter().map(not_free).collect(),
            candidates: placement.candidates,
            exhaustive: placement.is_exhaustive,
            placement,
        }
    }

    pub fn print(&self, format: ReportFormat) -> anyhow::Result<()> {
        match format {
            ReportFormat::Table => output::print(|out| self.write(out)),
            ReportFormat::Json => output::print_json(self),
        }
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let by_name = match self.hosts.len() {
            1 => "the first free host by name".to_owned(),
            hosts => format!("the first {hosts} free hosts by name"),
        };
        let verdict = match self.placement.baseline.zip(self.gain_percent) {
            Some((time, gain)) if gain >= 1.0 => format!("{gain:.0}% less than the {time} of {by_name}"),
            Some(_) => format!("about the same as on {by_name}"),
            None => format!("while {by_name} do not reach each other"),
        };
        field(out, "Predicted time", format_args!("{GOOD}{}{GOOD:#}, {verdict}", self.placement.time))?;
        for (line, list) in self.host_lines().iter().enumerate() {
            field(out, if line == 0 { "Hosts in rank order" } else { "" }, list)?;
        }
        let mut line = |label: &str, value: String| field(out, label, cut(printable(&value), VALUE_WIDTH));
        let job = match &self.job {
            Label::Collective { collective, size_bytes } => format!("{collective} of {}", Bytes(*size_bytes)),
            Label::Step { axes, .. } => format!("the communication of a step with {axes}"),
        };
        line("Job", format!("{job}, on {}, by the {} model", count(self.ranks, "rank"), self.model))?;
        if let Label::Step { axes, flags: Some(flags) } = &self.job {
            line("Split", format!("--parallel {axes} {flags}"))?;
        }
        self.limit.iter().try_for_each(|&limit| line("Limited by", limit.to_owned()))?;
        line("Leaf switches", self.leaf_switches.to_string())?;
        let all = self.free_hosts + self.not_free.iter().map(|it| it.hosts.len()).sum::<usize>();
        let within = self.partition.map(|name| format!(", in partition {name}")).unwrap_or_default();
        line("Free hosts", format!("{} of {all}{within}", self.free_hosts))?;
        for (at, NotFree { reason, hosts }) in self.not_free.iter().enumerate() {
            line(
                if at == 0 { "Not free" } else { "" },
                format!("{} {reason}: {}", hosts.len(), host_list::compress(hosts)),
            )?;
        }
        Ok(())
    }

    /// Each line is a whole list in Slurm's notation.
    fn host_lines(&self) -> Vec<String> {
        let (mut rest, mut lines) = (&self.hosts[..], Vec::new());
        while !rest.is_empty() && lines.len() < MOST_HOST_LINES {
            let lengths = (1..=rest.len()).collect_vec();
            let fitting = lengths.partition_point(|&length| host_list::compress(&rest[..length]).len() <= VALUE_WIDTH);
            let (line, later) = rest.split_at(fitting.max(1));
            lines.push(short_list(line.iter().copied(), VALUE_WIDTH));
            rest = later;
        }
        lines.extend((!rest.is_empty()).then(|| format!("and {} more, which --emit hostfile lists", rest.len())));
        lines
    }
}
