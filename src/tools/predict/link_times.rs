//! How long a task holds each link, for sums over tasks that run at once.

use super::links::{Fabric, Tier};
use super::work::Work;
use crate::model::topology::LinkId;

/// The seconds for a size of one byte, in runs of links that take the same.
pub struct LinkTimes {
    /// Within nodes, at NICs and between switches. Under ECMP each cable between switches follows, as a link of its own.
    tiers: [Vec<(u32, f32)>; 3],
}

impl LinkTimes {
    /// `bytes` go by link, and `cables` are seconds.
    pub(super) fn new(fabric: &Fabric<'_>, bytes: &[f64], cables: &[f64]) -> Self {
        fabric.meter.add(Work::EDGE * (bytes.len() / 2 + cables.len() / 4));
        let mut tiers = <[Vec<(u32, f32)>; 3]>::default();
        // Sums of the same bytes in another order are equal in fewer digits.
        let mut push = |tier: usize, seconds: f64| match tiers[tier].last_mut() {
            Some((links, last)) if *last == seconds as f32 => *links += 1,
            _ => tiers[tier].push((1, seconds as f32)),
        };
        for ((link, &tier), &bytes) in (0..).map(LinkId).zip(&fabric.tiers).zip(bytes) {
            push(position(tier), if bytes > 0.0 { bytes / fabric.speed(link) } else { 0.0 });
        }
        cables.iter().for_each(|&seconds| push(position(Tier::Trunk), seconds));
        tiers.iter_mut().for_each(Vec::shrink_to_fit);
        Self { tiers }
    }

    /// Each run's count of links, and their seconds times the factor of their tier.
    pub fn runs(&self, factors: [f64; 3]) -> impl Iterator<Item = (u32, f64)> {
        let tiers = self.tiers.iter().zip(factors);
        tiers.flat_map(|(runs, factor)| runs.iter().map(move |&(links, seconds)| (links, f64::from(seconds) * factor)))
    }
}

/// Of a tier in the lists of three.
pub(super) fn position(tier: Tier) -> usize {
    match tier {
        Tier::Inside => 0,
        Tier::ToNic | Tier::Nic => 1,
        Tier::Trunk => 2,
    }
}
