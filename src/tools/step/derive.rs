//! The step of a model: its lines of traffic, and what each can hide behind. docs/reference/step-model.md has the table.

use super::computation::Computation;
use super::parallel::{Parallel, Parameters};
use crate::model::collective::Kind::{AllGather, AllReduce, AllToAll, ReduceScatter};
use crate::model::kernels::{Constants, Kernels};
use crate::model::step::{Overlap, Pattern, Step, Traffic};
use crate::model::training::{Precision, Recompute, Sharding};
use crate::model::transformer::{Block, BlockKind, Cut};
use crate::support::units::{Bytes, Picos};
use Pattern::{Collective, Routed, Shift};

/// The bytes of an activation or a weight in 16 bits, of a gradient in fp32, and of a routed token's element in FP8,
/// which has an fp32 scale for every 128.
const HALF: f64 = 2.0;
const GRADIENT: f64 = 4.0;
const SCALED_FP8: f64 = 1.0 + 4.0 / 128.0;

#[derive(Debug, thiserror::Error)]
#[error("the {0} would be more than 1 PiB or 4 billion messages; lower the batch or the sequence")]
pub struct TooLarge(&'static str);

/// Where the time of a step's computation comes from.
#[derive(Clone, Copy, Debug)]
pub struct Computer {
    /// None for a GPU of unknown peak.
    pub kernels: Option<Kernels>,
    pub given: Option<Picos>,
}

impl Computer {
    pub fn constants(&self) -> Constants {
        self.kernels.unwrap_or_else(Kernels::typical).constants
    }

    pub fn time(&self, parallel: &Parallel<'_>) -> Option<Computation> {
        match self.given {
            Some(time) => Some(parallel.computation(&self.kernels.unwrap_or_else(Kernels::typical)).lasting(time)),
            None => self.kernels.map(|kernels| parallel.computation(&kernels)),
        }
    }
}

impl Parallel<'_> {
    pub fn step(&self, computer: &Computer) -> Result<Step, TooLarge> {
        let computation = computer.time(self);
        let step = Step {
            fold: self.split.fold.clone(),
            compute: computer.given.or(computation.map(|it| picos(it.seconds()))),
            bubble: computation.map_or(0.0, |it| rounded(it.idle / it.seconds().max(f64::MIN_POSITIVE))),
            ..Step::new(self.split.axes.clone(), Vec::new())
        };
        let mut lines = Lines { parallel: self, constants: computer.constants(), computation, step };
        lines.tensor()?;
        lines.context()?;
        lines.experts()?;
        lines.pipeline()?;
        lines.data()?;
        Ok(lines.step)
    }
}

/// To the nanosecond, so that a step file reads easily.
fn picos(seconds: f64) -> Picos {
    Picos((seconds * 1e9).round() as u64) * 1000
}

fn rounded(share: f64) -> f64 {
    (share * 1e6).round() / 1e6
}

struct Lines<'a> {
    parallel: &'a Parallel<'a>,
    constants: Constants,
    computation: Option<Computation>,
    step: Step,
}

/// What the lines of one kind of parallelism have in common.
#[derive(Clone, Copy)]
struct Along<'a> {
    axes: &'a [&'a str],
    overlap: Option<Overlap>,
    outside_pipeline: bool,
}

impl<'a> Along<'a> {
    fn new(axes: &'a [&'a str], overlap: Option<Overlap>) -> Self {
        Self { axes, overlap, outside_pipeline: false }
    }
}

impl Lines<'_> {
    /// Leaves out a line that sends nothing.
    fn add(
        &mut self,
        along: Along<'_>,
        name: &'static str,
        pattern: Pattern,
        bytes: f64,
        count: f64,
    ) -> Result<(), TooLarge> {
        let all = self.step.all_axes().enumerate();
        let axes = Vec::from_iter(all.filter(|(_, it)| it.size > 1 && along.axes.contains(&&*it.name)).map(|it| it.0));
        if axes.is_empty() || bytes <= 0.0 || count <= 0.0 {
            return Ok(());
        }
        let (size, Along { overlap, outside_pipeline, .. }) = (Bytes(bytes.ceil() as u64), along);
        if size > Bytes::LIMIT || count > u32::MAX.into() {
            return Err(TooLarge(name));
        }
        let count = count as u32;
        self.step.traffic.push(Traffic { name: name.into(), axes, pattern, size, count, overlap, outside_pipeline });
        Ok(())
    }

    /// A `share` hides behind a part of the computation, if that is known.
    fn behind(&self, share: f64, window: impl Fn(&Computation) -> f64) -> Option<Overlap> {
        let window = picos(window(self.computation.as_ref()?));
        (share > 0.0 && window > Picos::ZERO).then_some(Overlap { share, window: Some(window) })
    }

    /// How often a step's micro-batches pass such blocks on the stage that has the most, and the mean of `measure`
    /// over them. It is zero for a block that does not count.
    fn passes(&self, measure: impl Fn(&Block) -> f64) -> (f64, f64) {
        let Parallel { model, .. } = self.parallel;
        let count = self.parallel.most(|stage| stage.sum(model, |block| f64::from(measure(block) > 0.0)));
        let all = self.parallel.most(|stage| stage.sum(model, &measure));
        (count * self.parallel.micro_batches() as f64, all / count.max(1.0))
    }

    fn is_fp8(&self) -> bool {
        self.parallel.training.precision == Precision::Fp8
    }

    /// With sequence parallelism the backward pass gathers a block's input again, since only a part of it was kept.
    fn tensor(&mut self) -> Result<(), TooLarge> {
        let (parallel, forward) = (self.parallel, self.parallel.forward_passes());
        let elements = parallel.tokens() * parallel.model.hidden as f64;
        let (passes, _) = self.passes(|block| f64::from(block.matrices.iter().any(|it| it.cut == Cut::Inputs)));
        if !parallel.training.sequence_parallel {
            // That of the backward pass runs beside the product that makes the weights' gradient.
            let share = self.constants.data_overlap / (forward + 1.0);
            let along = Along::new(&["tp"], self.behind(rounded(share), |it| it.matrices / 6.0));
            return self.add(along, "activations", Collective(AllReduce), HALF * elements, (forward + 1.0) * passes);
        }
        let along = Along::new(&["tp"], self.behind(self.constants.tensor_overlap, |it| it.matrices));
        let gathered = if self.is_fp8() { 1.0 } else { HALF } * elements;
        self.add(along, "activations", Collective(AllGather), gathered, (forward + 2.0) * passes)?;
        self.add(along, "activations", Collective(ReduceScatter), HALF * elements, (forward + 1.0) * passes)
    }

    /// Keys and values go round a ring, and their gradients with them. A scan needs whole sequences, so it swaps
    /// tokens for heads and back.
    fn context(&mut self) -> Result<(), TooLarge> {
        let (parallel, forward) = (self.parallel, self.parallel.forward_passes());
        let (tp, cp, bytes) =
            (f64::from(parallel.degrees.tp), f64::from(parallel.degrees.cp), HALF * parallel.tokens());
        let (passes, width) = self.passes(|block| match block.kind {
            BlockKind::Attention(it) => (it.kv_heads as f64 / tp).max(1.0) * (it.key_width + it.value_width) as f64,
            _ => 0.0,
        });
        let along = Along::new(&["cp"], self.behind(self.constants.data_overlap, |it| it.attention));
        self.add(along, "keys and values", Shift, bytes * width, (forward + 2.0) * (cp - 1.0) * passes)?;
        let (passes, width) = self.passes(|block| match block.kind {
            BlockKind::Recurrent(_) => {
                block.matrices.iter().map(|it| it.inputs.max(it.outputs) as f64).sum::<f64>() / tp
            }
            _ => 0.0,
        });
        let count = 2.0 * (forward + 1.0) * passes;
        self.add(Along::new(&["cp"], None), "scanned tokens", Collective(AllToAll), bytes * width / 2.0, count)
    }

    fn experts(&mut self) -> Result<(), TooLarge> {
        let Parallel { model, training, degrees, split, .. } = self.parallel;
        let Some(router) = model.router() else { return Ok(()) };
        let (passes, width) = self.passes(|block| block.experts().map_or(0.0, |it| it.matrices[0].inputs as f64));
        let elements = self.parallel.own_tokens() * router.per_token as f64 * width;
        let count = (self.parallel.forward_passes() + 1.0) * passes;
        // One micro-batch's tokens travel while another computes. A plain pipeline has no second one at hand.
        let has_two = self.parallel.micro_batches() > 1 && (degrees.pp == 1 || training.virtual_stages > 1);
        let share = if has_two && training.recompute != Recompute::Full { self.constants.expert_overlap } else { 0.0 };
        let along = Along::new(&["ep"], self.behind(share, |it| it.matrices + it.attention + it.elementwise));
        if degrees.etp == 1 && self.is_fp8() {
            self.add(along, "tokens to experts", Routed(router), SCALED_FP8 * elements, count)?;
            return self.add(along, "tokens from experts", Routed(router), HALF * elements, count);
        }
        let pattern = if degrees.etp == 1 { Routed(router) } else { Collective(AllToAll) };
        self.add(along, "routed tokens", pattern, HALF * elements, 2.0 * count)?;
        let along = Along::new(if split.fold.is_some() { &["etp"] } else { &["tp"] }, None);
        let bytes = HALF * elements * f64::from(degrees.etp);
        self.add(along, "routed tokens", Collective(AllGather), bytes, count)?;
        self.add(along, "routed tokens", Collective(ReduceScatter), bytes, count)
    }

    /// An interleaved stage has other work while it waits. In a plain pipeline the ends have only one neighbour, so
    /// half of the sends are the inner stages' alone.
    fn pipeline(&mut self) -> Result<(), TooLarge> {
        let (parallel, chunks) = (self.parallel, self.parallel.training.virtual_stages);
        let overlap = match chunks {
            1 => self.behind(0.5, |it| it.slack),
            _ => self.behind(self.constants.data_overlap, |it| it.seconds() - it.optimizer),
        };
        let along = Along::new(&["pp"], overlap);
        let bytes = HALF * parallel.own_tokens() * parallel.model.hidden as f64;
        self.add(along, "stage outputs", Shift, bytes, 2.0 * (chunks * parallel.micro_batches()) as f64)
    }

    fn data(&mut self) -> Result<(), TooLarge> {
        let all = ["ep", "cp", "dp", "dp_shard"];
        let experts = if self.parallel.split.fold.is_some() { &["edp"] } else { &all[1..] };
        // Experts that all ranks share travel with the other weights.
        if self.parallel.split.fold.is_none() && self.parallel.degrees.ep == 1 {
            return self.weights(["gradients", "weights"], experts, Parameters::all);
        }
        // A fold's ep lies over the dense axes, and adds no ranks to them.
        let dense = if self.parallel.split.fold.is_some() { &all[1..] } else { &all[..] };
        self.weights(["gradients", "weights"], dense, |it| it.dense)?;
        self.weights(["expert gradients", "expert weights"], experts, |it| it.experts)
    }

    /// The lines of the `part` of the parameters that the ranks on `axes` share.
    fn weights(
        &mut self,
        names: [&'static str; 2],
        axes: &[&str],
        part: fn(&Parameters) -> f64,
    ) -> Result<(), TooLarge> {
        let (parallel, share) = (self.parallel, self.constants.data_overlap);
        let all = parallel.most(|stage| part(&parallel.parameters_of(stage)));
        let [first, last] = [0, 1].map(|pass| Along {
            axes,
            overlap: self.behind(share, |it| it.ends[pass]).or(Some(Overlap::WHOLE)),
            outside_pipeline: true,
        });
        match parallel.training.sharding {
            Sharding::None => {
                let axes = &[axes, &["dp_replicate"]].concat();
                return self.add(Along { axes, ..last }, names[0], Collective(AllReduce), GRADIENT * all, 1.0);
            }
            Sharding::Zero1 => {
                self.add(last, names[0], Collective(ReduceScatter), GRADIENT * all, 1.0)?;
                self.add(first, names[1], Collective(AllGather), HALF * all, 1.0)?;
            }
            // One layer at a time. The embedding and the output count as so many more.
            Sharding::Fsdp => {
                let has_part = |layer: &&Vec<usize>| {
                    layer.iter().any(|&it| part(&parallel.parameters_in(&parallel.model.blocks[it])) > 0.0)
                };
                let layers = parallel.model.layers.iter().filter(has_part).count().max(1) as f64;
                let layer =
                    parallel.model.all_blocks().map(|it| part(&parallel.parameters_in(it))).sum::<f64>() / layers;
                let count = (all / layer.max(1.0)).round().max(1.0) * parallel.micro_batches() as f64;
                let overlap = self.behind(share, |it| it.seconds() - it.optimizer).or(Some(Overlap::WHOLE));
                self.add(Along::new(axes, overlap), names[0], Collective(ReduceScatter), GRADIENT * layer, count)?;
                self.add(Along::new(axes, overlap), names[1], Collective(AllGather), HALF * layer, 2.0 * count)?;
            }
        }
        let shards: u32 = self.step.all_axes().filter(|it| axes.contains(&&*it.name)).map(|it| it.size).product();
        let replicas = Along { axes: &["dp_replicate"], ..last };
        self.add(replicas, names[0], Collective(AllReduce), GRADIENT * all / f64::from(shards), 1.0)
    }
}
