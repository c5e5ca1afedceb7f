//! A cluster's hosts, and the choice of whole slices among them.

use super::{Shape, Slice, Version, label};
use crate::support::names::joined;
use std::collections::{BTreeMap, BTreeSet};

/// How many slices or hosts a message names.
const NAMED: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub version: Version,
    pub shape: Shape,
    /// The label that names its slice, and that name.
    pub slice: (&'static str, String),
    /// The node label that finds its slice in GKE, and its value.
    pub in_gke: Option<(&'static str, String)>,
    /// GKE's nodes have none: ids are given to pods.
    pub worker: Option<u32>,
    pub size: Option<Capacity>,
    pub state: HostState,
}

/// What a host offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capacity {
    Chips(u32),
    /// Ray's resource, of which a chip may give several.
    Tpu(u32),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostState {
    Free,
    Busy,
    Down,
    /// With the key of a taint that keeps pods off it.
    Tainted(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub hosts: Vec<Host>,
    /// What the file could not tell, and what was skipped.
    pub notes: Vec<String>,
}

/// A slice of an inventory that a job takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reserved {
    pub name: String,
    /// The label that holds the name.
    pub named_by: &'static str,
    /// The node label that finds it in GKE, and its value.
    pub in_gke: Option<(&'static str, String)>,
    /// By worker id.
    pub hosts: Vec<String>,
}

/// A job that does not fit, and why each slice of the cluster will not do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the job does not fit, so nothing is reserved: whole free {slice} slices: {wanted} needed, {free} found, {} missing{}",
    wanted - free,
    reasons.iter().map(|reason| format!("\n  {reason}")).collect::<String>()
)]
pub struct Shortfall {
    pub slice: Slice,
    pub wanted: usize,
    pub free: usize,
    pub reasons: Vec<String>,
}

impl Inventory {
    /// The hosts of each slice by worker id, and the slices in order of name.
    fn slices(&self) -> impl Iterator<Item = Vec<&Host>> {
        let mut slices: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for host in &self.hosts {
            slices.entry(&host.slice).or_default().push(host);
        }
        slices.into_values().map(|mut hosts| {
            // A host that was replaced stays listed beside its successor.
            let alive: Vec<_> =
                hosts.iter().filter(|host| host.state != HostState::Down).map(|host| host.worker).collect();
            hosts
                .retain(|host| host.state != HostState::Down || host.worker.is_none() || !alive.contains(&host.worker));
            hosts.sort_by_key(|host| (host.worker, &host.name));
            hosts
        })
    }

    /// `slice` in each size of VM that the cluster builds it from, the largest first; or else as it is.
    pub fn builds(&self, slice: &Slice, tpu_per_chip: u32) -> Vec<Slice> {
        let chips_per_vm = |hosts: Vec<&Host>| {
            let even = slice.chips() / hosts.len() as u32;
            let most = hosts.iter().filter_map(|host| host.tpu(tpu_per_chip)).max();
            match most {
                _ if hosts[0].slice.0 == label::HOSTNAME => slice.chips(),
                Some(most) if most == even * tpu_per_chip => even,
                // Missing hosts or chips must not be mistaken for VMs of an unusual size.
                Some(most) if most <= 4 * tpu_per_chip => slice.chips().min(4),
                _ => slice.chips_per_host(),
            }
        };
        let sizes: BTreeSet<_> = self.slices().filter(|hosts| hosts[0].is_like(slice)).map(chips_per_vm).collect();
        let builds: Vec<_> = sizes.into_iter().rev().filter_map(|chips| slice.clone().in_vms_of(chips).ok()).collect();
        if builds.is_empty() { vec![slice.clone()] } else { builds }
    }

    /// Takes `wanted` whole free slices, in order of name, or none.
    pub fn reserve(&self, slice: &Slice, wanted: usize, tpu_per_chip: u32) -> Result<Vec<Reserved>, Shortfall> {
        let (mut free, mut unusable, mut others) = (Vec::new(), Vec::new(), BTreeMap::new());
        for hosts in self.slices() {
            let (named_by, name) = &hosts[0].slice;
            if !hosts.iter().any(|host| host.is_like(slice)) {
                *others.entry(format!("{} {}", hosts[0].version, hosts[0].shape)).or_insert(0) += 1;
                continue;
            }
            match faults(&hosts, slice, tpu_per_chip)[..] {
                [] => {
                    let in_gke =
                        hosts[0].in_gke.clone().filter(|_| hosts.iter().all(|host| host.in_gke == hosts[0].in_gke));
                    let hosts = hosts.iter().map(|host| host.name.clone()).collect();
                    free.push(Reserved { name: name.clone(), named_by, in_gke, hosts });
                }
                ref faults => unusable.push(format!("slice {name:?}: {}", faults.join("; "))),
            }
        }
        if free.len() >= wanted {
            free.truncate(wanted);
            return Ok(free);
        }
        let mut reasons = first_few(unusable);
        if !others.is_empty() {
            let kinds = others.iter().map(|(kind, count)| format!("{count} of {kind}"));
            reasons.push(format!("slices of other kinds: {}", first_few(kinds).join(", ")));
        }
        Err(Shortfall { slice: slice.clone(), wanted, free: free.len(), reasons })
    }
}

impl Host {
    pub fn is_like(&self, slice: &Slice) -> bool {
        self.version == slice.version() && self.shape == *slice.shape()
    }

    /// What it offers, as Ray would count it.
    fn tpu(&self, tpu_per_chip: u32) -> Option<u32> {
        self.size.map(|size| match size {
            Capacity::Chips(chips) => chips.saturating_mul(tpu_per_chip),
            Capacity::Tpu(tpu) => tpu,
        })
    }

    /// A host that is a slice by itself needs no label to say which.
    pub(super) fn alone(name: &str) -> (&'static str, String) {
        (label::HOSTNAME, name.to_owned())
    }
}

/// What keeps `hosts`, sorted by worker id, from being a whole free `slice`.
fn faults(hosts: &[&Host], slice: &Slice, tpu_per_chip: u32) -> Vec<String> {
    let mut faults = Vec::new();
    let mut blame = |what: &str, guilty: &dyn Fn(&Host) -> bool| {
        let names = first_few(hosts.iter().filter(|host| guilty(host)).map(|host| format!("{:?}", host.name)));
        if !names.is_empty() {
            faults.push(format!("{what}: {}", names.join(", ")));
        }
    };
    blame("busy", &|host| host.state == HostState::Busy);
    blame("down", &|host| host.state == HostState::Down);
    blame("of another version or topology", &|host| !host.is_like(slice));
    let tainted = hosts.iter().filter_map(|host| match &host.state {
        HostState::Tainted(key) => Some(format!("{:?} has the taint {key:?}", host.name)),
        _ => None,
    });
    faults.extend(first_few(tainted));
    faults.extend(wrong_sizes(hosts, slice, tpu_per_chip));
    let ids: Vec<_> = hosts.iter().filter_map(|host| host.worker).collect();
    let missing = first_few((0..slice.hosts()).filter(|id| ids.binary_search(id).is_err()).map(|id| id.to_string()));
    if hosts.len() != slice.hosts() as usize {
        faults.push(format!("{} of {} hosts are listed", hosts.len(), slice.hosts()));
    }
    if !ids.is_empty() && !missing.is_empty() {
        faults.push(format!("no worker {}", joined(missing, ", ")));
    }
    faults
}

/// If all hosts have the same unexpected size, they were built so. A single smaller host has lost chips.
fn wrong_sizes(hosts: &[&Host], slice: &Slice, tpu_per_chip: u32) -> Vec<String> {
    let (chips, tpu) = (slice.chips_per_host(), slice.chips_per_host() * tpu_per_chip);
    let alike = hosts.iter().all(|host| host.size == hosts[0].size);
    match hosts[0].tpu(tpu_per_chip).filter(|&has| alike && has != tpu) {
        Some(has) if has > tpu || (hosts.len() > 1 && has.is_power_of_two()) => {
            vec![format!("its VMs have {has} TPU, not {tpu} (see --chips-per-vm and --tpu-resource-per-chip)")]
        }
        _ => first_few(hosts.iter().filter(|host| host.tpu(tpu_per_chip) != Some(tpu)).filter_map(|host| {
            Some(match host.size? {
                Capacity::Tpu(has) if tpu_per_chip > 1 => format!("{:?} has {has} of {tpu} TPU", host.name),
                Capacity::Tpu(has) | Capacity::Chips(has) => format!("{:?} has {has} of {chips} chips", host.name),
            })
        })),
    }
}

pub(super) fn first_few(items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut items = items.into_iter();
    let mut few: Vec<_> = items.by_ref().take(NAMED).collect();
    few.extend(Some(items.count()).filter(|&rest| rest > 0).map(|rest| format!("and {rest} more")));
    few
}
