//! A stencil's plan, for people and for scripts.

use super::solve::Outcome;
use crate::cli::output::summary::{Summary, write_topology};
use crate::cli::output::{self, Align, Format, GOOD, count, field, print_csv, write_table};
use crate::support::units::{Bytes, Picos};
use crate::tools::halo::{AXES, CandidateCut, Cuts, HaloPlan, HaloRequest};
use serde::Serialize;
use serde_json::json;
use std::io::{self, Write};

/// A longer table is cut short, in favour of CSV.
const MOST_ROWS: usize = 64;

pub struct Report<'a> {
    pub request: &'a HaloRequest<'a>,
    pub plan: &'a HaloPlan,
    pub run: Option<&'a Outcome>,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    plan: serde_json::Value,
    #[serde(flatten)]
    run: Option<&'a Outcome>,
}

/// A part spans `x_start..x_end`, and so on. A 2D grid has no z.
#[derive(Serialize)]
struct Part {
    rank: usize,
    npu: u32,
    speed: f64,
    cells: u64,
    x_start: i64,
    x_end: i64,
    y_start: i64,
    y_end: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    z_start: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    z_end: Option<i64>,
    neighbours: usize,
    sent_bytes: u64,
    compute_us: f64,
    interior_us: f64,
}

fn style(cuts: Cuts) -> &'static str {
    if cuts.is_strips() { "strips" } else { "blocks" }
}

impl Report<'_> {
    pub fn print(&self, format: Format) -> anyhow::Result<()> {
        match format {
            Format::Table => output::print(|out| {
                self.run.map_or(Ok(()), |run| run.write(out))?;
                self.write_verdict(out)?;
                self.write_job(out)?;
                self.write_trials(out)?;
                self.write_parts(out)
            }),
            Format::Json => output::print_json(&Json { plan: self.json(), run: self.run }),
            Format::Csv => print_csv(&self.parts()),
        }
    }

    fn parts(&self) -> Vec<Part> {
        let (layout, solid) = (&self.plan.layout, self.request.stencil.grid.as_slice().len() == 3);
        let part = |rank: usize| {
            let (block, load) = (layout.partition.parts[rank], layout.loads[rank]);
            Part {
                rank,
                npu: self.request.npus[rank].0,
                speed: self.request.speeds.by_rank()[rank],
                cells: block.cells(),
                x_start: block.start[0],
                x_end: block.end[0],
                y_start: block.start[1],
                y_end: block.end[1],
                z_start: solid.then_some(block.start[2]),
                z_end: solid.then_some(block.end[2]),
                neighbours: load.neighbours,
                sent_bytes: load.sent.0,
                compute_us: load.compute.micros(),
                interior_us: load.interior.micros(),
            }
        };
        (0..layout.loads.len()).map(part).collect()
    }

    /// How many times faster the step is than one of this `time`.
    fn gain(&self, time: Picos) -> f64 {
        time.0 as f64 / self.plan.step.overlapped.0 as f64
    }

    fn compute(&self) -> Picos {
        self.plan.layout.loads.iter().map(|load| load.compute).max().unwrap_or_default()
    }

    fn sent(&self) -> Bytes {
        self.plan.layout.loads.iter().map(|load| load.sent).sum()
    }

    fn json(&self) -> serde_json::Value {
        let (HaloRequest { stencil, topology, .. }, plan) = (self.request, self.plan);
        let cuts = plan.layout.partition.cuts;
        let trial = |trial: &CandidateCut| {
            json!({
                "partition": style(trial.cuts),
                "part_grid": trial.cuts.as_slice(),
                "step_us": trial.step.overlapped.micros(),
                "step_without_overlap_us": trial.step.without_overlap.micros(),
                "simulated": trial.simulated,
            })
        };
        json!({
            "topology": topology.name(),
            "npus": topology.npus(),
            "ranks": self.request.npus.len(),
            "grid": stencil.grid.as_slice(),
            "halo_cells": stencil.width,
            "stencil": stencil.shape(),
            "element_bytes": stencil.element.0,
            "periodic": stencil.periodic[..cuts.as_slice().len()],
            "cells_per_s": self.request.rate.per_second(),
            "partition": style(cuts),
            "part_grid": cuts.as_slice(),
            "parts": self.parts(),
            "compute_us": self.compute().micros(),
            "exchange_us": plan.solution.report.time.micros(),
            "exchange_bytes": self.sent().0,
            "exchange": Summary::of(&plan.solution).json(),
            "step_us": plan.step.overlapped.micros(),
            "step_without_overlap_us": plan.step.without_overlap.micros(),
            "one_rank_step_us": plan.one_rank.micros(),
            "speedup": self.gain(plan.one_rank),
            "even_step_us": plan.even.overlapped.micros(),
            "gain_over_even": self.gain(plan.even.overlapped),
            "candidates": plan.trials.iter().map(trial).collect::<Vec<_>>(),
        })
    }

    fn write_verdict(&self, out: &mut dyn Write) -> io::Result<()> {
        let (HaloRequest { speeds, rate, .. }, plan) = (self.request, self.plan);
        let (with, without) = (plan.step.overlapped, plan.step.without_overlap);
        field(out, "Predicted step", format_args!("{GOOD}{with}{GOOD:#} with overlap, {without} without"))?;
        let (alone, speedup) =
            (if speeds.is_even() { "one rank" } else { "one rank, the fastest" }, self.gain(plan.one_rank));
        field(out, "Speed-up", format_args!("{speedup:.2}x over {alone} ({})", plan.one_rank))?;
        if !speeds.is_even() {
            let even = plan.even.overlapped;
            field(out, "Gain over even parts", format_args!("{:.2}x (even parts take {even})", self.gain(even)))?;
        }
        field(
            out,
            "Compute",
            format_args!("{} on the busiest rank, at {:e} cells/s", self.compute(), rate.per_second()),
        )?;
        let report = &plan.solution.report;
        let exchange = match plan.layout.loads.iter().map(|load| load.neighbours).sum::<usize>() {
            0 => "none".to_owned(),
            messages => {
                let (time, bound) = (report.time, report.bound.time);
                format!("{time} simulated (lower bound {bound}), {} in {}", self.sent(), count(messages, "message"))
            }
        };
        field(out, "Exchange", exchange)
    }

    fn write_job(&self, out: &mut dyn Write) -> io::Result<()> {
        let (HaloRequest { stencil, topology, npus, speeds, .. }, plan) = (self.request, self.plan);
        write_topology(topology, out)?;
        let wraps: Vec<_> = (0..3).filter(|&axis| stencil.periodic[axis]).map(|axis| AXES[axis].to_string()).collect();
        let wraps = if wraps.is_empty() { String::new() } else { format!(", periodic in {}", wraps.join(", ")) };
        field(out, "Grid", format_args!("{} cells of {}{wraps}", stencil.grid, stencil.element))?;
        field(out, "Stencil", format_args!("{}, with a halo of {}", stencil.shape(), count(stencil.width, "cell")))?;
        let (cuts, sized) = (plan.layout.partition.cuts, if speeds.is_even() { "" } else { ", sized by speed" });
        field(out, "Partition", format_args!("{cuts} {} on {}{sized}", style(cuts), count(npus.len(), "rank")))
    }

    fn write_trials(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.plan.trials.len() < 2 {
            return Ok(());
        }
        let row = |&CandidateCut { cuts, step, simulated }: &CandidateCut| {
            let time = |time| format!("{}{time}", if simulated { "" } else { "at least " });
            vec![format!("{cuts} {}", style(cuts)), time(step.overlapped), time(step.without_overlap)]
        };
        let heading = ["Candidate", "With overlap", "Without overlap"];
        writeln!(out)?;
        write_table(heading, self.plan.trials.iter().map(row), Align::Right, out)
    }

    fn write_parts(&self, out: &mut dyn Write) -> io::Result<()> {
        let (layout, axes) = (&self.plan.layout, 0..self.request.stencil.grid.as_slice().len());
        let mut heading = ["Rank", "NPU", "Speed"].map(String::from).to_vec();
        heading.extend(axes.clone().map(|axis| AXES[axis].to_string()));
        heading.extend(["Cells", "Neighbours", "Sends", "Compute"].map(String::from));
        let hosts = self.request.topology.host_names();
        let row = |part: &Part| {
            let (block, load) = (layout.partition.parts[part.rank], layout.loads[part.rank]);
            let npu = output::printable(&hosts.label(self.request.npus[part.rank]));
            let mut row = vec![part.rank.to_string(), npu, part.speed.to_string()];
            row.extend(axes.clone().map(|axis| format!("{}-{}", block.start[axis], block.end[axis] - 1)));
            row.extend([part.cells.to_string(), load.neighbours.to_string()]);
            row.extend([load.sent.to_string(), load.compute.to_string()]);
            row
        };
        let parts = self.parts();
        writeln!(out)?;
        write_table(heading, parts.iter().take(MOST_ROWS).map(row), Align::Right, out)?;
        match parts.len().saturating_sub(MOST_ROWS) {
            0 => Ok(()),
            left => writeln!(out, "... and {}; --format csv lists all", count(left, "more part")),
        }
    }
}
