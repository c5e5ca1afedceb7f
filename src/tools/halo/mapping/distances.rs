//! How far apart the ranks are: the time of a typical message along the fastest path.

use crate::model::topology::{Direction, Link, NodeId, Topology};
use crate::support::units::Bytes;
use crate::synth::routes::ShortestPaths;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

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
        let (times, mut search) = (link_times(topology, message), ShortestPaths::new(topology, Direction::Forward));
        if !relay {
            search.keep_to(npus);
        }
        let row = |search: &mut ShortestPaths<'_, f64>, &from: &NodeId| {
            search.start(from, 0.0, None).run(&[], |step| Some(step.so_far + times[step.link.index()]));
            npus.iter().map(|&to| search.length(to).map_or(APART, |time| time as f32)).collect()
        };
        let mut rows: Vec<Vec<f32>> = npus.par_iter().map_with(search, row).collect();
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

/// By link: the message's time on it. Parallel links count as one wide link.
fn link_times(topology: &Topology, message: Bytes) -> Vec<f64> {
    let mut widths = FxHashMap::<_, f64>::default();
    for link in topology.links() {
        *widths.entry((link.from, link.to)).or_default() += link.bandwidth.bytes_per_second();
    }
    let time = |link: &Link| link.latency.0 as f64 + 1e12 * message.0 as f64 / widths[&(link.from, link.to)];
    topology.links().iter().map(time).collect()
}
