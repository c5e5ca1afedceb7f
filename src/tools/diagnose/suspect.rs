//! A part that the logs speak against, and that in words.

use super::fabric::Fabric;
use super::parts::{Finder, Part};
use super::sweep::Sweep;
use crate::formats::nccl_tests::Failure;
use crate::model::topology::HostId;
use crate::support::host_list;
use crate::support::names::count;
use crate::support::units::Bytes;
use itertools::Itertools;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symptom {
    /// With a run that shows its usual slowness, and the size at which it does.
    Slow {
        typical: Option<(usize, Bytes)>,
    },
    Fails,
    SlowAtTimes,
    /// Even the best of its runs are.
    SlowerThanPredicted,
}

#[derive(Clone, Debug)]
pub struct Suspect {
    pub part: Part,
    pub symptom: Symptom,
    /// Of a healthy run's bandwidth, what its runs get. One that fails gets none.
    pub share: f64,
    /// In [`Sweep::runs`]: those that speak against it.
    pub bad: Vec<usize>,
    /// How many could have.
    pub runs: usize,
    pub is_certain: bool,
    /// The parts that would explain the same runs as well.
    pub rivals: Vec<Part>,
}

impl Finder<'_> {
    /// Whether `runs` share a host that is not the part's. That host, or the path to it, may then be the cause.
    pub fn have_other_host_in_common(&self, part: &Part, runs: &[usize]) -> bool {
        let (own, hosts) = (part.hosts(self.switches), |&at: &usize| self.sweep.runs[at].hosts());
        let is_other = |host: &HostId| own.binary_search(host).is_err();
        runs.first().is_none_or(|first| {
            hosts(first).filter(is_other).any(|host| runs.iter().all(|run| hosts(run).contains(&host)))
        })
    }
}

impl Part {
    /// As scripts know it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Host(_) => "host",
            Self::Nic(..) | Self::Rail(..) => "nic",
            Self::Uplinks(_) => "link",
            Self::Together(hosts) if hosts.len() == 2 => "link",
            Self::Switch(_) => "switch",
            Self::Group(_) | Self::Together(_) | Self::All(_) => "group",
        }
    }

    /// A host's and a NIC's are as the fault flags take them.
    pub fn name(&self, sweep: &Sweep, fabric: Option<&Fabric<'_>>) -> String {
        let switches = |own: &[usize]| {
            let labels = fabric.iter().flat_map(|it| own.iter().map(|&at| it.intact().label(it.switches[at].node)));
            host_list::compress(labels.sorted_by_cached_key(|label| host_list::name_order(label)))
        };
        let nics = |hosts: &[HostId], gpu: u32| {
            let nic = fabric.and_then(|it| it.nic_of(hosts[0], gpu)).unwrap_or(gpu as usize);
            let device = fabric.filter(|_| hosts.len() == 1).and_then(|it| it.hosts[hosts[0]].nics.get(nic).cloned());
            format!(
                "{}:{}",
                host_list::compress(sweep.names(hosts.iter().copied())),
                device.unwrap_or_else(|| nic.to_string())
            )
        };
        match self {
            Self::Host(host) => sweep.hosts[host.index()].clone(),
            Self::Nic(host, gpu) => nics(&[*host], *gpu),
            Self::Rail(hosts, gpu) => nics(hosts, *gpu),
            Self::Uplinks(own) => format!("uplinks of {}", switches(own)),
            Self::Switch(own) => switches(own),
            Self::Together(hosts) if hosts.len() == 2 => sweep.names(hosts.iter().copied()).join(" to "),
            Self::Group(hosts) | Self::Together(hosts) | Self::All(hosts) => {
                host_list::compress(sweep.names(hosts.iter().copied()))
            }
        }
    }
}

impl Suspect {
    /// Such as `slow in 3 of its 3 runs`.
    pub fn evidence(&self, sweep: &Sweep) -> String {
        let (bad, runs) = (self.bad.len(), count(self.runs, "run"));
        let failures = self.bad.iter().filter_map(|&at| sweep.runs[at].failure).sorted().rev().dedup();
        let tests = || self.bad.iter().map(|&at| &sweep.runs[at].test).unique().join(" and ");
        let whose = match self.part {
            Part::Group(_) | Part::Uplinks(_) => format!("{runs} with other hosts"),
            Part::Nic(_, gpu) | Part::Rail(_, gpu) => format!("{runs} that use GPU {gpu}"),
            _ => runs,
        };
        match self.symptom {
            Symptom::Slow { .. } | Symptom::SlowAtTimes => format!("slow in {bad} of {whose}"),
            Symptom::Fails if matches!(self.part, Part::All(_)) => {
                let first = sweep.first_trouble.iter().map(|trouble| format!(": {trouble}")).join("");
                format!("every run failed, so check the setup first{first}")
            }
            Symptom::Fails => format!("{} in {bad} of {whose}", failures.map(failure_words).join(" or ")),
            Symptom::SlowerThanPredicted => {
                format!(
                    "even the best runs of {} reach only {:.0}% of the predicted bandwidth",
                    tests(),
                    100.0 * self.share
                )
            }
        }
    }
}

pub fn failure_words(failure: Failure) -> &'static str {
    match failure {
        Failure::Crashed => "crashed",
        Failure::WrongValues => "gave wrong values",
        Failure::BrokeOff => "broke off",
        Failure::UnderMinimum => "missed its minimum",
    }
}
