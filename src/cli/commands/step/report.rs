//! Prints a step: its lines and total as written, the orders of its axes, and the best of them.

mod model;
mod text;

pub use model::ModelPart;

use super::layout::Layout;
use crate::cli::output::hot_rank::Hot;
use crate::cli::output::{self, Format};
use crate::formats::topology::Machine;
use crate::model::step::{Pattern, Step};
use crate::model::topology::Topology;
use crate::support::units::Picos;
use crate::tools::predict::PredictError;
use crate::tools::step::orders::Order;
use crate::tools::step::{Basis, Library, Synthesis, TooLong, Total, tiers};
use serde::Serialize;

/// All that was found of a step.
pub struct Times<'a, 'b> {
    pub library: &'b Library<'a>,
    /// With each line's part.
    pub predicted: &'b Result<(Total, Vec<Picos>), PredictError>,
    pub synthesis: &'b Synthesis<'b>,
    /// With schedules that pay the library's costs.
    pub charged: Option<Total>,
    pub orders: &'b [Order],
}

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
    bubble_us: Option<f64>,
    step_us: Option<f64>,
    synthesized_step_us: Option<f64>,
    basis: &'static str,
    saving: Option<Saving>,
    /// Why the library cannot run the step, if it cannot.
    no_prediction: Option<String>,
    orders: Vec<OrderRow>,
    best: Option<Layout>,
}

/// What synthesized schedules would save, if they paid the library's costs.
#[derive(Serialize)]
struct Saving {
    time_us: f64,
    /// Of the step, or without a computation of its communication.
    percent: f64,
    basis: &'static str,
}

#[derive(Serialize)]
struct AxisRow {
    name: String,
    size: u32,
    tier: String,
    folded: bool,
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
    basis: Basis,
    /// Its part of the library's communication, over all its runs.
    exposed_us: Option<f64>,
    /// Whether the prediction has other NPUs forward its data.
    relayed: bool,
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
    predicted_us: Option<f64>,
    step_us: Option<f64>,
    communication_us: Option<f64>,
    basis: &'static str,
    as_written: bool,
}

impl<'a> Report<'a> {
    pub fn new(step: &Step, machine: &Machine, times: &Times<'a, '_>, model: ModelPart) -> Result<Self, TooLong> {
        let Times { library, synthesis, charged, orders, .. } = *times;
        let (topology, ranks) = (library.predictor().fabric.topology, library.npus());
        if machine.constants().is_none() {
            output::note(
                "the predicted times are those of the plain model, since the GPU is of no known generation; set `gpu` in the topology",
            );
        }
        let (total, by_line) = (synthesis.total(), times.predicted.as_ref().ok());
        let predicted = by_line.map(|it| it.0.checked(step)).transpose()?;
        let rows = step.traffic.iter().zip(synthesis.lines()).enumerate().map(|(at, (line, timing))| Row {
            name: line.name.clone(),
            axis: step.names(&line.axes),
            kind: line.pattern.name(),
            size_bytes: line.size.0,
            count: line.count,
            overlap: line.overlap.is_some(),
            time_us: timing.time.micros(),
            predicted_us: library.line(step, line).ok().map(Picos::micros),
            lower_bound_us: timing.bound.time.micros(),
            bottleneck: timing.bound.bottleneck.clone(),
            tier: tiers::name(topology, &step.groups(&line.axes, ranks)),
            basis: timing.basis,
            exposed_us: by_line.map(|it| it.1[at].micros()),
            relayed: library.laid(step, line).ok().flatten().is_some_and(|laid| laid.is_relayed),
        });
        let hot_ranks = step.traffic.iter().enumerate().filter_map(|(row, line)| match &line.pattern {
            Pattern::Matrix(matrix) => Some(HotRow { row, hot: Hot::of(matrix, &step.groups(&line.axes, ranks)[0]) }),
            _ => None,
        });
        let axes = step.all_axes().enumerate().map(|(index, axis)| AxisRow {
            name: axis.name.clone(),
            size: axis.size,
            tier: tiers::name(topology, &step.groups(&[index], ranks)),
            folded: index >= step.axes.len(),
        });
        let (part, whole) =
            (|it: Total| it.communication.micros(), |it: Total| step.compute.map(|_| it.time(step).micros()));
        let order_row = |order: &Order| OrderRow {
            axes: order.step.axes.iter().map(|axis| axis.name.clone()).collect(),
            order: order.step.spelled(),
            predicted_us: order.predicted.map(part),
            step_us: order.predicted.and_then(whole),
            communication_us: order.synthesized.map(part),
            basis: order.synthesized.map_or("estimated", |total| total.basis()),
            as_written: order.axes.is_sorted(),
        };
        orders
            .iter()
            .flat_map(|it| [it.predicted, it.synthesized])
            .flatten()
            .try_for_each(|it| it.checked(step).map(drop))?;
        let saving = predicted.zip(charged).map(|(predicted, charged)| {
            let saved = predicted.communication - charged.communication;
            let percent = 100.0 * saved.0 as f64 / predicted.time(step).0.max(1) as f64;
            Saving { time_us: saved.micros(), percent, basis: charged.basis() }
        });
        let mut timed =
            Vec::from_iter(orders.iter().filter_map(|it| Some((&it.axes[..], it.predicted?.communication))));
        if timed.is_empty() {
            timed.extend(orders.first().map(|written| (&written.axes[..], total.communication)));
        }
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
            lower_bound_us: synthesis.bound().micros(),
            predicted_us: predicted.map(part),
            compute_us: step.compute.map(Picos::micros),
            bubble_us: step.compute.map(|compute| (step.without_communication() - compute).micros()),
            step_us: predicted.and_then(whole),
            synthesized_step_us: whole(total),
            basis: total.basis(),
            saving,
            no_prediction: times.predicted.as_ref().err().map(PredictError::to_string),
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
