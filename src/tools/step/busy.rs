//! How long a line holds each link, and the busiest link under several lines.

use crate::support::units::Picos;
use itertools::Itertools;

/// Runs of links that are held equally long, so a regular fabric of any size takes a few entries. The lines of one step
/// must number the links alike.
#[derive(Clone, Debug, Default)]
pub struct Busy(Vec<(u32, Picos)>);

impl Busy {
    /// Each run is a count of links and their time.
    pub fn of_runs(runs: impl IntoIterator<Item = (u32, Picos)>) -> Self {
        Self(runs.into_iter().collect())
    }

    pub fn of_links(times: &[Picos]) -> Self {
        Self::of_runs(times.iter().dedup_with_count().map(|(links, &time)| (links as u32, time)))
    }

    pub fn scaled(&self, factor: f64) -> Self {
        Self::default().plus(self, factor)
    }

    /// The time of the busiest link, when each line runs so many times.
    pub fn most<'a>(lines: impl IntoIterator<Item = (&'a Self, f64)>) -> Picos {
        let sum = lines.into_iter().fold(Self::default(), |sum, (line, times)| sum.plus(line, times));
        sum.0.into_iter().map(|run| run.1).max().unwrap_or_default()
    }

    fn plus(&self, other: &Self, times: f64) -> Self {
        let mut sum = Vec::with_capacity(self.0.len() + other.0.len());
        let (mut ours, mut theirs) =
            (self.0.iter().copied(), other.0.iter().map(|&(links, it)| (links, it.scaled(times))));
        let (mut a, mut b) = (ours.next(), theirs.next());
        while let (Some(one), Some(two)) = (a, b) {
            let links = one.0.min(two.0);
            sum.push((links, one.1 + two.1));
            a = if one.0 > links { Some((one.0 - links, one.1)) } else { ours.next() };
            b = if two.0 > links { Some((two.0 - links, two.1)) } else { theirs.next() };
        }
        sum.extend(a.into_iter().chain(ours).chain(b).chain(theirs));
        Self(sum)
    }
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn runs_add_up_as_their_links_do(lines in proptest::collection::vec((proptest::collection::vec(0..3u64, 0..12), 0..4u32), 0..5)) {
        let busy = lines.iter().map(|(times, _)| Busy::of_links(&times.iter().map(|&it| Picos(it)).collect_vec())).collect_vec();
        let on = |link: usize| lines.iter().map(|(times, count)| times.get(link).unwrap_or(&0) * u64::from(*count)).sum();
        let most = Busy::most(busy.iter().zip(lines.iter().map(|line| f64::from(line.1))));
        proptest::prop_assert_eq!(most, Picos((0..12).map(on).max().unwrap()));
    }
}
