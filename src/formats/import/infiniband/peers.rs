//! The rate that each cable should have, going by its peers. A listing's own `Could be` marks healthy cables too.

use super::hosts::Host;
use super::listing::Trunk;
use super::paths;
use super::rate::{Generation, Rate};
use itertools::Itertools;
use rustc_hash::FxHashMap;

/// Each switch's distance from the hosts: 0 for a leaf, and `None` if no cable leads there.
pub fn tiers(switches: usize, hosts: &[Host], trunks: &[Trunk]) -> Vec<Option<u32>> {
    let leaves = hosts.iter().flat_map(|host| &host.nics).map(|nic| nic.leaf.switch);
    paths::distances(&paths::neighbours(switches, trunks.iter()), leaves)
}

/// Raises the intact rate of each cable to that of its peers.
pub fn expect_rates(hosts: &mut [Host], trunks: &mut [Trunk], tiers: &[Option<u32>]) {
    let nics = hosts.iter().flat_map(|host| &host.nics).map(|nic| (nic.leaf.switch, nic.state.intact));
    let cables = nics.chain(trunks.iter().flat_map(|trunk| trunk.ends.map(|end| (end.switch, trunk.state.intact))));
    // A switch whose cables are all of an older generation is an older switch, and has no fault.
    let generations = cables.map(|(switch, rate)| (switch, rate.generation)).into_grouping_map().max();
    let within = |rate: Rate, newest: Generation| Rate { generation: rate.generation.min(newest), ..rate };
    expect_of_nics(hosts, |rate, leaf| within(rate, generations[&leaf]));

    let tier = |trunk: &Trunk| {
        let [a, b] = trunk.ends.map(|end| tiers[end.switch]);
        (a.min(b), a.max(b))
    };
    let usual = most_common(trunks.iter().map(|trunk| (tier(trunk), trunk.state.intact)));
    let ends = trunks.iter().flat_map(|trunk| trunk.ends.map(|end| ((end.switch, tier(trunk)), trunk.state.intact)));
    let best = ends.into_grouping_map().max();
    for trunk in trunks {
        let (tier, [a, b]) = (tier(trunk), trunk.ends.map(|end| end.switch));
        trunk.state.expect(within(usual[&tier], generations[&a].min(generations[&b])));
        // Both of its switches show that they can do this much.
        trunk.state.expect(best[&(a, tier)].min(best[&(b, tier)]));
    }
}

/// A NIC's peers are those on its rail, in the hosts that are named like its own if there are any.
fn expect_of_nics(hosts: &mut [Host], within: impl Fn(Rate, usize) -> Rate) {
    let families = hosts.iter().map(Host::family).collect_vec();
    let sizes = families.iter().counts();
    let rates = hosts.iter().zip(&families).flat_map(|(host, family)| {
        let rails = host.nics.iter().enumerate();
        rails.flat_map(move |(rail, nic)| [Some(family), None].map(|group| ((group, rail), nic.state.intact)))
    });
    let usual = most_common(rates);
    for (host, family) in hosts.iter_mut().zip(&families) {
        let group = Some(family).filter(|family| sizes[family] > 1);
        for (rail, nic) in host.nics.iter_mut().enumerate() {
            nic.state.expect(within(usual[&(group, rail)], nic.leaf.switch));
        }
    }
}

fn most_common<K: Eq + std::hash::Hash>(rates: impl Iterator<Item = (K, Rate)>) -> FxHashMap<K, Rate> {
    let groups = rates.into_group_map().into_iter();
    groups.filter_map(|(key, rates)| Some((key, Rate::most_common(rates.into_iter())?))).collect()
}
