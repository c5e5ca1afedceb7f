//! The width and speed of a cable.

use crate::support::units::Bandwidth;
use itertools::Itertools;
use std::cmp::Ordering;
use std::fmt;

/// Each with the Gb/s at which a lane signals, and the Gb/s of data that its coding leaves.
const GENERATIONS: [(&str, f64, f64); 9] = [
    ("SDR", 2.5, 2.0),
    ("DDR", 5.0, 4.0),
    ("QDR", 10.0, 8.0),
    ("FDR10", 10.3125, 10.0),
    ("FDR", 14.0625, 14.0625 * 64.0 / 66.0),
    ("EDR", 25.78125, 25.0),
    ("HDR", 53.125, 50.0),
    ("NDR", 106.25, 100.0),
    ("XDR", 212.5, 200.0),
];

/// The speed of one lane. A later generation is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Generation(usize);

impl Generation {
    /// From a name such as `HDR`, or a signalling rate such as `53.125`.
    pub fn parse(text: &str) -> Option<Self> {
        let fits = |(name, signalling, _): &(&str, f64, f64)| {
            name.eq_ignore_ascii_case(text) || text.parse() == Ok(*signalling)
        };
        GENERATIONS.iter().position(fits).map(Self)
    }
}

/// Such as `4xHDR`. The one with more bandwidth is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    pub lanes: u32,
    pub generation: Generation,
}

impl Rate {
    /// From a width such as `4x`, and a generation.
    pub fn parse(width: &str, generation: &str) -> Option<Self> {
        let lanes = width.strip_suffix(['x', 'X'])?.parse().ok().filter(|lanes| [1, 2, 4, 8, 12].contains(lanes))?;
        Some(Self { lanes, generation: Generation::parse(generation)? })
    }

    pub fn bandwidth(self) -> Bandwidth {
        Bandwidth::new(f64::from(self.lanes) * GENERATIONS[self.generation.0].2 * 1e9 / 8.0)
            .expect("a cable has a lane")
    }

    /// The most common of `rates`; of equally common ones, the fastest.
    pub fn most_common(rates: impl Iterator<Item = Self>) -> Option<Self> {
        rates.counts().into_iter().max_by_key(|&(rate, count)| (count, rate)).map(|it| it.0)
    }
}

impl Ord for Rate {
    fn cmp(&self, other: &Self) -> Ordering {
        let [own, others] = [self, other].map(|rate| rate.bandwidth().bytes_per_second());
        own.total_cmp(&others).then(self.lanes.cmp(&other.lanes))
    }
}

impl PartialOrd for Rate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.lanes, GENERATIONS[self.generation.0].0)
    }
}

/// What a cable should carry, and what it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    pub intact: Rate,
    /// `None` if it is down.
    pub present: Option<Rate>,
}

impl State {
    pub fn down(self) -> Self {
        Self { present: None, ..self }
    }

    /// Takes note that it should carry `rate` at least.
    pub fn expect(&mut self, rate: Rate) {
        self.intact = self.intact.max(rate);
    }

    /// The rate that it has fallen to, if it is up and slow.
    pub fn slowed(self) -> Option<Rate> {
        self.present.filter(|rate| rate.bandwidth() < self.intact.bandwidth())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_lanes_carry_the_data_rate_of_their_generation() {
        let gigabits = |generation| Rate::parse("4x", generation).unwrap().bandwidth().bytes_per_second() * 8.0 / 1e9;
        let names = ["SDR", "5.0", "10.0", "FDR10", "14.0625", "25.78125", "HDR", "106.25", "212.5"];
        assert_eq!(names.map(|name| gigabits(name).round()), [8.0, 16.0, 32.0, 40.0, 55.0, 100.0, 200.0, 400.0, 800.0]);
    }
}
