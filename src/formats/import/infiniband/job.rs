//! The part of a listed fabric that a job runs on.

use super::hosts::{self, Host};
use super::listing::{Listing, Nic, Switch, Trunk};
use super::rails::{self, Wanted};
use super::rate::State;
use super::{faults, paths, peers};
use crate::formats::import::network::{brief_list, positions};
use crate::formats::text::{InputError, Note, Source};
use crate::model::topology::{Cable, CabledHost, CabledNetwork, CabledNic};
use crate::support::names::count;
use itertools::Itertools;
use rustc_hash::FxHashSet;

const NAME_THEM: &str = "run rdma-ndd on the hosts, or list the fabric with --node-name-map";

impl Listing {
    /// The network of the hosts in `nodelist`, in its order, or of all that compute, in name order.
    pub fn network(
        self,
        source: &Source,
        nodelist: Option<&str>,
        wanted: Wanted<'_>,
        notes: &mut Vec<Note>,
    ) -> Result<CabledNetwork, InputError> {
        let Self { switches, mut trunks, nics, has_history } = self;
        let (all, mut unnamed) = hosts::group(nics);
        if all.is_empty() {
            return Err(source.error(format!("no NIC's description names a host of its own; {NAME_THEM}")));
        }
        let names = all.iter().map(|host| host.name.as_str()).collect_vec();
        let chosen = nodelist.map(|nodelist| positions(source, nodelist, &names)).transpose()?;
        let Roles { mut hosts, others, order, rails } = Roles::new(all, chosen.as_deref(), wanted.count);
        rails::align(&mut hosts, rails, &mut unnamed);

        let mut said = Vec::new();
        if chosen.is_none() && !others.is_empty() {
            let (how_many, names) = (count(others.len(), "host"), brief_list(others.iter().map(|host| &host.name)));
            said.push(format!(
                "leaving out {how_many} with too few NICs to compute, where others have {rails}: {names}"
            ));
        }
        if chosen.is_none() && !unnamed.is_empty() {
            said.push(format!(
                "leaving out {} with no host's name in the description; {NAME_THEM}",
                count(unnamed.len(), "NIC")
            ));
        }
        if let Some(own) = wanted.count {
            if wanted.is_exact && own > rails {
                return Err(source.error(format!(
                    "--nics is {own}, but the hosts have {} here; lower or remove it",
                    count(rails, "NIC")
                )));
            }
            let used = rails::choose(&hosts, &others, rails, own, wanted);
            said.extend(keep_rails(&mut hosts, &order, &used).filter(|_| !wanted.is_exact));
            if used.len() < own {
                said.push(format!(
                    "the hosts have {} on this fabric, where --server has {own}",
                    count(used.len(), "NIC")
                ));
            }
        }

        let tiers = peers::tiers(switches.len(), &hosts, &trunks);
        peers::expect_rates(&mut hosts, &mut trunks, &tiers);
        let mut left = hosts.into_iter().map(Some).collect_vec();
        let hosts = order.iter().filter_map(|&at| left[at].take()).collect_vec();
        let leaves = hosts.iter().flat_map(|host| &host.nics).map(|nic| nic.leaf.switch).unique().collect_vec();
        let is_used = match chosen {
            Some(_) => paths::between(switches.len(), &trunks, &leaves),
            None => vec![true; switches.len()],
        };
        let uneven =
            faults::fewer_uplinks(&switches, &trunks, &tiers, &is_used).filter(|_| !has_history && leaves.len() > 1);
        trunks.retain(|trunk| trunk.ends.iter().all(|end| is_used[end.switch]));
        notes.extend(faults::notes(&switches, &hosts, &trunks).into_iter().chain(uneven).chain(said).map(Note));
        Ok(cabled(switches, &is_used, hosts, &trunks))
    }
}

struct Roles {
    /// Those that compute, among which the job's hosts have their peers.
    hosts: Vec<Host>,
    others: Vec<Host>,
    /// The job's hosts, as positions in `hosts`.
    order: Vec<usize>,
    /// The NICs of a whole host.
    rails: usize,
}

impl Roles {
    /// A fabric may have hosts of several kinds. Those that are `chosen` compute, and say which kind is meant.
    fn new(all: Vec<Host>, chosen: Option<&[usize]>, wanted: Option<usize>) -> Self {
        let families: FxHashSet<_> = chosen.into_iter().flatten().map(|&at| all[at].family()).collect();
        let alike = all.iter().filter(|host| chosen.is_none() || families.contains(&host.family())).collect_vec();
        let rails = hosts::usual_nics(&alike, wanted);
        let mut computes = hosts::compute(&all, rails);
        chosen.into_iter().flatten().for_each(|&at| computes[at] = true);
        let kept = computes.iter().positions(|&computes| computes).collect_vec();
        let order = chosen.unwrap_or(&kept).iter().map(|at| kept.partition_point(|it| it < at)).collect();
        let (hosts, others) = all.into_iter().zip(computes).partition_map(|(host, computes)| match computes {
            true => itertools::Either::Left(host),
            false => itertools::Either::Right(host),
        });
        Self { hosts, others, order, rails }
    }
}

/// Leaves each host the NICs on the `used` rails, and says which others the job's hosts have.
fn keep_rails(hosts: &mut [Host], job: &[usize], used: &[usize]) -> Option<String> {
    let spare = job.iter().flat_map(|&at| hosts[at].nics.iter().enumerate()).filter(|(rail, _)| !used.contains(rail));
    let spare = spare.map(|(rail, nic)| if nic.device.is_empty() { rail.to_string() } else { nic.device.clone() });
    let spare = spare.unique().join(", ");
    hosts.iter_mut().for_each(|host| host.nics = used.iter().map(|&rail| host.nics[rail].clone()).collect());
    (!spare.is_empty())
        .then(|| format!("leaving out NICs that are taken to be for storage or management: {spare}; --nics takes more"))
}

fn cabled(switches: Vec<Switch>, is_used: &[bool], hosts: Vec<Host>, trunks: &[Trunk]) -> CabledNetwork {
    let kept = is_used.iter().positions(|&is_used| is_used).collect_vec();
    let position = |switch: usize| kept.partition_point(|&it| it < switch);
    let cable =
        |state: State| Cable { intact: state.intact.bandwidth(), present: state.present.map(|rate| rate.bandwidth()) };
    let nic = |nic: Nic| CabledNic { device: nic.device, leaf: position(nic.leaf.switch), cable: cable(nic.state) };
    CabledNetwork {
        hosts: hosts
            .into_iter()
            .map(|host| CabledHost { name: host.name, nics: host.nics.into_iter().map(nic).collect() })
            .collect(),
        trunks: trunks.iter().map(|trunk| (trunk.ends.map(|end| position(end.switch)), cable(trunk.state))).collect(),
        switches: switches.into_iter().zip(is_used).filter(|it| *it.1).map(|it| it.0.name).collect(),
    }
}
