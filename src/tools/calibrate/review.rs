//! Decides which sweeps to trust, and fits the library's constants to them.

use super::{CalibrateError, Criteria, Flaw, Sweep};
use crate::formats::topology::{Machine, write_machine};
use crate::model::library::Constants;
use crate::support::units::Picos;
use crate::synth::{Effort, Options};
use crate::tools::cluster::Cluster;
use crate::tools::predict::{Fit, PredictError, Predictor, Series, Settings, Workload, checked};
use itertools::izip;
use std::io::{self, Write};

/// The sweeps of one cluster, judged. Each list has an entry for each sweep.
pub struct Review<'a> {
    pub cluster: &'a Cluster,
    pub sweeps: &'a [Sweep],
    /// The time of a healthy machine for each row, where that is known.
    pub healthy: Vec<Option<Vec<Picos>>>,
    pub flaws: Vec<Vec<Flaw>>,
    /// Whether a fit may use it.
    pub usable: Vec<bool>,
    /// What [`Self::fit`] found.
    pub constants: Option<Constants>,
    workloads: Vec<Workload<'a>>,
}

impl<'a> Review<'a> {
    /// `predictor` is that of `cluster`.
    pub fn new(
        (cluster, predictor): (&'a Cluster, &'a Predictor<'a>),
        sweeps: &'a [Sweep],
        criteria: &Criteria,
    ) -> Result<Self, CalibrateError> {
        let workload = |sweep: &Sweep| {
            let workload = Workload::new(&predictor.fabric, &sweep.task(), &Settings::default());
            workload.map_err(|error| CalibrateError::NoPrediction(sweep.log.clone(), error))
        };
        let (workloads, machine) = (sweeps.iter().map(workload).collect::<Result<Vec<_>, _>>()?, &cluster.machine);
        let usual = machine.gpu.and_then(|gpu| gpu.generation).map(|_| machine.unfitted());
        let healthy = izip!(sweeps, &workloads).map(|(sweep, it)| times(sweep, it, Some(&usual?)).ok());
        let healthy: Vec<_> = healthy.collect();
        let flaws = sweeps.iter().zip(&healthy).map(|(sweep, times)| criteria.flaws(sweep, times.as_deref(), sweeps));
        let flaws: Vec<_> = flaws.collect();
        let usable = sweeps.iter().zip(&flaws).map(|(sweep, flaws)| criteria.fits(sweep, flaws)).collect();
        Ok(Self { cluster, sweeps, healthy, flaws, usable, constants: None, workloads })
    }

    pub fn usable_sweeps(&self) -> Vec<&'a Sweep> {
        self.sweeps.iter().zip(&self.usable).filter_map(|(sweep, is_usable)| is_usable.then_some(sweep)).collect()
    }

    pub fn each_flaw(&self) -> impl Iterator<Item = (&Sweep, Flaw)> {
        self.sweeps.iter().zip(&self.flaws).flat_map(|(sweep, flaws)| flaws.iter().map(move |&flaw| (sweep, flaw)))
    }

    /// Where a fit begins.
    pub fn start(&self) -> Constants {
        self.cluster.machine.constants().unwrap_or_else(|| self.cluster.machine.unfitted())
    }

    /// Fits nothing if no sweep is usable.
    pub fn fit(&mut self, options: &Options) {
        let usable = izip!(self.sweeps, &self.workloads, &self.usable).filter(|it| *it.2);
        let series = usable.map(|(sweep, workload, _)| Series {
            set: 0,
            workload,
            times: sweep.rows.iter().map(|row| (row.size, row.time)).collect(),
        });
        let (series, is_known) = (Vec::from_iter(series), self.healthy.iter().any(Option::is_some));
        let searches = match options.effort {
            Effort::Quick => 1,
            Effort::Normal => 4,
            Effort::Thorough => 32,
        };
        let fit = Fit { start: &[self.start()], series: &series, pull: Fit::KNOWN, is_free: &|_, _| true };
        let search = if is_known { Fit::best_of } else { Fit::guessing };
        self.constants = (!series.is_empty()).then(|| search(&fit, searches, options.seed)[0]);
    }

    /// A time for each row of each sweep, with the fitted constants if there are any.
    pub fn predict(&self) -> Result<Vec<Vec<Picos>>, PredictError> {
        let constants = self.constants.or_else(|| self.cluster.machine.constants());
        izip!(self.sweeps, &self.workloads)
            .map(|(sweep, workload)| times(sweep, workload, constants.as_ref()))
            .collect()
    }

    /// Writes the fitted topology. Constants go with one server, so that `--nodes` still applies to the file.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Cluster { topology, machine, server } = self.cluster;
        let library = self.constants.map(|constants| constants.changed_from(&machine.unfitted()));
        write_machine(server.as_ref().unwrap_or(topology), &Machine { library, ..machine.clone() }, out)
    }
}

/// No time is under its row's bound.
fn times(sweep: &Sweep, workload: &Workload<'_>, constants: Option<&Constants>) -> Result<Vec<Picos>, PredictError> {
    let (lines, rows) = (workload.lines(constants), sweep.rows.iter().zip(&sweep.bounds));
    rows.map(|(row, bound)| checked(workload.time(&lines, row.size).micros.max(bound.micros()))).collect()
}
