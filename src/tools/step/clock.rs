//! Times the lines of steps through the ordinary pipeline, and each distinct job only once.

use super::{Busy, LineError, Total};
use crate::judge::bound::{Bound, brief_bound};
use crate::model::collective::{Chunking, Collective, Job, Kind};
use crate::model::step::{Pattern, Step};
use crate::model::topology::{NodeId, Topology};
use crate::support::parallel::in_parallel;
use crate::support::units::{Bytes, Picos};
use crate::synth::{self, Budget, Found, Options, Solution, SynthError};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

type Progress<'a> = &'a (dyn Fn(f64) + Sync);
type Groups = Arc<Vec<Vec<NodeId>>>;

/// What a line asks of the fabric, at any size.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Demand {
    pub pattern: Pattern,
    pub groups: Groups,
    pub relay: bool,
}

/// A line's demand, by its number in the clock, and its size.
pub type Key = (usize, Bytes);

/// A step on some NPUs.
#[derive(Clone)]
pub struct Placed {
    pub step: Arc<Step>,
    pub lines: Vec<Key>,
}

/// One run of a line.
pub struct Timing {
    /// The bound's, if there is no schedule.
    pub time: Picos,
    pub bound: Bound,
    /// How long the schedule holds each link. There is none if it would take too much work or memory.
    pub busy: Option<Busy>,
    pub work: f64,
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
    /// By demand: the one whose bound stands for its own in an estimate. A gathering and a scattering share theirs.
    twins: Vec<usize>,
    /// By twin: a bound at the first size that was asked for.
    bounds: FxHashMap<usize, (Bytes, Picos)>,
}

impl<'a> Clock<'a> {
    pub fn new(topology: &'a Topology, options: &'a Options) -> Self {
        let (demands, numbers, timings, twins, bounds) = Default::default();
        Self { topology, options, chunks: Chunking::Auto, most_work: None, demands, numbers, timings, twins, bounds }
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
            self.twins.push(twin.unwrap_or(self.demands.len()));
            self.demands.push(demand.clone());
            self.demands.len() - 1
        })
    }

    pub fn demand(&self, (number, _): Key) -> &Demand {
        &self.demands[number]
    }

    pub fn collective(&self, key: Key) -> Collective {
        let Demand { pattern, groups, relay } = self.demand(key);
        // A group of one rank has nothing to send, whatever its pattern.
        let plain = || Collective { groups: groups.to_vec(), ..Collective::default() };
        let collective = if groups[0].len() > 1 { pattern.on(self.topology, groups.to_vec(), key.1) } else { plain() };
        Collective { relay: *relay, chunks: self.chunks, ..collective }
    }

    pub fn timing(&self, key: Key) -> Option<&Timing> {
        self.timings.get(&key)
    }

    /// Synthesizes the lines that have no timing yet, and returns the work that this took.
    pub fn simulate(&mut self, all: &[&Placed], progress: Progress<'_>) -> Result<f64, LineError> {
        let mut seen = FxHashSet::default();
        let missing = lines_of(all).filter(|(key, _)| !self.timings.contains_key(key) && seen.insert(*key));
        let found = self.for_each(&Vec::from_iter(missing), progress, |key| self.synthesize(key))?;
        let work = found.iter().map(|(_, timing)| timing.work).sum();
        for ((number, size), timing) in &found {
            self.bounds.entry(self.twins[*number]).or_insert((*size, timing.bound.time));
        }
        self.timings.extend(found);
        Ok(work)
    }

    /// Finds what [`Self::rough_bound`] needs for the lines that have no timing.
    pub fn bound(&mut self, all: &[&Placed], progress: Progress<'_>) -> Result<(), LineError> {
        let mut seen = FxHashSet::default();
        let missing = lines_of(all).filter(|&((number, _), _)| {
            !self.bounds.contains_key(&self.twins[number]) && seen.insert(self.twins[number])
        });
        let found = self.for_each(&Vec::from_iter(missing), progress, |key| Ok(self.brief_bound(key)?.time))?;
        self.bounds.extend(found.into_iter().map(|((number, size), time)| (self.twins[number], (size, time))));
        Ok(())
    }

    /// A line's bound, scaled from another size if need be.
    pub fn rough_bound(&self, key: Key) -> Picos {
        let (size, time) =
            self.timing(key).map_or_else(|| self.bounds[&self.twins[key.0]], |timing| (key.1, timing.bound.time));
        Picos((time.0 as f64 * key.1.0 as f64 / size.0 as f64) as u64)
    }

    /// Of a step that was simulated.
    pub fn total(&self, placed: &Placed) -> Total {
        let timings = placed.lines.iter().map(|key| &self.timings[key]);
        Total::of(&placed.step, timings.map(|timing| (timing.time, timing.busy.as_ref())))
    }

    /// The same sum over the lines' bounds, which no schedules can beat.
    pub fn total_bound(&self, placed: &Placed) -> Picos {
        Total::of(&placed.step, placed.lines.iter().map(|&key| (self.rough_bound(key), None))).communication
    }

    fn for_each<T: Send>(
        &self,
        lines: &[(Key, String)],
        progress: Progress<'_>,
        work: impl Fn(Key) -> Result<T, SynthError> + Sync,
    ) -> Result<Vec<(Key, T)>, LineError> {
        in_parallel(lines, progress, |(key, line)| {
            work(*key).map(|found| (*key, found)).map_err(|error| LineError { line: line.clone(), error })
        })
    }

    fn brief_bound(&self, key: Key) -> Result<Bound, SynthError> {
        Ok(brief_bound(self.topology, &Job::new(&self.collective(key), self.topology)?))
    }

    fn synthesize(&self, key: Key) -> Result<Timing, SynthError> {
        let (topology, collective) = (self.topology, self.collective(key));
        let found = match self.most_work {
            None => synth::synthesize(topology, &collective, self.options).map(Some),
            Some(work) => synth::search(topology, &collective, self.options, Budget::within(work), &|_| {})
                .and_then(Found::into_solution),
        };
        let fixed = synth::bound_work(topology.nodes(), topology.links().len());
        match found {
            Ok(Some(Solution { report, search, .. })) => Ok(Timing {
                time: report.time,
                bound: report.bound,
                busy: Some(Busy::of_links(&report.usage.busy)),
                work: fixed + search.work as f64,
            }),
            Ok(None) | Err(SynthError::TooLarge { .. }) => {
                let bound = self.brief_bound(key)?;
                Ok(Timing { time: bound.time, bound, busy: None, work: fixed })
            }
            Err(error) => Err(error),
        }
    }
}

/// Every line, with its name for an error.
fn lines_of<'a>(all: &'a [&Placed]) -> impl Iterator<Item = (Key, String)> + 'a {
    all.iter().flat_map(|Placed { step, lines }| {
        let names =
            step.traffic.iter().map(|line| format!("{} on axis {}", line.pattern.name(), step.names(&line.axes)));
        lines.iter().copied().zip(names)
    })
}
