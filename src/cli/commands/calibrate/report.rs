//! Measured, predicted and bound, and the fitted figures.

use crate::cli::output::{self, Align, Format, HEADING, print_csv, write_table};
use crate::model::library::SPECS;
use crate::support::units::{Bytes, Picos};
use crate::tools::calibrate::{ClassFit, Excess, Health, LinkFit, Review, Sweep};
use crate::tools::predict::library_name;
use itertools::izip;
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::{self, Write};

#[derive(Serialize)]
pub struct Report<'a> {
    topology: &'a str,
    fitted: bool,
    startup_us: f64,
    startup_fitted: bool,
    /// The library whose model gave the predictions, if they are not simulated times, and its fitted constants.
    library: Option<&'static str>,
    constants: Option<BTreeMap<&'static str, f64>>,
    failures: &'a [String],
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
    npus: Vec<u32>,
    fitted: bool,
    flaws: Vec<&'static str>,
    large_from_bytes: u64,
    efficiency: f64,
    worst_large_error: f64,
    /// A fit to one size always meets it, and one without a bandwidth predicts no large size.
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
    pub fn new(review: &Review<'a>, predicted: &[Vec<Picos>], failures: &'a [String]) -> Self {
        let &Review { cluster, sweeps, constants, .. } = review;
        let fit = review.links.as_ref();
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
            let fitted = review.is_fitted() && review.usable[table];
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
                error_is_telling: match fit {
                    Some(LinkFit { evidence, .. }) => evidence.tells_bandwidth && evidence.smallest < evidence.largest,
                    None => !fitted || sweep.rows.len() > 1,
                },
                explanation: sweep.excess.map(|excess| explain(sweep, excess)),
            });
        }
        let unfitted = |given| Class::new(&ClassFit { given, bandwidth: None, latency: None });
        let link_classes = match fit {
            Some(fit) => fit.classes.iter().map(Class::new).collect(),
            None => cluster.topology.link_classes().into_iter().map(unfitted).collect(),
        };
        Self {
            topology: cluster.topology.name(),
            fitted: review.is_fitted(),
            startup_us: review.topology().startup().micros(),
            startup_fitted: fit.is_some_and(|fit| fit.evidence.tells_fixed_costs),
            library: review.uses_library().then(|| library_name(&cluster.machine).unwrap_or("the library")),
            constants: constants.map(|constants| SPECS.iter().map(|spec| spec.name).zip(constants.0).collect()),
            failures,
            link_classes,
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
        if let Some(library) = self.library {
            let constants = if self.fitted { "fitted to these logs" } else { "as given" };
            return writeln!(out, "Predictions are those of the model of {library}, with its constants {constants}.");
        }
        if !self.fitted {
            return writeln!(out, "Nothing was fitted: predictions are simulated times on the topology as given.");
        }
        let startup = if self.startup_fitted { format!("{:.3} us", self.startup_us) } else { "as given".into() };
        output::field(out, "Fitted start-up", startup)?;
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
