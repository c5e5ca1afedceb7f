//! A log's table, checked against a fabric and set beside its bounds.

use super::Row;
use super::log::Table;
use crate::bound::lower_bound;
use crate::collective::{Collective, Job, Kind};
use crate::input::{InputError, Source};
use crate::topology::Topology;
use crate::units::{Bytes, Picos};
use rayon::prelude::*;

/// From this size up, bandwidth decides the time.
pub const LARGE: Bytes = Bytes(256 << 20);

/// Logs round their times, so a result may pass the bound by this factor.
const ROUNDING: f64 = 1.005;

/// Measurements of one collective on all the working NPUs.
#[derive(Clone, Debug, PartialEq)]
pub struct Sweep {
    pub log: String,
    pub kind: Kind,
    pub ranks: usize,
    pub rows: Vec<Row>,
    /// Each row's lower bound on the fabric as given.
    pub bounds: Vec<Picos>,
    /// Set if the machine did what the links cannot, which keeps the whole sweep out of a fit.
    pub excess: Option<Excess>,
}

/// The row that beats the links' bandwidth by most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Excess {
    pub row: Row,
    /// The least time that the links' bandwidth allows.
    pub bound: Picos,
    /// Whether switches that add would explain it. They at most halve the traffic of an all-reduce.
    pub in_switch_reduction: bool,
}

impl Sweep {
    /// Takes `table` as a run of `kind` on `topology`, unless the log itself says otherwise.
    pub fn new(source: &Source, table: Table, kind: Kind, topology: &Topology) -> Result<Self, InputError> {
        let refuse = |cause: String| source.error_at(table.span.clone(), cause);
        let ranks = topology.healthy_npus().count();
        if let Some(logged) = table.ranks.filter(|&logged| logged as usize != ranks) {
            return Err(refuse(format!(
                "the log has {logged} ranks, but the topology has {ranks} working NPUs; give the topology that it ran on"
            )));
        }
        if ranks < 2 {
            return Err(refuse("a single rank uses no link; measure two or more".into()));
        }
        check_kind(&table, kind, ranks).map_err(refuse)?;

        let mut wires = topology.to_builder();
        wires.startup = Picos::ZERO;
        wires.links.iter_mut().for_each(|link| link.latency = Picos::ZERO);
        let wires = wires.build().map_err(|error| refuse(error.to_string()))?;
        let mut sweep = Self { log: source.name.clone(), kind, ranks, rows: table.rows, bounds: vec![], excess: None };
        let jobs = sweep.rows.iter().map(|row| Job::new(&sweep.collective(row), topology));
        let jobs = jobs.collect::<Result<Vec<_>, _>>().map_err(|error| refuse(error.to_string()))?;
        sweep.bounds = jobs.par_iter().map(|job| lower_bound(topology, job).time).collect();

        // Latencies are guesses that the fit may lower, so only beating the bandwidth counts.
        let ratio = |bound: Picos, row: &Row| bound.micros() / row.time.micros();
        let rows = sweep.rows.iter().zip(&sweep.bounds).zip(&jobs);
        let fast = rows.filter(|((row, bound), _)| ratio(**bound, row) > ROUNDING);
        let fast = fast.map(|((row, _), job)| (lower_bound(&wires, job).time, row));
        let fastest = fast.max_by(|a, b| ratio(a.0, a.1).total_cmp(&ratio(b.0, b.1)));
        sweep.excess = fastest.filter(|&(bound, row)| ratio(bound, row) > ROUNDING).map(|(bound, &row)| Excess {
            row,
            bound,
            in_switch_reduction: kind == Kind::AllReduce
                && !topology.switches().is_empty()
                && ratio(bound, &row) <= kind.bus_factor(ranks) * ROUNDING,
        });
        Ok(sweep)
    }

    pub(super) fn collective(&self, row: &Row) -> Collective {
        Collective { root: if self.kind.has_root() { row.root } else { 0 }, ..Collective::new(self.kind, row.size) }
    }

    /// The bus bandwidth of `size` in `time`, in GB/s.
    pub fn busbw(&self, size: Bytes, time: Picos) -> f64 {
        size.0 as f64 / time.seconds() / 1e9 * self.kind.bus_factor(self.ranks)
    }

    /// [`LARGE`], less what nccl-tests may round away, or the largest size of a sweep that ends earlier.
    pub fn large_from(&self) -> Bytes {
        let sizes = || self.rows.iter().map(|row| row.size);
        sizes().filter(|size| size.0 >= LARGE.0 / 100 * 99).min().or(sizes().max()).unwrap_or(LARGE)
    }

    /// The bounds over the measured times, each summed over the large sizes.
    pub fn efficiency(&self) -> f64 {
        let from = self.large_from();
        let large = || self.rows.iter().zip(&self.bounds).filter(|(row, _)| row.size >= from);
        large().map(|(_, bound)| bound.micros()).sum::<f64>() / large().map(|(row, _)| row.time.micros()).sum::<f64>()
    }
}

/// The ratio of the two bandwidths and the reduction column both betray a wrong collective.
fn check_kind(table: &Table, kind: Kind, ranks: usize) -> Result<(), String> {
    let advice =
        if table.kind.is_some() { "check that the log is whole" } else { "check --collective and the topology" };
    let factor = kind.bus_factor(ranks);
    for row in &table.rows {
        if (row.busbw - row.algbw * factor).abs() > 0.016 + 0.005 * row.busbw {
            return Err(format!(
                "at {} busbw is {} and algbw {}, but for {kind} on {ranks} ranks their ratio is {factor:.3}; {advice}",
                row.size, row.busbw, row.algbw
            ));
        }
        match (kind, row.reduces) {
            (Kind::AllGather, Some(true)) => return Err(format!("the rows name a reduction, unlike {kind}; {advice}")),
            (Kind::AllReduce | Kind::ReduceScatter | Kind::Reduce, Some(false) | None) => {
                return Err(format!("the rows name no reduction, unlike {kind}; {advice}"));
            }
            _ => {}
        }
    }
    Ok(())
}
