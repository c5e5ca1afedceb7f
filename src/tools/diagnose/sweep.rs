//! The runs of many logs, with their hosts and GPUs.

use super::error::DiagnoseError;
use crate::formats::nccl_tests::row::Row;
use crate::formats::nccl_tests::{self, Device, Failure, Table};
use crate::formats::text::{InputError, Source};
use crate::model::collective::Kind;
use crate::model::gpu::Gpu;
use crate::model::step::Pattern;
use crate::model::topology::{HostId, HostNames, short_name};
use crate::support::host_list;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::path::Path;

/// Starts the line on which a plan's script lists a run's hosts. A run that dies early prints none itself.
pub const HOSTS_LINE: &str = "# Hosts:";

/// What one file tells, without its text.
pub struct Log {
    name: String,
    runs: Vec<Table>,
    /// The hosts on its [`HOSTS_LINE`].
    listed: Vec<String>,
    /// Its first failure, or why it cannot be read.
    trouble: Option<String>,
}

impl Log {
    pub fn read(name: &str, source: Result<Source, InputError>) -> Self {
        let first_line = |error: InputError| error.to_string().lines().next().unwrap_or_default().to_owned();
        let source = match source {
            Ok(source) => source,
            Err(error) => {
                return Self { name: name.into(), runs: vec![], listed: vec![], trouble: Some(first_line(error)) };
            }
        };
        let nccl_tests::Log { tables, mut runs, failures, .. } = nccl_tests::read(&source);
        let listed = source.text.lines().next().and_then(|line| line.strip_prefix(HOSTS_LINE)).unwrap_or_default();
        if runs.is_empty() && (!listed.is_empty() || source.text.trim().is_empty()) {
            runs.push(Table { failure: Some(Failure::BrokeOff), ..Table::default() });
        }
        let no_run = || format!("{name}: no run of nccl-tests is in it");
        let error = tables.err().map(|error| if error.line().is_some() { first_line(error) } else { no_run() });
        let trouble = failures.first().map(|failure| format!("{failure}, on hosts that it does not name")).or(error);
        Self { name: name.into(), runs, listed: listed.split_whitespace().map(str::to_owned).collect(), trouble }
    }
}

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
    pub gpu: Option<Gpu>,
}

/// The hosts that the logs name, in the order of their names.
pub fn hosts_of(logs: &[Log]) -> Vec<String> {
    let ranks = logs.iter().flat_map(|log| &log.runs).flat_map(|run| &run.devices).map(|device| &device.host);
    let names = logs.iter().flat_map(|log| &log.listed).chain(ranks).dedup().unique_by(|name| short_name(name));
    names.cloned().sorted_by_cached_key(|name| host_list::name_order(name)).collect()
}

impl Sweep {
    pub fn new(logs: Vec<Log>, fabric: Option<&HostNames<'_>>) -> Result<Self, DiagnoseError> {
        let hosts =
            fabric.map_or_else(|| hosts_of(&logs), |it| it.all().iter().map(|host| host.name.clone()).collect());
        let ids: FxHashMap<_, _> = hosts.iter().map(|name| short_name(name)).zip((0..).map(HostId)).collect();
        let id = |log: &Log, name: &str| match fabric {
            Some(fabric) => fabric.find(name).map_err(|cause| DiagnoseError::Host { log: log.name.clone(), cause }),
            None => Ok(ids[&short_name(name)]),
        };
        let devices = || logs.iter().flat_map(|log| &log.runs).flat_map(|run| &run.devices);
        let (buses, gpu) = (Buses::of(devices(), fabric), devices().find_map(|device| device.gpu));
        let usual =
            logs.iter().flat_map(|log| &log.runs).map(|run| run.hosts().len()).filter(|&count| count > 0).counts();
        let mut sweep = Self { gpu, ..Self::default() };
        for log in &logs {
            let listed: Vec<_> = log.listed.iter().map(|name| id(log, name)).try_collect()?;
            let before = sweep.runs.len();
            for table in &log.runs {
                let member = |name| {
                    let own = table.devices.iter().filter(|device| device.host == name).collect_vec();
                    Ok(Member { host: id(log, name)?, gpus: buses.positions(name, &own) })
                };
                let mut members: Vec<_> =
                    table.hosts().into_iter().map(member).collect::<Result<_, DiagnoseError>>()?;
                let failure = table.failure.filter(|&failure| failure != Failure::UnderMinimum);
                // A run that fails before all its ranks have printed their lines still had all its hosts.
                if failure.is_some() || members.is_empty() {
                    let named = Some(in_file_name(&log.name, &ids))
                        .filter(|it| usual.is_empty() || usual.contains_key(&it.len()));
                    let known = if listed.is_empty() { named.unwrap_or_default() } else { listed.clone() };
                    if known.len() > members.len() && members.iter().all(|member| known.contains(&member.host)) {
                        members = known.into_iter().map(|host| Member { host, gpus: Vec::new() }).collect();
                    }
                }
                if !members.is_empty() && (failure.is_some() || !table.rows.is_empty()) {
                    let (test, pattern) = test_of(table);
                    sweep.runs.push(Run {
                        log: sweep.logs.len(),
                        test,
                        pattern,
                        members,
                        rows: table.rows.clone(),
                        failure,
                    });
                }
            }
            if sweep.runs.len() > before {
                sweep.logs.push(log.name.clone());
            } else {
                let nameless = || format!("{}: the log names no host; keep its `Rank` lines", log.name);
                sweep.skipped.push(log.trouble.clone().unwrap_or_else(nameless));
            }
        }
        Ok(Self { hosts, ..sweep })
    }

    pub fn names(&self, hosts: impl IntoIterator<Item = HostId>) -> Vec<String> {
        hosts.into_iter().map(|host| self.hosts[host.index()].clone()).collect()
    }

    /// The hosts that have a run, in order.
    pub fn tested(&self) -> Vec<HostId> {
        self.runs.iter().flat_map(Run::hosts).sorted_unstable().dedup().collect()
    }
}

fn test_of(table: &Table) -> (String, Option<Pattern>) {
    match (table.kind, table.other_test.as_deref()) {
        (Some(kind), _) => (kind.name().into(), Some(Pattern::Collective(kind))),
        (_, Some("sendrecv")) => ("send-recv".into(), Some(Pattern::Shift)),
        (_, Some(test)) => (test.into(), None),
        // Old versions name no test. Only an all-reduce has this ratio of bandwidths, and a reduction.
        (None, None) => {
            let factor = Kind::AllReduce.bus_factor(table.devices.len().max(1));
            let fits = |row: &Row| {
                row.reduces == Some(true) && row.busbw.is_some_and(|it| (it / row.algbw / factor - 1.0).abs() < 0.01)
            };
            match table.rows.last() {
                Some(row) if fits(row) => test_of(&Table { kind: Some(Kind::AllReduce), ..Table::default() }),
                row => (
                    format!(
                        "unnamed {}",
                        if row.is_some_and(|it| it.reduces == Some(true)) { "reduction" } else { "test" }
                    ),
                    None,
                ),
            }
        }
    }
}

/// The hosts whose names stand as words in a log's file name, such as `pair_gpu01-gpu02.log`.
fn in_file_name(log: &str, ids: &FxHashMap<String, HostId>) -> Vec<HostId> {
    let name = Path::new(log).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let marks = name.match_indices(|c: char| !c.is_alphanumeric()).map(|(at, mark)| (at, at + mark.len()));
    let marks = [(0, 0)].into_iter().chain(marks).chain([(name.len(), name.len())]).collect_vec();
    let words = marks.iter().tuple_combinations().map(|(before, after)| &name[before.1..after.0]);
    words.filter_map(|word| ids.get(word)).copied().unique().collect()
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
