//! The bounds against a search of all schedules of tiny fabrics. It shares no code with the engines or the judges.
//!
//! Times are whole microseconds. A message goes over one link, or over two through a switch in the order sent. An NPU
//! adds what arrives if it can, and otherwise takes it if it has anything new.

use super::common::fabrics::{self, gb};
use itertools::Itertools;
use proptest::prelude::*;
use rustc_hash::FxHashSet;
use tacos::judge::bound::lower_bound;
use tacos::model::collective::{Job, Layout};
use tacos::{Bound, Bytes, Collective, Kind, NodeId, Picos, Topology};

/// A chunk's bytes for each microsecond on the wire.
const UNIT: u64 = 1000;

const NEVER: u64 = 1 << 32;

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    now: u64,
    /// By link.
    free: Vec<u64>,
    /// By node and chunk: a bit for each source in its value.
    held: Vec<Vec<u8>>,
    /// When, where, which chunk and what.
    flying: Vec<(u64, usize, usize, u8)>,
}

struct Search<'a> {
    topology: &'a Topology,
    layout: &'a Layout,
    routes: Vec<Vec<usize>>,
    deadline: u64,
    seen: FxHashSet<State>,
}

fn sources(layout: &Layout) -> Vec<u8> {
    layout.ids().map(|chunk| layout.sources(chunk).iter().map(|npu| 1 << npu.0).sum()).collect()
}

/// Whether some schedule of these chunks ends by the deadline.
fn can_end_by(topology: &Topology, layout: &Layout, deadline: u64) -> bool {
    let links = || topology.links().iter().enumerate();
    let direct = links().filter(|(_, link)| topology.holds(link.from) && topology.holds(link.to)).map(|it| vec![it.0]);
    let through = links().filter(|(_, up)| !topology.is_npu(up.to)).flat_map(|(first, up)| {
        links().filter(|(_, down)| down.from == up.to && down.to != up.from).map(move |(last, _)| vec![first, last])
    });
    let held = (0..topology.nodes()).map(|node| sources(layout).iter().map(|all| all & 1 << node).collect()).collect();
    let start = State { now: 0, free: vec![0; topology.links().len()], held, flying: Vec::new() };
    Search { topology, layout, routes: direct.chain(through).collect(), deadline, seen: FxHashSet::default() }
        .send(start, 0)
}

impl Search<'_> {
    /// Tries every message on this route and none, and then the routes after it.
    fn send(&mut self, state: State, route: usize) -> bool {
        let Some(links) = self.routes.get(route).cloned() else { return self.advance(state) };
        let all = self.topology.links();
        let (from, to) = (all[links[0]].from.index(), all[links[links.len() - 1]].to.index());
        let chunks = 0..self.layout.chunks.len();
        let new: u32 =
            chunks.clone().filter(|&it| state.held[from][it] & !state.held[to][it] != 0).map(|it| 1 << it).sum();
        for set in (1..=new).rev().filter(|set| set & !new == 0 && state.free[links[0]] <= state.now) {
            let members = || chunks.clone().filter(|chunk| set >> chunk & 1 == 1);
            let bytes: u64 = members().map(|chunk| self.layout.chunks[chunk].bytes.0).sum();
            let mut next = state.clone();
            let tail = self.cross(&links, bytes, state.now, &mut next.free);
            next.flying.extend(members().map(|chunk| (tail, to, chunk, state.held[from][chunk])));
            if tail <= self.deadline && self.send(next, route + 1) {
                return true;
            }
        }
        self.send(state, route + 1)
    }

    /// Moves on to when a link is next free.
    fn advance(&mut self, mut state: State) -> bool {
        let (layout, whole) = (self.layout, sources(self.layout));
        let Some(now) = state.free.iter().copied().filter(|&free| free > state.now).min() else { return false };
        state.now = now;
        state.free.iter_mut().for_each(|free| *free = now.max(*free));
        state.flying.sort_unstable();
        for (_, node, chunk, value) in state.flying.drain(..state.flying.partition_point(|it| it.0 <= now)) {
            let held = &mut state.held[node][chunk];
            *held = match (*held & value, value & !*held) {
                (0, _) => *held | value,
                (_, 0) => *held,
                _ => value,
            };
        }
        let has = |chunk, npu: &NodeId| state.held[npu.index()][chunk] == whole[chunk];
        layout.ids().all(|chunk| layout.destinations(chunk).iter().all(|npu| has(chunk.index(), npu)))
            || (self.is_in_reach(&state) && self.seen.insert(state.clone()) && self.send(state, 0))
    }

    /// Whether each source's part could reach each destination in time, if it had all links to itself from when they
    /// are free.
    fn is_in_reach(&self, state: &State) -> bool {
        let (layout, links) = (self.layout, self.topology.links());
        layout.ids().flat_map(|chunk| layout.sources(chunk).iter().map(move |npu| (chunk, 1 << npu.0))).all(
            |(id, part)| {
                let (chunk, bytes) = (id.index(), layout.chunk(id).bytes.0);
                let mut times = Vec::from_iter(
                    state.held.iter().map(|held| if held[chunk] & part != 0 { state.now } else { NEVER }),
                );
                for &(at, node, ..) in state.flying.iter().filter(|it| it.2 == chunk && it.3 & part != 0) {
                    times[node] = times[node].min(at);
                }
                for route in (0..times.len()).flat_map(|_| &self.routes) {
                    let (from, to) = (links[route[0]].from.index(), links[route[route.len() - 1]].to.index());
                    times[to] = times[to].min(self.cross(route, bytes, times[from], &mut state.free.clone()));
                }
                layout.destinations(id).iter().all(|npu| times[npu.index()] <= self.deadline)
            },
        )
    }

    /// Books a route from `start` on, and returns the arrival.
    fn cross(&self, route: &[usize], bytes: u64, start: u64, free: &mut [u64]) -> u64 {
        let (mut head, mut tail) = (start, start);
        for &id in route {
            let link = &self.topology.links()[id];
            let wire = (bytes as f64 * 1e6 / link.bandwidth.bytes_per_second()).round() as u64;
            head = head.max(tail.saturating_sub(wire)).max(free[id]) + link.latency.0 / 1_000_000;
            tail = head + wire;
            free[id] = tail;
        }
        tail
    }
}

/// Directed links as (from, to, microseconds for a unit, latency). Node `npus` is a switch.
fn fabric(npus: u32, reduces: bool, links: impl IntoIterator<Item = (u32, u32, u64, u64)>) -> Topology {
    let mut parts = Topology::builder(npus);
    for (from, to, wire, latency) in links.into_iter().filter(|link| link.0 != link.1) {
        if from.max(to) == npus && parts.switches.is_empty() {
            parts.switch("switch");
            parts.reducing_switches.extend(reduces.then_some(NodeId(npus)));
        }
        parts.link(NodeId(from), NodeId(to), gb(1.0 / wire as f64), Picos(latency * 1_000_000));
    }
    parts.build().unwrap()
}

fn star(npus: u32, reduces: bool, latency: u64) -> Topology {
    fabric(npus, reduces, (0..npus).flat_map(|npu| [(npu, npus, 1, latency), (npus, npu, 1, latency)]))
}

/// With each share in pieces of so many units.
fn layout(topology: &Topology, kind: Kind, pieces: &[u32]) -> Layout {
    let shares = if kind.has_root() && !kind.is_personal() || kind == Kind::AllReduce { 1 } else { topology.npus() };
    let size = Bytes(UNIT * u64::from(shares * pieces.iter().sum::<u32>()));
    let job = Job::new(&Collective::new(kind, size), topology).unwrap();
    if kind == Kind::AllReduce { Layout::cut_whole(&job, pieces) } else { Layout::cut(&job, pieces) }
}

/// Checks that no schedule ends before the bound, and returns that.
fn holding_bound(topology: &Topology, layout: &Layout) -> Bound {
    let bound = lower_bound(topology, &layout.job);
    assert!(!can_end_by(topology, layout, (bound.time.0 - 1) / 1_000_000), "{bound:?}");
    bound
}

/// Checks that the bound has this reason and this time, and that some schedule meets it.
fn assert_tight(topology: &Topology, layout: &Layout, reason: &str, micros: u64) {
    let bound = holding_bound(topology, layout);
    assert!(bound.bottleneck.contains(reason) && bound.time.micros().round() == micros as f64, "{bound:?}");
    assert!(can_end_by(topology, layout, micros));
}

#[test]
fn no_schedule_beats_the_bound_of_one_reducing_switch() {
    // One chunk of 1 us goes up and comes down, which beats a message from each of the other three.
    let four = star(4, true, 2);
    assert_tight(&four, &layout(&four, Kind::Reduce, &[1]), "the latencies of a pipeline", 6);
    let cuts: [&[u32]; 4] = [&[4], &[1, 2], &[2, 2], &[1, 1, 1]];
    for (latency, pieces) in (1..=3).cartesian_product(cuts) {
        for kind in [Kind::Reduce, Kind::Broadcast, Kind::AllReduce] {
            let three = star(3, true, latency);
            holding_bound(&three, &layout(&three, kind, pieces));
        }
    }
}

#[test]
fn no_schedule_beats_the_bound_of_short_first_messages() {
    // Each of three shares takes 2 us and a latency of 1, as no NPU has the next any sooner.
    let ring = |npus: u32| fabric(npus, false, (0..npus).map(|npu| (npu, (npu + 1) % npus, 1, 1)));
    for kind in [Kind::AllGather, Kind::ReduceScatter] {
        assert_tight(&ring(4), &layout(&ring(4), kind, &[2]), "short first messages", 9);
        holding_bound(&ring(3), &layout(&ring(3), kind, &[1, 2]));
    }
}

#[test]
fn no_schedule_beats_the_bound_of_sources_that_cannot_meet() {
    // Ranks 1 and 2 reach the root by one slow link. NPU 3 relays for rank 1, but never sees the other's part.
    let links = [(1, 4, 1, 0), (2, 4, 1, 0), (3, 4, 1, 0), (1, 3, 1, 0), (4, 0, 4, 0)];
    let topology = fabric(4, false, links);
    let mut collective = Collective::new(Kind::Reduce, Bytes(UNIT));
    collective.groups = vec![[0, 1, 2].map(NodeId).into()];
    let job = Job::new(&collective, &topology).unwrap();
    assert_tight(&topology, &Layout::cut(&job, &[1]), "cannot meet", 8);
}

proptest! {
    #![proptest_config(fabrics::seeded(120))]

    #[test]
    fn no_schedule_of_a_tiny_fabric_beats_its_bound(
        (nodes, reduces) in (3..=4u32, any::<bool>()),
        costs in prop::collection::vec((1..=2u64, 0..=3u64), 6),
        chords in prop::collection::vec((0..4u32, 0..4u32), 0..=2),
        kind in prop::sample::select(&[Kind::AllGather, Kind::ReduceScatter, Kind::AllReduce, Kind::Broadcast, Kind::Reduce, Kind::Gather][..]),
        pieces in prop::collection::vec(1..=3u32, 1..=2),
    ) {
        let ends = (0..nodes).map(|node| (node, (node + 1) % nodes)).chain(chords.iter().map(|it| (it.0 % nodes, it.1 % nodes)));
        let topology = fabric(3, reduces, ends.zip(costs).map(|((from, to), (wire, latency))| (from, to, wire, latency)));
        let count = if matches!(kind, Kind::AllGather | Kind::ReduceScatter) { 1 } else { pieces.len() };
        holding_bound(&topology, &layout(&topology, kind, &pieces[..count]));
    }
}
