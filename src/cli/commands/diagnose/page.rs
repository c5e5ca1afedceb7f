//! What the HTML page of a diagnosis shows.

use super::report::{Report, SuspectRow};
use crate::formats::html::diagnosis::{self as page, Outcome, Pair};
use crate::model::topology::HostId;
use crate::support::units::Bytes;
use crate::tools::diagnose::{Diagnosis, Fabric, Part, Suspect, Sweep, Symptom};
use itertools::Itertools;

pub fn of<'a>(
    sweep: &Sweep,
    fabric: Option<&Fabric<'a>>,
    diagnosis: &Diagnosis,
    report: &Report<'_>,
) -> page::Diagnosis<'a> {
    let switches = fabric.map_or(&[][..], |fabric| &fabric.switches);
    // Hosts that are fast with each other then form a block of the heat map.
    let group = |host: &HostId| {
        diagnosis.suspects.iter().position(|it| matches!(&it.part, Part::Group(own) if own.contains(host)))
    };
    let leaf = |host: &HostId| switches.iter().position(|switch| switch.below.contains_key(host));
    let order =
        (0..sweep.hosts.len() as u32).map(HostId).sorted_by_cached_key(|host| (group(host), leaf(host))).collect_vec();
    let places = (0..order.len()).sorted_by_key(|&place| order[place]).collect_vec();
    let placed = |hosts: &[HostId]| hosts.iter().map(|host| places[host.index()]).collect_vec();

    let suspect = |(suspect, row): (&Suspect, &SuspectRow)| page::Suspect {
        kind: row.kind,
        name: row.name.clone(),
        slowdown_percent: (suspect.symptom != Symptom::Fails).then_some(row.slowdown_percent),
        certain: row.certain,
        evidence: row.evidence.clone(),
        hosts: placed(&suspect.part.hosts(switches)),
        links: fabric
            .filter(|_| !matches!(suspect.part, Part::Host(_)))
            .map_or(Vec::new(), |it| it.links(&suspect.part)),
        switch: if let Part::Switch(own) = &suspect.part {
            own.iter().exactly_one().ok().map(|&at| switches[at].node)
        } else {
            None
        },
    };
    // One map shows one test: that of the most GPUs, among those that ran on most pairs.
    let tests = diagnosis.comparisons.iter().zip(&report.tests).filter(|(_, test)| test.hosts == 2).rev();
    let most = tests.clone().map(|(_, test)| test.runs).max().unwrap_or(0);
    let shown = tests.filter(|(_, test)| 2 * test.runs > most).max_by_key(|(_, test)| test.ranks);
    let timed = shown.iter().flat_map(|(comparison, test)| {
        let busbw = move |micros: f64| 1e9 * test.healthy_busbw_gb_per_s * comparison.healthy_micros / micros;
        comparison.runs.iter().map(move |it| (it.run, Outcome::Measured { busbw: busbw(it.micros), share: it.share }))
    });
    let is_shown = |at: &usize| shown.is_none_or(|(_, test)| [0, test.ranks].contains(&sweep.runs[*at].ranks()));
    let failed = (0..sweep.runs.len())
        .filter(|&at| sweep.runs[at].failure.is_some())
        .filter(is_shown)
        .map(|at| (at, Outcome::Crashed));
    let pair = |(run, outcome): (usize, Outcome)| {
        let (a, b) = sweep.runs[run].hosts().collect_tuple()?;
        Some(Pair { hosts: [places[a.index()], places[b.index()]], outcome })
    };
    let legend =
        shown.map(|(_, it)| format!("The map shows {} on {} ranks at {}.", it.test, it.ranks, Bytes(it.size_bytes)));
    page::Diagnosis {
        verdict: [format!("{}.", report.verdict)].into_iter().chain(legend).collect(),
        suspects: diagnosis.suspects.iter().zip(&report.suspects).map(suspect).collect(),
        pairs: timed.chain(failed).filter_map(pair).collect(),
        next_tests: diagnosis.next_tests.iter().map(|test| placed(test)).collect(),
        hosts: sweep.names(order),
        topology: fabric.map(|fabric| &fabric.cluster.topology),
    }
}
