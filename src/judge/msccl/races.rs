//! Finds accesses to a chunk that nothing orders, with vector clocks over program order, waits and messages.
//!
//! Only blocks of one rank share memory. So each rank gets a pass of its own, whose clocks count just its blocks.
//! The pass reads only that rank's operations, and so takes linear time over all ranks. It reads the others' too only
//! if the rank's own waits leave two accesses unordered, as messages may still order them.

use super::program::{Contract, Gpu, Operand, Program};
use super::queues::{Operation, parts};
use super::{CheckError, ErrorKind};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::rc::Rc;

/// For each block of the rank, how many of its operations are known to be over.
type Clock = Rc<Vec<u16>>;

#[derive(Clone, Copy)]
struct Access {
    step: usize,
    id: usize,
    tick: u16,
}

#[derive(Default)]
struct History {
    write: Option<Access>,
    /// Each block's last read since the write.
    reads: Vec<Access>,
}

pub fn check(program: &Program, contract: &Contract, order: &[Operation], in_place: bool) -> Result<(), CheckError> {
    let mut own = vec![Vec::new(); program.gpus.len()];
    for &operation in order {
        own[program.blocks[program.steps[operation.step as usize].block].rank].push(operation);
    }
    let race = program.gpus.par_iter().filter(|gpu| gpu.blocks.len() > 1).find_map_first(|gpu| {
        let pass = |order| pass(program, gpu, order, |operand| contract.cell(gpu.rank, operand, in_place));
        pass(&own[gpu.rank]).or_else(|_| pass(order)).err()
    });
    race.map_or(Ok(()), Err)
}

fn pass(
    program: &Program,
    gpu: &Gpu,
    order: &[Operation],
    cell: impl Fn(Operand) -> Operand,
) -> Result<(), CheckError> {
    let mut waiters: FxHashMap<usize, u32> = FxHashMap::default();
    let begun = order.iter().filter(|operation| operation.part == 0);
    for target in begun.filter_map(|operation| program.steps[operation.step as usize].waits_for) {
        *waiters.entry(target).or_default() += 1;
    }
    let zero = Clock::new(vec![0; gpu.blocks.len()]);
    let mut clocks: FxHashMap<usize, Clock> = FxHashMap::default();
    let mut queues: FxHashMap<usize, VecDeque<Clock>> = FxHashMap::default();
    let mut published: FxHashMap<usize, Clock> = FxHashMap::default();
    let mut histories: FxHashMap<Operand, History> = FxHashMap::default();
    for operation in order {
        let (index, part) = (operation.step as usize, operation.part as usize);
        let step = &program.steps[index];
        let (block, clock) = (&program.blocks[step.block], clocks.entry(step.block).or_insert_with(|| zero.clone()));
        if let Some(target) = step.waits_for.filter(|_| part == 0) {
            join(clock, &published[&target]);
            let left = waiters.entry(target).or_default();
            *left -= 1;
            if *left == 0 {
                published.remove(&target);
            }
        }
        if let Some(sent) = step.fed_by.and_then(|send| queues.get_mut(&program.steps[send].block)?.pop_front()) {
            join(clock, &sent);
        }
        if block.rank == gpu.rank {
            Rc::make_mut(clock)[block.id] += 1;
            let access = Access { step: index, id: block.id, tick: clock[block.id] };
            let sides = [(step.action.reads, step.source, false), (step.action.writes, step.destination, true)];
            for (_, operand, writes) in sides.into_iter().filter(|side| side.0) {
                let history = histories.entry(cell(operand.plus(part))).or_default();
                let mut rivals = history.write.iter().chain(if writes { &history.reads[..] } else { &[] });
                if let Some(rival) = rivals.find(|rival| clock[rival.id] < rival.tick) {
                    let (rival, chunk) = (&program.steps[rival.step], operand.plus(part));
                    let both =
                        format!("{} and {} (line {})", program.label(step), program.label(rival), rival.place.line);
                    let message = format!(
                        "race on {chunk}: nothing orders {both}, and one writes it; add the missing dependency"
                    );
                    return Err(step.place.error(ErrorKind::Race, message));
                }
                history.reads.retain(|read| !writes && read.id != block.id);
                if writes { history.write = Some(access) } else { history.reads.push(access) }
            }
        }
        if step.action.sends {
            queues.entry(step.block).or_default().push_back(clock.clone());
        }
        if part + 1 == parts(step) && waiters.contains_key(&index) {
            published.insert(index, clock.clone());
        }
    }
    Ok(())
}

/// Shares `other` where it can, as most joins only pass a clock on.
fn join(clock: &mut Clock, other: &Clock) {
    let covers = |a: &Clock, b: &Clock| a.iter().zip(b.iter()).all(|(a, b)| a >= b);
    if Rc::ptr_eq(clock, other) || covers(other, clock) {
        *clock = other.clone();
    } else if !covers(clock, other) {
        Rc::make_mut(clock).iter_mut().zip(other.iter()).for_each(|(own, &other)| *own = other.max(*own));
    }
}
