//! Finds the ways between ports, and spreads them over the links between switches.
//!
//! Where the uplinks have nothing to spare, two routes on one of them slow a whole leaf. Avoiding that is an edge
//! colouring, which first fit does not find. So a route on a crowded link moves to another way, even one that is no
//! better, and pushes out a route there in turn, until the chain ends at an idle link.

use crate::model::topology::{LinkId, Topology};
use crate::synth::routes::{ShortestPaths, Step};
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// Ways move off crowded links so often for each one, and one pushes out at most so many others in turn. By hand.
const MOVES_PER_ROUTE: usize = 24;
const LONGEST_PUSH: usize = 256;

/// A route that stays on a crowded link gets up to so many ways. By hand.
const WAYS: usize = 4;

/// A cost too small to matter, which breaks ties.
const TIE: f64 = 1e-4;

/// A way runs from a sender's port through switches to a receiver's.
pub struct Uplinks<'a> {
    topology: &'a Topology,
    /// By link: the share of its bandwidth that the ways so far could use.
    demands: Vec<f64>,
    search: ShortestPaths<'a, f64>,
    random: Xoshiro256PlusPlus,
}

fn between_switches(way: &[LinkId]) -> &[LinkId] {
    &way[1..way.len() - 1]
}

impl<'a> Uplinks<'a> {
    pub fn new(topology: &'a Topology, random: Xoshiro256PlusPlus) -> Self {
        Self {
            topology,
            demands: vec![0.0; topology.links().len()],
            search: ShortestPaths::between_switches(topology),
            random,
        }
    }

    /// Takes the way from link `first` to link `last` that overloads the links between them least. Among equals it
    /// avoids those of `old`.
    pub fn take(&mut self, first: LinkId, last: LinkId, old: &[LinkId]) -> Option<Vec<LinkId>> {
        let (rate, Self { topology, demands, search, random }) = (self.rate(first, last), &mut *self);
        let end = topology.link(last).from;
        search.start(topology.link(first).to, 0.0, Some(first)).run(&[end], |Step { link, so_far, .. }| {
            let demand = demands[link.index()] + rate / topology.link(link).bandwidth.bytes_per_second();
            let tie = if old.is_empty() { 0.0 } else { random.random::<f64>() + f64::from(old.contains(&link)) };
            Some(so_far + 1.0 + demand * demand * demand * demand + TIE * tie)
        });
        let mut way = search.length(end).map(|_| search.path(end))?;
        way.push(last);
        self.shift(&way, 1.0);
        Some(way)
    }

    /// Moves ways that it has taken off the links that they crowd.
    pub fn level(&mut self, ways: &mut [Vec<LinkId>]) {
        let mut users = FxHashMap::<LinkId, Vec<usize>>::default();
        for (index, way) in ways.iter().enumerate() {
            between_switches(way).iter().for_each(|&link| users.entry(link).or_default().push(index));
        }
        let mut chains = VecDeque::from_iter((0..ways.len()).map(|index| (index, LONGEST_PUSH)));
        let mut moves = MOVES_PER_ROUTE * ways.len();
        while let Some((index, left)) = chains.pop_front().filter(|_| moves > 0) {
            let way = &mut ways[index];
            if self.crowded(way).next().is_none() {
                continue;
            }
            moves -= 1;
            between_switches(way).iter().for_each(|&link| users.entry(link).or_default().retain(|&it| it != index));
            self.shift(way, -1.0);
            *way = self.another(way);
            let rivals = Vec::from_iter(self.crowded(way).filter_map(|link| users.get(&link)).flatten());
            chains.extend(rivals.choose(&mut self.random).filter(|_| left > 0).map(|&&rival| (rival, left - 1)));
            between_switches(way).iter().for_each(|&link| users.entry(link).or_default().push(index));
        }
    }

    /// Further ways with room for a share of one that is still on a crowded link. The trees then choose among them.
    pub fn relieve(&mut self, way: &[LinkId]) -> Vec<Vec<LinkId>> {
        let (share, mut others) = (1.0 / WAYS as f64, Vec::new());
        if self.crowded(way).next().is_none() {
            return others;
        }
        for _ in 1..WAYS {
            let other = self.another(way);
            self.shift(&other, share - 1.0);
            if self.crowded(&other).next().is_some() || others.contains(&other) {
                self.shift(&other, -share);
            } else {
                self.shift(way, -share);
                others.push(other);
            }
        }
        others
    }

    fn another(&mut self, way: &[LinkId]) -> Vec<LinkId> {
        self.take(way[0], way[way.len() - 1], way).expect("its ends are joined by the way itself")
    }

    fn crowded(&self, way: &[LinkId]) -> impl Iterator<Item = LinkId> {
        between_switches(way).iter().copied().filter(|link| self.demands[link.index()] > 1.0 + TIE)
    }

    fn rate(&self, first: LinkId, last: LinkId) -> f64 {
        let speed = |id| self.topology.link(id).bandwidth.bytes_per_second();
        speed(first).min(speed(last))
    }

    fn shift(&mut self, way: &[LinkId], share: f64) {
        let rate = share * self.rate(way[0], way[way.len() - 1]);
        for &id in between_switches(way) {
            self.demands[id.index()] += rate / self.topology.link(id).bandwidth.bytes_per_second();
        }
    }
}
