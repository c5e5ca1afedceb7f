//! Few rounds of tests that cover every host and uplink. No two tests of a round share a host.

use super::diagnosis::Diagnosis;
use super::fabric::{Fabric, Switch};
use super::parts::Part;
use super::suspect::Suspect;
use super::sweep::Sweep;
use crate::model::collective::Kind;
use crate::model::topology::HostId;
use itertools::Itertools;
use rustc_hash::FxHashSet;

/// A host needs two partners to be told from them.
const LEAST_HOSTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    Hosts,
    /// Each GPU and its NIC alone, one after the other.
    Nics,
    /// The hosts alternate between two sides, so that every hop of a ring crosses the uplinks.
    Uplinks,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    pub aim: Aim,
    /// Each in rank order.
    pub tests: Vec<Vec<HostId>>,
}

/// Pairs within each leaf, and then for each tier two of its leaves or pods at a time.
pub fn cover(hosts: &[HostId], fabric: Option<&Fabric<'_>>, each_nic: bool) -> Vec<Round> {
    let switches = fabric.map_or(&[][..], |it| &it.switches);
    let levels = switches.chunk_by(|a, b| a.level == b.level).collect_vec();
    let domains = |level: usize| domains(hosts, levels.get(level).copied().unwrap_or_default());
    let mut units = Vec::<Vec<HostId>>::new();
    for leaf in domains(0) {
        match units.last_mut().filter(|last| last.len() < LEAST_HOSTS || leaf.len() < LEAST_HOSTS) {
            Some(last) => last.extend(leaf),
            None => units.push(leaf),
        }
    }
    let pairs = |with_far| {
        units.iter().flat_map(move |unit| partners(unit.len(), with_far).map(|(a, b)| vec![unit[a], unit[b]]))
    };
    let mut all = rounds(Aim::Hosts, pairs(true));
    all.extend(rounds(Aim::Nics, pairs(false).filter(|_| each_nic)));
    for level in 1..levels.len() {
        let lower = domains(level - 1);
        // Tests of one size are each other's peers.
        let size = lower.iter().map(Vec::len).sorted().nth(lower.len() / 2).unwrap_or(0);
        let tests = domains(level).into_iter().flat_map(|parent| {
            let sides = lower.iter().filter(|side| parent.contains(&side[0])).collect_vec();
            partners(sides.len(), false)
                .map(move |(a, b)| sides[a].iter().zip(sides[b]).take(size).flat_map(|(&a, &b)| [a, b]).collect_vec())
        });
        all.extend(rounds(Aim::Uplinks, tests));
    }
    all
}

/// The tests that a diagnosis calls for. With `each_nic`, each host that is at fault also tries its NICs with two
/// healthy hosts, which try theirs with each other.
pub fn follow_up(sweep: &Sweep, diagnosis: &Diagnosis, each_nic: bool) -> Vec<Round> {
    let host =
        |suspect: &Suspect| if let Part::Host(host) | Part::Nic(host, _) = suspect.part { Some(host) } else { None };
    let doubtful = diagnosis.suspects.iter().filter_map(host).chain(diagnosis.hidden.iter().copied()).collect_vec();
    let healthy = sweep.tested().into_iter().filter(|host| !doubtful.contains(host)).collect_vec();
    let bad = diagnosis.suspects.iter().filter(|it| each_nic && it.is_certain).filter_map(host).unique();
    let trios =
        bad.zip(healthy.iter().copied().cycle().tuples()).flat_map(|(bad, (a, b))| [[bad, a], [bad, b], [a, b]]);
    let nics = trios.filter(|[a, b]| a != b).unique().map(Vec::from);
    // The larger tests are to be peers of those that a plan made.
    let is_planned = sweep.runs.iter().any(|run| run.members.len() > 2 && run.test == Kind::AllGather.name());
    let (uplinks, hosts): (Vec<_>, Vec<_>) =
        diagnosis.next_tests.iter().cloned().partition(|it| is_planned && it.len() > 2);
    [rounds(Aim::Hosts, hosts), rounds(Aim::Uplinks, uplinks), rounds(Aim::Nics, nics)].concat()
}

/// Puts each test into the first round in which its hosts are free.
fn rounds(aim: Aim, tests: impl IntoIterator<Item = Vec<HostId>>) -> Vec<Round> {
    let mut rounds = Vec::<(Round, FxHashSet<HostId>)>::new();
    for test in tests {
        let free = rounds.iter().position(|(_, busy)| test.iter().all(|host| !busy.contains(host)));
        let at = free.unwrap_or(rounds.len());
        rounds.resize_with(rounds.len().max(at + 1), || (Round { aim, tests: Vec::new() }, FxHashSet::default()));
        rounds[at].1.extend(&test);
        rounds[at].0.tests.push(test);
    }
    rounds.into_iter().map(|(round, _)| round).collect()
}

/// The hosts, parted by the switches that they are under. On rails, a host that lacks a NIC stays with its unit.
fn domains(hosts: &[HostId], switches: &[Switch]) -> Vec<Vec<HostId>> {
    let widest_first = switches.iter().sorted_by_key(|switch| !switch.below.len()).collect_vec();
    let domain = |host: &HostId| widest_first.iter().position(|switch| switch.below.contains_key(host));
    hosts.iter().copied().into_group_map_by(domain).into_values().sorted().collect()
}

/// The neighbours on a ring of `count`, and `with_far` also those opposite each other.
fn partners(count: usize, with_far: bool) -> impl Iterator<Item = (usize, usize)> {
    let near = (0..count).step_by(2).chain((1..count).step_by(2)).sorted_by_key(move |&at| at + 1 == count);
    let far = (0..count / 2).map(move |at| (at, at + count / 2)).filter(move |_| with_far);
    near.map(move |at| (at, (at + 1) % count))
        .chain(far)
        .filter(|(a, b)| a != b)
        .unique_by(|&(a, b)| (a.min(b), a.max(b)))
}
