//! Hashed routing: each connection takes one cable at each switch, so some cables get more than their share.

use super::layout::{Block, Flow, Layout};
use super::links::{Fabric, Split};
use super::work::Work;
use itertools::{Itertools, iproduct};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::{Distribution, Poisson};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;

/// The hashes that are tried: as many as route so many connections in all, within limits.
pub struct Sample {
    connections: usize,
    hashes: RangeInclusive<usize>,
}

pub const FULL: Sample = Sample { connections: 1_000_000, hashes: 41..=1001 };
pub const BRIEF: Sample = Sample { connections: 30_000, hashes: 5..=1001 };
pub const SKETCH: Sample = Sample { connections: 4_000, hashes: 3..=41 };

/// Fewer connections than this are not worth another thread.
const THREAD_CONNECTIONS: usize = 20_000;

/// The busiest cable under one hash.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cable {
    /// For a size of one byte.
    pub seconds: f64,
    /// In [`Fabric::network`].
    pub edge: usize,
    pub connections: u32,
    /// The seed of the hash.
    pub hash: u64,
}

/// That of the median hash and that of the 95th percentile, when `layouts` run at once. `None` if nothing is hashed.
pub fn busiest(fabric: &Fabric<'_>, layouts: &[&Layout], seed: u64, sample: &Sample) -> Option<[Cable; 2]> {
    let (network, all) = (&fabric.network, connections(fabric, layouts));
    let work = all.0.len() + all.1.iter().map(|crowd| network.edges[crowd.0].cables as usize).sum::<usize>();
    if work == 0 {
        return None;
    }
    let hash = |number: usize| {
        let mut worst = Cable { hash: seed ^ (number as u64).rotate_right(16), ..Cable::default() };
        draw(fabric, &all, worst.hash, |(edge, _), seconds, connections| {
            if seconds > worst.seconds {
                worst = Cable { seconds, edge, connections, ..worst };
            }
        });
        worst
    };
    let hashes = (sample.connections / work).clamp(*sample.hashes.start(), *sample.hashes.end());
    fabric.meter.add(Work::DRAW * work * hashes);
    let mut all: Vec<_> =
        (0..hashes).into_par_iter().with_min_len(THREAD_CONNECTIONS.div_ceil(work)).map(hash).collect();
    all.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Some([0.5, 0.95].map(|share| all[(share * all.len() as f64).ceil() as usize - 1]))
}

/// The seconds of each cable of the network under one hash, for a size of one byte.
pub fn cables(fabric: &Fabric<'_>, layouts: &[&Layout], hash: u64) -> Vec<f64> {
    let (all, mut count) = (connections(fabric, layouts), 0);
    let next = |cables: u32| {
        count += cables as usize;
        count - cables as usize
    };
    let firsts = fabric.network.edges.iter().map(|edge| edge.cables).map(next).collect_vec();
    let mut cables = vec![0.0; count];
    fabric.meter.add(Work::DRAW * all.0.len());
    draw(fabric, &all, hash, |(edge, cable), seconds, _| cables[firsts[edge] + cable as usize] = seconds);
    cables
}

/// Each time that a cable gains connections, `note` gets its edge and number, its seconds and its connections so far.
fn draw(
    fabric: &Fabric<'_>,
    (flows, crowds): &(Vec<Flow>, Vec<Crowd>),
    hash: u64,
    mut note: impl FnMut((usize, u32), f64, u32),
) {
    let (network, mut random) = (&fabric.network, Xoshiro256PlusPlus::seed_from_u64(hash));
    let seconds = |edge: usize, bytes: f64| {
        bytes * f64::from(network.edges[edge].cables) / network.edges[edge].bytes_per_second as f64
    };
    let mut cables = FxHashMap::<_, (f64, u32)>::default();
    for flow in flows {
        network.draw(flow.from, flow.to, &mut random, |edge, cable| {
            let (bytes, connections) = cables.entry((edge as u32, cable)).or_default();
            (*bytes, *connections) = (*bytes + flow.bytes, *connections + 1);
            note((edge, cable), seconds(edge, *bytes), *connections);
        });
    }
    for &(edge, counts, bytes) in crowds {
        for cable in 0..network.edges[edge].cables {
            let count = counts.sample(&mut random);
            note((edge, cable), seconds(edge, count * bytes), count as u32);
        }
    }
}

/// An edge, the count of connections on one of its cables, and the bytes of each.
type Crowd = (usize, Poisson<f64>, f64);

/// The connections one by one, or if they are too many by edge.
fn connections(fabric: &Fabric<'_>, layouts: &[&Layout]) -> (Vec<Flow>, Vec<Crowd>) {
    let blocks = || layouts.iter().flat_map(|layout| &layout.blocks);
    let counts = || blocks().map(|block| block.senders.len() * block.receivers.len() * block.connections as usize);
    if counts().sum::<usize>() <= Block::MOST_LISTED {
        let listed = blocks().flat_map(|block| {
            let pairs = iproduct!(&block.senders, &block.receivers, 0..block.connections);
            let pairs = pairs.filter(|(from, to, _)| from.0 != to.0 && from.1 != to.1);
            pairs.map(|(from, to, _)| Flow { from: from.1, to: to.1, bytes: block.bytes_each, hop: 0 })
        });
        return (layouts.iter().flat_map(|layout| layout.flows.iter().copied()).chain(listed).collect(), Vec::new());
    }
    let bytes = blocks().zip(counts()).map(|(block, count)| block.bytes_each * count as f64).sum::<f64>();
    let each = bytes / counts().sum::<usize>() as f64;
    let loads = layouts.iter().map(|layout| layout.route(fabric, Split::ByCable));
    let loads = loads.reduce(|sum, more| sum.iter().zip(more).map(|(a, b)| a + b).collect_vec()).unwrap_or_default();
    let crowds = loads.iter().zip(&fabric.network.edges).enumerate().filter_map(|(index, (bytes, edge))| {
        Some((index, Poisson::new(bytes / each / f64::from(edge.cables)).ok()?, each))
    });
    (Vec::new(), crowds.collect())
}
