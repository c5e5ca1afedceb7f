//! The output of `rocm-smi --showtopo`.
//!
//! An MI250 reports one hop of XGMI between any two dies, so only the lowest weight marks a direct link.

use super::gpu::{Links, Server, ServerHints};
use super::square::{self, Line, Square};
use crate::formats::text::{InputError, Source};

const AGAIN: &str = "rocm-smi --showtopo";

/// Of an MI250: the links between its two dies.
const WITHIN_PACKAGE: u32 = 4;
/// Of an MI300A: the links to each of its three peers.
const BETWEEN_APUS: u32 = 2;

pub fn recognises(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    text.contains("between two gpus") || text.contains("rocm system management interface")
}

pub fn read(source: &Source, hints: &ServerHints) -> Result<Server, InputError> {
    let lines = square::lines(&source.text);
    let table = |title: &str| {
        let has = |line: &Line, word: &str| line.words.iter().any(|it| it.trim_matches('=') == word);
        let start = lines.iter().position(|line| has(line, title) && line.words[0].starts_with(['=', '*']));
        start.map_or(Ok(None), |start| Square::find(source, &lines[start + 1..], &["GPU"], AGAIN))
    };
    let types = table("TYPE")?
        .ok_or_else(|| source.error(format!("has no table of link types; save the whole output of `{AGAIN}`")))?;
    let refuse = |cause: String| source.error_at(types.header.clone(), cause);
    let gpu = square::model(hints, "AMD", None).map_err(refuse)?;
    let numbers = |title, read: fn(&str) -> Option<u32>| match table(title)? {
        Some(table) if table.size() != types.size() => {
            Err(source.error_at(table.header, format!("the tables differ in size; run `{AGAIN}` again")))
        }
        table => table.map(|table| table.pairs(source, "a number", read)).transpose(),
    };
    let whole = |cell: &str| cell.parse().ok();
    let (weights, hops) = (numbers("WEIGHT", whole)?, numbers("HOPS", whole)?);
    // `--shownodesbw` adds the least and the most MB/s of each pair.
    let speeds = numbers("BANDWIDTH", |cell| cell.rsplit('-').next()?.parse().ok())?;
    let is_xgmi = types.pairs(source, "XGMI or PCIE", |cell| {
        [("XGMI", true), ("PCIE", false)].iter().find(|it| it.0 == cell).map(|it| it.1)
    })?;

    let figure = |table: &Option<Vec<(usize, usize, u32)>>, pair: usize| table.as_ref().map(|table| table[pair].2);
    let linked =
        || (0..is_xgmi.len()).filter(|&pair| is_xgmi[pair].2 && figure(&hops, pair).is_none_or(|hops| hops == 1));
    let (least, has_dies) =
        (linked().map(|pair| figure(&weights, pair)).min().flatten(), gpu.name.starts_with("mi250"));
    let direct =
        linked().filter(|&pair| figure(&weights, pair) == least && figure(&speeds, pair) != Some(0)).map(|pair| {
            let (a, b, _) = is_xgmi[pair];
            let usual = match gpu.name {
                "mi300a" => BETWEEN_APUS,
                _ if has_dies && a / 2 == b / 2 => WITHIN_PACKAGE,
                _ => 1,
            };
            let counted = figure(&speeds, pair)
                .filter(|_| has_dies)
                .map(|megabytes| (f64::from(megabytes) * 1e6 / gpu.speed()).round() as u32);
            (a, b, counted.unwrap_or(usual).max(1))
        });
    let links = Links { direct: direct.collect(), switched: Vec::new() };
    let used =
        |device| links.direct.iter().filter(|link| [link.0, link.1].contains(&device)).map(|link| link.2).sum::<u32>();
    if let Some(over) = (0..types.size()).find(|&device| used(device) > gpu.links) {
        let cause = format!("GPU{over} would have {} xGMI links, but --gpu {} has {}", used(over), gpu.name, gpu.links);
        return Err(refuse(format!("{cause}; check --gpu, and keep the weights, which tell the direct links")));
    }
    let mut notes = Vec::from_iter(
        (!links.is_empty()).then(|| format!("xGMI is taken as direct links, {} GB/s per link", gpu.speed() / 1e9)),
    );
    if has_dies && speeds.is_none() {
        notes.push(format!("assuming {WITHIN_PACKAGE} links within a package and one elsewhere; add the output of `rocm-smi --shownodesbw` to count them"));
    }
    let numa = |device: usize| {
        let is_own = |line: &&Line| {
            line.words[0].trim_end_matches(':') == format!("GPU[{device}]")
                && line.words.iter().any(|word| word == "NODE:")
        };
        lines.iter().find(is_own).and_then(|line| line.words.last()?.parse().ok()).unwrap_or(0)
    };
    let (cpus, switches) = (Vec::from_iter((0..types.size()).map(numa)), Vec::from_iter(0..types.size()));
    Ok(types.server((gpu, links), [&cpus, &switches], hints, notes))
}
