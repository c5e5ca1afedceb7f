//! What a pass of list scheduling is told, and what it finds. Times count from the start of the pass.

use super::tasks::{Channel, Side, Tasks};
use crate::model::collective::ChunkId;
use crate::model::schedule::{Hop, Transfers};
use crate::model::topology::Topology;
use crate::support::units::{Bytes, Picos};
use std::ops::Range;

pub struct Guide {
    /// By task: when it should start. The least goes first.
    pub starts: Vec<Picos>,
    /// By value: when it is needed. Empty if unknown.
    pub dues: Vec<Picos>,
    /// When the pass is expected to end.
    pub end: Picos,
}

impl Guide {
    #[inline]
    pub fn due(&self, value: usize) -> Picos {
        self.dues.get(value).copied().unwrap_or(Picos::NEVER)
    }
}

pub struct Message {
    pub channel: u32,
    /// Its part of `Timing::members`.
    pub tasks: Range<u32>,
    pub bytes: Bytes,
    pub urgency: Picos,
    /// Where its hops lie in `Timing::starts`, and how many it has started.
    pub starts: u32,
    pub hop: u32,
}

/// A task that another channel took over, and the value that it now takes.
#[derive(Clone, Copy)]
pub struct Theft {
    pub task: u32,
    pub channel: u32,
    pub value: u32,
}

pub struct Timing {
    pub spreading: Side,
    pub end: Picos,
    /// By task.
    pub arrivals: Vec<Picos>,
    /// By value.
    pub ready: Vec<Picos>,
    pub messages: Vec<Message>,
    pub members: Vec<u32>,
    pub starts: Vec<Picos>,
    pub thefts: Vec<Theft>,
}

impl Timing {
    pub fn new(all: &Tasks, spreading: Side) -> Self {
        Self {
            spreading,
            end: Picos::ZERO,
            arrivals: vec![Picos::ZERO; all.tasks.len()],
            ready: vec![Picos::ZERO; all.values.len()],
            messages: Vec::new(),
            members: Vec::with_capacity(all.tasks.len()),
            starts: Vec::new(),
            thefts: Vec::new(),
        }
    }

    /// Makes the trees those that this pass used.
    pub fn rewire(&self, all: &mut Tasks) {
        for theft in &self.thefts {
            let task = &mut all.tasks[theft.task as usize];
            (task.channel, task.values[self.spreading as usize]) = (theft.channel, theft.value);
        }
    }

    /// The mirror image of this pass, as a guide for one in the other direction that should end at `end`.
    /// With `freedom` 0 the links keep their order; with 1 a task is as urgent as its value is needed.
    pub fn mirrored(&self, all: &Tasks, end: Picos, freedom: f64) -> Guide {
        let shrink = end.0 as f64 / self.end.0.max(1) as f64;
        let mirror = |time: Picos| (self.end - time).0 as f64 * shrink;
        let tasks = all.tasks.iter().zip(&self.arrivals);
        let starts = tasks.map(|(task, &arrival)| {
            let due = mirror(self.ready[task.values[self.spreading as usize] as usize]);
            Picos((mirror(arrival) * (1.0 - freedom) + due * freedom) as u64)
        });
        Guide {
            starts: starts.collect(),
            dues: self.ready.iter().map(|&time| Picos(mirror(time) as u64)).collect(),
            end,
        }
    }

    pub fn transfers(&self, topology: &Topology, all: &Tasks) -> Transfers {
        let (mut transfers, mut chunks) = (Transfers::default(), Vec::<ChunkId>::new());
        self.for_each_message(topology, all, |channel, hops, members| {
            chunks.clear();
            chunks.extend(members.iter().map(|&task| all.tasks[task as usize].chunk));
            chunks.sort_unstable();
            transfers.push(channel.op(), &chunks, hops);
        });
        transfers
    }

    /// Visits each message with its hops and its tasks, mirrored if the pass ran backwards.
    pub fn for_each_message(
        &self,
        topology: &Topology,
        all: &Tasks,
        mut visit: impl FnMut(&Channel, &mut [Hop], &[u32]),
    ) {
        let mut hops = Vec::new();
        for message in &self.messages {
            let channel = &all.channels[message.channel as usize];
            let starts = &self.starts[message.starts as usize..][..channel.links.len()];
            hops.clear();
            hops.extend(channel.links.iter().enumerate().map(|(position, &id)| {
                let start = match self.spreading {
                    Side::Outward => starts[position],
                    Side::Inward => {
                        self.end
                            - topology.crossing(id, message.bytes).arrival(starts[starts.len() - 1 - position]).tail
                    }
                };
                Hop { link: id, start: topology.startup() + start }
            }));
            visit(channel, &mut hops, &self.members[message.tasks.start as usize..message.tasks.end as usize]);
        }
    }
}
