//! Who contributed to what each NPU holds of each chunk.
//!
//! A chunk with one source is held or not: a bit. A partial reduction is a node of a merge graph:
//!
//! ```text
//!   own(0) ─┬─ sum{0,1} ─┬─ sum{0,1,2}
//!   own(1) ─┘    own(2) ─┘
//! ```
//!
//! While no value of a chunk has been merged twice the graph is a forest, so two unmerged values
//! cannot overlap and a merge costs nothing. After that, every merge of the chunk compares the sets.

use super::Violation;
use crate::collective::{ChunkId, Layout};
use crate::topology::{NodeId, Topology};
use fixedbitset::FixedBitSet;

/// The reduction over some of a chunk's sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value(u32);

impl Value {
    const NOTHING: Self = Self(0);
    /// The reduction over all of the chunk's sources.
    pub const WHOLE: Self = Self(u32::MAX);
}

#[derive(Clone, Copy)]
enum Node {
    Own(NodeId),
    Sum(Value, Value),
}

const ONE_SOURCE: u32 = u32::MAX;

pub struct Values<'a> {
    layout: &'a Layout,
    npus: usize,
    /// By NPU and chunk, for chunks with one source.
    held: FixedBitSet,
    /// Each chunk's row of `cells`, or `ONE_SOURCE`.
    rows: Vec<u32>,
    cells: Vec<Value>,
    /// By value: how it was made, from how many sources, and whether it has been merged.
    nodes: Vec<(Node, u32, bool)>,
    /// By chunk: whether a value has been merged twice.
    forked: FixedBitSet,
}

impl<'a> Values<'a> {
    pub fn new(topology: &Topology, layout: &'a Layout) -> Self {
        let (npus, chunks) = (topology.npus() as usize, layout.chunks.len());
        let mut values = Self {
            layout,
            npus,
            held: FixedBitSet::with_capacity(npus * chunks),
            rows: vec![ONE_SOURCE; chunks],
            cells: Vec::new(),
            nodes: vec![(Node::Own(NodeId(0)), 0, false)],
            forked: FixedBitSet::with_capacity(chunks),
        };
        for chunk in layout.ids() {
            let sources = layout.sources(chunk);
            if sources.len() > 1 {
                values.rows[chunk.index()] = (values.cells.len() / npus) as u32;
                values.cells.resize(values.cells.len() + npus, Value::NOTHING);
            }
            for &source in sources {
                let own = values.make(chunk, Node::Own(source), 1);
                values.replace(source, chunk, own);
            }
        }
        values
    }

    fn make(&mut self, chunk: ChunkId, node: Node, count: u32) -> Value {
        if count as usize == self.layout.sources(chunk).len() {
            return Value::WHOLE;
        }
        self.nodes.push((node, count, false));
        Value(self.nodes.len() as u32 - 1)
    }

    #[inline]
    fn bit(&self, npu: NodeId, chunk: ChunkId) -> usize {
        npu.index() * self.rows.len() + chunk.index()
    }

    #[inline]
    pub fn read(&self, npu: NodeId, chunk: ChunkId) -> Option<Value> {
        match self.rows[chunk.index()] {
            ONE_SOURCE => self.held.contains(self.bit(npu, chunk)).then_some(Value::WHOLE),
            row => Some(self.cells[row as usize * self.npus + npu.index()]).filter(|&value| value != Value::NOTHING),
        }
    }

    #[inline]
    pub fn replace(&mut self, npu: NodeId, chunk: ChunkId, value: Value) {
        match self.rows[chunk.index()] {
            ONE_SOURCE => self.held.insert(self.bit(npu, chunk)),
            row => self.cells[row as usize * self.npus + npu.index()] = value,
        }
    }

    /// Adds `arriving` to what `npu` holds, or returns a source that both contain.
    pub fn merge(&mut self, npu: NodeId, chunk: ChunkId, arriving: Value) -> Result<(), NodeId> {
        let Some(held) = self.read(npu, chunk) else {
            self.replace(npu, chunk, arriving);
            return Ok(());
        };
        for value in [held, arriving] {
            if value == Value::WHOLE || std::mem::replace(&mut self.nodes[value.0 as usize].2, true) {
                self.forked.insert(chunk.index());
            }
        }
        if self.forked.contains(chunk.index())
            && let Some(both) = self.sources(chunk, held).intersection(&self.sources(chunk, arriving)).next()
        {
            return Err(NodeId(both as u32));
        }
        let count = self.nodes[held.0 as usize].1 + self.nodes[arriving.0 as usize].1;
        let sum = self.make(chunk, Node::Sum(held, arriving), count);
        self.replace(npu, chunk, sum);
        Ok(())
    }

    /// Whether two values of one chunk have the same sources.
    pub fn same(&self, a: Value, b: Value) -> bool {
        a == b || (a != Value::WHOLE && b != Value::WHOLE && self.leaves(a) == self.leaves(b))
    }

    fn sources(&self, chunk: ChunkId, value: Value) -> FixedBitSet {
        match value {
            Value::WHOLE => self.layout.sources(chunk).iter().map(|source| source.index()).collect(),
            partial => self.leaves(partial),
        }
    }

    fn leaves(&self, partial: Value) -> FixedBitSet {
        let (mut leaves, mut stack) = (FixedBitSet::with_capacity(self.npus), vec![partial]);
        while let Some(value) = stack.pop() {
            match self.nodes[value.0 as usize].0 {
                Node::Own(source) => leaves.insert(source.index()),
                Node::Sum(a, b) => stack.extend([a, b]),
            }
        }
        leaves
    }

    pub fn check_delivered(&self, chunk: ChunkId) -> Result<(), Violation> {
        for &npu in self.layout.destinations(chunk) {
            let value = self.read(npu, chunk).ok_or(Violation::Missing { npu, chunk })?;
            if value != Value::WHOLE {
                let present = self.leaves(value);
                let absent = self.layout.sources(chunk).iter().find(|source| !present.contains(source.index()));
                return Err(absent.map_or(Violation::Missing { npu, chunk }, |&origin| Violation::Incomplete {
                    npu,
                    chunk,
                    origin,
                }));
            }
        }
        Ok(())
    }
}
