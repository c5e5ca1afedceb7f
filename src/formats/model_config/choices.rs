//! The kinds of part among which a family chooses.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layer {
    /// Attention or a recurrent block, and then a feed-forward block or experts.
    #[default]
    Pair,
    /// Both attention and a recurrent block, and then a feed-forward block.
    Triple,
    /// A recurrent block alone.
    Recurrent,
    /// One block of any kind, which the file names.
    Single,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LastIsFull {
    Always,
    IfNoOther,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AttentionKind {
    /// Groups of heads share keys and values. Only here may `head_dim` be other than a head's share of the hidden size.
    #[default]
    Grouped,
    GroupedEven,
    /// Every head has its own.
    MultiHead,
    /// All heads share them, unless the file says.
    MultiQuery,
    /// Low-rank projections make them.
    Latent,
    /// One head is both key and value, and far tokens are pooled, as in DeepSeek-V4.
    Compressed,
}

/// Whether the heads share the weights of the norms of queries and keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum QkNorm {
    Shared,
    EachHead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sinks {
    All,
    Windowed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Recurrence {
    Mamba,
    /// With norms on the time step, B and C.
    NormedMamba,
    Mamba2,
    GatedDeltaNet,
    KimiDelta,
    /// Its gates have the full rank.
    FullKimiDelta,
    Lightning,
    ShortConvolution,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FeedForward {
    /// Three matrices.
    #[default]
    Gated,
    /// Two matrices.
    Plain,
    /// Two matrices, four times as wide as the model unless the file says.
    Fourfold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shared {
    /// `n_shared_experts`, each as wide as a routed one.
    Counted,
    /// One of `shared_expert_intermediate_size`.
    One,
    /// The same, with a gate.
    Gated,
}

/// What the gate on the output of attention has one weight for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Gate {
    Element,
    Head,
}

/// How a block meets several residual streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Streams {
    /// It weighs them on the way in and out.
    Unmixed,
    /// They also mix with each other.
    Mixed,
    /// The same, but their plain mean reaches the output.
    MixedAndAveraged,
    /// It gates each element on the way in.
    Gated,
}
