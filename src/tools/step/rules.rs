//! The rules by which the frameworks refuse a split, whatever its order. docs/integrations/layouts.md lists them.

use crate::model::step::Degrees;
use crate::model::training::{Precision, Sharding, Training};
use crate::model::transformer::{BlockKind, Cut, Matrix, Transformer};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{split} does not divide the {count} {what}; {fix}")]
    Indivisible { split: String, count: u64, what: &'static str, fix: &'static str },
    #[error("tp={tp} must divide the {kv_heads} key-value heads or be a multiple of them; choose a size that does")]
    KeyValueHeads { tp: u64, kv_heads: u64 },
    #[error("the model has no experts; leave ep, etp and edp out")]
    NoExperts,
    #[error("experts with tp={0} need sequence parallelism; remove --no-sequence-parallel, or set tp=1")]
    ExpertsNeedSequenceParallel(u64),
    /// Of one framework, which is "it".
    #[error("{rule}; {fix}")]
    Own { rule: &'static str, fix: &'static str },
    #[error("no framework runs this split. Megatron: {0}. torchtitan: {1}")]
    Both(Box<Refusal>, Box<Refusal>),
}

const OTHER_SIZE: &str = "choose a size that does";

/// The embedding and the output may each take a layer's place in a pipeline, as in Llama 3.
pub fn places(model: &Transformer) -> u64 {
    model.layers.len() as u64 + model.extra_layers + 2
}

pub fn divides_evenly(model: &Transformer, chunks: u64) -> bool {
    [model.layers.len() as u64, places(model)].iter().any(|count| count.is_multiple_of(chunks))
}

/// Passes a split that Megatron or torchtitan runs.
pub fn check(model: &Transformer, training: &Training, degrees: &Degrees) -> Result<(), Refusal> {
    blocks(model, training, degrees)?;
    sequence(training, degrees)?;
    pipeline(model, training, degrees)?;
    megatron(model, training, degrees).or_else(|first| {
        torchtitan(model, training, degrees).map_err(|second| Refusal::Both(first.into(), second.into()))
    })
}

pub fn megatron(model: &Transformer, training: &Training, degrees: &Degrees) -> Result<(), Refusal> {
    let [tp, cp] = [degrees.tp, degrees.cp].map(u64::from);
    for block in &model.blocks {
        match &block.kind {
            // A scan needs whole sequences, so cp splits its heads too.
            BlockKind::Recurrent(it) if cp > 1 => {
                let by_both = |count| divides(format_args!("tp={tp} x cp={cp}"), tp * cp, count, "change cp");
                by_both((it.heads, "heads of a recurrent layer"))?;
                if !(it.is_mamba && (tp * cp).is_multiple_of(it.groups)) {
                    by_both((it.groups, "groups of a recurrent layer"))?;
                }
            }
            BlockKind::Experts(it) => {
                refuse(it.other_parameters > 0 && degrees.etp > 1, "it cannot split experts with biases", "set etp=1")?;
            }
            _ => {}
        }
    }
    let is_fsdp = training.sharding == Sharding::Fsdp;
    refuse(is_fsdp && degrees.pp > 1, "its FSDP takes no pipeline", "set pp=1, or use --sharding zero1")?;
    refuse(cp > 1 && !training.flash_attention, "cp needs fused attention", "remove --no-flash-attention")
}

pub fn torchtitan(model: &Transformer, training: &Training, degrees: &Degrees) -> Result<(), Refusal> {
    let Degrees { tp, cp, pp, dp, ep, .. } = *degrees;
    refuse(training.sharding == Sharding::Zero1, "it has no ZeRO-1", "use --sharding fsdp")?;
    refuse(training.precision == Precision::Fp16, "it has no fp16", "use --precision bf16")?;
    refuse(!training.flash_attention, "its attention is always fused", "remove --no-flash-attention")?;
    for attention in model.attentions().filter(|it| !it.is_latent) {
        divides(format_args!("tp={tp}"), tp.into(), (attention.kv_heads, "key-value heads"), OTHER_SIZE)?;
    }
    if model.router().is_some() {
        torchtitan_experts(degrees)?;
    }
    let must_shard = training.sharding == Sharding::None && (cp > 1 || ep > tp);
    refuse(must_shard, "it shards the weights over cp and ep", "use --sharding fsdp")?;
    if pp > 1 {
        refuse(model.is_tied, "its pipeline takes no tied embedding", "set pp=1")?;
        refuse(model.extra_layers > 0, "its pipeline takes no multi-token prediction", "set pp=1")?;
        let is_short = training.batch / u64::from(dp) / training.micro_batch < pp.into();
        refuse(is_short, "its pipeline needs a micro-batch for each stage", "raise --batch")?;
    }
    Ok(())
}

pub fn torchtitan_experts(degrees: &Degrees) -> Result<(), Refusal> {
    refuse(degrees.etp > 1, "it never splits an expert", "add etp=1")?;
    refuse(degrees.ep < degrees.tp, "ep must be at least tp", "raise ep")
}

fn refuse(is_broken: bool, rule: &'static str, fix: &'static str) -> Result<(), Refusal> {
    if is_broken { Err(Refusal::Own { rule, fix }) } else { Ok(()) }
}

fn divides(
    split: std::fmt::Arguments<'_>,
    parts: u64,
    (count, what): (u64, &'static str),
    fix: &'static str,
) -> Result<(), Refusal> {
    match count.is_multiple_of(parts) {
        true => Ok(()),
        false => Err(Refusal::Indivisible { split: split.to_string(), count, what, fix }),
    }
}

/// Both frameworks cut a matrix only into equal parts.
fn matrices(all: &[Matrix], (name, ranks): (&str, u64), what: &'static str) -> Result<(), Refusal> {
    let width = |matrix: &Matrix| match matrix.cut {
        Cut::Outputs => Some(matrix.outputs),
        Cut::Inputs => Some(matrix.inputs),
        Cut::Whole => None,
    };
    // A block's last matrix has the width that its config gives, where the first is fused.
    let mut widths = all.iter().rev().filter_map(width);
    widths.try_for_each(|width| divides(format_args!("{name}={ranks}"), ranks, (width, what), OTHER_SIZE))
}

fn blocks(model: &Transformer, training: &Training, degrees: &Degrees) -> Result<(), Refusal> {
    let [tp, ep, etp] = [degrees.tp, degrees.ep, degrees.etp].map(u64::from);
    let by_tp = |count| divides(format_args!("tp={tp}"), tp, count, OTHER_SIZE);
    for block in &model.blocks {
        match &block.kind {
            BlockKind::Attention(it) => {
                by_tp((it.heads, "attention heads"))?;
                if !it.kv_heads.is_multiple_of(tp) && !tp.is_multiple_of(it.kv_heads) {
                    return Err(Refusal::KeyValueHeads { tp, kv_heads: it.kv_heads });
                }
            }
            BlockKind::Recurrent(it) => {
                by_tp((it.heads, "heads of a recurrent layer"))?;
                by_tp((it.groups, "groups of a recurrent layer"))?;
            }
            BlockKind::FeedForward => {}
            BlockKind::Experts(it) => {
                divides(format_args!("ep={ep}"), ep, (it.router.experts, "experts"), OTHER_SIZE)?;
                matrices(&it.matrices, ("etp", etp), "channels of an expert")?;
                if tp > 1 && !training.sequence_parallel {
                    return Err(Refusal::ExpertsNeedSequenceParallel(tp));
                }
            }
        }
        matrices(&block.matrices, ("tp", tp), "channels of a layer's matrix")?;
    }
    if model.router().is_none() && (ep > 1 || etp != tp) { Err(Refusal::NoExperts) } else { Ok(()) }
}

fn sequence(training: &Training, degrees: &Degrees) -> Result<(), Refusal> {
    let ([tp, cp], tokens) = ([degrees.tp, degrees.cp].map(u64::from), training.sequence);
    if cp > 1 {
        let fix = "each rank takes two pieces, to even out causal attention; change cp or --seq-len";
        divides(format_args!("2 x cp={cp}"), 2 * cp, (tokens, "tokens of a sequence"), fix)?;
    }
    if training.sequence_parallel {
        let fix = "sequence parallelism splits them; change --seq-len, or add --no-sequence-parallel";
        divides(format_args!("tp={tp}"), tp, (tokens / cp, "tokens of a rank's sequence"), fix)?;
    }
    Ok(())
}

fn pipeline(model: &Transformer, training: &Training, degrees: &Degrees) -> Result<(), Refusal> {
    let ([dp, pp], layers) = ([degrees.dp, degrees.pp].map(u64::from), model.layers.len() as u64);
    let Training { batch, micro_batch, virtual_stages, .. } = *training;
    let chunks = pp * virtual_stages;
    let has_room = chunks <= places(model);
    if !(divides_evenly(model, chunks) || training.uneven_stages && has_room) {
        let times = if virtual_stages > 1 { format!(" times {virtual_stages} virtual stages") } else { String::new() };
        let fix = if has_room { "choose a size that does, or add --uneven-stages" } else { "choose fewer stages" };
        divides(format_args!("pp={pp}{times}"), chunks, (layers, "layers"), fix)?;
    }
    divides(
        format_args!("{dp} data-parallel ranks times a micro-batch of {micro_batch}"),
        dp * micro_batch,
        (batch, "sequences of the batch"),
        "change --batch",
    )?;
    if virtual_stages > 1 {
        let fix = "interleaving needs that; change --batch, or remove --virtual-stages";
        divides(format_args!("pp={pp}"), pp, (batch / dp / micro_batch, "micro-batches"), fix)?;
    }
    Ok(())
}
