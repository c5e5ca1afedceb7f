//! Takes hosts domain by domain: from as few as hold them, and from the smallest of those.

use super::pool::Pool;
use crate::model::topology::HostId;
use itertools::Itertools;
use std::cmp::Reverse;

/// A cap that leaves too few hosts grows by this factor until it does not.
const CAP_GROWTH: f64 = 1.1;

pub struct Packing {
    /// By level: the most hosts in a domain with the best uplink. Others take fewer in proportion.
    pub caps: Vec<f64>,
    /// Each domain gives a multiple of so many hosts, which keeps a tree's branches and a step's groups whole.
    pub unit: usize,
    pub fit: Fit,
}

/// Which of the domains to take, where several are needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Smallest,
    Largest,
    /// The largest, and equally many hosts of each. A job has only the channels of its smallest part of a rack.
    Even,
}

/// The hosts of one domain.
struct Hole<'a> {
    hosts: &'a [HostId],
    /// How many of them the packing allows.
    room: usize,
    /// From the least room up.
    parts: Vec<Hole<'a>>,
}

/// By level and domain: its best host's uplink, as a share of the level's best. 1 in a level without uplinks.
pub fn uplink_shares(pool: &Pool<'_>) -> Vec<Vec<f64>> {
    let level = |level: usize| {
        let mut uplinks = Vec::<f64>::new();
        for domain in pool.hosts.iter().map(|&host| pool.survey[host].domains[level]) {
            uplinks.resize(uplinks.len().max(domain.number + 1), 0.0);
            uplinks[domain.number] = uplinks[domain.number].max(domain.uplink);
        }
        let best = uplinks.iter().copied().fold(0.0, f64::max);
        uplinks.iter().map(|&uplink| if best > 0.0 { uplink / best } else { 1.0 }).collect()
    };
    (0..pool.levels()).map(level).collect()
}

impl Packing {
    /// `count` of `hosts`, domain by domain. `hosts` are sorted by their domains, and in each the best come first.
    pub fn take(mut self, pool: &Pool<'_>, shares: &[Vec<f64>], hosts: &[HostId], count: usize) -> Option<Vec<HostId>> {
        loop {
            let islands = self.holes(pool, shares, hosts, 0);
            let taken = self.in_one(pool, &islands, count);
            if taken.is_some() || self.caps.iter().all(|&cap| cap >= hosts.len() as f64) {
                return taken;
            }
            self.caps.iter_mut().for_each(|cap| *cap *= CAP_GROWTH);
        }
    }

    fn holes<'a>(&self, pool: &Pool<'_>, shares: &[Vec<f64>], hosts: &'a [HostId], level: usize) -> Vec<Hole<'a>> {
        if level == pool.levels() {
            return Vec::new();
        }
        let hole = |hosts: &'a [HostId]| {
            let parts = self.holes(pool, shares, hosts, level + 1);
            let room = if parts.is_empty() { hosts.len() } else { parts.iter().map(|part| part.room).sum() };
            let cap = self.caps[level] * shares[level][pool.domain(hosts[0], level)];
            let room = if self.caps[level].is_finite() { room.min((cap + 1e-9) as usize) } else { room };
            Hole { hosts, room: room - room % self.unit, parts }
        };
        let holes = hosts.chunk_by(|&a, &b| pool.domain(a, level) == pool.domain(b, level)).map(hole);
        holes.sorted_by_key(|it| (it.room, pool.free_around(it.hosts[0], level), pool.name_rank(it.hosts[0]))).collect()
    }

    /// From the best of the holes that have room for all.
    fn in_one(&self, pool: &Pool<'_>, holes: &[Hole<'_>], count: usize) -> Option<Vec<HostId>> {
        let each = holes.iter().filter(|hole| hole.room >= count).map(|hole| self.fill(pool, hole, count));
        each.min_by_key(|hosts| pool.footprint(hosts))
    }

    fn fill(&self, pool: &Pool<'_>, hole: &Hole<'_>, count: usize) -> Vec<HostId> {
        if hole.parts.is_empty() {
            return hole.hosts[..count].to_vec();
        }
        self.in_one(pool, &hole.parts, count).unwrap_or_else(|| {
            let shares = self.divide(&hole.parts, count).into_iter().map(|(part, count)| self.fill(pool, part, count));
            // With the large parts first, more of them start at a multiple of their size.
            shares.sorted_by_key(|hosts| (Reverse(hosts.len()), pool.name_rank(hosts[0]))).flatten().collect()
        })
    }

    /// The fewest of `parts` that hold `count` hosts, each with its share.
    fn divide<'a>(&self, parts: &'a [Hole<'a>], mut count: usize) -> Vec<(&'a Hole<'a>, usize)> {
        // By position: the room of all parts before it.
        let sums = parts.iter().scan(0, |sum, part| Some(std::mem::replace(sum, *sum + part.room) + part.room));
        let sums = [0].into_iter().chain(sums).collect_vec();
        let fewest =
            (1..parts.len()).find(|few| sums[parts.len()] - sums[parts.len() - few] >= count).unwrap_or(parts.len());
        let (mut shares, mut end) = (Vec::new(), parts.len());
        if self.fit == Fit::Even {
            for (part, left) in parts[end - fewest..].iter().zip((1..=fewest).rev()) {
                let share = part.room.min(count.div_ceil(left).next_multiple_of(self.unit)).min(count);
                shares.push((part, share));
                count -= share;
            }
            return shares;
        }
        for left in (1..=fewest).rev() {
            // The next is the largest of the first `left` neighbours that hold the rest, so larger holes stay whole.
            if self.fit == Fit::Smallest || left == 1 {
                end = (left..=end).find(|&end| sums[end] - sums[end - left] >= count).unwrap_or(end);
            }
            end -= 1;
            shares.push((&parts[end], parts[end].room.min(count)));
            count -= parts[end].room.min(count);
        }
        shares
    }
}
