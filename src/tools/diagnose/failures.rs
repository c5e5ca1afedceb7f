//! The fewest parts that explain bad runs which have no speed to fit: crashes, and slowness that comes and goes.

use super::parts::{Candidate, Finder, Part};
use super::suspect::{Suspect, Symptom};
use itertools::Itertools;
use rustc_hash::FxHashMap;

/// A part with some good runs is a suspect if it has so many bad ones with different hosts, and at so many times the
/// rate of the runs without it.
const LEAST_BAD: usize = 3;
const LEAST_RATIO: f64 = 2.5;

/// The runs that one log made on the same hosts. A crash of the first often ends the others, so they count as one.
struct Launch {
    runs: Vec<usize>,
    /// How much it counts as bad, from 0 to 1, and the share of its bandwidth that it lost.
    weight: f64,
    loss: f64,
    /// The GPUs on each host. A bad GPU spares the runs that leave it out.
    series: usize,
}

/// `harm` gives each run's weight and loss. Returns the suspects, and the bad runs that are left.
pub fn explain(
    finder: &Finder<'_>,
    hardware: &[Candidate],
    symptom: Symptom,
    harm: impl Fn(usize) -> (f64, f64),
) -> (Vec<Suspect>, Vec<usize>) {
    let (runs, launches) = (&finder.sweep.runs, launches(finder, &harm));
    let launch_of: FxHashMap<_, _> =
        (0..).zip(&launches).flat_map(|(at, it)| it.runs.iter().map(move |&run| (run, at))).collect();
    let hosts = |at: usize| runs[launches[at].runs[0]].hosts().sorted().collect_vec();
    let bad = (0..launches.len()).filter(|&at| launches[at].weight > 0.0).collect_vec();
    let repeated = bad.iter().map(|&at| hosts(at)).filter(|hosts| hosts.len() > 1).duplicates().map(Part::Together);
    let all = (bad.len() == launches.len() && bad.len() >= LEAST_BAD).then(|| Part::All(finder.sweep.tested()));
    let others = repeated.chain(all).map(|part| finder.candidate(part)).collect_vec();

    let (mut is_open, total) = (vec![true; launches.len()], launches.iter().map(|it| it.weight).sum::<f64>());
    let own = |it: &Candidate| it.runs.iter().map(|run| launch_of[run]).unique().collect_vec();
    let candidates = hardware.iter().chain(&others).map(|it| (&it.part, own(it)));
    let candidates =
        candidates.filter(|(_, own)| own.iter().any(|&at: &usize| launches[at].weight > 0.0)).collect_vec();
    let weight = |own: &[usize]| own.iter().map(|&at| launches[at].weight).sum::<f64>();
    let mut suspects = Vec::new();
    loop {
        // The bad launches that a part would explain, and whether it has no good ones among their like.
        let claim = |own: &[usize]| {
            let open = own.iter().copied().filter(|&at| is_open[at] && launches[at].weight > 0.0).collect_vec();
            let always = |at: &usize| {
                own.iter().all(|&it| launches[it].series != launches[*at].series || launches[it].weight > 0.0)
            };
            let steady = open.iter().copied().filter(always).collect_vec();
            let elsewhere = (total - weight(own)) / (launches.len() - own.len()).max(1) as f64;
            let is_frequent = open.iter().map(|&at| hosts(at)).unique().count() >= LEAST_BAD
                && weight(&open) / own.len() as f64 >= LEAST_RATIO * elsewhere;
            match (
                steady.len() == open.len() && (steady.len() > 1 || weight(own) * 2.0 >= own.len() as f64),
                is_frequent,
            ) {
                (true, _) => (open, true),
                (_, true) => (open, false),
                _ => (Vec::new(), false),
            }
        };
        let claims = candidates.iter().map(|(part, own)| (*part, own, claim(own))).filter(|it| !it.2.0.is_empty());
        let claims = claims.max_set_by(|a, b| weight(&a.2.0).total_cmp(&weight(&b.2.0)));
        let Some((first, _, (explained, _))) = claims.iter().min_by_key(|it| !it.2.1).cloned() else { break };
        let is_rival = |part: &Part, is_steady: bool| match (first, part) {
            (Part::Host(a), Part::Nic(b, _)) => a != b,
            (Part::Host(_), Part::Together(_) | Part::All(_)) => false,
            _ => is_steady || part == first,
        };
        let best = claims
            .iter()
            .filter(|(part, _, (open, is_steady))| *open == explained && is_rival(part, *is_steady))
            .collect_vec();
        for &(part, own, (_, is_steady)) in &best {
            let alike = own
                .iter()
                .filter(|&&at| !is_steady || explained.iter().any(|&it| launches[it].series == launches[at].series));
            let alike = alike.map(|&at| &launches[at]).collect_vec();
            let worst = |launch: &&Launch| launch.runs.iter().copied().find(|&run| harm(run).0 == launch.weight);
            let bad = alike.iter().filter(|launch| launch.weight > 0.0).filter_map(worst).collect_vec();
            let share = 1.0
                - alike.iter().map(|it| it.loss * if *is_steady { 1.0 } else { it.weight }).sum::<f64>()
                    / alike.len() as f64;
            let is_certain =
                *is_steady && best.len() == 1 && explained.len() > 1 && !finder.have_other_host_in_common(part, &bad);
            let rivals = best.iter().map(|it| it.0.clone()).filter(|other| other != *part).collect();
            suspects.push(Suspect {
                part: (*part).clone(),
                symptom,
                share,
                bad,
                runs: alike.len(),
                is_certain,
                rivals,
            });
        }
        explained.iter().for_each(|&at| is_open[at] = false);
    }
    let left = bad
        .into_iter()
        .filter(|&at| is_open[at])
        .filter_map(|at| launches[at].runs.iter().copied().find(|&run| harm(run).0 > 0.0));
    (suspects, left.collect())
}

fn launches(finder: &Finder<'_>, harm: impl Fn(usize) -> (f64, f64)) -> Vec<Launch> {
    let runs = &finder.sweep.runs;
    let counts = runs.iter().map(|run| run.gpus_per_host()).filter(|&gpus| gpus > 0).counts();
    let usual = counts.into_iter().max_by_key(|&(gpus, count)| (count, gpus)).map_or(0, |it| it.0);
    let key = |&at: &usize| (runs[at].log, runs[at].hosts().collect_vec());
    let launch = |own: &[usize]| {
        let (weight, loss) =
            own.iter().map(|&run| harm(run)).fold((0.0, 0.0), |a: (f64, f64), b| (a.0.max(b.0), a.1.max(b.1)));
        let series = own.iter().map(|&run| runs[run].gpus_per_host()).max().filter(|&gpus| gpus > 0).unwrap_or(usual);
        Launch { runs: own.to_vec(), weight, loss, series }
    };
    (0..runs.len()).sorted_by_cached_key(key).collect_vec().chunk_by(|a, b| key(a) == key(b)).map(launch).collect()
}
