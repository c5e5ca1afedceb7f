//! The extent of a slice, in chips per axis.

use super::TpuError;
use crate::support::names::joined;
use std::fmt;
use std::str::FromStr;

/// Up to four axes, each 1 to 65,535 chips long. Chips are numbered x-fastest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape(Vec<u32>);

impl Shape {
    pub(super) fn new(axes: &[u32]) -> Self {
        Self(axes.to_vec())
    }

    pub fn axes(&self) -> &[u32] {
        &self.0
    }

    pub fn chips(&self) -> u32 {
        self.0.iter().fold(1, |chips, &length| chips.saturating_mul(length))
    }

    /// The same shape with its axes sorted, shortest first.
    pub fn sorted(&self) -> Self {
        let mut axes = self.0.clone();
        axes.sort_unstable();
        Self(axes)
    }

    /// Whether it is made of whole 4x4x4 cubes.
    pub fn is_cubes(&self) -> bool {
        self.0.len() == 3 && self.0.iter().all(|length| length % 4 == 0)
    }

    /// How much two shapes differ: first with sorted axes, then as given. A missing axis has length 1.
    pub(super) fn distance(&self, other: &Self) -> (u64, u64) {
        let apart = |a: u32, b: u32| (1000.0 * (f64::from(a) / f64::from(b)).ln().abs()) as u64;
        let padded = |shape: &Self| Self((0..4).map(|axis| shape.0.get(axis).copied().unwrap_or(1)).collect());
        let by_axis = |a: &Self, b: &Self| a.0.iter().zip(&b.0).map(|(&a, &b)| apart(a, b)).sum::<u64>();
        let (a, b) = (padded(self), padded(other));
        (2 * apart(a.chips(), b.chips()) + by_axis(&a.sorted(), &b.sorted()), by_axis(&a, &b))
    }
}

impl FromStr for Shape {
    type Err = TpuError;

    fn from_str(text: &str) -> Result<Self, TpuError> {
        let length = |part: &str| part.trim().parse::<u16>().ok().filter(|&length| length > 0).map(u32::from);
        let axes: Option<Vec<_>> = text.split(['x', 'X', '×', '\u{fffd}', '*', ',']).map(length).collect();
        axes.filter(|axes| axes.len() <= 4).map(Self).ok_or_else(|| TpuError::ShapeSyntax(text.to_owned()))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&joined(&self.0, "x"))
    }
}
