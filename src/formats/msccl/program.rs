//! Thread blocks and their steps, with the waits that keep them from racing.

use super::{Dialect, Misfit};
use crate::judge::msccl::MAX_OPERATIONS;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// Offsets are signed 16-bit numbers.
pub const MAX_CHUNKS: usize = 1 << 15;
pub const MAX_ELEMENTS: usize = 4095;
pub const MAX_COUNT: u32 = 71;
pub const MAX_CHANNELS: usize = 32;
/// Waits spin, so more blocks than a GPU keeps resident may hang. An A100 has this many multiprocessors.
pub const RESIDENT_BLOCKS: usize = 108;
/// A wait names its block in a signed byte.
const MAX_AWAITED_BLOCKS: usize = 128;
const MAX_PEERS_PER_CHANNEL: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Buffer {
    Input,
    Output,
    Scratch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub buffer: Buffer,
    pub offset: u32,
}

impl Location {
    pub fn plus(self, chunks: u32) -> Self {
        Self { offset: self.offset + chunks, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Send {
        from: Location,
    },
    Receive {
        to: Location,
    },
    /// `to = from + message`.
    ReceiveAdd {
        from: Location,
        to: Location,
    },
    Copy {
        from: Location,
        to: Location,
    },
    /// `to += from`.
    Add {
        from: Location,
        to: Location,
    },
    /// Only carries a wait.
    Nop,
}

impl Action {
    /// What it reads and what it writes.
    pub fn operands(self) -> (Option<Location>, Option<Location>) {
        match self {
            Self::Send { from } => (Some(from), None),
            Self::Receive { to } => (None, Some(to)),
            Self::ReceiveAdd { from, to } | Self::Copy { from, to } | Self::Add { from, to } => (Some(from), Some(to)),
            Self::Nop => (None, None),
        }
    }
}

/// The work that a block is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    SendTo(u32),
    ReceiveFrom(u32),
    /// Adds up messages that had to wait in scratch.
    Merge,
    /// Copies results into the output.
    Finish,
}

/// A block of a GPU and a step of that block, by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepId {
    pub block: usize,
    pub step: usize,
}

pub struct BlockStep {
    pub action: Action,
    pub count: u32,
    pub wait: Option<StepId>,
    pub awaited: bool,
}

pub struct ThreadBlock {
    pub role: Role,
    /// Which of the blocks that share the role.
    pub nth: usize,
    pub channel: usize,
    pub steps: Vec<BlockStep>,
    /// By block, the latest step that this one has waited for.
    seen: FxHashMap<usize, usize>,
}

impl ThreadBlock {
    fn is_awaited(&self) -> bool {
        self.steps.iter().any(|step| step.awaited)
    }
}

#[derive(Default)]
struct Uses {
    writer: Option<StepId>,
    /// Since that write.
    readers: Vec<StepId>,
}

#[derive(Default)]
pub struct Gpu {
    pub blocks: Vec<ThreadBlock>,
    /// In chunks.
    pub scratch: u32,
    by_role: FxHashMap<(Role, usize), usize>,
    uses: FxHashMap<Location, Uses>,
}

impl Gpu {
    pub fn allocate(&mut self, chunks: u32) -> Location {
        self.scratch += chunks;
        Location { buffer: Buffer::Scratch, offset: self.scratch - chunks }
    }

    /// Appends a step that waits for every earlier one that it would race with.
    pub fn push(&mut self, role: Role, nth: usize, action: Action, count: u32) {
        let block = *self.by_role.entry((role, nth)).or_insert_with(|| {
            self.blocks.push(ThreadBlock { role, nth, channel: 0, steps: Vec::new(), seen: FxHashMap::default() });
            self.blocks.len() - 1
        });
        let (read, written) = action.operands();
        let span =
            |first: Option<Location>| first.into_iter().flat_map(move |first| (0..count).map(move |at| first.plus(at)));
        let mut latest = BTreeMap::new();
        let mut after = |id: &StepId| {
            let step = latest.entry(id.block).or_insert(id.step);
            *step = id.step.max(*step);
        };
        span(read).filter_map(|place| self.uses.get(&place)?.writer.as_ref()).for_each(&mut after);
        for uses in span(written).filter_map(|place| self.uses.get(&place)) {
            // Readers have themselves waited for the writer.
            let last = if uses.readers.is_empty() { uses.writer.as_slice() } else { &uses.readers };
            last.iter().for_each(&mut after);
        }
        let seen = &mut self.blocks[block].seen;
        latest.retain(|other, step| *other != block && seen.get(other).is_none_or(|known| *known < *step));
        seen.extend(&latest);

        let mut waits: Vec<_> = latest.into_iter().map(|(block, step)| StepId { block, step }).collect();
        waits.iter().for_each(|id| self.blocks[id.block].steps[id.step].awaited = true);
        let (wait, steps) = (waits.pop(), &mut self.blocks[block].steps);
        steps.extend(waits.into_iter().map(|id| BlockStep {
            action: Action::Nop,
            count: 0,
            wait: Some(id),
            awaited: false,
        }));
        let id = StepId { block, step: steps.len() };
        steps.push(BlockStep { action, count, wait, awaited: false });
        span(read).for_each(|place| self.uses.entry(place).or_default().readers.push(id));
        self.uses.extend(span(written).map(|place| (place, Uses { writer: Some(id), readers: Vec::new() })));
    }

    pub fn steps(&self) -> usize {
        self.blocks.iter().map(|block| block.steps.len()).sum()
    }

    /// The blocks in the order of their ids: those that are waited for get the low ones.
    pub fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.blocks.len()).collect();
        order.sort_by_cached_key(|&at| (!self.blocks[at].is_awaited(), self.blocks[at].role, self.blocks[at].nth));
        order
    }
}

pub struct Program {
    pub gpus: Vec<Gpu>,
    /// Transfers that became several messages, as their chunks are not neighbours in memory.
    pub split_transfers: usize,
}

impl Program {
    pub fn channels(&self) -> usize {
        self.gpus.iter().flat_map(|gpu| &gpu.blocks).map(|block| block.channel + 1).max().unwrap_or(1)
    }

    pub fn most_blocks(&self) -> usize {
        self.gpus.iter().map(|gpu| gpu.blocks.len()).max().unwrap_or(0)
    }

    /// Checks the limits that more blocks would not help with.
    pub fn check_totals(&self, dialect: Dialect) -> Result<(), Misfit> {
        for (rank, gpu) in self.gpus.iter().enumerate() {
            let awaited = gpu.blocks.iter().filter(|block| block.is_awaited()).count();
            let totals = [
                (1 + self.gpus.len() + gpu.blocks.len() + gpu.steps(), MAX_ELEMENTS, "XML elements"),
                (gpu.blocks.len(), dialect.blocks_per_gpu(), "thread blocks"),
                (awaited, MAX_AWAITED_BLOCKS, "thread blocks that others wait for"),
                (gpu.scratch as usize, MAX_CHUNKS, "chunks of scratch"),
            ];
            if let Some((_, limit, what)) = totals.into_iter().find(|(needed, limit, _)| needed > limit) {
                return Err(Misfit::Limit { rank, what, limit, dialect });
            }
        }
        let steps = self.gpus.iter().flat_map(|gpu| &gpu.blocks).flat_map(|block| &block.steps);
        let operations: usize = steps.map(|step| step.count.max(1) as usize).sum();
        if operations > MAX_OPERATIONS { Err(Misfit::Operations) } else { Ok(()) }
    }

    /// Gives each sending block and its receiving block the lowest channel that has room at both ends.
    pub fn assign_channels(&mut self, dialect: Dialect) -> Result<(), Misfit> {
        let mut receivers = vec![[0; MAX_CHANNELS]; self.gpus.len()];
        for rank in 0..self.gpus.len() {
            let (mut senders, mut taken) = ([0; MAX_CHANNELS], BTreeSet::new());
            for at in 0..self.gpus[rank].blocks.len() {
                let ThreadBlock { role: Role::SendTo(peer), nth, .. } = self.gpus[rank].blocks[at] else { continue };
                let receivers = &mut receivers[peer as usize];
                let has_room = |&channel: &usize| {
                    senders[channel].max(receivers[channel]) < MAX_PEERS_PER_CHANNEL
                        && !taken.contains(&(peer, channel))
                };
                let full = Misfit::Limit { rank, what: "channels", limit: MAX_CHANNELS, dialect };
                let channel = (0..MAX_CHANNELS).find(has_room).ok_or(full)?;
                taken.insert((peer, channel));
                senders[channel] += 1;
                receivers[channel] += 1;
                self.gpus[rank].blocks[at].channel = channel;
                let peer = &mut self.gpus[peer as usize];
                peer.blocks[peer.by_role[&(Role::ReceiveFrom(rank as u32), nth)]].channel = channel;
            }
        }
        Ok(())
    }
}
