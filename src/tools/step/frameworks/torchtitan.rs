//! torchtitan's degrees and settings, as a recipe's `ParallelismConfig` and `TrainingConfig` take them.

use super::groups::{Grid, Groups};
use super::{Recipe, Unfit, hides_activations};
use crate::model::collective::Kind;
use crate::model::step::{Degrees, Parallelism, Pattern, Role, Step};
use crate::model::training::{Precision, Recompute, Sharding};
use crate::tools::step::rules;
use Parallelism::{Context, Data, Expert, Pipeline, Replicate, Shard, Tensor};
use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Number(u64),
    Switch(bool),
    Word(&'static str),
    /// The layers of each chunk of a pipeline.
    Chunks(Vec<Range<usize>>),
}

pub type Settings = Vec<(&'static str, Value)>;

pub struct Layout {
    pub parallelism: Settings,
    /// Empty for a step file.
    pub training: Settings,
    pub recompute: Option<Recompute>,
    /// The classes that a recipe must apply to its model.
    pub transforms: Vec<&'static str>,
}

pub fn lay(step: &Step, recipe: Option<&Recipe>) -> Result<Layout, Unfit> {
    if let Some(recipe) = recipe {
        rules::torchtitan(&recipe.model, &recipe.training, &recipe.degrees)?;
        if recipe.training.precision == Precision::Fp8 && !recipe.has_mxfp8() {
            return Err(Unfit::NeedsMxfp8);
        }
    }
    let groups = Groups::new(step, recipe)?;
    let Degrees { tp, cp, pp, dp, dp_replicate, ep, .. } = groups.degrees;
    if groups.has_experts {
        rules::torchtitan_experts(&groups.degrees)?;
    }
    let slowest = [(Replicate, dp_replicate), (Pipeline, pp)];
    let dense = Grid([&[(Tensor, tp), (Context, cp), (Shard, dp / dp_replicate)][..], &slowest].concat());
    let experts = Grid([&[(Expert, ep), (Shard, groups.degrees.expert_shards())][..], &slowest].concat());
    if !groups.are_those_of(&dense, &experts) {
        return Err(Unfit::FixedOrder);
    }
    let is_whole = recipe.map_or(cp * ep == 1 && only_adds_up(step), |it| it.training.sharding == Sharding::None);
    let replicas = if is_whole { dp } else { dp_replicate };
    let degrees = [
        ("tensor_parallel_degree", tp),
        ("context_parallel_degree", cp),
        ("expert_parallel_degree", ep),
        ("data_parallel_shard_degree", dp / replicas),
        ("data_parallel_replicate_degree", replicas),
        ("pipeline_parallel_degree", pp),
    ];
    let degrees = degrees.into_iter().filter(|it| it.1 > 1).map(|(name, size)| (name, Value::Number(size.into())));
    let transforms = Vec::from_iter((cp > 1).then_some("ContextParallelTransform"));
    let mut layout = Layout { parallelism: degrees.collect(), training: Vec::new(), recompute: None, transforms };
    if let Some(recipe) = recipe {
        layout.pipeline(recipe);
        layout.training(step, recipe);
    }
    Ok(layout)
}

/// Whether a step file's `dp` is plain DDP, which gathers no weights.
fn only_adds_up(step: &Step) -> bool {
    let kind = |&axis: &usize| Role::of(&step.axis(axis).name).and_then(|role| role.kind);
    let mut lines = step.traffic.iter().filter(|line| line.axes.iter().any(|axis| kind(axis) == Some(Data)));
    !(0..step.axes.len()).any(|axis| kind(&axis) == Some(Shard))
        && lines.all(|line| line.pattern == Pattern::Collective(Kind::AllReduce))
}

impl Layout {
    fn pipeline(&mut self, Recipe { training, degrees, chunks, .. }: &Recipe) {
        if degrees.pp == 1 {
            return;
        }
        let schedule = if training.virtual_stages > 1 { "Interleaved1F1B" } else { "1F1B" };
        self.parallelism.extend([
            ("pipeline_parallel_schedule", Value::Word(schedule)),
            ("num_pp_microbatches", Value::Number(training.batch / u64::from(degrees.dp) / training.micro_batch)),
            ("pipeline_parallel_module_fqns_per_model_part", Value::Chunks(chunks.clone())),
        ]);
        // In a pipeline it would keep the gathered weights, for which the memory was not counted.
        if training.sharding == Sharding::Fsdp {
            self.parallelism.push(("fsdp_reshard_after_forward", Value::Word("always")));
        }
    }

    fn training(&mut self, step: &Step, Recipe { model, training, degrees, .. }: &Recipe) {
        if degrees.tp > 1 && !training.sequence_parallel {
            self.parallelism.push(("enable_sequence_parallel", Value::Switch(false)));
        }
        self.training = vec![
            ("num_tokens_per_microbatch_per_dp_rank", Value::Number(training.micro_batch * training.sequence)),
            ("num_tokens_per_train_step", Value::Number(training.batch * training.sequence)),
            ("max_context_length", Value::Number(training.sequence)),
        ];
        // Its dispatchers wait for the CPU, which a graph cannot.
        if degrees.ep > 1 {
            self.training.push(("disable_cuda_graphs", Value::Switch(true)));
        }
        self.recompute = Some(training.recompute);
        let is_fp8 = training.precision == Precision::Fp8;
        let transforms = [
            ("AsyncTensorParallelTransform", hides_activations(step, training)),
            ("TokenDispatcherTransform", degrees.ep > 1),
            ("MXFP8LinearConverter", is_fp8),
            ("MXFP8GroupedLinearConverter", is_fp8 && model.router().is_some()),
        ];
        self.transforms.extend(transforms.into_iter().filter(|it| it.1).map(|it| it.0));
    }
}
