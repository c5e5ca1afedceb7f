//! The fewest parts that explain the slow runs.
//!
//! A run lags as much as the slowest suspect that it passes through. An explanation costs the misfit of each run, as a
//! negative log-likelihood, and a price for each suspect. The search adds the part that saves most, and then tries each
//! suspect against the parts that share its runs.

use super::parts::{Candidate, Part};
use super::peers::{CLEAR_LAG, Norm, Peers};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BinaryHeap};

/// A suspect's price beyond the logarithm of the count of parts. Noise alone seldom saves as much.
const PRICE: f64 = 6.0;
/// What a NIC or a switch costs more than a host, so that a host wins a tie, and what each host of a group costs.
const OTHER_PRICE: f64 = 0.5;
const MEMBER_PRICE: f64 = 0.7;
const GROUP_PRICE: f64 = 4.0;
/// For each further series in which a suspect is slow.
const SERIES_PRICE: f64 = 1.5;
/// For a suspect that slows one test of all its NICs and spares another.
const SPARING_PRICE: f64 = 4.0;
/// A run that fits nothing costs this much more than a suspect, so that one clearly slow run is enough to name one.
const OUTLIER: f64 = 7.0;
/// A fault's runs scatter by this share of its lag.
const SCATTER: f64 = 0.15;
/// A run that is slow, but by up to this factor less or more than its suspect, costs at most this.
const ROUGH_FIT: (f64, f64) = (3.0, 6.0);
/// An explanation must be cheaper than another by this to count as the better one: 20 times as likely.
pub const MARGIN: f64 = 3.0;
const MOST_PASSES: usize = 4;
const MOST_SHARERS: usize = 8;

/// By series: the lag that a part adds.
pub type Lags = BTreeMap<usize, f64>;

/// A part as a suspect, and what that saves beyond its price.
#[derive(Clone, Debug)]
pub struct Trial {
    pub lags: Lags,
    pub saving: f64,
}

pub struct Fit<'a> {
    peers: &'a Peers,
    pub candidates: Vec<&'a Candidate>,
    pub norms: Vec<Norm>,
    /// By candidate, and by timed run.
    timed_of: Vec<Vec<usize>>,
    candidates_of: Vec<Vec<usize>>,
    /// By timed run: its own lag, and the suspects that slow it with theirs.
    pub lags: Vec<f64>,
    slowed_by: Vec<Vec<(usize, f64)>>,
    pub suspects: BTreeMap<usize, Lags>,
    price: f64,
}

impl<'a> Fit<'a> {
    /// `parts` is the count that prices a suspect. It is the same for all fits that are compared.
    pub fn new(peers: &'a Peers, candidates: Vec<&'a Candidate>, norms: Vec<Norm>, parts: usize) -> Self {
        let positions: FxHashMap<_, _> = peers.timed.iter().map(|timed| timed.run).zip(0..).collect();
        let timed =
            |it: &&Candidate| it.runs.iter().filter_map(|run| positions.get(run)).copied().sorted().collect_vec();
        let (timed_of, mut candidates_of) =
            (candidates.iter().map(timed).collect_vec(), vec![Vec::new(); positions.len()]);
        (0..).zip(&timed_of).for_each(|(part, runs)| runs.iter().for_each(|&at: &usize| candidates_of[at].push(part)));
        let lags = peers.timed.iter().map(|timed| timed.lag(norms[timed.class])).collect();
        let (slowed_by, price) = (vec![Vec::new(); positions.len()], PRICE + (parts.max(1) as f64).ln());
        let mut fit = Self {
            peers,
            candidates,
            norms,
            timed_of,
            candidates_of,
            lags,
            slowed_by,
            suspects: BTreeMap::new(),
            price,
        };
        for _ in 0..MOST_PASSES {
            fit.add_the_best();
            if !fit.swap() {
                break;
            }
        }
        fit
    }

    /// Lazily: a part saves no more once others are suspects.
    fn add_the_best(&mut self) {
        let entry = |part: usize, trial: &Trial| (trial.saving > 0.0).then(|| (trial.saving.to_bits(), !part));
        let free = (0..self.candidates.len()).filter(|part| !self.suspects.contains_key(part));
        let mut heap: BinaryHeap<_> = free.filter_map(|part| entry(part, &self.trial(part))).collect();
        while let Some((_, key)) = heap.pop() {
            let trial = self.trial(!key);
            match entry(!key, &trial) {
                Some(fresh) if heap.peek().is_some_and(|&next| next > fresh) => heap.push(fresh),
                Some(_) => self.add(!key, trial.lags),
                None => {}
            }
        }
    }

    /// Whether a suspect went, or gave way to another part.
    fn swap(&mut self) -> bool {
        let mut has_changed = false;
        for part in self.suspects.keys().copied().collect_vec() {
            let trials = self.in_place_of(part);
            self.remove(part);
            if self.share_out(part, &trials) {
                has_changed = true;
                continue;
            }
            let best = trials
                .into_iter()
                .reduce(|best, other| if other.1.saving > best.1.saving + 1e-9 { other } else { best });
            let best = best.filter(|(_, trial)| trial.saving > 0.0);
            has_changed |= best.as_ref().is_none_or(|best| best.0 != part);
            best.into_iter().for_each(|(part, trial)| self.add(part, trial.lags));
        }
        has_changed
    }

    /// A suspect may have taken on a series that another part explains better. Adds both if so.
    fn share_out(&mut self, suspect: usize, trials: &[(usize, Trial)]) -> bool {
        let others = trials[1..].iter().filter(|(_, trial)| trial.saving > 0.0 && trials[0].1.lags.len() > 1);
        let best = trials.iter().map(|(_, trial)| trial.saving).fold(0.0, f64::max);
        for (other, trial) in others.sorted_by(|a, b| b.1.saving.total_cmp(&a.1.saving)).take(MOST_SHARERS) {
            self.add(*other, trial.lags.clone());
            let rest = self.trial(suspect);
            if rest.saving > 0.0 && trial.saving + rest.saving > best {
                self.add(suspect, rest.lags);
                return true;
            }
            self.remove(*other);
        }
        false
    }

    /// What a suspect saves, and then what each part that shares one of its runs would in its place.
    pub fn in_place_of(&mut self, suspect: usize) -> Vec<(usize, Trial)> {
        let others = self.timed_of[suspect].iter().flat_map(|&at| &self.candidates_of[at]).copied();
        let others = others.filter(|part| !self.suspects.contains_key(part)).sorted_unstable().dedup().collect_vec();
        let lags = self.remove(suspect);
        let trials = [suspect].into_iter().chain(others).map(|part| (part, self.trial(part))).collect();
        self.add(suspect, lags);
        trials
    }

    fn add(&mut self, part: usize, lags: Lags) {
        for &at in &self.timed_of[part] {
            let lag = lags.get(&self.series(at)).map(|&lag| (part, lag));
            self.slowed_by[at].extend(lag);
        }
        self.suspects.insert(part, lags);
    }

    fn remove(&mut self, part: usize) -> Lags {
        self.timed_of[part].iter().for_each(|&at| self.slowed_by[at].retain(|it| it.0 != part));
        self.suspects.remove(&part).unwrap_or_default()
    }

    fn trial(&self, part: usize) -> Trial {
        let (mut lags, mut saving) = (Lags::new(), SERIES_PRICE - self.price_of(part));
        for runs in self.timed_of[part].chunk_by(|&a, &b| self.series(a) == self.series(b)) {
            let is_group = matches!(self.candidates[part].part, Part::Group(_));
            let least = |at: usize| if is_group { CLEAR_LAG } else { self.least_lag(at) };
            let open = runs.iter().filter(|&&at| self.lags[at] > self.expected(at) && self.lags[at] >= least(at));
            let open = open.map(|&at| self.lags[at]).sorted_by(f64::total_cmp).collect_vec();
            let Some(last) = open.len().checked_sub(1) else { continue };
            let choices = [0, 1, 2, 3, 4]
                .map(|quarter| f64::midpoint(open[last * quarter / 4], open[(last * quarter).div_ceil(4)]));
            let saved = |lag: f64| {
                let slowed = runs.iter().filter(|&&at| lag > self.expected(at));
                slowed.map(|&at| self.misfit(at, self.expected(at)) - self.misfit(at, lag)).sum::<f64>() - SERIES_PRICE
            };
            let best = choices.into_iter().dedup().map(|lag| (lag, saved(lag))).max_by(|a, b| a.1.total_cmp(&b.1));
            if let Some((lag, saved)) = best.filter(|best| best.1 > 0.0) {
                lags.insert(self.series(runs[0]), lag);
                saving += saved;
            }
        }
        Trial { saving: saving - self.sparing_price(part, &lags), lags }
    }

    fn price_of(&self, part: usize) -> f64 {
        self.price
            + match &self.candidates[part].part {
                Part::Host(_) => 0.0,

                Part::Group(hosts) | Part::Rail(hosts, _) => GROUP_PRICE + MEMBER_PRICE * hosts.len() as f64,
                _ => OTHER_PRICE,
            }
    }

    fn sparing_price(&self, part: usize, lags: &Lags) -> f64 {
        let full =
            self.timed_of[part].iter().copied().filter(|&at| self.peers.classes[self.peers.timed[at].class].fills_nics);
        let (slowed, others): (Vec<_>, Vec<_>) = full.partition(|&at| lags.contains_key(&self.series(at)));
        if !slowed.is_empty() && others.iter().any(|&at| self.lags[at] < self.least_lag(at)) {
            SPARING_PRICE
        } else {
            0.0
        }
    }

    fn misfit(&self, at: usize, expected: f64) -> f64 {
        let (lag, noise, outlier) = (self.lags[at], self.norms[self.peers.timed[at].class].noise, self.price + OUTLIER);
        let spread = noise.hypot(SCATTER * expected);
        let normal = ((lag - expected) / spread).powi(2) / 2.0 + (spread / noise).ln();
        let is_rough = lag >= self.least_lag(at) && (expected / ROUGH_FIT.0..expected * ROUGH_FIT.0).contains(&lag);
        // No fault makes a run faster, so a norm that leaves one far ahead is doubly unlikely.
        normal.min(if is_rough {
            ROUGH_FIT.1
        } else if lag < -CLEAR_LAG {
            2.0 * outlier
        } else {
            outlier
        })
    }

    /// Of the whole explanation.
    pub fn cost(&self) -> f64 {
        let run = |at: usize| self.misfit(at, self.expected(at)) + self.norms[self.peers.timed[at].class].noise.ln();
        let suspect = |(&part, lags): (&usize, &Lags)| {
            self.price_of(part) + self.sparing_price(part, lags) + SERIES_PRICE * (lags.len() as f64 - 1.0)
        };
        // A norm that is far behind the prediction blames all its hosts, which is the last resort.
        let lags = self
            .peers
            .classes
            .iter()
            .zip(&self.norms)
            .any(|(class, norm)| class.lag_behind_prediction(norm.time).is_some());
        let all = if lags { 2.0 * self.price } else { 0.0 };
        (0..self.lags.len()).map(run).sum::<f64>() + self.suspects.iter().map(suspect).sum::<f64>() + all
    }

    /// The lag of a timed run, by the suspects.
    pub fn expected(&self, at: usize) -> f64 {
        self.slowed_by[at].iter().map(|it| it.1).fold(0.0, f64::max)
    }

    /// Whether a timed run is clearly slower than the suspects make it.
    pub fn is_unexplained(&self, at: usize) -> bool {
        let least = CLEAR_LAG.max((2.0 * self.price).sqrt() * self.norms[self.peers.timed[at].class].noise);
        self.lags[at] >= least.max(ROUGH_FIT.0 * self.expected(at))
    }

    /// A part's timed runs in the series that it slows, each with whether it is slow as it should be.
    pub fn evidence(&self, part: usize, lags: &Lags) -> Vec<(usize, bool)> {
        let runs = self.timed_of[part]
            .iter()
            .filter_map(|&at| Some((at, self.lags[at] > lags.get(&self.series(at))? / ROUGH_FIT.0)));
        runs.collect()
    }

    pub fn series(&self, at: usize) -> usize {
        self.peers.classes[self.peers.timed[at].class].series
    }

    fn least_lag(&self, at: usize) -> f64 {
        self.peers.classes[self.peers.timed[at].class].least_lag
    }
}
