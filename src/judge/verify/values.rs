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
use super::held::Held;
use crate::model::collective::{ChunkId, Layout};
use crate::model::topology::{NodeId, Topology};
use crate::support::prefetch::prefetch;
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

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
const FEW_SOURCES: u32 = u32::MAX - 1;

/// Whether a chunk's holders are so few among the NPUs that a map of them is smaller than a row.
pub fn are_few(sources: usize, npus: usize) -> bool {
    sources * 64 <= npus
}

pub struct Values<'a> {
    layout: &'a Layout,
    npus: usize,
    /// For chunks with one source.
    held: Held,
    /// Each chunk's row of `cells`, or `ONE_SOURCE`, or `FEW_SOURCES` if its values are in `scattered`.
    rows: Vec<u32>,
    cells: Vec<Value>,
    scattered: FxHashMap<(ChunkId, NodeId), Value>,
    /// By value: how it was made, from how many sources, and whether it has been merged.
    nodes: Vec<(Node, u32, bool)>,
    /// By chunk: whether a value has been merged twice.
    forked: FixedBitSet,
}

impl<'a> Values<'a> {
    pub fn new(topology: &Topology, layout: &'a Layout) -> Self {
        let (npus, chunks) = (topology.holder_ids(), layout.chunks.len());
        let mut values = Self {
            layout,
            npus,
            held: Held::new(npus, layout),
            rows: vec![ONE_SOURCE; chunks],
            cells: Vec::new(),
            scattered: FxHashMap::default(),
            nodes: vec![(Node::Own(NodeId(0)), 0, false)],
            forked: FixedBitSet::with_capacity(chunks),
        };
        for chunk in layout.ids() {
            let sources = layout.sources(chunk);
            if sources.len() > 1 && are_few(sources.len(), npus) {
                values.rows[chunk.index()] = FEW_SOURCES;
            } else if sources.len() > 1 {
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
    pub fn read(&self, npu: NodeId, chunk: ChunkId) -> Option<Value> {
        match self.rows[chunk.index()] {
            ONE_SOURCE => self.held.contains(npu, chunk).then_some(Value::WHOLE),
            FEW_SOURCES => self.scattered.get(&(chunk, npu)).copied(),
            row => Some(self.cells[row as usize * self.npus + npu.index()]).filter(|&value| value != Value::NOTHING),
        }
    }

    /// Asks for the memory that the arrival of a value will touch.
    #[inline]
    pub fn expect(&self, npu: NodeId, chunk: ChunkId, arriving: Value) {
        let row = self.rows[chunk.index()];
        if row < FEW_SOURCES {
            prefetch(&self.cells, row as usize * self.npus + npu.index());
        }
        if arriving != Value::WHOLE {
            prefetch(&self.nodes, arriving.0 as usize);
        }
    }

    #[inline]
    pub fn replace(&mut self, npu: NodeId, chunk: ChunkId, value: Value) {
        match self.rows[chunk.index()] {
            ONE_SOURCE => self.held.insert(npu, chunk),
            FEW_SOURCES => _ = self.scattered.insert((chunk, npu), value),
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
