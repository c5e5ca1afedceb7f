//! The traffic to place, and its predicted time on some NPUs.

use crate::model::step::{Axis, Pattern, Step, Traffic};
use crate::model::topology::{LinkId, NodeId};
use crate::support::units::{Bytes, Picos};
use crate::tools::predict::{Peak, PredictError, Predictor, Routing, Settings, Task, Tier, checked};
use crate::tools::step::Total;
use itertools::Itertools;

/// What a link's load counts for more in [`Timing::strain`] for each doubling of the links that are as busy.
const TIE_STRAIN: f64 = 0.05;

/// A training step, or a collective as a step of one line.
#[derive(Clone, Debug)]
pub struct Job {
    pub step: Step,
    /// A position in each group.
    pub root: usize,
}

#[derive(Clone, Debug)]
pub struct Timing {
    /// What the job takes beyond its computation.
    pub time: Picos,
    /// Of its lines' times, what hides behind the computation or behind other lines.
    pub hidden: Picos,
    /// By line: one run.
    pub lines: Vec<Picos>,
    /// Microseconds on the busiest links of all tiers. It falls when one of several bottlenecks goes, and `time` stays.
    pub strain: f64,
    /// The busiest of the links that other hosts could avoid: uplinks, and slowed ones.
    pub hot_link: Option<LinkId>,
}

impl Job {
    pub fn collective(pattern: Pattern, size: Bytes, ranks: u32, root: usize) -> Self {
        let line = Traffic::new(vec![0], pattern, size);
        let axes = vec![Axis { name: "ranks".into(), size: ranks }];
        Self { step: Step { relay: false, ..Step::new(axes, vec![line]) }, root }
    }

    /// Whether the library runs some line as sends and receives.
    pub fn has_sends(&self) -> bool {
        self.step.traffic.iter().any(|line| !matches!(line.pattern, Pattern::Collective(kind) if kind.phases() > 0))
    }

    fn task(&self, line: &Traffic, npus: &[NodeId]) -> Task {
        Task { root: self.root, ..Task::of_pattern(&line.pattern, self.step.groups(&line.axes, npus), line.size) }
    }

    /// `npus` are in rank order.
    pub fn time(&self, predictor: &Predictor<'_>, routing: Routing, npus: &[NodeId]) -> Result<Timing, PredictError> {
        let (fabric, traffic) = (&predictor.fabric, &self.step.traffic);
        let is_avoidable = |peak: &Peak| {
            fabric.tiers[peak.link.index()] == Tier::Trunk || fabric.speed(peak.link) < fabric.nominal(peak.link)
        };
        let (mut lines, mut strain, mut hottest) = (vec![Picos::ZERO; traffic.len()], 0.0, (0.0, None));
        // Lines that differ only in their size share one layout.
        let is_alike = |a: &Traffic, b: &Traffic| a.axes == b.axes && a.pattern == b.pattern;
        for (first, line) in traffic.iter().enumerate().filter(|(_, line)| self.step.group_size(&line.axes) > 1) {
            if traffic[..first].iter().any(|earlier| is_alike(earlier, line)) {
                continue;
            }
            let run = predictor.run(&self.task(line, npus), &Settings { algorithms: None, routing })?;
            for (time, line) in lines.iter_mut().zip(traffic).filter(|(_, other)| is_alike(other, line)) {
                *time = checked(run.time(line.size).micros)?;
                for peak in run.peaks(line.size).iter().flatten() {
                    let micros = 1e6 * peak.seconds * line.size.0 as f64 * f64::from(line.count);
                    strain += micros * (1.0 + TIE_STRAIN * f64::from(peak.ties.ilog2()));
                    if is_avoidable(peak) && micros > hottest.0 {
                        hottest = (micros, Some(peak.link));
                    }
                }
            }
        }
        let total = Total::of(&self.step, lines.iter().map(|&time| (time, None)));
        let Total { communication, blocking, overlapped, .. } =
            total.checked(&self.step).or(Err(PredictError::TooLong))?;
        Ok(Timing {
            time: communication,
            hidden: blocking + overlapped - communication,
            lines,
            strain,
            hot_link: hottest.1,
        })
    }

    /// In words: what limits the line that takes longest in all.
    pub fn limit(
        &self,
        predictor: &Predictor<'_>,
        routing: Routing,
        npus: &[NodeId],
        lines: &[Picos],
    ) -> Option<String> {
        let totals = self.step.traffic.iter().zip(lines).map(|(line, &time)| time * u64::from(line.count));
        let line = &self.step.traffic[totals.position_max()?];
        Some(predictor.run(&self.task(line, npus), &Settings { algorithms: None, routing }).ok()?.limit(line.size))
    }
}
