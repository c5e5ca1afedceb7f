//! The topology XML of NCCL and RCCL: a full dump, or a cloud vendor's PCIe hints.

mod document;

pub use document::recognises;

use super::Hints;
use super::gpu::{GPUS, Gpu, Kind, Links, Part, Reach, Server, ServerHints, Wiring};
use crate::input::{InputError, Note, Source};
use crate::topology::Topology;
use document::Device;
use std::collections::BTreeMap;

pub fn read(source: &Source, hints: &Hints) -> Result<(Topology, Vec<Note>), InputError> {
    let devices = document::parse(source)?;
    let mut notes = Vec::new();
    let gpus = gpus(source, &devices, &mut notes)?;
    let topology = fabric(&devices, &gpus, &hints.server, &mut notes).map_err(|message| source.error(message))?;
    Ok((topology, notes.into_iter().map(|note| source.note_at(devices[0].span.clone(), note)).collect()))
}

/// The GPUs in the order of their NPU numbers.
fn gpus<'a>(source: &Source, devices: &'a [Device], notes: &mut Vec<String>) -> Result<Vec<&'a Device>, InputError> {
    let mut gpus: Vec<_> = devices.iter().filter(|device| matches!(device.kind, Kind::Gpu(_))).collect();
    if gpus.is_empty() {
        return Err(source.error("the file shows no GPU; write it with NCCL_TOPO_DUMP_FILE=topo.xml on the server"));
    }
    gpus.sort_by_key(|device| &device.bus);
    if let Some(pair) = gpus.windows(2).find(|pair| pair[0].bus == pair[1].bus) {
        let message = format!("two GPUs have the busid {:?}; keep one server to a file", pair[1].bus);
        return Err(source.error_at(pair[1].span.clone(), message));
    }
    let bare = gpus.iter().filter(|device| device.gpu.is_none()).count();
    if bare > 0 && bare < gpus.len() {
        notes.push(format!("GPUs without a <gpu> element ({bare}) were not in the dumped job and are left out"));
        gpus.retain(|device| device.gpu.is_some());
    }
    let number = |device: &Device| device.gpu.as_ref().and_then(|gpu| gpu.number);
    gpus.sort_by_key(|device| number(device));
    if (0..).zip(&gpus).any(|(npu, device)| number(device) != Some(npu)) {
        notes.push("the GPUs are numbered from 0 in the order of dev, or else of busid".into());
    }
    Ok(gpus)
}

fn fabric(
    devices: &[Device],
    gpus: &[&Device],
    hints: &ServerHints,
    notes: &mut Vec<String>,
) -> Result<Topology, String> {
    let dump = gpus[0].gpu.as_ref();
    let arch = dump.map_or("", |gpu| &gpu.arch);
    let stated = GPUS.iter().copied().find(|gpu| gpu.arch == arch);
    let gpu = hints.gpu.or(stated);
    if let Some((given, stated)) = hints.gpu.zip(stated).filter(|(given, stated)| given.arch != stated.arch) {
        notes.push(format!("the file's GPUs are like the {}, but --gpu {} is used", stated.name, given.name));
    }
    let mut links = stated_links(gpus, notes);
    if !links.is_empty() && hints.nvlink.is_some() {
        return Err("the file shows the GPUs' links; remove --nvlink, which is for files without them".into());
    }
    if hints.nvlink != Some(Wiring::None) && (dump.is_none() || hints.nvlink.is_some()) {
        let gpu = gpu.ok_or_else(|| {
            format!(
                "the file has no NVLink data, like the PCIe hints that cloud vendors ship; name its {} GPUs, such as \
                 --gpu a100, or give --nvlink none if they have only PCIe",
                gpus.len()
            )
        })?;
        links = assumed_links(gpus.len(), gpu, hints.nvlink, notes)?;
    }
    let mut link_speed = 0.0;
    if !links.is_empty() {
        let gpu = gpu.filter(|gpu| gpu.links > 0);
        let gpu = gpu.ok_or("the GPUs are linked, but at no known speed; name a model with such links in --gpu")?;
        link_speed = gpu.speed;
        notes.push(format!(
            "assuming {} GB/s per link each way, as on the {}; --gpu sets the model",
            gpu.speed / 1e9,
            gpu.name
        ));
    }
    let needs_pcie = !hints.nvlink_only && !links.join_all(gpus.len());
    let slot = hints.pcie.or(gpus.iter().filter_map(|device| device.pcie).max()).or(gpu.map(|gpu| gpu.pcie));
    if slot.is_none() && needs_pcie {
        return Err("the file gives no PCIe speed; name the generation, such as --pcie 4".into());
    }
    let slot = slot.map_or(0.0, |pcie| pcie.speed(16));
    let tree = tree(devices, gpus, hints, slot, notes);
    Server { gpus: gpus.len(), tree, links, link_speed }.build(hints.nvlink_only, notes)
}

/// The PCIe tree. `slot` stands in for speeds that the file does not give.
fn tree(devices: &[Device], gpus: &[&Device], hints: &ServerHints, slot: f64, notes: &mut Vec<String>) -> Vec<Part> {
    let (mut virtual_bridges, mut unknown) = (0, 0);
    let part = |device: &Device| {
        let kind = match device.kind {
            Kind::Gpu(_) => gpus.iter().position(|gpu| gpu.bus == device.bus).map_or(Kind::Switch, Kind::Gpu),
            kind => kind,
        };
        let is_virtual = kind == Kind::Switch && device.lanes == 1 && device.pcie.is_some_and(|pcie| pcie.0 == 1);
        virtual_bridges += usize::from(is_virtual);
        let pcie = hints.pcie.or(device.pcie);
        unknown += usize::from(pcie.is_none() && matches!(kind, Kind::Gpu(_) | Kind::Switch));
        let stated = pcie.map_or(slot * f64::from(device.lanes) / 16.0, |pcie| pcie.speed(device.lanes));
        Part { kind, parent: device.parent, speed: if is_virtual { slot } else { stated } }
    };
    let tree = devices.iter().map(part).collect();
    let slot = slot / 1e9;
    if virtual_bridges > 0 && !hints.nvlink_only {
        notes.push(format!("bridges that claim 2.5 GT/s x1 ({virtual_bridges}) are taken as virtual, at {slot} GB/s"));
    }
    if unknown > 0 && !hints.nvlink_only {
        notes.push(format!(
            "devices without a link_speed ({unknown}) get {slot} GB/s at x16; --pcie sets the generation"
        ));
    }
    tree
}

fn stated_links(gpus: &[&Device], notes: &mut Vec<String>) -> Links {
    let mut direct = BTreeMap::new();
    let mut switched = BTreeMap::new();
    let (mut own, mut outside) = (0, 0);
    for (a, device) in gpus.iter().enumerate() {
        for peer in device.gpu.iter().flat_map(|gpu| &gpu.peers).filter(|peer| peer.count > 0) {
            match gpus.iter().position(|gpu| gpu.bus == peer.target) {
                Some(b) if a == b => own += 1,
                Some(b) => direct.entry((a.min(b), a.max(b))).or_insert([0, 0])[usize::from(a < b)] += peer.count,
                // NCCL writes this target for a switch that a virtual machine hides.
                None if peer.to_switch || peer.target == "fffffff:ff:ff.0" => {
                    *switched.entry(&peer.target).or_insert_with(BTreeMap::new).entry(a).or_insert(0) += peer.count;
                }
                None => outside += 1,
            }
        }
    }
    if own > 0 {
        notes.push(format!(
            "links that target their own GPU ({own}) are left out; --nvlink pairs describes bridged GPUs"
        ));
    }
    if outside > 0 {
        notes.push(format!("links to a CPU or to a GPU outside the file ({outside}) are left out"));
    }
    if let Some(((a, b), _)) = direct.iter().find(|(_, [there, back])| there != back) {
        notes.push(format!("GPUs {a} and {b} disagree on the links between them; such pairs get the lower count"));
    }
    let ports = switched.into_values().enumerate();
    Links {
        direct: direct
            .into_iter()
            .map(|((a, b), [there, back])| (a, b, there.min(back)))
            .filter(|link| link.2 > 0)
            .collect(),
        switched: ports
            .flat_map(|(switch, ports)| ports.into_iter().map(move |(a, count)| (a, switch, count)))
            .collect(),
    }
}

/// The links of the usual board with `count` of `gpu`, or of the wiring that the user names.
fn assumed_links(count: usize, gpu: Gpu, wiring: Option<Wiring>, notes: &mut Vec<String>) -> Result<Links, String> {
    let usual = match (gpu.reach, count) {
        (Reach::Alone | Reach::Bridge, _) | (_, 1) => Some(Wiring::None),
        (Reach::Switch | Reach::Mesh, 8) if gpu.links <= 6 => Some(Wiring::CubeMesh),
        (Reach::Switch, 8 | 16) => Some(Wiring::Switch),
        (Reach::Switch, 4) => Some(Wiring::Mesh),
        (Reach::Xgmi, _) if count == gpu.links as usize + 1 => Some(Wiring::Mesh),
        _ => None,
    };
    let choices = "--nvlink switch, mesh, cube-mesh, pairs or none";
    let chosen =
        wiring.or(usual).ok_or_else(|| format!("{count} x {} have no usual board; give {choices}", gpu.name))?;
    let pairs = (0..count).flat_map(|b| (0..b).map(move |a| (a, b)));
    let mut links = Links::default();
    match chosen {
        Wiring::None => {}
        Wiring::Switch if gpu.reach == Reach::Switch => links.switched.extend((0..count).map(|a| (a, 0, gpu.links))),
        Wiring::Pairs if gpu.links > 0 && count.is_multiple_of(2) => {
            links.direct.extend((0..count).step_by(2).map(|a| (a, a + 1, gpu.links)));
        }
        Wiring::Mesh if count <= gpu.links as usize + 1 => {
            links.direct.extend(pairs.map(|(a, b)| (a, b, gpu.links / (count as u32 - 1))));
        }
        Wiring::CubeMesh if count == 8 && gpu.links >= 4 => {
            // Two full quads, joined GPU by GPU. With six links, one ring through all eight is doubled.
            const DOUBLED: [(usize, usize); 8] = [(0, 3), (2, 3), (1, 2), (1, 5), (5, 6), (6, 7), (4, 7), (0, 4)];
            let width = |pair| 1 + u32::from(gpu.links >= 6 && DOUBLED.contains(&pair));
            links
                .direct
                .extend(pairs.filter(|(a, b)| a / 4 == b / 4 || a + 4 == *b).map(|(a, b)| (a, b, width((a, b)))));
        }
        _ => {
            return Err(format!(
                "{count} x {} cannot be wired as {}; check --gpu and --nvlink",
                gpu.name,
                chosen.name()
            ));
        }
    }
    if wiring.is_none() {
        notes.push(format!(
            "the file has no NVLink data; assuming --nvlink {}, the usual wiring of {count} x {}; `nvidia-smi topo -m` \
             shows the real one",
            chosen.name(),
            gpu.name
        ));
    }
    Ok(links)
}
