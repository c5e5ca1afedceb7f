//! The timing rule. Everything that times a message does it through this file, but for the verifier.
//!
//! ```text
//!   link 1   start ├─ latency ─┼────── wire ──────┤
//!                             head               tail     the first and the last byte reach the switch
//!   link 2                          start ├─ latency ─┼─ wire ─┤
//! ```
//!
//! A switch cuts through: the next hop may start once the first byte is there and it cannot outrun the last.

use super::topology::{Hop, Link, LinkId, LinkModel, Topology};
use crate::support::prefetch::prefetch;
use crate::support::units::{Bytes, Picos};

/// What one message costs on one link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Crossing {
    pub latency: Picos,
    /// The time that its bytes take to be sent.
    pub wire: Picos,
    /// From its start until the link is free again.
    pub hold: Picos,
}

impl Crossing {
    /// From its start until it has fully arrived.
    #[inline]
    pub fn flight(self) -> Picos {
        self.latency + self.wire
    }

    /// When a message that starts at `start` reaches the link's far end.
    #[inline]
    pub fn arrival(self, start: Picos) -> Arrival {
        Arrival { head: start + self.latency, tail: start + self.flight() }
    }
}

/// When the first and the last byte of a message are at a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arrival {
    pub head: Picos,
    pub tail: Picos,
}

impl Arrival {
    /// At an NPU, which sends only what it has whole.
    #[inline]
    pub fn whole(at: Picos) -> Self {
        Self { head: at, tail: at }
    }

    /// The earliest start of the `next` hop.
    #[inline]
    pub fn ready_for(self, next: Crossing) -> Picos {
        self.head.max(self.tail - next.wire)
    }
}

/// The picoseconds that a message takes along an idle route, for estimates that need no rounding.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    latency: f64,
    per_byte: f64,
}

impl Pace {
    #[inline]
    pub fn flight(self, bytes: f64) -> f64 {
        self.latency + self.per_byte * bytes
    }
}

impl Link {
    /// Picoseconds per byte, for estimates that need no rounding.
    #[inline]
    pub(crate) fn per_byte(&self) -> f64 {
        1e12 / self.bandwidth.bytes_per_second()
    }
}

impl Topology {
    /// What a message of `bytes` costs on `link`.
    #[inline]
    pub(crate) fn crossing(&self, link: LinkId, bytes: Bytes) -> Crossing {
        let Link { latency, bandwidth, .. } = *self.link(link);
        let wire = bandwidth.wire_time(bytes);
        Crossing { latency, wire, hold: self.link_model().hold(latency, wire) }
    }

    /// A hop starts late rather than outrun the one before, so each link adds by how much it is slower than that one.
    pub(crate) fn pace(&self, route: &[LinkId]) -> Pace {
        let (mut pace, mut before) = (Pace::default(), 0.0);
        for link in route.iter().map(|&id| self.link(id)) {
            pace.latency += link.latency.0 as f64;
            pace.per_byte += (link.per_byte() - std::mem::replace(&mut before, link.per_byte())).max(0.0);
        }
        pace
    }

    /// For how long each message holds `link` beyond its wire time, which is what merging two messages saves.
    #[inline]
    pub(crate) fn overhead(&self, link: LinkId) -> Picos {
        self.link_model().hold(self.link(link).latency, Picos::ZERO)
    }
}

impl LinkModel {
    /// How long a message with this wire time holds a link with this latency.
    #[inline]
    pub fn hold(self, latency: Picos, wire: Picos) -> Picos {
        match self {
            Self::AlphaBeta => latency + wire,
            Self::Pipelined => wire,
        }
    }
}

/// Books links in the order asked, each hop as early as its link and its data allow.
#[derive(Clone, Debug)]
pub struct Timer<'a> {
    pub topology: &'a Topology,
    free: Vec<Picos>,
}

impl<'a> Timer<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        Self { topology, free: vec![topology.startup(); topology.links().len()] }
    }

    /// Asks for the memory that a booking of `link` will read.
    #[inline]
    pub fn expect(&self, link: LinkId) {
        prefetch(&self.free, link.index());
        prefetch(self.topology.links(), link.index());
    }

    /// When the link's last booking ends.
    #[inline]
    pub fn free_at(&self, link: LinkId) -> Picos {
        self.free[link.index()]
    }

    /// Books `link` for a message that is at its near end by `at`. Returns the hop, and the arrival at the far end.
    #[inline]
    pub fn book(&mut self, link: LinkId, bytes: Bytes, at: Arrival) -> (Hop, Arrival) {
        let (crossing, free) = (self.topology.crossing(link, bytes), &mut self.free[link.index()]);
        let start = at.ready_for(crossing).max(*free);
        *free = start + crossing.hold;
        (Hop { link, start }, crossing.arrival(start))
    }
}
