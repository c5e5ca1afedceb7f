//! What `kubectl get nodes` prints with `-o json` or `-o yaml`, as far as it tells of the cluster.

use crate::formats::import::pasted::without_prompts;
use crate::formats::import::yaml;
use crate::formats::text::{InputError, Source};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

const AGAIN: &str = "save the whole output of `kubectl get nodes -o json`";

/// The resources under which device plugins count whole accelerators.
const ACCELERATORS: [&str; 6] = [
    "nvidia.com/gpu",
    "amd.com/gpu",
    "habana.ai/gaudi",
    "aws.amazon.com/neuron",
    "google.com/tpu",
    "huawei.com/Ascend910",
];

/// A node, or a list of them. Scalars may be of any type, since those of YAML stay text.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object {
    kind: Option<String>,
    items: Option<Vec<Object>>,
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    labels: Option<BTreeMap<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: BTreeMap<String, Value>,
    capacity: BTreeMap<String, Value>,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: Value,
}

fn text(value: &Value) -> Option<String> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    (!value.is_null() && !text.is_empty()).then_some(text)
}

fn is_true(value: &Value) -> bool {
    text(value).is_some_and(|text| text.eq_ignore_ascii_case("true"))
}

impl Object {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn label(&self, key: &str) -> Option<String> {
        text(self.metadata.labels.as_ref()?.get(key)?)
    }

    /// How many accelerators it offers to pods. `None` if it does not say.
    pub fn offered_gpus(&self) -> Option<u32> {
        count(&self.status.allocatable).or_else(|| count(&self.status.capacity))
    }

    /// A node whose GPUs go through DRA or MIG counts none, and has only the labels of the GPU operator.
    pub fn has_gpus(&self) -> bool {
        let is_labelled = self.label("nvidia.com/gpu.count").is_some_and(|count| count != "0")
            || self.label("nvidia.com/gpu.present").is_some_and(|present| present == "true");
        is_labelled || self.offered_gpus().max(count(&self.status.capacity)) > Some(0)
    }

    /// Whether it is cordoned or not ready.
    pub fn is_down(&self) -> bool {
        let is_unready = |condition: &Condition| condition.r#type == "Ready" && !is_true(&condition.status);
        is_true(&self.spec.unschedulable) || self.status.conditions.iter().any(is_unready)
    }
}

fn count(resources: &BTreeMap<String, Value>) -> Option<u32> {
    ACCELERATORS.iter().filter_map(|&name| text(resources.get(name)?)?.parse().ok()).max()
}

/// The nodes of all lists and documents in `source`.
pub fn nodes(source: &Source) -> Result<Vec<Object>, InputError> {
    let source = &without_prompts(source);
    let objects: Vec<Object> = if source.text.trim_start().starts_with('{') {
        let objects = serde_json::Deserializer::from_str(&source.text).into_iter().collect::<Result<_, _>>();
        objects.map_err(|error| source.error(format!("invalid JSON: {error}; {AGAIN}")))?
    } else {
        let object = |node: &yaml::Node| {
            serde_json::from_value(node.to_json())
                .map_err(|error| source.error_at(node.span.clone(), format!("{error}; {AGAIN}")))
        };
        yaml::documents(source)?.iter().flat_map(yaml::Node::items).map(object).collect::<Result<_, _>>()?
    };
    let mut nodes = Vec::new();
    for mut object in objects {
        match object.items.take() {
            // kubectl prints a list's kind after its items, and YAML is valid wherever it is cut.
            Some(_) if object.kind.is_none() => {
                return Err(source.error(format!("the list is cut short before its `kind`; {AGAIN}")));
            }
            Some(items) => nodes.extend(items),
            None => nodes.push(object),
        }
    }
    if let Some(kind) = nodes.iter().filter_map(|node| node.kind.as_ref()).find(|&kind| kind != "Node") {
        return Err(source.error(format!("holds a {kind}, where nodes are due; {AGAIN}")));
    }
    match nodes.iter().position(|node| node.name().trim().is_empty()) {
        _ if nodes.is_empty() => Err(source.error("lists no node; check the context and the selector of kubectl")),
        Some(at) => Err(source.error(format!("node {} of the file has no metadata.name; {AGAIN}", at + 1))),
        None => Ok(nodes),
    }
}
