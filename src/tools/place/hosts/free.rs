//! The hosts that a job can have, and why it cannot have the others.

use super::survey::Survey;
use crate::formats::sinfo::Sinfo;
use crate::model::topology::{HostId, HostNames, Topology};
use crate::support::host_list::name_order;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::fmt;

/// Why a host is not free.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// Slurm's word for it.
    State(String),
    OtherPartition,
    Unlisted,
    Excluded,
    Failed,
    FailedNpu,
    /// It has so many NPUs, and most free hosts have another count.
    OtherSize(usize),
    CutOff,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::State(state) => f.write_str(state),
            Self::OtherPartition => f.write_str("in another partition"),
            Self::Unlisted => f.write_str("not listed by sinfo"),
            Self::Excluded => f.write_str("excluded"),
            Self::Failed => f.write_str("failed"),
            Self::FailedNpu => f.write_str("with a failed GPU"),
            Self::OtherSize(npus) => write!(f, "with another number of GPUs, {npus}"),
            Self::CutOff => f.write_str("cut off"),
        }
    }
}

/// Each list is in the order of the names. A host keeps the first reason that it is given.
pub struct FreeHosts {
    pub free: Vec<HostId>,
    pub others: BTreeMap<Reason, Vec<HostId>>,
}

impl FreeHosts {
    pub fn all(names: &HostNames<'_>) -> Self {
        let free = names.ids().sorted_by_cached_key(|&host| name_order(&names[host].name)).collect();
        Self { free, others: BTreeMap::new() }
    }

    pub fn remove(&mut self, reason: impl Fn(HostId) -> Option<Reason>) {
        self.free
            .retain(|&host| reason(host).map(|reason| self.others.entry(reason).or_default().push(host)).is_none());
    }

    /// Keeps the hosts that are idle in `partition`, or in any if there is none.
    pub fn keep_idle(&mut self, sinfo: &Sinfo, partition: Option<&str>) {
        let rows = sinfo.rows.iter().into_group_map_by(|row| row.host);
        self.remove(|host| {
            let Some(rows) = rows.get(&host) else { return Some(Reason::Unlisted) };
            let own =
                rows.iter().filter(|row| partition.is_none() || row.partition.as_deref() == partition).collect_vec();
            match own.iter().find_map(|row| row.busy.clone()) {
                _ if own.is_empty() => Some(Reason::OtherPartition),
                busy => busy.map(Reason::State),
            }
        });
    }

    /// Keeps the hosts that can be among `count` hosts of one job: whole, alike in size, and in reach of each other.
    pub fn keep_usable(&mut self, topology: &Topology, survey: &Survey, count: usize) {
        self.remove(|host| match survey[host].npus.iter().filter(|&&npu| topology.is_failed(npu)).count() {
            0 => None,
            all if all == survey[host].npus.len() => Some(Reason::Failed),
            _ => Some(Reason::FailedNpu),
        });
        let size = |host: HostId| survey[host].npus.len();
        let usual = most_common(&self.tally(size));
        self.remove(|host| (Some(size(host)) != usual).then(|| Reason::OtherSize(size(host))));

        let island = |host: HostId| survey[host].domains[0].number;
        let islands = self.tally(island);
        let largest = most_common(&islands);
        self.remove(|host| (islands[&island(host)] < count && Some(island(host)) != largest).then_some(Reason::CutOff));
    }

    fn tally(&self, key: impl Fn(HostId) -> usize) -> FxHashMap<usize, usize> {
        self.free.iter().map(|&host| key(host)).counts().into_iter().collect()
    }
}

/// Of two that are as common, the larger.
fn most_common(counts: &FxHashMap<usize, usize>) -> Option<usize> {
    counts.iter().max_by_key(|&(key, count)| (count, key)).map(|(&key, _)| key)
}
