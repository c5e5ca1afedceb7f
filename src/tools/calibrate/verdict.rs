//! What is wrong with a table. The gate and the fit both go by this.

use super::evidence::tells_bandwidth;
use super::health::MEDIUM_BAND;
use super::{CalibrateError, Excess, Health, LARGE, Row, Shortfall, Sweep};
use crate::model::gpu::Gpu;
use crate::support::units::{Bytes, Picos};

/// Below this size, the spread of healthy machines hides a link at half its speed. The usual short sweep ends here.
pub const GATED: Bytes = Bytes(LARGE.0 / 2);

/// A healthy run may beat effective link speeds by this factor, and `--min-efficiency` may be given a file of those.
const OVER_FITTED: f64 = 1.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// It crashed, found wrong values or ended early.
    Failed,
    OtherGpu {
        logged: &'static str,
        named: &'static str,
    },
    /// It is faster than the links allow, even if every switch that can reduce did.
    Impossible(Excess),
    /// With the time that a healthy machine takes for that row.
    Slow {
        row: Row,
        healthy: Picos,
    },
    Inefficient {
        least: f64,
    },
    MissingGpus(Shortfall),
    /// No table of these ranks has a size that shows their bandwidth.
    TooSmall,
}

impl Flaw {
    pub fn is_slowness(self) -> bool {
        matches!(self, Self::Slow { .. } | Self::Inefficient { .. })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::OtherGpu { .. } => "other-gpu",
            Self::Impossible(_) => "impossible",
            Self::Slow { .. } => "slow",
            Self::Inefficient { .. } => "inefficient",
            Self::MissingGpus(_) => "missing-gpus",
            Self::TooSmall => "too-small",
        }
    }
}

/// What the user asks of the tables.
#[derive(Clone, Copy, Debug)]
pub struct Criteria {
    /// The topology's GPU.
    pub gpu: Option<Gpu>,
    /// Whether a table must keep up with healthy machines.
    pub gates_health: bool,
    pub min_efficiency: Option<f64>,
    pub wants_fit: bool,
    pub fits_slow: bool,
}

impl Criteria {
    /// Refuses a gate that has no healthy machines to compare with.
    pub fn checked(self) -> Result<Self, CalibrateError> {
        let is_known = self.gpu.is_some_and(|gpu| gpu.generation.is_some());
        if self.gates_health && !is_known { Err(CalibrateError::NoGeneration) } else { Ok(self) }
    }

    pub fn is_gate(&self) -> bool {
        self.gates_health || self.min_efficiency.is_some()
    }

    /// `healthy` has the times of a healthy machine, if they are known. `all` includes `sweep`.
    pub(super) fn flaws(&self, sweep: &Sweep, healthy: Option<&[Picos]>, all: &[Sweep]) -> Vec<Flaw> {
        let gpus = sweep.gpu.zip(self.gpu).filter(|(a, b)| a.generation != b.generation && a.arch != b.arch);
        let alike = all.iter().filter(|other| other.npus == sweep.npus && other.hosts == sweep.hosts);
        let can_judge = |row: &Row| if self.gates_health { row.reaches(GATED) } else { tells_bandwidth(row) };
        let flaws = [
            sweep.has_failed.then_some(Flaw::Failed),
            gpus.map(|(logged, named)| Flaw::OtherGpu { logged: logged.name, named: named.name }),
            sweep.excess.filter(|excess| !excess.in_switch_reduction).map(Flaw::Impossible),
            healthy.and_then(|healthy| slow(sweep, healthy)),
            self.min_efficiency.filter(|&least| sweep.efficiency() < least).map(|least| Flaw::Inefficient { least }),
            sweep.shortfall.map(Flaw::MissingGpus),
            (!alike.flat_map(|other| &other.rows).any(can_judge)).then_some(Flaw::TooSmall),
        ];
        flaws.into_iter().flatten().collect()
    }

    pub fn fails_gate(&self, flaw: Flaw) -> bool {
        match flaw {
            _ if self.gates_health => true,
            Flaw::Slow { .. } => false,
            Flaw::Impossible(it) => self.is_gate() && it.bound.micros() > OVER_FITTED * it.row.time.micros(),
            _ => self.is_gate(),
        }
    }

    /// A table with few ranks or small sizes is still a true measurement.
    pub fn bars_fit(&self, flaw: Flaw) -> bool {
        matches!(flaw, Flaw::Failed | Flaw::OtherGpu { .. } | Flaw::Impossible(_))
            || (flaw.is_slowness() && !self.fits_slow)
    }

    /// The fit cannot explain a table that beats the links, even where reduction in a switch does.
    pub(super) fn fits(&self, sweep: &Sweep, flaws: &[Flaw]) -> bool {
        sweep.excess.is_none() && !flaws.iter().any(|&flaw| self.bars_fit(flaw))
    }
}

/// A sweep is slow if half of its large sizes are, or if one of them is outside even the band for medium sizes. Small
/// sizes depend on how the test is launched, so they count only in a sweep that has no others.
fn slow(sweep: &Sweep, healthy: &[Picos]) -> Option<Flaw> {
    let from = sweep.large_from();
    let large = sweep.rows.iter().zip(healthy).filter(|(row, _)| row.size >= from);
    let (slow, rest): (Vec<_>, Vec<_>) = large.partition(|(row, healthy)| Health::of(row, **healthy) == Health::Slow);
    let is_far = |(row, healthy): &&(&Row, &Picos)| row.time.micros() > MEDIUM_BAND * healthy.micros();
    let &(&row, &healthy) = slow.last().filter(|_| slow.len() >= rest.len()).or(slow.iter().rfind(is_far))?;
    Some(Flaw::Slow { row, healthy })
}
