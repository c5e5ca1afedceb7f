//! The matrix of Ascend's `npu-smi info -t topo`.

use super::gpu::{Links, Server, ServerHints};
use super::square::{self, Line, Square};
use crate::formats::text::{InputError, Source};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;

const AGAIN: &str = "npu-smi info -t topo";
const DEVICES: &[&str] = &["NPU", "PHY-ID"];

/// SIO joins the two dies of a package at 224 GB/s, which is so many HCCS links.
const SIO_LINKS: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Path {
    Hccs,
    HccsSwitch,
    Sio,
    /// PCIe: under one switch, under one CPU, or across CPUs.
    Beside,
    Near,
    Far,
    /// `NA`, which is taken as the longest.
    Unknown,
}

/// The lines that head a matrix. Other tables name the NPUs too, but have no diagonal.
fn headers(lines: &[Line]) -> impl Iterator<Item = usize> {
    let has_diagonal = |line: &Line| line.words.iter().any(|word| word == "X");
    lines.windows(2).positions(move |pair| !pair[0].devices(DEVICES).is_empty() && has_diagonal(&pair[1]))
}

pub fn recognises(text: &str) -> bool {
    headers(&square::lines(text)).next().is_some()
}

pub fn read(source: &Source, hints: &ServerHints) -> Result<Server, InputError> {
    let lines = square::lines(&source.text);
    let table = Square::find(source, &lines, headers(&lines), (DEVICES, AGAIN))?;
    let table = table.ok_or_else(|| source.error(format!("has no matrix; save the whole output of `{AGAIN}`")))?;
    let refuse = |cause: String| source.error_at(table.header.clone(), cause);
    let gpu = square::model(hints, "Huawei", Some("ascend-910b")).map_err(refuse)?;
    // The list of CPUs may be glued to the last cell.
    let is_cpus = |c: char| c.is_ascii_digit() || c == '-';
    let wanted = "a path such as HCCS, HCCS_SW, SIO, PIX or SYS";
    let pairs = table.pairs(source, wanted, |cell| match cell.trim_end_matches(is_cpus) {
        "HCCS" => Some(Path::Hccs),
        "HCCS_SW" => Some(Path::HccsSwitch),
        "SIO" => Some(Path::Sio),
        "PIX" | "PXB" => Some(Path::Beside),
        "PHB" => Some(Path::Near),
        "SYS" => Some(Path::Far),
        "NA" => Some(Path::Unknown),
        _ => None,
    })?;
    let joined_by = |paths: &[Path]| {
        let mut sets = UnionFind::new(table.size());
        pairs.iter().filter(|pair| paths.contains(&pair.2)).for_each(|pair| _ = sets.union(pair.0, pair.1));
        sets.into_labeling()
    };
    let direct = pairs.iter().filter_map(|&(a, b, path)| match path {
        Path::Hccs => Some((a, b, 1)),
        Path::Sio => Some((a, b, SIO_LINKS)),
        _ => None,
    });
    let (mut links, domains, mut switches) =
        (Links { direct: direct.collect(), switched: Vec::new() }, joined_by(&[Path::HccsSwitch]), Vec::new());
    for (npu, &domain) in domains.iter().enumerate() {
        let peers = pairs.iter().filter(|pair| pair.2 == Path::Hccs && [pair.0, pair.1].contains(&npu)).count();
        if peers > gpu.links as usize {
            let cause = format!("NPU {npu} shows HCCS to {peers} others, but has {} links", gpu.links);
            return Err(refuse(format!("{cause}; if a switch joins them, write HCCS_SW in those cells")));
        }
        if domains.iter().filter(|&&other| other == domain).count() > 1 {
            switches.extend((!switches.contains(&domain)).then_some(domain));
            links.switched.push((npu, switches.iter().take_while(|&&other| other != domain).count(), gpu.links));
        }
    }
    let [link, switch, sio] = [1, gpu.links, SIO_LINKS].map(|count| f64::from(count) * gpu.speed() / 1e9);
    let note = format!("assuming the speeds of the 910B and the A3: HCCS {link} GB/s, HCCS_SW {switch} and SIO {sio}");
    let unknown = pairs.iter().find(|pair| pair.2 == Path::Unknown).map(|(a, b, _)| {
        format!("npu-smi does not know some paths (NA), as from NPU {a} to {b}; assuming PCIe, and no HCCS")
    });
    let notes = [note].into_iter().chain(unknown).collect();
    let same_cpu = [Path::Beside, Path::Near];
    let cpus = joined_by(if pairs.iter().any(|pair| same_cpu.contains(&pair.2)) { &same_cpu } else { &[Path::Hccs] });
    Ok(table.server((gpu, links), [&cpus, &joined_by(&[Path::Beside])], hints, notes))
}
