//! Times the lines of steps through the ordinary pipeline, and each distinct job only once.

use super::timing::{self, Basis, Claim, Granted, Limit, Timing};
use super::{LineError, Total};
use crate::judge::bound::sketch_bound;
use crate::model::collective::{Chunking, Collective, Job, Kind};
use crate::model::step::{Pattern, Step};
use crate::model::topology::{NodeId, Topology};
use crate::support::parallel::in_parallel;
use crate::support::units::Bytes;
use crate::synth::{Options, SynthError};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::sync::Arc;

type Progress<'a> = &'a (dyn Fn(f64) + Sync);
type Groups = Arc<Vec<Vec<NodeId>>>;

/// What a line asks of the fabric, at any size.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Demand {
    pattern: Pattern,
    groups: Groups,
    relay: bool,
}

/// A line's demand, by its number in the clock, and its size.
pub type Key = (usize, Bytes);

/// A step on some NPUs.
#[derive(Clone)]
pub struct Placed {
    pub step: Arc<Step>,
    pub lines: Vec<Key>,
}

pub struct Clock<'a> {
    pub topology: &'a Topology,
    pub options: &'a Options,
    pub chunks: Chunking,
    /// A strict limit on each search, in place of the effort.
    pub most_work: Option<f64>,
    demands: Vec<Demand>,
    numbers: FxHashMap<Demand, usize>,
    timings: FxHashMap<Key, Timing>,
    /// By demand: the first of its kin. A gathering and a scattering on the same groups have the same.
    families: Vec<usize>,
}

impl<'a> Clock<'a> {
    pub fn new(topology: &'a Topology, options: &'a Options) -> Self {
        let (demands, numbers, timings, families) = Default::default();
        Self { topology, options, chunks: Chunking::Auto, most_work: None, demands, numbers, timings, families }
    }

    /// Puts each position of `step` on its NPU of `npus`. `needs_relays` may deny a line's groups their relays.
    pub fn place(
        &mut self,
        step: &Arc<Step>,
        npus: &[NodeId],
        needs_relays: impl Fn(&[Vec<NodeId>]) -> bool,
    ) -> Placed {
        let lines = step.traffic.iter().map(|line| {
            let mut groups = step.groups(&line.axes, npus);
            if !line.pattern.is_ordered() {
                groups.iter_mut().for_each(|ranks| ranks.sort_unstable());
            }
            groups.sort_unstable();
            let relay = step.relay && needs_relays(&groups);
            (self.number(Demand { pattern: line.pattern.clone(), groups: Arc::new(groups), relay }), line.size)
        });
        Placed { step: step.clone(), lines: lines.collect() }
    }

    fn number(&mut self, demand: Demand) -> usize {
        let other = match demand.pattern {
            Pattern::Collective(Kind::AllGather) => Some(Kind::ReduceScatter),
            Pattern::Collective(Kind::ReduceScatter) => Some(Kind::AllGather),
            _ => None,
        };
        let twin = other.and_then(|kind| {
            self.numbers.get(&Demand { pattern: Pattern::Collective(kind), ..demand.clone() }).copied()
        });
        *self.numbers.entry(demand).or_insert_with_key(|demand| {
            self.families.push(twin.unwrap_or(self.demands.len()));
            self.demands.push(demand.clone());
            self.demands.len() - 1
        })
    }

    pub fn collective(&self, key: Key) -> Collective {
        let Demand { pattern, groups, relay } = &self.demands[key.0];
        // A group of one rank has nothing to send, whatever its pattern.
        let plain = || Collective { groups: groups.to_vec(), ..Collective::default() };
        let collective = if groups[0].len() > 1 { pattern.on(self.topology, groups.to_vec(), key.1) } else { plain() };
        Collective { relay: *relay, chunks: self.chunks, ..collective }
    }

    /// Of a line that was simulated.
    pub fn timing(&self, key: Key) -> &Timing {
        &self.timings[&key]
    }

    pub fn timings<'b>(&'b self, placed: &'b Placed) -> impl Iterator<Item = &'b Timing> + Clone {
        placed.lines.iter().map(|&key| self.timing(key))
    }

    pub fn total(&self, placed: &Placed) -> Total {
        let total = Total::of(&placed.step, self.timings(placed).map(|timing| (timing.time, timing.busy.as_ref())));
        Total { is_simulated: self.timings(placed).all(|timing| timing.basis == Basis::Simulated), ..total }
    }

    /// Gives a search to each line that has no timing yet.
    pub fn simulate(&mut self, all: &[&Placed], progress: Progress<'_>) -> Result<(), LineError> {
        let lines = all.iter().flat_map(|&placed| self.missing(placed).map(move |at| (placed, at)));
        let lines = lines.unique_by(|&(placed, at)| placed.lines[at]).collect_vec();
        let limit = self.most_work.map_or(Limit::Effort, Limit::Within);
        let found = in_parallel(&lines, progress, |&(placed, at)| self.search(placed, at, limit))?;
        self.timings.extend(lines.iter().map(|&(placed, at)| placed.lines[at]).zip(found));
        Ok(())
    }

    /// The same on so much `work` for all lines, and a `reserve` for those that need it. Returns what they took.
    pub fn simulate_within(&mut self, placed: &Placed, work: f64, reserve: f64) -> Result<f64, LineError> {
        let (lines, mut left) = (self.missing(placed).unique_by(|&at| placed.lines[at]).collect_vec(), work);
        let claims = lines.iter().map(|&at| self.claim(placed, at)).collect_vec();
        let search = |claim: usize, work| self.search(placed, lines[claim], Limit::Sketch(work));
        let granted = timing::share_work(&claims, (&mut left, reserve), search)?;
        for (own, &at) in granted.iter().zip(&lines) {
            let timing = match *own {
                Granted::Own(ref timing) => timing.clone(),
                Granted::Like(head) => {
                    let Granted::Own(like) = &granted[head] else { unreachable!("a family's first line has a search") };
                    let job = Job::new(&self.collective(placed.lines[at]), self.topology);
                    let bound = sketch_bound(self.topology, &job.map_err(|error| failure(placed, at, error.into()))?);
                    like.scaled(bound.time.over(like.bound.time), bound)
                }
            };
            self.timings.insert(placed.lines[at], timing);
        }
        Ok(work - left)
    }

    pub fn claim(&self, Placed { step, lines }: &Placed, at: usize) -> Claim {
        let (line, (demand, size)) = (&step.traffic[at], lines[at]);
        let (bytes, ranks) = (size.0 as f64 * f64::from(line.count), step.group_size(&line.axes) as usize);
        Claim { family: self.families[demand], bytes, ranks }
    }

    fn missing<'b>(&'b self, placed: &'b Placed) -> impl Iterator<Item = usize> + 'b {
        placed.lines.iter().positions(|key| !self.timings.contains_key(key))
    }

    fn search(&self, placed: &Placed, at: usize, limit: Limit) -> Result<Timing, LineError> {
        Timing::search(self.topology, &self.collective(placed.lines[at]), self.options, limit)
            .map_err(|error| failure(placed, at, error))
    }
}

fn failure(Placed { step, .. }: &Placed, at: usize, error: SynthError) -> LineError {
    LineError::new(step, &step.traffic[at], error)
}
