//! Times a checked program in the link model. Links serve messages as they come, and local work is free.

use super::Checked;
use super::program::{Buffer, Program};
use super::routes::{Router, Stop};
use crate::bound::lower_bound;
use crate::collective::{Collective, Job, JobError, Kind, Layout};
use crate::report::Report;
use crate::schedule::{Body, Schedule, Transfers};
use crate::sim::{SimError, Usage};
use crate::topology::{NodeId, Topology};
use crate::units::{Bytes, Picos};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

/// Why a program cannot be timed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimingError {
    #[error("its collective defines no result, so it has no size and no bound")]
    Custom,
    #[error(
        "it has {ranks} ranks, but there are {npus} NPUs to run them; choose {ranks} with --ranks, or another topology"
    )]
    Ranks { ranks: usize, npus: usize },
    #[error("it hangs from a size of {} bytes; give a smaller size", .0.0)]
    Hangs(Bytes),
    #[error("no route leads from NPU {0} to NPU {1}; restore a link between them")]
    NoRoute(NodeId, NodeId),
    #[error(transparent)]
    Job(#[from] JobError),
    #[error(transparent)]
    Sim(#[from] SimError),
}

/// A program's figures on a fabric.
pub struct Timed {
    /// The fabric, the job and the time, with no chunks or transfers.
    pub outline: Schedule,
    pub report: Report,
}

impl Checked {
    /// Runs rank `r` on `npus[r]`, with `size` bytes in the larger buffer.
    pub fn time(&self, topology: &Topology, npus: &[NodeId], size: Bytes) -> Result<Timed, TimingError> {
        if self.kind == Kind::Custom {
            return Err(TimingError::Custom);
        }
        if npus.len() != self.ranks {
            return Err(TimingError::Ranks { ranks: self.ranks, npus: npus.len() });
        }
        let groups = vec![npus.to_vec()];
        let job = Job::new(
            &Collective { groups, root: self.root.unwrap_or(0), ..Collective::new(self.kind, size) },
            topology,
        )?;
        if let Some(from) = self.hangs_from.filter(|&from| size >= from) {
            return Err(TimingError::Hangs(from));
        }
        let (program, chunk) = (&self.program, Bytes(size.0.div_ceil(self.chunks as u64)));
        let mut router = Router::new(topology, chunk);
        let mut routes = Vec::new();
        for block in &program.blocks {
            let sends = program.steps[block.steps.clone()].iter().any(|step| step.action.sends);
            routes.push(match block.send.filter(|_| sends).map(|peer| (npus[block.rank], npus[peer])) {
                Some((from, to)) => router.route(from, to).ok_or(TimingError::NoRoute(from, to))?,
                None => Vec::new(),
            });
        }
        let (time, busy) = Run::new(program, topology, &routes, chunk).finish();
        if time > Picos::LIMIT {
            return Err(SimError::TooLong.into());
        }
        let scratch = program.gpus.iter().map(|gpu| gpu.lengths[Buffer::Scratch as usize]).max().unwrap_or(0);
        let usage = Usage { transfers: self.messages as u64, busy, peak_scratch: chunk * scratch as u64 };
        let (bound, layout) = (lower_bound(topology, &job), Arc::new(Layout { job, chunks: Vec::new() }));
        let outline =
            Schedule { topology: Arc::new(topology.clone()), layout, body: Body::Listed(Transfers::default()), time };
        Ok(Timed { report: Report::new(&outline, bound, usage), outline })
    }
}

/// A message's stripes at one stop: how many are due, and when the latest began and ended to arrive.
#[derive(Clone, Copy)]
struct Gathering {
    due: u32,
    head: Picos,
    tail: Picos,
}

struct Run<'a> {
    program: &'a Program,
    topology: &'a Topology,
    /// By sending block.
    routes: &'a [Vec<Stop>],
    chunk: Bytes,
    /// When the message of a step can leave a stop.
    events: BinaryHeap<Reverse<(Picos, usize, usize)>>,
    /// By sending step.
    in_flight: Vec<Vec<Gathering>>,
    arrived: Vec<bool>,
    /// By block: its next step, and the blocks that wait for it to move.
    next: Vec<usize>,
    sleepers: Vec<Vec<usize>>,
    /// By link.
    free: Vec<Picos>,
    busy: Vec<Picos>,
}

impl<'a> Run<'a> {
    fn new(program: &'a Program, topology: &'a Topology, routes: &'a [Vec<Stop>], chunk: Bytes) -> Self {
        Self {
            program,
            topology,
            routes,
            chunk,
            events: BinaryHeap::new(),
            in_flight: vec![Vec::new(); program.steps.len()],
            arrived: vec![false; program.steps.len()],
            next: program.blocks.iter().map(|block| block.steps.start).collect(),
            sleepers: vec![Vec::new(); program.blocks.len()],
            free: vec![topology.startup(); topology.links().len()],
            busy: vec![Picos::ZERO; topology.links().len()],
        }
    }

    /// The last arrival, and how long each link was held.
    fn finish(mut self) -> (Picos, Vec<Picos>) {
        let mut time = Picos::ZERO;
        self.advance((0..self.program.blocks.len()).collect(), time);
        while let Some(Reverse((now, send, stop))) = self.events.pop() {
            let block = self.program.steps[send].block;
            if stop + 1 < self.routes[block].len() {
                self.forward(send, stop, now);
            } else {
                (self.arrived[send], self.in_flight[send], time) = (true, Vec::new(), now);
                self.advance(self.program.blocks[block].receiver.into_iter().collect(), now);
            }
        }
        (time, self.busy)
    }

    /// Runs these blocks, and those that they release, until each must wait.
    fn advance(&mut self, mut ready: Vec<usize>, now: Picos) {
        let steps = &self.program.steps;
        while let Some(block) = ready.pop() {
            while self.next[block] < self.program.blocks[block].steps.end {
                let step = &steps[self.next[block]];
                if step.fed_by.is_some_and(|send| !self.arrived[send]) {
                    break;
                }
                if let Some(target) = step.waits_for.filter(|&target| self.next[steps[target].block] <= target) {
                    self.sleepers[steps[target].block].push(block);
                    break;
                }
                if step.action.sends {
                    self.events.push(Reverse((now, self.next[block], 0)));
                }
                self.next[block] += 1;
                ready.append(&mut self.sleepers[block]);
            }
        }
    }

    fn forward(&mut self, send: usize, stop: usize, now: Picos) {
        let step = &self.program.steps[send];
        let (route, gatherings) = (&self.routes[step.block], &mut self.in_flight[send]);
        if stop == 0 {
            gatherings.extend(route.iter().map(|stop| Gathering { due: stop.arrivals, head: now, tail: now }));
        }
        for stripe in &route[stop].stripes {
            let (link, lane) = (self.topology.link(stripe.link), stripe.link.index());
            let bytes = ((self.chunk * step.count as u64).0 as f64 * stripe.share).ceil();
            let wire = link.bandwidth.wire_time(Bytes(bytes as u64));
            // A switch cuts through, but cannot finish sending before it has received.
            let start = now.max(self.free[lane]).max(gatherings[stop].tail - wire);
            let hold = self.topology.link_model().hold(link.latency, wire);
            self.free[lane] = start + hold;
            self.busy[lane] += hold;
            let next = &mut gatherings[stripe.to];
            next.head = next.head.max(start + link.latency);
            next.tail = next.tail.max(start + link.latency + wire);
            next.due -= 1;
            if next.due == 0 {
                let leaves = if self.topology.is_npu(route[stripe.to].node) { next.tail } else { next.head };
                self.events.push(Reverse((leaves, send, stripe.to)));
            }
        }
    }
}
