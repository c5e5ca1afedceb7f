//! Runs the blocks against bounded queues. No operation disables another, so any one order finds a deadlock.

use super::program::{Contract, Program, Step};
use super::{CheckError, ErrorKind};
use crate::support::units::Bytes;

/// Bounds the memory of the checks, which list every operation.
pub const MAX_OPERATIONS: usize = 1 << 24;
const STEPS_SHOWN: usize = 6;

/// A step's work on one of its chunks.
#[derive(Clone, Copy)]
pub struct Operation {
    pub step: u32,
    pub part: u32,
}

#[derive(Clone, Copy)]
struct Progress {
    step: usize,
    part: usize,
    /// The operations in its outgoing queue.
    queued: usize,
}

struct Machine<'a> {
    program: &'a Program,
    depth: usize,
    blocks: Vec<Progress>,
}

impl<'a> Machine<'a> {
    /// Runs as far as it can, with up to `batch` chunks in an operation.
    fn run(program: &'a Program, batch: usize, depth: usize, mut visit: impl FnMut(Operation)) -> Self {
        let blocks = program.blocks.iter().map(|block| Progress { step: block.steps.start, part: 0, queued: 0 });
        let mut machine = Self { program, depth, blocks: blocks.collect() };
        let mut sleepers = vec![Vec::new(); program.blocks.len()];
        let mut ready: Vec<_> = (0..program.blocks.len()).rev().collect();
        while let Some(index) = ready.pop() {
            while let Some(step) = machine.current(index) {
                if let Some((other, _)) = machine.obstacle(step) {
                    sleepers[other].push(index);
                    break;
                }
                if let Some(send) = step.fed_by {
                    machine.blocks[program.steps[send].block].queued -= 1;
                }
                let progress = &mut machine.blocks[index];
                visit(Operation { step: progress.step as u32, part: progress.part as u32 });
                progress.queued += usize::from(step.action.sends);
                progress.part += batch;
                if progress.part >= parts(step) {
                    (progress.step, progress.part) = (progress.step + 1, 0);
                }
                ready.append(&mut sleepers[index]);
            }
        }
        machine
    }

    fn current(&self, block: usize) -> Option<&'a Step> {
        let step = self.blocks[block].step;
        (step < self.program.blocks[block].steps.end).then(|| &self.program.steps[step])
    }

    /// The block that must move before `step` can, and why.
    fn obstacle(&self, step: &Step) -> Option<(usize, &'static str)> {
        let (block, owner) = (&self.program.blocks[step.block], |step: usize| self.program.steps[step].block);
        let awaited = step.waits_for.filter(|&target| self.blocks[owner(target)].step <= target);
        let silent = block.sender.filter(|&sender| step.action.receives && self.blocks[sender].queued == 0);
        let full = block.receiver.filter(|_| step.action.sends && self.blocks[step.block].queued >= self.depth);
        (awaited.map(|target| (owner(target), "waits for its dependency")))
            .or(silent.map(|sender| (sender, "waits for a message")))
            .or(full.map(|receiver| (receiver, "waits for room in its queue")))
    }

    /// The steps that wait for each other in a circle, if some block is unfinished.
    fn cycle(&self) -> Option<Vec<(&'a Step, &'static str)>> {
        let mut block = (0..self.blocks.len()).find(|&block| self.current(block).is_some())?;
        let (mut chain, mut position) = (Vec::new(), vec![None; self.blocks.len()]);
        while let (None, Some(step)) = (position[block], self.current(block)) {
            position[block] = Some(chain.len());
            let (next, why) = self.obstacle(step).expect("it would have run");
            chain.push((step, why));
            block = next;
        }
        Some(chain.split_off(position[block].unwrap_or(0)))
    }
}

/// How many operations of one chunk a step makes.
pub fn parts(step: &Step) -> usize {
    if step.action.is_nop() { 1 } else { step.count }
}

/// Fails if a size that the file serves hangs. Otherwise returns the larger size from which it would.
pub fn check(program: &Program, contract: &Contract) -> Result<Option<Bytes>, CheckError> {
    if program.steps.iter().map(parts).sum::<usize>() > MAX_OPERATIONS {
        let message = format!("the steps move over {MAX_OPERATIONS} chunks, more than tacos checks; use fewer chunks");
        return Err(program.place.error(ErrorKind::Malformed, message));
    }
    // An operation holds as many chunks as fit a tile, so larger sizes need more operations for a step.
    let widest = program.steps.iter().map(parts).max().unwrap_or(1);
    let first_size = |batch: usize| Bytes(program.protocol.tile / (batch as u64 + 1) + 1) * contract.chunks() as u64;
    for batch in (1..=widest).rev() {
        if batch > 1 && first_size(batch - 1) <= *contract.sizes.start() {
            continue;
        }
        let Some(cycle) = Machine::run(program, batch, program.protocol.depth, |_| {}).cycle() else { continue };
        let from = (batch < widest).then(|| first_size(batch));
        return if from > Some(*contract.sizes.end()) { Ok(from) } else { Err(deadlock(program, &cycle, from)) };
    }
    Ok(None)
}

/// Every operation, each after all that happen before it.
pub fn order(program: &Program) -> Result<Vec<Operation>, CheckError> {
    let mut order = Vec::new();
    let cycle = Machine::run(program, 1, usize::MAX, |operation| order.push(operation)).cycle();
    cycle.map_or(Ok(order), |cycle| Err(deadlock(program, &cycle, None)))
}

fn deadlock(program: &Program, cycle: &[(&Step, &str)], from: Option<Bytes>) -> CheckError {
    let describe = |(step, why): &(&Step, &str)| format!("{} (line {}) {why}", program.label(step), step.place.line);
    let mut steps = cycle.iter().take(STEPS_SHOWN).map(describe).collect::<Vec<_>>().join(", ");
    if cycle.len() > STEPS_SHOWN {
        steps += &format!(" and {} more blocks wait", cycle.len() - STEPS_SHOWN);
    }
    let message = match from {
        Some(size) => {
            format!("deadlock from a size of {} bytes: {steps}; reorder the steps, or keep maxBytes below that", size.0)
        }
        None => format!("deadlock at every size: {steps}; reorder the steps, or send and receive in separate blocks"),
    };
    cycle[0].0.place.error(ErrorKind::Deadlock(from), message)
}
