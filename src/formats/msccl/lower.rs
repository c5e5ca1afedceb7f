//! Turns timed transfers into steps.
//!
//! All steps follow one order, in which a send and its receive are a single event, and every wait points backwards.
//! So the earliest unfinished event can always run, however shallow the runtime's queues are.
//!
//! That order moves a message's effect from its arrival to its start. Where this could change a value, as when two
//! ranks swap partial sums, the message lands in scratch and takes effect at its arrival.

use super::buffers::Buffers;
use super::program::{Action, Gpu, Location, MAX_CHANNELS, MAX_COUNT, Program, Role};
use super::{Dialect, Misfit};
use crate::model::collective::{ChunkId, Layout};
use crate::model::schedule::{Op, Schedule, each_history, is_summed_twice};
use crate::support::units::Picos;
use rustc_hash::FxHashMap;
use std::ops::ControlFlow;

/// A transfer between ranks.
struct Message {
    from: u32,
    to: u32,
    op: Op,
    start: Picos,
    arrival: Picos,
    /// In order, each with whether it must wait in scratch.
    chunks: Vec<(ChunkId, bool)>,
}

/// Arrivals sort before the starts of their instant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival,
    Start,
}

/// Over how many blocks a rank's role is spread, if more than one. A connection goes by its sending end.
type BlockCounts = FxHashMap<(u32, Role), usize>;

pub fn lower(schedule: &Schedule, buffers: &Buffers, dialect: Dialect) -> Result<Program, Misfit> {
    let mut messages = messages(schedule, buffers)?;
    let (Schedule { topology, layout, .. }, mut in_order) = (schedule, Vec::new());
    each_history(topology, layout, &schedule.transfers(), None, |chunk, touches| {
        in_order.push(is_summed_twice(layout, chunk, touches));
    });
    mark_overlaps(&mut messages, &in_order);
    let times =
        |(at, message): (usize, &Message)| [(message.start, Event::Start, at), (message.arrival, Event::Arrival, at)];
    let mut events: Vec<_> = messages.iter().enumerate().flat_map(times).collect();
    events.sort_unstable();

    let mut block_counts = BlockCounts::default();
    loop {
        let mut builder = Builder::new(buffers, dialect, &block_counts);
        for &(_, event, at) in &events {
            match event {
                Event::Start => builder.start(at, &messages[at]),
                Event::Arrival => builder.arrive(at, &messages[at]),
            }
        }
        let mut program = builder.finish(&schedule.layout);
        program.check_totals(dialect)?;
        if !widen(&mut block_counts, &program, dialect)? {
            program.assign_channels(dialect)?;
            return Ok(program);
        }
    }
}

fn messages(schedule: &Schedule, buffers: &Buffers) -> Result<Vec<Message>, Misfit> {
    let mut messages = Vec::new();
    let outcome = schedule.try_for_each(|_, transfer| {
        let (sender, receiver) = transfer.ends(&schedule.topology);
        let (from, to) = match (buffers.rank(sender), buffers.rank(receiver)) {
            (Ok(from), Ok(to)) => (from, to),
            (Err(misfit), _) | (_, Err(misfit)) => return ControlFlow::Break(misfit),
        };
        let mut chunks: Vec<_> = transfer.chunks.iter().map(|&chunk| (chunk, false)).collect();
        chunks.sort_unstable();
        let arrival = transfer.arrival(&schedule.topology, schedule.layout.bytes(transfer.chunks));
        messages.push(Message { from, to, op: transfer.op, start: transfer.start(), arrival, chunks });
        ControlFlow::Continue(())
    });
    outcome.break_value().map_or(Ok(messages), Err)
}

/// Marks each chunk that is on its way to a rank while another message uses it there. Sums may change places, but for
/// the chunks that must stay `in_order`.
fn mark_overlaps(messages: &mut [Message], in_order: &[bool]) {
    let mut users: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for (at, message) in messages.iter().enumerate() {
        for &(chunk, _) in &message.chunks {
            let commutes = message.op == Op::Reduce && !in_order[chunk.index()];
            for (rank, adds) in [(message.from, false), (message.to, commutes)] {
                users.entry((rank, chunk)).or_default().push((at, message.start, message.arrival, adds));
            }
        }
    }
    for (at, message) in messages.iter_mut().enumerate() {
        for (chunk, parked) in &mut message.chunks {
            *parked = users[&(message.to, *chunk)].iter().any(|&(other, start, arrival, adds)| {
                other != at && start < message.arrival && message.start < arrival && !(adds && message.op == Op::Reduce)
            });
        }
    }
}

/// Spreads every role that has an overlong thread block over more blocks, and returns whether there was one.
fn widen(block_counts: &mut BlockCounts, program: &Program, dialect: Dialect) -> Result<bool, Misfit> {
    let (limit, mut wider) = (dialect.steps_per_block(), BlockCounts::default());
    for (rank, gpu) in program.gpus.iter().enumerate() {
        for block in gpu.blocks.iter().filter(|block| block.steps.len() > limit) {
            let key = match block.role {
                Role::ReceiveFrom(peer) => (peer, Role::SendTo(rank as u32)),
                role => (rank as u32, role),
            };
            let now = block_counts.get(&key).copied().unwrap_or(1);
            if now >= MAX_CHANNELS {
                return Err(Misfit::Limit { rank, what: "steps in a thread block", limit, dialect });
            }
            let wanted = wider.entry(key).or_default();
            *wanted = (now * block.steps.len()).div_ceil(limit).min(MAX_CHANNELS).max(*wanted);
        }
    }
    let widened = !wider.is_empty();
    block_counts.extend(wider);
    Ok(widened)
}

/// One chunk's way from `from` to `to`, where it is added to `onto`, if that is given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ChunkCopy {
    from: Location,
    to: Location,
    onto: Option<Location>,
}

/// Joins moves that are neighbours at both ends, and counts the chunks of each run.
fn runs(moves: impl IntoIterator<Item = ChunkCopy>) -> Vec<(ChunkCopy, u32)> {
    let mut runs: Vec<(ChunkCopy, u32)> = Vec::new();
    for next in moves {
        let follows = |first: ChunkCopy, count| {
            let onto = first.onto.map(|onto| onto.plus(count));
            count < MAX_COUNT && next == ChunkCopy { from: first.from.plus(count), to: first.to.plus(count), onto }
        };
        match runs.last_mut() {
            Some((first, count)) if follows(*first, *count) => *count += 1,
            _ => runs.push((next, 1)),
        }
    }
    runs
}

struct Builder<'a> {
    buffers: &'a Buffers,
    dialect: Dialect,
    block_counts: &'a BlockCounts,
    program: Program,
    turns: BlockCounts,
    /// Where a rank's value of a chunk lies, once a message has changed it.
    values: FxHashMap<(u32, ChunkId), Location>,
    /// By message, its chunks that wait in scratch.
    parked: FxHashMap<usize, Vec<(ChunkId, Location)>>,
    /// By receiver, sender and block, the scratch that its block receives into before it adds, and its length.
    inboxes: FxHashMap<(u32, u32, usize), (Location, u32)>,
}

impl<'a> Builder<'a> {
    fn new(buffers: &'a Buffers, dialect: Dialect, block_counts: &'a BlockCounts) -> Self {
        let program = Program { gpus: (0..buffers.ranks()).map(|_| Gpu::default()).collect(), split_transfers: 0 };
        let (turns, values, parked, inboxes) = Default::default();
        Self { buffers, dialect, block_counts, program, turns, values, parked, inboxes }
    }

    fn gpu(&mut self, rank: u32) -> &mut Gpu {
        &mut self.program.gpus[rank as usize]
    }

    fn value(&self, rank: u32, chunk: ChunkId) -> Option<Location> {
        self.values.get(&(rank, chunk)).copied().or_else(|| self.buffers.input(rank, chunk))
    }

    /// A role's blocks take turns, which keeps a connection's messages near their scheduled order.
    fn next_block(&mut self, rank: u32, role: Role) -> usize {
        let turn = self.turns.entry((rank, role)).or_default();
        *turn += 1;
        (*turn - 1) % self.block_counts.get(&(rank, role)).copied().unwrap_or(1)
    }

    /// Where a rank's next value of a chunk goes. Input that is not also output is never written.
    fn home(&mut self, rank: u32, chunk: ChunkId) -> Location {
        let output = self.buffers.output(rank, chunk).filter(|_| !self.buffers.output_is_occupied());
        output.or_else(|| self.values.get(&(rank, chunk)).copied()).unwrap_or_else(|| self.gpu(rank).allocate(1))
    }

    fn start(&mut self, at: usize, message: &Message) {
        // A route that returns to its sender only ever replaces a value by itself.
        if message.from == message.to {
            return;
        }
        let mut moves = Vec::new();
        for &(chunk, parked) in &message.chunks {
            let from = self.value(message.from, chunk).expect("a verified schedule sends only what it holds");
            if parked {
                let to = self.gpu(message.to).allocate(1);
                self.parked.entry(at).or_default().push((chunk, to));
                moves.push(ChunkCopy { from, to, onto: None });
            } else {
                let onto = self.value(message.to, chunk).filter(|_| message.op == Op::Reduce);
                let to = self.home(message.to, chunk);
                self.values.insert((message.to, chunk), to);
                moves.push(ChunkCopy { from, to, onto });
            }
        }
        let runs = runs(moves);
        self.program.split_transfers += usize::from(runs.len() > 1);
        for (run, count) in runs {
            let nth = self.next_block(message.from, Role::SendTo(message.to));
            self.gpu(message.from).push(Role::SendTo(message.to), nth, Action::Send { from: run.from }, count);
            self.receive(message, nth, run, count);
        }
    }

    fn receive(&mut self, message: &Message, nth: usize, ChunkCopy { to, onto, .. }: ChunkCopy, count: u32) {
        let actions = match (onto, self.dialect) {
            (None, _) => vec![Action::Receive { to }],
            (Some(from), Dialect::Msccl) => vec![Action::ReceiveAdd { from, to }],
            // Later RCCL builds cannot receive and add in one step.
            (Some(from), Dialect::Rccl) if from != to => vec![Action::Receive { to }, Action::Add { from, to }],
            (Some(_), Dialect::Rccl) => {
                let key = (message.to, message.from, nth);
                let roomy = self.inboxes.get(&key).copied().filter(|&(_, length)| length >= count);
                let inbox = roomy.unwrap_or_else(|| (self.gpu(message.to).allocate(count), count));
                self.inboxes.insert(key, inbox);
                vec![Action::Receive { to: inbox.0 }, Action::Add { from: inbox.0, to }]
            }
        };
        for action in actions {
            self.gpu(message.to).push(Role::ReceiveFrom(message.from), nth, action, count);
        }
    }

    /// A chunk that waited in scratch is reduced there. So no two neighbouring `re` steps share a destination, and
    /// the runtime fuses none.
    fn arrive(&mut self, at: usize, message: &Message) {
        let mut sums = Vec::new();
        for (chunk, to) in self.parked.remove(&at).unwrap_or_default() {
            let held = self.value(message.to, chunk).filter(|_| message.op == Op::Reduce);
            sums.extend(held.map(|from| ChunkCopy { from, to, onto: None }));
            self.values.insert((message.to, chunk), to);
        }
        for (ChunkCopy { from, to, .. }, count) in runs(sums) {
            let nth = self.next_block(message.to, Role::Merge);
            self.gpu(message.to).push(Role::Merge, nth, Action::Add { from, to }, count);
        }
    }

    /// Copies into the output whatever is not there yet.
    fn finish(mut self, layout: &Layout) -> Program {
        for rank in 0..self.buffers.ranks() as u32 {
            let results = layout.ids().filter_map(|chunk| {
                let to = self.buffers.output(rank, chunk)?;
                Some((self.value(rank, chunk).expect("a verified schedule delivers every chunk"), to))
            });
            let copies = self.buffers.own_share(rank).chain(results).filter(|(from, to)| from != to);
            let mut moves: Vec<_> = copies.map(|(from, to)| ChunkCopy { from, to, onto: None }).collect();
            moves.sort_unstable();
            for (ChunkCopy { from, to, .. }, count) in runs(moves) {
                let nth = self.next_block(rank, Role::Finish);
                self.gpu(rank).push(Role::Finish, nth, Action::Copy { from, to }, count);
            }
        }
        self.program
    }
}
