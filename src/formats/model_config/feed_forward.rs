//! The feed-forward blocks, dense or of experts.

use super::choices::{FeedForward, Shared};
use super::keys::{Keys, LARGEST, Result};
use super::weights::Weights;
use crate::model::step::Router;
use crate::model::transformer::{Block, BlockKind, Cut, Experts};

/// It is `times` as wide as the file says.
pub fn dense(keys: &Keys<'_>, hidden: u64, times: u64) -> Result<Block> {
    let mut weights = Weights::default();
    add(keys, hidden, times * dense_width(keys, hidden)?, keys.is_on(&keys.family.feed_forward_bias)?, &mut weights);
    Ok(weights.block(BlockKind::FeedForward))
}

fn dense_width(keys: &Keys<'_>, hidden: u64) -> Result<u64> {
    if keys.family.feed_forward == FeedForward::Fourfold {
        return Ok(keys.size("intermediate_size")?.unwrap_or(4 * hidden));
    }
    let width = keys.need("intermediate_size")?;
    if !keys.option("block_auto_adjust_ff_dim")? {
        return Ok(width);
    }
    // LFM2 states the width of a block of two matrices.
    const FACTOR: &str = "block_ffn_dim_multiplier";
    let Some(factor) = keys.value(FACTOR)? else { return Ok(2 * width / 3) };
    let scaled = factor.as_f64().map(|factor| (factor * (2 * width / 3) as f64) as u64);
    let wrong = || keys.error(FACTOR, format_args!("needs a number that gives a width from 1 to {LARGEST}"));
    let scaled = scaled.filter(|width| (1..=LARGEST).contains(width)).ok_or_else(wrong)?;
    Ok(scaled.next_multiple_of(keys.need("block_multiple_of")?))
}

fn add(keys: &Keys<'_>, hidden: u64, width: u64, has_bias: bool, weights: &mut Weights) {
    let copies = if keys.family.feed_forward == FeedForward::Gated { 2 } else { 1 };
    weights.add_biased(hidden, copies * width, Cut::Outputs, has_bias);
    weights.add_biased(width, hidden, Cut::Inputs, has_bias);
    weights.others += keys.family.activation_parameters;
}

/// The shared experts are `times` as wide as the file says.
pub fn experts(keys: &Keys<'_>, hidden: u64, times: u64) -> Result<Block> {
    let (family, router, width) = (keys.family, router(keys)?, keys.need("moe_intermediate_size")?);
    let (has_bias, mut own, mut routed) =
        (keys.is_on(&family.feed_forward_bias)?, Weights::default(), Weights::default());
    own.add_biased(hidden, router.experts, Cut::Whole, family.router_bias);
    let latent = keys.optional("moe_latent_size")?;
    if let Some(latent) = latent {
        own.add_biased(hidden, latent, Cut::Whole, has_bias);
        own.add_biased(latent, hidden, Cut::Whole, has_bias);
    }
    let shared = match family.shared_experts {
        None => 0,
        Some(Shared::Counted) => width * keys.count("n_shared_experts")?,
        Some(Shared::One | Shared::Gated) => keys.count("shared_expert_intermediate_size")?,
    };
    if shared > 0 {
        add(keys, hidden, times * shared, has_bias, &mut own);
    }
    if family.shared_experts == Some(Shared::Gated) {
        own.add(hidden, 1, Cut::Whole);
    }
    add(keys, latent.unwrap_or(hidden), width, family.expert_bias, &mut routed);
    Ok(own.block(BlockKind::Experts(Experts { router, matrices: routed.matrices, other_parameters: routed.others })))
}

fn router(keys: &Keys<'_>) -> Result<Router> {
    let (experts, per_token) = (keys.need("num_experts")?, keys.need("num_experts_per_tok")?);
    let checked = |(groups, groups_per_token)| {
        let in_group = keys.divided(experts, "experts", groups, "n_group")?;
        if groups_per_token > groups {
            return Err(keys.error("topk_group", format_args!("is more than the {groups} groups; lower it")));
        }
        let choice = in_group * groups_per_token;
        if per_token > choice {
            let cause = format_args!("is {per_token}, but a token has only {choice} experts to choose from; lower it");
            return Err(keys.error("num_experts_per_tok", cause));
        }
        Ok(Router { experts, per_token, groups, groups_per_token })
    };
    let grouped = checked(keys.size("n_group")?.zip(keys.size("topk_group")?).unwrap_or((1, 1)));
    // A family's groups are those of its largest model, and need not suit a file that states none.
    let router =
        if keys.is_stated("n_group") && keys.is_stated("topk_group") { grouped } else { grouped.or(checked((1, 1))) }?;
    let is_greedy = keys.value("topk_method")?.is_some_and(|method| method == "greedy");
    Ok(if is_greedy || router.groups == router.groups_per_token {
        Router { groups: 1, groups_per_token: 1, ..router }
    } else {
        router
    })
}
