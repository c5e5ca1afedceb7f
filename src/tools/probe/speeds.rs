//! What each host gets when it sends to another and nothing else moves.
//!
//! Pairs are first read many at a time. Other flows and busy cores lower a reading, so only the fastest pair and the
//! slow ones have to be read again, alone.

use super::flow::Throughput;
use super::meter::Stop;
use super::noise::tolerance;
use itertools::Itertools;
use std::collections::BTreeMap;

/// A sender and a receiver, as positions in the list of hosts.
pub type Pair = (usize, usize);

/// Runs flows at once.
pub type Gauge<'a> = &'a mut dyn FnMut(&[Pair]) -> Result<Vec<Throughput>, Stop>;

/// The most readings of one pair alone, and of all.
const ALONE: usize = 4;
const ALL_ALONE: usize = 160;
/// The bursts after stalls seldom make an unsteady flow seem more than so many times as fast.
const BURST: f64 = 1.3;

pub fn pairs(hosts: usize) -> impl Iterator<Item = Pair> {
    (0..hosts).cartesian_product(0..hosts).filter(|(from, to)| from != to)
}

/// A round-robin tournament: every two hosts meet once, and no host twice in a round.
pub fn rounds(hosts: usize) -> Vec<Vec<Pair>> {
    let circle = hosts.next_multiple_of(2) - 1;
    let round = |round: usize| {
        let across = (1..=circle / 2).map(|step| ((round + step) % circle, (round + circle - step) % circle));
        Vec::from_iter(across.chain((circle < hosts).then_some((round, circle))))
    };
    (0..circle).map(round).filter(|round| !round.is_empty()).collect()
}

/// The best readings of a pair.
#[derive(Default)]
struct Readings {
    any: f64,
    steady: f64,
    steady_alone: f64,
    /// How many were taken alone.
    alone: usize,
}

impl Readings {
    fn speed(&self) -> f64 {
        let is_outvoted = self.alone >= ALONE && self.steady_alone > 0.0;
        if is_outvoted || self.any <= self.steady * BURST { self.steady } else { self.any }
    }

    fn is_settled(&self) -> bool {
        self.alone >= ALONE || agree(self.steady_alone, self.speed())
    }
}

pub struct Speeds<'a> {
    pub hosts: usize,
    gauge: Gauge<'a>,
    readings: BTreeMap<Pair, Readings>,
    /// A pair as fast as this needs no second reading.
    fastest: f64,
    alone: usize,
}

impl<'a> Speeds<'a> {
    pub fn measure(hosts: usize, gauge: Gauge<'a>, progress: &dyn Fn(f64)) -> Result<Self, Stop> {
        let mut speeds = Self { hosts, gauge, readings: BTreeMap::new(), fastest: f64::INFINITY, alone: 0 };
        let rounds = rounds(hosts);
        for (done, round) in rounds.iter().enumerate() {
            // One way at a time, or receipts would queue behind data.
            speeds.read(round)?;
            speeds.read(&Vec::from_iter(round.iter().map(|&(a, b)| (b, a))))?;
            progress((done + 1) as f64 / (rounds.len() + 2) as f64);
        }
        speeds.fastest = speeds.best_of(&Vec::from_iter(pairs(hosts)))?;
        Ok(speeds)
    }

    /// In bytes per second.
    pub fn of(&self, pair: Pair) -> f64 {
        self.readings[&pair].speed()
    }

    /// The confirmed speed of the fastest of `pairs`.
    pub fn best_of(&mut self, pairs: &[Pair]) -> Result<f64, Stop> {
        while let Some(&best) = pairs.iter().max_by(|&&a, &&b| self.of(a).total_cmp(&self.of(b))) {
            if !self.confirm(best)? {
                return Ok(self.of(best));
            }
        }
        Ok(0.0)
    }

    /// Whether the pair seems to differ from `expected`, but was not seen to do so on its own.
    pub fn is_doubtful(&self, pair: Pair, expected: f64) -> bool {
        !agree(self.of(pair), expected) && !self.readings[&pair].is_settled()
    }

    /// Reads a pair alone, unless it agrees with the fastest. Returns whether that changed its speed.
    pub fn confirm(&mut self, pair: Pair) -> Result<bool, Stop> {
        let before = self.of(pair);
        self.confirm_against(pair, self.fastest)?;
        Ok(!agree(before, self.of(pair)))
    }

    pub fn confirm_against(&mut self, pair: Pair, expected: f64) -> Result<(), Stop> {
        while self.is_doubtful(pair, expected) && self.alone < ALL_ALONE {
            self.read(&[pair])?;
        }
        Ok(())
    }

    /// Whether the pair is slower than `limit`, when read alone at least twice.
    pub fn stays_below(&mut self, pair: Pair, limit: f64) -> Result<bool, Stop> {
        while self.of(pair) < limit {
            if self.readings[&pair].alone > 1 && self.readings[&pair].is_settled() {
                return Ok(true);
            }
            self.read(&[pair])?;
        }
        Ok(false)
    }

    /// The bytes per second of all `flows` at once.
    pub fn together(&mut self, flows: &[Pair]) -> Result<f64, Stop> {
        Ok((self.gauge)(flows)?.iter().map(|flow| flow.mean).sum())
    }

    fn read(&mut self, flows: &[Pair]) -> Result<(), Stop> {
        let alone = usize::from(flows.len() == 1);
        for (&pair, flow) in flows.iter().zip((self.gauge)(flows)?) {
            let readings = self.readings.entry(pair).or_default();
            readings.any = readings.any.max(flow.usual).max(1.0);
            if flow.is_steady {
                readings.steady = readings.steady.max(flow.usual);
                readings.steady_alone = readings.steady_alone.max(flow.usual * alone as f64);
            }
            readings.alone += alone;
        }
        self.alone += alone;
        Ok(())
    }
}

/// Well within the tolerance, so that readings which pass end up in one class.
fn agree(a: f64, b: f64) -> bool {
    a.max(b) <= a.min(b) * tolerance(a.max(b)).sqrt()
}
