//! The blocks that carry a state from token to token: Mamba, linear attention and short convolutions.

use super::attention::head_width;
use super::choices::Recurrence;
use super::keys::{Keys, Result};
use super::weights::Weights;
use crate::model::transformer::{Block, BlockKind, Cut, Recurrent};

pub fn block(keys: &Keys<'_>, hidden: u64, recurrence: Recurrence) -> Result<Block> {
    let read = match recurrence {
        Recurrence::Mamba | Recurrence::NormedMamba => mamba,
        Recurrence::Mamba2 => mamba2,
        Recurrence::GatedDeltaNet => gated_delta_net,
        Recurrence::KimiDelta | Recurrence::FullKimiDelta => kimi_delta,
        Recurrence::Lightning => lightning,
        Recurrence::ShortConvolution => short_convolution,
    };
    let mut weights = Weights::default();
    let recurrent = read(keys, hidden, &mut weights)?;
    Ok(weights.block(BlockKind::Recurrent(recurrent)))
}

fn mamba_channels(keys: &Keys<'_>, hidden: u64) -> Result<u64> {
    keys.optional("mamba_d_ssm")?.map_or_else(|| Ok(keys.need("mamba_expand")? * hidden), Ok)
}

/// The parameters of Mamba's convolution, for each of its channels.
fn mamba_convolution(keys: &Keys<'_>) -> Result<u64> {
    Ok(keys.need("mamba_d_conv")? + u64::from(keys.flag("mamba_conv_bias")?))
}

fn mamba(keys: &Keys<'_>, hidden: u64, weights: &mut Weights) -> Result<Recurrent> {
    let (channels, state) = (mamba_channels(keys, hidden)?, keys.need("mamba_d_state")?);
    let (rank, has_bias) = (keys.size_or_auto("mamba_dt_rank")?, keys.flag("mamba_proj_bias")?);
    let rank = rank.unwrap_or(hidden.div_ceil(16));
    weights.add_biased(hidden, 2 * channels, Cut::Outputs, has_bias);
    weights.add(channels, rank + 2 * state, Cut::Inputs);
    weights.add_biased(rank, channels, Cut::Outputs, true);
    weights.add_biased(channels, hidden, Cut::Inputs, has_bias);
    // The convolution, A and D.
    weights.others += channels * (mamba_convolution(keys)? + state + 1);
    if keys.family.recurrence == Some(Recurrence::NormedMamba) {
        weights.others += rank + 2 * state;
    }
    Ok(Recurrent { heads: channels, groups: channels, state: channels * state, is_mamba: true })
}

fn mamba2(keys: &Keys<'_>, hidden: u64, weights: &mut Weights) -> Result<Recurrent> {
    let (heads, groups, state) =
        (keys.need("mamba_n_heads")?, keys.need("mamba_n_groups")?, keys.need("mamba_d_state")?);
    keys.divided(heads, "Mamba heads", groups, "mamba_n_groups")?;
    let channels =
        if keys.knows("mamba_expand") { mamba_channels(keys, hidden)? } else { heads * keys.need("mamba_d_head")? };
    let width = keys.divided(channels, "Mamba channels", heads, "mamba_n_heads")?;
    if let Some(stated) = keys.size_or_auto("mamba_d_head")?.filter(|&stated| stated != width) {
        let cause = format_args!("is {stated}, but {heads} heads share {channels} channels; make it {width}");
        return Err(keys.error("mamba_d_head", cause));
    }
    let (convolved, has_bias) = (channels + 2 * groups * state, keys.flag("mamba_proj_bias")?);
    weights.add_biased(hidden, channels + convolved + heads, Cut::Outputs, has_bias);
    let has_bias = if keys.knows("projectors_bias") { keys.flag("projectors_bias")? } else { has_bias };
    weights.add_biased(channels, hidden, Cut::Inputs, has_bias);
    let has_norm = !keys.knows("mamba_rms_norm") || keys.flag("mamba_rms_norm")?;
    // Each head has A, D and the bias of its time step.
    weights.others += convolved * mamba_convolution(keys)? + 3 * heads + if has_norm { channels } else { 0 };
    Ok(Recurrent { heads, groups, state: channels * state, is_mamba: true })
}

fn gated_delta_net(keys: &Keys<'_>, hidden: u64, weights: &mut Weights) -> Result<Recurrent> {
    let count = |key| keys.size(key)?.map_or_else(|| keys.need("num_attention_heads"), Ok);
    let (heads, groups) = (count("linear_num_value_heads")?, count("linear_num_key_heads")?);
    keys.divided(heads, "linear value heads", groups, "linear_num_key_heads")?;
    let key_width = keys.size("linear_key_head_dim")?.unwrap_or(3 * hidden / (4 * groups));
    let value_width = keys.size("linear_value_head_dim")?.unwrap_or(2 * key_width);
    let values = heads * value_width;
    let convolved = 2 * groups * key_width + values;
    // Beside those, a gate for the output, and each head's decay and rate of writing.
    weights.add(hidden, convolved + values + 2 * heads, Cut::Outputs);
    weights.add(values, hidden, Cut::Inputs);
    weights.others += convolved * keys.need("linear_conv_kernel_dim")? + 2 * heads + value_width;
    Ok(Recurrent { heads, groups, state: values * key_width, is_mamba: false })
}

fn kimi_delta(keys: &Keys<'_>, hidden: u64, weights: &mut Weights) -> Result<Recurrent> {
    let (heads, width) = (keys.need("linear_num_heads")?, keys.need("linear_head_dim")?);
    let channels = heads * width;
    // Queries, keys, values and each head's rate of writing, and then the decay and the output's gate.
    if keys.family.recurrence == Some(Recurrence::FullKimiDelta) {
        weights.add(hidden, 5 * channels + heads, Cut::Outputs);
    } else {
        weights.add(hidden, 3 * channels + heads, Cut::Outputs);
        weights.add(hidden, 2 * width, Cut::Whole);
        weights.add(width, 2 * channels, Cut::Outputs);
    }
    weights.add(channels, hidden, Cut::Inputs);
    weights.others += channels * (3 * keys.need("linear_conv_kernel_dim")? + 1) + heads + width;
    Ok(Recurrent { heads, groups: heads, state: channels * width, is_mamba: false })
}

fn lightning(keys: &Keys<'_>, hidden: u64, weights: &mut Weights) -> Result<Recurrent> {
    let heads = keys.need("num_attention_heads")?;
    let width = head_width(keys, hidden, heads)?;
    weights.add(hidden, 4 * heads * width, Cut::Outputs);
    weights.add(heads * width, hidden, Cut::Inputs);
    weights.others += heads * width;
    Ok(Recurrent { heads, groups: heads, state: heads * width * width, is_mamba: false })
}

fn short_convolution(keys: &Keys<'_>, hidden: u64, weights: &mut Weights) -> Result<Recurrent> {
    let (length, has_bias) = (keys.need("conv_L_cache")?, keys.flag("conv_bias")?);
    weights.add_biased(hidden, 3 * hidden, Cut::Outputs, has_bias);
    weights.add_biased(hidden, hidden, Cut::Inputs, has_bias);
    weights.others += hidden * (length + u64::from(has_bias));
    Ok(Recurrent { heads: hidden, groups: hidden, state: hidden * length, is_mamba: false })
}
