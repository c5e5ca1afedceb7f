//! Times a checked program in the link model. Links serve messages as they come, and local work is free.

use super::program::{Buffer, Program};
use super::routes::{Router, Waypoint};
use super::{CheckError, Checked, parse, rules};
use crate::judge::bound::lower_bound;
use crate::judge::report::Report;
use crate::judge::sim::{SimError, Usage};
use crate::model::collective::{Collective, Job, JobError, Layout};
use crate::model::cost::{Arrival, Timer};
use crate::model::schedule::{Body, Schedule, Transfers};
use crate::model::topology::{NodeId, Topology};
use crate::support::units::{Bytes, Picos};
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
    Check(#[from] CheckError),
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

/// When a program's last message arrives, and what it has used.
#[derive(Clone, Debug)]
pub struct Timing {
    pub time: Picos,
    pub usage: Usage,
}

/// As [`Checked::timing`], without the cost of the checks. It is for a search that ranks tacos's own exports.
pub fn time_unchecked(text: &str, topology: &Topology, npus: &[NodeId], size: Bytes) -> Result<Timing, TimingError> {
    let (mut program, _) = parse::parse(text)?;
    rules::connect(&mut program)?;
    time(&program, topology, npus, Bytes(size.0.div_ceil(program.loop_chunks as u64)))
}

impl Checked {
    /// Runs rank `r` on `npus[r]`, with `size` bytes in the larger buffer.
    pub fn time(&self, topology: &Topology, npus: &[NodeId], size: Bytes) -> Result<Timed, TimingError> {
        if self.kind.is_custom() {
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
        let Timing { time, usage } = self.timing(topology, npus, size)?;
        let (bound, layout) = (lower_bound(topology, &job), Arc::new(Layout { job, chunks: Vec::new() }));
        let outline =
            Schedule { topology: Arc::new(topology.clone()), layout, body: Body::Listed(Transfers::default()), time };
        Ok(Timed { report: Report::new(&outline, bound, usage), outline })
    }

    /// As [`Self::time`] without the bound, for `npus` that are known to suit the file and the fabric.
    pub fn timing(&self, topology: &Topology, npus: &[NodeId], size: Bytes) -> Result<Timing, TimingError> {
        match self.hangs_from {
            Some(from) if size >= from => Err(TimingError::Hangs(from)),
            _ => time(&self.program, topology, npus, Bytes(size.0.div_ceil(self.chunks as u64))),
        }
    }
}

fn time(program: &Program, topology: &Topology, npus: &[NodeId], chunk: Bytes) -> Result<Timing, TimingError> {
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
    let transfers = program.steps.iter().filter(|step| step.action.sends).count() as u64;
    Ok(Timing { time, usage: Usage { transfers, busy, peak_scratch: chunk * scratch as u64 } })
}

/// A message's stripes at one waypoint: how many are due, and when the latest began and ended to arrive.
#[derive(Clone, Copy)]
struct Gathering {
    due: u32,
    at: Arrival,
}

struct Run<'a> {
    program: &'a Program,
    topology: &'a Topology,
    /// By sending block.
    routes: &'a [Vec<Waypoint>],
    chunk: Bytes,
    /// When the message of a step can leave a waypoint.
    events: BinaryHeap<Reverse<(Picos, usize, usize)>>,
    /// By sending step.
    in_flight: Vec<Vec<Gathering>>,
    arrived: Vec<bool>,
    /// By block: its next step, and the blocks that wait for it to move.
    next: Vec<usize>,
    sleepers: Vec<Vec<usize>>,
    timer: Timer<'a>,
    /// By link.
    busy: Vec<Picos>,
}

impl<'a> Run<'a> {
    fn new(program: &'a Program, topology: &'a Topology, routes: &'a [Vec<Waypoint>], chunk: Bytes) -> Self {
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
            timer: Timer::new(topology),
            busy: vec![Picos::ZERO; topology.links().len()],
        }
    }

    /// The last arrival, and how long each link was held.
    fn finish(mut self) -> (Picos, Vec<Picos>) {
        let mut time = Picos::ZERO;
        self.advance((0..self.program.blocks.len()).collect(), time);
        while let Some(Reverse((now, send, waypoint))) = self.events.pop() {
            let block = self.program.steps[send].block;
            if waypoint + 1 < self.routes[block].len() {
                self.forward(send, waypoint, now);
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

    fn forward(&mut self, send: usize, waypoint: usize, now: Picos) {
        let step = &self.program.steps[send];
        let (route, gatherings) = (&self.routes[step.block], &mut self.in_flight[send]);
        if waypoint == 0 {
            gatherings
                .extend(route.iter().map(|waypoint| Gathering { due: waypoint.arrivals, at: Arrival::whole(now) }));
        }
        for stripe in &route[waypoint].stripes {
            let bytes = Bytes(((self.chunk * step.count as u64).0 as f64 * stripe.share).ceil() as u64);
            let (_, at) = self.timer.book(stripe.link, bytes, Arrival { head: now, ..gatherings[waypoint].at });
            self.busy[stripe.link.index()] += self.timer.topology.crossing(stripe.link, bytes).hold;
            let next = &mut gatherings[stripe.to];
            next.at = Arrival { head: next.at.head.max(at.head), tail: next.at.tail.max(at.tail) };
            next.due -= 1;
            if next.due == 0 {
                let leaves = if self.topology.is_npu(route[stripe.to].node) { next.at.tail } else { next.at.head };
                self.events.push(Reverse((leaves, send, stripe.to)));
            }
        }
    }
}
