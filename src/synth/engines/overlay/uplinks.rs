//! Finds the routes between ports, and spreads them over the links between switches.
//!
//! Where the uplinks have nothing to spare, two routes on one of them slow a whole leaf. Avoiding that is an edge
//! colouring, which first fit does not find. So a route on a crowded link moves to other links, even ones that are no
//! better, and pushes out a route there in turn, until the chain ends at an idle link.

use crate::model::topology::{LinkId, Topology};
use crate::synth::routes::{ShortestPaths, Step};
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// Routes move off crowded links so often for each one, and one pushes out at most so many others in turn. By hand.
const MOVES_PER_ROUTE: usize = 24;
const LONGEST_PUSH: usize = 256;

/// Two ports get at most so many routes. By hand: a limit on work.
const WIDEST: f64 = 8.0;

/// A cost too small to matter, which breaks ties.
const TIE: f64 = 1e-4;

/// A route runs from a sender's port through switches to a receiver's.
pub struct Uplinks<'a> {
    topology: &'a Topology,
    /// By link: the share of its bandwidth that the routes so far could use.
    demands: Vec<f64>,
    search: ShortestPaths<'a, f64>,
    random: Xoshiro256PlusPlus,
}

fn between_switches(route: &[LinkId]) -> &[LinkId] {
    &route[1..route.len() - 1]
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

    /// Takes the route from link `first` to link `last` that overloads the links between them least. Among equals it
    /// avoids those of `old`.
    pub fn take(&mut self, first: LinkId, last: LinkId, old: &[LinkId]) -> Option<Vec<LinkId>> {
        let (rate, Self { topology, demands, search, random }) = (self.rate(first, last), &mut *self);
        let end = topology.link(last).from;
        search.start(topology.link(first).to, 0.0, Some(first)).run(&[end], |Step { link, so_far, .. }| {
            let demand = demands[link.index()] + rate / topology.link(link).bandwidth.bytes_per_second();
            let tie = if old.is_empty() { 0.0 } else { random.random::<f64>() + f64::from(old.contains(&link)) };
            Some(so_far + 1.0 + demand * demand * demand * demand + TIE * tie)
        });
        let mut route = search.length(end).map(|_| search.path(end))?;
        route.push(last);
        self.shift(&route, 1.0);
        Some(route)
    }

    /// A route that it has taken and, if that is slower than its ports, as many others between them as fill those.
    pub fn widen(&mut self, route: Vec<LinkId>) -> Vec<Vec<LinkId>> {
        let (first, last) = (route[0], route[route.len() - 1]);
        let slowest =
            route.iter().map(|&id| self.topology.link(id).bandwidth.bytes_per_second()).fold(f64::MAX, f64::min);
        let (count, mut routes) = ((self.rate(first, last) / slowest - TIE).ceil().min(WIDEST), vec![route]);
        for _ in 1..count as usize {
            let other = self.take(first, last, &routes.concat());
            routes.extend(other.filter(|other| !routes.contains(other)));
        }
        routes
    }

    /// Moves routes that it has taken off the links that they crowd.
    pub fn level(&mut self, routes: &mut [Vec<LinkId>]) {
        let mut users = FxHashMap::<LinkId, Vec<usize>>::default();
        for (index, route) in routes.iter().enumerate() {
            between_switches(route).iter().for_each(|&link| users.entry(link).or_default().push(index));
        }
        let mut chains = VecDeque::from_iter((0..routes.len()).map(|index| (index, LONGEST_PUSH)));
        let mut moves = MOVES_PER_ROUTE * routes.len();
        while let Some((index, left)) = chains.pop_front().filter(|_| moves > 0) {
            let route = &mut routes[index];
            if self.crowded(route).next().is_none() {
                continue;
            }
            moves -= 1;
            between_switches(route).iter().for_each(|&link| users.entry(link).or_default().retain(|&it| it != index));
            self.shift(route, -1.0);
            *route = self.take(route[0], route[route.len() - 1], route).expect("the route itself joins its ends");
            let rivals = Vec::from_iter(self.crowded(route).filter_map(|link| users.get(&link)).flatten());
            chains.extend(rivals.choose(&mut self.random).filter(|_| left > 0).map(|&&rival| (rival, left - 1)));
            between_switches(route).iter().for_each(|&link| users.entry(link).or_default().push(index));
        }
    }

    fn crowded(&self, route: &[LinkId]) -> impl Iterator<Item = LinkId> {
        between_switches(route).iter().copied().filter(|link| self.demands[link.index()] > 1.0 + TIE)
    }

    fn rate(&self, first: LinkId, last: LinkId) -> f64 {
        let speed = |id| self.topology.link(id).bandwidth.bytes_per_second();
        speed(first).min(speed(last))
    }

    fn shift(&mut self, route: &[LinkId], sign: f64) {
        let rate = sign * self.rate(route[0], route[route.len() - 1]);
        for &id in between_switches(route) {
            self.demands[id.index()] += rate / self.topology.link(id).bandwidth.bytes_per_second();
        }
    }
}
