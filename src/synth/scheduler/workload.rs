//! The wire time, in picoseconds, of the tasks that each link has yet to start.

use super::tasks::View;
use crate::model::topology::Topology;
use crate::support::units::Bytes;

/// A channel's constants.
#[derive(Clone, Copy)]
pub struct Pace {
    /// Picoseconds per byte on its slowest link.
    pub per_byte: f64,
    /// The greatest of its links' latencies, and their sum.
    pub latency: f64,
    pub lag: f64,
    /// Its part of all the bytes on the link where that part is least.
    pub share: f64,
}

pub struct Workload<'a> {
    view: &'a View<'a>,
    /// By link: picoseconds per byte, and the work left.
    links: Vec<(f64, f64)>,
    paces: Vec<Pace>,
}

impl<'a> Workload<'a> {
    pub fn new(topology: &Topology, view: &'a View<'a>) -> Self {
        let links = topology.links().iter().map(|link| (link.per_byte(), 0.0)).collect();
        let mut workload = Self { view, links, paces: Vec::new() };
        let mut bytes = vec![Bytes(0); view.links.len()];
        view.all.tasks.iter().for_each(|task| bytes[task.channel as usize] += task.bytes);
        (0..).zip(&bytes).for_each(|(channel, &bytes)| workload.shift(channel, bytes, 1.0));
        let pace = |(links, bytes): (&Vec<_>, &Bytes)| {
            links.iter().fold(Pace { per_byte: 0.0, latency: 0.0, lag: 0.0, share: 1.0 }, |pace, &id| {
                let (latency, (per_byte, work)) = (topology.link(id).latency.0 as f64, workload.links[id.index()]);
                Pace {
                    per_byte: pace.per_byte.max(per_byte),
                    latency: pace.latency.max(latency),
                    lag: pace.lag + latency,
                    share: pace.share.min(per_byte * bytes.0 as f64 / work),
                }
            })
        };
        workload.paces = view.links.iter().zip(&bytes).map(pace).collect();
        workload
    }

    #[inline]
    pub fn pace(&self, channel: u32) -> Pace {
        self.paces[channel as usize]
    }

    /// Adds work to a channel's links, or with a negative sign takes it off.
    #[inline]
    pub fn shift(&mut self, channel: u32, bytes: Bytes, sign: f64) {
        for link in &self.view.links[channel as usize] {
            let (per_byte, left) = &mut self.links[link.index()];
            *left += sign * *per_byte * bytes.0 as f64;
        }
    }

    /// The work left on the channel's busiest link, were it to carry `more`.
    #[inline]
    pub fn left(&self, channel: u32, more: Bytes) -> f64 {
        let links = self.view.links[channel as usize].iter().map(|link| self.links[link.index()]);
        links.map(|(per_byte, left)| left + per_byte * more.0 as f64).fold(0.0, f64::max)
    }
}
