//! The links of a stream, and the events that make them ready.

use crate::calendar::Calendar;
use crate::collective::{ChunkId, Layout};
use crate::schedule::{Move, Moves, Op};
use crate::topology::{LinkId, NodeId, Topology};
use crate::units::Picos;

/// How many lanes ahead memory is asked for.
pub const AHEAD: usize = 8;

/// The end of a list of lanes.
const NONE: u32 = u32::MAX;

/// A link that a stream may use.
#[derive(Clone, Copy)]
pub struct Lane {
    pub id: LinkId,
    pub from: NodeId,
    pub to: NodeId,
    /// How far it has come in the chunks that it goes through.
    pub cursor: u32,
    pub hold: Picos,
    /// From a message's start to its arrival.
    pub flight: Picos,
}

/// The links between the NPUs that may hold the job's data, ordered by their destination.
pub fn usable(topology: &Topology, layout: &Layout) -> Vec<Lane> {
    let mut allowed = vec![false; topology.nodes()];
    allowed[..topology.npus() as usize].fill(layout.job.relay);
    layout.job.groups[0].iter().for_each(|rank| allowed[rank.index()] = true);
    let lane = |&id: &LinkId| {
        let link = topology.link(id);
        let wire = link.bandwidth.wire_time(layout.chunks[0].bytes);
        let (hold, flight) = (topology.link_model().hold(link.latency, wire), link.latency + wire);
        Lane { id, from: link.from, to: link.to, cursor: 0, hold, flight }
    };
    let into = topology.healthy_npus().filter(|npu| allowed[npu.index()]).flat_map(|npu| topology.incoming(npu));
    into.map(lane).filter(|lane| allowed[lane.from.index()]).collect()
}

/// A lane and the chunk that it carries. As an event, the chunk lands, or with no chunk the lane just comes free.
#[derive(Clone, Copy)]
pub struct Load {
    pub lane: u32,
    pub chunk: ChunkId,
}

const NO_CHUNK: ChunkId = ChunkId(u32::MAX);

/// Steps from one instant to the next, and knows which lanes have reason to look for a chunk.
pub struct Clock {
    pub now: Picos,
    events: Calendar<Load>,
    due: Vec<Load>,
    /// The flight of every lane, if all have the same and are held for all of it.
    round: Option<Picos>,
    /// The lanes that wait for an arrival at their source: each NPU's first, and each lane's next.
    first_hungry: Vec<u32>,
    next_hungry: Vec<u32>,
    /// A bit for each lane.
    marks: Vec<u64>,
}

impl Clock {
    pub fn new(topology: &Topology, lanes: &[Lane]) -> Self {
        let is_round = |&flight: &Picos| lanes.iter().all(|lane| lane.hold == flight && lane.flight == flight);
        Self {
            round: lanes.first().map(|lane| lane.flight).filter(is_round),
            now: topology.startup(),
            events: Calendar::default(),
            due: Vec::new(),
            first_hungry: vec![NONE; topology.npus() as usize],
            next_hungry: vec![NONE; lanes.len()],
            marks: vec![0; lanes.len().div_ceil(64)],
        }
    }

    /// Starts the loads now, and adds them to `batch` as one salvo.
    pub fn start(&mut self, loads: &mut Vec<Load>, lanes: &[Lane], op: Op, batch: &mut Moves) {
        if loads.is_empty() {
            return;
        }
        match self.round {
            Some(round) => self.events.extend(self.now + round, loads.iter().copied()),
            None => {
                for &load in loads.iter() {
                    let Lane { hold, flight, .. } = lanes[load.lane as usize];
                    if hold != flight {
                        self.events.push(self.now + hold, Load { chunk: NO_CHUNK, ..load });
                    }
                    self.events.push(self.now + flight, load);
                }
            }
        }
        batch.push(
            self.now,
            op,
            loads.iter().map(|&Load { lane, chunk }| Move { link: lanes[lane as usize].id, chunk }),
        );
        loads.clear();
    }

    /// Has a lane wait for the next arrival at its source.
    #[inline(always)]
    pub fn starve(&mut self, index: u32, source: NodeId) {
        self.next_hungry[index as usize] = std::mem::replace(&mut self.first_hungry[source.index()], index);
    }

    /// Moves on to the next instant, tells `land` of its arrivals, each with an NPU that comes soon, and lists the ready lanes in order.
    /// Returns false if nothing is left to happen.
    #[inline(always)]
    pub fn tick(
        &mut self,
        lanes: &[Lane],
        ready: &mut Vec<u32>,
        mut land: impl FnMut(NodeId, ChunkId, Option<NodeId>),
    ) -> bool {
        let Some(now) = self.events.pop(Picos::NEVER, &mut self.due) else { return false };
        self.now = now;
        ready.clear();
        // Bits sort the lanes faster when many are ready, as on a regular fabric.
        let many = self.due.len() * 4 >= self.marks.len();
        let marks = &mut self.marks[..];
        let mut wake = |lane: u32| if many { marks[lane as usize / 64] |= 1 << (lane % 64) } else { ready.push(lane) };
        for (at, &Load { lane: index, chunk }) in self.due.iter().enumerate() {
            let lane = &lanes[index as usize];
            if chunk == NO_CHUNK || lane.hold == lane.flight {
                wake(index);
            }
            if chunk != NO_CHUNK {
                let soon = self.due.get(at + 4 * AHEAD).and_then(|soon| lanes.get(soon.lane as usize));
                land(lane.to, chunk, soon.map(|soon| soon.to));
                let mut hungry = std::mem::replace(&mut self.first_hungry[lane.to.index()], NONE);
                while hungry != NONE {
                    wake(hungry);
                    hungry = self.next_hungry[hungry as usize];
                }
            }
        }
        if !many {
            ready.sort_unstable();
            return true;
        }
        for (first, word) in (0..).step_by(64).zip(marks) {
            let mut bits = std::mem::take(word);
            ready.extend((0..bits.count_ones()).map(|_| {
                let lane = first + bits.trailing_zeros();
                bits &= bits - 1;
                lane
            }));
        }
        true
    }
}
