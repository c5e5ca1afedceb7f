//! Lets an idle link take over a chunk from a busier link into the same NPU.
//!
//! A planner balances loads but knows nothing of time. A link that runs dry early while its sibling is
//! behind fetches one of the sibling's chunks itself, which rewires that chunk's tree for later passes.

use super::dispatch::Dispatcher;
use super::moves::Moves;
use super::trees::{Edge, FlowId, ROOT, Trees};
use crate::model::collective::{ChunkId, Layout};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::lists::Lists;
use crate::support::units::{Bytes, Picos};

/// A link tries so many siblings, and so many of each one's last moves. By hand: without limits, passes take a third longer.
const VICTIMS: usize = 4;
const SCAN: usize = 24;

/// Links and NPUs with more flows than this have too thin a queue on each to be worth searching. By hand.
const MAX_FLOWS: usize = 16;

/// A thief is idle anyway, so it may also rob a link with only this share of its own work left. By hand.
const NEARLY: f64 = 0.7;

/// An NPU in one chunk's outward tree.
#[derive(Clone, Copy)]
struct Place {
    /// The edge that joins it, and that edge's move. The root has the first move that leaves it.
    edge: u32,
    index: u32,
    has_arrived: bool,
}

pub struct Thieves<'a> {
    layout: &'a Layout,
    npus: usize,
    /// By chunk and NPU, for the trees that may be rewired.
    places: Vec<Option<Place>>,
    /// By flow: its sender and receiver, and its moves that may be stolen, the most urgent last.
    ends: Vec<(NodeId, NodeId)>,
    moves: Vec<Vec<u32>>,
    /// The flows that copy: by first link, by sender and by receiver.
    on_link: Lists<FlowId>,
    out_of: Lists<FlowId>,
    into: Lists<FlowId>,
    victims: Vec<(f64, FlowId)>,
    /// Each rewired edge, and what it has become.
    pub thefts: Vec<(u32, Edge)>,
}

impl<'a> Thieves<'a> {
    /// `None` if no tree may be rewired.
    pub fn new(topology: &Topology, layout: &'a Layout, trees: &Trees, moves: &Moves) -> Option<Self> {
        let (flows, npus, mut places) = (&trees.flows, topology.npus() as usize, Vec::new());
        let ends: Vec<_> = flows.ids().map(|flow| flows.ends(topology, flow)).collect();
        let mut stealable = vec![Vec::new(); ends.len()];
        for tree in &trees.all {
            let copies = tree.edges.clone().filter(|&index| flows.copies(moves.all[index as usize].flow));
            let needy = if flows.is_reversed { layout.sources(tree.chunk) } else { layout.destinations(tree.chunk) };
            // A relay that lost its only child would be left with nothing to sum. The table has a cell for each NPU.
            if needy.len() * 8 < npus || copies.clone().count() + 1 != needy.len() || !needy.contains(&tree.root) {
                continue;
            }
            places.resize(layout.chunks.len() * npus, None);
            let row = &mut places[tree.chunk.index() * npus..];
            row[tree.root.index()] = Some(Place { edge: ROOT, index: tree.edges.start, has_arrived: false });
            for index in copies {
                let (flow, edge) = (moves.all[index as usize].flow, moves.edges[index as usize]);
                row[ends[flow.index()].1.index()] = Some(Place { edge, index, has_arrived: false });
                stealable[flow.index()].push(index);
            }
        }
        places.first()?;
        for own in &mut stealable {
            own.sort_unstable_by(|&a, &b| {
                moves.all[b as usize].due.total_cmp(&moves.all[a as usize].due).then(b.cmp(&a))
            });
        }
        let by = |keys: usize, key: &dyn Fn(FlowId) -> usize| {
            Lists::grouped(keys, || flows.ids().filter(|&id| flows.copies(id)).map(|id| (key(id), id)))
        };
        Some(Self {
            on_link: by(topology.links().len(), &|id| flows.links(id)[0].index()),
            out_of: by(topology.nodes(), &|id| ends[id.index()].0.index()),
            into: by(topology.nodes(), &|id| ends[id.index()].1.index()),
            layout,
            npus,
            places,
            ends,
            moves: stealable,
            victims: Vec::new(),
            thefts: Vec::new(),
        })
    }

    /// Finds work for the links that have just run dry, and for idle links out of NPUs that have just got a chunk.
    pub fn steal(&mut self, dispatcher: &mut Dispatcher<'_>, now: Picos) {
        let Some(trace) = &mut dispatcher.trace else { return };
        let (idle, arrived) = (std::mem::take(&mut trace.idle), std::mem::take(&mut trace.arrived));
        let entries = arrived.into_iter().flat_map(|transfer| dispatcher.transfers.chunk_range(transfer as usize));
        let mut fresh = Vec::new();
        for index in entries.map(|entry| trace.sent[entry]) {
            let each = &dispatcher.moves[index as usize];
            let npu = self.ends[each.flow.index()].1;
            let place = self.places.get_mut(each.chunk.index() * self.npus + npu.index()).and_then(Option::as_mut);
            if let Some(place) = place.filter(|place| place.index == index || place.edge == ROOT) {
                place.has_arrived = place.edge != ROOT;
                fresh.push((each.chunk, npu));
            }
        }
        for link in idle {
            self.search(link, dispatcher, now);
        }
        for (chunk, npu) in fresh {
            for position in 0..few(&self.out_of, npu.index()).len() {
                let flow = self.out_of.get(npu.index())[position];
                if dispatcher.is_idle(flow, now) {
                    self.try_chunk(flow, chunk, dispatcher, now);
                }
            }
        }
    }

    /// Takes `chunk` on `flow`, if the sender has it, the planned flow is busier, and it arrives in time.
    #[inline]
    fn try_chunk(&mut self, flow: FlowId, chunk: ChunkId, dispatcher: &mut Dispatcher<'_>, now: Picos) -> Option<()> {
        let ((from, to), row) = (self.ends[flow.index()], &self.places[chunk.index() * self.npus..][..self.npus]);
        let (sender, receiver) = ((*row.get(from.index())?)?, row.get(to.index())?.filter(|it| it.edge != ROOT)?);
        let is_held = sender.has_arrived || (sender.edge == ROOT && dispatcher.moves[sender.index as usize].waits <= 0);
        let planned = is_held.then(|| dispatcher.moves[receiver.index as usize]).filter(|it| it.waits >= 0)?;
        let bytes = self.layout.chunk(chunk).bytes;
        let is_busier = dispatcher.left(planned.flow, Bytes(0)) >= dispatcher.left(flow, bytes) * NEARLY;
        let wire = dispatcher.wire(flow, bytes);
        let is_in_time = wire <= dispatcher.wire(planned.flow, bytes)
            || dispatcher.elapsed(now) + wire <= dispatcher.merging.needed_by(receiver.index);
        (is_busier && is_in_time && planned.flow != flow).then(|| {
            dispatcher.divert(receiver.index, flow, now);
            self.thefts.push((receiver.edge, Edge { flow, parent: sender.edge }));
        })
    }

    /// Looks for work for a link that has run dry among its siblings, the busiest first.
    fn search(&mut self, link: LinkId, dispatcher: &mut Dispatcher<'_>, now: Picos) {
        let count = few(&self.on_link, link.index()).len();
        for position in 0..count {
            let flow = self.on_link.get(link.index())[position];
            if !dispatcher.is_idle(flow, now) {
                continue;
            }
            let (own, siblings) = (dispatcher.left(flow, Bytes(0)), few(&self.into, self.ends[flow.index()].1.index()));
            let loads = siblings.iter().map(|&sibling| (dispatcher.left(sibling, Bytes(0)), sibling));
            self.victims.clear();
            self.victims.extend(loads.filter(|&(left, sibling)| sibling != flow && left > own * NEARLY));
            self.victims.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
            for nth in 0..self.victims.len().min(VICTIMS.div_ceil(count)) {
                let victim = self.victims[nth].1.index();
                while self.moves[victim].pop_if(|index| dispatcher.moves[*index as usize].waits < 0).is_some() {}
                for place in (0..self.moves[victim].len()).rev().take(SCAN) {
                    let chunk = dispatcher.moves[self.moves[victim][place] as usize].chunk;
                    if self.try_chunk(flow, chunk, dispatcher, now).is_some() {
                        return;
                    }
                }
            }
        }
    }
}

fn few(flows: &Lists<FlowId>, key: usize) -> &[FlowId] {
    Some(flows.get(key)).filter(|all| all.len() <= MAX_FLOWS).unwrap_or_default()
}
