//! How the families of model differ. The table is `families.csv`.

use crate::support::table;
use serde::Deserialize;
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Family {
    pub name: &'static str,
    pub block: Block,
    pub attention: Attention,
    pub experts: Experts,
    /// Whether each position has an embedding.
    pub learns_positions: bool,
    /// Whether the output shares the embedding's weights, unless the file says.
    pub is_tied: bool,
    /// `key=value` for keys that a file may leave out.
    defaults: &'static str,
}

/// The feed-forward block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Block {
    /// Three matrices.
    Gated,
    /// Two matrices.
    Plain,
    /// Two matrices, four times as wide as the model unless the file says.
    Fourfold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Attention {
    /// Every head has its own keys and values.
    Full,
    /// Groups of heads share them. Only here may `head_dim` be other than a head's share of the hidden size.
    Grouped,
    GroupedEven,
    /// All heads share them, unless the file says.
    MultiQuery,
    /// Low-rank projections make them.
    Latent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Experts {
    None,
    /// In every layer, and as wide as a dense block.
    Mixtral,
    /// In every n-th layer.
    Qwen,
    /// The same, beside one shared expert with a gate.
    QwenShared,
    /// After some dense layers, and beside some shared experts.
    Deepseek,
}

impl Family {
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Family>> = LazyLock::new(|| table::built_in(include_str!("families.csv")));
        &ALL
    }

    pub fn default_of(&self, key: &str) -> Option<u64> {
        self.defaults.split(' ').find_map(|entry| entry.strip_prefix(key)?.strip_prefix('=')?.parse().ok())
    }
}
