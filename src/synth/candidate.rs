//! One run of one engine: what it costs, and making it.

use super::judge::Timed;
use super::matching::{self, Keeps};
use super::routing::{self, Goal, Recipe, Scale, Step};
use super::{SynthError, gossip};
use crate::collective::{Chunking, Job, Kind, Layout};
use crate::memory;
use crate::schedule::Transfers;
use crate::topology::Topology;
use crate::units::Bytes;
use std::sync::Arc;

/// Work, in about a nanosecond each, and bytes, for each transfer of a flood by what it keeps.
const STREAMED: (f64, f64) = (100.0, 0.5);
const REPLAYED: (f64, f64) = (900.0, matching::ORDER_BYTES);
const LISTED: (f64, f64) = (900.0, 200.0);

/// Bytes for each task of the routing engine, and for each chunk.
const TASK_BYTES: f64 = 350.0;
const CHUNK_BYTES: f64 = 250.0;

/// What the nodes and links take, over an engine, the judges and the bound.
pub fn fabric_bytes(topology: &Topology) -> f64 {
    300.0 * (topology.nodes() + topology.links().len()) as f64
}

/// What every candidate of one search shares.
pub struct Problem<'a> {
    pub topology: &'a Arc<Topology>,
    pub job: &'a Job,
    pub chunking: Chunking,
    pub seed: u64,
    pub scale: Scale,
    pub goal: Goal,
}

#[derive(Clone, Debug)]
pub enum Candidate {
    Matching { pieces: u32, trial: u32 },
    Routing { recipe: Recipe, trial: u32 },
    Gossip { trial: u32 },
}

impl Candidate {
    pub fn engine(&self) -> &'static str {
        match self {
            Self::Matching { .. } => "matching",
            Self::Routing { .. } => "routing",
            Self::Gossip { .. } => "gossip",
        }
    }

    /// The chunks that it moves from one NPU to another.
    pub fn moves(&self, problem: &Problem<'_>) -> f64 {
        match self {
            Self::Matching { pieces, .. } => {
                let phases = if problem.job.kind == Kind::AllReduce { 2.0 } else { 1.0 };
                phases * problem.job.share_count() as f64 * f64::from(*pieces) * f64::from(problem.topology.npus())
            }
            Self::Routing { recipe, .. } => problem.scale.tasks * f64::from(recipe.pieces),
            Self::Gossip { .. } => problem.scale.tasks * f64::from(problem.least_pieces()),
        }
    }

    /// Its work at most, in about a nanosecond each.
    pub fn work(&self, problem: &Problem<'_>) -> f64 {
        match self {
            Self::Matching { .. } => self.moves(problem) * problem.flood_cost().0,
            Self::Routing { recipe, .. } => problem.scale.work(recipe),
            Self::Gossip { .. } => {
                gossip::work(problem.topology, problem.job, problem.chunking) as f64
                    + self.moves(problem) * LISTED.0 / 4.0
            }
        }
    }

    /// Refuses a candidate that would not fit in memory.
    pub fn check_memory(&self, problem: &Problem<'_>) -> Result<(), SynthError> {
        let (pieces, each) = match self {
            Self::Matching { pieces, .. } => (*pieces, problem.flood_cost().1),
            Self::Routing { recipe, .. } => (recipe.pieces, TASK_BYTES),
            Self::Gossip { .. } => (problem.least_pieces(), LISTED.1),
        };
        let (transfers, chunks) = (self.moves(problem), problem.job.share_count() as f64 * f64::from(pieces));
        // The verifier keeps a bit for each NPU and chunk.
        let fabric = fabric_bytes(problem.topology);
        let needed = Bytes(
            (fabric + transfers * each + chunks * (CHUNK_BYTES + f64::from(problem.topology.npus()) / 8.0)) as u64,
        );
        let too_large = |limit| SynthError::TooLarge { transfers, needed, limit };
        memory::check(needed).map_err(too_large)?;
        let listed = if each < LISTED.1 { chunks } else { transfers };
        if listed < Transfers::LIMIT as f64 / 8.0 { Ok(()) } else { Err(too_large(needed)) }
    }

    /// Builds and simulates it, telling `done` of its work as it goes. `None` if its rule does not suit the fabric.
    pub fn run(
        &self,
        problem: &Problem<'_>,
        spare_core: bool,
        done: &(dyn Fn(f64) + Sync),
    ) -> Result<Option<Timed>, SynthError> {
        let Problem { topology, job, .. } = *problem;
        let seed = |trial: u32| problem.seed.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(trial.into());
        let (layout, transfers) = match self {
            Self::Matching { pieces, trial } => {
                let (layout, work) = (Arc::new(Layout::cut(job, &vec![1; *pieces as usize])), self.work(problem));
                return matching::schedule(topology, &layout, seed(*trial), spare_core, &|share| done(share * work))
                    .map(Some);
            }
            Self::Routing { recipe, trial } => {
                let (layout, (sweep, pass)) = (Layout::cut(job, &recipe.weights()), problem.scale.steps(recipe));
                let mut step = |step| done(if matches!(step, Step::Sweep) { sweep } else { pass });
                let transfers = routing::schedule(topology, &layout, recipe, &problem.goal, seed(*trial), &mut step)
                    .map_err(|chunk| {
                        let sources: Vec<_> = layout.sources(chunk).iter().map(ToString::to_string).collect();
                        SynthError::NoMeetingPoint { sources: sources.join(", ") }
                    })?;
                done(2.0 * pass);
                (layout, transfers)
            }
            Self::Gossip { trial } => {
                let built = gossip::schedule(topology, job, problem.chunking, *trial, problem.seed);
                let Some(built) = built else { return Ok(None) };
                done(self.work(problem));
                built
            }
        };
        Timed::listed(topology, &Arc::new(layout), transfers).map(Some)
    }
}

impl Problem<'_> {
    pub fn least_pieces(&self) -> u32 {
        match self.chunking {
            Chunking::Fixed(pieces) => pieces.get(),
            Chunking::Auto => 1,
        }
    }

    fn flood_cost(&self) -> (f64, f64) {
        match matching::keeps(self.topology, self.job) {
            Keeps::Nothing => STREAMED,
            Keeps::Orders => REPLAYED,
            Keeps::Everything => LISTED,
        }
    }
}
