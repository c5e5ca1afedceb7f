//! A diagnosis as data, in the words and units of its report.

use crate::model::step::Pattern;
use crate::model::topology::HostId;
use crate::support::host_list;
use crate::support::names::count;
use crate::tools::diagnose::{Comparison, Diagnosis, Fabric, Suspect, Sweep, failure_words};
use itertools::Itertools;
use serde::Serialize;

/// The verdict counts the hosts of a longer list.
const LONGEST_NAME: usize = 48;

#[derive(Serialize)]
pub struct Report<'a> {
    pub verdict: String,
    pub hosts: usize,
    pub logs: usize,
    pub runs: usize,
    pub suspects: Vec<SuspectRow>,
    pub next_tests: Vec<Vec<String>>,
    /// No suspects, but without a healthy run.
    pub hidden_hosts: Vec<String>,
    pub hidden_uplinks: Vec<String>,
    /// Those of the fabric that no log names.
    pub untested_hosts: Vec<String>,
    pub failed: Vec<RunRow<'a>>,
    pub unexplained: Vec<RunRow<'a>>,
    pub tests: Vec<TestRow<'a>>,
    pub skipped: &'a [String],
}

#[derive(Serialize)]
pub struct SuspectRow {
    pub kind: &'static str,
    pub name: String,
    pub hosts: Vec<String>,
    /// The bandwidth that its runs lose.
    pub slowdown_percent: f64,
    pub certain: bool,
    pub evidence: String,
    /// The names of the suspects that would explain the same runs.
    pub rivals: Vec<String>,
}

#[derive(Serialize)]
pub struct RunRow<'a> {
    pub log: &'a str,
    pub hosts: Vec<String>,
    pub outcome: &'static str,
}

/// Runs that were compared with each other.
#[derive(Serialize)]
pub struct TestRow<'a> {
    pub test: &'a str,
    pub hosts: usize,
    pub ranks: usize,
    pub size_bytes: u64,
    pub runs: usize,
    pub healthy_busbw_gb_per_s: f64,
    pub predicted_busbw_gb_per_s: Option<f64>,
    pub slowest_busbw_gb_per_s: f64,
    /// Not so for a run that has neither a peer nor a prediction.
    pub compared: bool,
}

impl<'a> Report<'a> {
    pub fn new(sweep: &'a Sweep, fabric: Option<&Fabric<'_>>, diagnosis: &Diagnosis) -> Self {
        let suspect = |it: &Suspect| SuspectRow {
            kind: it.part.kind(),
            name: it.part.name(sweep, fabric),
            hosts: sweep.names(it.part.hosts(fabric.map_or(&[], |fabric| &fabric.switches))),
            slowdown_percent: 100.0 * (1.0 - it.share),
            certain: it.is_certain,
            evidence: it.evidence(sweep),
            rivals: it.rivals.iter().map(|part| part.name(sweep, fabric)).collect(),
        };
        let run = |at: usize| {
            let run = &sweep.runs[at];
            RunRow {
                log: &sweep.logs[run.log],
                hosts: sweep.names(run.hosts()),
                outcome: run.failure.map_or("slow", failure_words),
            }
        };
        let failed = (0..sweep.runs.len()).filter(|&at| sweep.runs[at].failure.is_some()).map(run);
        let (tested, suspects) = (sweep.tested(), diagnosis.suspects.iter().map(suspect).collect_vec());
        let untested = (0..sweep.hosts.len() as u32).map(HostId).filter(|host| tested.binary_search(host).is_err());
        Self {
            verdict: verdict(&suspects, tested.len()) + &reservations(sweep, diagnosis),
            hosts: tested.len(),
            logs: sweep.logs.len(),
            runs: sweep.runs.len(),
            suspects,
            next_tests: diagnosis.next_tests.iter().map(|test| sweep.names(test.iter().copied())).collect(),
            hidden_hosts: sweep.names(diagnosis.hidden.iter().copied()),
            hidden_uplinks: diagnosis.hidden_uplinks.iter().map(|part| part.name(sweep, fabric)).collect(),
            untested_hosts: sweep.names(untested),
            failed: failed.unique_by(|row| (row.log, row.hosts.clone())).collect(),
            unexplained: diagnosis.unexplained.iter().copied().map(run).collect(),
            tests: diagnosis.comparisons.iter().map(|comparison| test(sweep, comparison)).collect(),
            skipped: &sweep.skipped,
        }
    }
}

fn test<'a>(sweep: &'a Sweep, comparison: &Comparison) -> TestRow<'a> {
    let run = &sweep.runs[comparison.runs[0].run];
    let factor = if let Some(Pattern::Collective(kind)) = run.pattern { kind.bus_factor(run.ranks()) } else { 1.0 };
    let busbw = |micros: f64| factor * comparison.size.0 as f64 / micros / 1e3;
    TestRow {
        test: &run.test,
        hosts: run.members.len(),
        ranks: run.ranks(),
        size_bytes: comparison.size.0,
        runs: comparison.runs.len(),
        healthy_busbw_gb_per_s: busbw(comparison.healthy_micros),
        predicted_busbw_gb_per_s: comparison.predicted_micros.map(busbw),
        slowest_busbw_gb_per_s: busbw(comparison.runs.iter().map(|it| it.micros).fold(0.0, f64::max)),
        compared: comparison.is_judged,
    }
}

/// What keeps a verdict from being the whole answer.
fn reservations(sweep: &Sweep, diagnosis: &Diagnosis) -> String {
    let hidden = Some(diagnosis.hidden.len())
        .filter(|&hosts| hosts > 0)
        .map(|hosts| format!(". Not cleared: {}", count(hosts, "host")));
    let crashes = Some(sweep.nameless_crashes)
        .filter(|&logs| logs > 0)
        .map(|logs| format!(". A crash on unknown hosts is in {}", count(logs, "log")));
    hidden.into_iter().chain(crashes).collect()
}

fn verdict(suspects: &[SuspectRow], hosts: usize) -> String {
    let list = |certain: bool| {
        let by_kind = suspects.iter().filter(|it| it.certain == certain).into_group_map_by(|it| it.kind);
        let words = |(kind, own): (&str, Vec<&SuspectRow>)| match (kind, &own[..]) {
            ("host", _) => {
                let names = own.iter().map(|it| &it.name).sorted_by_cached_key(|name| host_list::name_order(name));
                let list = Some(host_list::compress(names)).filter(|list| own.len() == 1 || list.len() <= LONGEST_NAME);
                list.unwrap_or_else(|| count(own.len(), kind))
            }
            ("nic", [one]) => format!("NIC {}", one.name),
            ("nic", _) => count(own.len(), "NIC"),
            ("link", [one]) if one.name.starts_with("uplinks") => format!("the {}", one.name),
            (_, [one]) if one.name.len() > LONGEST_NAME => format!("a {kind} of {}", count(one.hosts.len(), "host")),
            (_, [one]) => format!("the {kind} {}", one.name),
            _ => count(own.len(), kind),
        };
        by_kind.into_iter().sorted_by_key(|(kind, _)| (*kind != "host", *kind)).map(words).join(", ")
    };
    match (list(true), list(false)) {
        (sure, unsure) if sure.is_empty() && unsure.is_empty() => format!("No suspect among {}", count(hosts, "host")),
        (sure, unsure) if unsure.is_empty() => format!("At fault: {sure}"),
        (sure, unsure) if sure.is_empty() => format!("In doubt: {unsure}"),
        (sure, unsure) => format!("At fault: {sure}. In doubt: {unsure}"),
    }
}
