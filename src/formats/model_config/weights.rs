//! The weights of a block, as they are gathered.

use crate::model::transformer::{Block, BlockKind, Cut, Matrix};

#[derive(Default)]
pub struct Weights {
    pub matrices: Vec<Matrix>,
    pub others: u64,
}

impl Weights {
    pub fn add(&mut self, inputs: u64, outputs: u64, cut: Cut) {
        self.add_biased(inputs, outputs, cut, false);
    }

    pub fn add_biased(&mut self, inputs: u64, outputs: u64, cut: Cut, has_bias: bool) {
        self.matrices.push(Matrix { inputs, outputs, cut });
        self.others += if has_bias { outputs } else { 0 };
    }

    pub fn block(self, kind: BlockKind) -> Block {
        Block { kind, matrices: self.matrices, other_parameters: self.others }
    }
}
