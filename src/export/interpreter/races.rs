//! Finds accesses to a chunk that nothing orders, with vector clocks over program order, waits and messages.
//!
//! Only blocks of one rank share memory. So each rank gets a pass of its own, whose clocks count just its blocks.

use super::program::{Contract, Gpu, Operand, Program};
use super::queues::{Operation, parts};
use super::{CheckError, Fault};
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
    let mut waiters = vec![0; program.steps.len()];
    program.steps.iter().filter_map(|step| step.waits_for).for_each(|target| waiters[target] += 1);
    let shared = program.gpus.par_iter().filter(|gpu| gpu.blocks.len() > 1);
    let cell = |gpu: &Gpu, operand| contract.cell(gpu.rank, operand, in_place);
    let race =
        shared.find_map_first(|gpu| pass(program, gpu, order, waiters.clone(), |operand| cell(gpu, operand)).err());
    race.map_or(Ok(()), Err)
}

fn pass(
    program: &Program,
    gpu: &Gpu,
    order: &[Operation],
    mut waiters: Vec<u32>,
    cell: impl Fn(Operand) -> Operand,
) -> Result<(), CheckError> {
    let mut clocks = vec![Clock::new(vec![0; gpu.blocks.len()]); program.blocks.len()];
    let mut queues = vec![VecDeque::new(); program.blocks.len()];
    let mut published: FxHashMap<usize, Clock> = FxHashMap::default();
    let mut histories: FxHashMap<Operand, History> = FxHashMap::default();
    for operation in order {
        let (index, part) = (operation.step as usize, operation.part as usize);
        let step = &program.steps[index];
        let (block, clock) = (&program.blocks[step.block], &mut clocks[step.block]);
        if let Some(target) = step.waits_for.filter(|_| part == 0) {
            join(clock, &published[&target]);
            waiters[target] -= 1;
            if waiters[target] == 0 {
                published.remove(&target);
            }
        }
        if let Some(send) = step.fed_by {
            join(clock, &queues[program.steps[send].block].pop_front().expect("the send came first"));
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
                    return Err(step.place.error(Fault::Race, message));
                }
                history.reads.retain(|read| !writes && read.id != block.id);
                if writes { history.write = Some(access) } else { history.reads.push(access) }
            }
        }
        if step.action.sends {
            queues[step.block].push_back(clock.clone());
        }
        if waiters[index] > 0 && part + 1 == parts(step) {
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
