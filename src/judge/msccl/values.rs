//! Runs a race-free program on symbolic values, and compares the outputs with the collective.

use super::program::{Buffer, Contract, Operand, Program};
use super::queues::Operation;
use super::{CheckError, ErrorKind};
use crate::model::collective::Kind;
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::rc::Rc;

/// The reduction of one input chunk over some ranks.
#[derive(Clone)]
struct Value {
    chunk: usize,
    ranks: Rc<FixedBitSet>,
    /// Its tree of additions.
    tree: Tree,
}

/// An interned tree of additions: one rank's input, or an unordered pair of trees.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Tree {
    Input(u32),
    Sum(u32),
}

/// What the outputs show, beyond being right.
#[derive(Clone, Copy)]
pub struct Findings {
    /// If the collective has one.
    pub root: Option<u32>,
    /// Whether all ranks add up each chunk in one order.
    pub same_bits: bool,
}

impl Value {
    fn has_terms_of(&self, other: &Self) -> bool {
        (self.chunk, &self.ranks) == (other.chunk, &other.ranks)
    }

    fn plus(mut self, other: &Self, sums: &mut FxHashMap<(Tree, Tree), Tree>) -> Result<Self, String> {
        if self.chunk != other.chunk {
            return Err(format!(
                "reduces i[{}] with i[{}]; check the offsets and the order of messages",
                self.chunk, other.chunk
            ));
        }
        if let Some(rank) = self.ranks.intersection(&other.ranks).next() {
            return Err(format!("reduces rank {rank}'s i[{}] twice; copy where the sum already holds it", self.chunk));
        }
        Rc::make_mut(&mut self.ranks).union_with(&other.ranks);
        let next = Tree::Sum(sums.len() as u32);
        self.tree = *sums.entry((self.tree.min(other.tree), self.tree.max(other.tree))).or_insert(next);
        Ok(self)
    }

    fn describe(&self) -> String {
        let ranks: Vec<_> = self.ranks.ones().map(|rank| rank.to_string()).collect();
        match ranks.len() {
            1 => format!("rank {}'s i[{}]", ranks[0], self.chunk),
            count if count == self.ranks.len() => format!("i[{}] reduced over all ranks", self.chunk),
            count if count > 16 => format!("i[{}] reduced over {count} ranks", self.chunk),
            _ => format!("i[{}] reduced over ranks {}", self.chunk, ranks.join(", ")),
        }
    }
}

struct Memory<'a> {
    contract: &'a Contract,
    in_place: bool,
    /// For each rank, the set of itself alone.
    alone: Vec<Rc<FixedBitSet>>,
    /// Each written cell's value, and the step that wrote it.
    written: FxHashMap<(usize, Operand), (Value, usize)>,
}

impl Memory<'_> {
    fn key(&self, rank: usize, operand: Operand) -> (usize, Operand) {
        (rank, self.contract.cell(rank, operand, self.in_place))
    }

    fn input(&self, rank: usize, chunk: usize) -> Value {
        Value { chunk, ranks: self.alone[rank].clone(), tree: Tree::Input(rank as u32) }
    }

    fn read(&self, rank: usize, operand: Operand) -> Option<Value> {
        let key @ (_, cell) = self.key(rank, operand);
        self.written.get(&key).map(|(value, _)| value.clone()).or_else(|| {
            let (_, first) = self.key(rank, Operand { buffer: Buffer::Input, offset: 0 });
            let chunk = usize::try_from(cell.offset - first.offset).ok()?;
            (cell.buffer == first.buffer && chunk < self.contract.input).then(|| self.input(rank, chunk))
        })
    }
}

pub fn check(
    program: &Program,
    contract: &Contract,
    order: &[Operation],
    in_place: bool,
) -> Result<Findings, CheckError> {
    let ranks = program.gpus.len();
    let alone = (0..ranks).map(|rank| {
        let mut set = FixedBitSet::with_capacity(ranks);
        set.insert(rank);
        Rc::new(set)
    });
    let mut memory = Memory { contract, in_place, alone: alone.collect(), written: FxHashMap::default() };
    let (mut queues, mut sums) = (vec![VecDeque::new(); program.blocks.len()], FxHashMap::default());
    for operation in order {
        let (step, part) = (&program.steps[operation.step as usize], operation.part as usize);
        let (rank, action, destination) = (program.blocks[step.block].rank, step.action, step.destination.plus(part));
        let fail = |cause: String| {
            step.place.error(ErrorKind::Data, format!("{}{} {cause}", mode(in_place), program.label(step)))
        };
        let mut sum: Option<Value> = step.fed_by.and_then(|send| queues[program.steps[send].block].pop_front());
        let terms = [(action.reads, step.source.plus(part)), (action.accumulates, destination)];
        for (_, operand) in terms.into_iter().filter(|term| term.0) {
            let term = memory
                .read(rank, operand)
                .ok_or_else(|| fail(format!("reads {operand} before anything is written there")))?;
            sum = Some(match sum {
                // A custom collective may sum anything.
                Some(sum) if !contract.kind.is_custom() => sum.plus(&term, &mut sums).map_err(fail)?,
                _ => term,
            });
        }
        let Some(sum) = sum else { continue };
        if action.sends {
            queues[step.block].push_back(sum.clone());
        }
        if action.writes {
            if !in_place && destination.buffer == Buffer::Input {
                return Err(fail(format!("overwrites {destination}, the caller's input; use scratch")));
            }
            memory.written.insert(memory.key(rank, destination), (sum, operation.step as usize));
        }
    }
    let root = check_outputs(program, &memory)?;
    let tree = |rank, chunk| memory.read(rank, Operand { buffer: Buffer::Output, offset: chunk }).map(|it| it.tree);
    let agree = |chunk| (1..ranks).all(|rank| tree(rank, chunk) == tree(0, chunk));
    Ok(Findings { root, same_bits: !contract.kind.reduces_and_spreads() || (0..contract.output as i64).all(agree) })
}

fn mode(in_place: bool) -> &'static str {
    if in_place { "in place, " } else { "out of place, " }
}

/// Returns the root, if the collective has one.
fn check_outputs(program: &Program, memory: &Memory) -> Result<Option<u32>, CheckError> {
    let (Contract { kind, input, output, .. }, ranks) = (memory.contract, program.gpus.len());
    let cell = |chunk| Operand { buffer: Buffer::Output, offset: chunk as i64 };
    let mut all = FixedBitSet::with_capacity(ranks);
    all.insert_range(..);
    let all = Rc::new(all);
    let total = |chunk| Value { ranks: all.clone(), ..memory.input(0, chunk) };
    let expected = |root: usize, rank: usize, chunk: usize| match kind {
        Kind::AllGather | Kind::Gather => memory.input(chunk / input, chunk % input),
        Kind::ReduceScatter => total(rank * output + chunk),
        Kind::AllToAll => memory.input(chunk / (input / ranks), rank * (input / ranks) + chunk % (input / ranks)),
        Kind::Broadcast => memory.input(root, chunk),
        Kind::Scatter => memory.input(root, rank * output + chunk),
        _ => total(chunk),
    };
    let is_right = |root, rank, chunk| {
        memory.read(rank, cell(chunk)).is_some_and(|it| it.has_terms_of(&expected(root, rank, chunk)))
    };
    let first_wrong = |root, rank| (0..*output).find(|&chunk| !is_right(root, rank, chunk));
    let (root, receivers) = match kind {
        Kind::Custom => return Ok(None),
        Kind::Reduce | Kind::Gather => {
            // The rank that comes closest; of those that tie, the lowest.
            let filled = |rank| memory.read(rank, cell(0)).map(|value| value.ranks.count_ones(..));
            let root = (0..ranks)
                .rev()
                .max_by_key(|&rank| (first_wrong(rank, rank).unwrap_or(*output), filled(rank)))
                .unwrap_or(0);
            (root, root..root + 1)
        }
        _ => (memory.read(0, cell(0)).and_then(|value| value.ranks.ones().next()).unwrap_or(0), 0..ranks),
    };
    for rank in receivers {
        let Some(chunk) = first_wrong(root, rank) else { continue };
        let writer = memory.written.get(&memory.key(rank, cell(chunk)));
        let place = writer.map_or(program.gpus[rank].place, |&(_, step)| program.steps[step].place);
        let found = memory.read(rank, cell(chunk)).map_or("nothing".into(), |value| value.describe());
        let (mode, wanted) = (mode(memory.in_place), expected(root, rank, chunk).describe());
        return Err(place.error(
            ErrorKind::Data,
            format!("{mode}gpu {rank} ends with {found} in o[{chunk}], where {kind} needs {wanted}"),
        ));
    }
    Ok(kind.has_root().then_some(root as u32))
}
