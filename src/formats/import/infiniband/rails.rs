//! Lines the hosts' NICs up, so that the k-th NIC of every host is on rail k.

use super::hosts::Host;
use super::listing::{Nic, SwitchPort};
use super::matching::Matching;
use super::rate::Rate;
use itertools::Itertools;

/// NCCL's search for rings skips a NIC with less than this share of the others' speed.
const LEAST_SHARE: f64 = 0.49;

/// Gives each host `rails` NICs first, and then any others. One that it lacks is down, unless it is among the `unnamed`.
pub fn align(hosts: &mut [Host], rails: usize, unnamed: &mut Vec<Nic>) {
    let wiring = |host: &&Host| host.nics.iter().map(|nic| (nic.device.clone(), nic.leaf.switch)).collect_vec();
    let whole = hosts.iter().filter(|host| host.nics.len() == rails).unique_by(wiring);
    let peers = whole.map(|host| host.nics.clone()).collect_vec();
    for host in hosts.iter_mut().filter(|host| host.nics.len() != rails) {
        let likeness = |peer: &&Vec<Nic>| {
            let shared = |same: fn(&Nic, &Nic) -> bool| {
                host.nics.iter().filter(|nic| peer.iter().any(|it| same(nic, it))).count()
            };
            (shared(|a, b| a.leaf.switch == b.leaf.switch), shared(|a, b| a.device == b.device))
        };
        if let Some(peer) = peers.iter().rev().max_by_key(likeness) {
            host.nics = like(peer, host, unnamed);
        }
    }
}

/// The NICs of `host` in the order of a whole `peer`'s.
fn like(peer: &[Nic], host: &Host, unnamed: &mut Vec<Nic>) -> Vec<Nic> {
    // The leaf says more than the device, since a card that falls off the bus renames those after it.
    let lists = [peer, &host.nics];
    let Matching { partners, is_taken } = Matching::new(peer.len(), host.nics.len())
        .by(lists, |nic| Some((&nic.device, nic.leaf.switch)))
        .by(lists, |nic| Some(nic.leaf.switch))
        .by(lists, |nic| Some(&nic.device))
        .by(lists, |_| Some(()));
    let pairs = peer
        .iter()
        .zip(&partners)
        .filter_map(|(theirs, own)| Some((theirs.leaf, host.nics[(*own)?].leaf)))
        .collect_vec();
    let mut lacking = |theirs: &Nic| {
        // The host's other cables tell how its place differs from the peer's.
        let beside = pairs.iter().find(|pair| pair.0.switch == theirs.leaf.switch);
        let (from, to) = beside.unwrap_or(&pairs[0]);
        let switch = beside.map_or(theirs.leaf.switch, |pair| pair.1.switch);
        let leaf = SwitchPort { switch, port: theirs.leaf.port.wrapping_add(to.port).wrapping_sub(from.port) };
        let is_taken = host.nics.iter().any(|nic| !nic.device.is_empty() && nic.device == theirs.device);
        let device = if is_taken { format!("{}-old", theirs.device) } else { theirs.device.clone() };
        let is_near = pairs.iter().any(|(from, to)| from.switch == to.switch) || beside.is_some();
        let found = unnamed.iter().position(|nic| is_near && nic.leaf == leaf).map(|at| unnamed.remove(at));
        let state = found.map_or(theirs.state.down(), |nic| nic.state);
        Nic { guid: None, host: host.name.clone(), device, leaf, state }
    };
    let aligned =
        peer.iter().zip(&partners).map(|(theirs, own)| own.map_or_else(|| lacking(theirs), |at| host.nics[at].clone()));
    aligned.chain(host.nics.iter().zip(is_taken).filter(|it| !it.1).map(|it| it.0.clone())).collect()
}

/// The NICs that a host brings to a job.
#[derive(Clone, Copy, Default)]
pub struct Wanted<'a> {
    /// How many the server has, if one is given.
    pub count: Option<usize>,
    /// Whether the user has asked for just that many.
    pub is_exact: bool,
    /// The server's devices in its order, if it names them.
    pub devices: &'a [String],
}

/// The rails that carry collectives, of the `rails` that the aligned `hosts` have. `others` do not compute.
pub fn choose(hosts: &[Host], others: &[Host], rails: usize, count: usize, wanted: Wanted<'_>) -> Vec<usize> {
    let named = |host: &Host| {
        let rail = |device: &String| host.nics[..rails].iter().position(|nic| nic.device == *device);
        wanted.devices.iter().map(rail).collect::<Option<Vec<_>>>().filter(|named| !named.is_empty())
    };
    if let Some(named) = hosts.iter().find_map(named) {
        return named;
    }
    let on_rail = |rail: usize| hosts.iter().map(move |host| &host.nics[rail]);
    let speed = |rail| {
        Rate::most_common(on_rail(rail).map(|nic| nic.state.intact))
            .map_or(0, |it| it.bandwidth().bytes_per_second() as u64)
    };
    let speeds = (0..rails).map(speed).collect_vec();
    let least = speeds.iter().max().map_or(0.0, |&fastest| fastest as f64 * LEAST_SHARE);
    let mut chosen = (0..rails).filter(|&rail| wanted.is_exact || speeds[rail] as f64 >= least).collect_vec();
    // A card with two ports makes two NICs for each of the server's.
    if wanted.is_exact || !chosen.len().is_multiple_of(count) || !chosen.iter().map(|&rail| speeds[rail]).all_equal() {
        // The leaves of a storage network have the storage hosts too.
        let strangers = others.iter().flat_map(|host| &host.nics).counts_by(|nic| nic.leaf.switch);
        let strangers = |rail| {
            on_rail(rail).map(|nic| nic.leaf.switch).unique().filter_map(|leaf| strangers.get(&leaf)).sum::<usize>()
        };
        chosen.sort_by_cached_key(|&rail| (std::cmp::Reverse(speeds[rail]), strangers(rail)));
        chosen.truncate(count);
        chosen.sort_unstable();
    }
    chosen
}
