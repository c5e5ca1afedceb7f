//! A decoder as layers of blocks, and the parameters that they have. Counts saturate, so that a reader can refuse them.

use super::step::Router;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transformer {
    pub hidden: u64,
    pub vocabulary: u64,
    /// Whether the output shares the embedding's weights.
    pub is_tied: bool,
    /// Learned positions, the last norm and the output's bias.
    pub other_parameters: u64,
    pub longest_sequence: Option<u64>,
    /// The distinct blocks.
    pub blocks: Vec<Block>,
    /// Each layer's blocks, as positions in `blocks`.
    pub layers: Vec<Vec<usize>>,
    /// Layers of multi-token prediction. They take a place in a pipeline, but are not among the parameters.
    pub extra_layers: u64,
    /// The parts of a multimodal model that are not counted, such as "the vision encoder".
    pub left_out: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub kind: BlockKind,
    /// Those that every token passes once, fused as in training: q, k and v are one, and so are gate and up.
    pub matrices: Vec<Matrix>,
    /// Norms, biases, convolutions and sinks.
    pub other_parameters: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BlockKind {
    Attention(Attention),
    Recurrent(Recurrent),
    FeedForward,
    /// The block's own matrices are those of the router and of any shared experts.
    Experts(Experts),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrix {
    pub inputs: u64,
    pub outputs: u64,
    pub cut: Cut,
}

/// How tensor parallelism splits a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Column-parallel.
    Outputs,
    /// Row-parallel.
    Inputs,
    /// Every tensor rank has all of it, as of a router or a latent down-projection.
    Whole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attention {
    pub heads: u64,
    pub kv_heads: u64,
    /// The elements of one head's key, and of its value.
    pub key_width: u64,
    pub value_width: u64,
    /// The most tokens that one attends to, in a sliding window or a chunk.
    pub window: Option<u64>,
    /// Whether low-rank projections make the keys and values.
    pub is_latent: bool,
}

/// Mamba or linear attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recurrent {
    /// Tensor parallelism must divide both. For Mamba 1 they are its channels.
    pub heads: u64,
    pub groups: u64,
    /// The elements of the state over all heads, which each token updates and reads.
    pub state: u64,
    pub is_mamba: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Experts {
    pub router: Router,
    /// These two are of one routed expert.
    pub matrices: Vec<Matrix>,
    pub other_parameters: u64,
}

impl Transformer {
    pub fn parameters(&self) -> u64 {
        let embeddings = self.vocabulary.saturating_mul(self.hidden).saturating_mul(if self.is_tied { 1 } else { 2 });
        let blocks = self.all_blocks().flat_map(|block| [block.dense_parameters(), block.expert_parameters()]);
        blocks.chain([embeddings]).fold(self.other_parameters, u64::saturating_add)
    }

    /// Every block of every layer, in order.
    pub fn all_blocks(&self) -> impl Iterator<Item = &Block> {
        self.layers.iter().flatten().map(|&block| &self.blocks[block])
    }

    pub fn attentions(&self) -> impl Iterator<Item = Attention> {
        self.blocks.iter().filter_map(|block| if let BlockKind::Attention(it) = block.kind { Some(it) } else { None })
    }

    /// All layers with experts route alike.
    pub fn router(&self) -> Option<Router> {
        self.blocks.iter().find_map(Block::experts).map(|experts| experts.router)
    }
}

impl Block {
    pub fn experts(&self) -> Option<&Experts> {
        if let BlockKind::Experts(experts) = &self.kind { Some(experts) } else { None }
    }

    /// The parameters that every data-parallel rank has.
    pub fn dense_parameters(&self) -> u64 {
        sum(&self.matrices, self.other_parameters)
    }

    /// Those of all routed experts.
    pub fn expert_parameters(&self) -> u64 {
        self.experts().map_or(0, |it| sum(&it.matrices, it.other_parameters).saturating_mul(it.router.experts))
    }
}

impl Matrix {
    pub fn parameters(&self) -> u64 {
        self.inputs.saturating_mul(self.outputs)
    }
}

fn sum(matrices: &[Matrix], others: u64) -> u64 {
    matrices.iter().map(Matrix::parameters).fold(others, u64::saturating_add)
}
