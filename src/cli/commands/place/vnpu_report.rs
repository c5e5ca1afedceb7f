//! The tables, JSON and CSV of `tacos place vnpu`.

use crate::cli::output::{self, Align, Format, count, field, printable};
use crate::support::names::joined;
use crate::tools::place::vnpu::{self, Allocation, Assignment, ChipLoad, Dvpp, Job, Score, VnpuPlan};
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::{self, Write};

#[derive(Serialize)]
struct Answer {
    chip: &'static str,
    template: Option<&'static str>,
    degrades_to: Option<&'static str>,
    whole_chips: u32,
    ai_cores: u32,
    ai_cpus: Option<u32>,
    memory_gb: Option<f64>,
    memory_basis: Option<&'static str>,
    source: &'static str,
}

/// `chip_gb` is the memory of the whole chip, if the user gave it.
pub fn print_request(job: &Job, chip_gb: Option<u32>, format: Format) -> Result<()> {
    let (kind, template, cores) = (job.kind, job.demand.shape.template(), job.request.cores);
    let share = |gb: u32| f64::from(gb) * f64::from(cores) / f64::from(kind.cores);
    let memory = match (chip_gb, template) {
        (Some(gb), _) => Some((share(gb), "assumed: its share of --memory-gb")),
        (None, Some(template)) if kind.is_310p() => Some((template.memory_gb.into(), "second-hand, for a 24 GB chip")),
        (None, template) => template.map(|template| (template.memory_gb.into(), "from the template's name")),
    };
    let answer = Answer {
        chip: kind.name,
        template: template.map(|template| template.name),
        degrades_to: job.demand.fallback.and_then(Allocation::template).map(|template| template.name),
        whole_chips: cores / kind.cores,
        ai_cores: cores,
        ai_cpus: template.map(|template| template.cpus),
        memory_gb: memory.map(|(gb, _)| gb),
        memory_basis: memory.map(|(_, basis)| basis),
        source: vnpu::SOURCE,
    };
    match format {
        Format::Json => output::print_json(&answer),
        Format::Csv => output::print_csv(&[answer]),
        Format::Table => output::print(|out| {
            let whole = format!("none: {}", count(answer.whole_chips, "whole chip"));
            field(out, "Template", answer.template.unwrap_or(&whole))?;
            answer.degrades_to.iter().try_for_each(|name| field(out, "Degrades to", name))?;
            field(out, "Chip", kind.name)?;
            field(out, "AI Cores", cores)?;
            answer.ai_cpus.iter().try_for_each(|cpus| field(out, "AI CPUs", cpus))?;
            memory.iter().try_for_each(|(gb, basis)| field(out, "Memory", format_args!("{gb} GB ({basis})")))?;
            field(out, "Source", answer.source)
        }),
    }
}

#[derive(Serialize)]
struct Placed<'a> {
    job: &'a str,
    replica: u32,
    node: &'a str,
    kind: &'static str,
    chips: &'a [usize],
    template: Option<&'static str>,
    degraded_from: Option<&'static str>,
}

impl Placed<'_> {
    fn cells(&self) -> Vec<String> {
        let chips = joined(self.chips, " ");
        let (template, from) = (self.template.unwrap_or("whole"), self.degraded_from.unwrap_or_default());
        [self.job, &self.replica.to_string(), self.node, self.kind, &chips, template, from].map(String::from).into()
    }
}

#[derive(Serialize)]
struct Pending<'a> {
    job: &'a str,
    replica: u32,
    kind: &'static str,
    reason: String,
}

/// Chips of one node that each have this much left.
#[derive(Serialize)]
struct Leftover<'a> {
    node: &'a str,
    chips: Vec<usize>,
    ai_cores: u32,
    ai_cpus: u32,
    dvpp: &'static str,
}

#[derive(Serialize)]
pub struct Report<'a> {
    policy: &'static str,
    chips: usize,
    chips_used: usize,
    degraded: usize,
    proven_optimal: Option<bool>,
    volcano: Option<Score>,
    assumptions: Vec<String>,
    placements: Vec<Placed<'a>>,
    pending: Vec<Pending<'a>>,
    leftover: Vec<Leftover<'a>>,
}

impl<'a> Report<'a> {
    pub fn new(
        jobs: &'a [Job],
        predicted: &'a VnpuPlan,
        packed: Option<&'a VnpuPlan>,
        assumptions: Vec<String>,
    ) -> Self {
        let plan = packed.unwrap_or(predicted);
        let (mut placements, mut pending, mut reasons) = (Vec::new(), Vec::new(), BTreeMap::new());
        for pod in &plan.pods {
            let (Job { name: job, kind, demand, .. }, replica) = (&jobs[pod.job], pod.replica);
            let kind = kind.name;
            let name = |shape: Allocation| shape.template().map(|template| template.name);
            if let Some(Assignment { node, chips, shape, degraded }) = &pod.assignment {
                let (node, template) = (&plan.after.nodes[*node].name, name(*shape));
                let degraded_from = name(demand.shape).filter(|_| *degraded);
                placements.push(Placed { job, replica, node, kind, chips, template, degraded_from });
            } else {
                let reason = reasons.entry((kind, demand)).or_insert_with(|| plan.after.obstacle(kind, *demand));
                pending.push(Pending { job, replica, kind, reason: reason.clone() });
            }
        }
        let Score { chips_used, degraded, .. } = plan.score();
        Self {
            policy: if packed.is_some() { "pack" } else { "volcano" },
            chips: plan.after.nodes.iter().map(|node| node.chips.len()).sum(),
            chips_used,
            degraded,
            proven_optimal: packed.map(|plan| plan.proven_optimal),
            volcano: packed.map(|_| predicted.score()),
            assumptions,
            placements,
            pending,
            leftover: plan.after.nodes.iter().flat_map(leftover).collect(),
        }
    }

    /// What to say if pods are pending.
    pub fn failure(&self) -> Option<String> {
        let Pending { job, reason, .. } = self.pending.first()?;
        Some(format!("{} left pending; the first, of {job:?}: {reason}", count(self.pending.len(), "pod")))
    }

    pub fn print(&self, format: Format) -> Result<()> {
        match format {
            Format::Json => output::print_json(self),
            Format::Table => output::print(|out| self.write(out)),
            Format::Csv => {
                let heading = ["job", "replica", "node", "kind", "chips", "template", "degraded_from", "pending"];
                let placed = self.placements.iter().map(|pod| [pod.cells(), vec![String::new()]].concat());
                let pending = self.pending.iter().map(|pod| {
                    [pod.job, &pod.replica.to_string(), "", pod.kind, "", "", "", &pod.reason].map(String::from).into()
                });
                output::print_cells(std::iter::once(heading.map(String::from).into()).chain(placed).chain(pending))
            }
        }
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let policy = match self.proven_optimal {
            None => "volcano (predicted; the scheduler may break ties otherwise)",
            Some(true) => "pack (proven optimal)",
            Some(false) => "pack (not proven optimal)",
        };
        let (placed, pending) = (self.placements.len(), self.pending.len());
        field(out, "Policy", policy)?;
        field(out, "Pods", format_args!("{placed} placed, {} degraded, {pending} pending", self.degraded))?;
        field(out, "Chips in use", format_args!("{} of {}", self.chips_used, self.chips))?;
        if let Some(volcano) = self.volcano {
            let changes = [
                (volcano.pending, pending, "pending pod"),
                (volcano.chips_used, self.chips_used, "chip"),
                (volcano.degraded, self.degraded, "degradation"),
            ];
            let changes = changes.into_iter().filter(|(old, new, _)| old != new).map(|(old, new, noun)| {
                format!("{} {}", count(old.abs_diff(new), noun), if new < old { "fewer" } else { "more" })
            });
            let saving = joined(changes, ", ");
            field(out, "Saving over volcano", if saving.is_empty() { "none" } else { &saving })?;
        }
        let heading = ["Job", "Replica", "Node", "Kind", "Chips", "Template", "Degraded from"];
        table(out, &heading, self.placements.iter().map(Placed::cells))?;
        let left = self.leftover.iter().map(|row| {
            let chips = joined(&row.chips, " ");
            vec![row.node.into(), chips, row.ai_cores.to_string(), row.ai_cpus.to_string(), row.dvpp.into()]
        });
        table(out, &["Leftover on", "Chips", "AI Cores each", "AI CPUs each", "DVPP"], left)?;
        let pending = self.pending.iter().map(|pod| vec![pod.job.into(), pod.replica.to_string(), pod.reason.clone()]);
        table(out, &["Pending", "Replica", "Reason"], pending)
    }
}

fn leftover(node: &vnpu::Node) -> impl Iterator<Item = Leftover<'_>> {
    let mut equal = BTreeMap::<ChipLoad, Vec<usize>>::new();
    for (chip, &load) in node.chips.iter().enumerate().filter(|(_, load)| load.cores < node.kind.cores) {
        equal.entry(load).or_default().push(chip);
    }
    equal.into_iter().rev().map(|(load, chips)| Leftover {
        node: &node.name,
        chips,
        ai_cores: node.kind.cores - load.cores,
        ai_cpus: node.kind.cpus - load.cpus,
        dvpp: match load.dvpp {
            Dvpp::None => "free",
            Dvpp::All if node.kind.exclusive_dvpp => "taken",
            _ => "shared",
        },
    })
}

/// Writes a table after a blank line, unless it has no rows.
fn table(out: &mut dyn Write, heading: &[&str], rows: impl ExactSizeIterator<Item = Vec<String>>) -> io::Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    writeln!(out)?;
    let rows = rows.map(|row| row.into_iter().map(|cell| printable(&cell)));
    output::write_table(heading.iter().copied(), rows, Align::Left, out)
}
