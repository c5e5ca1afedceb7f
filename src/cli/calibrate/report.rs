//! Measured, predicted and bound, and the fitted figures.

use crate::cli::output::{self, Align, Format, HEADING, print_csv, write_table};
use serde::Serialize;
use std::io::{self, Write};
use tacos::calibrate::{ClassFit, Excess, Fit, Sweep};
use tacos::{Bytes, Picos, Topology};

#[derive(Serialize)]
pub struct Report<'a> {
    topology: &'a str,
    fitted: bool,
    startup_us: f64,
    link_classes: Vec<Class>,
    tables: Vec<Table<'a>>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Class {
    joins: &'static str,
    links: usize,
    given_bandwidth_gb_per_s: f64,
    bandwidth_gb_per_s: f64,
    bandwidth_fitted: bool,
    given_latency_us: f64,
    latency_us: f64,
    latency_fitted: bool,
}

#[derive(Serialize)]
struct Table<'a> {
    log: &'a str,
    collective: &'static str,
    ranks: usize,
    fitted: bool,
    large_from_bytes: u64,
    efficiency: f64,
    worst_large_error: f64,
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
}

impl Class {
    fn new(&ClassFit { given, bandwidth, latency }: &ClassFit) -> Self {
        Self {
            joins: given.joins,
            links: given.links,
            given_bandwidth_gb_per_s: given.bandwidth.bytes_per_second() / 1e9,
            bandwidth_gb_per_s: bandwidth.unwrap_or(given.bandwidth).bytes_per_second() / 1e9,
            bandwidth_fitted: bandwidth.is_some(),
            given_latency_us: given.latency.micros(),
            latency_us: latency.unwrap_or(given.latency).micros(),
            latency_fitted: latency.is_some(),
        }
    }
}

impl<'a> Report<'a> {
    pub fn new(given: &'a Topology, fit: Option<&Fit>, sweeps: &'a [Sweep], predicted: &[Vec<Picos>]) -> Self {
        let (mut tables, mut rows) = (Vec::new(), Vec::new());
        for (table, (sweep, predicted)) in sweeps.iter().zip(predicted).enumerate() {
            let (first, collective, large_from_bytes) = (rows.len(), sweep.kind.name(), sweep.large_from().0);
            rows.extend(sweep.rows.iter().zip(predicted).zip(&sweep.bounds).map(|((row, predicted), bound)| Row {
                table,
                collective,
                size_bytes: row.size.0,
                measured_us: row.time.micros(),
                predicted_us: predicted.micros(),
                lower_bound_us: bound.micros(),
                error: predicted.micros() / row.time.micros() - 1.0,
                efficiency: bound.micros() / row.time.micros(),
                measured_busbw_gb_per_s: row.busbw,
            }));
            let large = rows[first..].iter().filter(|row| row.size_bytes >= large_from_bytes);
            tables.push(Table {
                log: &sweep.log,
                collective,
                ranks: sweep.ranks,
                fitted: fit.is_some() && sweep.excess.is_none(),
                large_from_bytes,
                efficiency: sweep.efficiency(),
                worst_large_error: large.map(|row| row.error.abs()).fold(0.0, f64::max),
                explanation: sweep.excess.map(|excess| explain(sweep, excess)),
            });
        }
        let unfitted = |given| Class::new(&ClassFit { given, bandwidth: None, latency: None });
        let link_classes = match fit {
            Some(fit) => fit.classes.iter().map(Class::new).collect(),
            None => given.link_classes().into_iter().map(unfitted).collect(),
        };
        let startup_us = fit.map_or(given, |fit| &fit.topology).startup().micros();
        Self { topology: given.name(), fitted: fit.is_some(), startup_us, link_classes, tables, rows }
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

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for (index, table) in self.tables.iter().enumerate() {
            let Table { collective, ranks, .. } = table;
            writeln!(out, "{HEADING}{collective} on {ranks} ranks, from {}{HEADING:#}", output::printable(table.log))?;
            let heading = ["Size", "Measured us", "Predicted us", "Error", "Bound us", "Of bound", "busbw GB/s"];
            let rows = self.rows.iter().filter(|row| row.table == index).map(|row| {
                vec![
                    Bytes(row.size_bytes).to_string(),
                    format!("{:.1}", row.measured_us),
                    format!("{:.1}", row.predicted_us),
                    format!("{:+.1}%", 100.0 * row.error),
                    format!("{:.1}", row.lower_bound_us),
                    format!("{:.1}%", 100.0 * row.efficiency),
                    format!("{:.2}", row.measured_busbw_gb_per_s),
                ]
            });
            write_table(heading, rows, Align::Right, out)?;
            writeln!(
                out,
                "From {} up the machine reaches {:.1}% of the bound, and predictions are within {:.1}%.",
                Bytes(table.large_from_bytes),
                100.0 * table.efficiency,
                100.0 * table.worst_large_error
            )?;
            table.explanation.iter().try_for_each(|text| writeln!(out, "{text}"))?;
            writeln!(out)?;
        }
        self.write_model(out)
    }

    fn write_model(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.fitted {
            return writeln!(out, "Nothing was fitted: predictions are simulated times on the topology as given.");
        }
        output::field(out, "Fitted start-up", format_args!("{:.3} us", self.startup_us))?;
        let figure = |fitted, value: f64| if fitted { format!("{value:.3}") } else { "as given".into() };
        let heading = ["Links", "Count", "Given GB/s", "Fitted GB/s", "Given us", "Fitted us"];
        let rows = self.link_classes.iter().map(|class| {
            vec![
                class.joins.into(),
                class.links.to_string(),
                figure(true, class.given_bandwidth_gb_per_s),
                figure(class.bandwidth_fitted, class.bandwidth_gb_per_s),
                figure(true, class.given_latency_us),
                figure(class.latency_fitted, class.latency_us),
            ]
        });
        write_table(heading, rows, Align::Right, out)?;
        if self.link_classes.iter().any(|class| !class.bandwidth_fitted || !class.latency_fitted) {
            writeln!(
                out,
                "A figure stays as given if the logs do not constrain it, or ask for more than its bandwidth."
            )?;
        }
        writeln!(out, "Predictions are simulated times on the fitted topology; bounds are those of the given one.")
    }
}

fn explain(sweep: &Sweep, Excess { row, bound, in_switch_reduction }: Excess) -> String {
    let cause = if in_switch_reduction {
        "That points to in-switch reduction (NVLS or SHARP), which the model lacks; NCCL_NVLS_ENABLE=0 turns NVLS off."
    } else {
        "The machine has more or faster links than the topology. Check its bandwidths, unless they are fitted ones."
    };
    format!(
        "At {} the {} measures a busbw of {:.0} GB/s, above the links' bound of {:.0}, so it is not fitted.\n{cause}",
        row.size,
        sweep.kind,
        row.busbw,
        sweep.busbw(row.size, bound)
    )
}
