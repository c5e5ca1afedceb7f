//! How far apart the ranks are: the time of a typical message along the fastest path.

use crate::model::topology::{NodeId, Topology};
use crate::support::units::Bytes;
use petgraph::algo::dijkstra;
use petgraph::graph::{DiGraph, NodeIndex};
use rayon::prelude::*;
use std::collections::BTreeMap;

/// The table takes 64 MiB at this many ranks.
const MOST_RANKS: usize = 4096;

/// The most links to visit over all the searches.
const MOST_VISITS: usize = 1 << 28;

/// Stands for no path. It is far above any real distance, and its square is still finite.
const APART: f32 = 1e30;

/// How many of each rank's nearest ranks are listed.
const NEAREST: usize = 12;

pub struct Distances {
    /// In picoseconds, as the mean of the two directions.
    rows: Vec<Vec<f32>>,
    /// By rank: a few other ranks, nearest first.
    pub nearest: Vec<Vec<usize>>,
}

impl Distances {
    /// `None` if the job is too large for a table.
    pub fn new(topology: &Topology, npus: &[NodeId], relay: bool, message: Bytes) -> Option<Self> {
        if npus.len() > MOST_RANKS || npus.len() * topology.working_links().len() > MOST_VISITS {
            return None;
        }
        let graph = graph(topology, npus, relay, message);
        let row = |from: &NodeId| {
            let times = dijkstra(&graph, from.0.into(), None, |edge| *edge.weight());
            npus.iter().map(|to| times.get(&NodeIndex::from(to.0)).map_or(APART, |&time| time as f32)).collect()
        };
        let mut rows: Vec<Vec<f32>> = npus.par_iter().map(row).collect();
        for (a, b) in (0..npus.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let mean = rows[a][b].midpoint(rows[b][a]);
            (rows[a][b], rows[b][a]) = (mean, mean);
        }
        let nearest = |(rank, row): (usize, &Vec<f32>)| {
            let mut others: Vec<_> = (0..row.len()).filter(|&other| other != rank).collect();
            others.sort_by(|&a, &b| row[a].total_cmp(&row[b]));
            others[..others.len().min(NEAREST)].to_vec()
        };
        Some(Self { nearest: rows.par_iter().enumerate().map(nearest).collect(), rows })
    }

    pub fn ranks(&self) -> usize {
        self.rows.len()
    }

    #[inline]
    pub fn between(&self, a: usize, b: usize) -> f64 {
        self.rows[a][b].into()
    }
}

/// The usable links, each weighted by the message's time. Parallel links count as one wide link.
fn graph(topology: &Topology, npus: &[NodeId], relay: bool, message: Bytes) -> DiGraph<(), f64> {
    let mut usable = vec![true; topology.nodes()];
    usable[..topology.npus() as usize].fill(relay);
    npus.iter().for_each(|npu| usable[npu.index()] = true);
    let mut pairs = BTreeMap::new();
    for link in topology.working_links().iter().map(|&id| topology.link(id)).filter(|link| usable[link.to.index()]) {
        let (bandwidth, latency) = pairs.entry((link.from.0, link.to.0)).or_insert((0.0, link.latency));
        (*bandwidth, *latency) = (*bandwidth + link.bandwidth.bytes_per_second(), link.latency.min(*latency));
    }
    let mut graph = DiGraph::new();
    (0..topology.nodes()).for_each(|_| _ = graph.add_node(()));
    for ((from, to), (bandwidth, latency)) in pairs {
        graph.add_edge(from.into(), to.into(), latency.0 as f64 + 1e12 * message.0 as f64 / bandwidth);
    }
    graph
}
