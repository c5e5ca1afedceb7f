//! All flows of one rank in one run, and the order in which they use its ports.
//!
//! A schedule gives a port to one transfer at a time. If TCP shared it out evenly instead, every transfer would end
//! late, and several senders would meet at one receiver. So a flow waits while an earlier one keeps its port busy.
//! If that one is held up further on, the flow sends what an idle path takes, which leaves no port idle where the
//! topology is wrong, and floods no receiver where it is right. It never waits for a flow that lacks data.
//! A send that is ahead of the schedule trickles too, which leaves a shared uplink to the ranks whose turn it is.

use super::flow::Flow;
use super::peer::{Break, Peer};
use crate::model::topology::LinkId;
use crate::runtime::Rank;
use crate::runtime::exchange::Exchange;
use crate::runtime::program::Turn;
use rustc_hash::FxHashMap;
use std::time::Instant;

/// What a turn of all flows came to. A later one outranks an earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// Nothing can move before a socket's next event.
    Blocked,
    /// A flow waits for a port or a path, and no event tells when that is free.
    Queued,
    Moved,
    Done,
}

type Peers = FxHashMap<Rank, Peer>;

fn peer(peers: &mut Peers, rank: Rank) -> &mut Peer {
    peers.get_mut(&rank).expect("it is connected")
}

pub struct Flows<'a> {
    flows: Vec<(Rank, Flow<'a>)>,
    /// By port: the last write in its turn to a slow connection. It may still lie in the socket.
    last_writes: FxHashMap<LinkId, (Rank, Turn)>,
}

impl<'a> Flows<'a> {
    pub fn new(exchange: &Exchange<'a>, stamp: u64) -> Self {
        let flows = exchange.peers().map(|(rank, traffic)| (rank, Flow::new(traffic, exchange, stamp))).collect();
        Self { flows, last_writes: FxHashMap::default() }
    }

    /// The peers that are not done with.
    pub fn ranks(&self) -> Vec<Rank> {
        let mut ranks = Vec::from_iter(self.flows.iter().map(|flow| flow.0));
        ranks.sort_unstable();
        ranks
    }

    /// Gives every flow a turn to write, and then to read. All their peers must be connected.
    pub fn step(&mut self, peers: &mut Peers, exchange: &mut Exchange<'a>) -> Result<Step, (Rank, Break)> {
        let mut step = if exchange.loop_back() { Step::Moved } else { Step::Blocked };
        step = step.max(self.push(peers, exchange)?);
        for (rank, flow) in &mut self.flows {
            if flow.pull(peer(peers, *rank), exchange).map_err(|how| (*rank, how))? {
                step = Step::Moved;
            }
        }
        self.flows.retain(|(_, flow)| !flow.is_done());
        if self.flows.is_empty() {
            exchange.loop_back();
            return Ok(Step::Done);
        }
        Ok(step)
    }

    fn push(&mut self, peers: &mut Peers, exchange: &mut Exchange<'a>) -> Result<Step, (Rank, Break)> {
        self.flows.sort_by_key(|(_, flow)| flow.turn());
        let (mut step, now) = (Step::Blocked, Instant::now());
        self.flows.iter().for_each(|flow| peer(peers, flow.0).adapt(now));
        // How far the schedule has come, as this rank sees it.
        let clock = self.flows.iter().filter_map(|(_, flow)| flow.next_arrival()).min();
        for flows in self.flows.chunk_by_mut(|a, b| a.1.turn().map(|it| it.port) == b.1.turn().map(|it| it.port)) {
            // The first of this port's flows to have more to send.
            let mut ahead = None;
            for &mut (rank, ref mut flow) in flows {
                if !flow.has_ready(&peers[&rank], exchange) {
                    continue;
                }
                let turn = flow.turn();
                let written = turn.and_then(|turn| self.last_writes.get(&turn.port).filter(|last| last.1 < turn));
                let draining = || written.map(|last| last.0).filter(|last| *last != rank && peers[last].has_backlog());
                if peers[&rank].writable
                    && let Some(first) = ahead.or_else(draining)
                    && (peers[&first].fills_port() || peers[&rank].exceeds_trickle())
                {
                    (step, ahead) = (step.max(Step::Queued), Some(first));
                    continue;
                }
                let own = peer(peers, rank);
                let is_early = turn.zip(clock).is_some_and(|(turn, clock)| turn.is_switched && turn.start >= clock);
                if is_early && own.writable && own.exceeds_trickle() {
                    (step, ahead) = (step.max(Step::Queued), ahead.or(Some(rank)));
                    continue;
                }
                if own.writable && flow.push(own, exchange).map_err(|how| (rank, how))? {
                    step = Step::Moved;
                    if ahead.is_none() && own.is_slow() {
                        self.last_writes.extend(turn.map(|turn| (turn.port, (rank, turn))));
                    }
                }
                if turn.is_some() && flow.has_ready(own, exchange) {
                    ahead = ahead.or(Some(rank));
                }
            }
        }
        Ok(step)
    }
}
