//! How a model is trained: all but its dimensions and its split.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Training {
    /// The sequences of one step, over all ranks, and of one micro-batch.
    pub batch: u64,
    pub micro_batch: u64,
    pub sequence: u64,
    pub sharding: Sharding,
    pub precision: Precision,
    pub recompute: Recompute,
    pub sequence_parallel: bool,
    pub flash_attention: bool,
    /// Whether gradients add up in fp32, and not in 16 bits.
    pub fp32_gradients: bool,
    /// The chunks of layers on each pipeline rank.
    pub virtual_stages: u64,
    pub uneven_stages: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Sharding {
    None,
    Zero1,
    Fsdp,
}

/// Of the layers' matrices. A GPU that has one has those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    Fp16,
    Bf16,
    Fp8,
}

/// What the backward pass computes again, so that the forward pass need not keep it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Recompute {
    None,
    /// Norms, the experts' activation functions, latent attention's up-projections, and plain attention's scores.
    Selective,
    /// Each layer, from its input.
    Full,
}
