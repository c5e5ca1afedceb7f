//! One rank's part of a schedule.
//!
//! Every arrival makes a new value with a place of its own, and no value changes once it is complete. So a send may
//! take as long as it likes, a receive never waits, and reductions happen in the schedule's order whatever the timing.
//!
//! ```text
//!   own ──► + from rank 1 ──► + from rank 2 ──► output
//!    └──► to rank 1
//! ```

use super::Rank;
use crate::model::collective::{ChunkId, Layout};
use crate::model::schedule::{Access, Hop, Op, Transfers, each_history};
use crate::model::topology::{LinkId, Topology};
use crate::support::units::Picos;
use std::collections::BTreeMap;

/// A position in [`Program::values`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ValueId(u32);

impl ValueId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Input,
    Arrives,
    /// It arrives, and an earlier value is merged into it.
    Merges(ValueId),
}

#[derive(Clone, Copy, Debug)]
pub struct Value {
    pub chunk: ChunkId,
    pub origin: Origin,
    /// The value that this one is merged into.
    pub next: Option<ValueId>,
    /// Whether it is the chunk's result.
    pub is_output: bool,
    /// How often it is sent.
    pub sends: u32,
    /// How many sources it is the reduction of, and whether the chunk has no others.
    pub terms: u32,
    pub has_all_terms: bool,
}

/// When a send is due, among those that leave by the same link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    pub port: LinkId,
    pub start: Picos,
    /// Whether it goes on from there, and so may meet other ranks' sends.
    pub is_switched: bool,
}

/// What passes between this rank and one other, in start order. A send waits only for transfers that start earlier,
/// so keeping to that order cannot deadlock.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    pub sends: Vec<ValueId>,
    /// One for each send, or none if there is no schedule.
    pub turns: Vec<Turn>,
    pub receives: Vec<ValueId>,
    /// When the schedule has each of them arrive.
    pub arrivals: Vec<Picos>,
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    /// Those of one chunk stand together, oldest first.
    pub values: Vec<Value>,
    pub peers: BTreeMap<Rank, Traffic>,
    pub to_itself: Traffic,
}

impl Program {
    /// `terms` are those of the input or the arrival, out of the chunk's `sources`.
    pub fn add(&mut self, chunk: ChunkId, origin: Origin, mut terms: u32, sources: usize) -> ValueId {
        let id = ValueId(self.values.len() as u32);
        if let Origin::Merges(earlier) = origin {
            self.values[earlier.index()].next = Some(id);
            terms += self.values[earlier.index()].terms;
        }
        let has_all_terms = terms as usize == sources;
        self.values.push(Value { chunk, origin, next: None, is_output: false, sends: 0, terms, has_all_terms });
        id
    }
}

/// The programs of all ranks for a verified schedule. `rank_of` is by NPU.
pub fn compile(
    topology: &Topology,
    layout: &Layout,
    transfers: &Transfers,
    rank_of: &[Rank],
    ranks: usize,
) -> Vec<Program> {
    let mut programs = vec![Program::default(); ranks];
    let entries = transfers.chunk_entries();
    let (mut sent, mut received) = (vec![ValueId::default(); entries], vec![ValueId::default(); entries]);
    let mut terms = vec![0; entries];
    let mut held: Vec<Option<ValueId>> = vec![None; ranks];
    each_history(topology, layout, transfers, None, |chunk, touches| {
        let sources = || layout.sources(chunk).iter().map(|npu| rank_of[npu.index()].index());
        sources().for_each(|rank| held[rank] = Some(programs[rank].add(chunk, Origin::Input, 1, sources().len())));
        for touch in touches {
            let (rank, entry) = (rank_of[touch.npu.index()].index(), touch.entry as usize);
            match touch.access {
                Access::Read => {
                    sent[entry] = held[rank].expect("the verifier saw the sender hold it");
                    let value = &mut programs[rank].values[sent[entry].index()];
                    (value.sends, terms[entry]) = (value.sends + 1, value.terms);
                }
                Access::Write(op) => {
                    let origin = held[rank].filter(|_| op == Op::Reduce).map_or(Origin::Arrives, Origin::Merges);
                    received[entry] = programs[rank].add(chunk, origin, terms[entry], sources().len());
                    held[rank] = Some(received[entry]);
                }
            }
        }
        for rank in layout.destinations(chunk).iter().map(|npu| rank_of[npu.index()].index()) {
            programs[rank].values[held[rank].expect("the verifier saw it delivered").index()].is_output = true;
        }
        sources()
            .chain(touches.iter().map(|touch| rank_of[touch.npu.index()].index()))
            .for_each(|rank| held[rank] = None);
    });
    let arrivals = transfers.arrivals(topology, layout);
    for index in transfers.start_order().into_iter().map(|index| index as usize) {
        let (sender, receiver) = transfers.get(index).ends(topology);
        let (from, to) = (rank_of[sender.index()], rank_of[receiver.index()]);
        let traffic = programs[from.index()].peers.entry(to).or_default();
        traffic.sends.extend(&sent[transfers.chunk_range(index)]);
        let hops = transfers.get(index).hops;
        // The model's switches hold any amount, and real ones do not. So it is due when its slowest link is free for it.
        let speed = |hop: &&Hop| topology.link(hop.link).bandwidth.bytes_per_second();
        let start =
            hops.iter().rev().min_by(|a, b| speed(a).total_cmp(&speed(b))).map_or(hops[0].start, |hop| hop.start);
        let turn = Turn { port: hops[0].link, start, is_switched: hops.len() > 1 };
        traffic.turns.resize(traffic.sends.len(), turn);
        let traffic = programs[to.index()].peers.entry(from).or_default();
        traffic.receives.extend(&received[transfers.chunk_range(index)]);
        traffic.arrivals.resize(traffic.receives.len(), arrivals[index]);
    }
    for (rank, program) in (0..).zip(&mut programs) {
        program.to_itself = program.peers.remove(&Rank(rank)).unwrap_or_default();
    }
    programs
}
