//! Collectives on a mesh or torus of chips such as TPUs. They run along all its axes at once.
//!
//! ```text
//!   rows        a group's ranks in straight lines along each axis
//!   passes      the bytes on each hop of a row, and each axis's share of them
//!   collective  both together, for all groups
//! ```

mod collective;
mod passes;
mod rows;

use super::traffic::{Chain, Layout, View};
use super::{Obstacle, sends};
use crate::tools::predict::algorithm::Algorithm;
use crate::tools::predict::links::{Fabric, Grid, Lane};
use crate::tools::predict::task::{Exchange, Message, Task};
use crate::tools::predict::work::{Meter, Work};
use itertools::Itertools;
use rows::Rows;
use std::borrow::Cow;

struct Sheet<'a> {
    grid: &'a Grid,
    /// By lane.
    loads: Vec<f64>,
    /// The latency of the slowest group.
    micros: f64,
}

/// `None` unless this is the task's way on the fabric, and the faults leave each slice's ranks joined.
pub fn lay(fabric: &Fabric<'_>, task: &Task) -> Result<Option<Layout>, Obstacle> {
    let ranks = task.groups.iter().map(Vec::len).max().unwrap_or(0);
    let Some(grid) = (task.along_axes && ranks > 1).then(|| fabric.grid()).flatten() else { return Ok(None) };
    let groups = task.groups.iter().map(|ranks| ranks.iter().copied().sorted_unstable().collect_vec()).collect_vec();
    let by_slice = groups.iter().map(|ranks| ranks.chunk_by(|&a, &b| grid.slice(a) == grid.slice(b)).collect_vec());
    let (by_slice, mut rows) = (by_slice.collect_vec(), Rows::new(fabric, grid));
    if !task.relay {
        by_slice.iter().flatten().try_for_each(|ranks| rows.check_joined(ranks))?;
    }
    let mut sheet = Sheet { grid, loads: vec![0.0; grid.wires.len()], micros: 0.0 };
    fabric.meter.add(Work::LANE * grid.wires.len());
    let (kind, meter) = (task.exchange.kind(), &fabric.meter);
    let (laid, times) = match &task.exchange {
        Exchange::Routed(router) => {
            let all = task.groups.iter().map(|ranks| router.dispatch(fabric.topology, ranks)).collect_vec();
            match all.iter().map(|dispatch| dispatch.plain_share()).all_equal_value() {
                Ok(Some(share)) => (sheet.collective(kind, &by_slice, rows, meter), share * ranks as f64),
                _ => (sheet.sends(task, |group| all[group].sends().into(), meter), 1.0),
            }
        }
        _ if kind.phases() > 0 || kind.is_pairwise() => (sheet.collective(kind, &by_slice, rows, meter), 1.0),
        _ => (sheet.sends(task, |group| sends::list(task, group), meter), 1.0),
    };
    let loads = grid.wires.iter().zip(sheet.loads).filter_map(|(wire, bytes)| Some((wire.link?, bytes * times)));
    let loads = loads.filter(|load| load.1 > 1e-12).collect();
    let algorithm = if kind.phases() > 0 { Algorithm::Ring } else { Algorithm::SendRecv };
    let view = View { chain: Chain { hops: [1.0, 0.0], micros: [sheet.micros, 0.0] }, ..View::new(algorithm, ranks) };
    Ok(laid.map(|()| Layout { view, loads, flows: Vec::new(), blocks: Vec::new() }))
}

impl Sheet<'_> {
    fn add(&mut self, path: &[(Lane, f64)], [forward, backward]: [f64; 2]) {
        for &(lane, share) in path {
            self.loads[lane.index()] += share * forward;
            self.loads[lane.back().index()] += share * backward;
        }
    }

    fn latency(&self, path: &[(Lane, f64)]) -> f64 {
        path.iter().map(|&(lane, share)| share * self.grid.wire(lane).micros).sum()
    }

    fn sends<'t>(&mut self, task: &Task, list: impl Fn(usize) -> Cow<'t, [Message]>, meter: &Meter) -> Option<()> {
        let grid = self.grid;
        for (number, ranks) in task.groups.iter().enumerate().filter(|(_, ranks)| ranks.len() > 1) {
            for &(from, to, bytes) in list(number).iter().filter(|send| send.0 != send.1) {
                let (from, to) = (ranks[from], ranks[to]);
                let path = if grid.slice(from) == grid.slice(to) {
                    grid.mended(grid.straight(from, to), (from, to), meter)?
                } else {
                    let down = grid.port(to)?.into_iter().map(|(lane, share)| (lane.back(), share));
                    grid.port(from)?.into_iter().chain(down).collect()
                };
                meter.add(Work::SEND + Work::EDGE * path.len());
                self.add(&path, [bytes, 0.0]);
                self.micros = self.micros.max(self.latency(&path));
            }
        }
        Some(())
    }
}
