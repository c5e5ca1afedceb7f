//! Warnings about an export: what the file cannot express, and how a runtime may misuse it.

use super::Dialect;
use super::buffers::{Buffers, WIDEST_ELEMENT};
use super::program::{Program, RESIDENT_BLOCKS};
use crate::judge::verify::has_same_bits;
use crate::model::schedule::Schedule;
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caveat {
    /// This many ordered pairs of ranks use more than one route.
    Routes(usize),
    SplitTransfers(usize),
    Root(u32),
    Blocks(usize),
    /// The bytes of the widest type that divides.
    NarrowElements(u64),
    /// A stored schedule's ranks add in orders of their own.
    Orders,
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Routes(pairs) => write!(
                f,
                "the format cannot name a route, and the schedule takes several between {pairs} of its pairs of \
                 ranks; the runtime picks its own, which may be slower than the schedule's"
            ),
            Self::SplitTransfers(count) => write!(
                f,
                "{count} of the transfers became several messages, as a message holds only neighbouring chunks, and \
                 at most 71; the schedule's time counts each as one"
            ),
            Self::Root(root) => write!(
                f,
                "the runtime picks this file whatever the root of a call is, and it is right only for root {root}"
            ),
            Self::Blocks(blocks) => write!(
                f,
                "a GPU runs {blocks} thread blocks, and hangs unless all are resident at once; an A100 has \
                 {RESIDENT_BLOCKS} multiprocessors"
            ),
            Self::NarrowElements(bytes) => write!(
                f,
                "at the schedule's size the runtime skips this file for elements wider than {} bits",
                bytes * 8
            ),
            Self::Orders => f.write_str(
                "the schedule's ranks add in different orders, so their floats can differ; use the file only for \
                 integers, or synthesize the schedule anew",
            ),
        }
    }
}

pub(super) fn find(schedule: &Schedule, buffers: &Buffers, program: &Program, dialect: Dialect) -> Vec<Caveat> {
    let (job, pairs) = (&schedule.layout.job, pairs_with_several_routes(schedule));
    let (blocks, widest) = (program.most_blocks(), buffers.division.widest_element(dialect));
    let caveats = [
        (pairs > 0).then_some(Caveat::Routes(pairs)),
        (program.split_transfers > 0).then_some(Caveat::SplitTransfers(program.split_transfers)),
        job.kind.has_one_share().then_some(Caveat::Root(job.root)),
        (blocks > RESIDENT_BLOCKS).then_some(Caveat::Blocks(blocks)),
        (widest < WIDEST_ELEMENT).then_some(Caveat::NarrowElements(widest)),
        (job.kind.reduces_and_spreads() && has_same_bits(schedule) == Ok(false)).then_some(Caveat::Orders),
    ];
    caveats.into_iter().flatten().collect()
}

/// Parallel links count as one route.
fn pairs_with_several_routes(schedule: &Schedule) -> usize {
    let mut routes: FxHashMap<_, FxHashSet<Vec<_>>> = FxHashMap::default();
    for transfer in schedule.transfers().iter() {
        let nodes = transfer.hops.iter().map(|hop| schedule.topology.link(hop.link).to).collect();
        routes.entry(transfer.ends(&schedule.topology)).or_default().insert(nodes);
    }
    routes.values().filter(|routes| routes.len() > 1).count()
}
