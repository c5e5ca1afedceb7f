//! Bytes, bandwidth and time.

mod display;
mod parse;

pub use parse::QuantityError;

use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub};

const PICOS_PER_SECOND: u64 = 1_000_000_000_000;

/// A time or a duration in whole picoseconds. Arithmetic saturates instead of wrapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Picos(pub u64);

/// An amount of data. Arithmetic saturates instead of wrapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub u64);

macro_rules! saturating_arithmetic {
    ($unit:ident) => {
        impl $unit {
            /// Exact where `factor` is a whole number.
            pub(crate) fn scaled(self, factor: f64) -> Self {
                self * factor as u64 + Self((self.0 as f64 * factor.fract()) as u64)
            }
        }
        impl Add for $unit {
            type Output = Self;
            #[inline]
            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }
        impl AddAssign for $unit {
            #[inline]
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }
        impl Sub for $unit {
            type Output = Self;
            #[inline]
            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }
        impl Mul<u64> for $unit {
            type Output = Self;
            #[inline]
            fn mul(self, times: u64) -> Self {
                Self(self.0.saturating_mul(times))
            }
        }
        impl Sum for $unit {
            #[inline]
            fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
                items.fold(Self(0), Add::add)
            }
        }
    };
}
saturating_arithmetic!(Picos);
saturating_arithmetic!(Bytes);

impl Picos {
    /// No time at all.
    pub const ZERO: Self = Self(0);
    /// Later than any event.
    pub const NEVER: Self = Self(u64::MAX);
    /// The longest time that tacos handles, about 11 days. A saturated sum lies above it.
    pub const LIMIT: Self = Self(1_000_000 * PICOS_PER_SECOND);

    /// The nearest whole picosecond to a time in microseconds.
    pub fn from_micros(micros: f64) -> Self {
        Self((micros * 1e6).round() as u64)
    }

    /// This time in microseconds.
    pub fn micros(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// So many times `other`. Two times of zero are equal.
    pub(crate) fn over(self, other: Self) -> f64 {
        self.0.max(1) as f64 / other.0.max(1) as f64
    }

    /// This time in seconds.
    pub fn seconds(self) -> f64 {
        self.0 as f64 / PICOS_PER_SECOND as f64
    }
}

impl Bytes {
    pub(crate) const GIB: Self = Self(1 << 30);
    /// The largest buffer that tacos handles: 1 PiB.
    pub const LIMIT: Self = Self(1 << 50);
}

/// The speed of a link in one direction: always finite and positive.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Bandwidth(f64);

impl Bandwidth {
    /// The speeds that tacos handles, in bytes per second: 1 B/s to 1 EB/s.
    pub const RANGE: std::ops::RangeInclusive<f64> = 1.0..=1e18;

    /// A speed in bytes per second, if it lies within [`Self::RANGE`].
    pub fn new(bytes_per_second: f64) -> Option<Self> {
        Self::RANGE.contains(&bytes_per_second).then_some(Self(bytes_per_second))
    }

    /// This speed in bytes per second.
    #[inline]
    pub fn bytes_per_second(self) -> f64 {
        self.0
    }

    /// How long `bytes` take on the wire, rounded up to a picosecond.
    #[inline]
    pub fn wire_time(self, bytes: Bytes) -> Picos {
        let whole = self.0 as i64;
        if whole as f64 != self.0 {
            return Picos((bytes.0 as f64 * PICOS_PER_SECOND as f64 / self.0).ceil() as u64);
        }
        // In floats an exact quotient can come out a hair high and gain a picosecond.
        let whole = whole as u64;
        if let Some(scaled) = bytes.0.checked_mul(PICOS_PER_SECOND) {
            return Picos(scaled.div_ceil(whole));
        }
        let exact = (u128::from(bytes.0) * u128::from(PICOS_PER_SECOND)).div_ceil(whole.into());
        Picos(u64::try_from(exact).unwrap_or(u64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wire_time_rounds_up_only_when_inexact() {
        let speed = |bytes_per_second| Bandwidth::new(bytes_per_second).unwrap();
        assert_eq!(speed(1e9).wire_time(Bytes(123_456_789_123)), Picos(123_456_789_123_000));
        assert_eq!(speed(3e9).wire_time(Bytes(1)), Picos(334));
        assert_eq!(speed(2.5).wire_time(Bytes(1)), Picos(400_000_000_000));
        assert!(speed(1.0).wire_time(Bytes::LIMIT) > Picos::LIMIT);
    }
}
