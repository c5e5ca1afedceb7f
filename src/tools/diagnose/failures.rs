//! The fewest parts that explain bad runs which have no speed to fit: crashes, and slowness that comes and goes.

use super::parts::{Candidate, Finder, Part};
use super::suspect::{Suspect, Symptom};
use crate::model::topology::HostId;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

/// A part with some good runs is a suspect if it has so many bad ones with different hosts, and at so many times the
/// rate of the runs without it.
const LEAST_BAD: usize = 3;
const LEAST_RATIO: f64 = 2.5;

/// The runs that one log made on the same hosts. A crash of the first often ends the others, so they count as one.
struct Launch {
    runs: Vec<usize>,
    hosts: Vec<HostId>,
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
    let launches = launches(finder, &harm);
    let launch_of: FxHashMap<_, _> =
        launches.iter().flat_map(|launch| launch.runs.iter().map(move |&run| (run, launch))).collect();
    let bad = launches.iter().filter(|launch| launch.weight > 0.0).collect_vec();
    let repeated =
        bad.iter().map(|it| it.hosts.clone()).filter(|hosts| hosts.len() > 1).duplicates().map(Part::Together);
    let all = (bad.len() == launches.len() && bad.len() >= LEAST_BAD).then(|| Part::All(finder.sweep.tested()));
    let others = repeated.chain(all).map(|part| finder.candidate(part)).collect_vec();
    let records = hardware.iter().chain(&others).filter(|it| it.runs.iter().any(|run| launch_of[run].weight > 0.0));
    let (records, mut open) = (
        records
            .map(|it| Record::new(&it.part, it.runs.iter().map(|run| launch_of[run]), (&bad, launches.len())))
            .collect_vec(),
        FxHashSet::from_iter(bad.iter().map(|it| it.runs[0])),
    );
    let worst = |launch: &Launch| launch.runs.iter().copied().find(|&run| harm(run).0 == launch.weight);

    let mut suspects = Vec::new();
    loop {
        let claims = records
            .iter()
            .filter_map(|record| record.claim(&open))
            .max_set_by(|a, b| a.rank().partial_cmp(&b.rank()).expect("weights are numbers"));
        let Some(first) = claims.first() else { break };
        let is_rival = |other: &&Claim<'_>| match (first.part, other.part) {
            _ if other.explained != first.explained => false,
            (Part::Host(a), Part::Nic(b, _)) => a != b,
            (Part::Host(_), Part::Together(_) | Part::All(_)) => false,
            _ => other.is_steady || other.part == first.part,
        };
        let best = claims.iter().filter(is_rival).collect_vec();
        for &&Claim { part, is_steady, ref explained, ref among, .. } in &best {
            let bad = among.iter().filter(|launch| launch.weight > 0.0).filter_map(|it| worst(it)).collect_vec();
            let lost = among.iter().map(|it| it.loss * if is_steady { 1.0 } else { it.weight }).sum::<f64>();
            let is_alone = best.len() == 1 && !finder.have_other_host_in_common(part, &bad);
            suspects.push(Suspect {
                part: part.clone(),
                symptom,
                share: 1.0 - lost / among.len() as f64,
                bad,
                runs: among.len(),
                is_certain: is_steady && is_alone && !matches!(part, Part::All(_)) && explained.len() > 1,
                rivals: best.iter().map(|it| it.part.clone()).filter(|other| other != part).collect(),
            });
        }
        first.explained.iter().for_each(|run| _ = open.remove(run));
    }
    (suspects, bad.into_iter().filter(|it| open.contains(&it.runs[0])).filter_map(worst).collect())
}

/// A part's launches.
struct Record<'a> {
    part: &'a Part,
    launches: Vec<&'a Launch>,
    /// The series in which it has a good one.
    good_series: FxHashSet<usize>,
    /// The rate of bad ones among the launches without it.
    elsewhere: f64,
}

/// What a part would explain.
struct Claim<'a> {
    part: &'a Part,
    /// Each launch by its first run.
    explained: Vec<usize>,
    weight: f64,
    /// Whether all its launches of those series are bad.
    is_steady: bool,
    among: Vec<&'a Launch>,
}

fn weight(launches: &[&Launch]) -> f64 {
    launches.iter().map(|launch| launch.weight).sum()
}

impl<'a> Record<'a> {
    fn new(part: &'a Part, own: impl Iterator<Item = &'a Launch>, (bad, all): (&[&Launch], usize)) -> Self {
        let launches = own.unique_by(|launch| launch.runs[0]).collect_vec();
        let good_series = launches.iter().filter(|it| it.weight == 0.0).map(|it| it.series).collect();
        // One more bad launch keeps a few good ones from proving that the rest never fails.
        let elsewhere = (weight(bad) - weight(&launches) + 1.0) / (all - launches.len() + 1) as f64;
        Self { part, launches, good_series, elsewhere }
    }

    fn claim(&self, open: &FxHashSet<usize>) -> Option<Claim<'a>> {
        let own = self.launches.iter().copied().filter(|launch| open.contains(&launch.runs[0])).collect_vec();
        let count = self.launches.len() as f64;
        let is_steady = own.iter().all(|launch| !self.good_series.contains(&launch.series))
            && (own.len() > 1
                || !own.is_empty() && !matches!(self.part, Part::Nic(..)) && 2.0 * weight(&self.launches) >= count);
        let is_frequent = own.iter().map(|launch| &launch.hosts).unique().count() >= LEAST_BAD
            && weight(&own) / count >= LEAST_RATIO * self.elsewhere;
        let among = self.launches.iter().copied().filter(|it| !is_steady || !self.good_series.contains(&it.series));
        let explained = own.iter().map(|launch| launch.runs[0]).sorted().collect();
        (is_steady || is_frequent).then(|| Claim {
            part: self.part,
            explained,
            weight: weight(&own),
            is_steady,
            among: among.collect(),
        })
    }
}

impl Claim<'_> {
    /// Hardware that always fails comes first, so that no switch takes the blame for a few dead hosts below it.
    fn rank(&self) -> (bool, f64) {
        (self.is_steady && !matches!(self.part, Part::Together(_)), self.weight)
    }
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
        Launch { runs: own.to_vec(), hosts: runs[own[0]].hosts().sorted().collect(), weight, loss, series }
    };
    (0..runs.len()).sorted_by_cached_key(key).collect_vec().chunk_by(|a, b| key(a) == key(b)).map(launch).collect()
}
