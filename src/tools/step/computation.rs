//! The computation of a step: that of its slowest stage, and the bubble that the others add.

use super::blocks::{Cost, Costs, Passes, mixing_flops};
use super::parallel::{Parallel, Stage};
use crate::model::kernels::Kernels;
use crate::model::training::{Precision, Sharding};
use crate::model::transformer::{Block, Matrix};
use crate::support::units::Picos;

/// The bytes that Adam moves for each parameter that a rank updates, and those for each that it holds: to clip and
/// clear the gradient, and to copy the new weight.
const UPDATE_BYTES: f64 = 30.0;
const HELD_BYTES: f64 = 8.0;

/// In seconds, of the slowest stage in a whole step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Computation {
    pub matrices: f64,
    pub attention: f64,
    pub elementwise: f64,
    pub recomputed: f64,
    /// What the GPU waits for the CPU.
    pub launches: f64,
    pub optimizer: f64,
    /// Of the last micro-batches, beside which the gradients can travel, and of the first, for the weights.
    pub(super) ends: Passes,
    /// What the stages between the first and the last are quicker by.
    pub(super) slack: f64,
    /// The pipeline's idle time.
    pub(super) idle: f64,
}

impl Computation {
    pub fn seconds(&self) -> f64 {
        self.matrices + self.attention + self.elementwise + self.recomputed + self.launches + self.optimizer
    }

    /// The same proportions, in a given time.
    pub fn lasting(self, time: Picos) -> Self {
        let scaled = |seconds: f64| seconds * time.seconds() / self.seconds();
        Self {
            matrices: scaled(self.matrices),
            attention: scaled(self.attention),
            elementwise: scaled(self.elementwise),
            recomputed: scaled(self.recomputed),
            launches: scaled(self.launches),
            optimizer: scaled(self.optimizer),
            ends: self.ends.map(scaled),
            slack: scaled(self.slack),
            idle: scaled(self.idle),
        }
    }
}

impl Parallel<'_> {
    pub fn computation(&self, kernels: &Kernels) -> Computation {
        let costs = Costs { parallel: self, kernels };
        let (blocks, output) = (Vec::from_iter(self.model.blocks.iter().map(|it| costs.block(it))), costs.output());
        let (runs, chunks) = (self.micro_batches() as f64, self.training.virtual_stages as f64);
        // An interleaved stage runs its last chunks for pp micro-batches after its first are done.
        let last_runs = (f64::from(self.degrees.pp) * (chunks - 1.0) / chunks).max(1.0);
        let of = |stage: &Stage| {
            let sum = |of: fn(&Cost) -> f64| stage.dot(blocks.iter().map(of)) + stage.outputs as f64 * of(&output);
            let mut all = Computation {
                matrices: runs * sum(|it| it.matrices.iter().sum()),
                attention: runs * sum(|it| it.attention.iter().sum()),
                elementwise: runs * sum(|it| it.elementwise.iter().sum()),
                recomputed: runs * sum(|it| it.recomputed),
                ..Computation::default()
            };
            let (busy, forward) = (all.seconds(), sum(Cost::forward));
            all.launches = (runs * sum(|it| it.launches.iter().sum()) - busy).max(0.0);
            all.ends = [forward, busy / runs - forward]
                .map(|pass| pass * last_runs * all.seconds() / busy.max(f64::MIN_POSITIVE));
            all
        };
        let stages = Vec::from_iter(self.stages.iter().map(of));
        let slowest = *stages.iter().max_by(|a, b| a.seconds().total_cmp(&b.seconds())).expect("there is a stage");
        // The first micro-batch must reach the slowest stage, and the last must leave it.
        let others = stages.iter().map(Computation::seconds).sum::<f64>() - slowest.seconds();
        let optimizer = self.most(|stage| self.optimizer_bytes(stage)) * costs.seconds_per_byte();
        let inner = stages.get(1..stages.len() - 1).unwrap_or_default().iter().map(Computation::seconds);
        let slack = slowest.seconds() - inner.fold(0.0, f64::max);
        Computation { optimizer, slack, idle: others / (runs * chunks), ..slowest }
    }

    fn optimizer_bytes(&self, stage: &Stage) -> f64 {
        let (all, own) = (self.parameters_of(stage).all(), self.updated_parameters(stage));
        UPDATE_BYTES * own + HELD_BYTES * if self.training.sharding == Sharding::Fsdp { own } else { all }
    }

    /// Those whose optimizer state one rank of a stage has.
    pub(super) fn updated_parameters(&self, stage: &Stage) -> f64 {
        let (all, degrees) = (self.parameters_of(stage), self.degrees);
        match self.training.sharding {
            Sharding::None => all.all(),
            _ => all.dense / f64::from(degrees.shards()) + all.experts / f64::from(degrees.expert_shards()),
        }
    }

    pub fn tokens_per_step(&self) -> f64 {
        self.training.batch as f64 * self.training.sequence as f64
    }

    /// The model's operations in a step, forward and backward, with nothing recomputed and no masked score.
    pub fn model_flops(&self) -> f64 {
        let (model, sequence) = (self.model, self.training.sequence);
        let weights = |matrices: &[Matrix]| matrices.iter().map(|it| it.parameters() as f64).sum::<f64>();
        let block = |block: &Block| {
            let routed = block.experts().map_or(0.0, |it| it.router.per_token as f64 * weights(&it.matrices));
            2.0 * (weights(&block.matrices) + routed) + mixing_flops(block, sequence)
        };
        let output = 2.0 * model.hidden as f64 * model.vocabulary as f64;
        let forward = self.stages.iter().map(|stage| stage.sum(model, block) + stage.outputs as f64 * output);
        3.0 * forward.sum::<f64>() * self.tokens_per_step()
    }

    /// The model FLOPs utilization of a step that takes `time`, as a share of the peak of its precision.
    pub fn utilization(&self, kernels: &Kernels, time: Picos) -> f64 {
        let peak = if self.training.precision == Precision::Fp8 { kernels.fp8_flops } else { kernels.flops };
        let ranks = f64::from(self.degrees.tp * self.degrees.cp * self.degrees.dp * self.degrees.pp);
        self.model_flops() / (peak * ranks * time.seconds())
    }
}
