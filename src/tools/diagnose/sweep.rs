//! The runs of many logs, with their hosts and GPUs.

use super::error::DiagnoseError;
use super::log::{Log, hosts_of};
use crate::formats::nccl_tests::row::Row;
use crate::formats::nccl_tests::{Device, Failure};
use crate::model::gpu::Gpu;
use crate::model::step::Pattern;
use crate::model::topology::{HostId, HostNames, short_name};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// A host of a run, and the GPUs of its ranks, by their position in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub host: HostId,
    /// Empty if the log does not say.
    pub gpus: Vec<u32>,
}

#[derive(Clone, Debug)]
pub struct Run {
    /// In [`Sweep::logs`].
    pub log: usize,
    /// Such as `all-reduce`, or nccl-tests' own name for what is no collective.
    pub test: String,
    pub pattern: Option<Pattern>,
    /// In rank order.
    pub members: Vec<Member>,
    /// Of its GPUs, as far as they are known.
    pub models: Vec<&'static str>,
    pub rows: Vec<Row>,
    pub failure: Option<Failure>,
}

impl Run {
    pub fn hosts(&self) -> impl Iterator<Item = HostId> + Clone {
        self.members.iter().map(|member| member.host)
    }

    pub fn ranks(&self) -> usize {
        self.members.iter().map(|member| member.gpus.len()).sum()
    }

    pub fn gpus_per_host(&self) -> usize {
        self.members.iter().map(|member| member.gpus.len()).max().unwrap_or(0)
    }
}

#[derive(Debug, Default)]
pub struct Sweep {
    /// The fabric's, or else those of the logs in the order of their names.
    pub hosts: Vec<String>,
    pub logs: Vec<String>,
    pub runs: Vec<Run>,
    /// Why each file that adds no run adds none.
    pub skipped: Vec<String>,
    /// How many of those tell of a crash.
    pub nameless_crashes: usize,
    /// What the first log with a crash says.
    pub first_trouble: Option<String>,
    /// If all are of one model.
    pub gpu: Option<Gpu>,
    /// By host: a number that the trays of one NVLink domain share.
    racks: Vec<u32>,
}

impl Sweep {
    /// A `fabric` comes with the NVLink domain of each of its hosts.
    pub fn new(logs: Vec<Log>, fabric: Option<(&HostNames<'_>, &[u32])>) -> Result<Self, DiagnoseError> {
        let (fabric, racks) = fabric.unzip();
        let hosts =
            fabric.map_or_else(|| hosts_of(&logs), |it| it.all().iter().map(|host| host.name.clone()).collect());
        let ids: FxHashMap<_, _> = hosts.iter().map(|name| short_name(name)).zip((0..).map(HostId)).collect();
        let id = |log: &Log, name: &str| match fabric {
            Some(fabric) => fabric.find(name).map_err(|cause| DiagnoseError::Host { log: log.name.clone(), cause }),
            None => Ok(ids[&short_name(name)]),
        };
        let tables = || logs.iter().flat_map(|log| &log.runs);
        let devices = || tables().flat_map(|run| &run.devices);
        let (buses, usual) = (Buses::of(devices(), fabric), tables().map(|run| run.hosts().len()).counts());
        let gpu = devices().filter_map(|device| device.gpu).all_equal_value().ok();
        let racks = racks.map_or_else(|| (0..hosts.len() as u32).collect(), <[_]>::to_vec);
        let mut sweep = Self { gpu, racks, ..Self::default() };
        for log in &logs {
            let listed: Vec<_> = log.listed.iter().map(|name| id(log, name)).try_collect()?;
            let in_name = Some(log.hosts_in_name(&ids)).filter(|it| {
                !it.is_empty() && (usual.keys().all(|&count| count == 0) || usual.contains_key(&it.len()))
            });
            let speakers = || log.speakers.iter().filter_map(|name| ids.get(&short_name(name))).copied().collect();
            let known = Some(listed).filter(|it| !it.is_empty()).or(in_name).unwrap_or_else(speakers);
            let (before, mut why_not) = (sweep.runs.len(), log.trouble.clone());
            for table in &log.runs {
                let member = |name| {
                    let own = table.devices.iter().filter(|device| device.host == name).collect_vec();
                    Ok(Member { host: id(log, name)?, gpus: buses.positions(name, &own) })
                };
                let mut members: Vec<_> =
                    table.hosts().into_iter().map(member).collect::<Result<_, DiagnoseError>>()?;
                let failure = table.failure.filter(|&failure| failure != Failure::UnderMinimum);
                // A run that fails before all its ranks have printed their lines still had all its hosts.
                let is_part = known.len() > members.len() && members.iter().all(|member| known.contains(&member.host));
                if is_part && (failure.is_some() || members.is_empty()) {
                    members = known.iter().map(|&host| Member { host, gpus: Vec::new() }).collect();
                }
                if failure.is_none() && table.ranks == Some(1) {
                    why_not = Some(format!("{}: its runs have one rank each; build nccl-tests with MPI=1", log.name));
                } else if !members.is_empty() && (failure.is_some() || !table.rows.is_empty()) {
                    let ((test, pattern), rows) = (log.test_of(table), table.rows.clone());
                    let models = table.devices.iter().filter_map(|it| Some(it.gpu?.name)).sorted().dedup().collect();
                    sweep.runs.push(Run { log: sweep.logs.len(), test, pattern, members, models, rows, failure });
                }
            }
            if sweep.runs.len() > before {
                sweep.logs.push(log.name.clone());
                sweep.first_trouble = sweep.first_trouble.or(why_not.filter(|_| log.has_crash()));
            } else {
                let why_not =
                    why_not.unwrap_or_else(|| format!("{}: the log names no host; keep its `Rank` lines", log.name));
                sweep.nameless_crashes += usize::from(log.has_crash());
                sweep.skipped.push(why_not);
            }
        }
        Ok(Self { hosts, ..sweep })
    }

    /// Whether `hosts` reach each other without the network.
    pub fn are_local(&self, hosts: impl IntoIterator<Item = HostId>) -> bool {
        hosts.into_iter().map(|host| self.racks[host.index()]).all_equal()
    }

    pub fn names(&self, hosts: impl IntoIterator<Item = HostId>) -> Vec<String> {
        hosts.into_iter().map(|host| self.hosts[host.index()].clone()).collect()
    }

    /// The hosts that have a run, in order.
    pub fn tested(&self) -> Vec<HostId> {
        self.runs.iter().flat_map(Run::hosts).sorted_unstable().dedup().collect()
    }
}

/// By host: the PCI addresses of its GPUs, if the logs show all of them.
struct Buses<'a>(FxHashMap<&'a str, BTreeSet<&'a str>>);

impl<'a> Buses<'a> {
    fn of(devices: impl Iterator<Item = &'a Device>, fabric: Option<&HostNames<'_>>) -> Self {
        let (mut buses, mut most) = (FxHashMap::<_, BTreeSet<_>>::default(), 0);
        for device in devices {
            let own = buses.entry(device.host.as_str()).or_default();
            own.extend(device.bus.as_deref());
            most = most.max(own.len()).max(device.index as usize + 1);
        }
        let installed = |name| fabric.and_then(|hosts| Some(hosts[hosts.get(name)?].npus.len()));
        buses.retain(|name, own| own.len() == installed(name).filter(|&gpus| gpus > 1).unwrap_or(most));
        Self(buses)
    }

    /// A launcher that shows each process only its own GPUs makes them all device 0.
    fn positions(&self, host: &str, devices: &[&Device]) -> Vec<u32> {
        let by_bus = |device: &&Device| {
            Some(self.0.get(host)?.iter().position(|&bus| Some(bus) == device.bus.as_deref())? as u32)
        };
        let choices =
            [devices.iter().map(by_bus).collect(), Some(devices.iter().map(|device| device.index).collect_vec())];
        let distinct = choices.into_iter().flatten().find(|gpus: &Vec<u32>| gpus.iter().all_unique());
        distinct.unwrap_or_else(|| (0..devices.len() as u32).collect())
    }
}
