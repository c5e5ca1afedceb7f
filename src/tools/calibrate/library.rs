//! The model of the library, held against the logs and fitted to them.

use super::{LARGE, Row, Sweep};
use crate::model::collective::Job;
use crate::model::library::Constants;
use crate::model::topology::Topology;
use crate::support::units::{Bytes, Picos};
use crate::tools::predict::{self, Series, Workload};
use rayon::prelude::*;

/// From each size up, healthy machines lie within this factor of the prediction, either way. Launching costs decide
/// small sizes, and differ most. Set by hand around the published runs.
const BANDS: [(Bytes, f64); 3] = [(LARGE, 1.2), (Bytes(1 << 20), 1.7), (Bytes(0), 2.5)];

/// How a result compares with those of healthy machines of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Slow,
    Normal,
    Fast,
}

impl Health {
    /// `usual` is the prediction by the constants of its generation.
    pub fn of(row: &Row, usual: Picos) -> Self {
        let band = BANDS.iter().find(|band| row.reaches(band.0)).map_or(1.0, |band| band.1);
        match row.time.micros() / usual.micros() {
            ratio if ratio > band => Self::Slow,
            ratio if ratio * band < 1.0 => Self::Fast,
            _ => Self::Normal,
        }
    }
}

/// The sweeps as the library sees them. It has no model of a gather or a scatter.
pub struct Library<'a>(Vec<(&'a Sweep, Workload)>);

impl<'a> Library<'a> {
    pub fn new(topology: &Topology, sweeps: &'a [Sweep]) -> Option<Self> {
        let workload = |sweep: &'a Sweep| {
            let job = Job::new(&sweep.collective(sweep.rows.iter().max_by_key(|row| row.size)?), topology).ok()?;
            Some((sweep, Workload::new(topology, &job).ok()?))
        };
        sweeps.par_iter().map(workload).collect::<Option<_>>().map(Self)
    }

    /// For each row of each sweep.
    pub fn predict(&self, constants: &Constants) -> Vec<Vec<Picos>> {
        let times = |(sweep, workload): &(&Sweep, Workload)| {
            let lines = workload.lines(constants);
            sweep
                .rows
                .iter()
                .zip(&sweep.bounds)
                .map(|(row, &bound)| workload.predict(&lines, row.size, bound).time)
                .collect()
        };
        self.0.iter().map(times).collect()
    }

    /// To the sweeps that the links can explain, if there are any.
    pub fn fit(&self, start: Constants) -> Option<Constants> {
        let usable = self.0.iter().filter(|(sweep, _)| sweep.excess.is_none());
        let times = |sweep: &Sweep| sweep.rows.iter().map(|row| (row.size, row.time)).collect();
        let series: Vec<_> = usable.map(|(sweep, workload)| Series { set: 0, workload, times: times(sweep) }).collect();
        (!series.is_empty()).then(|| predict::fit(&[start], &series)[0])
    }
}
