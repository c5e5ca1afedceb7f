//! The memory of the fullest NPU. docs/reference/step-model.md has the formulas.

use super::blocks::is_up_projection;
use super::parallel::{Parallel, Stage, sides};
use crate::model::kernels::Constants;
use crate::model::training::{Precision, Recompute, Sharding};
use crate::model::transformer::{Block, BlockKind, Cut, Matrix};
use crate::support::units::Bytes;

/// The bytes of a 16-bit number, and of Adam's state with its fp32 weight.
const HALF: f64 = 2.0;
const OPTIMIZER: f64 = 12.0;

/// A logit has a copy in 16 bits, one in fp32, and a gradient in fp32.
const LOGIT: f64 = 10.0;

/// A score of plain attention is kept after its softmax and after its dropout, with a mask (arXiv 2205.05198).
const SCORE: f64 = 5.0;

/// FSDP holds the weights of this layer and the next, and one layer's gradients in fp32.
const GATHERED: f64 = 2.0 * HALF + 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub weights: Bytes,
    pub gradients: Bytes,
    pub optimizer: Bytes,
    pub activations: Bytes,
    pub logits: Bytes,
    /// What the driver, the libraries and the allocator keep.
    pub reserve: Bytes,
}

impl Memory {
    pub fn total(&self) -> Bytes {
        self.weights + self.gradients + self.optimizer + self.activations + self.logits + self.reserve
    }
}

impl Parallel<'_> {
    pub fn memory(&self, constants: &Constants) -> Memory {
        let (model, training) = (self.model, self.training);
        let kept = Vec::from_iter(model.blocks.iter().map(|block| self.kept(block)));
        let input = HALF * self.own_tokens() * model.hidden as f64;
        let logits = LOGIT * self.tokens() * model.vocabulary as f64 / f64::from(self.degrees.tp);
        let of = |(position, stage): (usize, &Stage)| {
            let (all, updated) = (self.parameters_of(stage).all(), self.updated_parameters(stage));
            let layers = stage.layers.max(1) as f64;
            let (held, gathered) = match training.sharding {
                Sharding::Fsdp => (updated, GATHERED * stage.sum(model, |it| self.parameters_in(it).all()) / layers),
                _ => (all, 0.0),
            };
            // The layer that runs backward has all its activations, and their gradients.
            let whole = stage.dot(kept.iter().map(|it| it.whole));
            let waiting = match training.recompute {
                Recompute::None => whole,
                Recompute::Selective => whole - stage.dot(kept.iter().map(|it| it.cheap)),
                Recompute::Full => stage.layers as f64 * input,
            };
            let (activations, logits) =
                (waiting * self.in_flight(position) + whole / layers, stage.outputs as f64 * logits);
            let scattered = (constants.activation_factor - 1.0) * (activations + logits);
            let bytes = |count: f64| Bytes(count as u64);
            Memory {
                weights: bytes(HALF * held + gathered),
                gradients: bytes(if training.fp32_gradients { 2.0 * HALF } else { HALF } * held),
                optimizer: bytes(OPTIMIZER * updated),
                activations: bytes(activations),
                logits: bytes(logits),
                reserve: Bytes::GIB.scaled(constants.reserve_gib) + bytes(scattered),
            }
        };
        self.stages.iter().enumerate().map(of).max_by_key(Memory::total).expect("there is a stage")
    }

    /// The micro-batches whose activations a stage holds when its first backward pass starts.
    fn in_flight(&self, position: usize) -> f64 {
        let (pp, chunks) = (f64::from(self.degrees.pp), self.training.virtual_stages as f64);
        let later = pp - 1.0 - position as f64;
        let warm_up = if chunks > 1.0 { 2.0 * later + (chunks - 1.0) * pp } else { later };
        ((warm_up + 1.0) / chunks).min(self.micro_batches() as f64)
    }

    fn kept(&self, block: &Block) -> Kept {
        let (hidden, training, degrees) = (self.model.hidden, self.training, self.degrees);
        // A matrix keeps its input in its own precision. Whatever follows it keeps its output in 16 bits.
        let operand = if training.precision == Precision::Fp8 { 1.0 } else { HALF };
        let of = |matrix: &Matrix, ranks| match (matrix.cut, sides(matrix, ranks)) {
            (Cut::Inputs, [inputs, _]) => operand * inputs,
            (_, [_, outputs]) => HALF * outputs,
        };
        let (input, mut kept) = (self.own_tokens() * hidden as f64, Kept::default());
        kept.add(HALF * input, false);
        kept.add(operand * input, true);
        for matrix in &block.matrices {
            kept.add(self.tokens_at(matrix) * of(matrix, degrees.tp), is_up_projection(block, matrix, hidden));
        }
        match &block.kind {
            BlockKind::Attention(attention) if !training.flash_attention => {
                kept.add(SCORE * self.scores(attention), true)
            }
            // Flash attention keeps its output in 16 bits.
            BlockKind::Attention(it) => {
                let outputs = self.tokens() * (it.heads * it.value_width) as f64 / f64::from(degrees.tp);
                kept.add((HALF - operand) * outputs, false);
            }
            BlockKind::Experts(experts) => {
                let tokens = self.routed_tokens(experts.router.per_token);
                kept.add(tokens * operand * experts.matrices[0].inputs as f64, false);
                experts.matrices.iter().for_each(|it| kept.add(tokens * of(it, degrees.etp), it.cut == Cut::Inputs));
            }
            BlockKind::Recurrent(_) | BlockKind::FeedForward => {}
        }
        kept
    }
}

/// The bytes that a block keeps of a micro-batch for the backward pass, and those that selective recomputation saves.
#[derive(Clone, Copy, Default)]
struct Kept {
    whole: f64,
    cheap: f64,
}

impl Kept {
    fn add(&mut self, bytes: f64, is_cheap: bool) {
        self.whole += bytes;
        self.cheap += if is_cheap { bytes } else { 0.0 };
    }
}
