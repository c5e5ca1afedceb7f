//! Decides which sweeps to trust, and whether to fit the links or the library's constants to them.

use super::library::Library;
use super::{CalibrateError, Criteria, Flaw, LinkFit, Row, Sweep, fit};
use crate::formats::topology::{Machine, write_machine, write_toml};
use crate::judge::sim::SimError;
use crate::model::library::Constants;
use crate::model::topology::Topology;
use crate::support::parallel::in_parallel;
use crate::support::units::Picos;
use crate::synth::{Options, SynthError, solve};
use crate::tools::cluster::Cluster;
use crate::tools::predict::constants_of;
use std::collections::BTreeMap;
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
    /// Set if the library's model predicts, in place of simulated schedules.
    library: Option<Library<'a>>,
    /// What [`Self::fit`] found: at most one of the two.
    pub links: Option<LinkFit>,
    pub constants: Option<Constants>,
}

impl<'a> Review<'a> {
    pub fn new(cluster: &'a Cluster, sweeps: &'a [Sweep], criteria: &Criteria) -> Result<Self, CalibrateError> {
        let Cluster { topology, machine, server } = cluster;
        let generation = machine.gpu.and_then(|gpu| gpu.generation);
        // Constants carry over to any number of servers. A fabric that stands alone gets its links fitted instead,
        // which `synth` then uses.
        let scales = server.is_some() || machine.network.nic.is_some() || machine.library.is_some();
        let library = (scales || generation.is_some()).then(|| Library::new(topology, sweeps));
        let healthy = match library.as_ref().zip(generation) {
            Some((library, generation)) => library.predict(&Constants::of(generation)),
            None => vec![None; sweeps.len()],
        };
        let library = library.filter(Library::models_all);
        if library.is_none() && criteria.gates_health {
            return Err(CalibrateError::NoModel);
        }
        let library = library.filter(|_| scales && (criteria.wants_fit || constants_of(machine).is_some()));
        let flaws = sweeps.iter().zip(&healthy).map(|(sweep, times)| criteria.flaws(sweep, times.as_deref(), sweeps));
        let flaws: Vec<_> = flaws.collect();
        let usable = sweeps.iter().zip(&flaws).map(|(sweep, flaws)| criteria.fits(sweep, flaws)).collect();
        Ok(Self { cluster, sweeps, healthy, flaws, usable, library, links: None, constants: None })
    }

    pub fn uses_library(&self) -> bool {
        self.library.is_some()
    }

    pub fn is_fitted(&self) -> bool {
        self.links.is_some() || self.constants.is_some()
    }

    pub fn usable_sweeps(&self) -> Vec<&'a Sweep> {
        self.sweeps.iter().zip(&self.usable).filter_map(|(sweep, is_usable)| is_usable.then_some(sweep)).collect()
    }

    pub fn each_flaw(&self) -> impl Iterator<Item = (&Sweep, Flaw)> {
        self.sweeps.iter().zip(&self.flaws).flat_map(|(sweep, flaws)| flaws.iter().map(move |&flaw| (sweep, flaw)))
    }

    /// Fits nothing if the usable sweeps determine no figure.
    pub fn fit(&mut self, seed: u64, progress: &(dyn Fn(f64) + Sync)) -> Result<(), SynthError> {
        match &self.library {
            Some(library) => self.constants = library.fit(self.best_constants(), &self.usable),
            None => self.links = fit::fit(&self.cluster.topology, &self.usable_sweeps(), seed, progress)?,
        }
        Ok(())
    }

    /// A time for each row of each sweep, with the fitted figures if there are any.
    pub fn predict(&self, options: &Options, progress: &(dyn Fn(f64) + Sync)) -> Result<Vec<Vec<Picos>>, SynthError> {
        let times = match &self.library {
            Some(library) => library.predict(&self.best_constants()).into_iter().flatten().collect(),
            None => self.simulate(options, progress)?,
        };
        if times.iter().flatten().any(|&time| time > Picos::LIMIT) { Err(SimError::TooLong.into()) } else { Ok(times) }
    }

    /// Writes the fitted topology. Constants go with one server, so that `--nodes` still applies to the file.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Cluster { topology, machine, server } = self.cluster;
        let Some(constants) = self.constants else { return write_toml(self.topology(), out) };
        let machine = Machine { library: Some(constants), ..machine.clone() };
        write_machine(server.as_ref().unwrap_or(topology), &machine, out)
    }

    /// With the fitted links, if there are any.
    pub fn topology(&self) -> &Topology {
        self.links.as_ref().map_or(&self.cluster.topology, |fit| &fit.topology)
    }

    fn best_constants(&self) -> Constants {
        self.constants.or_else(|| constants_of(&self.cluster.machine)).unwrap_or_else(Constants::prior)
    }

    /// Synthesizes each distinct job once.
    fn simulate(&self, options: &Options, progress: &(dyn Fn(f64) + Sync)) -> Result<Vec<Vec<Picos>>, SynthError> {
        let key = |sweep: &Sweep, row: &Row| (sweep.kind.name(), sweep.npus.clone(), row.size, row.root);
        let rows = self.sweeps.iter().flat_map(|sweep| sweep.rows.iter().map(move |row| (sweep, row)));
        let distinct: BTreeMap<_, _> = rows.map(|(sweep, row)| (key(sweep, row), sweep.collective(row))).collect();
        let time = |&(key, collective): &(_, _)| {
            solve(self.topology(), collective, options, &|_| {}).map(|found| (key, found.report.time))
        };
        let times = BTreeMap::from_iter(in_parallel(&Vec::from_iter(&distinct), progress, time)?);
        Ok(self.sweeps.iter().map(|sweep| sweep.rows.iter().map(|row| times[&key(sweep, row)]).collect()).collect())
    }
}
