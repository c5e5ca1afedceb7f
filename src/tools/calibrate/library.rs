//! The model of the library, compared with the logs and fitted to them.

use super::{LARGE, Row, Sweep};
use crate::model::collective::Job;
use crate::model::library::Constants;
use crate::model::topology::Topology;
use crate::support::units::{Bytes, Picos};
use crate::tools::predict::{self, Series, Workload};
use rayon::prelude::*;

/// From each size up, healthy machines lie within this factor of the prediction, either way. Launching costs decide
/// small sizes, and differ most. Set by hand around the published runs.
const BANDS: [(Bytes, f64); 3] = [(LARGE, 1.2), (Bytes(1 << 20), MEDIUM_BAND), (Bytes(0), 2.5)];
pub(super) const MEDIUM_BAND: f64 = 1.7;

/// How a result compares with those of healthy machines of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Slow,
    Normal,
    Fast,
}

impl Health {
    /// `healthy` is the prediction by the constants of its generation.
    pub fn of(row: &Row, healthy: Picos) -> Self {
        let band = BANDS.iter().find(|band| row.reaches(band.0)).map_or(1.0, |band| band.1);
        match row.time.micros() / healthy.micros() {
            ratio if ratio > band => Self::Slow,
            ratio if ratio * band < 1.0 => Self::Fast,
            _ => Self::Normal,
        }
    }
}

/// The sweeps as the library sees them. It has no model of a gather or a scatter.
pub struct Library<'a>(Vec<(&'a Sweep, Option<Workload>)>);

impl<'a> Library<'a> {
    pub fn new(topology: &Topology, sweeps: &'a [Sweep]) -> Self {
        let workload = |sweep: &Sweep| {
            let job = Job::new(&sweep.collective(sweep.rows.iter().max_by_key(|row| row.size)?), topology).ok()?;
            Workload::new(topology, &job).ok()
        };
        Self(sweeps.par_iter().map(|sweep| (sweep, workload(sweep))).collect())
    }

    pub fn models_all(&self) -> bool {
        self.0.iter().all(|(_, workload)| workload.is_some())
    }

    /// For each row of each sweep that it has a model of.
    pub fn predict(&self, constants: &Constants) -> Vec<Option<Vec<Picos>>> {
        let times = |(sweep, workload): &(&Sweep, Option<Workload>)| {
            let workload = workload.as_ref()?;
            let (lines, rows) = (workload.lines(constants), sweep.rows.iter().zip(&sweep.bounds));
            Some(rows.map(|(row, &bound)| workload.predict(&lines, row.size, bound).time).collect())
        };
        self.0.iter().map(times).collect()
    }

    /// Fits to the `usable` sweeps, if there are any.
    pub fn fit(&self, start: Constants, usable: &[bool]) -> Option<Constants> {
        let series = self.0.iter().zip(usable).filter(|it| *it.1).filter_map(|((sweep, workload), _)| {
            let times = sweep.rows.iter().map(|row| (row.size, row.time)).collect();
            Some(Series { set: 0, workload: workload.as_ref()?, times })
        });
        let series: Vec<_> = series.collect();
        (!series.is_empty()).then(|| predict::fit(&[start], &series)[0])
    }
}
