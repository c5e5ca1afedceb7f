//! The step of a transformer under Megatron's kinds of parallelism. docs/guide/step.md has the formulas.

use crate::model::collective::Kind;
use crate::model::step::{Axis, AxisError, AxisList, Pattern, Step, Traffic};
use crate::model::transformer::{Attention, Block, BlockKind, Transformer};
use crate::support::names::{self, UnknownName};
use crate::support::units::Bytes;

/// Tensor, context, expert, data and pipeline, in Megatron's default order.
pub const AXES: [&str; 5] = ["tp", "cp", "ep", "dp", "pp"];

/// The bytes of an activation or a weight in bf16, of a gradient in fp32, and of Adam's state with its fp32 weight.
const HALF: f64 = 2.0;
const GRADIENT: f64 = 4.0;
const OPTIMIZER: f64 = 12.0;

/// What a layer keeps for the backward pass, in bytes for each element of its input (arXiv 2205.05198): the part that
/// tensor parallelism splits, and the part that needs sequence parallelism too.
const KEPT: [f64; 2] = [24.0, 10.0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharding {
    None,
    Zero1,
    Fsdp,
}

#[derive(Clone, Copy, Debug)]
pub struct Training {
    /// The sequences of one step, over all ranks, and of one micro-batch.
    pub batch: u64,
    pub micro_batch: u64,
    pub sequence: u64,
    pub sharding: Sharding,
    pub sequence_parallel: bool,
    pub recompute: bool,
    /// The chunks of layers on each pipeline rank.
    pub virtual_stages: u64,
    pub uneven_stages: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SplitError {
    #[error(transparent)]
    Axes(#[from] AxisError),
    #[error(transparent)]
    Name(#[from] UnknownName),
    #[error("{split} does not divide the {count} {what}; {fix}")]
    Indivisible { split: String, count: u64, what: &'static str, fix: &'static str },
    #[error("the model has no experts; leave ep out")]
    NoExperts,
    #[error("the {0} would be more than 1 PiB or 4 billion messages; lower the batch or the sequence")]
    TooLarge(&'static str),
    #[error("an NPU would need more than 1 PiB of memory; lower the micro-batch or the sequence")]
    TooMuchMemory,
}

/// The axes of [`AXES`] that are in use, the fastest first. Its `dp` leaves out `ep`, so that they multiply to the ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split(pub Vec<Axis>);

impl Split {
    /// `dp` takes the ranks that are left unless it is given. As in Megatron, a given one may include `ep`.
    pub fn new(given: &AxisList, ranks: u32) -> Result<Self, SplitError> {
        let mut list = AxisList(Vec::new());
        for (name, size) in &given.0 {
            list.push(names::choose("axis", name, &AXES, |name| name)?, &size.map_or(-1, i64::from).to_string())?;
        }
        let find = |list: &AxisList, name| list.0.iter().position(|axis| axis.0 == name);
        let is_closed = list.0.iter().all(|axis| axis.1.is_some());
        if is_closed && find(&list, "dp").is_none() {
            list.0.insert(find(&list, "ep").map_or(list.0.len(), |ep| ep + 1), ("dp".into(), None));
        } else if let (true, Some(ep), Some(dp)) = (is_closed, find(&list, "ep"), find(&list, "dp")) {
            let [experts, data] = [ep, dp].map(|axis| list.0[axis].1.unwrap_or(1));
            if list.product() == u128::from(ranks) * u128::from(experts) {
                divides(
                    format!("ep={experts}"),
                    experts.into(),
                    data.into(),
                    "data-parallel ranks",
                    "change ep or dp",
                )?;
                list.0[dp].1 = Some(data / experts);
                let axis = list.0.remove(ep);
                list.0.insert(dp - usize::from(ep < dp), axis);
            }
        }
        Ok(Self(list.on(ranks, "ranks")?))
    }

    /// The size of each of [`AXES`].
    pub fn sizes(&self) -> [u64; 5] {
        AXES.map(|name| self.0.iter().find(|axis| axis.name == name).map_or(1, |axis| axis.size.into()))
    }

    /// The ranks that each have sequences of their own.
    pub fn replicas(&self) -> u64 {
        let [_, _, ep, dp, _] = self.sizes();
        ep * dp
    }

    /// The ranks that have the same dense weights.
    pub fn shards(&self) -> u64 {
        self.sizes()[1] * self.replicas()
    }
}

fn divides(split: String, parts: u64, count: u64, what: &'static str, fix: &'static str) -> Result<(), SplitError> {
    if count.is_multiple_of(parts) { Ok(()) } else { Err(SplitError::Indivisible { split, count, what, fix }) }
}

/// The embedding and the output may each take a layer's place in a pipeline, as in Llama 3.
fn places(model: &Transformer) -> u64 {
    model.layers.len() as u64 + model.extra_layers + 2
}

fn attentions(model: &Transformer) -> impl Iterator<Item = Attention> {
    model.blocks.iter().filter_map(|block| if let BlockKind::Attention(it) = block.kind { Some(it) } else { None })
}

/// A model that a split divides.
#[derive(Clone, Debug)]
pub struct Parallel<'a> {
    model: &'a Transformer,
    training: Training,
    pub split: Split,
}

impl<'a> Parallel<'a> {
    pub fn new(model: &'a Transformer, training: Training, split: Split) -> Result<Self, SplitError> {
        let ([tp, cp, ep, _, pp], other) = (split.sizes(), "choose a size that does");
        let training = Training {
            virtual_stages: if pp > 1 { training.virtual_stages } else { 1 },
            sharding: if split.shards() > 1 { training.sharding } else { Sharding::None },
            ..training
        };
        for attention in attentions(model) {
            divides(format!("tp={tp}"), tp, attention.heads, "attention heads", other)?;
            divides(format!("tp={tp}"), tp, attention.kv_heads, "key-value heads", other)?;
        }
        let experts = model.router().map(|router| router.experts).or((ep == 1).then_some(1));
        divides(format!("ep={ep}"), ep, experts.ok_or(SplitError::NoExperts)?, "experts", other)?;
        divides(format!("cp={cp}"), cp, training.sequence, "tokens of a sequence", other)?;
        let stages = pp * training.virtual_stages;
        let may_be_uneven = training.uneven_stages && stages <= model.layers.len() as u64;
        if !places(model).is_multiple_of(stages) && !may_be_uneven {
            let split =
                if stages == pp { format!("pp={pp}") } else { format!("pp={pp} times {} virtual stages", stages / pp) };
            divides(
                split,
                stages,
                model.layers.len() as u64,
                "layers",
                "choose a size that does, or add --uneven-stages",
            )?;
        }
        let round = format!("{} data-parallel ranks times a micro-batch of {}", split.replicas(), training.micro_batch);
        divides(
            round,
            split.replicas() * training.micro_batch,
            training.batch,
            "sequences of the batch",
            "change --batch",
        )?;
        Ok(Self { model, training, split })
    }

    pub fn has_even_stages(&self) -> bool {
        let stages = self.split.sizes()[4] * self.training.virtual_stages;
        [self.model.layers.len() as u64, places(self.model)].iter().any(|count| count.is_multiple_of(stages))
    }

    pub fn micro_batches(&self) -> u64 {
        self.training.batch / self.split.replicas() / self.training.micro_batch
    }

    /// The idle time of a pipeline, as a share of its busy time.
    pub fn bubble(&self) -> f64 {
        let [.., pp] = self.split.sizes();
        (pp - 1) as f64 / (self.training.virtual_stages * self.micro_batches()) as f64
    }

    /// One NPU's dense and expert parameters, before any sharding.
    pub fn parameters(&self) -> [f64; 2] {
        let [tp, _, ep, _, pp] = self.split.sizes().map(|size| size as f64);
        let experts: u64 = self.model.all_blocks().map(Block::expert_parameters).sum();
        [(self.model.parameters() - experts) as f64, experts as f64 / ep].map(|count| count / (tp * pp))
    }

    /// The tokens of a micro-batch on one context-parallel rank.
    fn tokens(&self) -> f64 {
        (self.training.micro_batch * self.training.sequence / self.split.sizes()[1]) as f64
    }

    /// An estimate for the first pipeline stage, which keeps the most activations.
    pub fn memory(&self) -> Bytes {
        let ([tp, cp, ep, dp, pp], training) = (self.split.sizes().map(|size| size as f64), &self.training);
        let per_parameter = |shards: f64| match training.sharding {
            Sharding::None => HALF + GRADIENT + OPTIMIZER,
            Sharding::Zero1 => HALF + GRADIENT + OPTIMIZER / shards,
            Sharding::Fsdp => (HALF + GRADIENT + OPTIMIZER) / shards,
        };
        let ([dense, experts], layers) = (self.parameters(), (self.model.layers.len() as f64 / pp).ceil());
        let gathered = if training.sharding == Sharding::Fsdp {
            (2.0 * HALF + GRADIENT) * (dense + experts) / layers
        } else {
            0.0
        };
        let state = dense * per_parameter(cp * ep * dp) + experts * per_parameter(cp * dp) + gathered;
        let (input, shared) =
            (self.tokens() * self.model.hidden as f64, if training.sequence_parallel { tp } else { 1.0 });
        let (layer, in_flight) =
            (input * (KEPT[0] / tp + KEPT[1] / shared), layers * pp.min(self.micro_batches() as f64));
        Bytes(
            (state + if training.recompute { layer + in_flight * HALF * input / shared } else { in_flight * layer })
                as u64,
        )
    }

    /// Refuses a split whose memory is too much to count.
    pub fn checked(&self) -> Result<&Self, SplitError> {
        if self.memory() > Bytes::LIMIT { Err(SplitError::TooMuchMemory) } else { Ok(self) }
    }

    pub fn step(&self) -> Result<Step, SplitError> {
        use {Kind::*, Pattern::*};
        let (Self { model, training, split }, [tp, cp, _, _, pp]) = (self, self.split.sizes());
        let (activation, runs) = (HALF * self.tokens() * model.hidden as f64, self.micro_batches() as f64);
        let (passes, forward) =
            ((model.layers.len() as u64).div_ceil(pp) as f64 * runs, if training.recompute { 2.0 } else { 1.0 });
        let scattered = activation / if training.sequence_parallel { tp as f64 } else { 1.0 };
        let mut lines = Lines { axes: &split.0, traffic: Vec::new(), overlap: false };
        if training.sequence_parallel {
            lines.add("activations", &["tp"], Collective(AllGather), activation, (2.0 * forward + 4.0) * passes)?;
            lines.add("activations", &["tp"], Collective(ReduceScatter), activation, (2.0 * forward + 2.0) * passes)?;
        } else {
            lines.add("activations", &["tp"], Collective(AllReduce), activation, (2.0 * forward + 2.0) * passes)?;
        }
        let kv_width = attentions(model).map(|it| it.kv_heads * (it.key_width + it.value_width)).max().unwrap_or(0);
        let keys = HALF * self.tokens() * kv_width as f64 / tp as f64;
        lines.add("keys and values", &["cp"], Shift, keys, (forward + 2.0) * (cp - 1) as f64 * passes)?;
        let all_mixed = model.all_blocks().filter_map(Block::experts).count() as u64;
        let mixed = all_mixed.div_ceil(pp) as f64;
        let routed = model.router().map_or(0.0, |router| router.per_token as f64 * scattered);
        lines.add("routed tokens", &["ep"], Collective(AllToAll), routed, (2.0 * forward + 2.0) * mixed * runs)?;
        lines.add("stage outputs", &["pp"], Shift, scattered, 2.0 * training.virtual_stages as f64 * runs)?;

        lines.overlap = true;
        let [dense, experts] = self.parameters();
        let layer =
            model.layers.last().into_iter().flatten().map(|&it| model.blocks[it].dense_parameters()).sum::<u64>()
                as f64
                / tp as f64;
        let expert_layer = if all_mixed > 0 { experts * pp as f64 / all_mixed as f64 } else { 1.0 };
        for (names, axes, all, layer) in [
            (["gradients", "weights"], &["cp", "ep", "dp"][..], dense, layer),
            (["expert gradients", "expert weights"], &["cp", "dp"], experts, expert_layer),
        ] {
            // FSDP moves one layer at a time, and what is no such layer counts as so many more.
            let (each, count, gathers) = match training.sharding {
                Sharding::Fsdp => (layer, (all / layer).round().max(all.min(1.0)) * runs, 2.0),
                _ => (all, 1.0, 1.0),
            };
            if training.sharding == Sharding::None {
                lines.add(names[0], axes, Collective(AllReduce), GRADIENT * each, count)?;
            } else {
                lines.add(names[0], axes, Collective(ReduceScatter), GRADIENT * each, count)?;
                lines.add(names[1], axes, Collective(AllGather), HALF * each, gathers * count)?;
            }
        }
        Ok(Step::new(split.0.clone(), lines.traffic))
    }
}

struct Lines<'a> {
    axes: &'a [Axis],
    traffic: Vec<Traffic>,
    overlap: bool,
}

impl Lines<'_> {
    /// Leaves out a line that sends nothing.
    fn add(
        &mut self,
        name: &'static str,
        along: &[&str],
        pattern: Pattern,
        bytes: f64,
        count: f64,
    ) -> Result<(), SplitError> {
        let is_along = |&axis: &usize| self.axes[axis].size > 1 && along.contains(&&*self.axes[axis].name);
        let (axes, size) = (Vec::from_iter((0..self.axes.len()).filter(is_along)), Bytes(bytes.ceil() as u64));
        if size > Bytes::LIMIT || count > u32::MAX.into() {
            return Err(SplitError::TooLarge(name));
        }
        if !axes.is_empty() && bytes > 0.0 && count > 0.0 {
            self.traffic.push(Traffic {
                name: name.into(),
                axes,
                pattern,
                size,
                count: count as u32,
                overlap: self.overlap.then_some(crate::model::step::Overlap::WHOLE),
                outside_pipeline: false,
            });
        }
        Ok(())
    }
}
