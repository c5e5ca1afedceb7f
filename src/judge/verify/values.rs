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
//!
//! Floats add commutatively but not associatively, so a sum is the unordered pair of its terms. Each pair is made
//! once: two values have the same bits just if they are the same node.

use super::Violation;
use super::held::Held;
use crate::model::collective::{ChunkId, Layout};
use crate::model::topology::{NodeId, Topology};
use crate::support::prefetch::prefetch;
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

/// The reduction over some of a chunk's sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(u32);

impl Value {
    const NOTHING: Self = Self(0);
    /// The reduction over all of the chunk's sources, in the order that was the first to be complete.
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
    /// By value: how it was made, from how many sources, and the first sum that it went into.
    nodes: Vec<(Node, u32, Value)>,
    /// The sums that are not the first of both their terms.
    later_sums: FxHashMap<(Value, Value), Value>,
    /// By chunk: whether a value has been merged twice, and whether one is whole.
    forked: FixedBitSet,
    complete: FixedBitSet,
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
            nodes: vec![(Node::Own(NodeId(0)), 0, Value::NOTHING)],
            later_sums: FxHashMap::default(),
            forked: FixedBitSet::with_capacity(chunks),
            complete: FixedBitSet::with_capacity(chunks),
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
        if count as usize == self.layout.sources(chunk).len() && !self.complete.put(chunk.index()) {
            return Value::WHOLE;
        }
        self.nodes.push((node, count, Value::NOTHING));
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
        let is_fresh = |value: Value| value != Value::WHOLE && self.nodes[value.0 as usize].2 == Value::NOTHING;
        let are_fresh = is_fresh(held) && is_fresh(arriving) && held != arriving;
        if !are_fresh {
            self.forked.insert(chunk.index());
        }
        if self.forked.contains(chunk.index())
            && let Some(both) = self.sources(chunk, held).intersection(&self.sources(chunk, arriving)).next()
        {
            return Err(NodeId(both as u32));
        }
        let [(_, mine, my_first), (_, theirs, their_first)] = [held, arriving].map(|it| self.nodes[it.0 as usize]);
        let (node, pair) = (Node::Sum(held, arriving), (held.min(arriving), held.max(arriving)));
        let sum = if are_fresh {
            self.make(chunk, node, mine + theirs)
        } else if my_first == their_first {
            my_first
        } else {
            let sum = self.later_sums.get(&pair).copied().unwrap_or_else(|| self.make(chunk, node, mine + theirs));
            self.later_sums.insert(pair, sum);
            sum
        };
        for (term, _) in [(held, my_first), (arriving, their_first)].into_iter().filter(|it| it.1 == Value::NOTHING) {
            self.nodes[term.0 as usize].2 = sum;
        }
        self.replace(npu, chunk, sum);
        Ok(())
    }

    /// Whether two values of one chunk have the same sources.
    pub fn same(&self, chunk: ChunkId, a: Value, b: Value) -> bool {
        a == b || self.sources(chunk, a).ones().eq(self.sources(chunk, b).ones())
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
                if let Some(&origin) = self.layout.sources(chunk).iter().find(|it| !present.contains(it.index())) {
                    return Err(Violation::Incomplete { npu, chunk, origin });
                }
            }
        }
        Ok(())
    }

    /// Whether the destinations of a delivered chunk have all added it up in one order.
    pub fn check_one_order(&self, chunk: ChunkId) -> Result<(), Violation> {
        // Without a fork, only one sum is whole.
        let (true, &[first, ref others @ ..]) = (self.forked.contains(chunk.index()), self.layout.destinations(chunk))
        else {
            return Ok(());
        };
        let other = others.iter().find(|&&npu| self.read(npu, chunk) != self.read(first, chunk));
        other.map_or(Ok(()), |&second| Err(Violation::OrdersDiffer { chunk, first, second }))
    }
}
