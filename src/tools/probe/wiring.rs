//! The links and switches that explain the speeds: one tier, or racks and what joins them.

use super::meter::Stop;
use super::noise::{even_speeds, tolerance};
use super::racks;
use super::sharing::share_a_link;
use super::speeds::{Pair, Speeds, pairs};
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};

/// A pair contradicts a wiring if it is slower by this much more than noise. So many of the slowest are checked.
const MARGIN: f64 = 1.3;
const SUSPECTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    Host(usize),
    Switch(usize),
}

/// One direction of a cable.
pub struct Wire {
    pub from: Node,
    pub to: Node,
    /// Those that cross it.
    pub pairs: Vec<Pair>,
    pub bytes_per_second: f64,
    pub seconds: f64,
}

#[derive(Default)]
pub struct Wiring {
    pub switches: Vec<String>,
    pub wires: Vec<Wire>,
}

/// `latency` is half a pair's round trip, in seconds.
pub fn infer(speeds: &mut Speeds<'_>, latency: &dyn Fn(Pair) -> f64) -> Result<Wiring, Stop> {
    let mut racks = racks::find(speeds)?;
    loop {
        let mut wiring = wire(&racks, speeds, latency)?;
        if wiring.misses_a_slow_pair(speeds)? {
            wiring = Wiring::default();
            wiring.join_directly(pairs(speeds.hosts).collect(), latency);
            wiring.set_speeds(speeds)?;
        }
        // That has read more pairs, which may show other racks.
        let before = std::mem::replace(&mut racks, racks::find(speeds)?);
        let members = |racks: &[Vec<usize>]| Vec::from_iter(racks.iter().map(|it| BTreeSet::from_iter(it.clone())));
        if members(&before) == members(&racks) {
            return Ok(wiring);
        }
    }
}

fn wire(racks: &[Vec<usize>], speeds: &mut Speeds<'_>, latency: &dyn Fn(Pair) -> f64) -> Result<Wiring, Stop> {
    let others = |rack: &[usize]| Vec::from_iter(racks.iter().filter(|it| *it != rack).flatten().copied());
    let from =
        |host: usize, peers: &[usize]| Vec::from_iter(peers.iter().filter(|&&to| to != host).map(|&to| (host, to)));
    let inside = |rack: &[usize]| Vec::from_iter(rack.iter().sorted().map(|&host| from(host, rack)));
    let across = |rack: &[usize]| Vec::from_iter(rack.iter().sorted().map(|&host| from(host, &others(rack))));

    // Flows with no host in common can only share an uplink.
    let disjoint = racks.iter().map(|rack| Vec::from_iter(rack.iter().copied().zip(others(rack))));
    let has_uplinks = racks.len() > 1 && share_a_link(speeds, disjoint)?.unwrap_or(true);
    let has_leaves = share_a_link(speeds, racks.iter().flat_map(|rack| inside(rack)))?;
    let (mut wiring, mut leaves) = (Wiring::default(), Vec::new());
    let shortest = |pairs: &[Pair]| pairs.iter().map(|&pair| latency(pair)).fold(f64::INFINITY, f64::min);
    for (index, rack) in racks.iter().enumerate() {
        let is_switched = has_leaves.filter(|_| rack.len() > 2).unwrap_or(has_uplinks);
        if !is_switched {
            wiring.join_directly(inside(rack).concat(), latency);
        }
        if is_switched || has_uplinks {
            let beyond = if has_uplinks { across(rack) } else { vec![Vec::new(); rack.len()] };
            let ports = inside(rack).into_iter().zip(beyond).map(|(near, far)| [near, far].concat());
            leaves.push(wiring.join_by_switch(format!("leaf{index}"), ports, shortest));
        }
    }
    let ports = Vec::from_iter(racks.iter().flat_map(|rack| across(rack)));
    if has_uplinks {
        let spine = wiring.switch("spine0".into());
        for (rack, leaf) in racks.iter().zip(leaves) {
            let pairs = across(rack).concat();
            let seconds = (shortest(&pairs) - shortest(&inside(rack).concat())).max(0.0) / 2.0;
            wiring.add_cable(leaf, spine, pairs, seconds);
        }
    } else if share_a_link(speeds, ports.iter().cloned())? == Some(true) {
        wiring.join_by_switch("net0".into(), ports.into_iter().sorted(), shortest);
    } else {
        wiring.join_directly(ports.concat(), latency);
    }
    wiring.set_speeds(speeds)?;
    Ok(wiring)
}

impl Wiring {
    /// Each pair with the speed of its slowest wire. Those that were measured furthest below that come first.
    pub fn predictions(&self, speeds: &Speeds<'_>) -> Vec<(Pair, f64)> {
        let mut slowest = BTreeMap::new();
        for wire in &self.wires {
            for &pair in &wire.pairs {
                let speed = slowest.entry(pair).or_insert(f64::INFINITY);
                *speed = wire.bytes_per_second.min(*speed);
            }
        }
        let share = |&(pair, speed): &(Pair, f64)| speeds.of(pair) / speed;
        slowest.into_iter().sorted_by(|a, b| share(a).total_cmp(&share(b))).collect()
    }

    /// Only a link of its own explains one.
    fn misses_a_slow_pair(&self, speeds: &mut Speeds<'_>) -> Result<bool, Stop> {
        for (pair, speed) in self.predictions(speeds).into_iter().take(SUSPECTS) {
            if speeds.stays_below(pair, speed / tolerance(speed) / MARGIN)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn switch(&mut self, name: String) -> Node {
        self.switches.push(name);
        Node::Switch(self.switches.len() - 1)
    }

    pub fn join_directly(&mut self, pairs: Vec<Pair>, latency: &dyn Fn(Pair) -> f64) {
        for (a, b) in pairs.into_iter().filter(|(a, b)| a < b).sorted() {
            self.add_cable(Node::Host(a), Node::Host(b), vec![(a, b)], latency((a, b)));
        }
    }

    /// Each port is the pairs of one sender.
    fn join_by_switch(
        &mut self,
        name: String,
        ports: impl Iterator<Item = Vec<Pair>>,
        shortest: impl Fn(&[Pair]) -> f64,
    ) -> Node {
        let switch = self.switch(name);
        for pairs in ports {
            let seconds = shortest(&pairs) / 2.0;
            self.add_cable(Node::Host(pairs[0].0), switch, pairs, seconds);
        }
        switch
    }

    /// The `pairs` cross it from `near` to `far`.
    fn add_cable(&mut self, near: Node, far: Node, pairs: Vec<Pair>, seconds: f64) {
        let back = pairs.iter().map(|&(a, b)| (b, a)).collect();
        for (from, to, pairs) in [(near, far, pairs), (far, near, back)] {
            self.wires.push(Wire { from, to, pairs, bytes_per_second: 0.0, seconds });
        }
    }

    /// A wire is as fast as the best pair that crosses it.
    pub fn set_speeds(&mut self, speeds: &mut Speeds<'_>) -> Result<(), Stop> {
        let best: Vec<_> = self.wires.iter().map(|wire| speeds.best_of(&wire.pairs)).try_collect()?;
        self.wires.iter_mut().zip(even_speeds(&best)).for_each(|(wire, speed)| wire.bytes_per_second = speed);
        Ok(())
    }
}
