//! Turns timed transfers into steps.
//!
//! All steps follow one order, in which a send and its receive are a single event, and every wait points backwards.
//! So the earliest unfinished event can always run, however shallow the runtime's queues are.
//!
//! That order moves a message's effect from its arrival to its start. Where this could change a value, as when two
//! ranks swap partial sums, the message lands in scratch and takes effect at its arrival.

use super::buffers::Buffers;
use super::program::{Action, Gpu, MAX_CHANNELS, MAX_COUNT, MAX_ELEMENTS, Place, Program, Role};
use super::{Dialect, Misfit};
use crate::collective::{ChunkId, Layout};
use crate::schedule::{Op, Schedule};
use crate::units::Picos;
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
type Lanes = FxHashMap<(u32, Role), usize>;

pub fn lower(schedule: &Schedule, buffers: &Buffers, dialect: Dialect) -> Result<Program, Misfit> {
    let mut messages = messages(schedule, buffers, dialect)?;
    mark_overlaps(&mut messages);
    let times =
        |(at, message): (usize, &Message)| [(message.start, Event::Start, at), (message.arrival, Event::Arrival, at)];
    let mut events: Vec<_> = messages.iter().enumerate().flat_map(times).collect();
    events.sort_unstable();

    let mut lanes = Lanes::default();
    loop {
        let mut builder = Builder::new(buffers, dialect, &lanes);
        for &(_, event, at) in &events {
            match event {
                Event::Start => builder.start(at, &messages[at]),
                Event::Arrival => builder.arrive(at, &messages[at]),
            }
        }
        let mut program = builder.finish(&schedule.layout);
        program.check_totals(dialect)?;
        if !widen(&mut lanes, &program, dialect)? {
            program.assign_channels(dialect)?;
            return Ok(program);
        }
    }
}

/// Stops as soon as a rank has too many, so that a huge schedule is never expanded.
fn messages(schedule: &Schedule, buffers: &Buffers, dialect: Dialect) -> Result<Vec<Message>, Misfit> {
    let (mut messages, mut steps) = (Vec::new(), vec![0; buffers.ranks()]);
    let outcome = schedule.try_for_each(|_, transfer| {
        let (sender, receiver) = transfer.ends(&schedule.topology);
        let (from, to) = match (buffers.rank(sender), buffers.rank(receiver)) {
            (Ok(from), Ok(to)) => (from, to),
            (Err(misfit), _) | (_, Err(misfit)) => return ControlFlow::Break(misfit),
        };
        for rank in [from as usize, to as usize] {
            steps[rank] += transfer.chunks.len().div_ceil(MAX_COUNT as usize);
            if steps[rank] > MAX_ELEMENTS {
                return ControlFlow::Break(Misfit::Limit { rank, what: "XML elements", limit: MAX_ELEMENTS, dialect });
            }
        }
        let mut chunks: Vec<_> = transfer.chunks.iter().map(|&chunk| (chunk, false)).collect();
        chunks.sort_unstable();
        let arrival = transfer.arrival(&schedule.topology, schedule.layout.bytes(transfer.chunks));
        messages.push(Message { from, to, op: transfer.op, start: transfer.start(), arrival, chunks });
        ControlFlow::Continue(())
    });
    outcome.break_value().map_or(Ok(messages), Err)
}

/// Marks each chunk that is on its way to a rank while another message uses it there. Reductions commute.
fn mark_overlaps(messages: &mut [Message]) {
    let mut users: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for (at, message) in messages.iter().enumerate() {
        for &(chunk, _) in &message.chunks {
            for (rank, adds) in [(message.from, false), (message.to, message.op == Op::Reduce)] {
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

/// Gives more lanes to every role with a block that is too long, and returns whether there was one.
fn widen(lanes: &mut Lanes, program: &Program, dialect: Dialect) -> Result<bool, Misfit> {
    let (limit, mut wider) = (dialect.steps_per_block(), Lanes::default());
    for (rank, gpu) in program.gpus.iter().enumerate() {
        for block in gpu.blocks.iter().filter(|block| block.steps.len() > limit) {
            let key = match block.role {
                Role::ReceiveFrom(peer) => (peer, Role::SendTo(rank as u32)),
                role => (rank as u32, role),
            };
            let now = lanes.get(&key).copied().unwrap_or(1);
            if now >= MAX_CHANNELS {
                return Err(Misfit::Limit { rank, what: "steps in a thread block", limit, dialect });
            }
            let wanted = wider.entry(key).or_default();
            *wanted = (now * block.steps.len()).div_ceil(limit).min(MAX_CHANNELS).max(*wanted);
        }
    }
    let widened = !wider.is_empty();
    lanes.extend(wider);
    Ok(widened)
}

/// One chunk's way from `from` to `to`, where it is added to `onto`, if that is given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Move {
    from: Place,
    to: Place,
    onto: Option<Place>,
}

/// Joins moves that are neighbours at both ends, and counts the chunks of each run.
fn runs(moves: impl IntoIterator<Item = Move>) -> Vec<(Move, u32)> {
    let mut runs: Vec<(Move, u32)> = Vec::new();
    for next in moves {
        let follows = |first: Move, count| {
            let onto = first.onto.map(|onto| onto.plus(count));
            count < MAX_COUNT && next == Move { from: first.from.plus(count), to: first.to.plus(count), onto }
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
    lanes: &'a Lanes,
    program: Program,
    turns: Lanes,
    /// Where a rank's value of a chunk lies, once a message has changed it.
    values: FxHashMap<(u32, ChunkId), Place>,
    /// By message, its chunks that wait in scratch.
    parked: FxHashMap<usize, Vec<(ChunkId, Place)>>,
    /// By receiver, sender and lane, the scratch that its block receives into before it adds, and its length.
    inboxes: FxHashMap<(u32, u32, usize), (Place, u32)>,
}

impl<'a> Builder<'a> {
    fn new(buffers: &'a Buffers, dialect: Dialect, lanes: &'a Lanes) -> Self {
        let program = Program { gpus: (0..buffers.ranks()).map(|_| Gpu::default()).collect(), split_transfers: 0 };
        let (turns, values, parked, inboxes) = Default::default();
        Self { buffers, dialect, lanes, program, turns, values, parked, inboxes }
    }

    fn gpu(&mut self, rank: u32) -> &mut Gpu {
        &mut self.program.gpus[rank as usize]
    }

    fn value(&self, rank: u32, chunk: ChunkId) -> Option<Place> {
        self.values.get(&(rank, chunk)).copied().or_else(|| self.buffers.input(rank, chunk))
    }

    /// Lanes take turns, which keeps a connection's messages near their scheduled order.
    fn next_lane(&mut self, rank: u32, role: Role) -> usize {
        let turn = self.turns.entry((rank, role)).or_default();
        *turn += 1;
        (*turn - 1) % self.lanes.get(&(rank, role)).copied().unwrap_or(1)
    }

    /// Where a rank's next value of a chunk goes. Input that is not also output is never written.
    fn home(&mut self, rank: u32, chunk: ChunkId) -> Place {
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
                moves.push(Move { from, to, onto: None });
            } else {
                let onto = self.value(message.to, chunk).filter(|_| message.op == Op::Reduce);
                let to = self.home(message.to, chunk);
                self.values.insert((message.to, chunk), to);
                moves.push(Move { from, to, onto });
            }
        }
        let runs = runs(moves);
        self.program.split_transfers += usize::from(runs.len() > 1);
        for (run, count) in runs {
            let lane = self.next_lane(message.from, Role::SendTo(message.to));
            self.gpu(message.from).push(Role::SendTo(message.to), lane, Action::Send { from: run.from }, count);
            self.receive(message, lane, run, count);
        }
    }

    fn receive(&mut self, message: &Message, lane: usize, Move { to, onto, .. }: Move, count: u32) {
        let actions = match (onto, self.dialect) {
            (None, _) => vec![Action::Receive { to }],
            (Some(from), Dialect::Msccl) => vec![Action::ReceiveAdd { from, to }],
            // Later RCCL builds cannot receive and add in one step.
            (Some(from), Dialect::Rccl) if from != to => vec![Action::Receive { to }, Action::Add { from, to }],
            (Some(_), Dialect::Rccl) => {
                let key = (message.to, message.from, lane);
                let roomy = self.inboxes.get(&key).copied().filter(|&(_, length)| length >= count);
                let inbox = roomy.unwrap_or_else(|| (self.gpu(message.to).allocate(count), count));
                self.inboxes.insert(key, inbox);
                vec![Action::Receive { to: inbox.0 }, Action::Add { from: inbox.0, to }]
            }
        };
        for action in actions {
            self.gpu(message.to).push(Role::ReceiveFrom(message.from), lane, action, count);
        }
    }

    /// A parked chunk becomes the value where it lies. So no two neighbouring `re` steps share a destination, and
    /// the runtime fuses none.
    fn arrive(&mut self, at: usize, message: &Message) {
        let mut sums = Vec::new();
        for (chunk, to) in self.parked.remove(&at).unwrap_or_default() {
            let held = self.value(message.to, chunk).filter(|_| message.op == Op::Reduce);
            sums.extend(held.map(|from| Move { from, to, onto: None }));
            self.values.insert((message.to, chunk), to);
        }
        for (Move { from, to, .. }, count) in runs(sums) {
            let lane = self.next_lane(message.to, Role::Merge);
            self.gpu(message.to).push(Role::Merge, lane, Action::Add { from, to }, count);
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
            let mut moves: Vec<_> = copies.map(|(from, to)| Move { from, to, onto: None }).collect();
            moves.sort_unstable();
            for (Move { from, to, .. }, count) in runs(moves) {
                let lane = self.next_lane(rank, Role::Finish);
                self.gpu(rank).push(Role::Finish, lane, Action::Copy { from, to }, count);
            }
        }
        self.program
    }
}
