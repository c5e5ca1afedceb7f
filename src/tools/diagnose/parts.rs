//! The parts that could be at fault, each with the runs that pass through it.

use super::fabric::{Fabric, Switch};
use super::sweep::{Member, Run, Sweep};
use crate::model::topology::HostId;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    Host(HostId),
    /// The NIC of the GPU at this position.
    Nic(HostId, u32),
    /// The NICs at this position in all these hosts, which one leaf may serve.
    Rail(Vec<HostId>, u32),
    /// Of switches that no run tells apart, such as the spines of a pod. They are positions in [`Fabric::switches`].
    Uplinks(Vec<usize>),
    Switch(Vec<usize>),
    /// Hosts that are slow with all others, and not with each other.
    Group(Vec<HostId>),
    /// The path between these hosts and no others.
    Together(Vec<HostId>),
    /// What all these hosts have in common.
    All(Vec<HostId>),
}

#[derive(Clone, Debug)]
pub struct Candidate {
    pub part: Part,
    /// In [`Sweep::runs`], rising.
    pub runs: Vec<usize>,
}

impl Part {
    /// In order.
    pub fn hosts(&self, switches: &[Switch]) -> Vec<HostId> {
        match self {
            Self::Host(host) | Self::Nic(host, _) => vec![*host],
            Self::Uplinks(own) | Self::Switch(own) => switches[own[0]].below.keys().copied().collect(),
            Self::Rail(hosts, _) | Self::Group(hosts) | Self::Together(hosts) | Self::All(hosts) => hosts.clone(),
        }
    }

    fn carries(&self, members: &[Member], switches: &[Switch]) -> bool {
        let uses =
            |member: &Member, gpus: &[u32]| member.gpus.is_empty() || member.gpus.iter().any(|it| gpus.contains(it));
        let enters =
            |switch: &Switch| members.iter().any(|it| switch.below.get(&it.host).is_some_and(|gpus| uses(it, gpus)));
        let holds = |switch: &Switch| members.iter().all(|member| switch.below.contains_key(&member.host));
        let among =
            |hosts: &[HostId]| members.iter().filter(|member| hosts.binary_search(&member.host).is_ok()).count();
        match self {
            Self::Host(host) => among(&[*host]) > 0,
            Self::Nic(host, gpu) => members.iter().any(|it| it.host == *host && uses(it, &[*gpu])),
            Self::Rail(hosts, gpu) => {
                members.iter().any(|it| uses(it, &[*gpu]) && hosts.binary_search(&it.host).is_ok())
            }
            Self::Uplinks(own) => own.iter().any(|&at| enters(&switches[at]) && !holds(&switches[at])),
            Self::Switch(own) => own
                .iter()
                .map(|&at| &switches[at])
                .any(|switch| enters(switch) && !switch.children.iter().any(|&child| holds(&switches[child]))),
            Self::Group(hosts) => (1..members.len()).contains(&among(hosts)),
            Self::Together(hosts) => among(hosts) == hosts.len() && hosts.len() == members.len(),
            Self::All(hosts) => among(hosts) > 0,
        }
    }
}

/// Finds the runs of parts.
pub struct Finder<'a> {
    pub sweep: &'a Sweep,
    pub switches: &'a [Switch],
    by_host: Vec<Vec<usize>>,
}

impl<'a> Finder<'a> {
    pub fn new(sweep: &'a Sweep, fabric: Option<&'a Fabric<'_>>) -> Self {
        let mut by_host = vec![Vec::new(); sweep.hosts.len()];
        (0..).zip(&sweep.runs).for_each(|(at, run)| run.hosts().for_each(|host| by_host[host.index()].push(at)));
        Self { sweep, switches: fabric.map_or(&[], |fabric| &fabric.switches), by_host }
    }

    /// Whether a run on `members` passes through a part.
    pub fn carries(&self, part: &Part, members: &[Member]) -> bool {
        let is_network = matches!(part, Part::Nic(..) | Part::Rail(..) | Part::Uplinks(_) | Part::Switch(_));
        !(is_network && self.sweep.are_local(members.iter().map(|it| it.host))) && part.carries(members, self.switches)
    }

    pub fn candidate(&self, part: Part) -> Candidate {
        let near = part.hosts(self.switches).into_iter().flat_map(|host| &self.by_host[host.index()]);
        let runs = near.copied().sorted_unstable().dedup();
        Candidate { runs: runs.filter(|&at| self.carries(&part, &self.sweep.runs[at].members)).collect(), part }
    }

    /// The hosts, the NICs that some runs single out, and the switches and their uplinks.
    pub fn hardware(&self) -> Vec<Candidate> {
        let tested = self.sweep.tested();
        let nics =
            tested.iter().flat_map(|&host| self.tested_gpus(host).into_iter().map(move |gpu| Part::Nic(host, gpu)));
        let parts = tested.iter().copied().map(Part::Host).chain(nics);
        parts.map(|part| self.candidate(part)).chain(self.network()).collect()
    }

    /// Those of a host's GPUs that some of its runs use, and other runs of the same test do not.
    fn tested_gpus(&self, host: HostId) -> Vec<u32> {
        let runs =
            self.by_host[host.index()].iter().map(|&at| &self.sweep.runs[at]).filter(|run| run.members.len() > 1);
        let gpus = |run: &'a Run| run.members.iter().filter(move |member| member.host == host).flat_map(|it| &it.gpus);
        let series = runs.into_group_map_by(|run| (&run.test, run.gpus_per_host())).into_values();
        let singled = series.flat_map(|runs| {
            let counts = runs.iter().flat_map(|run| gpus(run)).counts();
            counts.into_iter().filter(move |&(_, count)| count < runs.len()).map(|(gpu, _)| *gpu)
        });
        singled.sorted_unstable().dedup().collect()
    }

    /// A switch above one host cannot be told from that host.
    fn network(&self) -> Vec<Candidate> {
        let alike = (0..self.switches.len()).filter(|&at| self.switches[at].below.len() > 1);
        let alike = alike.into_group_map_by(|&at| (self.switches[at].level, &self.switches[at].below)).into_values();
        let mut found = BTreeMap::<_, Vec<usize>>::new();
        let mut numbers = FxHashMap::default();
        for own in alike.sorted() {
            let first = &self.switches[own[0]];
            for is_uplinks in [true, false].into_iter().filter(|&it| !it || !first.uplinks.is_empty()) {
                let Candidate { part, runs } = self.candidate(part(is_uplinks, vec![own[0]]));
                let next = numbers.len();
                let number = *numbers.entry((first.level, part.hosts(self.switches), runs)).or_insert(next);
                found.entry((!is_uplinks, number)).or_default().extend(&own);
            }
        }
        let runs: FxHashMap<_, _> = numbers.into_iter().map(|((.., runs), number)| (number, runs)).collect();
        let all = found
            .into_iter()
            .map(|((is_switch, number), own)| Candidate { part: part(!is_switch, own), runs: runs[&number].clone() });
        all.filter(|candidate| !candidate.runs.is_empty()).collect()
    }
}

fn part(is_uplinks: bool, switches: Vec<usize>) -> Part {
    if is_uplinks { Part::Uplinks(switches) } else { Part::Switch(switches) }
}
