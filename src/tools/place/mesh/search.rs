//! Ranks mappings by the communication that `tools::step` predicts for them, within a budget of work.

use super::mapping::{Footprint, Mapping};
use crate::model::step::{Pattern, Step, Traffic};
use crate::model::topology::NodeId;
use crate::support::units::{Bytes, Picos};
use crate::tools::predict::{PredictError, Predictor, Routing, Work};
use crate::tools::step::{Busy, Library, Total};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// So many mappings are ranked whatever they take.
const FEWEST: usize = 8;

/// Listing a chip's place in an order and in a line's groups, and adding a line's time to a link.
const CHIP_WORK: Work = Work(100);
const LINK_WORK: Work = Work(5);

/// Totals that differ by less than this share are nearly always those of mirror images.
const ALIKE: f64 = 1e-6;

pub struct Search<'a> {
    predictor: &'a Predictor<'a>,
    step: &'a Step,
    /// Most mappings lay some line on the same chips as an earlier one.
    lines: FxHashMap<(Footprint, &'a Pattern, Bytes), (Picos, Busy)>,
    /// Beside the predictor's.
    work: Work,
}

pub struct Ranking<'m> {
    /// The fastest first.
    pub best: Vec<(Total, &'m Mapping)>,
    pub ranked: usize,
}

/// Of two steps that take equally long, the one that hides less is better.
fn times(total: &Total) -> [Picos; 2] {
    [total.communication, total.blocking + total.overlapped]
}

fn are_alike(a: &Total, b: &Total) -> bool {
    times(a).iter().zip(times(b)).all(|(a, b)| a.0.abs_diff(b.0) as f64 <= ALIKE * a.0 as f64)
}

impl<'a> Search<'a> {
    pub fn new(predictor: &'a Predictor<'a>, step: &'a Step) -> Self {
        Self { predictor, step, lines: FxHashMap::default(), work: Work::default() }
    }

    /// Goes through `mappings` in order while `budget` lasts, and keeps the best `most` that are unlike each other and
    /// `known`.
    pub fn rank<'m>(mut self, mappings: &'m [Mapping], known: &Total, most: usize, budget: Work) -> Ranking<'m> {
        let (mut ranking, end) = (Ranking { best: Vec::new(), ranked: 0 }, self.predictor.work() + budget);
        for mapping in mappings {
            if ranking.ranked >= FEWEST && self.predictor.work() + self.work >= end {
                break;
            }
            ranking.ranked += 1;
            let best = &mut ranking.best;
            // A mapping that the library cannot run, for faults or for want of relays, is no candidate.
            let Ok(Some(total)) = self.total(mapping, best.get(most - 1).map(|last| last.0)) else { continue };
            if !are_alike(&total, known) && !best.iter().any(|other| are_alike(&total, &other.0)) {
                best.insert(best.partition_point(|other| times(&other.0) <= times(&total)), (total, mapping));
                best.truncate(most);
            }
        }
        ranking
    }

    /// Lays the heaviest lines first, and gives up as soon as those take as long as `rival`.
    fn total(&mut self, mapping: &Mapping, rival: Option<Total>) -> Result<Option<Total>, PredictError> {
        let (step, mut order) = (self.step, None::<Vec<NodeId>>);
        let key = |line: &'a Traffic| (mapping.footprint(step, line), &line.pattern, line.size);
        let keys = step.traffic.iter().map(key).collect_vec();
        let loses = |total: &Total| rival.is_some_and(|rival| times(total) >= times(&rival));
        let lines = step.traffic.iter().zip(&keys);
        for (line, key) in lines.sorted_by_key(|(line, _)| Reverse(line.size * line.count.into())) {
            let known = keys.iter().map(|key| (self.lines.get(key).map_or(Picos::ZERO, |laid| laid.0), None));
            if loses(&Total::of(step, known)) {
                return Ok(None);
            }
            if !self.lines.contains_key(key) {
                let order = order.get_or_insert_with(|| mapping.order(&step.axes));
                self.work = self.work + CHIP_WORK * order.len();
                let laid = Library::new(self.predictor, Routing::Adaptive, order).timed(step, line)?;
                self.lines.insert(key.clone(), laid);
            }
        }
        let lines = keys.iter().map(|key| &self.lines[key]);
        self.work = self.work + LINK_WORK * keys.len() * self.predictor.fabric.topology.links().len();
        Ok(Some(Total::of(step, lines.map(|(time, busy)| (*time, Some(busy))))).filter(|total| !loses(total)))
    }
}
