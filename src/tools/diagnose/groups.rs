//! Parts that no file names: hosts that are fast only with each other, as under one leaf, and the NICs of one rail.

use super::parts::{Candidate, Part};
use super::peers::{CLEAR_LAG, Norm, Peers};
use super::sweep::Sweep;
use crate::model::topology::HostId;
use itertools::Itertools;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A larger share of the hosts is the cluster itself, and what is slow with it is the rest.
const MOST_SHARE: f64 = 2.0 / 3.0;
const MOST_PASSES: usize = 20;

/// Fewer slow NICs at one position may be chance.
const LEAST_RAIL: usize = 3;

pub fn find(sweep: &Sweep, peers: &Peers, hardware: &[Candidate], norms: &[Norm]) -> Vec<Part> {
    groups(sweep, peers, norms).into_iter().map(Part::Group).chain(rails(sweep, peers, hardware, norms)).collect()
}

/// For each position, the hosts whose NIC there is slow in most of the runs that leave out some of their GPUs.
fn rails(sweep: &Sweep, peers: &Peers, hardware: &[Candidate], norms: &[Norm]) -> Vec<Part> {
    let slow = peers.timed.iter().filter(|timed| timed.lag(norms[timed.class]) >= CLEAR_LAG);
    let slow: FxHashSet<_> = slow.map(|timed| timed.run).collect();
    let gpus = sweep.runs.iter().flat_map(|run| &run.members).flat_map(|member| &member.gpus).unique().count();
    let nics = hardware.iter().filter_map(|Candidate { part, runs }| {
        let &Part::Nic(host, gpu) = part else { return None };
        let partial =
            runs.iter().filter(|&&at| sweep.runs[at].gpus_per_host() < gpus && sweep.runs[at].failure.is_none());
        let (bad, good): (Vec<&usize>, Vec<_>) = partial.partition(|at| slow.contains(at));
        (bad.len() > good.len()).then_some((gpu, host))
    });
    let rails = nics.into_group_map().into_iter().filter(|(_, hosts)| hosts.len() >= LEAST_RAIL);
    rails.map(|(gpu, hosts)| Part::Rail(hosts, gpu)).sorted().collect()
}

/// For each series, the groups within which fast runs outnumber slow ones.
fn groups(sweep: &Sweep, peers: &Peers, norms: &[Norm]) -> Vec<Vec<HostId>> {
    let mut groups = Vec::new();
    for timed in peers.timed.chunk_by(|a, b| peers.classes[a.class].series == peers.classes[b.class].series) {
        let mut votes = vec![Vec::new(); sweep.hosts.len()];
        for timed in timed {
            let (run, is_fast) = (&sweep.runs[timed.run], timed.lag(norms[timed.class]) < CLEAR_LAG);
            // A slow run of more hosts does not say which two are apart.
            for (a, b) in run.hosts().tuple_windows().filter(|_| is_fast || run.members.len() == 2) {
                let vote = if is_fast { 1 } else { -1 };
                votes[a.index()].push((b.index(), vote));
                votes[b.index()].push((a.index(), vote));
            }
        }
        let tested = timed.iter().flat_map(|it| sweep.runs[it.run].hosts()).unique().count();
        let members = labels(&votes).into_iter().zip((0..).map(HostId)).into_group_map().into_values();
        groups.extend(members.filter(|hosts| hosts.len() > 1 && hosts.len() as f64 <= MOST_SHARE * tested as f64));
    }
    groups.into_iter().sorted().dedup().collect()
}

/// Single hosts, and then whole groups, move to the group that has most votes for them.
fn labels(votes: &[Vec<(usize, i32)>]) -> Vec<usize> {
    let mut labels = (0..votes.len()).collect_vec();
    for _ in 0..MOST_PASSES {
        let mut has_moved =
            (0..votes.len()).fold(false, |moved, host| moved | move_to_best(&[host], votes, &mut labels));
        let groups = labels.iter().copied().zip(0..).into_group_map();
        for (label, hosts) in groups.into_iter().sorted() {
            // One that has just been joined waits for the next pass.
            let is_whole = hosts
                .iter()
                .flat_map(|&host| &votes[host])
                .all(|(other, _)| labels[*other] != label || hosts.binary_search(other).is_ok());
            has_moved |= is_whole && move_to_best(&hosts, votes, &mut labels);
        }
        if !has_moved {
            break;
        }
    }
    labels
}

fn move_to_best(hosts: &[usize], votes: &[Vec<(usize, i32)>], labels: &mut [usize]) -> bool {
    let (own, mut sums) = (labels[hosts[0]], BTreeMap::<usize, i32>::new());
    let outside = hosts.iter().flat_map(|&host| &votes[host]).filter(|(other, _)| hosts.binary_search(other).is_err());
    outside.for_each(|&(other, vote)| *sums.entry(labels[other]).or_default() += vote);
    let stay = sums.get(&own).copied().unwrap_or(0);
    let best = sums.into_iter().max_by_key(|&(label, sum)| (sum, Reverse(label))).filter(|&(_, sum)| sum > stay);
    best.inspect(|&(label, _)| hosts.iter().for_each(|&host| labels[host] = label)).is_some()
}
