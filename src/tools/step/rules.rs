//! The rules by which the frameworks refuse a split.

use crate::model::step::Degrees;
use crate::model::training::Training;
use crate::model::transformer::{BlockKind, Transformer};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{split} does not divide the {count} {what}; {fix}")]
    Indivisible { split: String, count: u64, what: &'static str, fix: &'static str },
    #[error("tp={tp} must divide the {kv_heads} key-value heads or be a multiple of them; choose a size that does")]
    KeyValueHeads { tp: u64, kv_heads: u64 },
    #[error("the model has no experts; leave ep and etp out")]
    NoExperts,
    #[error("experts with tp={0} need sequence parallelism; remove --no-sequence-parallel, or set tp=1")]
    ExpertsNeedSequenceParallel(u64),
}

const OTHER_SIZE: &str = "choose a size that does";

/// The embedding and the output may each take a layer's place in a pipeline, as in Llama 3.
pub fn places(model: &Transformer) -> u64 {
    model.layers.len() as u64 + model.extra_layers + 2
}

pub fn divides_evenly(model: &Transformer, chunks: u64) -> bool {
    [model.layers.len() as u64, places(model)].iter().any(|count| count.is_multiple_of(chunks))
}

pub fn check(model: &Transformer, training: &Training, degrees: &Degrees) -> Result<(), Refusal> {
    blocks(model, training, degrees)?;
    sequence(training, degrees)?;
    pipeline(model, training, degrees)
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
                if tp > 1 && !training.sequence_parallel {
                    return Err(Refusal::ExpertsNeedSequenceParallel(tp));
                }
            }
        }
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
    if !divides_evenly(model, chunks) && !(training.uneven_stages && chunks <= layers) {
        let times = if virtual_stages > 1 { format!(" times {virtual_stages} virtual stages") } else { String::new() };
        let fix =
            if chunks > layers { "choose fewer stages" } else { "choose a size that does, or add --uneven-stages" };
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
