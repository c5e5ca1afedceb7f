//! How the families of model differ. The table is `families.toml`, whose fields are explained here.

use super::choices::{AttentionKind, FeedForward, Gate, LastIsFull, Layer, QkNorm, Recurrence, Shared, Sinks, Streams};
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use toml::Table;

static TABLE: LazyLock<Table> = LazyLock::new(|| include_str!("families.toml").parse().expect("it is built in"));

/// Without any field, a family is a Llama that has no biases.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Family {
    #[serde(skip)]
    pub name: &'static str,
    /// Every key that the family's entry has a use for.
    #[serde(skip)]
    pub known: BTreeSet<String>,
    /// `key=value` for the keys that a file may leave out. A default also turns on the part that reads its key, as
    /// `index_topk` does the indexer.
    defaults: String,
    /// The family's own names for a key. Of several, joined by `|`, the first that the file has counts.
    pub names: BTreeMap<String, String>,
    /// Keys that are not read, and are refused with any other value.
    pub assumes: BTreeMap<String, Value>,
    /// Keys that seem to change the layout, but only repeat what others say.
    pub ignores: Vec<String>,

    pub layer: Layer,
    /// The layers with a window, with an indexer, with a recurrent block and with experts, unless the file lists them.
    pub windowed: Option<Layers>,
    pub indexed: Option<Layers>,
    pub recurrent: Option<Layers>,
    pub sparse: Option<Layers>,
    pub windowed_if: Option<Switch>,
    pub sparse_if: Option<Switch>,
    pub last_is_full: Option<LastIsFull>,

    pub attention: AttentionKind,
    pub qkv_bias: Switch,
    pub output_bias: Switch,
    pub output_gate: Option<Gate>,
    pub output_gate_if: Option<Switch>,
    pub qk_norm: Option<QkNorm>,
    pub qk_norm_if: Option<Switch>,
    pub sinks: Option<Sinks>,
    /// How many times as many key-value heads a layer with a window has.
    pub windowed_kv_factor: Option<u64>,
    pub recurrence: Option<Recurrence>,

    pub feed_forward: FeedForward,
    pub feed_forward_bias: Switch,
    /// The parameters of the activation function.
    pub activation_parameters: u64,
    /// Whether the router has a parameter for each expert, and whether the routed experts have biases.
    pub router_bias: bool,
    pub expert_bias: bool,
    pub shared_experts: Option<Shared>,
    /// With fewer experts than this, every layer is dense.
    pub dense_below: u64,

    pub norm_weight: Option<Switch>,
    pub norm_bias: Switch,
    /// Whether each block has a norm after it, as well as before.
    pub second_norm: Switch,
    /// Whether the feed-forward block shares the norm of the attention.
    pub parallel_blocks: Switch,
    /// Further norms and scales in a block of experts.
    pub expert_norms: u64,
    pub streams: Option<Streams>,
    pub embedding_norm: bool,
    pub last_norm: Option<Switch>,
    /// If positions have embeddings, how many more there are than positions.
    pub spare_positions: Option<u64>,
    pub logit_bias: Switch,
    /// Whether the output has its own weights, whatever the file says.
    pub never_ties: bool,
}

/// The same for every model of a family, or else the name of the key that says.
#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub enum Setting<T> {
    Fixed(T),
    Key(String),
}

pub type Switch = Setting<bool>;

impl Default for Switch {
    fn default() -> Self {
        Self::Fixed(false)
    }
}

/// The layers that meet every condition. A list that the file gives replaces the conditions.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Layers {
    /// One layer of each period: the last, unless there is an offset.
    pub every: Option<Setting<u64>>,
    pub offset: Option<Setting<u64>>,
    pub from: Option<Setting<u64>>,
    /// The key of the last layer, which is -1 for the model's last.
    pub through: Option<String>,
    pub before: Option<String>,
    pub except: Option<Box<Layers>>,
    /// The key of a list of layers, which are numbered from `first`.
    pub listed: Option<String>,
    pub first: u64,
    /// The key of a list with 0 or 1 for each layer.
    pub marked: Option<String>,
}

impl Family {
    pub fn names() -> impl Iterator<Item = &'static str> {
        TABLE.keys().map(String::as_str)
    }

    pub fn named(name: &str) -> Option<Self> {
        // Some published files spell the name as its class does.
        let letters = |name: &str| name.replace('_', "").to_lowercase();
        let name =
            Self::names().find(|it| *it == name).or_else(|| Self::names().find(|it| letters(it) == letters(name)))?;
        let entry = toml::Value::Table(entry(name));
        Some(Self { name, known: words(&entry), ..entry.try_into().expect("it is built in") })
    }

    pub fn default_of(&self, key: &str) -> Option<Value> {
        let value = self.defaults.split_whitespace().find_map(|it| it.strip_prefix(key)?.strip_prefix('='))?;
        Some(value.parse().expect("it is built in"))
    }
}

/// A family's fields, over those of the family that it is `like`.
fn entry(name: &str) -> Table {
    use toml::Value::String;
    let mut own = TABLE[name].as_table().expect("it is built in").clone();
    let Some(String(parent)) = own.remove("like") else { return own };
    for (field, inherited) in entry(&parent) {
        match (own.get_mut(&field), inherited) {
            (Some(String(own)), String(inherited)) if field == "defaults" => *own += &format!(" {inherited}"),
            (Some(_), _) => {}
            (None, inherited) => drop(own.insert(field, inherited)),
        }
    }
    own
}

fn words(value: &toml::Value) -> BTreeSet<String> {
    match value {
        toml::Value::String(text) => text.split([' ', '\n', '=', '|']).map(String::from).collect(),
        toml::Value::Table(table) => table.values().flat_map(words).collect(),
        _ => BTreeSet::new(),
    }
}
