//! Wire times, remembered per link because a link mostly carries messages of one size.

use crate::topology::{LinkId, Topology};
use crate::units::{Bytes, Picos};

#[derive(Debug)]
pub struct WireTimes<'a> {
    topology: &'a Topology,
    last: Vec<(Bytes, Picos)>,
}

impl<'a> WireTimes<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        Self { topology, last: vec![(Bytes(0), Picos::ZERO); topology.links().len()] }
    }

    #[inline]
    pub fn of(&mut self, link: LinkId, bytes: Bytes) -> Picos {
        let last = &mut self.last[link.index()];
        if last.0 != bytes {
            *last = (bytes, Self::compute(self.topology, link, bytes));
        }
        last.1
    }

    #[inline(never)]
    fn compute(topology: &Topology, link: LinkId, bytes: Bytes) -> Picos {
        topology.link(link).bandwidth.wire_time(bytes)
    }
}
