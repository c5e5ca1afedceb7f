//! How a mixture of experts spreads its tokens, and the sends that bring them there.
//!
//! ```text
//!    server A      server B       As in DeepEP, a token crosses the network once to each server that has one of
//!     0 ──────────► 4 ──► 5       its experts. It arrives at the rank in its sender's place, which passes it on to
//!     └──► 2        └───► 7       each rank that has one.
//! ```

use crate::model::topology::{NodeId, Topology};
use itertools::Itertools;
use std::collections::BTreeMap;

/// A token chooses `per_token` of the experts, all of them equally often.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Router {
    pub experts: u64,
    pub per_token: u64,
    /// A token may first choose some of the equal groups of neighbouring experts. Both are 1 if it does not.
    pub groups: u64,
    pub groups_per_token: u64,
}

/// Where the tokens of one group of ranks go. Its shares are of a copy for each of a token's experts.
pub struct Dispatch {
    /// The positions of each server's ranks, in the order of their NPUs, and the share that it gets from each rank.
    pub servers: Vec<(Vec<usize>, f64)>,
    /// By position: the share that it gets from each rank.
    ranks: Vec<f64>,
}

/// What a rank sends to each other rank of its server, and to the rank in its place in each other server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EvenShares {
    pub near: f64,
    pub far: f64,
}

impl Router {
    /// The experts lie on `ranks` in order. A fabric without servers counts as one.
    pub fn dispatch(&self, topology: &Topology, ranks: &[NodeId]) -> Dispatch {
        let server = |npu: NodeId| topology.servers().map(|servers| servers.of(npu).ok_or(npu));
        let positions = (0..ranks.len()).sorted_by_key(|&at| (server(ranks[at]), ranks[at])).collect_vec();
        let share = |those: &[usize]| self.reaches(those, ranks.len()) / self.per_token as f64;
        let servers = positions.chunk_by(|&a, &b| server(ranks[a]) == server(ranks[b]));
        Dispatch {
            servers: servers.map(|own| (own.to_vec(), share(own))).collect(),
            ranks: (0..ranks.len()).map(|at| share(&[at])).collect(),
        }
    }

    /// The probability that a token has an expert on any of `those` of so many `ranks`.
    fn reaches(&self, those: &[usize], ranks: usize) -> f64 {
        let (width, mut by_group) = (self.experts / self.groups, BTreeMap::<u64, u64>::new());
        for &rank in those {
            let [first, end] = [rank, rank + 1].map(|rank| rank as u64 * self.experts / ranks as u64);
            for group in first / width..end.div_ceil(width) {
                *by_group.entry(group).or_default() += end.min((group + 1) * width) - first.max(group * width);
            }
        }
        // Group by group: the odds of how many were chosen so far, and of how many of those ranks' experts they hold.
        let mut odds = BTreeMap::from([((0, 0), 1.0)]);
        for (seen, own) in (0..).zip(by_group.into_values()) {
            for ((chosen, held), odd) in std::mem::take(&mut odds) {
                let taken = (self.groups_per_token - chosen) as f64 / (self.groups - seen) as f64;
                for (next, part) in [((chosen + 1, held + own), taken), ((chosen, held), 1.0 - taken)] {
                    if part > 0.0 {
                        *odds.entry(next).or_default() += odd * part;
                    }
                }
            }
        }
        let open = width * self.groups_per_token;
        let misses = |held: u64| -> f64 {
            (0..self.per_token)
                .map(|drawn| (open - drawn).saturating_sub(held) as f64 / (open - drawn) as f64)
                .product()
        };
        odds.into_iter().map(|((_, held), odd)| odd * (1.0 - misses(held))).sum()
    }
}

impl Dispatch {
    /// `None` unless all servers are alike, and all ranks.
    pub fn even(&self) -> Option<EvenShares> {
        let (is_like, (first, far)) = (|a: f64, b: f64| (a - b).abs() <= 1e-12, &self.servers[0]);
        let is_even = self.servers.iter().all(|(own, share)| own.len() == first.len() && is_like(*share, *far))
            && self.ranks.iter().all(|&share| is_like(share, self.ranks[0]));
        is_even.then_some(EvenShares { near: self.ranks[0] * self.servers.len() as f64, far: *far })
    }

    /// The share of each pair, if this is a plain all-to-all: within one server, or with one rank in each.
    pub fn plain_share(&self) -> Option<f64> {
        self.even().filter(|_| [1, self.ranks.len()].contains(&self.servers.len())).map(|_| self.ranks[0])
    }

    /// The positions of a sender and a receiver, and the share that it sends.
    pub fn sends(&self) -> Vec<(usize, usize, f64)> {
        // By position: the ranks whose tokens it hands out, itself among them.
        let (mut sends, mut carried) = (Vec::new(), vec![0.0; self.ranks.len()]);
        for ((here, _), (there, share)) in self.servers.iter().cartesian_product(&self.servers) {
            for (&from, &to) in here.iter().zip(there.iter().cycle()) {
                carried[to] += 1.0;
                sends.push((from, to, *share));
            }
        }
        for (own, _) in &self.servers {
            sends.extend(
                own.iter().cartesian_product(own).map(|(&from, &to)| (from, to, carried[from] * self.ranks[to])),
            );
        }
        sends.retain(|&(from, to, share)| from != to && share > 0.0);
        sends.sort_unstable_by_key(|&(from, to, _)| (from, to));
        sends
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// By listing every choice of groups and of experts in them.
    fn counted(router: Router, those: &[usize], ranks: u64) -> f64 {
        let Router { experts, per_token, groups, groups_per_token } = router;
        let choices = (0..groups).combinations(groups_per_token as usize).flat_map(|chosen| {
            (0..experts)
                .filter(move |expert| chosen.contains(&(expert * groups / experts)))
                .combinations(per_token as usize)
        });
        let hits =
            choices.map(|it| it.iter().any(|expert| those.contains(&((expert * ranks / experts) as usize)))).counts();
        hits[&true] as f64 / hits.values().sum::<usize>() as f64
    }

    #[test]
    fn the_probabilities_are_those_of_all_choices() {
        for (groups, groups_per_token, per_token) in [(1, 1, 1), (1, 1, 5), (4, 2, 3), (3, 1, 4), (6, 4, 2), (12, 3, 3)]
        {
            let router = Router { experts: 12, per_token, groups, groups_per_token };
            for ranks in [2, 3, 4, 6] {
                for those in (0..ranks).powerset().skip(1) {
                    let (found, known) = (router.reaches(&those, ranks), counted(router, &those, ranks as u64));
                    assert!((found - known).abs() < 1e-12, "{router:?}, {those:?} of {ranks}: {found}, not {known}");
                }
            }
        }
    }
}
