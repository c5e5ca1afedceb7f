//! The flags of Megatron-LM that give a step. The model's dimensions, its data and the optimizer's rates are the user's.

use super::groups::Groups;
use super::{Recipe, Unfit, hides_activations, hides_tokens};
use crate::model::step::{Degrees, Pattern, Step};
use crate::model::training::{Precision, Recompute, Sharding};
use crate::model::transformer::BlockKind;
use itertools::Itertools;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flag {
    /// Without its dashes.
    pub name: &'static str,
    pub values: Vec<String>,
}

#[derive(Default)]
pub struct Flags {
    pub all: Vec<Flag>,
    /// Whether it refuses to start without `CUDA_DEVICE_MAX_CONNECTIONS=1`.
    pub needs_one_connection: bool,
}

pub fn all(step: &Step, groups: &Groups<'_>, is_data_last: bool, recipe: Option<&Recipe>) -> Result<Flags, Unfit> {
    let (mut flags, Degrees { tp, cp, pp, dp_replicate, ep, etp, .. }) = (Flags::default(), groups.degrees);
    flags.set("tensor-model-parallel-size", tp);
    flags.set("pipeline-model-parallel-size", pp);
    if cp > 1 {
        flags.set("context-parallel-size", cp);
    }
    if groups.has_experts {
        flags.set("expert-model-parallel-size", ep);
        flags.set("expert-tensor-parallel-size", etp);
    }
    if dp_replicate > 1 {
        flags.set("num-distributed-optimizer-instances", dp_replicate);
    }
    flags.switch("use-tp-pp-dp-mapping", is_data_last);
    let Some(recipe) = recipe else {
        flags.switch("use-distributed-optimizer", dp_replicate > 1);
        return Ok(flags);
    };
    flags.batch(recipe);
    flags.pipeline(recipe)?;
    flags.sharding(recipe);
    flags.precision(recipe);
    flags.recomputation(recipe);
    let overlaps_experts = flags.traffic(step, recipe);
    let needs_several = recipe.training.sharding == Sharding::Fsdp || overlaps_experts;
    flags.needs_one_connection = tp * cp > 1 && !needs_several && !recipe.has_mxfp8();
    Ok(flags)
}

impl Flags {
    fn set(&mut self, name: &'static str, value: impl ToString) {
        self.all.push(Flag { name, values: vec![value.to_string()] });
    }

    fn switch(&mut self, name: &'static str, is_on: bool) {
        self.all.extend(is_on.then_some(Flag { name, values: Vec::new() }));
    }

    fn batch(&mut self, Recipe { training, .. }: &Recipe) {
        self.set("micro-batch-size", training.micro_batch);
        self.set("global-batch-size", training.batch);
        self.set("seq-length", training.sequence);
        self.switch("sequence-parallel", training.sequence_parallel);
    }

    fn pipeline(&mut self, recipe: &Recipe) -> Result<(), Unfit> {
        let Recipe { model, training, chunks, .. } = recipe;
        let layers = model.layers.len();
        if model.extra_layers > 0 {
            self.set("mtp-num-layers", model.extra_layers);
        }
        // Left to itself, it deals the layers out evenly, and puts multi-token prediction last.
        let is_even = chunks.iter().map(|chunk| chunk.end.min(layers) - chunk.start.min(layers)).all_equal();
        if is_even && training.virtual_stages == 1 {
            return Ok(());
        }
        if chunks.iter().filter(|chunk| chunk.end > chunk.start.max(layers)).count() > 1 {
            return Err(Unfit::SplitPrediction);
        }
        match is_even {
            _ if has_mamba(recipe) => self.set("hybrid-layer-pattern", hybrid_pattern(recipe)),
            true => self.set("num-virtual-stages-per-pipeline-rank", training.virtual_stages),
            false => self.set("pipeline-model-parallel-layout", layout(recipe)),
        }
        Ok(())
    }

    fn sharding(&mut self, Recipe { training, degrees, .. }: &Recipe) {
        if training.sharding == Sharding::Fsdp {
            self.switch("use-megatron-fsdp", true);
            self.set("data-parallel-sharding-strategy", "optim_grads_params");
            self.set("ckpt-format", "fsdp_dtensor");
            if training.fp32_gradients {
                self.set("megatron-fsdp-main-grads-dtype", "fp32");
            }
        }
        self.switch("use-distributed-optimizer", training.sharding != Sharding::None);
        self.switch("overlap-grad-reduce", degrees.has_replicas());
        self.switch("overlap-param-gather", training.sharding != Sharding::None);
    }

    fn precision(&mut self, recipe: &Recipe) {
        let training = &recipe.training;
        let is_fp16 = training.precision == Precision::Fp16;
        self.switch(if is_fp16 { "fp16" } else { "bf16" }, true);
        self.switch("accumulate-allreduce-grads-in-fp32", is_fp16 && training.fp32_gradients);
        self.switch("grad-reduce-in-bf16", !is_fp16 && !training.fp32_gradients);
        // Its default, delayed scaling, refuses selective recomputation.
        if training.precision == Precision::Fp8 {
            self.set("fp8-format", if recipe.has_mxfp8() { "e4m3" } else { "hybrid" });
            self.set("fp8-recipe", if recipe.has_mxfp8() { "mxfp8" } else { "tensorwise" });
        }
        if !training.flash_attention {
            self.set("attention-backend", "unfused");
        }
    }

    fn recomputation(&mut self, recipe: &Recipe) {
        match recipe.training.recompute {
            Recompute::None => {}
            Recompute::Selective => {
                let is_latent = recipe.model.attentions().any(|it| it.is_latent);
                let modules = [
                    ("layernorm", true),
                    ("moe_act", groups_experts(recipe)),
                    ("mla_up_proj", is_latent),
                    ("core_attn", !recipe.training.flash_attention),
                ];
                self.set("recompute-granularity", "selective");
                let values = modules.into_iter().filter(|it| it.1).map(|it| it.0.into()).collect();
                self.all.push(Flag { name: "recompute-modules", values });
            }
            Recompute::Full => {
                self.set("recompute-granularity", "full");
                self.set("recompute-method", "uniform");
                self.set("recompute-num-layers", 1);
            }
        }
    }

    /// How the lines are sent. Returns whether the experts' tokens hide behind another micro-batch.
    fn traffic(&mut self, step: &Step, recipe: &Recipe) -> bool {
        self.switch("tp-comm-overlap", hides_activations(step, &recipe.training));
        if recipe.model.router().is_none() {
            return false;
        }
        self.switch("moe-grouped-gemm", groups_experts(recipe));
        if step.traffic.iter().any(|line| matches!(line.pattern, Pattern::Routed(_))) {
            self.set("moe-token-dispatcher-type", "flex");
            // Only HybridEP uses NVLink between trays. Both want the router's output in fp32.
            let is_rack = recipe.gpu.is_some_and(|gpu| gpu.tray.is_some());
            self.set("moe-flex-dispatcher-backend", if is_rack { "hybridep" } else { "deepep" });
            self.set("moe-router-dtype", "fp32");
        } else {
            self.set("moe-token-dispatcher-type", "alltoall");
        }
        let can_hide = hides_tokens(step) && recipe.model.extra_layers <= 1 && !has_mamba(recipe);
        self.switch("overlap-moe-expert-parallel-comm", can_hide);
        can_hide
    }
}

/// Whether one kernel multiplies for all of a rank's experts, which takes Ampere or later.
fn groups_experts(recipe: &Recipe) -> bool {
    recipe.model.router().is_some() && recipe.gpu.is_none_or(|gpu| gpu.precision != Some(Precision::Fp16))
}

/// Such a model is of another class, with a pattern of blocks in place of layers.
fn has_mamba(recipe: &Recipe) -> bool {
    recipe.model.blocks.iter().any(|block| matches!(block.kind, BlockKind::Recurrent(it) if it.is_mamba))
}

/// Such as `Et*3|(t*4|)*14t*2mL`: the embedding, the layers, multi-token prediction and the loss, with `|` between chunks.
fn layout(Recipe { model, chunks, .. }: &Recipe) -> String {
    let run = |letter: &str, count| if count > 1 { format!("{letter}*{count}") } else { letter.repeat(count) };
    let texts = chunks.iter().enumerate().map(|(at, chunk)| {
        let own = chunk.clone().filter(|&layer| layer < model.layers.len()).count();
        let (first, last) = (if at == 0 { "E" } else { "" }, if at + 1 == chunks.len() { "L" } else { "|" });
        format!("{first}{}{}{last}", run("t", own), run("m", chunk.len() - own))
    });
    texts.dedup_with_count().map(|(count, text)| if count > 1 { format!("({text})*{count}") } else { text }).join("")
}

/// Such as `M-M*|M-M*`: a letter for each block, with `|` between chunks and `/` before each predicted token.
fn hybrid_pattern(Recipe { model, chunks, .. }: &Recipe) -> String {
    let letter = |&block: &usize| match model.blocks[block].kind {
        BlockKind::Attention(_) => '*',
        BlockKind::Recurrent(_) => 'M',
        BlockKind::FeedForward => '-',
        BlockKind::Experts(_) => 'E',
    };
    let letters = |layers: &[Vec<usize>]| String::from_iter(layers.iter().flatten().map(letter));
    let own = model.layers.len();
    let stages = chunks.iter().map(|chunk| letters(&model.layers[chunk.start.min(own)..chunk.end.min(own)])).join("|");
    stages + &format!("/{}", letters(&model.layers[own - 1..])).repeat(model.extra_layers as usize)
}
