//! Which NICs a server brings to a cluster.

use super::Server;
use super::pcie::{self, Kind, Part};
use crate::support::units::Bandwidth;

/// The file's NICs on hosts that have a GPU.
pub fn listed(parts: &[Part]) -> Vec<usize> {
    let has_gpu = pcie::leads_to(parts, pcie::gpus(parts));
    let nics = (0..parts.len()).filter(|&part| matches!(parts[part].kind, Kind::Nic(_)));
    nics.filter(|&nic| pcie::path_up(parts, nic).any(|part| has_gpu[part])).collect()
}

/// The NICs as positions in `parts`, with their speeds. Those that the file lacks are added.
pub fn choose(
    parts: &mut Vec<Part>,
    count: Option<u32>,
    speed: Option<Bandwidth>,
    notes: &mut Vec<String>,
) -> Result<Vec<(usize, Bandwidth)>, String> {
    let (mut nics, count) = (listed(parts), count.map(|count| count as usize));
    let known = nics.len();
    if count > Some(Server::MAX_PARTS) {
        return Err(format!("--nics is over the limit of {} for one server; lower it", Server::MAX_PARTS));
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
        Some(count) if count < known => {
            nics = best(parts, &nics, count);
            notes.push(format!("using {count} of the file's {known} NICs: the nearest to the GPUs, then the fastest"));
        }
        Some(count) if count > known => {
            added.extend(spread(&nics, count - known).map(|nic| parts[nic]));
            notes.push(format!("the file's NICs ({known}) are fewer than --nics; assuming the rest beside them"));
        }
        _ => notes.push(format!("using the file's NICs ({known}), where it puts them; --nics takes fewer")),
    }
    nics.extend(parts.len()..parts.len() + added.len());
    parts.append(&mut added);
    let stated = |nic: usize| if let Kind::Nic(speed) = parts[nic].kind { speed } else { None };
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

/// Storage and management ports are recognised by being farther from the GPUs, or slower.
fn best(parts: &[Part], nics: &[usize], count: usize) -> Vec<usize> {
    let has_gpu = pcie::leads_to(parts, pcie::gpus(parts));
    let order = |&nic: &usize| {
        let meeting = pcie::path_up(parts, nic).find(|&part| has_gpu[part]).map(|part| parts[part].kind);
        let distance = [Kind::Switch, Kind::HostBridge, Kind::Cpu].iter().take_while(|&&kind| Some(kind) != meeting);
        let speed = if let Kind::Nic(Some(speed)) = parts[nic].kind { speed.bytes_per_second() } else { 0.0 };
        (distance.count(), std::cmp::Reverse(speed as u64))
    };
    let (mut nics, mut chosen) = (nics.to_vec(), Vec::new());
    nics.sort_by_key(order);
    for equals in nics.chunk_by(|a, b| order(a) == order(b)) {
        chosen.extend(spread(equals, equals.len().min(count - chosen.len())));
    }
    chosen.sort_unstable();
    chosen
}
