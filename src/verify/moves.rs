//! The verifier for a stream of moves, in two bits per NPU and chunk.
//!
//! It proves a stricter rule than the model's: every chunk is reduced along a tree and then copied along a tree.
//! Each rank's part starts as a token. A rank sends its token on once at most, and takes in no more after that, so no
//! part is lost or counted twice. When all tokens have merged, their holder has the whole chunk.

use super::{Violation, demands};
use crate::calendar::Calendar;
use crate::collective::{ChunkId, Layout};
use crate::matrix::BitMatrix;
use crate::schedule::{Move, Op, Salvo};
use crate::topology::{Link, LinkModel, NodeId, Topology};
use crate::units::Picos;

struct Lane {
    from: NodeId,
    to: NodeId,
    /// Never, for a link that does not join two ranks.
    free_at: Picos,
}

pub(crate) struct MoveVerifier<'a> {
    layout: &'a Layout,
    lanes: Vec<Lane>,
    /// By link: from a start until the link is free, and until the arrival.
    paces: Vec<(Picos, Picos)>,
    all_alike: bool,
    /// By chunk: the tokens that have not merged yet, less one.
    unmerged: Vec<u32>,
    /// The rank has sent its token on.
    spent: BitMatrix,
    whole: BitMatrix,
    /// By NPU: how many chunks it holds whole.
    held: Vec<u32>,
    copies: Calendar<(NodeId, ChunkId)>,
    reductions: Calendar<(NodeId, ChunkId)>,
    arriving: Vec<(NodeId, ChunkId)>,
    now: Picos,
    last_arrival: Picos,
}

fn broken(what: &'static str) -> Violation {
    Violation::NotTrees { what }
}

impl<'a> MoveVerifier<'a> {
    pub fn new(topology: &Topology, layout: &'a Layout) -> Result<Self, Violation> {
        demands::check(layout, None)?;
        let ([ranks], Some(first)) = (&layout.job.groups[..], layout.chunks.first()) else {
            return Err(broken("it has several groups or no chunk"));
        };
        let mut is_rank = vec![false; topology.nodes()];
        ranks.iter().for_each(|&npu| is_rank[npu.index()] = topology.is_npu(npu) && !topology.is_failed(npu));
        let lane = |&Link { from, to, .. }| {
            let usable = is_rank[from.index()] && is_rank[to.index()];
            Lane { from, to, free_at: if usable { topology.startup() } else { Picos::NEVER } }
        };
        let pace = |link: &Link| {
            let wire = link.bandwidth.wire_time(first.bytes);
            (
                if topology.link_model() == LinkModel::Pipelined { wire } else { link.latency + wire },
                link.latency + wire,
            )
        };
        let paces: Vec<_> = topology.links().iter().map(pace).collect();
        let (npus, chunks) = (topology.npus() as usize, layout.chunks.len());
        let unmerged: Vec<_> = layout.ids().map(|chunk| layout.sources(chunk).len() as u32 - 1).collect();
        let mut verifier = Self {
            layout,
            lanes: topology.links().iter().map(lane).collect(),
            all_alike: paces.iter().all(|pace| *pace == paces[0]),
            paces,
            spent: BitMatrix::new(npus, chunks),
            unmerged,
            whole: BitMatrix::new(npus, chunks),
            held: vec![0; npus],
            copies: Calendar::default(),
            reductions: Calendar::default(),
            arriving: Vec::new(),
            now: Picos::ZERO,
            last_arrival: Picos::ZERO,
        };
        for chunk in layout.ids() {
            match layout.sources(chunk) {
                _ if layout.chunk(chunk).bytes != first.bytes => return Err(broken("its chunks differ in size")),
                &[source] => verifier.held[source.index()] += u32::from(!verifier.whole.put(source, chunk)),
                sources if sources.len() == ranks.len() => {}
                _ => return Err(broken("a chunk is reduced over some of the ranks")),
            }
        }
        Ok(verifier)
    }

    pub fn push(&mut self, salvo: Salvo<'_>) -> Result<(), Violation> {
        let start = salvo.start;
        if start < self.now || start == Picos::NEVER {
            return Err(broken("its moves are out of order"));
        }
        self.advance(start)?;
        let Self { lanes, paces, all_alike, unmerged, spent, whole, copies, reductions, .. } = self;
        let (lanes, mut in_time, mut in_hand) = (&mut lanes[..], true, true);
        for moves in salvo.runs(*all_alike, |link| paces[link.index()]) {
            let (hold, flight) = paces[moves[0].link.index()];
            let (until, arrivals) = (start + hold, if salvo.op == Op::Copy { &mut *copies } else { &mut *reductions });
            arrivals.extend(
                start + flight,
                moves.iter().map(|&Move { link, chunk }| {
                    let lane = &mut lanes[link.index()];
                    in_time &= std::mem::replace(&mut lane.free_at, until) <= start;
                    (lane.to, chunk)
                }),
            );
        }
        let senders = salvo.moves.iter().map(|&Move { link, chunk }| (lanes[link.index()].from, chunk));
        match salvo.op {
            Op::Copy => whole.visit(senders, |_, held| in_hand &= held.get()),
            Op::Reduce => {
                spent.visit(senders, |(_, chunk), spent| in_hand &= unmerged[chunk.index()] > 0 && !spent.put())
            }
        }
        match (in_time, in_hand) {
            (false, _) => Err(broken("a link carries two moves at once, or does not join two ranks")),
            (_, false) => Err(broken("a rank sends what it does not hold")),
            _ => Ok(()),
        }
    }

    /// Lands everything that arrives up to and at `now`. A chunk's copies start only once all its tokens have merged, so
    /// the two kinds of arrival cannot race.
    fn advance(&mut self, now: Picos) -> Result<(), Violation> {
        self.now = now;
        let Self { unmerged, spent, whole, held, arriving, .. } = self;
        let (held, mut late, mut twice) = (&mut held[..], false, false);
        while let Some(at) = self.reductions.pop(now, arriving) {
            self.last_arrival = self.last_arrival.max(at);
            spent.visit(arriving.iter().copied(), |(npu, chunk), spent| {
                let left = &mut unmerged[chunk.index()];
                late |= spent.get() || *left == 0;
                *left = left.saturating_sub(1);
                if *left == 0 {
                    held[npu.index()] += u32::from(!whole.put(npu, chunk));
                }
            });
        }
        while let Some(at) = self.copies.pop(now, arriving) {
            self.last_arrival = self.last_arrival.max(at);
            whole.visit(arriving.iter().copied(), |(npu, _), whole| {
                twice |= whole.put();
                held[npu.index()] += 1;
            });
        }
        match (late, twice) {
            (true, _) => Err(broken("a partial sum arrives after its receiver has sent its own")),
            (_, true) => Err(broken("a rank gets a chunk twice")),
            _ => Ok(()),
        }
    }

    /// Checks what every destination ends with, and returns the last arrival.
    pub fn finish(mut self) -> Result<Picos, Violation> {
        self.advance(Picos::NEVER)?;
        let layout = self.layout;
        // Testing bit by bit would take as long as all the rest.
        if layout.job.groups[0].iter().any(|npu| (self.held[npu.index()] as usize) < layout.chunks.len()) {
            for chunk in layout.ids() {
                if let Some(&npu) = layout.destinations(chunk).iter().find(|&&npu| !self.whole.get(npu, chunk)) {
                    return Err(Violation::Missing { npu, chunk });
                }
            }
        }
        Ok(self.last_arrival)
    }
}
