//! The stages of the search, and the share of the work that each gets.

use super::job::Job;
use super::pool::Pool;
use super::survey::Survey;
use super::trials::{ROUNDING, Trial, Trials};
use super::{recipes, walk};
use crate::model::topology::HostId;
use crate::support::units::Picos;
use crate::tools::predict::{PredictError, Predictor, Routing, Work};
use itertools::Itertools;
use std::rc::Rc;

/// The work of one placement.
pub const BUDGET: Work = Work(1_500_000_000);

/// Of a search's work, the share that the recipes may take.
const RECIPES: f64 = 0.8;

/// Under ECMP, the share for the search with few hashes. Its best candidates are then timed with all.
const SKETCH: f64 = 0.6;
const MOST_FINALISTS: usize = 200;

#[derive(Clone, Debug)]
pub struct Placement {
    /// In rank order.
    pub hosts: Vec<HostId>,
    pub time: Picos,
    /// What takes most of that time, in words.
    pub limit: Option<String>,
    /// The time on the first free hosts by name, if they reach each other. It is never under `time`.
    pub baseline: Option<Picos>,
    /// How many choices and orders were timed, and whether no other can differ from them.
    pub candidates: usize,
    pub is_exhaustive: bool,
}

/// Chooses `count` of `free`, which are in the order of their names and at least as many.
pub fn place(
    (predictor, routing): (&Predictor<'_>, Routing),
    (survey, free): (&Survey, &[HostId]),
    (job, count): (&Job, usize),
    budget: Work,
) -> Result<Placement, PredictError> {
    let pool = Pool::new(survey, free, job.has_sends());
    let (mut finalists, mut sketched, mut budget) = (Vec::new(), 0, budget);
    if let Routing::Ecmp { seed } = routing {
        let mut sketch = Trials::new(&pool, job, predictor, Routing::EcmpSketch { seed });
        finalists = search(&mut sketch, count, share(budget, SKETCH)).leaders;
        let by_time = sketch.all.iter().sorted_by_key(|trial| (trial.timing.time, trial.tie_break()));
        finalists.extend(by_time.take(MOST_FINALISTS).cloned());
        (sketched, budget) = (sketch.all.len(), share(budget, 1.0 - SKETCH));
    }
    let mut trials = Trials::new(&pool, job, predictor, routing);
    let by_name = trials.time(&free[..count]);
    for (at, finalist) in finalists.iter().enumerate() {
        if at == 0 || trials.work() < budget {
            _ = trials.time(&finalist.hosts);
        }
    }
    let is_exhaustive =
        (finalists.is_empty() || trials.work() < budget) && search(&mut trials, count, budget).is_exhaustive;

    let baseline = by_name.as_ref().ok().map(|trial| trial.timing.time);
    let Some(best) = trials.best(baseline.map_or(Picos::LIMIT, |time| time + ROUNDING)) else {
        return Err(by_name.err().expect("a candidate with a time would be the best"));
    };
    Ok(Placement {
        hosts: best.hosts.clone(),
        time: best.timing.time,
        limit: job.limit(predictor, routing, &trials.npus(&best.hosts)),
        baseline: baseline.map(|time| if time <= best.timing.time + ROUNDING { best.timing.time } else { time }),
        candidates: trials.all.len().max(sketched),
        is_exhaustive,
    })
}

fn share(work: Work, share: f64) -> Work {
    Work((work.0 as f64 * share) as u64)
}

struct Searched {
    /// The best candidate after each stage.
    leaders: Vec<Rc<Trial>>,
    is_exhaustive: bool,
}

fn search(trials: &mut Trials<'_>, count: usize, budget: Work) -> Searched {
    recipes::tune(trials, count, share(budget, RECIPES));
    let mut leaders = Vec::from_iter(trials.best(Picos::LIMIT));

    let (pool, affordable) = (trials.pool, (budget - trials.work()).0 / trials.usual_work().0);
    let is_exhaustive = orders(pool, count) <= affordable as f64;
    if is_exhaustive {
        every_order(trials, &mut Vec::new(), &mut vec![0; pool.classes.len()], count);
    } else {
        walk::improve(trials, count, budget);
    }
    leaders.extend(trials.best(Picos::LIMIT));
    Searched { leaders, is_exhaustive }
}

/// How many sequences of `count` classes there are. Past what any budget allows, it is infinite.
fn orders(pool: &Pool<'_>, count: usize) -> f64 {
    const LONGEST: usize = 128;
    if count > LONGEST {
        return if pool.classes.len() == 1 { 1.0 } else { f64::INFINITY };
    }
    // By length: the sequences of the classes so far. Each further host of a class goes into any of the places.
    let mut sequences = vec![0.0; count + 1];
    sequences[0] = 1.0;
    for class in &pool.classes {
        for length in (1..=count).rev() {
            let mut ways = 1.0;
            for own in 1..=class.len().min(length) {
                ways *= (length - own + 1) as f64 / own as f64;
                sequences[length] += ways * sequences[length - own];
            }
        }
    }
    sequences[count]
}

/// Times every way to go on from `hosts`. `taken` goes by class.
fn every_order(trials: &mut Trials<'_>, hosts: &mut Vec<HostId>, taken: &mut [usize], count: usize) {
    if hosts.len() == count || taken.len() == 1 {
        _ = trials.time(if taken.len() == 1 { &trials.pool.hosts[..count] } else { hosts });
        return;
    }
    for (class, members) in trials.pool.classes.iter().enumerate() {
        if let Some(&host) = members.get(taken[class]) {
            hosts.push(host);
            taken[class] += 1;
            every_order(trials, hosts, taken, count);
            taken[class] -= 1;
            hosts.pop();
        }
    }
}
