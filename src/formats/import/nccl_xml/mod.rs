//! The topology XML of NCCL and RCCL: a full dump, or a cloud vendor's PCIe hints.

mod document;

pub use document::recognises;

use super::gpu::{Gpu, Kind, Links, Nvlink, Part, Pcie, Server, ServerHints, assumed_links, path_up};
use crate::formats::text::{InputError, Source};
use document::Device;
use std::collections::{BTreeMap, BTreeSet};

/// The PCI device ids of GeForce cards, which share their `sm` with models that have peer-to-peer.
const GEFORCE: [(&str, &str); 5] =
    [("0x2203", "rtx3090"), ("0x2204", "rtx3090"), ("0x2684", "rtx4090"), ("0x2685", "rtx4090"), ("0x2b85", "rtx5090")];

pub fn read(source: &Source, hints: &ServerHints) -> Result<Server, InputError> {
    let devices = document::parse(source)?;
    let mut notes = Vec::new();
    let gpus = gpus(source, &devices, &mut notes)?;
    server(&devices, &gpus, hints, notes).map_err(|message| source.error(message))
}

fn spans_hosts(gpus: &[&Device]) -> bool {
    gpus.iter().any(|gpu| gpu.host != gpus[0].host)
}

/// The GPUs in the order of their NPU numbers.
fn gpus<'a>(source: &Source, devices: &'a [Device], notes: &mut Vec<String>) -> Result<Vec<&'a Device>, InputError> {
    let mut gpus: Vec<_> = devices.iter().filter(|device| matches!(device.kind, Kind::Gpu(_))).collect();
    if gpus.is_empty() {
        return Err(source.error("the file shows no GPU; write it with NCCL_TOPO_DUMP_FILE=topo.xml on the server"));
    }
    gpus.sort_by_key(|device| (&device.host, &device.bus));
    if let Some(pair) = gpus.windows(2).find(|pair| (&pair[0].host, &pair[0].bus) == (&pair[1].host, &pair[1].bus)) {
        let message = format!("two GPUs of one host have the busid {:?}; keep one server to a file", pair[1].bus);
        return Err(source.error_at(pair[1].span.clone(), message));
    }
    let bare = gpus.iter().filter(|device| device.gpu.is_none()).count();
    if bare > 0 && bare < gpus.len() {
        notes.push(format!("GPUs without a <gpu> element ({bare}) were not in the dumped job and are left out"));
        gpus.retain(|device| device.gpu.is_some());
    }
    // `dev` starts again on each host.
    let by_rank = spans_hosts(&gpus);
    let number = |device: &Device| device.gpu.as_ref().and_then(|gpu| if by_rank { gpu.rank } else { gpu.number });
    gpus.sort_by_key(|device| number(device));
    if (0..).zip(&gpus).any(|(npu, device)| number(device) != Some(npu)) {
        let order = if by_rank { "rank, or else of host_hash and busid" } else { "dev, or else of busid" };
        notes.push(format!("the GPUs are numbered from 0 in the order of {order}"));
    }
    Ok(gpus)
}

fn server(devices: &[Device], gpus: &[&Device], hints: &ServerHints, mut notes: Vec<String>) -> Result<Server, String> {
    let dump = gpus[0].gpu.as_ref();
    let mut links = stated_links(gpus, &mut notes);
    let geforce = GEFORCE.iter().find(|card| card.0 == gpus[0].model).and_then(|card| card.1.parse().ok());
    let stated = geforce.or(Gpu::of_arch(dump.map_or("", |gpu| &gpu.arch), !links.is_empty()));
    let gpu = hints.gpu.or(stated);
    if let Some((given, stated)) = hints.gpu.zip(stated).filter(|(given, stated)| given.arch != stated.arch) {
        notes.push(format!("the file's GPUs are like the {}, but --gpu {} is used", stated.name, given.name));
    }
    if !links.is_empty() && hints.nvlink.is_some() {
        return Err("the file shows the GPUs' links; remove --nvlink, which is for files without them".into());
    }
    if hints.nvlink != Some(Nvlink::None) && (dump.is_none() || hints.nvlink.is_some()) {
        let gpu = gpu.ok_or_else(|| {
            format!(
                "the file has no NVLink data, like the PCIe hints that cloud vendors ship; name its {} GPUs, such as \
                 --gpu a100, or give --nvlink none if they have only PCIe",
                gpus.len()
            )
        })?;
        links = assumed_links(gpus.len(), gpu, hints.nvlink, &mut notes)?;
    }
    let mut link_speed = 0.0;
    if !links.is_empty() {
        let gpu = gpu.filter(|gpu| gpu.links > 0);
        let gpu = gpu.ok_or("the GPUs are linked, but at no known speed; name a model with such links in --gpu")?;
        link_speed = gpu.speed();
        let (gigabytes, name) = (link_speed / 1e9, gpu.name);
        let guess = || format!("assuming {gigabytes} GB/s per link each way, as on the {name}; --gpu sets the model");
        notes.extend(hints.gpu.is_none().then(guess));
    }
    if spans_hosts(gpus) && !links.join_all(gpus.len()) {
        return Err("the file has several hosts that NVLink does not join; keep one, and give --nodes".into());
    }
    let needs_pcie = !hints.nvlink_only && !links.join_all(gpus.len());
    let slot = hints.pcie.or(gpus.iter().filter_map(|device| device.pcie).max()).or(gpu.map(|gpu| Pcie(gpu.pcie)));
    if slot.is_none() && needs_pcie {
        return Err("the file gives no PCIe speed; name the generation, such as --pcie 4".into());
    }
    let mut pcie_notes = Vec::new();
    let tree = tree(devices, gpus, hints, slot.unwrap_or(Pcie::USUAL).speed(16), &mut pcie_notes);
    // The tree ends with a part for each device.
    let names = (0..tree.len()).rev().zip(devices.iter().rev()).map(|(part, device)| (part, device.name.clone()));
    Ok(Server {
        span: devices[0].span.clone(),
        names: gpus.iter().enumerate().map(|(npu, device)| format!("GPU {npu} ({})", device.bus)).collect(),
        devices: names.filter(|(_, name)| !name.is_empty()).collect(),
        tree,
        links,
        link_speed,
        gpu,
        peer_to_peer: hints.gpu.or(geforce).is_none_or(|gpu| gpu.p2p),
        nvlink_only: hints.nvlink_only,
        notes,
        pcie_notes,
    })
}

/// The PCIe tree of each host. `slot` stands in for speeds that the file does not give.
fn tree(devices: &[Device], gpus: &[&Device], hints: &ServerHints, slot: f64, notes: &mut Vec<String>) -> Vec<Part> {
    let is_nic = |device: &Device| matches!(device.kind, Kind::Nic(_));
    let is_port = |device: &Device| is_nic(device) && device.parent.is_some_and(|card| is_nic(&devices[card]));
    let has_ports = devices.iter().any(is_port);
    let hosts: BTreeSet<_> = devices[1..].iter().map(|device| &device.host).collect();
    let mut tree = vec![Part { kind: Kind::System, parent: None, speed: slot }; hosts.len()];
    let (mut virtual_bridges, mut unknown) = (0, 0);
    for device in &devices[1..] {
        let kind = match device.kind {
            Kind::Gpu(_) => gpus.iter().position(|&gpu| std::ptr::eq(gpu, device)).map_or(Kind::Switch, Kind::Gpu),
            // A dump gives a port to each card that the job used.
            Kind::Nic(_) if has_ports && !is_port(device) => Kind::Switch,
            kind => kind,
        };
        let is_virtual = kind == Kind::Switch && device.lanes == 1 && device.pcie.is_some_and(|pcie| pcie.0 == 1);
        virtual_bridges += usize::from(is_virtual);
        let pcie = hints.pcie.or(device.pcie);
        unknown += usize::from(pcie.is_none() && !device.bus.is_empty());
        let speed = match pcie {
            _ if is_nic(device) && device.bus.is_empty() => f64::INFINITY,
            _ if is_virtual => slot,
            Some(pcie) => pcie.speed(device.lanes),
            None => slot * f64::from(device.lanes) / 16.0,
        };
        let parent = match device.parent {
            Some(parent @ 1..) => hosts.len() + parent - 1,
            _ => hosts.range::<&String, _>(..&device.host).count(),
        };
        tree.push(match device.gpu.as_ref().filter(|gpu| gpu.c2c > 0.0) {
            // NVLink-C2C leads straight to the CPU, past any PCIe bridge.
            Some(gpu) => {
                let cpu = path_up(&tree, parent).find(|&part| tree[part].kind == Kind::Cpu);
                Part { kind, parent: cpu.or(Some(parent)), speed: gpu.c2c }
            }
            None => Part { kind, parent: Some(parent), speed },
        });
    }
    let slot = slot / 1e9;
    if virtual_bridges > 0 {
        notes.push(format!("bridges that claim 2.5 GT/s x1 ({virtual_bridges}) are taken as virtual, at {slot} GB/s"));
    }
    if unknown > 0 {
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
            match gpus.iter().position(|gpu| gpu.host == device.host && gpu.bus == peer.target) {
                Some(b) if a == b => own += 1,
                Some(b) => direct.entry((a.min(b), a.max(b))).or_insert([0, 0])[usize::from(a < b)] += peer.count,
                // NCCL takes all NVSwitches as one, and writes this target for one that the host cannot see.
                None if peer.to_switch || peer.target.starts_with("fffffff") => {
                    *switched.entry(a).or_insert(0) += peer.count;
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
    Links {
        direct: direct
            .into_iter()
            .map(|((a, b), [there, back])| (a, b, there.min(back)))
            .filter(|link| link.2 > 0)
            .collect(),
        switched: switched.into_iter().map(|(gpu, count)| (gpu, 0, count)).collect(),
    }
}
