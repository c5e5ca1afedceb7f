//! The notes that name what is slow or down, by the ports that someone would go to.

use super::hosts::Host;
use super::listing::{Switch, SwitchPort, Trunk};
use super::rate::State;
use crate::formats::import::brief_list;
use crate::support::host_list::name_order;
use itertools::Itertools;

/// The most notes on single cables.
const LISTED: usize = 10;

pub fn notes(switches: &[Switch], hosts: &[Host], trunks: &[Trunk]) -> Vec<String> {
    let nics = || hosts.iter().flat_map(|host| &host.nics);
    let ends = trunks.iter().flat_map(|trunk| trunk.ends.map(|end| (end.switch, trunk.state)));
    let ends = ends.chain(nics().map(|nic| (nic.leaf.switch, nic.state)));
    let works = ends.map(|(switch, state)| (switch, state.present.is_some())).into_grouping_map().max();

    let dead = works.iter().filter(|it| !it.1).map(|it| switches[*it.0].name.as_str()).collect_vec();
    let gone = hosts.iter().filter(|host| host.is_down()).map(|host| host.name.as_str()).collect_vec();
    let mut notes = Vec::new();
    for (names, one, several) in [(dead, "switch", "switches"), (gone, "host", "hosts")] {
        let (noun, verb) = if names.len() == 1 { (one, "is") } else { (several, "are") };
        notes.extend((!names.is_empty()).then(|| format!("{noun} {} {verb} down or gone", brief_list(&names))));
    }

    let live = hosts.iter().filter(|host| !host.is_down());
    let live = live.flat_map(|host| host.nics.iter().enumerate().map(move |(rail, nic)| (host, rail, nic)));
    let live = live.filter(|(_, _, nic)| works[&nic.leaf.switch]);
    let live = live.map(|(host, rail, nic)| {
        (host, if nic.device.is_empty() { rail.to_string() } else { nic.device.clone() }, nic)
    });
    let port = |end: SwitchPort| format!("{} port {}", switches[end.switch].name, end.port);
    let down = live.clone().filter(|it| it.2.state.present.is_none()).map(|(host, device, _)| (device, &host.name));
    let down = down.into_group_map().into_iter().sorted_by_cached_key(|it| name_order(&it.0));
    notes.extend(down.map(|(device, hosts)| format!("NIC {device} of {} is down or missing", brief_list(hosts))));

    let slow_nics = live.filter_map(|(host, device, nic)| {
        let slowness = slowness(nic.state)?;
        Some(format!("NIC {device} of {}, on {}, {slowness}", host.name, port(nic.leaf)))
    });
    let bad_trunks =
        trunks.iter().filter(|trunk| trunk.ends.iter().all(|end| works[&end.switch])).filter_map(|trunk| {
            let fault = if trunk.state.present.is_none() { "is down or gone".into() } else { slowness(trunk.state)? };
            Some(format!("the cable from {} to {} {fault}", port(trunk.ends[0]), port(trunk.ends[1])))
        });
    let mut cables = slow_nics.chain(bad_trunks);
    notes.extend(cables.by_ref().take(LISTED));
    match cables.count() {
        0 => {}
        more => notes.push(format!("and {more} more like these; `tacos topo --format toml` marks them all")),
    }
    notes
}

fn slowness(state: State) -> Option<String> {
    Some(format!("runs at {} and not at {}", state.slowed()?, state.intact))
}

/// Names the leaves with fewer uplinks than most, which may have lost some or never had them.
pub fn fewer_uplinks(switches: &[Switch], trunks: &[Trunk], tiers: &[Option<u32>], is_used: &[bool]) -> Option<String> {
    let leaves = trunks.iter().flat_map(|trunk| trunk.ends).filter(|end| tiers[end.switch] == Some(0));
    let uplinks = leaves.counts_by(|end| end.switch);
    let (usual, _) =
        uplinks.values().copied().counts().into_iter().max_by_key(|&(uplinks, leaves)| (leaves, uplinks))?;
    let fewer = uplinks.iter().filter(|&(&leaf, &count)| is_used[leaf] && count < usual).collect_vec();
    let names = brief_list(fewer.iter().map(|it| &switches[*it.0].name));
    let cause = match fewer[..] {
        [] => return None,
        [(_, count)] => format!("{names} has {count} of the {usual} uplinks that other leaves have"),
        _ => format!("{} leaves have fewer than the usual {usual} uplinks: {names}", fewer.len()),
    };
    Some(format!("{cause}; --earlier with an older listing tells a dead cable from none"))
}
