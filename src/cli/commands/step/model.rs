//! The flags of `--model`: how a model is split and trained.

use crate::cli::args::{Given, inputs};
use crate::cli::output;
use crate::formats::model_config;
use crate::model::gpu::Gpu;
use crate::model::step::Split;
use crate::model::training::{Precision, Recompute, Sharding, Training};
use crate::model::transformer::Transformer;
use crate::support::units::Bytes;
use crate::tools::step::Parallel;
use anyhow::{Result, bail, ensure};
use clap::builder::PossibleValue;
use clap::value_parser;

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
            Self::Fsdp => ("fsdp", &["zero3", "zero-3", "hsdp"], "Weights and gradients too, as in ZeRO-3"),
        };
        Some(PossibleValue::new(name).aliases(aliases).help(help))
    }
}

impl clap::ValueEnum for Precision {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Bf16, Self::Fp8, Self::Fp16]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::Fp16 => "fp16",
            Self::Bf16 => "bf16",
            Self::Fp8 => "fp8",
        }))
    }
}

impl clap::ValueEnum for Recompute {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::None, Self::Selective, Self::Full]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = match self {
            Self::None => ("none", "Keep all activations"),
            Self::Selective => ("selective", "Compute the cheap ones again, such as those of norms"),
            Self::Full => ("full", "Keep only each layer's input, and run its forward pass again"),
        };
        Some(PossibleValue::new(name).help(help))
    }
}

/// A setting as its flag takes it.
pub fn typed(value: impl clap::ValueEnum) -> String {
    value.to_possible_value().expect("none is hidden").get_name().to_owned()
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// Derive the step from this Hugging Face config.json, or from a preset such as llama3-70b
    #[arg(long, value_name = "FILE", requires = "parallel")]
    pub model: Option<String>,
    /// The sizes of tp, cp, ep, dp and pp, the fastest first, such as tp=8,pp=16,dp=128; or auto for the fastest that fits.
    /// HSDP has dp_shard and dp_replicate, and etp is the experts' own tp
    #[arg(long, value_name = "AXES|auto")]
    pub(super) parallel: Option<String>,
    /// The memory of one NPU, such as 80GiB; exit with 1 if the split needs more [default for auto: the GPU's]
    #[arg(long, value_name = "BYTES", allow_hyphen_values = true)]
    pub(super) memory: Option<Bytes>,
    /// The sequences of one step, over all ranks [default: enough to fill the pipeline]
    #[arg(long, visible_alias = "global-batch", value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(u32).range(1..))]
    batch: Option<u32>,
    /// The sequences of one micro-batch [default: 1; auto chooses]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(u32).range(1..))]
    micro_batch: Option<u32>,
    /// The tokens of a sequence [default: 8192, or the model's longest if that is less]
    #[arg(long, visible_alias = "sequence-length", value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(u32).range(1..))]
    seq_len: Option<u32>,
    /// The precision of the layers' matrices [default: bf16, or fp16 on a GPU without it]
    #[arg(long, value_name = "KIND", ignore_case = true)]
    precision: Option<Precision>,
    /// What the data-parallel ranks shard among them [default: zero1, or fsdp with dp_shard; auto chooses]
    #[arg(long, value_name = "KIND", ignore_case = true)]
    sharding: Option<Sharding>,
    /// Save memory by computing activations again: --recompute is --recompute=full [default: none; auto chooses]
    #[arg(long, value_name = "WHAT", num_args = 0..=1, require_equals = true, default_missing_value = "full", ignore_case = true)]
    recompute: Option<Recompute>,
    /// The chunks of layers on each pipeline rank [default: 1; auto chooses]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(u16).range(1..))]
    virtual_stages: Option<u16>,
    /// Allow a pipeline that does not divide the layers, as auto does
    #[arg(long)]
    uneven_stages: bool,
    /// All-reduce whole activations, without Megatron's sequence parallelism
    #[arg(long)]
    no_sequence_parallel: bool,
    /// Write all of attention's scores to memory, as kernels did before FlashAttention
    #[arg(long)]
    no_flash_attention: bool,
    /// Add up gradients in fp32, which takes 2 more bytes for each parameter
    #[arg(long)]
    fp32_gradients: bool,
}

impl ModelArgs {
    pub fn read(&self) -> Result<Option<Transformer>> {
        let Some(path) = &self.model else { return Ok(None) };
        let model = model_config::read(&inputs::model_source(path)?)?;
        if !model.left_out.is_empty() {
            output::note(format_args!("only the decoder is counted, without {}", model.left_out.join(" or ")));
        }
        Ok(Some(model))
    }

    /// Without a split, as for the longest pipeline on so many `ranks`.
    pub(super) fn training(
        &self,
        (model, gpu): (&Transformer, Option<Gpu>),
        split: Option<&Split>,
        ranks: u32,
    ) -> Result<Training> {
        let assumed = |value: u64, what: &str, flag: &str| {
            output::note(format_args!("assuming {value} {what}; {flag} sets that"));
            value
        };
        let (precision, micro_batch) = (self.precision(gpu)?, self.micro_batch.map_or(1, u64::from));
        let filling = u64::from(split.map(Split::degrees).map_or(ranks, |it| it.dp * it.pp)) * micro_batch;
        let sequence = model.longest_sequence.unwrap_or(USUAL_SEQUENCE).clamp(1, USUAL_SEQUENCE);
        let sharding = if split.is_some_and(Split::is_hybrid) { Sharding::Fsdp } else { Sharding::Zero1 };
        ensure!(
            sharding != Sharding::Fsdp || self.sharding != Some(Sharding::None),
            "--sharding none shards nothing, but --parallel has HSDP's axes; remove the flag, or give dp"
        );
        Ok(Training {
            batch: self.batch.map_or_else(|| assumed(filling, "sequences in a step", "--batch"), u64::from),
            micro_batch,
            sequence: self.seq_len.map_or_else(|| assumed(sequence, "tokens in a sequence", "--seq-len"), u64::from),
            sharding: self.sharding.unwrap_or(sharding),
            precision,
            recompute: self.recompute.unwrap_or(Recompute::None),
            sequence_parallel: !self.no_sequence_parallel,
            flash_attention: !self.no_flash_attention,
            fp32_gradients: self.fp32_gradients,
            virtual_stages: self.virtual_stages.map_or(1, u64::from),
            uneven_stages: self.uneven_stages,
        })
    }

    fn precision(&self, gpu: Option<Gpu>) -> Result<Precision> {
        let Some((name, last)) = gpu.and_then(|gpu| Some((gpu.name, gpu.precision?))) else {
            return Ok(self.precision.unwrap_or(Precision::Bf16));
        };
        match self.precision {
            Some(asked) if asked > last => {
                bail!("--precision {}: the {name} has no such matrices; give --precision {}", typed(asked), typed(last))
            }
            asked => Ok(asked.unwrap_or(last.min(Precision::Bf16))),
        }
    }
}

/// The flags that give the settings that `--parallel auto` may choose.
pub fn chosen_flags(parallel: &Parallel<'_>) -> String {
    let Training { micro_batch, virtual_stages, recompute, sharding, .. } = parallel.training;
    let flags = [
        Some(format!("--micro-batch {micro_batch}")),
        (virtual_stages > 1).then(|| format!("--virtual-stages {virtual_stages}")),
        (!parallel.has_even_stages()).then(|| "--uneven-stages".to_owned()),
        (recompute != Recompute::None).then(|| format!("--recompute={}", typed(recompute))),
        (sharding == Sharding::Fsdp).then(|| "--sharding fsdp".to_owned()),
    ];
    Vec::from_iter(flags.into_iter().flatten()).join(" ")
}

/// Names the flags that change none of the splits in question. The first is the one that is reported.
pub(super) fn note_idle(given: &Given, splits: &[&Parallel<'_>]) {
    if splits[0].degrees.pp == 1 {
        given.note_idle("virtual_stages", "pp is 1, so there is no pipeline");
    }
    let note = |id, reason, is_idle: fn(&Parallel<'_>) -> bool| {
        if splits.iter().copied().all(is_idle) {
            given.note_idle(id, reason);
        }
    };
    note("uneven_stages", "pp divides the layers evenly", |it| it.has_even_stages());
    note("no_sequence_parallel", "tp is 1, so no activation is split", |it| it.degrees.tp == 1);
    note("sharding", "no two ranks have the same weights", |it| !it.degrees.has_replicas());
}
