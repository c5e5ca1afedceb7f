//! What a report says of a model: its speed, where the time and the memory go, and the other splits.

use crate::cli::commands::step::derived::{Derived, unknown_peak};
use crate::cli::commands::step::model::{chosen_flags, typed};
use crate::cli::output::words::time;
use crate::cli::output::{self, Align, GOOD, HEADING, field, write_table};
use crate::model::kernels::Constants;
use crate::model::training::{Precision, Recompute, Sharding, Training};
use crate::support::units::{Bytes, Picos};
use crate::tools::step::frameworks::Recipe;
use crate::tools::step::splits::Ranked;
use crate::tools::step::{Computation, Memory};
use itertools::Itertools;
use serde::Serialize;
use std::io::{self, Write};

/// The splits that the table lists. JSON has all.
const LISTED: usize = 10;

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

    /// The lines that follow the step's time.
    pub fn write_verdict(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(model) = &self.model else { return Ok(()) };
        if let Some(tokens) = self.tokens_per_second {
            let mfu = self.mfu_percent.map(|it| format!("; MFU {it:.1}% of the {} peak", typed(model.precision)));
            let (all, each) = (figure(tokens), figure(tokens / f64::from(self.ranks)));
            field(
                out,
                "Throughput",
                format_args!("{all} tokens a second, {each} on each NPU{}", mfu.unwrap_or_default()),
            )?;
        }
        self.caveat.iter().try_for_each(|caveat| field(out, "Computation", caveat))?;
        let verdict = match model.capacity_bytes.map(gibibytes) {
            Some(capacity) if model.fits == Some(true) => format!(", which fits its {capacity}"),
            Some(capacity) => format!(", which DOES NOT FIT its {capacity}; try --parallel auto"),
            None => String::new(),
        };
        field(out, "Memory", format_args!("about {} on the fullest NPU{verdict}", gibibytes(model.memory_bytes)))?;
        let best = self.splits.first();
        best.iter().try_for_each(|it| {
            field(out, "Best split", format_args!("{GOOD}--parallel {} {}{GOOD:#}", it.parallel, it.flags))
        })
    }

    pub fn write_job(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(model) = &self.model else { return Ok(()) };
        let [all, own] = [model.parameters, model.parameters_per_npu].map(|count| figure(count as f64));
        field(out, "Model", format_args!("{all} parameters, {own} on the fullest NPU before sharding"))?;
        let (runs, size) = (output::count(model.micro_batches, "micro-batch"), model.settings.micro_batch);
        field(out, "Batch", format_args!("{} x {} tokens, in {runs} of {size}", model.batch, model.sequence_length))
    }

    pub fn write_tables(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(Model { memory: it, memory_bytes, .. }) = &self.model else { return Ok(()) };
        let share = |part: f64, all: f64| format!("{:.0}%", 100.0 * part / all);
        if self.tokens_per_second.is_some() {
            let all = self.parts.iter().map(|part| part.time_us).sum();
            let rows = self.parts.iter().map(|part| [part.name.clone(), time(part.time_us), share(part.time_us, all)]);
            writeln!(out)?;
            write_table(["Where the time goes", "Time", "Share"], rows, Align::Left, out)?;
        }
        let parts = [
            ("weights", it.weights_bytes),
            ("gradients", it.gradients_bytes),
            ("optimizer", it.optimizer_bytes),
            ("activations", it.activations_bytes),
            ("logits", it.logits_bytes),
            ("reserve", it.reserve_bytes),
        ];
        let row =
            |(name, bytes): (&str, u64)| [name.to_owned(), gibibytes(bytes), share(bytes as f64, *memory_bytes as f64)];
        writeln!(out)?;
        write_table(
            ["Where the memory goes", "Size", "Share"],
            parts.into_iter().filter(|it| it.1 > 0).map(row),
            Align::Left,
            out,
        )?;
        self.write_splits(out)
    }

    fn write_splits(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.splits.is_empty() {
            return Ok(());
        }
        let shown =
            if self.splits.len() > LISTED { format!(" ({LISTED} of {})", self.splits.len()) } else { String::new() };
        writeln!(out, "\n{HEADING}Splits that fit, best first{shown}{HEADING:#}")?;
        let row = |it @ SplitRow { settings, .. }: &SplitRow| {
            [
                it.parallel.clone(),
                settings.micro_batch.to_string(),
                settings.virtual_stages.to_string(),
                typed(settings.recompute),
                typed(settings.sharding),
                gibibytes(it.memory_bytes),
                time(it.step_us),
            ]
        };
        let heading = ["Split", "Micro-batch", "Virtual stages", "Recompute", "Sharding", "Memory", "Step"];
        write_table(heading, self.splits.iter().take(LISTED).map(row), Align::Left, out)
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
        flags: chosen_flags(&parallel.training),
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

fn gibibytes(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / Bytes::GIB.0 as f64)
}

/// Three digits, as models are sized: 8.03B, 852K.
fn figure(count: f64) -> String {
    let scales = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e4, "K")];
    match scales.into_iter().find(|scale| count >= scale.0) {
        Some((_, "K")) => format!("{:.*}K", usize::from(count < 1e5), count / 1e3),
        Some((scale, letter)) => format!("{:.*}{letter}", 2 - (count / scale).log10().min(2.0) as usize, count / scale),
        None => format!("{count:.*}", usize::from(count < 100.0)),
    }
}
