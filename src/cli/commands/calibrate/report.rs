//! Measured, predicted and bound, and the fitted constants.

use crate::cli::output::{self, Align, Format, HEADING, print_csv, write_table};
use crate::model::library::SPECS;
use crate::support::units::{Bytes, Picos};
use crate::tools::calibrate::{Excess, Health, Review, Sweep};
use itertools::izip;
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::{self, Write};

#[derive(Serialize)]
pub struct Report<'a> {
    topology: &'a str,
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
    pub fn new(review: &Review<'a>, predicted: &[Vec<Picos>], failures: &'a [String]) -> Self {
        let &Review { cluster, sweeps, constants, .. } = review;
        let (mut tables, mut rows) = (Vec::new(), Vec::new());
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
            tables.push(Table {
                log: &sweep.log,
                collective,
                ranks: sweep.npus.len(),
                npus: sweep.npus.iter().map(|npu| npu.0).collect(),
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

    fn write_health(&self, table: usize, out: &mut dyn Write) -> io::Result<()> {
        let rows = || self.rows.iter().filter(|row| row.table == table);
        for (health, word) in [(Health::Slow, "Slower"), (Health::Fast, "Faster")] {
            let sizes: Vec<_> =
                rows().filter(|row| row.health == Some(health)).map(|row| Bytes(row.size_bytes).to_string()).collect();
            if !sizes.is_empty() {
                writeln!(out, "{word} than healthy machines of this kind at {}.", sizes.join(", "))?;
            }
        }
        if rows().all(|row| row.health == Some(Health::Normal)) {
            writeln!(out, "Every size is normal for a healthy machine of this kind.")?;
        }
        Ok(())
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
            let (from, share) = (Bytes(table.large_from_bytes), 100.0 * table.efficiency);
            write!(out, "From {from} up the machine reaches {share:.1}% of the bound")?;
            if table.error_is_telling {
                write!(out, ", and predictions are within {:.1}%", 100.0 * table.worst_large_error)?;
            }
            writeln!(out, ".")?;
            self.write_health(index, out)?;
            if self.fitted && !table.fitted && table.explanation.is_none() {
                writeln!(out, "This table is left out of the fit.")?;
            }
            table.explanation.iter().try_for_each(|text| writeln!(out, "{text}"))?;
            writeln!(out)?;
        }
        self.write_model(out)
    }

    fn write_model(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.moved.is_empty() {
            let rows = self.moved.iter().map(|(name, from, to)| [(*name).to_owned(), from.to_string(), to.to_string()]);
            write_table(["Constant", "Given", "Fitted"], rows, Align::Left, out)?;
            writeln!(out)?;
        }
        let basis = match self.model {
            "plain" => "on the nominal links, with no cost of its own. Nothing was fitted",
            _ if self.fitted => "with its constants fitted to these logs",
            _ => "with its constants as given. Nothing was fitted",
        };
        writeln!(out, "Predictions are those of the model of {}, {basis}.", self.library)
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
