//! Whether routes are whole, hops are in time, and links carry one message at once.
//!
//! The timing rule is written out again here, so that a mistake in the shared one cannot pass its own check.

use super::Violation;
use crate::model::schedule::Hop;
use crate::model::topology::{LinkId, LinkModel, Symmetry, Topology};
use crate::support::prefetch::prefetch;
use crate::support::radix_queue::RadixQueue;
use crate::support::units::{Bytes, Picos};

#[derive(Clone, Copy, Default)]
struct Hold {
    transfer: usize,
    until: Picos,
}

pub struct Links<'a> {
    topology: &'a Topology,
    /// With one, all the twins of a link are held whenever it is.
    symmetry: Option<&'a Symmetry>,
    holds: Vec<Hold>,
    /// Hops past a switch start later than their transfer, so they wait here for their turn.
    later: RadixQueue<(LinkId, Hold)>,
    due: Vec<(LinkId, Hold)>,
}

impl<'a> Links<'a> {
    pub fn new(topology: &'a Topology, symmetry: Option<&'a Symmetry>) -> Self {
        let holds = vec![Hold::default(); topology.links().len()];
        Self { topology, symmetry, holds, later: RadixQueue::default(), due: Vec::new() }
    }

    /// Asks for the memory that a transfer will need.
    #[inline]
    pub fn expect(&self, hops: &[Hop]) {
        for hop in hops {
            prefetch(self.topology.links(), hop.link.index());
            prefetch(&self.holds, hop.link.index());
        }
    }

    /// Checks a transfer that starts now, and returns its arrival.
    #[inline]
    pub fn carry(&mut self, transfer: usize, hops: &[Hop], bytes: Bytes) -> Result<Picos, Violation> {
        let topology = self.topology;
        let sender = topology.link(hops[0].link).from;
        // When the first and the last byte are at `at`.
        let (mut at, mut head, mut tail) = (sender, topology.startup(), topology.startup());
        for (position, hop) in hops.iter().enumerate() {
            let link = topology.link(hop.link);
            if link.from != at {
                return Err(Violation::BrokenRoute { transfer, hop: position });
            }
            if position > 0 && topology.is_npu(at) {
                return Err(Violation::ThroughNpu { transfer, npu: at });
            }
            let wire = link.bandwidth.wire_time(bytes);
            let earliest = head.max(tail - wire);
            if hop.start < earliest {
                return Err(Violation::EarlyHop { transfer, hop: position, at: hop.start, earliest });
            }
            (at, head) = (link.to, hop.start + link.latency);
            tail = head + wire;
            let until = match topology.link_model() {
                LinkModel::AlphaBeta => tail,
                LinkModel::Pipelined => hop.start + wire,
            };
            if position == 0 {
                self.take(hop.link, hop.start, Hold { transfer, until })?;
            } else {
                self.later.push(hop.start, (hop.link, Hold { transfer, until }));
            }
        }
        for end in [sender, at] {
            if !topology.holds(end) {
                return Err(Violation::SwitchAtEnd { transfer, switch: topology.label(end) });
            }
            if topology.is_failed(end) {
                return Err(Violation::FailedNpu { transfer, npu: end });
            }
        }
        Ok(tail)
    }

    /// Gives the hops that start by `now` their links.
    pub fn advance(&mut self, now: Picos) -> Result<(), Violation> {
        let mut due = std::mem::take(&mut self.due);
        while let Some(at) = self.later.pop(now, &mut due) {
            due.iter().try_for_each(|&(link, hold)| self.take(link, at, hold))?;
        }
        self.due = due;
        Ok(())
    }

    #[inline]
    fn take(&mut self, link: LinkId, at: Picos, hold: Hold) -> Result<(), Violation> {
        let class = self.symmetry.map_or(link, |symmetry| symmetry.class(link));
        let before = std::mem::replace(&mut self.holds[class.index()], hold);
        if at >= before.until {
            return Ok(());
        }
        let ends = self.topology.host_names().link_label(link);
        Err(Violation::Overlap { first: before.transfer, second: hold.transfer, link, ends, at, until: before.until })
    }
}
