//! A file's GPUs, thread blocks and steps, in flat lists.

use super::{Dialect, XmlSpan};
use crate::model::collective::Kind;
use crate::support::units::Bytes;
use std::fmt;
use std::ops::{Range, RangeInclusive};

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub place: XmlSpan,
    pub name: Option<String>,
    pub collective: String,
    pub protocol: Protocol,
    pub channels: usize,
    pub loop_chunks: usize,
    pub in_place: bool,
    pub out_of_place: Option<bool>,
    pub min_bytes: Option<u64>,
    pub max_bytes: Option<u64>,
    pub threads: Option<u64>,
    /// The first piece of valid XML that the runtime's own lexer cannot read.
    pub unreadable: Option<(XmlSpan, &'static str)>,
    /// By rank.
    pub gpus: Vec<Gpu>,
    pub blocks: Vec<Block>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Protocol {
    /// The most bytes of a chunk that one operation moves.
    pub tile: u64,
    /// The operations that a connection holds.
    pub depth: usize,
}

#[derive(Clone, Debug)]
pub struct Gpu {
    pub place: XmlSpan,
    pub rank: usize,
    /// By [`Buffer`].
    pub lengths: [usize; 3],
    /// Positions in [`Program::blocks`], by id.
    pub blocks: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub place: XmlSpan,
    pub rank: usize,
    pub id: usize,
    pub send: Option<usize>,
    pub recv: Option<usize>,
    pub channel: usize,
    pub steps: Range<usize>,
    /// The blocks at the other ends of its two connections.
    pub receiver: Option<usize>,
    pub sender: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub place: XmlSpan,
    pub block: usize,
    pub number: usize,
    pub action: Action,
    pub source: Operand,
    pub destination: Operand,
    pub count: usize,
    /// A block's id and a step's number, as written.
    pub dependency: Option<(usize, usize)>,
    pub publishes: bool,
    /// The step that `dependency` names.
    pub waits_for: Option<usize>,
    /// The step whose message it receives.
    pub fed_by: Option<usize>,
}

/// What a step does: it sums what it receives and reads, then writes and sends the sum.
#[derive(Clone, Copy, Debug)]
pub struct Action {
    pub receives: bool,
    pub reads: bool,
    /// Whether the destination's old value is part of the sum.
    pub accumulates: bool,
    pub writes: bool,
    pub sends: bool,
}

impl Action {
    pub fn named(name: &str) -> Option<Self> {
        ["s", "r", "rcs", "rrs", "rrc", "rrcs", "cpy", "re", "nop"].contains(&name).then(|| Self {
            receives: matches!(name, "r" | "rcs" | "rrs" | "rrc" | "rrcs"),
            reads: matches!(name, "s" | "rrs" | "rrc" | "rrcs" | "cpy" | "re"),
            accumulates: name == "re",
            writes: matches!(name, "r" | "rcs" | "rrc" | "rrcs" | "cpy" | "re"),
            sends: matches!(name, "s" | "rcs" | "rrs" | "rrcs"),
        })
    }

    pub fn is_nop(self) -> bool {
        !self.writes && !self.sends
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    Input,
    Output,
    Scratch,
}

/// A chunk of one of a rank's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub buffer: Buffer,
    pub offset: i64,
}

impl Operand {
    pub fn plus(self, chunks: usize) -> Self {
        Self { offset: self.offset + chunks as i64, ..self }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", ["i", "o", "s"][self.buffer as usize], self.offset)
    }
}

impl Program {
    /// A step as messages name it.
    pub fn label(&self, step: &Step) -> String {
        let block = &self.blocks[step.block];
        format!("gpu {} tb {} step {}", block.rank, block.id, step.number)
    }
}

/// What the header promises under one dialect.
pub struct Contract {
    pub dialect: Dialect,
    pub kind: Kind,
    /// The chunks in the caller's two buffers.
    pub input: usize,
    pub output: usize,
    pub in_place: bool,
    pub out_of_place: bool,
    pub sizes: RangeInclusive<Bytes>,
}

impl Contract {
    pub fn chunks(&self) -> usize {
        self.input.max(self.output)
    }

    /// One name for each memory location: in place, the smaller buffer aliases the rank's share of the larger.
    pub fn cell(&self, rank: usize, operand: Operand, in_place: bool) -> Operand {
        match operand.buffer {
            Buffer::Input if in_place && self.input < self.output => {
                Operand { buffer: Buffer::Output, ..operand.plus(rank * self.input) }
            }
            Buffer::Output if in_place && self.output < self.input => {
                Operand { buffer: Buffer::Input, ..operand.plus(rank * self.output) }
            }
            Buffer::Output if in_place && self.output == self.input => Operand { buffer: Buffer::Input, ..operand },
            _ => operand,
        }
    }
}
