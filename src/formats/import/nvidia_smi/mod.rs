//! The matrix of `nvidia-smi topo -m`. It names neither the GPU nor a switch, so both are inferred from link counts.

mod lines;
mod matrix;

pub use matrix::recognises;

use super::gpu::{Gpu, Kind, Links, Nvlink, Part, Pcie, Reach, Server, ServerHints, assumed_links};
use crate::formats::text::{InputError, Source};
use lines::{Cell, PATHS};
use matrix::Matrix;
use petgraph::unionfind::UnionFind;

pub fn read(source: &Source, hints: &ServerHints) -> Result<Server, InputError> {
    server(&matrix::parse(source)?, hints).map_err(|message| source.error(message))
}

fn server(matrix: &Matrix, hints: &ServerHints) -> Result<Server, String> {
    let mut notes = Vec::new();
    if hints.nvlink.is_some() && matrix.shows_links == Some(true) {
        return Err("the matrix shows the NVLinks; remove --nvlink, which is for files without them".into());
    }
    let gpus = matrix.gpus;
    if (0..gpus).any(|gpu| matrix.names[gpu] != format!("GPU{gpu}")) {
        notes.push(format!("{} become NPUs 0 to {}", matrix.names[..gpus].join(", "), gpus - 1));
    }
    let islands = islands(matrix);
    let gpu = match hints.gpu {
        None if !islands.is_empty() => Some(infer(matrix, &islands, &mut notes)?),
        given => given,
    };
    let links = match gpu {
        Some(gpu) if !islands.is_empty() => wire(matrix, &islands, gpu)?,
        _ => unseen_links(matrix, hints, &mut notes)?,
    };
    let pcie = hints.pcie.or(gpu.map(|gpu| Pcie(gpu.pcie)));
    if pcie.is_none() && gpus > 1 && !hints.nvlink_only {
        return Err(format!(
            "the {gpus} GPUs meet only over PCIe, and the matrix does not give its speed; name the GPU, such as \
             --gpu rtx4090, or the generation, such as --pcie 4"
        ));
    }
    let speed = pcie.unwrap_or(Pcie::USUAL).speed(16);
    let guess =
        || format!("assuming PCIe {} x16, {} GB/s each way; --pcie sets the generation", Pcie::USUAL.0, speed / 1e9);
    let mut pcie_notes = Vec::from_iter(pcie.is_none().then(guess));
    let tree = tree(matrix, speed, &mut pcie_notes);
    let first = tree.len() - matrix.names.len();
    Ok(Server {
        span: matrix.header.clone(),
        names: matrix.names[..gpus].to_vec(),
        tree,
        devices: (first..).zip(&matrix.devices).filter_map(|(part, name)| Some((part, name.clone()?))).collect(),
        links,
        link_speed: gpu.map_or(0.0, Gpu::speed),
        gpu,
        peer_to_peer: gpu.is_none_or(|gpu| gpu.p2p),
        nvlink_only: hints.nvlink_only,
        notes,
        pcie_notes,
    })
}

/// The links of a matrix without an `NV` cell, which may have none or hide them.
fn unseen_links(matrix: &Matrix, hints: &ServerHints, notes: &mut Vec<String>) -> Result<Links, String> {
    let doubt = match matrix.shows_links {
        Some(_) => "this looks like the output of `nvidia-smi topo -mp`, which hides NVLink",
        None => "neither a cell nor a legend names NVLink, so this may be `nvidia-smi topo -mp`, which hides it",
    };
    match (hints.gpu, hints.nvlink) {
        (_, Some(Nvlink::None)) => {}
        (Some(gpu), wiring @ Some(_)) => return assumed_links(matrix.gpus, gpu, wiring, notes),
        (None, Some(_)) => return Err("--nvlink needs the speed of the links; name the GPU, such as --gpu h100".into()),
        (gpu, None) if matrix.gpus == 1 || gpu.is_some_and(|gpu| !gpu.has_nvlink()) => {}
        // Only a model for a switched board is never sold without its links.
        (Some(gpu), None) if gpu.reach == Reach::Switch => {
            let card = format!("{}-pcie", gpu.name);
            let card = card.parse::<Gpu>().map_or(String::new(), |_| format!("; PCIe cards are --gpu {card}"));
            let name = gpu.name;
            if matrix.shows_links != Some(true) {
                return Err(format!(
                    "{doubt}, while --gpu {name} has it; give the whole output of `nvidia-smi topo -m`, or the wiring, \
                     such as --nvlink switch or --nvlink none{card}"
                ));
            }
            notes.push(format!("none of the {} NVLinks of --gpu {name} is up, on any GPU{card}", gpu.links));
        }
        _ if matrix.shows_links == Some(false) => {
            notes.push(format!("{doubt}; assuming no bridges, which `nvidia-smi topo -m` would show"));
        }
        _ => {}
    }
    Ok(Links::default())
}

fn count(matrix: &Matrix, a: usize, b: usize) -> u32 {
    if let Cell::Links(count) = matrix.cells[a][b] { count } else { 0 }
}

/// The sets of two or more GPUs that NVLink joins.
fn islands(matrix: &Matrix) -> Vec<Vec<usize>> {
    let mut islands = groups(matrix, matrix.gpus, |cell| matches!(cell, Cell::Links(_)));
    islands.retain(|island| island.len() > 1);
    islands
}

/// The first `size` devices, grouped by the cells that join them.
fn groups(matrix: &Matrix, size: usize, joins: impl Fn(Cell) -> bool) -> Vec<Vec<usize>> {
    let mut sets = UnionFind::new(size);
    for (a, b) in (0..size).flat_map(|a| (0..a).map(move |b| (a, b))).filter(|&(a, b)| joins(matrix.cells[a][b])) {
        sets.union(a, b);
    }
    let mut groups = vec![Vec::new(); size];
    (0..size).for_each(|device| groups[sets.find(device)].push(device));
    groups.retain(|group| !group.is_empty());
    groups.sort();
    groups
}

/// The links if the GPU is `gpu`: direct while it has enough of them, else through a switch.
fn wire(matrix: &Matrix, islands: &[Vec<usize>], gpu: Gpu) -> Result<Links, String> {
    let mut links = Links::default();
    let mut switch = 0;
    for island in islands {
        let row = |a| island.iter().map(move |&b| count(matrix, a, b));
        let pairs = || island.iter().flat_map(|&a| island.iter().filter(move |&&b| a < b).map(move |&b| (a, b)));
        let most = if gpu.has_nvlink() { gpu.links } else { 0 };
        let Some(&over) = island.iter().find(|&&a| row(a).sum::<u32>() > most) else {
            links.direct.extend(pairs().map(|(a, b)| (a, b, count(matrix, a, b))).filter(|link| link.2 > 0));
            continue;
        };
        // Through a switch, a pair shows the link count of the GPU that has fewer.
        let ports: Vec<_> = (0..matrix.gpus).map(|a| row(a).max().unwrap_or(0)).collect();
        let fits = |(a, b): (usize, usize)| count(matrix, a, b) == ports[a].min(ports[b]) && ports[a] <= most;
        if gpu.reach != Reach::Switch || !pairs().all(fits) {
            return Err(format!(
                "{} shows {} NVLinks, but --gpu {} has {most}, and no switch explains that; check --gpu",
                matrix.names[over],
                row(over).sum::<u32>(),
                gpu.name
            ));
        }
        links.switched.extend(island.iter().map(|&a| (a, switch, ports[a])));
        switch += 1;
    }
    Ok(links)
}

/// The GPU, if all models whose every link the matrix uses give the same fabric.
fn infer(matrix: &Matrix, islands: &[Vec<usize>], notes: &mut Vec<String>) -> Result<Gpu, String> {
    let paired = islands.iter().all(|island| island.len() == 2);
    let models = Gpu::all().iter().filter(|gpu| paired || gpu.reach != Reach::Bridge);
    let possible: Vec<_> = models.filter_map(|&gpu| Some((gpu, wire(matrix, islands, gpu).ok()?))).collect();
    let full = |(gpu, links): &&(Gpu, Links)| {
        let used = links.counts(matrix.gpus);
        islands.iter().flatten().all(|&a| used[a] == gpu.links)
    };
    let mut likely: Vec<_> = possible.iter().filter(full).collect();
    let exact = !likely.is_empty();
    if !exact {
        likely.extend(&possible);
    }
    let mut readings: Vec<(String, Vec<&str>)> = Vec::new();
    for (gpu, links) in &likely {
        let reading = describe(links, *gpu);
        match readings.iter_mut().find(|known| known.0 == reading) {
            Some(known) => known.1.push(gpu.name),
            None => readings.push((reading, vec![gpu.name])),
        }
    }
    match &readings[..] {
        [] => Err("no known GPU has as many NVLinks as the matrix shows; check it, or write the fabric as TOML".into()),
        [(reading, _)] if exact => {
            let name = likely[0].0.name;
            notes.push(format!("assuming --gpu {name}, which has just the links that the matrix shows: {reading}"));
            Ok(likely[0].0)
        }
        _ => {
            let choices: Vec<_> =
                readings.iter().map(|(reading, names)| format!("{} ({reading})", names.join(", "))).collect();
            Err(format!("the matrix does not tell which GPU this is; give --gpu with one of {}", choices.join(" or ")))
        }
    }
}

fn describe(links: &Links, gpu: Gpu) -> String {
    let (gigabytes, switch) = (gpu.speed() / 1e9, if gpu.reduces { "an NVSwitch that reduces" } else { "an NVSwitch" });
    match links.switched.iter().map(|link| link.2).max() {
        Some(count) => format!("{switch}, {count} links or {} GB/s per GPU in all", f64::from(count) * gigabytes),
        None => {
            let mut ends: Vec<_> = links.direct.iter().flat_map(|&(a, b, _)| [a, b]).collect();
            ends.sort_unstable();
            let form = if ends.is_sorted_by(|a, b| a < b) { "bridged pairs" } else { "direct links" };
            format!("{form}, {gigabytes} GB/s per link")
        }
    }
}

/// The PCIe tree: one level for each name of a path. An NVLink cell hides the path, so other cells must place its GPUs.
fn tree(matrix: &Matrix, speed: f64, notes: &mut Vec<String>) -> Vec<Part> {
    let size = matrix.names.len();
    let mut tree = vec![Part { kind: Kind::System, parent: None, speed }];
    let mut parents = vec![0; size];
    let mut strained = None;
    for (level, kind) in [Kind::Switch, Kind::Switch, Kind::HostBridge, Kind::Cpu].into_iter().enumerate().rev() {
        for group in groups(matrix, size, |cell| matches!(cell, Cell::Path(path) if path <= level)) {
            let mut pairs = group.iter().flat_map(|&a| group.iter().map(move |&b| (a, b)));
            let longer = pairs.find(|&(a, b)| matches!(matrix.cells[a][b], Cell::Path(path) if path > level));
            strained = longer.map(|pair| (pair, level)).or(strained);
            tree.push(Part { kind, parent: Some(parents[group[0]]), speed });
            group.iter().for_each(|&device| parents[device] = tree.len() - 1);
        }
    }
    if let Some(((a, b), level)) = strained {
        let (a, b) = (&matrix.names[a], &matrix.names[b]);
        notes.push(format!(
            "the PCIe paths form no tree; {a} to {b} is taken as {}, as other cells imply",
            PATHS[level]
        ));
    }
    let kind = |device| if device < matrix.gpus { Kind::Gpu(device) } else { Kind::Nic(None) };
    tree.extend((0..size).map(|device| Part { kind: kind(device), parent: Some(parents[device]), speed }));
    tree
}
