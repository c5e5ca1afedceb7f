//! How far each link is booked, counted from when messages set out, and the routes that this leaves a port.

use super::fabric::{Fabric, Port};
use crate::model::topology::{LinkId, NodeId};
use crate::support::units::{Bytes, Picos};
use smallvec::SmallVec;

/// Of a server's ports, so many that are free are tried for a route. By hand, likewise.
const ROUTES: u32 = 3;

/// The work of looking at a receiver or a route. Measured.
pub const LOOK_WORK: f64 = 25.0;

/// In picoseconds.
#[derive(Clone, Copy)]
struct LinkState {
    wire: f64,
    overhead: f64,
    /// When it would be through with the messages that have set out for it.
    booked: f64,
}

pub type Route = SmallVec<[LinkId; 6]>;

/// The time that a port may fill with one message, in picoseconds.
#[derive(Clone, Copy)]
pub struct Window {
    pub now: f64,
    /// Of the round, and what is left of it.
    pub length: f64,
    pub left: f64,
    /// A link that is booked until then takes no more.
    pub end: f64,
}

impl Window {
    #[inline]
    fn fits(self, link: &LinkState) -> u32 {
        ((self.left - link.overhead) / link.wire + 0.3).max(1.0) as u32
    }
}

pub struct Bookings<'a> {
    fabric: &'a Fabric<'a>,
    links: Vec<LinkState>,
    /// A receiver may be booked so much of a round ahead.
    queue: f64,
    pub work: f64,
}

impl<'a> Bookings<'a> {
    /// For chunks of so many `bytes`.
    pub fn new(fabric: &'a Fabric<'a>, bytes: Bytes, queue: f64) -> Self {
        let link = |id| LinkState {
            wire: bytes.0 as f64 * fabric.topology.link(LinkId(id)).per_byte(),
            overhead: fabric.topology.overhead(LinkId(id)).0 as f64,
            booked: 0.0,
        };
        Self { fabric, links: (0..fabric.topology.links().len() as u32).map(link).collect(), queue, work: 0.0 }
    }

    /// The chunks that a link carries within the window.
    #[inline]
    pub fn fits(&self, link: LinkId, window: Window) -> u32 {
        window.fits(&self.links[link.index()])
    }

    /// When the first link from `switch` to another is free.
    pub fn first_trunk(&mut self, switch: NodeId) -> f64 {
        let trunks = self.fabric.trunks.get(switch.index());
        self.work += LOOK_WORK / 8.0 * trunks.len() as f64;
        trunks.iter().map(|link| self.links[link.index()].booked).fold(f64::INFINITY, f64::min)
    }

    pub fn book(&mut self, route: &[LinkId], chunks: u32, now: Picos) {
        for link in route {
            let link = &mut self.links[link.index()];
            link.booked = link.booked.max(now.0 as f64) + link.overhead + f64::from(chunks) * link.wire;
        }
    }

    /// The route to the first of `lasts` that is free, or else the least booked; the chunks that a message on it may
    /// have; and its wait at the receiver, in chunks. `retry` is lowered to when one that is too busy will not be.
    pub fn route(
        &mut self,
        port: &Port,
        lasts: &[LinkId],
        window: Window,
        retry: &mut f64,
    ) -> Option<(Route, u32, f64)> {
        let (topology, mut best, mut tried) = (self.fabric.topology, None::<(Route, u32, f64)>, 0);
        if lasts[0] == port.link {
            return Some((Route::from_slice(lasts), window.fits(&self.links[port.link.index()]), 0.0));
        }
        let (before, after) = lasts.split_at(port.nth as usize % lasts.len());
        for &last in after.iter().chain(before) {
            let link = self.links[last.index()];
            self.work += LOOK_WORK / 8.0;
            if link.booked >= window.end {
                *retry = retry.min(link.booked);
                continue;
            } else if tried == ROUTES {
                *retry = retry.min(window.now + window.length / 2.0);
                break;
            }
            let mut route = Route::from_slice(&[port.link]);
            (tried, self.work) = (tried + 1, self.work + LOOK_WORK);
            if let Err(free) = self.cross(
                (topology.link(port.link).to, topology.link(last).from),
                (window.now, window.end),
                &mut route,
            ) {
                *retry = retry.min(free - window.length / 2.0);
                continue;
            }
            route.push(last);
            let size = route.iter().map(|link| window.fits(&self.links[link.index()])).fold(u32::MAX, u32::min);
            // Behind a slower link, a receiver has room for several messages in a round.
            let room = (window.left - link.overhead - f64::from(size) * link.wire).max(0.0);
            let wait = (link.booked - window.now - room).max(0.0);
            if wait > self.queue * window.length {
                *retry = retry.min(link.booked);
            } else if wait == 0.0 {
                return Some((route, size, 0.0));
            } else if best.as_ref().is_none_or(|best| wait / link.wire < best.2) {
                best = Some((route, size, wait / link.wire));
            }
        }
        best
    }

    /// Adds the least booked of the shortest ways between two switches, if that takes a message `by` then. If not, it
    /// returns about when one will.
    fn cross(&mut self, (at, goal): (NodeId, NodeId), (now, by): (f64, f64), route: &mut Route) -> Result<f64, f64> {
        if at == goal {
            return Ok(0.0);
        }
        let (fabric, length, mut best, mut free) = (self.fabric, route.len(), None, f64::INFINITY);
        let mut least = by;
        for &link in fabric.onward(at, goal) {
            let booked = self.links[link.index()].booked;
            self.work += LOOK_WORK / 4.0;
            if booked >= least {
                free = free.min(booked);
                continue;
            }
            self.work += LOOK_WORK;
            route.push(link);
            match self.cross((fabric.topology.link(link).to, goal), (now, least), route) {
                Ok(rest) => (least, best) = (booked.max(rest), Some(Route::from_slice(&route[length..]))),
                Err(later) => free = free.min(later),
            }
            route.truncate(length);
            if least <= now {
                break;
            }
        }
        route.extend(best.ok_or(free)?);
        Ok(least)
    }
}
