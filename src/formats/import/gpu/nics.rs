//! Which NICs a server brings to a cluster.

use super::MAX_PARTS;
use super::pcie::{self, Kind, Part};
use crate::support::units::Bandwidth;
use itertools::Itertools;
use std::cmp::Reverse;

/// NCCL's search for rings gives up a speed only for one of more than this share of it (`graph/search.cc`).
const LEAST_SHARE: f64 = 0.49;

/// The file's NICs on hosts that have a GPU.
pub fn listed(parts: &[Part]) -> Vec<usize> {
    let has_gpu = pcie::leads_to(parts, pcie::gpus(parts));
    let nics = (0..parts.len()).filter(|&part| matches!(parts[part].kind, Kind::Nic(_)));
    nics.filter(|&nic| pcie::path_up(parts, nic).any(|part| has_gpu[part])).collect()
}

/// The NICs that carry collectives. The others serve storage and management.
///
/// As in NCCL, a GPU takes its nearest NICs. One that has none on its own PCIe switch borrows from a GPU that has:
/// any of its host if they `share` NICs over NVLink, else one that is as near as its nearest NIC.
pub fn used(parts: &[Part], share: bool) -> Vec<usize> {
    let mut free = fast_enough(parts, listed(parts));
    let has_nic = pcie::leads_to(parts, free.iter().copied());
    let meetings = pcie::gpus(parts).filter_map(|gpu| pcie::path_up(parts, gpu).find(|&part| has_nic[part])).counts();
    let is_under = |part, above| pcie::path_up(parts, part).contains(&above);

    // Each group is a count of GPUs and the NICs that are nearest to them. Parts come after those above them.
    let (mut groups, mut beside_gpus) = (Vec::new(), Vec::new());
    for (meeting, gpus) in meetings.into_iter().sorted_by_key(|&(at, _)| (parts[at].kind != Kind::Switch, Reverse(at)))
    {
        let on_switch = parts[meeting].kind == Kind::Switch;
        let reach = pcie::path_up(parts, meeting).last().filter(|_| share).unwrap_or(meeting);
        if !on_switch && beside_gpus.iter().any(|&nic| is_under(nic, reach)) {
            continue;
        }
        let mut nearest = free.extract_if(.., |&mut nic| is_under(nic, meeting)).collect_vec();
        let fastest = nearest.iter().map(|&nic| rate(parts, nic)).max();
        nearest.retain(|&nic| Some(rate(parts, nic)) == fastest);
        beside_gpus.extend(nearest.iter().copied().filter(|_| on_switch));
        groups.extend((!nearest.is_empty()).then_some((gpus, nearest)));
    }

    // A server is built with as many NICs for each GPU. Ports beyond that only happen to be as near.
    let shares = groups.iter().map(|(gpus, nics)| nics.len() / gpus).sorted().collect_vec();
    let each = shares.get(shares.len().saturating_sub(1) / 2).map_or(1, |&median| median.max(1));
    groups.iter().flat_map(|(gpus, nics)| best(parts, nics, nics.len().min(gpus * each))).sorted().collect()
}

/// Leaves out the ports that are much slower than those that give the server most of its bandwidth.
fn fast_enough(parts: &[Part], mut nics: Vec<usize>) -> Vec<usize> {
    let ports = nics.iter().map(|&nic| rate(parts, nic)).counts();
    let usual = ports.into_iter().max_by_key(|&(rate, count)| (u128::from(rate) * count as u128, count));
    let least = usual.map_or(0.0, |(rate, _)| rate as f64 * LEAST_SHARE);
    nics.retain(|&nic| rate(parts, nic) as f64 >= least);
    nics
}

/// The speed that the file gives a NIC.
fn stated(parts: &[Part], nic: usize) -> Option<Bandwidth> {
    if let Kind::Nic(speed) = parts[nic].kind { speed } else { None }
}

/// In bytes per second; 0 if the file gives none.
fn rate(parts: &[Part], nic: usize) -> u64 {
    stated(parts, nic).map_or(0, |speed| speed.bytes_per_second() as u64)
}

/// The NICs as positions in `parts`, with their speeds. Those that the file lacks are added.
pub fn choose(
    parts: &mut Vec<Part>,
    share: bool,
    count: Option<u32>,
    speed: Option<Bandwidth>,
    notes: &mut Vec<String>,
) -> Result<Vec<(usize, Bandwidth)>, String> {
    let (all, mut nics, count) = (listed(parts), used(parts, share), count.map(|count| count as usize));
    let known = all.len();
    if count > Some(MAX_PARTS) {
        return Err(format!("--nics is over the limit of {} for one server; lower it", MAX_PARTS));
    }
    let mut added = Vec::new();
    match count {
        _ if known == 0 => {
            let mut gpus: Vec<_> = parts.iter().filter(|part| part.is_gpu()).collect();
            gpus.sort_by_key(|part| if let Kind::Gpu(gpu) = part.kind { gpu } else { 0 });
            let beside = |gpu: &Part| Part { kind: Kind::Nic(None), parent: gpu.parent, speed: f64::INFINITY };
            added.extend(spread(&gpus, count.unwrap_or(gpus.len())).map(beside));
            notes.push(format!("the file lists no NIC; assuming {} to a server, beside GPUs on PCIe", added.len()));
        }
        Some(count) if count > known => {
            added.extend(spread(&nics, count - known).map(|nic| parts[nic]));
            nics = all;
            notes.push(format!("the file's NICs ({known}) are fewer than --nics; assuming the rest beside them"));
        }
        Some(count) => {
            let spare = all.into_iter().filter(|nic| !nics.contains(nic)).collect_vec();
            nics = best(parts, &nics, count.min(nics.len()));
            nics.extend(best(parts, &spare, count - nics.len()));
            nics.sort_unstable();
            notes.push(format!("using {count} of the file's {known} NICs: the nearest to the GPUs, then the fastest"));
        }
        None if nics.len() < known => notes.push(format!(
            "using the {} of the file's {known} NICs that serve the GPUs; the others are taken to be for storage or \
             management, and --nics takes more",
            nics.len()
        )),
        None => {}
    }
    nics.extend(parts.len()..parts.len() + added.len());
    parts.append(&mut added);
    let stated = |nic| stated(parts, nic);
    if let Some((given, own)) = speed
        .and_then(|given| nics.iter().filter_map(|&nic| stated(nic)).find(|&own| own != given).map(|own| (given, own)))
    {
        notes.push(format!("the file has a NIC of {own}, but the {given} of --nic is used"));
    }
    let unknown = "the file does not give the speed of the NICs; add it, such as --nic 400Gbps";
    nics.iter().map(|&nic| Ok((nic, speed.or(stated(nic)).ok_or(unknown)?))).collect()
}

/// `count` evenly spaced ones of `items`, with repeats if there are too few.
fn spread<T: Copy>(items: &[T], count: usize) -> impl Iterator<Item = T> {
    (0..count).map(move |index| items[index * items.len() / count])
}

/// `count` of `nics`: the nearest to a GPU, then the fastest, then those that share their card with fewest others.
fn best(parts: &[Part], nics: &[usize], count: usize) -> Vec<usize> {
    let has_gpu = pcie::leads_to(parts, pcie::gpus(parts));
    let order = |&nic: &usize| {
        let meeting = pcie::path_up(parts, nic).find(|&part| has_gpu[part]).map(|part| parts[part].kind);
        let distance = [Kind::Switch, Kind::HostBridge, Kind::Cpu].iter().take_while(|&&kind| Some(kind) != meeting);
        let ports = nics.iter().filter(|&&other| parts[other].parent == parts[nic].parent).count();
        (distance.count(), Reverse(rate(parts, nic)), ports)
    };
    let (mut nics, mut chosen) = (nics.to_vec(), Vec::new());
    nics.sort_by_cached_key(order);
    for equals in nics.chunk_by(|a, b| order(a) == order(b)) {
        chosen.extend(spread(equals, equals.len().min(count - chosen.len())));
    }
    chosen.sort_unstable();
    chosen
}
