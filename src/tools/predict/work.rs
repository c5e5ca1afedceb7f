//! Counts the work of predictions, so that a search ends at the same place on any machine.

use std::ops::{Add, Mul, Sub};
use std::sync::atomic::{AtomicU64, Ordering};

/// In steps of roughly a nanosecond on one core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work(pub u64);

impl Work {
    /// Sorting a communicator's ranks into nodes.
    pub(super) const GROUP: Self = Self(2000);
    pub(super) const RANK: Self = Self(80);
    /// Studying a new set of ranks in a node, for each of them and each link.
    pub(super) const DESIGN_LINK: Self = Self(100);
    /// Laying out one algorithm.
    pub(super) const FABRIC_LINK: Self = Self(1);
    pub(super) const USED_LINK: Self = Self(25);
    pub(super) const CONNECTION: Self = Self(50);
    pub(super) const PAIR: Self = Self(60);
    pub(super) const SEND: Self = Self(500);
    /// Laying it on a grid: for each lane, and for each that a row takes.
    pub(super) const LANE: Self = Self(10);
    pub(super) const ROW_LANE: Self = Self(120);
    /// Routing it.
    pub(super) const SWEEP: Self = Self(400);
    pub(super) const EDGE: Self = Self(6);
    pub(super) const DRAW: Self = Self(70);
}

impl Add for Work {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Work {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<usize> for Work {
    type Output = Self;

    fn mul(self, times: usize) -> Self {
        Self(self.0.saturating_mul(times as u64))
    }
}

#[derive(Default)]
pub struct Meter(AtomicU64);

impl Meter {
    pub fn add(&self, work: Work) {
        self.0.fetch_add(work.0, Ordering::Relaxed);
    }

    pub fn read(&self) -> Work {
        Work(self.0.load(Ordering::Relaxed))
    }
}
