//! The dimensions of a decoder, and the parameters that they give. Norms and biases are too few to count.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transformer {
    pub hidden: u64,
    pub layers: u64,
    /// Layers of multi-token prediction, which take a place in a pipeline.
    pub extra_layers: u64,
    pub heads: u64,
    pub kv_heads: u64,
    /// The elements of one token's keys and values, over all heads.
    pub kv_width: u64,
    /// The parameters of one layer's attention, of a dense feed-forward block, and of the embedding and the output.
    pub attention: u64,
    pub feed_forward: u64,
    pub embeddings: u64,
    pub longest_sequence: Option<u64>,
    pub mixture: Option<Mixture>,
}

/// The layers that have experts in place of a dense block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mixture {
    pub layers: u64,
    pub experts: u64,
    pub per_token: u64,
    /// The parameters of one routed expert, and those that all tokens pass: shared experts and the router.
    pub expert: u64,
    pub shared: u64,
}

impl Transformer {
    pub fn parameters(&self) -> f64 {
        self.dense_parameters() + self.expert_parameters()
    }

    /// The parameters that every data-parallel rank has.
    pub fn dense_parameters(&self) -> f64 {
        let (mixed, shared) = self.mixture.map_or((0, 0), |mixture| (mixture.layers, mixture.shared));
        let parts = [(self.layers, self.attention), (self.layers - mixed, self.feed_forward), (mixed, shared)];
        self.embeddings as f64 + parts.iter().map(|&(count, each)| count as f64 * each as f64).sum::<f64>()
    }

    pub fn expert_parameters(&self) -> f64 {
        self.mixture.map_or(0.0, |it| it.layers as f64 * it.experts as f64 * it.expert as f64)
    }
}
