//! The step file.

use super::matrix;
use super::text::toml::{Document, Table, Value};
use super::text::{InputError, Preset, Source, presets};
use crate::model::collective::Kind;
use crate::model::step::{Axis, AxisError, AxisList, Overlap, Pattern, Step, Traffic, axes};
use crate::support::names;
use crate::support::units::Bytes;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

/// The steps in `collectives/`.
pub const PRESETS: &[Preset] = presets!("collectives": "llama3-70b", "llama3-405b", "deepseek-v3");

const KEYS: &[&str] = &["axes", "compute", "relay", "traffic"];
const TRAFFIC_KEYS: &[&str] = &["name", "axis", "axes", "kind", "size", "matrix", "count", "overlap"];

/// `resolve` gives the file's axes their sizes on the fabric.
pub fn read(
    source: &Source,
    resolve: impl FnOnce(&AxisList) -> Result<Vec<Axis>, AxisError>,
) -> Result<Step, InputError> {
    let document = Document::parse(source)?;
    let table = document.root(KEYS)?;
    let given = table.require("axes", "\"tp=8,dp=-1\"")?;
    let list: AxisList = list_of(given)?.join(",").parse().map_err(|error| given.error(error))?;
    let mut step = Step {
        axes: resolve(&list).map_err(|error| given.error(error))?,
        fold: None,
        traffic: Vec::new(),
        bubble: 0.0,
        compute: table.read("compute", Value::parse)?,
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

fn traffic(source: &Source, line: &Table<'_>, step: &Step) -> Result<Traffic, InputError> {
    line.forbid(if line.get("axis").is_some() { &["axes"] } else { &[] }, "a line with `axis`")?;
    let named = line.get("axes").map_or_else(|| line.require("axis", "\"tp\""), Ok)?;
    let mut own = Vec::new();
    for name in list_of(named)? {
        let axis = axes::find(&step.axes, &name).map_err(|error| named.error(error))?;
        if own.contains(&axis) {
            return Err(named.error(format!("axis {name:?} is listed twice; list it once")));
        }
        own.push(axis);
    }
    if own.is_empty() {
        return Err(named.expected("the name of an axis, or a list of names"));
    }
    let (pattern, size) = match line.get("matrix") {
        Some(path) => {
            line.forbid(&["size"], "a line with a matrix, which gives the sizes")?;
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
    Ok(Traffic {
        name: line.read("name", Value::text)?.unwrap_or_default().into_owned(),
        axes: own,
        pattern,
        size,
        count: line.read("count", |count| count.number(1))?.unwrap_or(1),
        overlap: line.read("overlap", Value::boolean)?.unwrap_or(false).then_some(Overlap::WHOLE),
        outside_pipeline: false,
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
    if let Some(compute) = step.compute {
        writeln!(out, "compute = {}", quoted(compute.exact()))?;
    }
    if !step.relay {
        writeln!(out, "relay = false")?;
    }
    for Traffic { name, axes, pattern, size, count, overlap, .. } in &step.traffic {
        let is_exact = size.to_string().parse::<Bytes>().is_ok_and(|shown| shown == *size);
        let size = if is_exact { format!("\"{size}\"") } else { size.0.to_string() };
        writeln!(out, "\n[[traffic]]\nname = {}\naxis = {}", quoted(name.clone()), quoted(step.names(axes)))?;
        writeln!(out, "kind = \"{}\"\nsize = {size}\ncount = {count}", pattern.name())?;
        if overlap.is_some() {
            writeln!(out, "overlap = true")?;
        }
    }
    Ok(())
}
