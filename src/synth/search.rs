//! Tries candidates on rayon's workers and keeps the fastest.

use super::judge::Timed;
use super::{Effort, Options, Search, Solution, Stop, SynthError, matching};
use crate::bound::lower_bound;
use crate::collective::{Chunking, Job, Layout};
use crate::memory;
use crate::report::Report;
use crate::schedule::Schedule;
use crate::topology::Topology;
use crate::units::{Bytes, Picos};
use rayon::prelude::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Candidates per wave. Fixed, so that the thread count cannot change which ones are tried.
const WAVE: usize = 4;

pub fn run(
    topology: Arc<Topology>,
    job: &Job,
    chunking: Chunking,
    options: &Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Solution, SynthError> {
    if !matching::applies(&topology, job) {
        let what = "the matching engine does all-gather, reduce-scatter, all-reduce, broadcast and reduce for one group over direct links";
        return Err(SynthError::Unsupported(what.into()));
    }
    let streams = matching::streams(&topology, job);
    let transfers = |pieces: u32| job.share_count() as f64 * f64::from(pieces) * f64::from(topology.npus());
    let (seeds, budget) = match options.effort {
        Effort::Quick => (2, 1e6),
        Effort::Normal => (64, 2e7),
        Effort::Thorough => (512, 2e8),
    };
    let counts: Vec<u32> = match chunking {
        Chunking::Fixed(pieces) => vec![pieces.get()],
        Chunking::Auto => (0..9).map(|power| 1 << power).collect(),
    };
    let mut spent = 0.0;
    let mut candidates: Vec<_> =
        (0..seeds).flat_map(|trial| counts.iter().map(move |&pieces| (pieces, trial))).collect();
    candidates.retain(|&(pieces, _)| {
        let cost = transfers(pieces) * if streams { 1.0 } else { 20.0 };
        let affordable = spent == 0.0 || spent + cost <= budget;
        spent += if affordable { cost } else { 0.0 };
        affordable
    });
    let first = transfers(counts[0]);
    let needed = Bytes((first * if streams { 4.5 } else { 400.0 } + first / f64::from(topology.npus()) * 100.0) as u64);
    memory::check(needed).map_err(|limit| SynthError::TooLarge { transfers: first, needed, limit })?;

    let bound = lower_bound(&topology, job);
    let (done, total) = (AtomicU64::new(0), candidates.iter().map(|&(pieces, _)| transfers(pieces)).sum::<f64>());
    let advance = |count| progress((done.fetch_add(count, Ordering::Relaxed) + count) as f64 / total);
    let attempt = |&(pieces, trial): &(u32, u64), spare_core| {
        let layout = Arc::new(Layout::cut(job, &vec![1; pieces as usize]));
        let body = matching::schedule(&topology, &layout, options.seed.wrapping_mul(1 << 20).wrapping_add(trial));
        let draft = Schedule { topology: topology.clone(), layout, body, time: Picos::ZERO };
        Timed::new(draft, spare_core, &advance).map(|timed| (timed, pieces))
    };
    let mut best = attempt(&candidates[0], rayon::current_num_threads() > 1)?;
    let rounds = (counts.len() == 1).then(|| matching::round_bound(&topology, &best.0.schedule.layout));
    let (mut waves, mut tried) = (candidates[1..].chunks(WAVE), 1);
    let stop = loop {
        let time = best.0.schedule.time;
        if time.0 as f64 <= bound.time.0 as f64 * 1.001 && rounds.is_none() {
            break Stop::MetLowerBound;
        }
        if rounds.is_some_and(|rounds| time <= rounds) {
            break Stop::MetRoundBound;
        }
        let Some(wave) = waves.next() else { break Stop::EffortSpent };
        for result in wave.par_iter().map(|candidate| attempt(candidate, false)).collect::<Vec<_>>() {
            best = std::cmp::min_by_key(best, result?, |(timed, _)| timed.schedule.time);
        }
        tried += wave.len() as u32;
    };
    let (schedule, usage) = best.0.verified()?;
    let search = Search { engine: "matching", chunks: best.1, candidates: tried, stop };
    Ok(Solution { report: Report::new(&schedule, bound, usage), schedule, search })
}
