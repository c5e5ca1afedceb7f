//! How fast the ranks compute.

use super::HaloError;
use crate::support::ranges;
use crate::support::units::Picos;
use std::str::FromStr;

/// The cells that a rank of speed 1 updates in a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CellRate(f64);

impl CellRate {
    pub fn per_second(self) -> f64 {
        self.0
    }

    /// How long a rank of this speed takes for `cells`, rounded up to a picosecond.
    pub(super) fn time(self, cells: u64, speed: f64) -> Picos {
        Picos((cells as f64 * (1e12 / (self.0 * speed))).ceil() as u64)
    }
}

impl FromStr for CellRate {
    type Err = HaloError;

    fn from_str(text: &str) -> Result<Self, HaloError> {
        let text = text.trim().trim_end_matches("/s").trim_end_matches("cells").trim_end().to_uppercase();
        let mut prefixes = [('K', 1e3), ('M', 1e6), ('G', 1e9), ('T', 1e12)].into_iter();
        let scaled = prefixes.find_map(|(prefix, scale)| Some((text.strip_suffix(prefix)?, scale)));
        let (number, scale) = scaled.unwrap_or((&text, 1.0));
        let rate = number.trim().parse().map_or(f64::NAN, |number: f64| number * scale);
        if (1.0..=1e18).contains(&rate) { Ok(Self(rate)) } else { Err(HaloError::RateSyntax) }
    }
}

/// The ranks' speeds, as multiples of the [`CellRate`].
#[derive(Clone, Debug, PartialEq)]
pub struct Speeds(Vec<f64>);

impl Speeds {
    pub fn even(ranks: usize) -> Self {
        Self(vec![1.0; ranks])
    }

    pub fn by_rank(&self) -> &[f64] {
        &self.0
    }

    pub fn is_even(&self) -> bool {
        self.0.iter().all(|&speed| speed == self.0[0])
    }

    pub(super) fn fastest(&self) -> f64 {
        self.0.iter().copied().fold(0.0, f64::max)
    }
}

/// Reads `2,1`, or `2x8,1x8` for eight ranks at each speed.
impl FromStr for Speeds {
    type Err = HaloError;

    fn from_str(text: &str) -> Result<Self, HaloError> {
        let mut speeds = Vec::new();
        for entry in ranges::entries(text) {
            let (number, times) = entry.split_once(['x', 'X']).unwrap_or((entry, "1"));
            let fits = |times: &usize| (1..=ranges::LIMIT as usize - speeds.len()).contains(times);
            let (Ok(speed), Some(times)) = (number.trim().parse(), times.trim().parse().ok().filter(fits)) else {
                return Err(HaloError::SpeedSyntax(entry.to_owned()));
            };
            if !(1e-9..=1e9).contains(&speed) {
                return Err(HaloError::Speed { rank: speeds.len(), speed: number.to_owned() });
            }
            speeds.extend(std::iter::repeat_n(speed, times));
        }
        Ok(Self(speeds))
    }
}
