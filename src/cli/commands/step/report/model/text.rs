//! The model's part of the report for people.

use super::{Model, ModelPart, SplitRow};
use crate::cli::commands::step::model::typed;
use crate::cli::output::words::time;
use crate::cli::output::{self, Align, GOOD, HEADING, field, write_table};
use crate::support::units::Bytes;
use std::io::{self, Write};

/// The splits that the table lists. JSON has all.
const LISTED: usize = 10;

impl ModelPart {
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
