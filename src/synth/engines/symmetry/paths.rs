//! Paths from each NPU of block 0 to every other that load the classes of links evenly.
//! One search under the prices of the classes serves a whole batch of destinations.

use super::routes::BlockRoutes;
use super::{Edge, Tree};
use crate::model::collective::{ChunkId, Layout};
use crate::model::topology::{Direction, LinkId};
use crate::support::units::Bytes;
use crate::synth::routes::ShortestPaths;

/// The batches of a sweep: for a single sender, and for each of several. By hand: primes, so that a batch takes its
/// destinations from all over the fabric.
const BATCHES: usize = 61;
const BATCHES_IN_A_BLOCK: usize = 7;

/// A class's price is its load to this power. By hand.
const STEEPNESS: i32 = 7;

/// Each chunk has one tree, which becomes its path.
pub fn plan(routes: &mut BlockRoutes<'_>, layout: &Layout, trees: &mut [Tree], sweeps: u32) -> Option<()> {
    let (topology, symmetry) = (routes.topology, routes.symmetry);
    let mut classes: Vec<_> = symmetry.classes().collect();
    classes.sort_unstable();
    let (mut loads, mut prices) = (vec![0.0; topology.links().len()], vec![f64::INFINITY; topology.links().len()]);
    let (mut paths, mut search) =
        (vec![Vec::new(); layout.chunks.len()], ShortestPaths::new(topology, Direction::Forward));
    let shift = |loads: &mut [f64], batch: &[ChunkId], paths: &[Vec<LinkId>], sign: f64| {
        for (&chunk, path) in batch.iter().zip(paths) {
            path.iter().for_each(|&link| {
                loads[symmetry.class(link).index()] += sign * routes.wire(link, layout.chunk(chunk).bytes)
            });
        }
    };
    let (each, count) =
        (trees.len() / symmetry.block() as usize, if symmetry.block() == 1 { BATCHES } else { BATCHES_IN_A_BLOCK });
    let batch = |first: usize, own: &[Tree]| own.iter().skip(first).step_by(count).map(|tree| tree.chunk).collect();
    let batches: Vec<Vec<_>> =
        (0..count.min(each)).flat_map(|first| trees.chunks(each).map(move |own| batch(first, own))).collect();
    for batch in batches.iter().cycle().take(batches.len() * (1 + sweeps as usize)) {
        let unit = classes.iter().map(|class| loads[class.index()]).fold(1.0, f64::max);
        let cost =
            |loads: &[f64]| classes.iter().map(|class| power(loads[class.index()] / unit, STEEPNESS + 1)).sum::<f64>();
        let (old, old_cost) =
            (batch.iter().map(|chunk| std::mem::take(&mut paths[chunk.index()])).collect::<Vec<_>>(), cost(&loads));
        shift(&mut loads, batch, &old, -1.0);
        for &class in &classes {
            // The constant keeps paths short on classes that are far from busy.
            prices[class.index()] =
                (power(loads[class.index()] / unit, STEEPNESS) + 0.02) * routes.wire(class, Bytes(1));
        }
        search.start(trees[batch[0].index()].root, 0.0, None);
        search.run(&[], |step| Some(step.so_far + prices[symmetry.class(step.link).index()]));
        let receivers = batch.iter().map(|&chunk| layout.destinations(chunk)[0]);
        let mut new: Vec<_> = receivers.map(|to| search.length(to).map(|_| search.path(to))).collect::<Option<_>>()?;
        shift(&mut loads, batch, &new, 1.0);
        if !old[0].is_empty() && cost(&loads) > old_cost {
            shift(&mut loads, batch, &new, -1.0);
            shift(&mut loads, batch, &old, 1.0);
            new = old;
        }
        batch.iter().zip(new).for_each(|(chunk, path)| paths[chunk.index()] = path);
    }
    let mut edge = |links: &[LinkId]| {
        let (near, far) = (topology.link(links[0]).from, topology.link(links[links.len() - 1]).to);
        Edge { near, far, route: routes.intern(links) }
    };
    for (tree, path) in trees.iter_mut().zip(paths) {
        tree.edges = path.split_inclusive(|&link| topology.is_npu(topology.link(link).to)).map(&mut edge).collect();
    }
    Some(())
}

/// By multiplication, which rounds alike on every platform.
fn power(base: f64, exponent: i32) -> f64 {
    (0..exponent).map(|_| base).product()
}
