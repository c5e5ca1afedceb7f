//! Improves a timing. Passes run backwards and forwards in turn, and each takes its due times from the mirror image of
//! the one before, so that what came late there starts early here.

use super::dispatch::{Dispatcher, Trace};
use super::merging::Merging;
use super::moves::{self, Moves};
use super::steal::Thieves;
use super::trees::Trees;
use super::{Settings, Timing};
use crate::model::collective::Layout;
use crate::model::schedule::Transfers;
use crate::model::topology::Topology;
use crate::support::units::{Bytes, Picos};
use crate::synth::mirror;
use crate::synth::problem::Goal;

/// How freely a pass may reorder, by the number of passes since the last gain; after these, it gives up. With 0 the
/// links keep their order, and with 1 a move is as urgent as its followers. By hand: always 1 loses up to 1% on
/// symmetric clusters.
const FREEDOMS: [f32; 6] = [1.0, 1.0, 0.5, 0.2, 1.0, 0.0];

pub struct Passes<'a> {
    pub topology: &'a Topology,
    pub layout: &'a Layout,
    pub sizes: &'a [Bytes],
    pub settings: &'a Settings,
    pub progress: &'a dyn Fn(f64),
}

/// What a pass has found. Its times count from the start.
struct Pass {
    is_reversed: bool,
    transfers: Transfers,
    /// The edge behind each chunk of each transfer.
    edges: Vec<u32>,
    /// By edge.
    arrivals: Vec<Picos>,
    end: Picos,
}

impl Passes<'_> {
    /// The best of the passes, of which the first has `moves` and `merging`.
    pub fn best(&self, mut trees: Trees, moves: Moves, merging: Merging, goal: Goal) -> Timing {
        let (mut best, mut latest, mut stale) = (self.run(&mut trees, moves, merging), None, 0);
        for _ in 0..self.settings.extra_passes {
            let Some(&freedom) = FREEDOMS.get(stale).filter(|_| best.end > goal.enough) else { break };
            trees.flows.reverse();
            let (moves, merging) = self.mirrored(&trees, latest.as_ref().unwrap_or(&best), goal, freedom);
            let pass = self.run(&mut trees, moves, merging);
            (best, latest, stale) = if pass.end < best.end { (pass, None, 0) } else { (best, Some(pass), stale + 1) };
        }
        let Pass { is_reversed, transfers, edges, .. } = best;
        if !is_reversed {
            return Timing { transfers, edges };
        }
        let edges = (0..transfers.len()).rev().flat_map(|transfer| &edges[transfers.chunk_range(transfer)]).copied();
        Timing { edges: edges.collect(), transfers: mirror::reversed(self.topology, self.layout, &transfers) }
    }

    /// The moves of the pass after `last`, which aims halfway from there to the bound.
    fn mirrored(&self, trees: &Trees, last: &Pass, goal: Goal, freedom: f32) -> (Moves, Merging) {
        let mut moves = moves::lay_out(self.topology, self.sizes, trees, self.settings);
        let end = last.end.0.midpoint(goal.bound.0) as f64;
        for (each, &edge) in moves.all.iter_mut().zip(&moves.edges) {
            each.due = ((last.end - last.arrivals[edge as usize]).0 as f64 * end / last.end.0.max(1) as f64) as f32;
        }
        let followers = moves.all.iter().map(|each| &moves.all[each.followers.range()]);
        let needed_by: Vec<_> = followers.map(|all| all.iter().fold(end as f32, |time, it| time.min(it.due))).collect();
        moves.all.iter_mut().zip(&needed_by).for_each(|(each, needed)| each.due += freedom * (needed - each.due));
        let mut merging = Merging::new(self.topology, self.settings);
        (merging.end, merging.needed_by) = (end, needed_by);
        (moves, merging)
    }

    /// Leaves the trees as this pass has rewired them.
    fn run(&self, trees: &mut Trees, moves: Moves, merging: Merging) -> Pass {
        let Self { topology, layout, sizes, progress, .. } = *self;
        // A thief must know when a chunk is needed.
        let may_steal = !(merging.needed_by.is_empty() || trees.is_folded);
        let mut thieves = may_steal.then(|| Thieves::new(topology, layout, trees, &moves)).flatten();
        let mut dispatcher = Dispatcher::new(topology, sizes, &trees.flows, moves.all, merging);
        dispatcher.trace = Some(Trace::default());
        dispatcher.run(progress, |dispatcher, now| thieves.iter_mut().for_each(|it| it.steal(dispatcher, now)));
        let (transfers, Trace { sent, .. }) = (dispatcher.transfers, dispatcher.trace.unwrap_or_default());
        thieves.into_iter().flat_map(|it| it.thefts).for_each(|(edge, new)| trees.edges[edge as usize] = new);

        let edges: Vec<_> = sent.into_iter().map(|index| moves.edges[index as usize]).collect();
        let (mut arrivals, mut end) = (vec![Picos::ZERO; edges.len()], Picos::ZERO);
        for (transfer, arrival) in transfers.arrivals(topology, layout).into_iter().enumerate() {
            let arrival = arrival - topology.startup();
            edges[transfers.chunk_range(transfer)].iter().for_each(|&edge| arrivals[edge as usize] = arrival);
            end = end.max(arrival);
        }
        Pass { is_reversed: trees.flows.is_reversed, transfers, edges, arrivals, end }
    }
}
