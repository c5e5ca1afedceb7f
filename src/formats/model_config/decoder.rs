//! A decoder, put together from its layers' blocks, their norms and what stands around them.

use super::attention::{self, Place};
use super::choices::Layer;
use super::keys::{Keys, Result};
use super::layers::{self, Kind};
use super::{feed_forward, recurrent, streams};
use crate::model::transformer::{Block, Cut, Matrix, Transformer};

pub fn read(keys: &Keys<'_>) -> Result<Transformer> {
    let hidden = keys.need("hidden_size")?;
    let vectors = u64::from(keys.holds(&keys.family.norm_weight)?) + u64::from(keys.is_on(&keys.family.norm_bias)?);
    let decoder = Decoder { keys, hidden, norm: vectors * hidden };
    let kinds = layers::kinds(keys)?;
    let (sparse, indexers) = (layers::sparse(keys, kinds.len())?, layers::indexers(keys, kinds.len())?);
    let own_keys = kinds.len().saturating_sub(keys.optional("num_kv_shared_layers")?.unwrap_or(0) as usize);
    let (mut blocks, mut layers) = (Vec::new(), Vec::new());
    for (layer, &kind) in kinds.iter().enumerate() {
        let place = Place { layer, kind, has_indexer: indexers[layer], reuses_keys: layer >= own_keys };
        let position = |block| {
            blocks.iter().position(|known| *known == block).unwrap_or_else(|| {
                blocks.push(block);
                blocks.len() - 1
            })
        };
        layers.push(decoder.layer(place, sparse[layer])?.into_iter().map(position).collect());
    }
    const POSITIONS: &str = "max_position_embeddings";
    let (vocabulary, longest) = (keys.need("vocab_size")?, keys.number(POSITIONS, 1..=u32::MAX.into())?);
    let positions = keys.family.spare_positions.map(|spare| keys.need(POSITIONS).map(|it| it + spare)).transpose()?;
    keys.fixed("word_embed_proj_dim", hidden)?;
    Ok(Transformer {
        hidden,
        vocabulary,
        is_tied: keys.flag("tie_word_embeddings")?,
        other_parameters: positions.unwrap_or(0) * hidden + decoder.outside_layers(vocabulary, layers.len() as u64)?,
        longest_sequence: longest.filter(|_| keys.is_stated(POSITIONS) || keys.is_nested || positions.is_some()),
        blocks,
        layers,
        extra_layers: keys.number("num_nextn_predict_layers", 0..=layers::MOST)?.unwrap_or(0),
        left_out: Vec::new(),
    })
}

struct Decoder<'a> {
    keys: &'a Keys<'a>,
    hidden: u64,
    /// The parameters of one norm.
    norm: u64,
}

impl Decoder<'_> {
    fn layer(&self, place: Place, is_sparse: bool) -> Result<Vec<Block>> {
        let (&Self { keys, hidden, norm }, family) = (self, self.keys.family);
        let norms = 1 + u64::from(keys.is_on(&family.second_norm)?);
        let first = match (place.kind, family.recurrence) {
            (Kind::Recurrent, Some(recurrence)) => recurrent::block(keys, hidden, recurrence)?,
            (Kind::FeedForward, _) => feed_forward::dense(keys, hidden, 1)?,
            (Kind::Experts, _) => feed_forward::experts(keys, hidden, 1)?,
            _ => attention::block(keys, hidden, place)?,
        };
        let mut blocks = vec![self.with_norms(first, norms)?];
        if let (Layer::Triple, Some(recurrence)) = (family.layer, family.recurrence) {
            blocks.push(recurrent::block(keys, hidden, recurrence)?);
        }
        if matches!(family.layer, Layer::Recurrent | Layer::Single) {
            return Ok(blocks);
        }
        let times = if place.reuses_keys && keys.option("use_double_wide_mlp")? { 2 } else { 1 };
        let mut last = if is_sparse {
            self.with_norms(feed_forward::experts(keys, hidden, times)?, norms + family.expert_norms)?
        } else {
            self.with_norms(feed_forward::dense(keys, hidden, times)?, if self.shares_norm()? { 0 } else { norms })?
        };
        // Gemma's small models add an embedding to each layer, through a projection, a gate and a way back.
        if let Some(width) = keys.optional("hidden_size_per_layer_input")? {
            let sizes = [(hidden, 2 * width), (width, hidden)];
            last.matrices.extend(sizes.map(|(inputs, outputs)| Matrix { inputs, outputs, cut: Cut::Whole }));
            last.other_parameters += norm;
        }
        blocks.push(last);
        Ok(blocks)
    }

    /// Whether the feed-forward block has no norm of its own.
    fn shares_norm(&self) -> Result<bool> {
        let keys = self.keys;
        // The later Falcons have two norms side by side, unless they say.
        let usual = if keys.option("new_decoder_architecture")? { 2 } else { 1 };
        Ok(keys.is_on(&keys.family.parallel_blocks)? && keys.optional("num_ln_in_parallel_attn")?.unwrap_or(usual) != 2)
    }

    /// Also adds what joins the block to several residual streams.
    fn with_norms(&self, mut block: Block, norms: u64) -> Result<Block> {
        let streams = streams::around_block(self.keys, self.hidden)?;
        block.matrices.extend(streams.matrices);
        block.other_parameters += norms * self.norm + streams.others;
        Ok(block)
    }

    fn outside_layers(&self, vocabulary: u64, layers: u64) -> Result<u64> {
        let (&Self { keys, hidden, norm }, family) = (self, self.keys.family);
        let norms = u64::from(family.embedding_norm) + u64::from(keys.holds(&family.last_norm)?);
        let mut parameters = norms * norm + if keys.is_on(&family.logit_bias)? { vocabulary } else { 0 };
        parameters += streams::join(keys, hidden)?;
        if let Some(width) = keys.optional("hidden_size_per_layer_input")? {
            parameters += (keys.need("vocab_size_per_layer_input")? * layers + 1) * width;
        }
        Ok(parameters)
    }
}
