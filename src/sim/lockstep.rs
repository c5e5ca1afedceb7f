//! The simulator for streams too large to keep.
//!
//! Retiming needs every chunk's arrival time at every NPU. But while all earlier moves start at their earliest time, so
//! does the next one if its link has just come free or its data has just arrived. That needs only what is in flight.

use super::Usage;
use super::scratch::Scratch;
use crate::calendar::Calendar;
use crate::collective::{ChunkId, Layout};
use crate::schedule::{Move, Salvo};
use crate::topology::{Link, NodeId, Topology};
use crate::units::Picos;

/// The end of a list of arrivals.
const NONE: u32 = u32::MAX;

struct Lane {
    from: NodeId,
    to: NodeId,
    free_at: Picos,
    moves: u64,
}

/// From a start until the link is free, and until the arrival.
#[derive(Clone, Copy, PartialEq)]
struct Pace {
    hold: Picos,
    flight: Picos,
}

pub struct Lockstep<'a> {
    lanes: Vec<Lane>,
    paces: Vec<Pace>,
    all_alike: bool,
    /// The senders and chunks of the salvo in hand whose links stood idle.
    woken: Vec<(NodeId, ChunkId)>,
    in_flight: Calendar<(NodeId, ChunkId)>,
    now: Picos,
    /// What arrives at `now`.
    arrived: Vec<(NodeId, ChunkId)>,
    /// Once someone asks, those of each NPU are linked: its last one, and for each the one before.
    last: Vec<u32>,
    before: Vec<u32>,
    scratch: Option<Scratch<'a>>,
}

impl<'a> Lockstep<'a> {
    pub fn new(topology: &'a Topology, layout: &'a Layout) -> Self {
        let bytes = layout.chunks.first().map(|chunk| chunk.bytes).unwrap_or_default();
        let pace = |link: &Link| {
            let wire = link.bandwidth.wire_time(bytes);
            Pace { hold: topology.link_model().hold(link.latency, wire), flight: link.latency + wire }
        };
        let lane = |&Link { from, to, .. }| Lane { from, to, free_at: topology.startup(), moves: 0 };
        let paces: Vec<_> = topology.links().iter().map(pace).collect();
        Self {
            lanes: topology.links().iter().map(lane).collect(),
            all_alike: paces.iter().all(|pace| *pace == paces[0]),
            paces,
            woken: Vec::new(),
            in_flight: Calendar::default(),
            now: Picos::ZERO,
            arrived: Vec::new(),
            last: vec![NONE; topology.nodes()],
            before: Vec::new(),
            scratch: Scratch::new(topology, layout),
        }
    }

    /// Takes the next moves of a stream in start order. Returns false if one of them could have started earlier.
    pub fn push(&mut self, salvo: Salvo<'_>) -> bool {
        if salvo.start != self.now {
            self.advance(salvo.start);
        }
        let lanes = &mut self.lanes[..];
        for moves in salvo.runs(self.all_alike, |link| self.paces[link.index()]) {
            let Pace { hold, flight } = self.paces[moves[0].link.index()];
            let until = salvo.start + hold;
            self.in_flight.extend(
                salvo.start + flight,
                moves.iter().map(|&Move { link, chunk }| {
                    let lane = &mut lanes[link.index()];
                    if std::mem::replace(&mut lane.free_at, until) != salvo.start {
                        self.woken.push((lane.from, chunk));
                    }
                    lane.moves += 1;
                    (lane.to, chunk)
                }),
            );
        }
        while let Some((sender, chunk)) = self.woken.pop() {
            if !self.arrives_now(sender, chunk) {
                return false;
            }
        }
        self.scratch.iter_mut().for_each(|scratch| scratch.push(salvo));
        true
    }

    /// The simulated time, and the use of links and memory.
    pub fn finish(self) -> (Picos, Usage) {
        let lanes = || self.lanes.iter().zip(&self.paces);
        let used = lanes().filter(|(lane, _)| lane.moves > 0);
        let time = used.map(|(lane, pace)| lane.free_at + (pace.flight - pace.hold)).max().unwrap_or_default();
        let usage = Usage {
            transfers: self.lanes.iter().map(|lane| lane.moves).sum(),
            busy: lanes().map(|(lane, pace)| pace.hold * lane.moves).collect(),
            peak_scratch: self.scratch.map(Scratch::peak).unwrap_or_default(),
        };
        (time, usage)
    }

    fn advance(&mut self, now: Picos) {
        if !self.before.is_empty() {
            self.arrived.iter().for_each(|(npu, _)| self.last[npu.index()] = NONE);
            self.before.clear();
        }
        let last = std::iter::from_fn(|| self.in_flight.pop(now, &mut self.arrived)).last();
        if last != Some(now) {
            self.arrived.clear();
        }
        self.now = now;
    }

    fn arrives_now(&mut self, npu: NodeId, chunk: ChunkId) -> bool {
        if self.before.is_empty() {
            let link = |(index, (npu, _)): (usize, &(NodeId, ChunkId))| {
                std::mem::replace(&mut self.last[npu.index()], index as u32)
            };
            self.before.extend(self.arrived.iter().enumerate().map(link));
        }
        let mut index = self.last[npu.index()];
        while index != NONE && self.arrived[index as usize].1 != chunk {
            index = self.before[index as usize];
        }
        index != NONE
    }
}
