//! Reads an inventory: TOML, `ray list nodes --format json`, or `kubectl get nodes,pods -A -o json`.

use super::inventory::{Capacity, Host, HostState, Inventory, first_few};
use super::{GKE_RESOURCE, Shape, Slice, Version, label};
use crate::formats::text::toml::{Document, Table};
use crate::formats::text::{InputError, Source};
use crate::support::names;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

/// Keys of a `[[host]]` that stand for Ray's labels.
const SHORT_KEYS: [(&str, &str); 5] = [
    ("version", label::ACCELERATOR_TYPE),
    ("pod_type", label::POD_TYPE),
    ("topology", label::TOPOLOGY),
    ("slice", label::SLICE_NAME),
    ("worker", label::WORKER_ID),
];

type Labels = BTreeMap<String, String>;

impl Inventory {
    pub fn read(source: &Source) -> Result<Self, InputError> {
        let text = source.text.trim_start();
        let list = text.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['{', ']']));
        if list || text.starts_with('{') { read_json(source) } else { read_toml(source) }
    }
}

fn read_toml(source: &Source) -> Result<Inventory, InputError> {
    let document = Document::parse(source)?;
    let root = document.root(&["host"])?;
    let keys = [&["name", "labels", "chips", "busy", "down"][..], &SHORT_KEYS.map(|(key, _)| key)].concat();
    let (mut hosts, mut names, mut places) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    let tables = root.tables("host", &keys)?;
    if tables.is_empty() {
        return Err(source.error("lists no hosts; add a [[host]] with name, version, topology, slice and worker"));
    }
    for table in &tables {
        let name = table.require("name", "\"host-0\"")?;
        let flag = |key| Ok::<_, InputError>(table.read(key, |value| value.boolean())? == Some(true));
        let state = state(flag("down")?, flag("busy")?);
        let chips = table.read("chips", |value| value.number(1))?.map(Capacity::Tpu);
        let host = host(&name.text()?, &toml_labels(table)?, chips, state).map_err(|why| table.error(why))?;
        if !names.insert(host.name.clone()) {
            return Err(name.error(format!("host {:?} is listed twice; remove or rename one", host.name)));
        }
        if let Some(worker) = host.worker.filter(|_| host.state != HostState::Down)
            && !places.insert((host.slice.clone(), worker))
        {
            return Err(table.error(format!("slice {:?} has a worker {worker} already; renumber one", host.slice.1)));
        }
        hosts.push(host);
    }
    Ok(Inventory { hosts, notes: Vec::new() })
}

fn toml_labels(table: &Table<'_>) -> Result<Labels, InputError> {
    let mut labels = Labels::new();
    if let Some(value) = table.get("labels") {
        let wrong = || value.expected("a table with its keys in quotes, such as { \"ray.io/tpu-worker-id\" = \"0\" }");
        labels.extend(value.labels().ok_or_else(wrong)?.into_iter().map(|(name, text)| (name.to_lowercase(), text)));
    }
    for (key, label) in SHORT_KEYS {
        if let Some(value) = table.get(key)
            && labels.insert(label.to_owned(), value.text()?.into_owned()).is_some()
        {
            return Err(value.error(format!("`{key}` repeats the label {label}; keep one of the two")));
        }
    }
    Ok(labels)
}

fn read_json(source: &Source) -> Result<Inventory, InputError> {
    let json: Value = serde_json::from_str(&source.text)
        .map_err(|error| source.error(format!("invalid JSON: {error}; save the command's whole output")))?;
    let inventory = match (json.as_array(), json["items"].as_array()) {
        (Some(nodes), _) if nodes.iter().all(|node| node["node_id"].is_string()) => ray_nodes(nodes),
        (_, Some(items)) => gke_nodes(items),
        _ => Err("is JSON, but from neither `ray list nodes --format json` nor `kubectl get nodes -o json`".to_owned()),
    };
    inventory.map_err(|why| source.error(why))
}

fn ray_nodes(nodes: &[Value]) -> Result<Inventory, String> {
    let mut hosts = Vec::new();
    for node in nodes {
        let Some(tpu) = node["resources_total"].get("TPU") else { continue };
        let name = ["node_name", "node_ip", "node_id"].iter().find_map(|key| node[key].as_str()).unwrap_or_default();
        let tpu = tpu.as_f64().ok_or_else(|| format!("host {name:?} has {tpu} TPU; give a number"))?;
        let state = match node["state"].as_str() {
            Some(state) if names::same(state, "alive") => HostState::Free,
            Some(state) if names::same(state, "dead") => HostState::Down,
            _ => return Err(format!("host {name:?} has the state {}; use ALIVE or DEAD", node["state"])),
        };
        hosts.push(host(name, &json_labels(&node["labels"]), Some(Capacity::Tpu(tpu as u32)), state));
    }
    Ok(usable(hosts, Some("Ray's node list does not show what is busy, so live hosts count as free")))
}

/// A cluster's own list holds whatever runs there, so a node that cannot be placed is skipped.
fn usable(nodes: Vec<Result<Host, String>>, caveat: Option<&str>) -> Inventory {
    let skipped = first_few(nodes.iter().filter_map(|node| node.as_ref().err().cloned()));
    let notes = skipped.iter().map(|why| format!("skipped in the inventory: {why}")).chain(caveat.map(str::to_owned));
    Inventory { notes: notes.collect(), hosts: nodes.into_iter().flatten().collect() }
}

fn gke_nodes(items: &[Value]) -> Result<Inventory, String> {
    let pods: Vec<_> = items.iter().filter(|item| item["kind"] == "Pod").collect();
    let holds_chips = |pod: &Value| {
        let wants = |container: &Value| quantity(&container["resources"]["limits"][GKE_RESOURCE]).unwrap_or(0) > 0;
        let over = pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed";
        !over && list(&pod["spec"]["containers"]).iter().any(wants)
    };
    let busy: BTreeSet<_> =
        pods.iter().filter(|pod| holds_chips(pod)).filter_map(|pod| pod["spec"]["nodeName"].as_str()).collect();
    let mut hosts = Vec::new();
    for node in items.iter().filter(|item| item["kind"] != "Pod") {
        let labels = json_labels(&node["metadata"]["labels"]);
        if labels.contains_key(label::GKE_ACCELERATOR) {
            let name =
                node["metadata"]["name"].as_str().ok_or("a TPU node has no metadata.name; save the whole output")?;
            hosts.push(gke_node(name, node, &labels, busy.contains(name)));
        }
    }
    let caveat = "the inventory lists no pods, so ready nodes count as free; use `kubectl get nodes,pods -A -o json`";
    Ok(usable(hosts, pods.is_empty().then_some(caveat)))
}

fn gke_node(name: &str, node: &Value, labels: &Labels, busy: bool) -> Result<Host, String> {
    // The manifests select by this label, so another spelling of a known version will not do.
    let kind = labels[label::GKE_ACCELERATOR].as_str();
    if !Version::ALL.iter().any(|version| [false, true].iter().any(|&single| version.gke_label(single) == Some(kind))) {
        return Err(format!("host {name:?} is of the unknown kind {kind:?}"));
    }
    let (spec, status) = (&node["spec"], &node["status"]);
    let unready = list(&status["conditions"])
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] != "True");
    let down = unready || spec["unschedulable"] == true || node["metadata"]["deletionTimestamp"].is_string();
    let repels = |taint: &&Value| {
        taint["key"] != GKE_RESOURCE && (taint["effect"] == "NoSchedule" || taint["effect"] == "NoExecute")
    };
    let state = match list(&spec["taints"]).iter().find(repels) {
        Some(taint) if !down => HostState::Tainted(taint["key"].as_str().unwrap_or_default().to_owned()),
        _ => state(down, busy),
    };
    // Capacity tells how the VM was built, and `allocatable` how many of its chips work.
    let [built, working] = ["capacity", "allocatable"].map(|key| quantity(&status[key][GKE_RESOURCE]));
    let host = host(name, labels, built.max(working).map(Capacity::Chips), state)?;
    // A node that offers other resources but no chips has no device plugin running.
    let working = working.or(status["allocatable"].is_object().then_some(0));
    Ok(Host { size: working.or(built).map(Capacity::Chips), ..host })
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Kubernetes writes its quantities as strings.
fn quantity(value: &Value) -> Option<u32> {
    value.as_str().map_or_else(|| value.as_u64()?.try_into().ok(), |text| text.parse().ok())
}

fn json_labels(labels: &Value) -> Labels {
    let entries = labels.as_object().into_iter().flatten();
    entries.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))).collect()
}

fn state(down: bool, busy: bool) -> HostState {
    match (down, busy) {
        (true, _) => HostState::Down,
        (_, true) => HostState::Busy,
        _ => HostState::Free,
    }
}

/// A host from Ray's labels, or else from GKE's.
fn host(name: &str, labels: &Labels, size: Option<Capacity>, state: HostState) -> Result<Host, String> {
    if name.trim().is_empty() {
        return Err("a host has an empty name; give it one".to_owned());
    }
    let get = |key: &str| labels.get(key).map(|value| value.trim()).filter(|value| !value.is_empty());
    let lacks = |key, label| format!("host {name:?} has no {key}; give it `{key}` or the label {label}");
    let faulty = |error| format!("host {name:?}: {error}");
    let of_pod_type = || Some(get(label::POD_TYPE)?.rsplit_once('-')?.0);
    let version = get(label::ACCELERATOR_TYPE).or_else(of_pod_type).or(get(label::GKE_ACCELERATOR));
    let version: Version = version.ok_or_else(|| lacks("version", label::ACCELERATOR_TYPE))?.parse().map_err(faulty)?;
    let shape: Shape = match (get(label::TOPOLOGY).or(get(label::GKE_TOPOLOGY)), get(label::POD_TYPE)) {
        (Some(shape), _) => shape.parse().map_err(faulty)?,
        (None, pod_type) => match pod_type.map(Slice::with_pod_type).transpose().map_err(faulty)?.as_deref() {
            Some([only]) => only.shape().clone(),
            _ => return Err(lacks("topology", label::TOPOLOGY)),
        },
    };
    let id = |id: &str| id.parse().map_err(|_| format!("host {name:?} has the worker id {id:?}; use a whole number"));
    let worker = get(label::WORKER_ID).map(id).transpose()?;
    // No VM of a multi-host slice has fewer than 4 chips, and one of 7 is a VM of 8 that has lost one.
    let single = match size {
        Some(Capacity::Chips(has) | Capacity::Tpu(has)) => shape.chips() <= if has > 4 { 8 } else { 4 },
        None => shape.chips() <= Slice::usual_chips_per_host(version, &shape),
    };
    let slice = match (get(label::SLICE_NAME), get(label::GKE_NODE_POOL)) {
        (Some(_), _) if worker.is_none() && !single => return Err(lacks("worker", label::WORKER_ID)),
        (Some(slice), _) => (label::SLICE_NAME, slice.to_owned()),
        _ if single => Host::alone(name),
        (_, Some(pool)) => (label::GKE_NODE_POOL, pool.to_owned()),
        _ => return Err(lacks("slice", label::SLICE_NAME)),
    };
    // Ray calls a node by its address, which is no name of a GKE node.
    let own_name = (slice.0 == label::HOSTNAME && name.parse::<IpAddr>().is_err()).then_some(name);
    let in_gke = match single {
        true => get(label::HOSTNAME).or(own_name).map(|node| (label::HOSTNAME, node.to_owned())),
        false => get(label::GKE_NODE_POOL).map(|pool| (label::GKE_NODE_POOL, pool.to_owned())),
    };
    Ok(Host { name: name.to_owned(), version, shape, slice, in_gke, worker, size, state })
}
