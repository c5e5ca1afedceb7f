//! All flows of one rank in one run, and the order in which they use its ports.
//!
//! A schedule gives a port to one transfer at a time. If TCP shared it out evenly instead, every transfer would end
//! late, and several senders would meet at one receiver. So a flow waits while an earlier one keeps its port busy.
//! It never waits for one that lacks data or is held up further on, so the port does not idle if the topology is wrong.

use super::flow::Flow;
use super::peer::{Break, Peer};
use crate::model::topology::LinkId;
use crate::runtime::Rank;
use crate::runtime::exchange::Exchange;
use rustc_hash::FxHashMap;
use std::time::Instant;

/// What a turn of all flows came to. A later one outranks an earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// Nothing can move before a socket's next event.
    Blocked,
    /// A flow waits for a port, and no event tells when that is free.
    Queued,
    Moved,
    Done,
}

pub struct Flows<'a>(Vec<(Rank, Flow<'a>)>);

impl<'a> Flows<'a> {
    pub fn new(exchange: &Exchange<'a>, stamp: u64) -> Self {
        Self(exchange.peers().map(|(rank, traffic)| (rank, Flow::new(traffic, exchange, stamp))).collect())
    }

    /// The peers that are not done with.
    pub fn ranks(&self) -> Vec<Rank> {
        let mut ranks = Vec::from_iter(self.0.iter().map(|flow| flow.0));
        ranks.sort_unstable();
        ranks
    }

    /// Gives every flow a turn to write, and then to read. All their peers must be connected.
    pub fn step(
        &mut self,
        peers: &mut FxHashMap<Rank, Peer>,
        exchange: &mut Exchange<'a>,
    ) -> Result<Step, (Rank, Break)> {
        let mut step = if exchange.loop_back() { Step::Moved } else { Step::Blocked };
        self.0.sort_by_key(|(_, flow)| flow.turn());
        // The last flow that has more to write, with its port and, once asked, whether it fills that.
        let mut ahead: Option<(LinkId, Rank, Option<bool>)> = None;
        let now = Instant::now();
        for (rank, flow) in &mut self.0 {
            let port = flow.turn().map(|turn| turn.port);
            let peer = peers.get_mut(rank).expect("it is connected");
            peer.adapt(now);
            if !flow.has_ready(peer, exchange) {
                continue;
            }
            if let Some((_, first, is_full)) = ahead.as_mut().filter(|ahead| Some(ahead.0) == port)
                && *is_full.get_or_insert_with(|| peers[first].fills_port())
            {
                step = step.max(Step::Queued);
                continue;
            }
            let peer = peers.get_mut(rank).expect("it is connected");
            if peer.writable && flow.push(peer, exchange).map_err(|how| (*rank, how))? {
                step = Step::Moved;
            }
            if flow.has_ready(peer, exchange) {
                ahead = port.map(|port| (port, *rank, None));
            }
        }
        for (rank, flow) in &mut self.0 {
            let peer = peers.get_mut(rank).expect("it is connected");
            if flow.pull(peer, exchange).map_err(|how| (*rank, how))? {
                step = Step::Moved;
            }
        }
        self.0.retain(|(_, flow)| !flow.is_done());
        if self.0.is_empty() {
            exchange.loop_back();
            return Ok(Step::Done);
        }
        Ok(step)
    }
}
