//! Latency with bandwidth, where data is only copied: an NPU has little to send at first, and each message costs α.
//!
//! At time t an NPU holds at most its own bytes, plus its ingress times t less a latency. All the messages that have
//! started on one of its links by then carry no more than that. So a link's last message starts no sooner than its
//! sender holds all S bytes that the link brings. Making it as long as that allows leaves least for the messages before
//! it, of which the same holds. This tells how much each link into a rank can bring by a given time.
//!
//! The mirror image holds for data that is only reduced.

use super::demand::Demand;
use super::prices::MARGIN;
use super::{Bound, highest, words};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::units::Picos;

/// Past so many messages a link is taken to bring what it is asked for, which only weakens the bound.
const MOST_MESSAGES: usize = 64;

/// The steps of a bisection.
const HALVINGS: usize = 30;

/// A link into the rank. Times are in picoseconds.
#[derive(Clone, Copy, PartialEq)]
struct Feed {
    per_byte: f64,
    latency: f64,
    overhead: f64,
    /// The sender's own bytes, when the first of others can come, and how long each takes.
    own: f64,
    first: f64,
    per_byte_in: f64,
}

pub fn bound(topology: &Topology, demands: &[Demand<'_>]) -> Option<Bound> {
    highest([true, false].map(|inward| of_busiest(topology, demands, inward)))
}

fn of_busiest(topology: &Topology, demands: &[Demand<'_>], inward: bool) -> Option<Bound> {
    let (mut own, mut needed) = (vec![0.0; topology.nodes()], vec![0.0; topology.nodes()]);
    for demand in demands {
        let ((takers, givers), bytes) = (demand.ends(inward), demand.bytes.0 as f64);
        if !givers.is_separate() || takers.distinct {
            return None;
        }
        givers.npus.iter().for_each(|npu| own[npu.index()] += bytes);
        takers.npus.iter().for_each(|npu| needed[npu.index()] += bytes * givers.npus.len() as f64);
    }
    let links = |npu| if inward { topology.incoming(npu) } else { topology.outgoing(npu) };
    let speed = |npu| links(npu).iter().map(|&id| 1.0 / topology.link(id).per_byte()).sum::<f64>();
    let lacking = |npu: NodeId| (needed[npu.index()] - own[npu.index()]).max(0.0);
    let npu = topology
        .healthy_npus()
        .filter(|&npu| speed(npu) > 0.0)
        .max_by_key(|&npu| (lacking(npu) / speed(npu)).to_bits())?;
    let feed = |&id: &LinkId| {
        let link = topology.link(id);
        let sender = if inward { link.from } else { link.to };
        Feed {
            per_byte: link.per_byte(),
            latency: link.latency.0 as f64,
            overhead: topology.overhead(id).0 as f64,
            // Through a switch, any NPU may send.
            own: if topology.is_npu(sender) { own[sender.index()] } else { f64::INFINITY },
            first: links(sender).iter().map(|&id| topology.link(id).latency.0 as f64).fold(f64::MAX, f64::min),
            per_byte_in: 1.0 / speed(sender),
        }
    };
    let feeds: Vec<_> = links(npu).iter().map(feed).collect();
    if lacking(npu) == 0.0 || feeds.iter().all(|feed| feed.own >= lacking(npu) || feed.overhead == 0.0) {
        return None;
    }
    let alike = || feeds.chunk_by(|a, b| a == b);
    let is_too_short = |time| alike().map(|all| all.len() as f64 * all[0].most_by(time)).sum::<f64>() < lacking(npu);
    let latency = feeds.iter().map(|feed| feed.latency).fold(0.0, f64::max);
    let [time, _] = bisect(lacking(npu) / speed(npu) + MOST_MESSAGES as f64 * latency, is_too_short);
    let text =
        format!("{}, plus the latencies of short first messages", words::ports(topology, npu, inward, links(npu)));
    Some(Bound::new(Picos((time * MARGIN) as u64), text, links(npu).to_vec()))
}

impl Feed {
    /// It brings no more bytes by `time`.
    fn most_by(&self, time: f64) -> f64 {
        bisect((time - self.latency).max(0.0) / self.per_byte, |bytes| self.can_bring(bytes, time))[1]
    }

    fn can_bring(&self, mut bytes: f64, time: f64) -> bool {
        // When the last byte must have left.
        let mut end = time - self.latency;
        for _ in 0..MOST_MESSAGES {
            let start = if bytes <= self.own { 0.0 } else { self.first + (bytes - self.own) * self.per_byte_in };
            let longest = (end - start) / self.per_byte;
            if longest >= bytes || longest <= 0.0 {
                return longest >= bytes;
            }
            (bytes, end) = (bytes - longest, start - self.overhead);
        }
        true
    }
}

/// Two values up to `most` that lie close together. The first is 0 or `holds`, and the second is `most` or does not.
fn bisect(most: f64, holds: impl Fn(f64) -> bool) -> [f64; 2] {
    let mut ends = [0.0, most];
    for _ in 0..HALVINGS {
        let middle = f64::midpoint(ends[0], ends[1]);
        ends[usize::from(!holds(middle))] = middle;
    }
    ends
}
