//! The best order of a step's axes, as each framework takes it.

mod code;
mod text;

use crate::model::step::Step;
use crate::support::units::Picos;
use crate::tools::step::frameworks::mesh::Mesh;
use crate::tools::step::frameworks::{Recipe, Unfit, megatron, torchtitan};
use code::Code;
use itertools::Itertools;
use serde::Serialize;

#[derive(Serialize)]
pub struct Layout {
    pub order: String,
    groups: Vec<Groups>,
    #[serde(flatten)]
    megatron: Megatron,
    /// Why it has no order or no flags.
    megatron_caveat: Option<String>,
    megatron_fallback: Option<Fallback<Megatron>>,
    #[serde(flatten)]
    torchtitan: Torchtitan,
    torchtitan_caveat: Option<String>,
    torchtitan_fallback: Option<Fallback<Torchtitan>>,
    pytorch: Code,
    pytorch_experts: Option<Code>,
    jax: Code,
    jax_experts: Option<Code>,
}

/// Those of the lines on one `axis`.
#[derive(Serialize)]
struct Groups {
    axis: String,
    first_group: Vec<u32>,
    /// Of every group.
    first_ranks: Vec<u32>,
}

#[derive(Default, Serialize)]
struct Megatron {
    megatron: Option<String>,
    megatron_flags: Option<Code>,
    megatron_environment: Option<&'static str>,
}

#[derive(Default, Serialize)]
struct Torchtitan {
    torchtitan: Option<Code>,
}

/// A framework's own fastest order, where it cannot run the best.
#[derive(Serialize)]
struct Fallback<Lines> {
    order: String,
    /// What a step takes more.
    extra_us: f64,
    #[serde(flatten)]
    lines: Lines,
}

impl Layout {
    /// `orders` are those of the step's axes with their times, the fastest first.
    pub fn of(step: &Step, orders: &[(&[usize], Picos)], recipe: Option<&Recipe>) -> Option<Self> {
        let best = step.reordered(orders.first()?.0);
        let (megatron, torchtitan) = (megatron::lay(&best, recipe), torchtitan::lay(&best, recipe));
        let megatron_caveat = megatron.as_ref().and_then(|it| it.flags.as_ref()).err();
        let torchtitan_caveat = torchtitan.as_ref().err();
        let (dense, experts) = (Mesh::dense(&best), Mesh::experts(&best));
        Some(Self {
            order: best.spelled(),
            groups: Groups::all(&best),
            megatron_caveat: megatron_caveat.map(Unfit::to_string),
            megatron_fallback: megatron_caveat.and_then(|unfit| {
                Fallback::find(unfit, step, orders, |step| megatron::lay_by_flags(step, recipe).map(Megatron::of))
            }),
            torchtitan_caveat: torchtitan_caveat.map(Unfit::to_string),
            torchtitan_fallback: torchtitan_caveat.and_then(|unfit| {
                Fallback::find(unfit, step, orders, |step| torchtitan::lay(step, recipe).map(Torchtitan::of))
            }),
            megatron: megatron.map(Megatron::of).unwrap_or_default(),
            torchtitan: torchtitan.map(Torchtitan::of).unwrap_or_default(),
            pytorch: code::pytorch(&dense),
            pytorch_experts: experts.as_ref().map(code::pytorch),
            jax: code::jax(&dense),
            // All arrays of one computation must have their devices in one order.
            jax_experts: experts.as_ref().filter(|mesh| mesh.transposed.is_none()).map(code::jax),
        })
    }
}

impl Groups {
    fn all(step: &Step) -> Vec<Self> {
        let groups = |axes: &Vec<usize>| Self {
            axis: step.names(axes),
            first_group: step.group(axes, 0),
            first_ranks: (0..step.ranks() / step.group_size(axes)).map(|at| step.group(axes, at)[0]).sorted().collect(),
        };
        step.traffic.iter().map(|line| &line.axes).unique().map(groups).collect()
    }
}

impl Megatron {
    fn of(layout: megatron::Layout) -> Self {
        let flags = layout.flags.ok();
        let needs_one_connection = flags.as_ref().is_some_and(|flags| flags.needs_one_connection);
        Self {
            megatron: Some(layout.order),
            megatron_flags: flags.map(|flags| code::flags(&flags.all)),
            megatron_environment: needs_one_connection.then_some("CUDA_DEVICE_MAX_CONNECTIONS=1"),
        }
    }
}

impl Torchtitan {
    fn of(layout: torchtitan::Layout) -> Self {
        Self { torchtitan: Some(code::recipe(&layout)) }
    }
}

impl<Lines> Fallback<Lines> {
    fn find(
        unfit: &Unfit,
        step: &Step,
        orders: &[(&[usize], Picos)],
        lay: impl Fn(&Step) -> Result<Lines, Unfit>,
    ) -> Option<Self> {
        orders.iter().filter(|_| unfit.is_of_order()).find_map(|&(order, time)| {
            let step = step.reordered(order);
            let extra_us = Picos(time.0.saturating_sub(orders[0].1.0)).micros();
            Some(Self { lines: lay(&step).ok()?, order: step.spelled(), extra_us })
        })
    }
}
