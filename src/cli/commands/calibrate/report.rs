//! Measured, predicted and bound, and the fitted constants.

mod text;

use crate::cli::output::{self, Format, print_csv};
use crate::model::library::SPECS;
use crate::support::units::Picos;
use crate::tools::calibrate::{Excess, Health, Review, Sweep};
use itertools::{Itertools, izip};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Report<'a> {
    topology: &'a str,
    /// Whether the gate lets the logs through, if there is one.
    passed: Option<bool>,
    fitted: bool,
    /// The library whose model gave the predictions, where its constants came from, and the fitted ones.
    library: &'static str,
    model: &'static str,
    constants: Option<BTreeMap<&'static str, f64>>,
    /// Each constant that the fit moved, from and to.
    #[serde(skip)]
    moved: Vec<(&'static str, f64, f64)>,
    failures: &'a [String],
    tables: Vec<Table<'a>>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Table<'a> {
    log: &'a str,
    collective: &'static str,
    ranks: usize,
    npus: Vec<u32>,
    /// As the log names them, or else the fabric.
    hosts: Vec<String>,
    fitted: bool,
    flaws: Vec<&'static str>,
    large_from_bytes: u64,
    efficiency: f64,
    worst_large_error: f64,
    /// A fit to one size always meets it.
    #[serde(skip)]
    error_is_telling: bool,
    explanation: Option<String>,
}

#[derive(Serialize)]
struct Row {
    table: usize,
    collective: &'static str,
    size_bytes: u64,
    measured_us: f64,
    predicted_us: f64,
    lower_bound_us: f64,
    error: f64,
    efficiency: f64,
    measured_busbw_gb_per_s: f64,
    /// The time predicted for a healthy machine of its generation, and how the measured one compares.
    healthy_us: Option<f64>,
    health: Option<Health>,
}

impl<'a> Report<'a> {
    pub fn new(review: &Review<'a>, predicted: &[Vec<Picos>], failures: &'a [String], passed: Option<bool>) -> Self {
        let &Review { cluster, sweeps, constants, .. } = review;
        let (names, mut tables, mut rows) = (cluster.topology.host_names(), Vec::new(), Vec::new());
        for (table, (sweep, predicted)) in sweeps.iter().zip(predicted).enumerate() {
            let (first, collective, large_from_bytes) = (rows.len(), sweep.kind.name(), sweep.large_from().0);
            let healthy = |at: usize| review.healthy[table].as_ref().map(|times| times[at]);
            rows.extend(izip!(0.., &sweep.rows, predicted, &sweep.bounds).map(|(at, row, predicted, bound)| Row {
                table,
                collective,
                size_bytes: row.size.0,
                measured_us: row.time.micros(),
                predicted_us: predicted.micros(),
                lower_bound_us: bound.micros(),
                error: predicted.micros() / row.time.micros() - 1.0,
                efficiency: bound.micros() / row.time.micros(),
                measured_busbw_gb_per_s: row.busbw.unwrap_or(sweep.busbw(row.size, row.time)),
                healthy_us: healthy(at).map(Picos::micros),
                health: healthy(at).map(|time| Health::of(row, time)),
            }));
            let large = rows[first..].iter().filter(|row| row.size_bytes >= large_from_bytes);
            let fitted = constants.is_some() && review.usable[table];
            let own = sweep.npus.iter().filter_map(|&npu| Some(&names.place(npu)?.0.name));
            let hosts = sweep.hosts.iter().chain(own.filter(|_| sweep.hosts.is_empty())).unique().cloned().collect();
            tables.push(Table {
                log: &sweep.log,
                collective,
                ranks: sweep.npus.len(),
                npus: sweep.npus.iter().map(|npu| npu.0).collect(),
                hosts,
                fitted,
                flaws: review.flaws[table].iter().map(|flaw| flaw.name()).collect(),
                large_from_bytes,
                efficiency: sweep.efficiency(),
                worst_large_error: large.map(|row| row.error.abs()).fold(0.0, f64::max),
                error_is_telling: !fitted || sweep.rows.len() > 1,
                explanation: sweep.excess.map(|excess| explain(sweep, excess)),
            });
        }
        let both = constants.iter().flat_map(|fitted| izip!(SPECS, review.start().0, fitted.0));
        Self {
            topology: cluster.topology.name(),
            passed,
            fitted: constants.is_some(),
            library: cluster.machine.library_name().unwrap_or("the library"),
            model: if constants.is_some() { "fitted" } else { cluster.machine.model_name() },
            constants: constants.map(|constants| SPECS.iter().map(|spec| spec.name).zip(constants.0).collect()),
            moved: both.filter(|(_, from, to)| from != to).map(|(spec, from, to)| (spec.name, from, to)).collect(),
            failures,
            tables,
            rows,
        }
    }

    pub fn print(&self, format: Format) -> anyhow::Result<()> {
        match format {
            Format::Table => output::print(|out| self.write(out)),
            Format::Json => output::print_json(self),
            Format::Csv => {
                self.tables.iter().filter_map(|table| table.explanation.as_ref()).for_each(output::note);
                print_csv(&self.rows)
            }
        }
    }
}

fn explain(sweep: &Sweep, Excess { row, bound, in_switch_reduction }: Excess) -> String {
    let cause = if in_switch_reduction {
        "That points to in-switch reduction (NVLS or SHARP), in a switch that only forwards in this topology; name it in --reducing-switches."
    } else {
        "The topology understates the machine, which has more or faster links. Check its bandwidths, unless they are fitted."
    };
    format!(
        "At {} the {} measures a busbw of {:.0} GB/s, above the links' bound of {:.0}, so it is not fitted.\n{cause}",
        row.size,
        sweep.kind,
        row.busbw.unwrap_or(sweep.busbw(row.size, row.time)),
        sweep.busbw(row.size, bound)
    )
}
