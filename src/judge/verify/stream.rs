//! The verifier for a stream of messages over single links, in two bits per NPU and chunk.
//!
//! It proves a stricter rule than the model's: every chunk is reduced along a tree and then copied along a tree.
//! Each rank's part starts as a token. A rank sends its token on once at most, and takes in no more after that, so no
//! part is lost or counted twice. When all tokens have merged, their holder has the whole chunk, and every other
//! rank gets a copy of those bits. Chunks from one rank to one other are followed along their paths instead.

use super::places::Places;
use super::{Violation, demands};
use crate::model::collective::Layout;
use crate::model::matrix::BitMatrix;
use crate::model::schedule::{Hop, InFlight, Op, Transfer};
use crate::model::topology::{Link, LinkModel, NodeId, Topology};
use crate::support::prefetch::prefetch;
use crate::support::units::{Bytes, Picos};

pub(crate) struct StreamVerifier<'a> {
    topology: &'a Topology,
    layout: &'a Layout,
    chunk_bytes: Bytes,
    /// By link. Never, for one that does not join two ranks.
    free_at: Vec<Picos>,
    /// If there are these, the tables below are empty.
    places: Option<Places>,
    /// By chunk: the tokens that have not merged yet, less one.
    unmerged: Vec<u32>,
    /// The rank has sent its token on.
    spent: BitMatrix,
    whole: BitMatrix,
    /// By NPU: how many chunks it holds whole.
    held: Vec<usize>,
    /// Tagged with their receivers.
    copies: InFlight,
    reductions: InFlight,
    now: Picos,
    last_arrival: Picos,
}

fn broken(what: &'static str) -> Violation {
    Violation::NotTrees { what }
}

impl<'a> StreamVerifier<'a> {
    pub fn new(topology: &'a Topology, layout: &'a Layout) -> Result<Self, Violation> {
        demands::check(layout, None)?;
        let ([ranks], Some(first)) = (&layout.job.groups[..], layout.chunks.first()) else {
            return Err(broken("it has several groups or no chunk"));
        };
        let mut is_rank = vec![false; topology.nodes()];
        ranks.iter().for_each(|&npu| is_rank[npu.index()] = topology.is_npu(npu) && !topology.is_failed(npu));
        let first_free = |&Link { from, to, .. }| {
            if is_rank[from.index()] && is_rank[to.index()] { topology.startup() } else { Picos::NEVER }
        };
        if layout.chunks.iter().any(|chunk| chunk.bytes != first.bytes) {
            return Err(broken("its chunks differ in size"));
        }
        let places = Places::new(layout);
        let (npus, chunks) = (topology.npus() as usize, if places.is_some() { 0 } else { layout.chunks.len() });
        let mut verifier = Self {
            topology,
            layout,
            chunk_bytes: first.bytes,
            free_at: topology.links().iter().map(first_free).collect(),
            places,
            unmerged: layout.ids().take(chunks).map(|chunk| layout.sources(chunk).len() as u32 - 1).collect(),
            spent: BitMatrix::new(npus, chunks),
            whole: BitMatrix::new(npus, chunks),
            held: vec![0; npus],
            copies: InFlight::default(),
            reductions: InFlight::default(),
            now: Picos::ZERO,
            last_arrival: Picos::ZERO,
        };
        for chunk in layout.ids().take(chunks) {
            match layout.sources(chunk) {
                &[source] => verifier.held[source.index()] += usize::from(!verifier.whole.row(source).put(chunk)),
                sources if sources.len() == ranks.len() => {}
                _ => return Err(broken("a chunk is reduced over some of the ranks")),
            }
        }
        Ok(verifier)
    }

    /// Whether its tables outgrow the cache, so that [`Self::expect`] pays.
    pub fn is_large(&self) -> bool {
        self.whole.is_large() || self.places.is_some()
    }

    /// Asks for the memory that the next messages will need.
    pub fn expect<'m>(&self, messages: impl Iterator<Item = Transfer<'m>>) {
        for Transfer { op, chunks, hops } in messages {
            prefetch(&self.free_at, hops[0].link.index());
            let bits = if op == Op::Copy { &self.whole } else { &self.spent };
            match &self.places {
                Some(places) => places.expect(chunks),
                None => bits.prefetch(self.topology.link(hops[0].link).from, chunks),
            }
        }
    }

    #[inline(always)]
    pub fn push(&mut self, Transfer { op, chunks, hops }: Transfer<'_>) -> Result<(), Violation> {
        let &[Hop { link, start }] = hops else { return Err(broken("a message crosses several links")) };
        if start < self.now || start == Picos::NEVER {
            return Err(broken("its messages are out of order"));
        }
        if start > self.now {
            self.advance(start)?;
        }
        let Link { from, to, latency, bandwidth, .. } = *self.topology.link(link);
        let wire = bandwidth.wire_time(self.chunk_bytes * chunks.len() as u64);
        let arrival = start + latency + wire;
        let until = if self.topology.link_model() == LinkModel::Pipelined { start + wire } else { arrival };
        if std::mem::replace(&mut self.free_at[link.index()], until) > start {
            return Err(broken("a link carries two messages at once, or does not join two ranks"));
        }
        self.last_arrival = self.last_arrival.max(arrival);
        if let Some(places) = &mut self.places {
            let is_passed_on = op == Op::Copy && places.pass(chunks, (from, start), (to, arrival));
            return if is_passed_on { Ok(()) } else { Err(broken("a chunk leaves its path")) };
        }
        let (in_hand, in_flight) = match op {
            Op::Copy => (self.whole.row(from).count(chunks) == chunks.len(), &mut self.copies),
            Op::Reduce => {
                let are_partial = chunks.iter().all(|chunk| self.unmerged[chunk.index()] > 0);
                (are_partial && !self.spent.row(from).put_all(chunks), &mut self.reductions)
            }
        };
        in_flight.send(arrival, to.0, chunks);
        if in_hand { Ok(()) } else { Err(broken("a rank sends what it does not hold")) }
    }

    /// Lands everything that arrives up to and at `now`. A chunk's copies start only once all its tokens have merged, so
    /// the two kinds of arrival cannot race.
    fn advance(&mut self, now: Picos) -> Result<(), Violation> {
        self.now = now;
        while self.reductions.land(now).is_some() {
            if self.is_large() {
                self.reductions.landed().for_each(|(npu, chunks)| self.spent.prefetch(NodeId(npu), chunks));
            }
            for (npu, chunks) in self.reductions.landed() {
                let (spent, mut whole) = (self.spent.row(NodeId(npu)), self.whole.row(NodeId(npu)));
                for &chunk in chunks {
                    let left = &mut self.unmerged[chunk.index()];
                    if spent.get(chunk) || *left == 0 {
                        return Err(broken("a partial sum arrives after its receiver has sent its own"));
                    }
                    *left -= 1;
                    if *left == 0 {
                        self.held[npu as usize] += usize::from(!whole.put(chunk));
                    }
                }
            }
        }
        while self.copies.land(now).is_some() {
            if self.is_large() {
                self.copies.landed().for_each(|(npu, chunks)| self.whole.prefetch(NodeId(npu), chunks));
            }
            for (npu, chunks) in self.copies.landed() {
                if self.whole.row(NodeId(npu)).put_all(chunks) {
                    return Err(broken("a rank gets a chunk twice"));
                }
                self.held[npu as usize] += chunks.len();
            }
        }
        Ok(())
    }

    /// Checks what every destination ends with, and returns the last arrival.
    pub fn finish(mut self) -> Result<Picos, Violation> {
        self.advance(Picos::NEVER)?;
        let layout = self.layout;
        if let Some(places) = &self.places {
            let missing = |chunk| Err(Violation::Missing { npu: layout.destinations(chunk)[0], chunk });
            return places.stray(layout).map_or(Ok(self.last_arrival), missing);
        }
        // Testing bit by bit would take as long as all the rest.
        if layout.job.groups[0].iter().any(|npu| self.held[npu.index()] < layout.chunks.len()) {
            for chunk in layout.ids() {
                if let Some(&npu) = layout.destinations(chunk).iter().find(|&&npu| !self.whole.get(npu, chunk)) {
                    return Err(Violation::Missing { npu, chunk });
                }
            }
        }
        Ok(self.last_arrival)
    }
}
