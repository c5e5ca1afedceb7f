//! All shortest paths of a graph, and how bytes spread over them.
//!
//! *Twins* are nodes that the same nodes send to at the same speeds, as the leaves of a pod are. The paths to twins differ
//! only in their last edge, so they share one search and one sweep.

use crate::model::topology::{LinkId, NodeId};
use crate::support::units::Picos;
use itertools::Itertools;
use rand::{Rng, RngExt};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

const UNREACHED: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Edge {
    pub from: NodeId,
    pub to: NodeId,
    pub bytes_per_second: u64,
    pub latency: Picos,
    /// How many cables it bundles.
    pub cables: u32,
    pub link: LinkId,
}

/// A sender or a receiver, and its weight. A pair exchanges the product of its weights.
pub type End = (NodeId, f64);

/// How a node divides its bytes among its next hops.
#[derive(Clone, Copy)]
pub enum Split<'a> {
    /// By what each can carry to the end, as adaptive routing does.
    BySpeed,
    /// Equally among the cables, as a hash does on average.
    ByCable,
    /// By speed, and the marked switches send at most one byte, the sum of all that came.
    Reducing(&'a [bool]),
}

pub struct Graph {
    /// Sorted.
    pub edges: Vec<Edge>,
    /// By node: the edges that enter it.
    into: Vec<Vec<u32>>,
    relays: Vec<bool>,
    /// By node: the first of its twins.
    twins: Vec<NodeId>,
    /// By first twin. Empty if searches are not kept.
    searches: Vec<OnceLock<Search>>,
}

/// The shortest paths to a set of twins.
#[derive(Clone)]
struct Search {
    from: Vec<Start>,
    steps: Vec<Step>,
}

#[derive(Clone)]
struct Start {
    hops: u32,
    /// Of the slowest of the paths.
    latency: Picos,
    steps: Range<u32>,
}

#[derive(Clone, Copy)]
struct Step {
    /// For a last step, the position among the edges into the twin.
    edge: u32,
    /// Its cables and those of the node's earlier steps.
    cables: u32,
    share: f64,
}

/// What became of a [`Graph::spread`].
#[derive(Default)]
pub struct Spread {
    pub latency: Picos,
    /// The senders that have no path.
    pub stranded: Vec<End>,
}

impl Graph {
    /// Paths pass only the nodes that `relays` marks. Searches are kept if all of them visit at most `most_kept` edges.
    pub fn new(mut edges: Vec<Edge>, relays: Vec<bool>, most_kept: usize) -> Self {
        edges.sort_unstable();
        let (mut into, mut firsts) = (vec![Vec::new(); relays.len()], FxHashMap::default());
        (0..).zip(&edges).for_each(|(index, edge)| into[edge.to.index()].push(index));
        let twins = (0..).map(NodeId).zip(&into).map(|(node, into)| {
            let unplaced = |&index: &u32| Edge { to: NodeId(0), link: LinkId(0), ..edges[index as usize] };
            *firsts.entry(into.iter().map(unplaced).collect_vec()).or_insert(node)
        });
        let twins = twins.collect();
        let searches = vec![OnceLock::new(); if firsts.len() * edges.len() <= most_kept { relays.len() } else { 0 }];
        Self { edges, into, relays, twins, searches }
    }

    /// The edge of the same cable in the other direction.
    pub fn opposite(&self, index: usize) -> Option<&Edge> {
        let first = |from, to| self.edges.partition_point(|edge| (edge.from, edge.to) < (from, to));
        let Edge { from, to, .. } = self.edges[index];
        self.edges.get(first(to, from) + index - first(from, to)).filter(|edge| (edge.from, edge.to) == (to, from))
    }

    /// `ends` in sets of twins, each sorted.
    pub fn twins(&self, ends: &[End]) -> Vec<Vec<End>> {
        let twin = |end: &End| self.twins[end.0.index()];
        let sorted = ends.iter().copied().sorted_by_key(|end| (twin(end), end.0)).collect_vec();
        sorted.chunk_by(|a, b| twin(a) == twin(b)).map(<[_]>::to_vec).collect()
    }

    /// Enough of `ends` to tell how far any node is from the farthest: two of each set of twins.
    pub fn samples(&self, ends: &[End]) -> Vec<NodeId> {
        self.twins(ends).iter().flat_map(|twins| twins.iter().take(2)).map(|end| end.0).collect()
    }

    /// The edges and the latency of a shortest path, if there is one.
    pub fn distance(&self, from: NodeId, to: NodeId) -> Option<(u32, Picos)> {
        if from == to {
            return Some((0, Picos::ZERO));
        }
        let Start { hops, latency, .. } = self.search(to).from[from.index()];
        (hops != UNREACHED).then_some((hops, latency))
    }

    pub fn is_on_path(&self, edge: &Edge, from: NodeId, to: NodeId) -> bool {
        let hops = |from, to| Some(self.distance(from, to)?.0);
        hops(from, edge.from).zip(hops(edge.to, to)).is_some_and(|(head, tail)| Some(head + 1 + tail) == hops(from, to))
    }

    /// Sends from each of the sorted `senders` to each other node of a set of [`Self::twins`], and tells `add` the bytes
    /// on each edge.
    pub fn spread(&self, senders: &[End], twins: &[End], split: Split<'_>, mut add: impl FnMut(usize, f64)) -> Spread {
        let (search, wanted) = (self.search(twins[0].0), twins.iter().map(|end| end.1).sum::<f64>());
        let weight = |ends: &[End], node| ends.binary_search_by_key(&node, |end| end.0).map_or(0.0, |at| ends[at].1);
        let (mut spread, mut sent) = (Spread::default(), 0.0);
        // By hops still to go: the nodes that hold bytes.
        let (mut held, mut levels) = (vec![0.0; self.relays.len()], Vec::<Vec<NodeId>>::new());
        for &(node, own) in senders.iter().filter(|end| twins.len() > 1 || end.0 != twins[0].0) {
            let Start { hops, latency, .. } = search.from[node.index()];
            if hops == UNREACHED {
                spread.stranded.push((node, own));
                continue;
            }
            levels.resize(levels.len().max(hops as usize), Vec::new());
            levels[hops as usize - 1].push(node);
            held[node.index()] = own * (wanted - weight(twins, node));
            (sent, spread.latency) = (sent + own, spread.latency.max(latency));
        }
        let mut arrivals = Vec::new();
        while let Some(level) = levels.pop() {
            for node in level {
                let (steps, mut bytes) = (search.steps_from(node), std::mem::take(&mut held[node.index()]));
                if matches!(split, Split::Reducing(reduces) if reduces[node.index()]) {
                    bytes = bytes.min(1.0);
                }
                let cables = f64::from(steps[steps.len() - 1].cables);
                for (step, before) in steps.iter().zip([0].into_iter().chain(steps.iter().map(|step| step.cables))) {
                    let is_hashed = matches!(split, Split::ByCable);
                    let bytes = bytes * if is_hashed { f64::from(step.cables - before) / cables } else { step.share };
                    let Some(nearer) = levels.last_mut() else {
                        arrivals.push((step.edge as usize, bytes));
                        continue;
                    };
                    let next = self.edges[step.edge as usize].to;
                    nearer.extend((held[next.index()] == 0.0).then_some(next));
                    held[next.index()] += bytes;
                    add(step.edge as usize, bytes);
                }
            }
        }
        // Each twin gets its part of what arrives: what all senders but itself send it.
        let part = |&(node, own): &End| {
            let is_sender = twins.len() > 1 && search.from[node.index()].hops != UNREACHED;
            own * (sent - if is_sender { weight(senders, node) } else { 0.0 })
        };
        let whole = twins.iter().map(part).sum::<f64>();
        for twin in twins.iter().filter(|_| whole != 0.0) {
            let (into, part) = (&self.into[twin.0.index()], part(twin) / whole);
            arrivals.iter().for_each(|&(position, bytes)| add(into[position] as usize, bytes * part));
        }
        spread
    }

    /// One of the paths, by a fair draw among the cables at each node. `visit` gets each edge and its cable.
    pub fn draw(&self, mut from: NodeId, to: NodeId, random: &mut impl Rng, mut visit: impl FnMut(usize, u32)) {
        let search = self.search(to);
        while from != to {
            let steps = search.steps_from(from);
            let cable = random.random_range(0..steps[steps.len() - 1].cables);
            let step = steps[steps.partition_point(|step| step.cables <= cable)];
            let is_last = search.from[from.index()].hops == 1;
            let edge = if is_last { self.into[to.index()][step.edge as usize] } else { step.edge } as usize;
            visit(edge, step.cables - 1 - cable);
            from = self.edges[edge].to;
        }
    }

    fn search(&self, to: NodeId) -> Cow<'_, Search> {
        match self.searches.get(self.twins[to.index()].index()) {
            Some(kept) => Cow::Borrowed(kept.get_or_init(|| self.search_anew(to))),
            None => Cow::Owned(self.search_anew(to)),
        }
    }

    /// Breadth first and backwards. `to` itself is left unmarked, so that it gets the paths from one twin to another.
    fn search_anew(&self, to: NodeId) -> Search {
        let mut from = vec![Start { hops: UNREACHED, latency: Picos::ZERO, steps: 0..0 }; self.relays.len()];
        let (mut widths, mut steps) = (vec![0.0; from.len()], Vec::new());
        // Each is an edge, what a step calls it, and the width and the latency of what follows it.
        let mut level =
            (0..).zip(&self.into[to.index()]).map(|(at, &edge)| (edge, at, f64::MAX, Picos::ZERO)).collect_vec();
        for hops in 1.. {
            if level.is_empty() {
                break;
            }
            level.sort_unstable_by_key(|found| found.0);
            let sender = |found: &(u32, u32, f64, Picos)| self.edges[found.0 as usize].from;
            let mut reached = Vec::new();
            for own in level.chunk_by(|a, b| sender(a) == sender(b)) {
                let (node, first, mut cables, mut latency) = (sender(&own[0]), steps.len(), 0, Picos::ZERO);
                for &(index, edge, width, rest) in own {
                    let link = &self.edges[index as usize];
                    (cables, latency) = (cables + link.cables, latency.max(link.latency + rest));
                    steps.push(Step { edge, cables, share: width.min(link.bytes_per_second as f64) });
                }
                widths[node.index()] = steps[first..].iter().map(|step| step.share).sum();
                steps[first..].iter_mut().for_each(|step| step.share /= widths[node.index()]);
                from[node.index()] = Start { hops, latency, steps: first as u32..steps.len() as u32 };
                reached.extend(self.relays[node.index()].then_some(node.index()));
            }
            level.clear();
            for node in reached {
                let is_new = |edge: &&u32| from[self.edges[**edge as usize].from.index()].hops == UNREACHED;
                level.extend(
                    self.into[node].iter().filter(is_new).map(|&it| (it, it, widths[node], from[node].latency)),
                );
            }
        }
        Search { from, steps }
    }
}

impl Search {
    fn steps_from(&self, node: NodeId) -> &[Step] {
        let Range { start, end } = self.from[node.index()].steps;
        &self.steps[start as usize..end as usize]
    }
}
