//! What one file tells, and what its name adds where a run names neither its hosts nor its test.

use crate::formats::nccl_tests::row::Row;
use crate::formats::nccl_tests::{self, Failure, Table};
use crate::formats::text::{InputError, Source};
use crate::model::collective::Kind;
use crate::model::step::Pattern;
use crate::model::topology::{HostId, short_name};
use crate::support::host_list;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::path::Path;

/// Starts the line on which a plan's script lists a run's hosts. A run that dies early prints none itself.
pub const HOSTS_LINE: &str = "# Hosts:";

/// Starts the name of a test that no log gives.
pub const UNNAMED: &str = "unnamed";

#[derive(Default)]
pub struct Log {
    pub(super) name: String,
    pub(super) runs: Vec<Table>,
    /// The hosts on its [`HOSTS_LINE`].
    pub(super) listed: Vec<String>,
    /// The hosts that report a failure, if no run lists its ranks.
    pub(super) speakers: Vec<String>,
    /// Its first failure, or why it cannot be read.
    pub(super) trouble: Option<String>,
}

/// The hosts that the logs name, in the order of their names.
pub fn hosts_of(logs: &[Log]) -> Vec<String> {
    let ranks = logs.iter().flat_map(|log| &log.runs).flat_map(|run| &run.devices).map(|device| &device.host);
    let names = logs.iter().flat_map(|log| &log.listed).chain(ranks).chain(logs.iter().flat_map(|log| &log.speakers));
    let names = names.dedup().unique_by(|name| short_name(name));
    names.cloned().sorted_by_cached_key(|name| host_list::name_order(name)).collect()
}

impl Log {
    pub fn read(name: &str, source: Result<Source, InputError>) -> Self {
        let first_line = |error: InputError| error.to_string().lines().next().unwrap_or_default().to_owned();
        let source = match source {
            Ok(source) => source,
            Err(error) => return Self { name: name.into(), trouble: Some(first_line(error)), ..Self::default() },
        };
        let (nccl_tests::Log { tables, mut runs, failures, .. }, lines) =
            (nccl_tests::read(&source), || source.text.lines());
        let listed = lines().next().and_then(|line| line.strip_prefix(HOSTS_LINE)).unwrap_or_default();
        if runs.is_empty() && (!listed.is_empty() || source.text.trim().is_empty()) {
            runs.push(Table { failure: Some(Failure::BrokeOff), ..Table::default() });
        }
        let has_ranks = runs.iter().any(|run| !run.devices.is_empty());
        let speakers = lines().take_while(|_| !has_ranks).filter_map(speaker).unique().map(str::to_owned).collect();
        // The launcher's own report of a missing program gives only an exit code.
        let missing = lines().take_while(|_| !has_ranks).find(|line| line.contains("No such file or directory"));
        let failure = missing.map(|line| format!("{name}: {line:.200}")).or(failures.first().map(ToString::to_string));
        let no_run = || format!("{name}: no run of nccl-tests is in it");
        let error = tables.err().map(|error| if error.line().is_some() { first_line(error) } else { no_run() });
        let listed = listed.split_whitespace().map(str::to_owned).collect();
        Self { name: name.into(), runs, listed, speakers, trouble: failure.or(error) }
    }

    pub(super) fn has_crash(&self) -> bool {
        self.runs.iter().any(|run| run.failure >= Some(Failure::WrongValues))
    }

    /// The hosts whose names stand as words in its file's name, such as `pair_gpu01-gpu02.log`.
    pub(super) fn hosts_in_name(&self, ids: &FxHashMap<String, HostId>) -> Vec<HostId> {
        let name = Path::new(&self.name).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let marks = name.match_indices(|c: char| !c.is_alphanumeric()).map(|(at, mark)| (at, at + mark.len()));
        let marks = [(0, 0)].into_iter().chain(marks).chain([(name.len(), name.len())]).collect_vec();
        let words = marks.iter().tuple_combinations().map(|(before, after)| &name[before.1..after.0]);
        words.filter_map(|word| ids.get(word)).copied().unique().collect()
    }

    /// The name of a run's test, and what the model calls it.
    pub(super) fn test_of(&self, table: &Table) -> (String, Option<Pattern>) {
        match (table.other_test.as_deref(), table.kind.or_else(|| self.unnamed_kind(table))) {
            (Some("sendrecv"), _) => ("send-recv".into(), Some(Pattern::Shift)),
            (Some(test), _) => (test.into(), None),
            (_, Some(kind)) => (kind.name().into(), Some(Pattern::Collective(kind))),
            _ if table.rows.iter().any(|row| row.reduces == Some(true)) => (format!("{UNNAMED} reduction"), None),
            _ => (format!("{UNNAMED} test"), None),
        }
    }

    /// Old versions name no test. The path may, and only an all-reduce has its ratio of bandwidths and a reduction.
    fn unnamed_kind(&self, table: &Table) -> Option<Kind> {
        let fits = |kind: Kind, row: &Row| {
            let factor = kind.bus_factor(table.devices.len().max(1));
            row.busbw.is_some_and(|busbw| (busbw / row.algbw / factor - 1.0).abs() < 0.01)
        };
        let (row, path) = (table.rows.last()?, self.name.to_lowercase().replace(['-', '_'], ""));
        let named =
            Kind::ALL.iter().copied().filter(|kind| !kind.is_custom() && path.contains(&kind.name().replace('-', "")));
        let named = named.filter(|&kind| fits(kind, row)).max_by_key(|kind| kind.name().len());
        named.or(Some(Kind::AllReduce).filter(|&kind| row.reduces == Some(true) && fits(kind, row)))
    }
}

/// The host of `gpu03: Test CUDA failure` or of `srun: error: gpu03: task 0: Killed`.
fn speaker(line: &str) -> Option<&str> {
    let words = line.split_whitespace().collect_vec();
    let host = words.windows(4).find_map(|words| match *words {
        [host, "Test", _, "failure"] | ["srun:", "error:", host, "task" | "tasks"] => host.strip_suffix(':'),
        _ => None,
    });
    host?
        .rsplit(':')
        .next()
        .filter(|host| host.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)) && !host.is_empty())
}
