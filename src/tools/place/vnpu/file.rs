//! The cluster file and the jobs file.

use super::k8s::LONGEST_NAME;
use super::{
    Assumptions, ChipKind, ChipLoad, Demand, Job, KINDS, Level, NO_COLLECTIVES, Node, Request, VnpuCluster, WantsDvpp,
    a3_note, k8s,
};
use crate::formats::text::toml::{Document, Table, Value};
use crate::formats::text::{InputError, Note, Source};
use crate::support::names::UnknownName;
use crate::support::{names, ranges};
use std::collections::HashSet;

const MOST_NODES: u32 = 100_000;
const MOST_CHIPS_PER_NODE: u32 = 64;
const MOST_PODS: u32 = 1_000_000;
const MOST_MEMORY_GB: u32 = 1 << 16;
/// Finding a note's line takes a pass over the file, so only the first few are made.
const MOST_NOTES: usize = 10;

/// Which names a file may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Names {
    Any,
    Kubernetes,
}

/// The `name` of `table`, or else `default`. Errors point at whichever gave it.
fn name(table: &Table<'_>, default: String) -> Result<String, InputError> {
    let Some(value) = table.get("name") else { return Ok(default) };
    let name = value.text()?.trim().to_owned();
    if name.is_empty() || name.len() > LONGEST_NAME {
        return Err(value.expected(format!("1 to {LONGEST_NAME} characters")));
    }
    Ok(name)
}

fn blame(table: &Table<'_>, key: &str, message: impl std::fmt::Display) -> InputError {
    match table.get(key) {
        Some(value) => value.error(message),
        None => table.error(message),
    }
}

fn kinds(table: &Table<'_>) -> Result<Option<Vec<ChipKind>>, InputError> {
    table.read("chip", |value| {
        if names::same(value.text()?.to_lowercase().trim().trim_start_matches("ascend"), "910") {
            return Err(value.error("MindCluster cannot split a first-generation 910 dynamically; name a 910B kind"));
        }
        value.parse_with(ChipKind::named)
    })
}

pub fn read_cluster(
    source: &Source,
    assumptions: Assumptions,
    allowed: Names,
) -> Result<(VnpuCluster, Vec<Note>), InputError> {
    let document = Document::parse(source)?;
    let root = document.root(&["chip", "node"])?;
    let usual = kinds(&root)?;
    let (mut nodes, mut notes, mut taken) = (Vec::new(), Vec::new(), HashSet::new());
    for table in root.tables("node", &["name", "count", "chip", "chips", "used"])? {
        let missing = || table.error("`chip` is missing; add it, such as chip = \"310P\"");
        let named = kinds(&table)?.or_else(|| usual.clone()).ok_or_else(missing)?;
        let kind = assumptions.apply(named[0]);
        if let Some(value) = table.get("chip").or(root.get("chip")).filter(|_| named.len() > 1 && notes.is_empty()) {
            notes.push(source.note_at(value.span(), a3_note(&kind)));
        }
        let chips = table.require("chips", "8")?.number(1)?;
        if chips > MOST_CHIPS_PER_NODE {
            let message = format!("a node has at most {MOST_CHIPS_PER_NODE} chips; use `count` for more nodes");
            return Err(blame(&table, "chips", message));
        }
        let mut chips = vec![ChipLoad::IDLE; chips as usize];
        table.get("used").into_iter().flat_map(Value::items).try_for_each(|entry| occupy(&mut chips, &kind, entry))?;
        let count = table.read("count", |value| value.number(1))?.unwrap_or(1);
        if count > MOST_NODES - nodes.len() as u32 {
            return Err(blame(&table, "count", format!("more than {MOST_NODES} nodes; plan the cluster in parts")));
        }
        let stem = name(&table, String::new())?;
        for copy in 0..count {
            let name = match count {
                _ if stem.is_empty() => format!("node-{}", nodes.len()),
                1 => stem.clone(),
                _ => format!("{stem}-{copy}"),
            };
            if allowed == Names::Kubernetes {
                k8s::check_name(&name, LONGEST_NAME).map_err(|error| blame(&table, "name", error))?;
            }
            if !taken.insert(name.clone()) {
                return Err(blame(&table, "name", format!("two nodes are called {name:?}; rename one")));
            }
            nodes.push(Node { name, kind, chips: chips.clone() });
        }
    }
    if nodes.is_empty() {
        return Err(source.error("lists no nodes; add a [[node]] with chip = \"310P\" and chips = 8"));
    }
    Ok((VnpuCluster { nodes }, notes))
}

/// Applies one entry of `used`, which has the form of the scheduler's pod annotation: `<chip>-<template>`.
fn occupy(chips: &mut [ChipLoad], kind: &ChipKind, entry: Value<'_>) -> Result<(), InputError> {
    let form = || entry.expected("entries such as \"0-vir04\", \"1-whole\" or \"2-5-whole\"");
    let text = entry.text().map_err(|_| form())?;
    let (ids, held) = text.split_at(text.find(char::is_alphabetic).ok_or_else(form)?);
    let ids = ranges::parse(ids.trim_end().strip_suffix('-').ok_or_else(form)?).map_err(|error| entry.error(error))?;
    let template = kind.templates.iter().find(|template| names::same(template.name, held));
    if template.is_none() && !names::same(held, "whole") {
        let choices: Vec<_> = kind.templates.iter().map(|template| template.name).chain(["whole"]).collect();
        return Err(entry.error(UnknownName::new("template for this chip kind", held, &choices)));
    }
    let last = chips.len() - 1;
    for id in ids {
        let outside = || entry.error(format!("the node has no chip {id}; its chips are 0 to {last}"));
        let load = chips.get_mut(id as usize).ok_or_else(outside)?;
        let sum = match template {
            Some(template) => kind.add(*load, template),
            None => (*load == ChipLoad::IDLE).then(|| kind.full()),
        };
        *load = sum.ok_or_else(|| {
            entry.error(format!(
                "{held} does not fit chip {id}, where {} of {} cores and {} of {} AI CPUs are taken, or clashes over \
                 DVPP; check the chip number",
                load.cores, kind.cores, load.cpus, kind.cpus
            ))
        })?;
    }
    Ok(())
}

pub fn read_jobs(source: &Source, cluster: &VnpuCluster, allowed: Names) -> Result<(Vec<Job>, Vec<Note>), InputError> {
    let document = Document::parse(source)?;
    let root = document.root(&["chip", "image", "job"])?;
    let (usual, present) = (kinds(&root)?, cluster.kinds());
    let (mut jobs, mut notes, mut taken, mut pods) = (Vec::new(), Vec::new(), HashSet::new(), 0);
    let keys = ["name", "cores", "memory_gb", "level", "dvpp", "replicas", "chip", "image", "collective"];
    for table in root.tables("job", &keys)? {
        if let Some(value) = table.get("collective") {
            return Err(value.error(NO_COLLECTIVES));
        }
        let name = name(&table, format!("job-{}", jobs.len()))?;
        if allowed == Names::Kubernetes {
            k8s::check_name(&name, k8s::LONGEST_LABEL).map_err(|error| blame(&table, "name", error))?;
        }
        if !taken.insert(name.clone()) {
            return Err(blame(&table, "name", format!("two jobs are called {name:?}; rename one, or use `replicas`")));
        }
        let level = table.read("level", |value| {
            let level = Level::named(&value.text()?);
            if level.is_none() && notes.len() < MOST_NOTES {
                notes.push(source.note_at(value.span(), "the scheduler takes any level but \"high\" as \"low\""));
            }
            Ok(level.unwrap_or_default())
        })?;
        let dvpp = table.read("dvpp", |value| match value.boolean() {
            Ok(wanted) => Ok(if wanted { WantsDvpp::Yes } else { WantsDvpp::No }),
            Err(_) => value.parse_with(WantsDvpp::named),
        })?;
        let (level, dvpp) = (level.unwrap_or_default(), dvpp.unwrap_or_default());
        let size = size(&table)?;
        let ask = |kind: &ChipKind| match size {
            JobSize::Cores(cores) => Request { cores, level, dvpp },
            JobSize::MemoryGb(memory_gb) => Request::by_memory(kind, memory_gb, level, dvpp),
        };
        let (kind, demand) = resolve(&table, ask, kinds(&table)?.or_else(|| usual.clone()), &present)?;
        let request = ask(&kind);
        if let Some(rejected) = request.rejected_labels(&kind).filter(|_| notes.len() < MOST_NOTES) {
            let label = table.get(if level == Level::Low { "dvpp" } else { "level" });
            notes.extend(label.map(|value| source.note_at(value.span(), rejected)));
        }
        let replicas = table.read("replicas", |value| value.number(0))?.unwrap_or(1);
        if replicas > MOST_PODS - pods {
            return Err(blame(&table, "replicas", format!("more than {MOST_PODS} pods; plan them in parts")));
        }
        pods += replicas;
        let image = table.get("image").or(root.get("image")).map(Value::text).transpose()?;
        jobs.push(Job { name, replicas, kind, request, demand, image: image.map(|image| image.trim().to_owned()) });
    }
    if jobs.is_empty() {
        return Err(source.error("lists no jobs; add a [[job]] with cores = 2"));
    }
    Ok((jobs, notes))
}

#[derive(Clone, Copy)]
enum JobSize {
    Cores(u32),
    MemoryGb(u32),
}

fn size(table: &Table<'_>) -> Result<JobSize, InputError> {
    let Some(value) = table.get("memory_gb") else { return table.require("cores", "2")?.number(1).map(JobSize::Cores) };
    match value.number(1)? {
        _ if table.get("cores").is_some() => Err(value.error("`cores` sets the memory too; keep one of the two")),
        memory_gb @ ..=MOST_MEMORY_GB => Ok(JobSize::MemoryGb(memory_gb)),
        _ => Err(value.expected("a number of GB, such as 16")),
    }
}

/// The kind that a job names, or else the only one in the cluster that can serve it.
fn resolve(
    table: &Table<'_>,
    ask: impl Fn(&ChipKind) -> Request,
    named: Option<Vec<ChipKind>>,
    present: &[ChipKind],
) -> Result<(ChipKind, Demand), InputError> {
    let mut kinds = named.unwrap_or_else(|| present.to_vec());
    let is_present = |kind: &ChipKind| present.iter().any(|other| other.name == kind.name);
    if kinds.iter().any(is_present) {
        kinds.retain(is_present);
    }
    let serving: Vec<_> = kinds.iter().filter_map(|kind| Some((*kind, ask(kind).demand(kind).ok()?))).collect();
    match serving[..] {
        [only] => Ok(only),
        [(first, _), (second, _), ..] => Err(table.error(format!(
            "both {0} and {1} chips serve this job; choose one, such as chip = \"{0}\"",
            first.name, second.name
        ))),
        [] => {
            let sized = kinds.iter().find(|kind| Request { dvpp: WantsDvpp::Null, ..ask(kind) }.demand(kind).is_ok());
            let kind = sized.or(kinds.first()).unwrap_or(&KINDS[0]);
            let key = if sized.is_some() { "dvpp" } else { "cores" };
            ask(kind).demand(kind).map(|demand| (*kind, demand)).map_err(|error| blame(table, key, error))
        }
    }
}
