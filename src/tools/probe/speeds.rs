//! What each host gets when it sends to another and nothing else moves.
//!
//! Pairs are first read many at a time. Other flows and busy cores lower a reading, so only the fastest pair and the
//! slow ones have to be read again, alone.

use super::meter::Stop;
use super::noise::{FAST, tolerance};
use super::throughput::Throughput;
use itertools::Itertools;
use std::collections::BTreeMap;

/// A sender and a receiver, as positions in the list of hosts.
pub type Pair = (usize, usize);

/// Runs flows at once.
pub type Gauge<'a> = &'a mut dyn FnMut(&[Pair]) -> Result<Vec<Throughput>, Stop>;

/// The most readings of one pair alone, and of all.
const ALONE: usize = 4;
const ALL_ALONE: usize = 160;
/// Busy cores make unsteady flows differ by up to this ratio.
const LOAD: f64 = 4.0;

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
    steady_alone: Option<f64>,
    was_steady: bool,
    /// How many were taken alone.
    alone: usize,
}

impl Readings {
    fn speed(&self) -> f64 {
        self.steady_alone.filter(|_| self.is_settled()).unwrap_or(self.any)
    }

    fn is_settled(&self) -> bool {
        self.alone >= ALONE || self.steady_alone.is_some_and(|speed| agree(speed, self.any))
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
    pub fn measured(&self, pair: Pair) -> f64 {
        self.readings[&pair].speed()
    }

    /// As measured, unless the cores have held the pair back. Then it is as fast as its way back, or as the fastest pair.
    pub fn of(&self, pair: Pair) -> f64 {
        let (readings, speed) = (&self.readings[&pair], self.measured(pair));
        let has_pace = if readings.alone > 0 { readings.steady_alone.is_some() } else { readings.was_steady };
        let back = self.measured((pair.1, pair.0));
        let speed = if !has_pace && readings.alone >= ALONE && back < speed * LOAD { back.max(speed) } else { speed };
        let is_held_back = speed >= FAST.max(self.fastest / LOAD) && (!has_pace || speed > self.fastest);
        if is_held_back && speed < self.fastest * LOAD { self.fastest } else { speed }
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
        Ok((self.gauge)(flows)?.iter().map(|flow| flow.sustained).sum())
    }

    fn read(&mut self, flows: &[Pair]) -> Result<(), Stop> {
        let alone = usize::from(flows.len() == 1);
        for (&pair, flow) in flows.iter().zip((self.gauge)(flows)?) {
            let readings = self.readings.entry(pair).or_default();
            readings.any = readings.any.max(flow.best()).max(1.0);
            readings.was_steady |= flow.steady.is_some();
            if let Some(speed) = flow.steady.filter(|_| alone > 0) {
                readings.steady_alone = Some(readings.steady_alone.map_or(speed, |best| speed.max(best)));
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
