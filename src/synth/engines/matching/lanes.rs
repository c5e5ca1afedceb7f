//! The links of a stream, and the events that make them ready.

use crate::model::collective::{ChunkId, Layout};
use crate::model::schedule::{Hop, InFlight, Op, Transfers};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::prefetch::prefetch;
use crate::support::units::{Bytes, Picos};
use fixedbitset::FixedBitSet;
use std::ops::ControlFlow;

/// The bytes of a batch: enough to hide the hand-over to another thread, and few enough to stay in the cache.
const BATCH: Bytes = Bytes(64 << 10);

/// The end of a list of lanes.
const NONE: u32 = u32::MAX;

/// Takes batches until it breaks.
pub type Take<'a> = &'a mut dyn FnMut(&mut Transfers) -> ControlFlow<()>;

/// A link that a stream may use.
#[derive(Clone, Copy)]
pub struct Lane {
    pub id: LinkId,
    pub from: NodeId,
    pub to: NodeId,
    /// How far it has come in the chunks that it goes through.
    pub cursor: u32,
    /// Chunks per picosecond of wire time.
    pub rate: f32,
    pub free_at: Picos,
    /// Of a message of one chunk: from its start until the link is free, and until its arrival.
    pub hold: Picos,
    pub flight: Picos,
}

/// The links between the NPUs that may hold the job's data, ordered by their destination.
pub fn usable(topology: &Topology, layout: &Layout) -> Vec<Lane> {
    let mut allowed = vec![false; topology.nodes()];
    allowed[..topology.npus() as usize].fill(layout.job.relay);
    layout.job.groups[0].iter().for_each(|rank| allowed[rank.index()] = true);
    let lane = |&id: &LinkId| {
        let (link, crossing) = (topology.link(id), topology.crossing(id, layout.chunks[0].bytes));
        let (hold, flight, rate) = (crossing.hold, crossing.flight(), 1.0 / crossing.wire.0 as f32);
        Lane { id, from: link.from, to: link.to, cursor: 0, rate, free_at: Picos::ZERO, hold, flight }
    };
    let into = topology.healthy_npus().filter(|npu| allowed[npu.index()]).flat_map(|npu| topology.incoming(npu));
    into.map(lane).filter(|lane| allowed[lane.from.index()]).collect()
}

/// Steps from one instant to the next, and knows which lanes have reason to look for chunks.
pub struct Clock<'a> {
    pub topology: &'a Topology,
    chunk_bytes: Bytes,
    pub now: Picos,
    /// Tagged with their lanes. With no chunks, a lane just comes free.
    events: InFlight,
    /// The lanes that wait for an arrival at their source: each NPU's first, and each lane's next.
    first_waiting: Vec<u32>,
    next_waiting: Vec<u32>,
    marks: FixedBitSet,
    batch: Transfers,
}

impl<'a> Clock<'a> {
    pub fn new(topology: &'a Topology, layout: &Layout, lanes: &[Lane]) -> Self {
        Self {
            topology,
            chunk_bytes: layout.chunks[0].bytes,
            now: topology.startup(),
            events: InFlight::default(),
            first_waiting: vec![NONE; topology.npus() as usize],
            next_waiting: vec![NONE; lanes.len()],
            marks: FixedBitSet::with_capacity(lanes.len()),
            batch: Transfers::default(),
        }
    }

    /// Starts a message now, and hands the batch to `take` once it is full.
    #[inline(always)]
    pub fn start(
        &mut self,
        (index, lane): (u32, &Lane),
        op: Op,
        chunks: &[ChunkId],
        take: Take<'_>,
    ) -> ControlFlow<()> {
        let (hold, flight) = self.times(lane, chunks.len());
        if lane.hold != lane.flight {
            self.events.send(self.now + hold, index, &[]);
        }
        self.events.send(self.now + flight, index, chunks);
        self.batch.push(op, chunks, &[Hop { link: lane.id, start: self.now }]);
        if self.batch.memory() >= BATCH {
            take(&mut self.batch)?;
            self.batch.clear();
        }
        ControlFlow::Continue(())
    }

    /// The hold and the flight of a message of so many chunks.
    #[inline(always)]
    pub fn times(&self, lane: &Lane, chunks: usize) -> (Picos, Picos) {
        if chunks == 1 {
            return (lane.hold, lane.flight);
        }
        let crossing = self.topology.crossing(lane.id, self.chunk_bytes * chunks as u64);
        (crossing.hold, crossing.flight())
    }

    /// Has a lane wait for the next arrival at its source.
    #[inline(always)]
    pub fn wait(&mut self, index: u32, source: NodeId) {
        self.next_waiting[index as usize] = std::mem::replace(&mut self.first_waiting[source.index()], index);
    }

    /// Moves on to the next instant. If nothing is left to happen, it hands `take` the last batch and breaks.
    #[inline(always)]
    pub fn tick(&mut self, take: Take<'_>) -> ControlFlow<()> {
        let Some(now) = self.events.land(Picos::NEVER) else {
            take(&mut self.batch)?;
            return ControlFlow::Break(());
        };
        self.now = now;
        ControlFlow::Continue(())
    }

    /// The lanes on which something happens now.
    #[inline(always)]
    pub fn due(&self) -> impl Iterator<Item = usize> {
        self.events.landed().map(|(index, _)| index as usize)
    }

    #[inline(always)]
    pub fn prefetch_waiting(&self, npu: NodeId) {
        prefetch(&self.first_waiting, npu.index());
    }

    /// Tells `land` of this instant's arrivals, and lists the ready lanes in order.
    #[inline(always)]
    pub fn land(&mut self, lanes: &[Lane], ready: &mut Vec<u32>, mut land: impl FnMut(NodeId, &[ChunkId])) {
        ready.clear();
        for (index, chunks) in self.events.landed() {
            let lane = &lanes[index as usize];
            if chunks.is_empty() || lane.hold == lane.flight {
                ready.push(index);
            }
            if !chunks.is_empty() {
                land(lane.to, chunks);
                let mut waiting = std::mem::replace(&mut self.first_waiting[lane.to.index()], NONE);
                while waiting != NONE {
                    ready.push(waiting);
                    waiting = self.next_waiting[waiting as usize];
                }
            }
        }
        // Bits sort faster when many lanes are ready, as when all messages have one length.
        if ready.len() * 256 < lanes.len() {
            ready.sort_unstable();
        } else {
            self.marks.extend(ready.drain(..).map(|index| index as usize));
            ready.extend(self.marks.ones().map(|index| index as u32));
            self.marks.clear();
        }
    }
}
