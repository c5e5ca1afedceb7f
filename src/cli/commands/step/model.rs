//! `tacos step --model`: the step of a model, for one split or the best.

use crate::cli::CheckFailed;
use crate::cli::args::search::line_failure;
use crate::cli::args::{Given, inputs};
use crate::cli::output::{self, progress::with_bar};
use crate::formats::model_config;
use crate::model::step::{Step, axes};
use crate::model::topology::NodeId;
use crate::model::transformer::Transformer;
use crate::support::units::{Bytes, Picos};
use crate::tools::step::derive::{Parallel, Sharding, Split, SplitError, Training};
use crate::tools::step::{Clock, TooLong, splits};
use anyhow::{Context, Result, bail, ensure};
use clap::builder::PossibleValue;
use clap::value_parser;
use serde::Serialize;

/// The default sequence, unless the model's longest is shorter.
const USUAL_SEQUENCE: u64 = 8192;

impl clap::ValueEnum for Sharding {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::None, Self::Zero1, Self::Fsdp]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, aliases, help): (_, &[_], _) = match self {
            Self::None => ("none", &["ddp", "zero0"], "Every data-parallel rank keeps everything, as in DDP"),
            Self::Zero1 => ("zero1", &["zero-1"], "The optimizer's state is sharded"),
            Self::Fsdp => ("fsdp", &["zero3", "zero-3"], "Weights and gradients too, as in ZeRO-3"),
        };
        Some(PossibleValue::new(name).aliases(aliases).help(help))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// Derive the step from this Hugging Face config.json, or from a preset such as llama3-70b
    #[arg(long, value_name = "FILE", requires = "parallel")]
    pub model: Option<String>,
    /// The sizes of tp, cp, ep, dp and pp, the fastest first, such as tp=8,pp=16,dp=128; or auto to rank the splits that fit --memory
    #[arg(long, value_name = "AXES|auto")]
    parallel: Option<String>,
    /// The memory of one NPU, such as 80GB
    #[arg(long, value_name = "BYTES", allow_hyphen_values = true)]
    memory: Option<Bytes>,
    /// The sequences of one step, over all ranks [default: enough to fill the pipeline]
    #[arg(long, visible_alias = "global-batch", value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(u32).range(1..))]
    batch: Option<u32>,
    /// The sequences of one micro-batch
    #[arg(long, value_name = "N", default_value_t = 1, allow_negative_numbers = true, value_parser = value_parser!(u32).range(1..))]
    micro_batch: u32,
    /// The tokens of a sequence [default: 8192, or the model's longest if that is less]
    #[arg(long, visible_alias = "sequence-length", value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(u32).range(1..))]
    seq_len: Option<u32>,
    /// What the data-parallel ranks shard among them
    #[arg(long, value_name = "KIND", default_value = "zero1", ignore_case = true)]
    sharding: Sharding,
    /// All-reduce whole activations, without Megatron's sequence parallelism
    #[arg(long)]
    no_sequence_parallel: bool,
    /// Keep only each layer's input, and run its forward pass again
    #[arg(long)]
    recompute: bool,
    /// The chunks of layers on each pipeline rank
    #[arg(long, value_name = "N", default_value_t = 1, allow_negative_numbers = true, value_parser = value_parser!(u16).range(1..))]
    virtual_stages: u16,
    /// Allow a pipeline that does not divide the layers; its longest stage counts
    #[arg(long)]
    uneven_stages: bool,
}

/// What a report says of a derived step.
#[derive(Serialize)]
pub struct Derived {
    pub parameters: u64,
    pub parameters_per_npu: u64,
    pub batch: u64,
    pub sequence_length: u64,
    pub micro_batches: u64,
    pub memory_bytes: u64,
    pub bubble_percent: f64,
    #[serde(skip)]
    pub splits: Vec<SplitRow>,
}

#[derive(Serialize)]
pub struct SplitRow {
    pub parallel: String,
    pub memory_bytes: u64,
    pub communication_us: f64,
    pub bubble_percent: f64,
    pub overhead_us: f64,
    pub basis: &'static str,
}

type Adjust<'a> = &'a dyn Fn(Step) -> Step;

impl ModelArgs {
    pub fn derive(
        &self,
        given: &Given,
        clock: &mut Clock<'_>,
        ranks: &[NodeId],
        adjusted: Adjust<'_>,
    ) -> Result<(Step, Derived)> {
        let (path, text) =
            self.model.as_ref().zip(self.parallel.as_ref()).context("give a step file, or --model and --parallel")?;
        let (model, count) = (model_config::read(&inputs::model_source(path)?)?, ranks.len() as u32);
        let split = || Split::new(&text.parse().map_err(SplitError::from)?, count);
        let split = (!text.trim().eq_ignore_ascii_case("auto")).then(split).transpose().context("--parallel")?;
        let training =
            self.training(&model, split.as_ref().map_or(count.into(), |split| split.replicas() * split.sizes()[4]));
        let (parallel, splits) = match split {
            Some(split) => {
                let parallel = Parallel::new(&model, training, split).context("--parallel")?;
                note_idle(given, std::slice::from_ref(parallel.checked()?));
                (parallel, Vec::new())
            }
            None => self.best(given, splits::all(&model, training, count), clock, ranks, adjusted)?,
        };
        if let Some(memory) = self.memory.filter(|&memory| parallel.memory() > memory) {
            bail!(CheckFailed(format!(
                "this split needs about {} on each NPU, which is over --memory {memory}; {LESS_MEMORY}",
                parallel.memory()
            )));
        }
        let step = adjusted(parallel.step()?);
        ensure!(!step.traffic.is_empty(), "a single rank communicates with none; give a topology of two NPUs or more");
        let derived = Derived {
            parameters: model.parameters(),
            parameters_per_npu: parallel.parameters().iter().sum::<f64>() as u64,
            batch: training.batch,
            sequence_length: training.sequence,
            micro_batches: parallel.micro_batches(),
            memory_bytes: parallel.memory().0,
            bubble_percent: 100.0 * parallel.bubble(),
            splits,
        };
        Ok((step, derived))
    }

    /// By default a step has so many `micro_batches` over all ranks.
    fn training(&self, model: &Transformer, micro_batches: u64) -> Training {
        let assumed = |value: u64, what: &str, flag: &str| {
            output::note(format_args!("assuming {value} {what}; {flag} sets that"));
            value
        };
        let sequence = model.longest_sequence.unwrap_or(USUAL_SEQUENCE).clamp(1, USUAL_SEQUENCE);
        Training {
            batch: self.batch.map_or_else(
                || assumed(micro_batches * u64::from(self.micro_batch), "sequences in a step", "--batch"),
                u64::from,
            ),
            micro_batch: self.micro_batch.into(),
            sequence: self.seq_len.map_or_else(|| assumed(sequence, "tokens in a sequence", "--seq-len"), u64::from),
            sharding: self.sharding,
            sequence_parallel: !self.no_sequence_parallel,
            recompute: self.recompute,
            virtual_stages: self.virtual_stages.into(),
            uneven_stages: self.uneven_stages,
        }
    }

    fn best<'a>(
        &self,
        given: &Given,
        all: Vec<Parallel<'a>>,
        clock: &mut Clock<'_>,
        ranks: &[NodeId],
        adjusted: Adjust<'_>,
    ) -> Result<(Parallel<'a>, Vec<SplitRow>)> {
        let memory = self
            .memory
            .context("--parallel auto ranks the splits that fit an NPU's memory; add --memory, such as 80GB")?;
        let least = all.iter().min_by_key(|parallel| parallel.memory()).with_context(|| {
            format!(
                "no split of {} ranks divides the model and the batch; change --batch, or add --uneven-stages",
                ranks.len()
            )
        })?;
        if least.checked()?.memory() > memory {
            let (split, needed) = (axes::spelled(&least.split.0), least.memory());
            bail!(CheckFailed(format!(
                "no split fits --memory {memory}: the smallest, {split}, needs about {needed}; {LESS_MEMORY}"
            )));
        }
        note_idle(given, &all);
        let fitting = all.into_iter().filter(|parallel| parallel.memory() <= memory);
        let steps =
            fitting.map(|parallel| Ok((parallel.clone(), adjusted(parallel.step()?)))).collect::<Result<_>>()?;
        let mut ranked = with_bar("Splitting", |done| splits::rank(clock, steps, ranks, done)).map_err(line_failure)?;
        for it in &ranked {
            ensure!(it.total.checked(&it.step).is_ok() && it.overhead <= Picos::LIMIT, TooLong);
        }
        if ranked[0].step.compute.is_none() {
            output::note("without --compute, the ranking leaves out the computation that a deep pipeline idles");
        }
        let rows = ranked.iter().map(|it| SplitRow {
            parallel: axes::spelled(&it.step.axes),
            memory_bytes: it.parallel.memory().0,
            communication_us: it.total.communication.micros(),
            bubble_percent: 100.0 * it.parallel.bubble(),
            overhead_us: it.overhead.micros(),
            basis: it.total.basis(),
        });
        let rows = rows.collect();
        Ok((ranked.swap_remove(0).parallel, rows))
    }
}

/// Names the flags that change none of the splits in question.
fn note_idle(given: &Given, splits: &[Parallel<'_>]) {
    let note = |id, reason, is_idle: fn(&Parallel<'_>) -> bool| {
        if splits.iter().all(is_idle) {
            given.note_idle(id, reason);
        }
    };
    note("virtual_stages", "pp is 1, so there is no pipeline", |it| it.split.sizes()[4] == 1);
    note("uneven_stages", "pp divides the layers evenly", |it| it.has_even_stages());
    note("no_sequence_parallel", "tp is 1, so no activation is split", |it| it.split.sizes()[0] == 1);
    note("sharding", "no two ranks have the same weights", |it| it.split.shards() == 1);
}

const LESS_MEMORY: &str = "try --recompute, --sharding fsdp or more NPUs";
