//! What each framework takes to run a step with the groups that were timed, or why it cannot.
//!
//! A step's axes are in the order in question, the first fastest, so that its positions are the ranks.

mod groups;
pub mod megatron;
mod megatron_flags;
pub mod mesh;
pub mod torchtitan;

use super::parallel::Parallel;
use super::rules::Refusal;
use crate::model::collective::Kind;
use crate::model::gpu::Gpu;
use crate::model::step::{Degrees, Step};
use crate::model::training::Training;
use crate::model::transformer::Transformer;
use std::ops::Range;

/// What a model's step says beyond its axes and lines. A step file has none.
#[derive(Clone, Debug)]
pub struct Recipe {
    model: Transformer,
    training: Training,
    degrees: Degrees,
    /// As [`Parallel::chunks`].
    chunks: Vec<Range<usize>>,
    gpu: Option<Gpu>,
}

impl Recipe {
    pub fn new(parallel: &Parallel<'_>, gpu: Option<Gpu>) -> Self {
        let Parallel { model, training, degrees, .. } = *parallel;
        Self { model: model.clone(), training, degrees, chunks: parallel.chunks(), gpu }
    }

    /// Only Blackwell has FP8 with a scale for every 32 elements.
    fn has_mxfp8(&self) -> bool {
        self.gpu.is_some_and(|gpu| gpu.generation == Some("blackwell"))
    }
}

/// Whether a model's step was timed with its tensor-parallel traffic behind the computation. Without sequence
/// parallelism, the frameworks hide what they can unasked.
fn hides_activations(step: &Step, training: &Training) -> bool {
    training.sequence_parallel
        && step.traffic.iter().any(|line| line.overlap.is_some() && step.names(&line.axes) == "tp")
}

/// Whether it was timed with the tokens that go to the experts behind the computation.
fn hides_tokens(step: &Step) -> bool {
    let hidden = step.traffic.iter().filter(|line| line.overlap.is_some());
    hidden.filter(|line| step.names(&line.axes) == "ep").any(|line| line.pattern.name() == Kind::AllToAll.name())
}

/// Why a framework does not run a step as it was timed. "It" is the framework.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unfit {
    #[error(transparent)]
    Rule(#[from] Refusal),
    #[error("it has no parallelism called {0:?}; name the axes tp, cp, ep, dp and pp")]
    UnknownAxis(String),
    #[error("it has no groups on {0:?}")]
    NoSuchGroups(String),
    #[error("no order of its axes gives these groups")]
    NoOrder,
    #[error("pp must be last, unless cp equals ep and tp equals etp")]
    PipelineNotLast,
    #[error("its FSDP needs tp first, and ep before dp")]
    FsdpOrder,
    #[error("only initialize_model_parallel takes this order")]
    NoFlag,
    #[error("all layers of multi-token prediction must be on one stage; choose fewer stages")]
    SplitPrediction,
    #[error("its order is always tp, cp, dp_shard, dp_replicate, pp")]
    FixedOrder,
    #[error("its FP8 needs Blackwell; use --precision bf16")]
    NeedsMxfp8,
}

impl Unfit {
    /// Whether another order of the axes may fit.
    pub fn is_of_order(&self) -> bool {
        !matches!(self, Self::Rule(_) | Self::UnknownAxis(_) | Self::SplitPrediction | Self::NeedsMxfp8)
    }
}
