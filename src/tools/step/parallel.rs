//! A model under a split: what each stage of its pipeline holds.

use super::rules::{self, Refusal};
use crate::model::step::{Degrees, Split};
use crate::model::training::{Recompute, Sharding, Training};
use crate::model::transformer::{Block, Cut, Matrix, Transformer};
use std::ops::Range;

#[derive(Clone, Debug)]
pub struct Parallel<'a> {
    pub model: &'a Transformer,
    pub training: Training,
    pub split: Split,
    pub degrees: Degrees,
    pub(super) stages: Vec<Stage>,
}

/// One rank of a pipeline, with all its chunks.
#[derive(Clone, Debug, Default)]
pub(super) struct Stage {
    pub layers: u64,
    /// By block of the model: how many it has.
    pub blocks: Vec<u64>,
    pub has_embedding: bool,
    /// How often a micro-batch passes the output: once more for each layer of multi-token prediction.
    pub outputs: u64,
}

/// One NPU's, before any sharding.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parameters {
    pub dense: f64,
    pub experts: f64,
}

impl<'a> Parallel<'a> {
    pub fn new(model: &'a Transformer, training: Training, split: Split) -> Result<Self, Refusal> {
        let degrees = split.degrees();
        let training = Training {
            virtual_stages: if degrees.pp > 1 { training.virtual_stages } else { 1 },
            sharding: if degrees.has_replicas() { training.sharding } else { Sharding::None },
            sequence_parallel: training.sequence_parallel && degrees.tp > 1,
            ..training
        };
        if model.router().is_none() && split.fold.is_some() {
            return Err(Refusal::NoExperts);
        }
        rules::check(model, &training, &degrees)?;
        let mut parallel = Self { model, training, split, degrees, stages: Vec::new() };
        parallel.stages = parallel.dealt();
        Ok(parallel)
    }

    /// The layers of each chunk. Chunk `n` is on stage `n % pp`. The first also has the embedding, and the last the output.
    /// Layers past the model's own are those of multi-token prediction.
    pub fn chunks(&self) -> Vec<Range<usize>> {
        let chunks = self.degrees.pp as usize * self.training.virtual_stages as usize;
        let (own, all) = (self.model.layers.len(), rules::places(self.model) as usize - 2);
        // Where the layers do not divide, the ends take a place each, and the last chunks are the shorter.
        let start = |chunk: usize| match chunk {
            _ if chunk == chunks => all,
            _ if own.is_multiple_of(chunks) => chunk * own / chunks,
            _ => (chunk * ((all + 2) / chunks) + chunk.min((all + 2) % chunks)).saturating_sub(1).min(all),
        };
        (0..chunks).map(|chunk| start(chunk)..start(chunk + 1)).collect()
    }

    fn dealt(&self) -> Vec<Stage> {
        let (model, pp) = (self.model, self.degrees.pp as usize);
        let mut stages = vec![Stage { blocks: vec![0; model.blocks.len()], ..Stage::default() }; pp];
        for (chunk, layers) in self.chunks().into_iter().enumerate() {
            let stage = &mut stages[chunk % pp];
            stage.layers += layers.len() as u64;
            let blocks = layers.flat_map(|layer| &model.layers[layer.min(model.layers.len() - 1)]);
            blocks.for_each(|&block| stage.blocks[block] += 1);
        }
        (stages[0].has_embedding, stages[pp - 1].outputs) = (true, 1 + model.extra_layers);
        stages
    }

    pub fn has_even_stages(&self) -> bool {
        rules::divides_evenly(self.model, u64::from(self.degrees.pp) * self.training.virtual_stages)
    }

    pub fn micro_batches(&self) -> u64 {
        self.training.batch / u64::from(self.degrees.dp) / self.training.micro_batch
    }

    /// The idle time of a pipeline of equal stages, as a share of its busy time.
    pub fn bubble(&self) -> f64 {
        f64::from(self.degrees.pp - 1) / (self.training.virtual_stages * self.micro_batches()) as f64
    }

    /// Those of the stage that has the most.
    pub fn parameters(&self) -> f64 {
        self.most(|stage| self.parameters_of(stage).all())
    }

    pub(super) fn most(&self, of: impl Fn(&Stage) -> f64) -> f64 {
        self.stages.iter().map(of).fold(0.0, f64::max)
    }

    pub(super) fn parameters_of(&self, stage: &Stage) -> Parameters {
        let (model, tp) = (self.model, f64::from(self.degrees.tp));
        let tables = u64::from(stage.has_embedding) + stage.outputs.min(1);
        let tables = if model.is_tied { tables.min(1) } else { tables } as f64;
        let ends = tables * model.vocabulary as f64 * model.hidden as f64 / tp
            + if stage.has_embedding { model.other_parameters as f64 } else { 0.0 };
        Parameters {
            dense: ends + stage.sum(model, |block| self.parameters_in(block).dense),
            experts: stage.sum(model, |block| self.parameters_in(block).experts),
        }
    }

    pub(super) fn parameters_in(&self, block: &Block) -> Parameters {
        let Degrees { tp, ep, etp, .. } = self.degrees;
        let own = block.matrices.iter().map(|matrix| sides(matrix, tp).iter().product::<f64>());
        Parameters {
            dense: own.sum::<f64>() + block.other_parameters as f64,
            experts: block.expert_parameters() as f64 / f64::from(ep * etp),
        }
    }

    /// The tokens of a micro-batch on one context-parallel rank.
    pub(super) fn tokens(&self) -> f64 {
        self.training.micro_batch as f64 * self.training.sequence as f64 / f64::from(self.degrees.cp)
    }

    /// Those of them that a rank has between two blocks.
    pub(super) fn own_tokens(&self) -> f64 {
        self.tokens() / if self.training.sequence_parallel { self.degrees.tp.into() } else { 1.0 }
    }

    /// The tokens that pass a rank's part of a matrix.
    pub(super) fn tokens_at(&self, matrix: &Matrix) -> f64 {
        if matrix.cut == Cut::Whole { self.own_tokens() } else { self.tokens() }
    }

    /// The copies of tokens that reach a rank's experts.
    pub(super) fn routed_tokens(&self, per_token: u64) -> f64 {
        self.own_tokens() * per_token as f64 * f64::from(self.degrees.etp)
    }

    /// How often a micro-batch runs forward through a layer.
    pub(super) fn forward_passes(&self) -> f64 {
        if self.training.recompute == Recompute::Full { 2.0 } else { 1.0 }
    }
}

impl Stage {
    pub fn sum(&self, model: &Transformer, of: impl Fn(&Block) -> f64) -> f64 {
        let own = self.blocks.iter().zip(&model.blocks).filter(|(count, _)| **count > 0);
        own.map(|(&count, block)| count as f64 * of(block)).sum()
    }

    /// As [`Self::sum`], of values by block.
    pub fn dot(&self, values: impl IntoIterator<Item = f64>) -> f64 {
        self.blocks.iter().zip(values).map(|(&count, value)| count as f64 * value).sum()
    }
}

impl Parameters {
    pub fn all(&self) -> f64 {
        self.dense + self.experts
    }
}

/// The inputs and outputs of the part of a matrix that one of `ranks` has.
pub(super) fn sides(matrix: &Matrix, ranks: u32) -> [f64; 2] {
    let part = |cut| if matrix.cut == cut { f64::from(ranks) } else { 1.0 };
    [matrix.inputs as f64 / part(Cut::Inputs), matrix.outputs as f64 / part(Cut::Outputs)]
}
