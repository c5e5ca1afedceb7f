//! The candidates that a search has timed, the work that this took, and the best of them.

use super::job::{Job, Timing};
use super::pool::{Footprint, Pool};
use crate::model::topology::{HostId, NodeId};
use crate::support::units::Picos;
use crate::tools::predict::{PredictError, Predictor, Routing, Work};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// Times within this share of the least count as equal. The model cannot tell them apart.
const EQUAL: f64 = 0.005;

/// By so much the same sum can differ when its terms come in another order.
pub const ROUNDING: Picos = Picos(1000);

/// The work of drawing up one candidate, in itself and for each of its hosts.
const CANDIDATE: Work = Work(2000);
const HOST: Work = Work(60);

pub struct Trial {
    /// In rank order.
    pub hosts: Vec<HostId>,
    pub timing: Timing,
    pub footprint: Footprint,
    /// How often the order goes from one domain to another, over all levels.
    crossings: usize,
}

impl Trial {
    /// Whether its time is under `time`, or counts as equal.
    pub fn matches(&self, time: Picos) -> bool {
        self.timing.time.0 as f64 <= time.0 as f64 * (1.0 + EQUAL)
    }

    /// What decides among equal times. An order that goes leaf by leaf also suits a library that chooses otherwise
    /// than predicted.
    pub fn tie_break(&self) -> (&Footprint, u64, usize, u64) {
        let Timing { time, hidden, .. } = self.timing;
        (&self.footprint, hidden.0 / ROUNDING.0, self.crossings, time.0 / ROUNDING.0)
    }
}

pub struct Trials<'a> {
    pub pool: &'a Pool<'a>,
    pub job: &'a Job,
    pub predictor: &'a Predictor<'a>,
    routing: Routing,
    known: FxHashMap<Vec<HostId>, Result<Rc<Trial>, PredictError>>,
    /// Those that have a time, in the order in which they came.
    pub all: Vec<Rc<Trial>>,
    /// The predictor's, for each candidate.
    works: Vec<Work>,
    /// Beside the predictor's.
    own_work: Work,
    /// The predictor's work before the search.
    start: Work,
}

impl<'a> Trials<'a> {
    pub fn new(pool: &'a Pool<'a>, job: &'a Job, predictor: &'a Predictor<'a>, routing: Routing) -> Self {
        let (known, all, works, own_work) = Default::default();
        Self { pool, job, predictor, routing, known, all, works, own_work, start: predictor.work() }
    }

    pub fn work(&self) -> Work {
        self.predictor.work() - self.start + self.own_work
    }

    /// Of a new candidate. The median leaves out the first ones, which also study the hosts.
    pub fn usual_work(&self) -> Work {
        let sorted = self.works.iter().copied().sorted_unstable().collect_vec();
        CANDIDATE + sorted.get((sorted.len().max(1) - 1) / 2).copied().unwrap_or_default()
    }

    pub fn spend(&mut self, work: Work) {
        self.own_work = self.own_work + work;
    }

    pub fn npus(&self, hosts: &[HostId]) -> Vec<NodeId> {
        hosts.iter().flat_map(|&host| &self.pool.survey[host].npus).copied().collect()
    }

    pub fn time(&mut self, hosts: &[HostId]) -> Result<Rc<Trial>, PredictError> {
        self.spend(CANDIDATE + HOST * (hosts.len() + self.pool.classes.len()));
        let hosts = self.pool.canonical(hosts);
        if let Some(known) = self.known.get(&hosts) {
            return known.clone();
        }
        let before = self.predictor.work();
        let timing = self.job.time(self.predictor, self.routing, &self.npus(&hosts));
        self.works.push(self.predictor.work() - before);
        let (footprint, crossings) = (self.pool.footprint(&hosts), self.pool.crossings(&hosts));
        let trial = timing.map(|timing| Rc::new(Trial { hosts: hosts.clone(), timing, footprint, crossings }));
        self.all.extend(trial.clone());
        self.known.insert(hosts, trial.clone());
        trial
    }

    pub fn least_time(&self) -> Option<Picos> {
        self.all.iter().map(|trial| trial.timing.time).min()
    }

    /// Of those whose time is equal to the least and not over `most`, the one that takes least from other jobs.
    pub fn best(&self, most: Picos) -> Option<Rc<Trial>> {
        let least = self.least_time()?;
        let equals = self.all.iter().filter(|trial| trial.matches(least) && trial.timing.time <= most);
        let by_name = |trial: &&Rc<Trial>| trial.hosts.iter().map(|&host| self.pool.name_rank(host)).collect_vec();
        equals.min_set_by(|a, b| a.tie_break().cmp(&b.tie_break())).into_iter().min_by_key(by_name).cloned()
    }
}
