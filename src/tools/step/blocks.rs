//! The time that one GPU computes on one block for one micro-batch. docs/reference/step-model.md has the formulas.

use super::parallel::{Parallel, sides};
use crate::model::kernels::Kernels;
use crate::model::training::{Precision, Recompute};
use crate::model::transformer::{Attention, Block, BlockKind, Cut, Matrix};

/// The bytes that kernels move for each element, forward and backward: of a block's input, for its norm and its
/// residual; within it, for rotations, gates and activation functions; of a routed token, to sort it there and back;
/// of attention's output, for each turn of a context-parallel ring; of a score of plain attention; and of a logit.
const RESIDUAL: Passes = [10.0, 12.0];
const INNER: Passes = [2.0, 4.0];
const SORTED: Passes = [6.0, 6.0];
const MERGED: Passes = [10.0, 14.0];
const SCORE: Passes = [13.0, 15.0];
const LOGIT: Passes = [12.0, 10.0];

/// Flash attention's backward pass has five products for the forward one's two, since it makes the scores again.
const FLASH: Passes = [1.0, 2.5];
const PRODUCT: Passes = [1.0, 2.0];

/// A product's last wave of tiles leaves a part of the GPU idle: about 32 tiles of 256 by 128 results.
const IDLE_RESULTS: f64 = 32.0 * 256.0 * 128.0;

/// The operations of a chunked scan for each token and element of the state.
const SCAN_FLOPS: f64 = 6.0;

/// Beside those of its matrices, a block has launches for its norm and its core, and a block of experts for its routing.
const LAUNCHES: f64 = 2.0;
const ROUTING_LAUNCHES: f64 = 12.0;

/// Forward and backward.
pub type Passes = [f64; 2];

/// In seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub matrices: Passes,
    pub attention: Passes,
    pub elementwise: Passes,
    /// The CPU's time to launch it all, which runs beside the GPU's.
    pub launches: Passes,
    /// What the backward pass spends on the forward one again.
    pub recomputed: f64,
}

impl Cost {
    pub fn forward(&self) -> f64 {
        self.matrices[0] + self.attention[0] + self.elementwise[0]
    }
}

fn add(sum: &mut Passes, passes: Passes, times: f64) {
    *sum = [0, 1].map(|pass| sum[pass] + passes[pass] * times);
}

/// The mean count of tokens that one attends to, under a causal mask.
pub fn reach(attention: &Attention, sequence: u64) -> f64 {
    let window = attention.window.map_or(sequence, |window| window.min(sequence)) as f64;
    window - window * window / (2.0 * sequence as f64)
}

/// The forward operations of a block's attention or scan, for one token.
pub fn mixing_flops(block: &Block, sequence: u64) -> f64 {
    match &block.kind {
        BlockKind::Attention(it) => {
            2.0 * reach(it, sequence) * it.heads as f64 * (it.key_width + it.value_width) as f64
        }
        BlockKind::Recurrent(it) => SCAN_FLOPS * it.state as f64,
        BlockKind::FeedForward | BlockKind::Experts(_) => 0.0,
    }
}

/// Whether a matrix widens the low-rank queries, keys or values of latent attention.
pub fn is_up_projection(block: &Block, matrix: &Matrix, hidden: u64) -> bool {
    matches!(block.kind, BlockKind::Attention(it) if it.is_latent)
        && matrix.cut == Cut::Outputs
        && matrix.inputs != hidden
}

pub struct Costs<'a> {
    pub parallel: &'a Parallel<'a>,
    pub kernels: &'a Kernels,
}

impl Costs<'_> {
    pub fn seconds_per_byte(&self) -> f64 {
        1.0 / (self.kernels.bytes_per_second * self.kernels.constants.memory_efficiency)
    }

    /// The same for the small kernels between the matrices, which move more than they must unless they are fused.
    fn elementwise(&self, cost: &mut Cost, bytes_each: Passes, elements: f64) {
        let rate = self.kernels.bytes_per_second * self.kernels.constants.elementwise_efficiency;
        add(&mut cost.elementwise, bytes_each, elements / rate);
    }

    pub fn block(&self, block: &Block) -> Cost {
        let parallel = self.parallel;
        let (hidden, degrees, training) = (parallel.model.hidden, parallel.degrees, parallel.training);
        let (mut cost, mut launches) = (Cost::default(), LAUNCHES + block.matrices.len() as f64);
        self.elementwise(&mut cost, RESIDUAL, parallel.own_tokens() * hidden as f64);
        // What selective recomputation runs again. A norm is about half of the residual's traffic.
        let mut cheap = cost.elementwise[0] / 2.0;
        for matrix in &block.matrices {
            let before = cost.forward();
            let is_fp8 = training.precision == Precision::Fp8;
            self.product(&mut cost, (matrix, degrees.tp), parallel.tokens_at(matrix), 1.0, is_fp8);
            cheap += if is_up_projection(block, matrix, hidden) { cost.forward() - before } else { 0.0 };
        }
        match &block.kind {
            BlockKind::Attention(attention) if !training.flash_attention => {
                self.plain_attention(&mut cost, attention);
                cheap += cost.attention[0];
            }
            BlockKind::Experts(experts) => {
                let (tokens, before) = (parallel.routed_tokens(experts.router.per_token), cost.elementwise[0]);
                let (own, is_fp8) =
                    (experts.router.experts as f64 / f64::from(degrees.ep), training.precision == Precision::Fp8);
                experts.matrices.iter().for_each(|it| self.product(&mut cost, (it, degrees.etp), tokens, own, is_fp8));
                cheap += cost.elementwise[0] - before;
                self.elementwise(&mut cost, SORTED, tokens * experts.matrices[0].inputs as f64);
                launches += ROUTING_LAUNCHES + experts.matrices.len() as f64;
            }
            _ => {
                let flops = parallel.tokens() * mixing_flops(block, training.sequence) / f64::from(degrees.tp);
                add(
                    &mut cost.attention,
                    FLASH,
                    flops / (self.kernels.flops * self.kernels.constants.attention_efficiency),
                );
            }
        }
        if let BlockKind::Attention(it) = block.kind {
            let (outputs, turns) = (parallel.tokens() * (it.heads * it.value_width) as f64, f64::from(degrees.cp - 1));
            self.elementwise(&mut cost, MERGED, turns * outputs / f64::from(degrees.tp));
            launches += turns;
        }
        add(&mut cost.launches, [parallel.forward_passes(), 2.0], launches * self.kernels.constants.launch_us / 1e6);
        cost.recomputed = match training.recompute {
            Recompute::None => 0.0,
            Recompute::Selective => cheap,
            Recompute::Full => cost.forward(),
        };
        cost
    }

    /// The output's matrix, which stays in 16 bits, and the loss.
    pub fn output(&self) -> Cost {
        let (parallel, mut cost) = (self.parallel, Cost::default());
        let matrix = Matrix { inputs: parallel.model.hidden, outputs: parallel.model.vocabulary, cut: Cut::Outputs };
        self.product(&mut cost, (&matrix, parallel.degrees.tp), parallel.tokens(), 1.0, false);
        let logits = parallel.tokens() * sides(&matrix, parallel.degrees.tp)[1];
        self.elementwise(&mut cost, LOGIT, logits);
        cost
    }

    /// `tokens` in all pass so many `copies` of a matrix, each split over some ranks. A product's bytes and its last
    /// wave add to its operations, which is what slows narrow matrices and small micro-batches.
    fn product(&self, cost: &mut Cost, (matrix, ranks): (&Matrix, u32), tokens: f64, copies: f64, is_fp8: bool) {
        let ([inputs, outputs], per_byte) = (sides(matrix, ranks), self.seconds_per_byte());
        let Kernels { flops, fp8_flops, constants, .. } = self.kernels;
        let (rate, width) = match is_fp8 {
            true => (fp8_flops * constants.fp8_efficiency, 1.0),
            false => (flops * constants.matrix_efficiency, 2.0),
        };
        let (weights, [read, written]) = (copies * inputs * outputs, [tokens * inputs, tokens * outputs]);
        let [forward, by_inputs, by_weights] =
            [written, read, weights].map(|results| 1.0 + (IDLE_RESULTS / results).min(1.0));
        add(&mut cost.matrices, [forward, by_inputs + by_weights], 2.0 * tokens * inputs * outputs / rate);
        // The backward pass makes the inputs' gradient, and adds to that of the weights.
        let backward = width * (2.0 * written + read + weights) + 2.0 * read + 4.0 * weights;
        add(&mut cost.matrices, [width * (read + weights) + 2.0 * written, backward], per_byte);
        self.elementwise(cost, INNER, if matrix.cut == Cut::Inputs { read } else { written });
        if is_fp8 {
            // Each operand is cast, once by rows and once by columns.
            self.elementwise(cost, [read, written], 4.0);
        }
    }

    /// It computes the masked scores too, and each passes through memory several times.
    fn plain_attention(&self, cost: &mut Cost, attention: &Attention) {
        let (scores, kernels) = (self.parallel.scores(attention), self.kernels);
        let flops = 2.0 * scores * (attention.key_width + attention.value_width) as f64;
        add(&mut cost.attention, PRODUCT, flops / (kernels.flops * kernels.constants.matrix_efficiency));
        add(&mut cost.attention, SCORE, scores * self.seconds_per_byte());
    }
}

impl Parallel<'_> {
    /// Those of plain attention, on one rank.
    pub(super) fn scores(&self, attention: &Attention) -> f64 {
        self.tokens() * self.training.sequence as f64 * attention.heads as f64 / f64::from(self.degrees.tp)
    }
}
