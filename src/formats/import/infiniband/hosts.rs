//! The hosts that a listing's NICs belong to, and which of them compute.

use super::listing::Nic;
use crate::support::host_list::name_order;
use itertools::Itertools;
use rustc_hash::FxHashSet;

pub struct Host {
    pub name: String,
    /// In the order of their devices.
    pub nics: Vec<Nic>,
}

impl Host {
    /// Its name without the numbers, which the hosts of one kind share.
    pub fn family(&self) -> String {
        self.name.replace(|c: char| c.is_ascii_digit(), "")
    }

    pub fn is_down(&self) -> bool {
        self.nics.iter().all(|nic| nic.state.present.is_none())
    }
}

/// The hosts in name order, and the NICs that name none.
pub fn group(nics: Vec<Nic>) -> (Vec<Host>, Vec<Nic>) {
    let (mut unnamed, named): (Vec<_>, Vec<_>) = nics.into_iter().partition(|nic| nic.host.is_empty());
    let hosts = named.into_iter().into_group_map_by(|nic| nic.host.clone()).into_iter();
    let mut hosts =
        hosts.map(|(name, nics)| Host { name, nics }).sorted_by_cached_key(|host| name_order(&host.name)).collect_vec();

    // Machines that were never named, and all say `ubuntu`, repeat their devices. So does a host whose cards all have
    // one description, but that has no more NICs than the others.
    let devices = |host: &Host| host.nics.iter().map(|nic| &nic.device).unique().count();
    let mut counts = hosts.iter().map(|host| host.nics.len()).sorted().collect_vec();
    counts.pop();
    let most = counts.last().copied().unwrap_or(0);
    let is_several = |host: &mut Host| devices(host) < host.nics.len() && (devices(host) > 1 || host.nics.len() > most);
    unnamed.extend(hosts.extract_if(.., is_several).flat_map(|host| host.nics));
    for host in &mut hosts {
        if devices(host) < host.nics.len() {
            host.nics.iter_mut().for_each(|nic| nic.device.clear());
        }
        host.nics.sort_by_cached_key(|nic| (name_order(&nic.device), nic.leaf));
    }
    (hosts, unnamed)
}

/// How many NICs a whole compute host has: the count of the hosts that hold most NICs. A server with so many `wanted`
/// outweighs any number of smaller hosts.
pub fn usual_nics(hosts: &[&Host], wanted: Option<usize>) -> usize {
    let counts = hosts.iter().map(|host| host.nics.len()).counts();
    let most = |least: usize| {
        let counts = counts.iter().filter(|it| *it.0 > least);
        counts.max_by_key(|&(nics, hosts)| (nics * hosts, nics)).map(|it| *it.0)
    };
    let usual = most(wanted.unwrap_or(0) / 2).or_else(|| most(0)).unwrap_or(0);
    wanted.filter(|wanted| *wanted > usual && counts.contains_key(wanted)).unwrap_or(usual)
}

/// Whether each host computes. One with few NICs and another kind of name serves logins, storage or management.
pub fn compute(hosts: &[Host], usual: usize) -> Vec<bool> {
    let is_large = |host: &Host| 2 * host.nics.len() > usual;
    let families: FxHashSet<_> = hosts.iter().filter(|host| is_large(host)).map(Host::family).collect();
    hosts.iter().map(|host| is_large(host) || families.contains(&host.family())).collect()
}
