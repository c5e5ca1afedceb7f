//! Prints a step: its lines and total as written, the orders of its axes, and the best of them.

mod model;
mod text;

pub use model::ModelPart;

use super::layout::Layout;
use crate::cli::output::hot_rank::Hot;
use crate::cli::output::{self, Format};
use crate::formats::topology::Machine;
use crate::model::step::{Pattern, Step, axes};
use crate::model::topology::{NodeId, Topology};
use crate::support::units::Picos;
use crate::tools::step::orders::Order;
use crate::tools::step::tiers;
use crate::tools::step::{Clock, Library, Placed, TooLong};
use serde::Serialize;

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(skip)]
    fabric: &'a Topology,
    topology: &'a str,
    ranks: usize,
    library: Option<&'static str>,
    #[serde(flatten)]
    model: ModelPart,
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
        library: &Library<'_>,
        orders: &[Order],
        model: ModelPart,
    ) -> Result<Self, TooLong> {
        let (topology, step) = (clock.topology, &*placed.step);
        if machine.constants().is_none() {
            output::note(
                "the predicted times are those of the plain model, since the GPU is of no known generation; set `gpu` in the topology",
            );
        }
        let total = clock.total(placed);
        let timings = placed.lines.iter().map(|&key| clock.timing(key).expect("the written order was timed"));
        let predicted: Vec<_> = step.traffic.iter().map(|line| library.line(step, line).ok()).collect();
        let rows = step.traffic.iter().zip(timings.clone()).zip(&predicted).map(|((line, timing), predicted)| Row {
            name: line.name.clone(),
            axis: step.names(&line.axes),
            kind: line.pattern.name(),
            size_bytes: line.size.0,
            count: line.count,
            overlap: line.overlap.is_some(),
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
        let in_library = library.total(step).ok().map(|total| total.checked(step)).transpose()?;
        orders.iter().try_for_each(|order| order.total.checked(step).map(drop))?;
        let Step { compute, .. } = *step;
        let timed = Vec::from_iter(orders.iter().map(|order| (&order.axes[..], order.total.communication)));
        let best = Layout::of(step, &timed, model.recipe.as_ref());
        Ok(Self {
            fabric: topology,
            topology: topology.name(),
            ranks: ranks.len(),
            library: machine.library_name(),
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
            step_us: compute.map(|_| in_library.unwrap_or(total).time(step).micros()),
            basis: total.basis(),
            orders: orders.iter().map(order_row).collect(),
            best,
        })
    }

    pub fn print(&self, format: Format) -> anyhow::Result<()> {
        match format {
            Format::Json => output::print_json(self),
            Format::Csv => output::print_csv(&self.rows),
            Format::Table => output::print(|out| self.write(out)),
        }
    }
}
