//! The traffic to place, and its predicted time on some NPUs.

use crate::model::step::{Axis, Pattern, Step, Traffic};
use crate::model::topology::{LinkId, NodeId};
use crate::support::units::{Bytes, Picos};
use crate::tools::predict::{Peak, PredictError, Predictor, Routing, Tier};
use crate::tools::step::{Library, Total};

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
    /// What the job takes beyond its computation, and the bubble that this alone makes.
    pub time: Picos,
    /// Of its lines' times, what hides behind the computation or behind other lines.
    pub hidden: Picos,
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

    /// `npus` are in rank order.
    pub fn time(&self, predictor: &Predictor<'_>, routing: Routing, npus: &[NodeId]) -> Result<Timing, PredictError> {
        let (fabric, step) = (&predictor.fabric, &self.step);
        let library = Library::new(predictor, routing, npus).with_root(self.root);
        let Total { communication, blocking, overlapped, .. } =
            library.total(step)?.checked(step).or(Err(PredictError::TooLong))?;
        let is_avoidable = |peak: &Peak| {
            fabric.tiers[peak.link.index()] == Tier::Trunk || fabric.speed(peak.link) < fabric.nominal(peak.link)
        };
        let (mut strain, mut hottest) = (0.0, (0.0, None));
        for line in &step.traffic {
            for peak in library.laid(step, line)?.iter().flat_map(|laid| laid.run.peaks(line.size)).flatten() {
                let micros = 1e6 * peak.seconds * line.size.0 as f64 * f64::from(line.count);
                strain += micros * (1.0 + TIE_STRAIN * f64::from(peak.ties.ilog2()));
                if is_avoidable(&peak) && micros > hottest.0 {
                    hottest = (micros, Some(peak.link));
                }
            }
        }
        Ok(Timing { time: communication, hidden: blocking + overlapped - communication, strain, hot_link: hottest.1 })
    }

    /// In words: what limits the line that takes longest in all.
    pub fn limit(&self, predictor: &Predictor<'_>, routing: Routing, npus: &[NodeId]) -> Option<String> {
        let (step, library) = (&self.step, Library::new(predictor, routing, npus).with_root(self.root));
        let all = |line: &&Traffic| library.line(step, line).ok().map(|time| time * u64::from(line.count));
        let line = step.traffic.iter().max_by_key(all)?;
        let laid = library.laid(step, line).ok()??;
        Some(
            laid.run.limit(line.size)
                + if laid.is_relayed { "; other NPUs forward, which no library does" } else { "" },
        )
    }
}
