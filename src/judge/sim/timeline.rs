//! Takes the hops in the written order and gives each its earliest start on its link.

use crate::model::collective::Layout;
use crate::model::cost::Arrival;
use crate::model::schedule::{Fold, Transfers};
use crate::model::topology::{LinkId, Topology};
use crate::support::units::{Bytes, Picos};

/// An overwrite stays this far behind what it must follow, if it was written so, which lets readers
/// that allow a picosecond or two for rounding see the same order.
pub const GUARD: Picos = Picos(4);

/// A schedule as it was written.
#[derive(Clone, Copy)]
pub struct Written<'a> {
    pub topology: &'a Topology,
    pub layout: &'a Layout,
    pub transfers: &'a Transfers,
    pub fold: Option<&'a Fold>,
}

/// What the data asks of the transfers. A method that returns `None` ends the pass.
pub trait Waits {
    /// When the sender holds what the transfer sends.
    fn data_ready(&mut self, transfer: usize) -> Option<Picos>;

    /// The earliest arrival that disturbs no read or write that was written to come first. `starts` is by hop.
    fn overwrite_from(&self, _transfer: usize, _starts: &[Picos]) -> Picos {
        Picos::ZERO
    }

    fn started(&mut self, _transfer: usize, _at: Picos) {}

    fn arrived(&mut self, transfer: usize, at: Picos) -> Option<()>;
}

pub struct Timeline<'a> {
    written: Written<'a>,
    topology: &'a Topology,
    links: &'a [LinkId],
    /// Every (transfer, hop) by written start, so that a hop's link and data predecessors come before it.
    /// Empty if that is the order of the list, and each transfer has one hop.
    order: Vec<(u32, u32)>,
    /// Each hop's simulated start.
    pub starts: Vec<Picos>,
}

impl<'a> Timeline<'a> {
    /// The most memory that [`Self::new`] takes.
    pub fn memory(list: &Transfers) -> Bytes {
        Bytes(if is_in_order(list) { 8 } else { 16 }) * list.hops().len() as u64
    }

    /// `links` gives each written link's twin in `topology`.
    pub fn new(written: Written<'a>, topology: &'a Topology, links: &'a [LinkId]) -> Self {
        let (list, mut order) = (written.transfers, Vec::new());
        if !is_in_order(list) {
            order.reserve_exact(list.hops().len());
            for transfer in 0..list.len() {
                order.extend(list.hop_range(transfer).map(|hop| (transfer as u32, hop as u32)));
            }
            order.sort_by_key(|&(_, hop)| list.hops()[hop as usize].start);
        }
        Self { written, topology, links, order, starts: vec![Picos::ZERO; list.hops().len()] }
    }

    /// Times every hop once, and returns the last arrival.
    pub fn pass(&mut self, waits: &mut impl Waits) -> Option<Picos> {
        let (topology, Written { layout, transfers: list, fold, .. }) = (self.topology, self.written);
        let link_of = |hop: usize| self.links[list.hops()[hop].link.index()];
        let mut last_arrival = Picos::ZERO;
        let mut free = vec![topology.startup(); topology.links().len()];
        for turn in 0..self.starts.len() {
            let (transfer, hop) = self.order.get(turn).map_or((turn, turn), |&(at, hop)| (at as usize, hop as usize));
            let (route, bytes, id) = (list.hop_range(transfer), layout.bytes(list.get(transfer).chunks), link_of(hop));
            let crossing = topology.crossing(id, bytes);
            let at = match hop == route.start {
                true => Arrival::whole(waits.data_ready(transfer)?),
                false => topology.crossing(link_of(hop - 1), bytes).arrival(self.starts[hop - 1]),
            };
            let class = fold.map_or(id, |fold| fold.symmetry.class(id));
            let mut start = at.ready_for(crossing).max(free[class.index()]);
            if hop + 1 == route.end {
                start = start.max(waits.overwrite_from(transfer, &self.starts) - crossing.flight());
                waits.arrived(transfer, start + crossing.flight())?;
                last_arrival = last_arrival.max(start + crossing.flight());
            }
            if hop == route.start {
                waits.started(transfer, start);
            }
            self.starts[hop] = start;
            free[class.index()] = start + crossing.hold;
        }
        Some(last_arrival)
    }
}

fn is_in_order(list: &Transfers) -> bool {
    list.hops().len() == list.len() && list.hops().is_sorted_by_key(|hop| hop.start)
}
