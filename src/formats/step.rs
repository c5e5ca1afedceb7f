//! The step file.

use super::matrix;
use super::text::toml::{Document, Table, Value};
use super::text::{InputError, Preset, Source, presets};
use crate::model::collective::Kind;
use crate::model::step::{Axis, AxisError, AxisList, Fold, Overlap, Pattern, Router, Step, Traffic, axes};
use crate::support::names;
use crate::support::units::Bytes;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

/// The steps in `collectives/`.
pub const PRESETS: &[Preset] = presets!("collectives": "llama3-70b", "llama3-405b", "deepseek-v3");

const KEYS: &[&str] = &["axes", "fold", "compute", "bubble", "relay", "traffic"];
const TRAFFIC_KEYS: &[&str] =
    &["name", "axis", "axes", "kind", "size", "matrix", "router", "count", "overlap", "window", "outside_pipeline"];
const ROUTER_KEYS: &[&str] = &["experts", "per_token", "groups", "groups_per_token"];

/// A pipeline of so many stages and one micro-batch has this bubble.
const MOST_BUBBLE: f64 = 1e6;

/// Far beyond any model. The work for a router's probabilities grows with them.
const MOST_EXPERTS: u64 = 16_384;
const MOST_GROUPS: u64 = 128;

/// `resolve` gives the file's axes their sizes on the fabric.
pub fn read(
    source: &Source,
    resolve: impl FnOnce(&AxisList) -> Result<Vec<Axis>, AxisError>,
) -> Result<Step, InputError> {
    let document = Document::parse(source)?;
    let table = document.root(KEYS)?;
    let given = table.require("axes", "\"tp=8,dp=-1\"")?;
    let axes = resolve(&axis_list(given)?).map_err(|error| given.error(error))?;
    let bubble = |value| share(value, MOST_BUBBLE, "a share of the busy time from 0 up, such as 0.12");
    let mut step = Step {
        fold: table.read("fold", |value| fold(value, &axes))?,
        axes,
        traffic: Vec::new(),
        compute: table.read("compute", Value::parse)?,
        bubble: table.read("bubble", bubble)?.unwrap_or(0.0),
        relay: table.read("relay", Value::boolean)?.unwrap_or(true),
    };
    let lines = table.tables("traffic", TRAFFIC_KEYS)?;
    if lines.is_empty() {
        return Err(source.error("the step has no traffic; add a [[traffic]] with an axis, a kind and a size"));
    }
    step.traffic = lines.iter().map(|line| traffic(source, line, &step)).collect::<Result<_, _>>()?;
    Ok(step)
}

/// The entries of a list, or of a text with commas.
fn list_of(value: Value<'_>) -> Result<Vec<String>, InputError> {
    let texts = value.items().map(Value::text).collect::<Result<Vec<_>, _>>()?;
    let entries = texts.iter().flat_map(|text| text.split(',')).map(str::trim).filter(|entry| !entry.is_empty());
    Ok(entries.map(str::to_owned).collect())
}

fn axis_list(value: Value<'_>) -> Result<AxisList, InputError> {
    list_of(value)?.join(",").parse().map_err(|error| value.error(error))
}

/// The positions among `all` of the axes that `value` names.
fn named_axes(value: Value<'_>, all: &[Axis]) -> Result<Vec<usize>, InputError> {
    let mut own = Vec::new();
    for name in list_of(value)? {
        let axis = axes::find(all, &name).map_err(|error| value.error(error))?;
        if own.contains(&axis) {
            return Err(value.error(format!("axis {name:?} is listed twice; list it once")));
        }
        own.push(axis);
    }
    if own.is_empty() { Err(value.expected("the name of an axis, or a list of names")) } else { Ok(own) }
}

/// From 0 to `most`, as a number or in percent.
fn share(value: Value<'_>, most: f64, wanted: &str) -> Result<f64, InputError> {
    let text = value.text().map_err(|_| value.expected(wanted))?;
    let (number, whole) = text.trim().strip_suffix('%').map_or((&*text, 1.0), |number| (number, 100.0));
    let share = number.trim().parse::<f64>().map(|number| number / whole);
    share.ok().filter(|share| (0.0..=most).contains(share)).ok_or_else(|| value.expected(wanted))
}

/// One table, as `example` shows it.
fn table<'a>(value: Value<'a>, keys: &[&'static str], example: &str) -> Result<Table<'a>, InputError> {
    if value.is_table() { value.table(keys) } else { Err(value.expected(format!("a table such as {example}"))) }
}

fn fold(value: Value<'_>, own: &[Axis]) -> Result<Fold, InputError> {
    let table = table(value, &["over", "into"], r#"{ over = "tp,dp", into = "ep=8,edp=-1" }"#)?;
    let (mut over, into) =
        (named_axes(table.require("over", "\"tp,dp\"")?, own)?, table.require("into", "\"ep=8,edp=-1\"")?);
    over.sort_unstable();
    let ranks = over.iter().map(|&axis| own[axis].size).product();
    let axes = axis_list(into)?.on(ranks, "ranks on the axes of `over`").map_err(|error| into.error(error))?;
    match axes.iter().find(|axis| own.iter().any(|other| other.name == axis.name)) {
        Some(axis) => Err(into.error(AxisError::Repeated(axis.name.clone()))),
        None => Ok(Fold { over, axes }),
    }
}

fn router(value: Value<'_>, ranks: u32) -> Result<Router, InputError> {
    let table = table(value, ROUTER_KEYS, "{ experts = 256, per_token = 8 }")?;
    let count = |key, example, most: u64, limit: &str| {
        let value = table.require(key, example)?;
        let count = u64::from(value.number(1)?);
        if count <= most { Ok(count) } else { Err(value.expected(format!("a number up to {most}{limit}"))) }
    };
    let experts = count("experts", "256", MOST_EXPERTS, "")?;
    let (mut groups, mut groups_per_token) = (1, 1);
    if table.get("groups").or(table.get("groups_per_token")).is_some() {
        groups = count("groups", "8", MOST_GROUPS, "")?;
        groups_per_token = count("groups_per_token", "4", groups, ", the count of `groups`")?;
    }
    for (parts, what) in [(groups, "`groups`"), (ranks.into(), "ranks on the line's axes")] {
        if !experts.is_multiple_of(parts) {
            return Err(value.error(format!("the {parts} {what} do not divide the {experts} experts; change either")));
        }
    }
    let open = experts / groups * groups_per_token;
    let per_token = count("per_token", "8", open, ", the experts that a token can choose among")?;
    Ok(Router { experts, per_token, groups, groups_per_token })
}

fn overlap(line: &Table<'_>) -> Result<Option<Overlap>, InputError> {
    let hidden = |value: Value<'_>| match value.boolean() {
        Ok(hides) => Ok(hides.then_some(1.0)),
        Err(_) => share(value, 1.0, "true, false, or the share that can hide, from 0 to 1").map(Some),
    };
    let Some(share) = line.read("overlap", hidden)?.flatten() else {
        return line.forbid(&["window"], "a line without `overlap`").map(|()| None);
    };
    Ok(Some(Overlap { share, window: line.read("window", Value::parse)? }))
}

fn traffic(source: &Source, line: &Table<'_>, step: &Step) -> Result<Traffic, InputError> {
    line.forbid(if line.get("axis").is_some() { &["axes"] } else { &[] }, "a line with `axis`")?;
    let named = line.get("axes").map_or_else(|| line.require("axis", "\"tp\""), Ok)?;
    let own = named_axes(named, &Vec::from_iter(step.all_axes().cloned()))?;
    let covered = step.fold.iter().flat_map(|fold| &fold.over).find(|axis| own.contains(axis));
    if let Some((&covered, &folded)) = covered.zip(own.iter().find(|&&axis| axis >= step.axes.len())) {
        let [folded, covered] = [folded, covered].map(|axis| &step.axis(axis).name);
        return Err(
            named.error(format!("axis {folded:?} is folded over {covered:?}, so a group cannot span both; list one"))
        );
    }
    let (mut pattern, size) = match line.get("matrix") {
        Some(path) => {
            line.forbid(&["size", "router"], "a line with a matrix, which gives the sizes")?;
            if line.read("kind", pattern)?.is_some_and(|kind| kind != Pattern::Collective(Kind::AllToAll)) {
                return Err(path.error("a matrix is an all-to-all; change or remove `kind`"));
            }
            let matrix = matrix::read(&Source::read(Path::new(&source.name).with_file_name("").join(&*path.text()?))?)?;
            let (rows, ranks, size) = (matrix.ranks(), step.group_size(&own), matrix.hot_rank().bytes);
            if rows != ranks as usize {
                return Err(
                    path.error(format!("the matrix has {rows} rows, but a group has {ranks} ranks; make them agree"))
                );
            }
            (Pattern::Matrix(Arc::new(matrix)), size)
        }
        None => (pattern(line.require("kind", "\"all-reduce\"")?)?, line.require("size", "\"128 MiB\"")?.parse()?),
    };
    if pattern != Pattern::Collective(Kind::AllToAll) {
        line.forbid(&["router"], "a line that is no all-to-all")?;
    } else if let Some(value) = line.get("router") {
        pattern = Pattern::Routed(router(value, step.group_size(&own))?);
    }
    Ok(Traffic {
        name: line.read("name", Value::text)?.unwrap_or_default().into_owned(),
        axes: own,
        pattern,
        size,
        count: line.read("count", |count| count.number(1))?.unwrap_or(1),
        overlap: overlap(line)?,
        outside_pipeline: line.read("outside_pipeline", Value::boolean)?.unwrap_or(false),
    })
}

fn pattern(kind: Value<'_>) -> Result<Pattern, InputError> {
    let kinds: Vec<_> = Kind::ALL.iter().map(|&kind| (!kind.is_custom()).then_some(kind)).collect();
    let chosen =
        kind.parse_with(|name| names::choose("kind", name, &kinds, |kind| kind.map_or("shift", Kind::name)))?;
    Ok(chosen.map_or(Pattern::Shift, Pattern::Collective))
}

/// Writes a step that has no matrix.
pub fn write(step: &Step, out: &mut dyn Write) -> io::Result<()> {
    let quoted = |text: String| toml::Value::String(text);
    writeln!(out, "# The first axis varies fastest over the NPUs.\naxes = {}", quoted(axes::spelled(&step.axes)))?;
    if let Some(Fold { over, axes }) = &step.fold {
        writeln!(out, "fold = {{ over = {}, into = {} }}", quoted(step.names(over)), quoted(axes::spelled(axes)))?;
    }
    if let Some(compute) = step.compute {
        writeln!(out, "compute = {}", quoted(compute.exact()))?;
    }
    if step.bubble > 0.0 {
        writeln!(out, "bubble = {}", step.bubble)?;
    }
    if !step.relay {
        writeln!(out, "relay = false")?;
    }
    for Traffic { name, axes, pattern, size, count, overlap, outside_pipeline } in &step.traffic {
        let is_exact = size.to_string().parse::<Bytes>().is_ok_and(|shown| shown == *size);
        let size = if is_exact { format!("\"{size}\"") } else { size.0.to_string() };
        writeln!(out, "\n[[traffic]]\nname = {}\naxis = {}", quoted(name.clone()), quoted(step.names(axes)))?;
        writeln!(out, "kind = \"{}\"\nsize = {size}\ncount = {count}", pattern.name())?;
        if let Pattern::Routed(Router { experts, per_token, groups, groups_per_token }) = pattern {
            let limit = (*groups > 1).then(|| format!(", groups = {groups}, groups_per_token = {groups_per_token}"));
            writeln!(out, "router = {{ experts = {experts}, per_token = {per_token}{} }}", limit.unwrap_or_default())?;
        }
        if let Some(Overlap { share, window }) = overlap {
            writeln!(out, "overlap = {}", if *share == 1.0 { "true".to_owned() } else { share.to_string() })?;
            window.iter().try_for_each(|window| writeln!(out, "window = {}", quoted(window.exact())))?;
        }
        if *outside_pipeline {
            writeln!(out, "outside_pipeline = true")?;
        }
    }
    Ok(())
}
