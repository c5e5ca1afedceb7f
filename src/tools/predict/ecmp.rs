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
}

/// That of the median hash and that of the 95th percentile, when `layouts` run at once.
pub fn busiest(fabric: &Fabric<'_>, layouts: &[&Layout], seed: u64, sample: &Sample) -> [Cable; 2] {
    let network = &fabric.network;
    let (flows, crowds) = connections(fabric, layouts);
    let work = flows.len() + crowds.iter().map(|crowd| network.edges[crowd.0].cables as usize).sum::<usize>();
    if work == 0 {
        return Default::default();
    }
    let hash = |number: usize| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed ^ (number as u64).rotate_right(16));
        let (mut cables, mut worst) = (FxHashMap::<_, (f64, u32)>::default(), Cable::default());
        let mut note = |edge: usize, bytes: f64, connections| {
            let seconds = bytes * f64::from(network.edges[edge].cables) / network.edges[edge].bytes_per_second as f64;
            if seconds > worst.seconds {
                worst = Cable { seconds, edge, connections };
            }
        };
        for flow in &flows {
            network.draw(flow.from, flow.to, &mut random, |edge, cable| {
                let (bytes, connections) = cables.entry((edge as u32, cable)).or_default();
                (*bytes, *connections) = (*bytes + flow.bytes, *connections + 1);
                note(edge, *bytes, *connections);
            });
        }
        for &(edge, counts, bytes) in &crowds {
            let most = (0..network.edges[edge].cables).map(|_| counts.sample(&mut random)).fold(0.0, f64::max);
            note(edge, most * bytes, most as u32);
        }
        worst
    };
    let hashes = (sample.connections / work).clamp(*sample.hashes.start(), *sample.hashes.end());
    fabric.meter.add(Work::DRAW * work * hashes);
    let mut all: Vec<_> =
        (0..hashes).into_par_iter().with_min_len(THREAD_CONNECTIONS.div_ceil(work)).map(hash).collect();
    all.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    [0.5, 0.95].map(|share| all[(share * all.len() as f64).ceil() as usize - 1])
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
