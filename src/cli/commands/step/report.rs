//! Prints a step: its lines and total as written, the orders of its axes, and the best of them.

use super::layout::Layout;
use super::model::{Derived, SplitRow};
use crate::cli::output::hot_rank::Hot;
use crate::cli::output::{self, Align, Format, GOOD, HEADING, field, printable, summary, write_table};
use crate::formats::topology::Machine;
use crate::model::step::{Pattern, Step, axes};
use crate::model::topology::{NodeId, Topology};
use crate::support::units::{Bytes, Picos};
use crate::tools::step::orders::Order;
use crate::tools::step::tiers;
use crate::tools::step::{Clock, Placed, TooLong, Total};
use serde::Serialize;
use std::io::{self, Write};

/// The orders and the splits that a table lists. JSON has all.
const LISTED: usize = 10;

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(skip)]
    fabric: &'a Topology,
    topology: &'a str,
    ranks: usize,
    library: Option<&'static str>,
    model: Option<Derived>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    splits: Vec<SplitRow>,
    axes: Vec<AxisRow>,
    rows: Vec<Row>,
    hot_ranks: Vec<HotRow>,
    blocking_us: f64,
    overlapped_us: f64,
    communication_us: f64,
    lower_bound_us: f64,
    predicted_us: Option<f64>,
    compute_us: Option<f64>,
    step_us: Option<f64>,
    basis: &'static str,
    orders: Vec<OrderRow>,
    best: Option<Layout>,
}

#[derive(Serialize)]
struct AxisRow {
    name: String,
    size: u32,
    tier: String,
}

#[derive(Serialize)]
struct Row {
    name: String,
    axis: String,
    kind: &'static str,
    size_bytes: u64,
    count: u32,
    overlap: bool,
    time_us: f64,
    predicted_us: Option<f64>,
    lower_bound_us: f64,
    bottleneck: String,
    tier: String,
    /// `simulated`, or `bound` where there is no schedule.
    basis: &'static str,
}

#[derive(Serialize)]
struct HotRow {
    /// Of `rows`.
    row: usize,
    #[serde(flatten)]
    hot: Hot,
}

#[derive(Serialize)]
struct OrderRow {
    axes: Vec<String>,
    order: String,
    communication_us: f64,
    basis: &'static str,
    as_written: bool,
}

impl<'a> Report<'a> {
    pub fn new(
        (clock, machine): (&Clock<'a>, &Machine),
        (placed, ranks): (&Placed, &[NodeId]),
        predicted: Vec<Option<Picos>>,
        orders: &[Order],
        mut model: Option<Derived>,
    ) -> Result<Self, TooLong> {
        let (topology, step) = (clock.topology, &*placed.step);
        if machine.constants().is_none() {
            output::note(
                "the predicted times are those of the plain model, since the GPU is of no known generation; set `gpu` in the topology",
            );
        }
        let total = clock.total(placed);
        let timings = placed.lines.iter().map(|&key| clock.timing(key).expect("the written order was timed"));
        let predicted: Vec<_> =
            predicted.iter().zip(timings.clone()).map(|(time, it)| time.map(|time| time.max(it.bound.time))).collect();
        let rows = step.traffic.iter().zip(timings.clone()).zip(&predicted).map(|((line, timing), predicted)| Row {
            name: line.name.clone(),
            axis: step.names(&line.axes),
            kind: line.pattern.name(),
            size_bytes: line.size.0,
            count: line.count,
            overlap: line.overlap,
            time_us: timing.time.micros(),
            predicted_us: predicted.map(Picos::micros),
            lower_bound_us: timing.bound.time.micros(),
            bottleneck: timing.bound.bottleneck.clone(),
            tier: tiers::name(topology, &step.groups(&line.axes, ranks)),
            basis: if timing.busy.is_some() { "simulated" } else { "bound" },
        });
        let hot_ranks = step.traffic.iter().enumerate().filter_map(|(row, line)| match &line.pattern {
            Pattern::Matrix(matrix) => Some(HotRow { row, hot: Hot::of(matrix, &step.groups(&line.axes, ranks)[0]) }),
            _ => None,
        });
        let axes = step.axes.iter().enumerate().map(|(index, axis)| AxisRow {
            name: axis.name.clone(),
            size: axis.size,
            tier: tiers::name(topology, &step.groups(&[index], ranks)),
        });
        let in_order = |order: &Order| Vec::from_iter(order.axes.iter().map(|&axis| &step.axes[axis]));
        let order_row = |order: &Order| OrderRow {
            axes: in_order(order).iter().map(|axis| axis.name.clone()).collect(),
            order: axes::spelled(in_order(order)),
            communication_us: order.total.communication.micros(),
            basis: order.total.basis(),
            as_written: order.axes.is_sorted(),
        };
        // The library is taken to load the links as the schedules do.
        let in_library = |times: Vec<Picos>| {
            Total::of(step, times.into_iter().zip(timings).map(|(time, it)| (time, it.busy.as_deref()))).checked(step)
        };
        let in_library = predicted.iter().copied().collect::<Option<_>>().map(in_library).transpose()?;
        orders.iter().try_for_each(|order| order.total.checked(step).map(drop))?;
        let Step { compute, .. } = *step;
        Ok(Self {
            fabric: topology,
            topology: topology.name(),
            ranks: ranks.len(),
            library: machine.library_name(),
            splits: model.as_mut().map(|model| std::mem::take(&mut model.splits)).unwrap_or_default(),
            model,
            axes: axes.collect(),
            rows: rows.collect(),
            hot_ranks: hot_ranks.collect(),
            blocking_us: total.blocking.micros(),
            overlapped_us: total.overlapped.micros(),
            communication_us: total.communication.micros(),
            lower_bound_us: clock.total_bound(placed).micros(),
            predicted_us: in_library.map(|total| total.communication.micros()),
            compute_us: compute.map(Picos::micros),
            step_us: compute.map(|compute| (compute + total.communication).micros()),
            basis: total.basis(),
            orders: orders.iter().map(order_row).collect(),
            best: orders.first().map(|order| Layout::of(&in_order(order))),
        })
    }

    pub fn print(&self, format: Format) -> anyhow::Result<()> {
        match format {
            Format::Json => output::print_json(self),
            Format::Csv => output::print_csv(&self.rows),
            Format::Table => output::print(|out| {
                self.write_splits(out)?;
                self.write_job(out)?;
                self.write_lines(out)?;
                self.write_orders(out)
            }),
        }
    }

    fn write_splits(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.splits.is_empty() {
            return Ok(());
        }
        writeln!(out, "{HEADING}Splits that fit, best first{}{HEADING:#}", shown(self.splits.len()))?;
        let row = |it: &SplitRow| {
            let bubble = format!("{:.0}%", it.bubble_percent);
            [
                it.parallel.clone(),
                gigabytes(it.memory_bytes),
                time(it.communication_us),
                bubble,
                time(it.overhead_us),
                it.basis.into(),
            ]
        };
        let heading = ["Split", "Memory", "Communication", "Bubble", "With the bubble", "Basis"];
        write_table(heading, self.splits.iter().take(LISTED).map(row), Align::Left, out)?;
        writeln!(out)
    }

    fn write_job(&self, out: &mut dyn Write) -> io::Result<()> {
        summary::write_topology(self.fabric, out)?;
        if let Some(model) = &self.model {
            let [all, own] = [model.parameters, model.parameters_per_npu].map(|count| count as f64 / 1e9);
            let memory = gigabytes(model.memory_bytes);
            field(out, "Model", format_args!("{all:.1}G parameters; {own:.2}G and an estimated {memory} on each NPU"))?;
            let (runs, Derived { batch, sequence_length, bubble_percent, .. }) =
                (output::count(model.micro_batches, "micro-batch"), model);
            field(
                out,
                "Batch",
                format_args!(
                    "{batch} x {sequence_length} tokens, in {runs}; a pipeline bubble of {bubble_percent:.0}%"
                ),
            )?;
        }
        let axis = |AxisRow { name, size, tier }: &AxisRow| {
            field(
                out,
                &format!("Axis {}", printable(name)),
                format_args!("{}; tier: {}", output::count(size, "rank"), printable(tier)),
            )
        };
        self.axes.iter().try_for_each(axis)
    }

    fn write_lines(&self, out: &mut dyn Write) -> io::Result<()> {
        let row = |row: &Row| {
            [
                printable(&row.axis),
                format!("{} {}", row.kind, printable(&row.name)),
                Bytes(row.size_bytes).to_string(),
                format!("{}{}", row.count, if row.overlap { " overlapped" } else { "" }),
                if row.basis == "bound" { "-".into() } else { time(row.time_us) },
                row.predicted_us.map_or("-".into(), time),
                time(row.lower_bound_us),
                printable(&row.bottleneck),
            ]
        };
        let predicted = self.library.map_or("Predicted".into(), |name| format!("Predicted {name}"));
        let heading = ["Axis", "Traffic", "Size", "Count", "Simulated", &predicted, "Lower bound", "Bottleneck"];
        writeln!(out)?;
        write_table(heading, self.rows.iter().map(row), Align::Left, out)?;
        writeln!(out)?;
        for HotRow { row, hot } in &self.hot_ranks {
            field(out, "Hot rank", format_args!("on axis {}, {hot}", printable(&self.rows[*row].axis)))?;
        }
        field(out, "Blocking", time(self.blocking_us))?;
        if self.overlapped_us > 0.0 {
            let beside = if self.compute_us.is_some() { " and the computation" } else { "" };
            field(out, "Overlapped", format_args!("{}, beside the blocking lines{beside}", time(self.overlapped_us)))?;
        }
        let (total, least) = (time(self.communication_us), time(self.lower_bound_us));
        field(out, "Communication", format_args!("{GOOD}{total}{GOOD:#} {} (lower bound {least})", self.basis))?;
        self.predicted_us.iter().try_for_each(|&micros| field(out, &predicted, time(micros)))?;
        let Some((compute, step)) = self.compute_us.zip(self.step_us) else { return Ok(()) };
        field(out, "Step", format_args!("{}, with the {} of computation that was given", time(step), time(compute)))
    }

    fn write_orders(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(best) = &self.best else { return Ok(()) };
        writeln!(out, "\n{HEADING}Orders, the fastest-varying axis first{}{HEADING:#}", shown(self.orders.len()))?;
        let listed = self.orders.iter().enumerate().filter(|(place, order)| *place < LISTED || order.as_written);
        let row = |(_, it): (_, &OrderRow)| {
            [
                printable(&it.order),
                time(it.communication_us),
                format!("{}{}", it.basis, if it.as_written { ", as written" } else { "" }),
            ]
        };
        write_table(["Order", "Communication", "Basis"], listed.map(row), Align::Left, out)?;
        let gain = match 100.0 * (1.0 - self.orders[0].communication_us / self.communication_us) {
            _ if self.orders[0].as_written => "as written".into(),
            gain if gain >= 1.0 => format!("{gain:.1}% less communication than as written"),
            _ => "within 1% of the order as written".into(),
        };
        writeln!(out)?;
        field(out, "Best order", format_args!("{GOOD}{}{GOOD:#}: {gain}", printable(&best.order)))?;
        let caveat = best.megatron_caveat.map(|caveat| format!(" (but {caveat})")).unwrap_or_default();
        field(out, "Megatron", format_args!("{}{caveat}", printable(&best.megatron)))?;
        field(out, "PyTorch", &best.pytorch)?;
        field(out, "JAX", &best.jax)
    }
}

fn time(micros: f64) -> String {
    Picos::from_micros(micros).to_string()
}

fn gigabytes(bytes: u64) -> String {
    format!("{:.1} GB", bytes as f64 / summary::GIGA)
}

fn shown(all: usize) -> String {
    if all > LISTED { format!(" ({LISTED} of {all})") } else { String::new() }
}
