//! A cluster's hosts, and the choice of whole slices among them.

use super::{Shape, Slice, Version, joined, label};
use std::collections::BTreeMap;

/// How many slices or hosts a message names.
const NAMED: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub version: Version,
    pub shape: Shape,
    /// The label that names its slice, and that name.
    pub slice: (&'static str, String),
    /// GKE's nodes have none: ids are given to pods.
    pub worker: Option<u32>,
    /// Its chips, as Ray or GKE counts them.
    pub tpu: Option<u32>,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Free,
    Busy,
    Down,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub hosts: Vec<Host>,
    /// What the file could not tell.
    pub caveat: Option<&'static str>,
}

/// A slice of an inventory that a job takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reserved {
    pub name: String,
    /// The label that holds the name.
    pub named_by: &'static str,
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
    /// The size of the VMs that slices of this kind are built from, if they all agree.
    pub fn chips_per_vm(&self, slice: &Slice, tpu_per_chip: u32) -> Option<u32> {
        let mut sizes = self.hosts.iter().filter(|host| host.is_like(slice)).filter_map(|host| host.tpu);
        let first = sizes.next()?;
        sizes.all(|size| size == first).then_some(first / tpu_per_chip)
    }

    /// Takes `wanted` whole free slices, in order of name, or none.
    pub fn reserve(&self, slice: &Slice, wanted: usize, tpu_per_chip: u32) -> Result<Vec<Reserved>, Shortfall> {
        let mut slices: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for host in &self.hosts {
            slices.entry(&host.slice).or_default().push(host);
        }
        let (mut free, mut unusable, mut others) = (Vec::new(), Vec::new(), BTreeMap::new());
        for ((named_by, name), mut hosts) in slices {
            if !hosts.iter().any(|host| host.is_like(slice)) {
                *others.entry(format!("{} {}", hosts[0].version, hosts[0].shape)).or_insert(0) += 1;
                continue;
            }
            // A host that was replaced stays listed beside its successor.
            let alive: Vec<_> = hosts.iter().filter(|host| host.state != State::Down).map(|host| host.worker).collect();
            hosts.retain(|host| host.state != State::Down || host.worker.is_none() || !alive.contains(&host.worker));
            hosts.sort_by_key(|host| (host.worker, &host.name));
            match faults(&hosts, slice, tpu_per_chip)[..] {
                [] => {
                    let hosts = hosts.iter().map(|host| host.name.clone()).collect();
                    free.push(Reserved { name: name.clone(), named_by, hosts });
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
    let tpu = slice.chips_per_host() * tpu_per_chip;
    blame("busy", &|host| host.state == State::Busy);
    blame("down", &|host| host.state == State::Down);
    blame("of another version or topology", &|host| !host.is_like(slice));
    blame(&format!("not VMs of {tpu} TPU (see --chips-per-vm)"), &|host| host.tpu.is_some_and(|has| has != tpu));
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

fn first_few(items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut items = items.into_iter();
    let mut few: Vec<_> = items.by_ref().take(NAMED).collect();
    few.extend(Some(items.count()).filter(|&rest| rest > 0).map(|rest| format!("and {rest} more")));
    few
}
