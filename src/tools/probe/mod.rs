//! Measures the links between the ranks of a communicator, and makes a topology of them.
//!
//! Ranks with one address are a host, and the first stands for it. `speeds` reads every pair of hosts, and `mesh` finds
//! hosts that forward. Failing that, `racks` groups them, and `wiring` runs several flows at once to see which share a
//! link. All ranks learn every reading, so they take the same steps and reach the same topology.

#[cfg(any(feature = "python", test))]
mod alike;
mod fabric;
mod flow;
mod mesh;
mod meter;
mod noise;
mod racks;
mod sharing;
mod speeds;
#[cfg(feature = "python")]
mod start;
#[cfg(test)]
mod tests;
mod throughput;
mod wiring;

#[cfg(feature = "python")]
pub use {alike::alike, start::topology_file};

use crate::model::topology::Topology;
use crate::runtime::{Communicator, Rank, RunError};
use itertools::Itertools;
use meter::{Meter, Stop};
use speeds::{Pair, Speeds};
use std::collections::BTreeMap;
use std::time::Duration;
use wiring::Wiring;

/// A report reads alone so many of the pairs that the wiring does not explain.
const UNEXPLAINED: usize = 32;

/// What one rank gets when it sends to another and nothing else moves.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Path {
    pub bytes_per_second: f64,
    /// Half a round trip.
    pub seconds: f64,
}

/// The same on every rank.
pub struct Survey {
    /// By sender and receiver.
    pub paths: Vec<Vec<Path>>,
    pub topology: Topology,
}

/// All ranks call it together. Each flow lasts about `duration`.
pub fn survey(communicator: &mut Communicator, duration: Duration, progress: &dyn Fn(f64)) -> Result<Survey, RunError> {
    communicator.agree(&format!("a probe of {duration:?}"))?;
    let hosts = hosts(communicator)?;
    measure(Meter::new(communicator, duration, Duration::MAX), &hosts, UNEXPLAINED, progress).map_err(|stop| match stop
    {
        Stop::Fault(fault) => fault,
        Stop::OutOfTime => unreachable!("it has no time limit"),
    })
}

/// The ranks of each, in the order of their first ones.
fn hosts(communicator: &mut Communicator) -> Result<Vec<Vec<Rank>>, RunError> {
    let by_address = communicator.addresses()?.into_iter().zip((0..).map(Rank)).into_group_map();
    Ok(by_address.into_values().sorted().collect())
}

fn measure(mut meter: Meter<'_>, hosts: &[Vec<Rank>], rereads: usize, progress: &dyn Fn(f64)) -> Result<Survey, Stop> {
    let local = within_hosts(&mut meter, hosts)?;
    let ranks = |pairs: &[Pair]| Vec::from_iter(pairs.iter().map(|&(a, b)| (hosts[a][0], hosts[b][0])));
    let (rounds, mut latencies) = (speeds::rounds(hosts.len()), Vec::new());
    for round in &rounds {
        latencies.extend(meter.latencies(&ranks(round))?);
    }
    let by_pair = |values: Vec<f64>| {
        BTreeMap::from_iter(rounds.iter().flatten().zip(values).flat_map(|(&(a, b), it)| [((a, b), it), ((b, a), it)]))
    };
    let (evened, latencies) = (by_pair(noise::even_latencies(&latencies)), by_pair(latencies));
    let unrouted = meter.neighbours()?;
    let is_neighbour = |&(a, b): &Pair| unrouted[hosts[b][0].index()].contains(&hosts[a][0]);
    let neighbours = Vec::from_iter((0..hosts.len()).tuple_combinations().filter(is_neighbour));
    let mut gauge = |flows: &[Pair]| meter.throughputs(&ranks(flows));
    let mut speeds = Speeds::measure(hosts.len(), &mut gauge, progress)?;
    let wiring = explain(&mut speeds, &neighbours, &|pair| evened[&pair])?;

    let size = hosts.iter().map(Vec::len).sum();
    let mut paths = vec![vec![local; size]; size];
    for ((a, b), bytes_per_second) in between_hosts(&mut speeds, &wiring, rereads)? {
        for (from, to) in hosts[a].iter().cartesian_product(&hosts[b]) {
            paths[from.index()][to.index()] = Path { bytes_per_second, seconds: latencies[&(a, b)] };
        }
    }
    Ok(Survey { paths, topology: fabric::build(hosts, &wiring, local) })
}

/// The median of the hosts that have several ranks. What sets them apart is the load on their cores.
fn within_hosts(meter: &mut Meter<'_>, hosts: &[Vec<Rank>]) -> Result<Path, Stop> {
    let pairs = Vec::from_iter(hosts.iter().filter_map(|ranks| ranks.iter().copied().next_tuple()));
    if pairs.is_empty() {
        return Ok(Path::default());
    }
    let median = |values: Vec<f64>| values.into_iter().sorted_by(f64::total_cmp).nth(pairs.len() / 2).unwrap_or(0.0);
    let (seconds, mut bytes_per_second) = (median(meter.latencies(&pairs)?), 1.0);
    for _ in 0..2 {
        bytes_per_second =
            median(meter.throughputs(&pairs)?.iter().map(|it| it.best()).collect()).max(bytes_per_second);
    }
    Ok(Path { bytes_per_second, seconds })
}

/// `neighbours` have no router between them.
fn explain(speeds: &mut Speeds<'_>, neighbours: &[Pair], latency: &dyn Fn(Pair) -> f64) -> Result<Wiring, Stop> {
    mesh::find(speeds, neighbours, latency)?.map_or_else(|| wiring::infer(speeds, latency), Ok)
}

/// Each pair's own speed, or the wiring's if other flows may have slowed it. The slowest such pairs are read again first.
fn between_hosts(speeds: &mut Speeds<'_>, wiring: &Wiring, rereads: usize) -> Result<BTreeMap<Pair, f64>, Stop> {
    let predictions = wiring.predictions(speeds);
    predictions.iter().take(rereads).try_for_each(|&(pair, speed)| speeds.confirm_against(pair, speed))?;
    let own = |(pair, speed)| (pair, if speeds.is_doubtful(pair, speed) { speed } else { speeds.measured(pair) });
    Ok(predictions.into_iter().map(own).collect())
}
