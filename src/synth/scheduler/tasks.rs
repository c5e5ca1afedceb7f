//! The trees as a graph of tasks, which reads the same forwards and backwards.
//!
//! A task moves one chunk from an NPU to an NPU. It takes one value, a state of the chunk at its
//! sender, and feeds another, which is ready once all that feed it have arrived:
//!
//! ```text
//!   own ─┐             ┌─► copy
//!   own ─┴─► sum ─► root ─► copy ─► copy
//! ```

use crate::model::collective::ChunkId;
use crate::model::schedule::Op;
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::lists::Lists;
use crate::support::units::Bytes;

/// Which way a tree's data flows. An inward tree is grown from its root against the links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Outward,
    Inward,
}

#[derive(Clone, Copy)]
pub struct Task {
    pub chunk: ChunkId,
    pub bytes: Bytes,
    pub channel: u32,
    /// The value taken and the value fed, going forwards.
    pub values: [u32; 2],
}

/// A route and what it carries: copies outward or reductions inward. Its tasks may share a message.
pub struct Channel {
    pub side: Side,
    pub links: Vec<LinkId>,
    /// The end nearer the root, then the other.
    pub ends: (NodeId, NodeId),
}

impl Channel {
    pub fn op(&self) -> Op {
        if self.side == Side::Inward { Op::Reduce } else { Op::Copy }
    }
}

/// By chunk and NPU, in the trees of one side that have no relays and so can be rewired freely.
pub struct Places {
    npus: usize,
    /// The task that joins the NPU to the tree, and the NPU's value.
    cells: Vec<(u32, u32)>,
}

pub const NONE: u32 = u32::MAX;

impl Places {
    #[inline]
    pub fn at(&self, chunk: ChunkId, npu: NodeId) -> (u32, u32) {
        self.cells.get(chunk.index() * self.npus + npu.index()).copied().unwrap_or((NONE, NONE))
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }
}

pub struct Tasks {
    /// At first in an order in which every task follows those that it waits for.
    pub tasks: Vec<Task>,
    pub channels: Vec<Channel>,
    /// Each value's chunk and NPU.
    pub values: Vec<(ChunkId, NodeId)>,
    pub places: [Places; 2],
}

impl Tasks {
    pub fn new(topology: &Topology) -> Self {
        let places = [(); 2].map(|()| Places { npus: topology.npus() as usize, cells: Vec::new() });
        Self { tasks: Vec::new(), channels: Vec::new(), values: Vec::new(), places }
    }

    pub fn new_value(&mut self, chunk: ChunkId, npu: NodeId) -> u32 {
        self.values.push((chunk, npu));
        self.values.len() as u32 - 1
    }

    /// Lets the scheduler rewire the tree of the tasks from `first` on, whose root has the value `root`.
    pub fn note_places(&mut self, side: Side, root: u32, first: usize) {
        let Places { npus, cells } = &mut self.places[side as usize];
        let joined = (first..self.tasks.len()).map(|task| (task as u32, self.tasks[task].values[1 - side as usize]));
        for (task, value) in joined.chain([(NONE, root)]).filter(|_| first < self.tasks.len()) {
            let (chunk, npu) = self.values[value as usize];
            cells.resize((chunk.index() + 1) * *npus, (NONE, NONE));
            cells[chunk.index() * *npus + npu.index()] = (task, value);
        }
    }
}

/// The tasks as one direction of time sees them.
pub struct View<'a> {
    pub all: &'a Tasks,
    /// The side whose trees spread from their root: outward going forwards, inward going backwards.
    pub spreading: Side,
    /// Each channel's links in the order crossed.
    pub links: Vec<Vec<LinkId>>,
    /// How many tasks feed each value.
    pub feeders: Vec<u32>,
    /// By value: the tasks that take it.
    pub takers: Lists<u32>,
}

impl<'a> View<'a> {
    pub fn new(all: &'a Tasks, spreading: Side) -> Self {
        let (taken, fed) = (spreading as usize, 1 - spreading as usize);
        let mut feeders = vec![0; all.values.len()];
        all.tasks.iter().for_each(|task| feeders[task.values[fed] as usize] += 1);
        let pairs = || all.tasks.iter().enumerate().map(|(index, task)| (task.values[taken] as usize, index as u32));
        let takers = Lists::grouped(all.values.len(), pairs);
        let links = |channel: &Channel| match spreading {
            Side::Outward => channel.links.clone(),
            Side::Inward => channel.links.iter().rev().copied().collect(),
        };
        Self { all, spreading, links: all.channels.iter().map(links).collect(), feeders, takers }
    }

    #[inline]
    pub fn task(&self, task: u32) -> &Task {
        &self.all.tasks[task as usize]
    }

    #[inline]
    pub fn fed(&self, task: u32) -> usize {
        self.task(task).values[1 - self.spreading as usize] as usize
    }
}
