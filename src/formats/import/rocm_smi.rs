//! The output of `rocm-smi --showtopo`.
//!
//! An MI250 reports one hop of XGMI between any two dies, so only the lowest weight marks a direct link.

use super::gpu::{Links, Server, ServerHints};
use super::square::{self, Line, Pair, Square};
use crate::formats::text::{InputError, Source};
use itertools::Itertools;

const DEVICES: &[&str] = &["GPU"];

/// Of an MI250: the links between its two dies.
const WITHIN_PACKAGE: u32 = 4;
/// Of an MI300A: the links to each of its three peers.
const BETWEEN_APUS: u32 = 2;

pub fn recognises(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    text.contains("between two gpus") || text.contains("rocm system management interface")
}

/// The headers of the tables whose title has this word. Other options of rocm-smi print such titles over no table.
fn headers(lines: &[Line], word: &str) -> impl Iterator<Item = usize> {
    let is_header = |line: &Line| !line.devices(DEVICES).is_empty();
    let is_title =
        |line: &Line| line.words.iter().any(|it| it.starts_with("==")) || line.words.contains(&"GPUS".into());
    let titles =
        lines.iter().positions(move |line| is_title(line) && line.words.iter().any(|it| it.trim_matches('=') == word));
    titles.filter_map(move |title| {
        // Complaints about single links may stand between the two.
        let below = lines[title + 1..].iter().take_while(|line| !is_title(line)).position(is_header)?;
        Some(title + 1 + below)
    })
}

pub fn read(source: &Source, hints: &ServerHints) -> Result<Server, InputError> {
    server(source, &square::lines(&source.text), hints, "rocm-smi --showtopo")
}

/// The server of the tables in `lines`, which the command `again` prints.
pub fn server(source: &Source, lines: &[Line], hints: &ServerHints, again: &str) -> Result<Server, InputError> {
    let table = |title: &str| Square::find(source, lines, headers(lines, title), (DEVICES, again));
    let types = table("TYPE")?
        .ok_or_else(|| source.error(format!("has no table of link types; save the whole output of `{again}`")))?;
    let refuse = |cause: String| source.error_at(types.header.clone(), cause);
    let gpu = square::model(hints, "AMD", None).map_err(refuse)?;
    let numbers = |title, read: fn(&str) -> Option<u32>| match table(title)? {
        Some(table) if table.size() != types.size() => {
            Err(source.error_at(table.header, format!("the tables differ in size; run `{again}` again")))
        }
        table => table.map(|table| table.pairs(source, "a number", read)).transpose(),
    };
    let stated = types.pairs(source, "XGMI or PCIE", |cell| match cell {
        "XGMI" => Some(Some(true)),
        "PCIE" => Some(Some(false)),
        "XXXX" | "N/A" => Some(None),
        _ => None,
    })?;
    let whole = |cell: &str| cell.parse().ok();
    let (weights, mut notes) = (numbers("WEIGHT", whole), Vec::new());
    let is_xgmi = settle(&stated, weights.as_ref().ok().and_then(Option::as_deref), &mut notes).map_err(|pair| {
        let cause = "the tool could not read this link (XXXX or N/A), and no weight tells its type; write XGMI or PCIE in \
                     both of its cells, or give RCCL's topology XML";
        types.error(source, pair, cause)
    })?;
    let (weights, hops) = (weights?, numbers("HOPS", whole)?);
    // `--shownodesbw` adds the least and the most MB/s of each pair.
    let speeds = numbers("BANDWIDTH", |cell| cell.replace("N/A", "0").rsplit('-').next()?.parse().ok())?;
    // Some drivers report 0 for every pair.
    let speeds = speeds.filter(|pairs| pairs.iter().any(|pair| pair.2 > 0));

    let figure = |table: &Option<Vec<Pair<u32>>>, pair: usize| table.as_ref().map(|table| table[pair].2);
    let linked =
        || (0..is_xgmi.len()).filter(|&pair| is_xgmi[pair].2 && figure(&hops, pair).is_none_or(|hops| hops == 1));
    let (least, has_dies) = (linked().map(|pair| figure(&weights, pair)).min().flatten(), gpu.is_die());
    let direct =
        linked().filter(|&pair| figure(&weights, pair) == least && figure(&speeds, pair) != Some(0)).map(|pair| {
            let (a, b, _) = is_xgmi[pair];
            let usual = match gpu.name {
                "mi300a" => BETWEEN_APUS,
                _ if has_dies && a / 2 == b / 2 => WITHIN_PACKAGE,
                _ => 1,
            };
            let counted = figure(&speeds, pair)
                .filter(|_| gpu.arch == "gfx90a")
                .map(|megabytes| (f64::from(megabytes) * 1e6 / gpu.speed()).round() as u32);
            (a, b, counted.unwrap_or(usual).max(1))
        });
    let links = Links { direct: direct.collect(), switched: Vec::new() };
    if let Some((over, used)) = links.counts(types.size()).into_iter().find_position(|&used| used > gpu.links) {
        let cause = format!("GPU{over} would have {used} xGMI links, but --gpu {} has {}", gpu.name, gpu.links);
        return Err(refuse(format!("{cause}; check --gpu, and keep the weights, which tell the direct links")));
    }
    if has_dies && speeds.is_none() {
        notes.push(format!("assuming {WITHIN_PACKAGE} links within a package and one elsewhere; add the output of `rocm-smi --shownodesbw` to count them"));
    }
    let numa = |device: usize| {
        // Older versions write `GPU 0` for `GPU[0]`.
        let is_own = |line: &&Line| {
            let name: String =
                line.words.iter().take_while(|word| !word.starts_with('(')).map(String::as_str).collect();
            name.replace(['[', ']', ':'], "").ends_with(&format!("GPU{device}")) && line.words.contains(&"NODE:".into())
        };
        lines.iter().find(is_own).and_then(|line| line.words.last()?.parse().ok()).unwrap_or(0)
    };
    let (cpus, switches) = (Vec::from_iter((0..types.size()).map(numa)), Vec::from_iter(0..types.size()));
    Ok(types.server((gpu, links), [&cpus, &switches], hints, notes))
}

/// Whether each pair is joined by xGMI. One of no `stated` type has that of the pairs with its weight, or is the error.
fn settle(
    stated: &[Pair<Option<bool>>],
    weights: Option<&[Pair<u32>]>,
    notes: &mut Vec<String>,
) -> Result<Vec<Pair<bool>>, (usize, usize)> {
    let weights = weights.unwrap_or_default();
    let types =
        stated.iter().zip(weights).filter_map(|(pair, weight)| Some((weight.2, pair.2?))).unique().into_group_map();
    let settle = |(pair, &(a, b, is_xgmi)): (usize, &Pair<Option<bool>>)| {
        let alike = weights.get(pair).and_then(|weight| types.get(&weight.2)?.iter().copied().exactly_one().ok());
        Ok((a, b, is_xgmi.or(alike).ok_or((a, b))?))
    };
    notes.extend(stated.iter().find(|pair| pair.2.is_none()).map(|(a, b, _)| {
        format!("the tool could not read some links (XXXX or N/A), as from GPU{a} to GPU{b}; each gets the type of its weight")
    }));
    stated.iter().enumerate().map(settle).collect()
}
