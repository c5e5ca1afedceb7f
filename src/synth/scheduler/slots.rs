//! List scheduling where every move takes as long as every other: equal chunks, on direct links that are all alike.
//!
//! Time is then a row of slots on each link. Chunk after chunk, each move takes the first free slot after its data is
//! there, which needs no queues and no events. The copies that nothing waits for go last of all, into the gaps.

use super::trees::{Edge, ROOT, Tree, Trees};
use crate::model::collective::{ChunkId, Job};
use crate::model::schedule::{Generator, Hop, Op, Transfers};
use crate::model::topology::{LinkId, LinkModel, Topology};
use crate::support::units::{Bytes, Picos};
use itertools::izip;
use std::ops::ControlFlow;

/// The slots of one link that share a word of bits.
const PAGE: usize = u64::BITS as usize;

/// Messages in a batch.
const BATCH: usize = 2048;

/// The work and the bytes for each move, with the judges'. Measured.
pub const MOVE_WORK: f64 = 130.0;
pub const MOVE_BYTES: f64 = 24.0;

/// The table spans all links and the whole time, so the moves must fill this share of it.
const LEAST_FILL: f64 = 0.4;

/// Chunks cannot merge here, so each must take so many latencies on the wire. By hand.
const LEAST_LATENCIES: f64 = 4.0;

/// Whether slots suit a job that takes about `span`, and moves chunks of `bytes` so many times.
pub fn suits(topology: &Topology, job: &Job, (moves, bytes): (f64, f64), span: Picos) -> bool {
    let (ids, link) = (topology.working_links(), |&id: &LinkId| topology.link(id));
    let Some(first) = ids.first().map(link) else { return false };
    let wire = bytes * first.per_byte();
    topology.switches().is_empty()
        && topology.link_model() == LinkModel::AlphaBeta
        && ids.iter().map(link).all(|it| (it.bandwidth, it.latency) == (first.bandwidth, first.latency))
        && (job.groups.len(), job.ranks()) == (1, topology.healthy_npus().count())
        && wire >= LEAST_LATENCIES * first.latency.0 as f64
        && moves * wire >= LEAST_FILL * ids.len() as f64 * span.0 as f64
}

/// A chunk's number, above a bit that is set if it is summed.
#[derive(Clone, Copy, Debug, Default)]
struct Entry(u32);

/// What each link sends in each slot.
#[derive(Debug)]
pub struct Slots {
    links: usize,
    startup: Picos,
    length: Picos,
    /// By page and link: which slots are taken, and by what.
    taken: Vec<u64>,
    entries: Vec<[Entry; PAGE]>,
    /// By link: its first page with a free slot.
    open: Vec<u32>,
}

impl Slots {
    /// Times trees whose chunks have so many `bytes`, in the order of their turns. The sums run ahead of the copies by
    /// a share `lead` of the chunks, so that the last chunks have less far to go at the end.
    pub fn new(topology: &Topology, bytes: Bytes, mut trees: Trees, lead: f64) -> Self {
        let (links, length) = (topology.links().len(), topology.crossing(topology.working_links()[0], bytes).flight());
        let (taken, entries) = (Vec::new(), Vec::new());
        let mut slots = Self { links, startup: topology.startup(), length, taken, entries, open: vec![0; links] };
        trees.all.sort_by(|a, b| a.turn.total_cmp(&b.turn));
        let (count, mut planter) = (trees.all.len(), Planter::new(&trees));
        let (lead, mut summed) = ((lead * count as f64) as usize, Vec::with_capacity(count));
        for (nth, tree) in trees.all.iter().enumerate() {
            let due = &trees.all[summed.len()..count.min(nth + lead + 1)];
            summed.extend(due.iter().map(|tree| planter.sum(&mut slots, tree)));
            planter.copy(&mut slots, tree, summed[nth]);
        }
        planter.leaves.into_iter().for_each(|(link, from, entry)| _ = slots.take(link, from, entry));
        slots
    }

    /// Takes the link's first free slot `from` one on, and returns the slot after it.
    #[inline]
    fn take(&mut self, link: LinkId, from: u32, entry: Entry) -> u32 {
        let open = self.open[link.index()] as usize;
        let from = (from as usize).max(open * PAGE);
        let (mut page, mut allowed) = (from / PAGE, u64::MAX << (from % PAGE));
        loop {
            let place = page * self.links + link.index();
            if place >= self.taken.len() {
                self.taken.resize((page + 1) * self.links, 0);
                self.entries.resize((page + 1) * self.links, [Entry::default(); PAGE]);
            }
            let (taken, free) = (self.taken[place], !self.taken[place] & allowed);
            if free != 0 {
                let slot = free.trailing_zeros() as usize;
                (self.taken[place], self.entries[place][slot]) = (taken | 1 << slot, entry);
                return (page * PAGE + slot) as u32 + 1;
            }
            let open = &mut self.open[link.index()];
            *open += u32::from(*open as usize == page && taken == u64::MAX);
            (page, allowed) = (page + 1, u64::MAX);
        }
    }

    fn play(&self, take: &mut dyn FnMut(&mut Transfers) -> ControlFlow<()>) -> ControlFlow<()> {
        let (mut batch, mut start) = (Transfers::default(), self.startup);
        for (taken, entries) in self.taken.chunks(self.links).zip(self.entries.chunks(self.links)) {
            for slot in 0..PAGE {
                for (link, _, page) in izip!(0.., taken, entries).filter(|(_, taken, _)| *taken >> slot & 1 != 0) {
                    let (Entry(entry), link) = (page[slot], LinkId(link));
                    let op = if entry & 1 == 0 { Op::Copy } else { Op::Reduce };
                    batch.push(op, &[ChunkId(entry >> 1)], &[Hop { link, start }]);
                    if batch.len() == BATCH {
                        take(&mut batch)?;
                        batch.clear();
                    }
                }
                start += self.length;
            }
        }
        take(&mut batch)
    }
}

/// Puts trees into slots.
struct Planter<'a> {
    edges: &'a [Edge],
    /// By flow: its link, and whether it copies.
    flows: Vec<(LinkId, bool)>,
    /// By edge of the tree in hand, and last for its root: the slot by which its far end has the chunk, and whether
    /// that passes it on.
    ends: Vec<(u32, bool)>,
    /// The copies that nothing waits for, each with the first slot that it could take.
    leaves: Vec<(LinkId, u32, Entry)>,
}

impl<'a> Planter<'a> {
    fn new(Trees { edges, flows, .. }: &'a Trees) -> Self {
        let flows = flows.ids().map(|flow| (flows.links(flow)[0], flows.copies(flow))).collect();
        Self { edges, flows, ends: Vec::new(), leaves: Vec::new() }
    }

    /// One side's edges, each with its link and its parent.
    fn side(&self, tree: &Tree, copies: bool) -> impl DoubleEndedIterator<Item = (usize, LinkId, usize)> {
        let (first, edges) = (tree.edges.start, &self.edges[tree.edges.start as usize..tree.edges.end as usize]);
        edges.iter().enumerate().filter_map(move |(index, edge)| {
            let parent = if edge.parent == ROOT { edges.len() } else { (edge.parent - first) as usize };
            Some(self.flows[edge.flow.index()]).filter(|flow| flow.1 == copies).map(|flow| (index, flow.0, parent))
        })
    }

    fn fresh_ends(&mut self, tree: &Tree) -> Vec<(u32, bool)> {
        self.ends.clear();
        self.ends.resize(tree.edges.len() + 1, (0, false));
        std::mem::take(&mut self.ends)
    }

    /// Returns the slot by which the root has the whole chunk.
    fn sum(&mut self, slots: &mut Slots, tree: &Tree) -> u32 {
        let mut ends = self.fresh_ends(tree);
        for (edge, link, parent) in self.side(tree, false).rev() {
            ends[parent].0 = slots.take(link, ends[edge].0, Entry(tree.chunk.0 << 1 | 1)).max(ends[parent].0);
        }
        self.ends = ends;
        self.ends[tree.edges.len()].0
    }

    fn copy(&mut self, slots: &mut Slots, tree: &Tree, summed: u32) {
        let (mut ends, mut leaves) = (self.fresh_ends(tree), std::mem::take(&mut self.leaves));
        ends[tree.edges.len()].0 = summed;
        self.side(tree, true).for_each(|(_, _, parent)| ends[parent].1 = true);
        for (edge, link, parent) in self.side(tree, true) {
            let (from, entry) = (ends[parent].0, Entry(tree.chunk.0 << 1));
            match &mut ends[edge] {
                (ready, true) => *ready = slots.take(link, from, entry),
                _ => leaves.push((link, from, entry)),
            }
        }
        (self.ends, self.leaves) = (ends, leaves);
    }
}

impl Generator for Slots {
    fn generate(&self, take: &mut dyn FnMut(&mut Transfers) -> ControlFlow<()>) {
        let _ = self.play(take);
    }
}
