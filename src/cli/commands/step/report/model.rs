//! What a report says of a model: its speed, where the time and the memory go, and the other splits.

mod text;

use crate::cli::commands::step::derived::{Derived, unknown_peak};
use crate::cli::commands::step::model::chosen_flags;
use crate::model::kernels::Constants;
use crate::model::training::{Precision, Recompute, Sharding, Training};
use crate::support::units::Picos;
use crate::tools::step::frameworks::Recipe;
use crate::tools::step::splits::Ranked;
use crate::tools::step::{Computation, Memory};
use itertools::Itertools;
use serde::Serialize;

/// All null for a step file.
#[derive(Default, Serialize)]
pub struct ModelPart {
    model: Option<Model>,
    tokens_per_second: Option<f64>,
    mfu_percent: Option<f64>,
    /// They add up to the step.
    parts: Vec<Part>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    splits: Vec<SplitRow>,
    #[serde(skip)]
    ranks: u32,
    /// What the computation rests on, unless that is published runs on such GPUs.
    #[serde(skip)]
    caveat: Option<String>,
    #[serde(skip)]
    pub recipe: Option<Recipe>,
}

#[derive(Serialize)]
struct Model {
    parameters: u64,
    parameters_per_npu: u64,
    batch: u64,
    sequence_length: u64,
    micro_batches: u64,
    #[serde(flatten)]
    settings: Settings,
    precision: Precision,
    flops: f64,
    bubble_percent: f64,
    memory_bytes: u64,
    memory: MemoryParts,
    capacity_bytes: Option<u64>,
    fits: Option<bool>,
}

#[derive(Serialize)]
struct Settings {
    micro_batch: u64,
    virtual_stages: u64,
    recompute: Recompute,
    sharding: Sharding,
}

#[derive(Serialize)]
struct MemoryParts {
    weights_bytes: u64,
    gradients_bytes: u64,
    optimizer_bytes: u64,
    activations_bytes: u64,
    logits_bytes: u64,
    reserve_bytes: u64,
}

#[derive(Serialize)]
struct Part {
    name: String,
    time_us: f64,
}

#[derive(Serialize)]
struct SplitRow {
    parallel: String,
    /// The settings, as flags.
    flags: String,
    #[serde(flatten)]
    settings: Settings,
    step_us: f64,
    mfu_percent: Option<f64>,
    memory_bytes: u64,
    communication_us: f64,
    bubble_percent: f64,
    overhead_us: f64,
    basis: &'static str,
}

impl Settings {
    fn of(&Training { micro_batch, virtual_stages, recompute, sharding, .. }: &Training) -> Self {
        Self { micro_batch, virtual_stages, recompute, sharding }
    }
}

impl ModelPart {
    /// `exposed` has each line's part of the library's communication.
    pub fn new(derived: &Derived<'_>, exposed: Option<&[Picos]>) -> Self {
        let Derived { parallel, step, computer, capacity, gpu, .. } = derived;
        let (training, memory) = (&parallel.training, parallel.memory(&computer.constants()));
        let Memory { weights, gradients, optimizer, activations, logits, reserve } = memory;
        let timed = computer.time(parallel).zip(exposed);
        let whole = timed.map(|(_, exposed)| step.without_communication() + exposed.iter().copied().sum());
        let whole = whole.filter(|&time| time > Picos::ZERO);
        let model = Model {
            parameters: parallel.model.parameters(),
            parameters_per_npu: parallel.parameters() as u64,
            batch: training.batch,
            sequence_length: training.sequence,
            micro_batches: parallel.micro_batches(),
            settings: Settings::of(training),
            precision: training.precision,
            flops: parallel.model_flops(),
            bubble_percent: 100.0 * parallel.bubble(),
            memory_bytes: memory.total().0,
            memory: MemoryParts {
                weights_bytes: weights.0,
                gradients_bytes: gradients.0,
                optimizer_bytes: optimizer.0,
                activations_bytes: activations.0,
                logits_bytes: logits.0,
                reserve_bytes: reserve.0,
            },
            capacity_bytes: capacity.map(|bytes| bytes.0),
            fits: capacity.map(|bytes| memory.total() <= bytes),
        };
        let caveat = match (computer.given, computer.kernels, gpu) {
            (Some(given), ..) => Some(format!("{given}, as given")),
            (_, None, _) => Some(format!("not counted: {}", unknown_peak(*gpu))),
            (_, Some(kernels), Some(gpu)) if kernels.constants.name == Constants::OTHER => {
                Some(format!("a guess from the {}'s peak, since no published run on such a GPU was fitted", gpu.name))
            }
            _ => None,
        };
        Self {
            model: Some(model),
            tokens_per_second: whole.map(|time| parallel.tokens_per_step() / time.seconds()),
            mfu_percent: whole.zip(computer.kernels).map(|(time, it)| 100.0 * parallel.utilization(&it, time)),
            parts: timed.map(|(computation, exposed)| parts(derived, &computation, exposed)).unwrap_or_default(),
            splits: derived.splits.iter().map(|ranked| split_row(derived, ranked)).collect(),
            ranks: step.ranks(),
            caveat,
            recipe: Some(Recipe::new(parallel, *gpu)),
        }
    }
}

fn parts(Derived { step, computer, .. }: &Derived<'_>, it: &Computation, exposed: &[Picos]) -> Vec<Part> {
    let computing = match computer.given {
        Some(given) => vec![("computation", given.seconds())],
        None => vec![
            ("matrices", it.matrices),
            ("attention", it.attention),
            ("memory traffic", it.elementwise),
            ("recomputation", it.recomputed),
            ("waiting for launches", it.launches),
            ("optimizer", it.optimizer),
        ],
    };
    let idle = step.without_communication() - step.compute.unwrap_or_default();
    let computing = computing.into_iter().chain([("pipeline bubble", idle.seconds())]);
    let axes = step.traffic.iter().map(|line| step.names(&line.axes)).collect_vec();
    let along = |name: &String| {
        let own = axes.iter().zip(exposed).filter(|it| it.0 == name).map(|it| *it.1);
        Part { name: format!("{name} traffic that is not hidden"), time_us: own.sum::<Picos>().micros() }
    };
    let computing = computing.map(|(name, seconds)| Part { name: name.into(), time_us: 1e6 * seconds });
    computing.chain(axes.iter().unique().map(along)).filter(|part| part.time_us > 0.0).collect()
}

fn split_row(derived: &Derived<'_>, Ranked { parallel, memory, step, total }: &Ranked<'_>) -> SplitRow {
    let time = total.time(step);
    SplitRow {
        parallel: parallel.split.to_string(),
        flags: chosen_flags(parallel),
        settings: Settings::of(&parallel.training),
        step_us: time.micros(),
        mfu_percent: derived.computer.kernels.map(|kernels| 100.0 * parallel.utilization(&kernels, time)),
        memory_bytes: memory.0,
        communication_us: total.communication.micros(),
        bubble_percent: 100.0 * parallel.bubble(),
        overhead_us: (time - step.compute.unwrap_or_default()).micros(),
        basis: "predicted",
    }
}
