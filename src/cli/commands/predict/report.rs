//! The predicted times, and what limits them.

use crate::cli::args::inputs::{Loaded, SEND_RECV};
use crate::cli::output::{self, Align, Format, print_csv, write_table};
use crate::formats::topology::Machine;
use crate::model::topology::Topology;
use crate::support::units::{Bytes, Picos};
use crate::tools::predict::{Forecast, Routing};
use serde::Serialize;
use std::io::{self, Write};

/// The table names no more hosts than this.
const LISTED_HOSTS: usize = 16;

#[derive(Serialize)]
pub struct Report<'a> {
    topology: &'a str,
    collective: &'static str,
    library: Option<&'static str>,
    /// A generation, `pcie`, `fitted` or `plain`.
    model: &'static str,
    interconnect: Option<&'static str>,
    routing: &'static str,
    ranks: usize,
    healthy_ranks: Option<usize>,
    nodes: usize,
    rings: Option<u32>,
    channels: Option<usize>,
    best_order: Option<&'a [String]>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    size_bytes: u64,
    time_us: f64,
    algbw_gb_per_s: f64,
    busbw_gb_per_s: f64,
    algorithm: &'static str,
    protocol: &'static str,
    lower_bound_us: f64,
    limit: String,
    /// Always `predicted`, so that a row still says so in a spreadsheet.
    basis: &'static str,
    p95_us: Option<f64>,
    healthy_time_us: Option<f64>,
    loss_percent: Option<f64>,
    best_order_us: f64,
}

/// A heading, and a row's cell if the column applies.
type Column<'a> = (&'static str, &'a dyn Fn(&Row) -> Option<String>);

impl<'a> Report<'a> {
    pub fn new(
        (topology, machine): (&'a Topology, &Machine),
        loaded: &Loaded,
        routing: Routing,
        forecast: &'a Forecast,
    ) -> Self {
        let &Forecast { ranks, healthy_ranks, nodes, bus_factor, rings, channels, .. } = forecast;
        let rows = forecast.rows.iter().map(|row| {
            let algbw = row.size.0 as f64 / row.time.max(Picos(1)).seconds() / 1e9;
            Row {
                size_bytes: row.size.0,
                time_us: row.time.micros(),
                algbw_gb_per_s: algbw,
                busbw_gb_per_s: algbw * bus_factor,
                algorithm: row.line.algorithm.name(),
                protocol: row.line.protocol.name(),
                lower_bound_us: row.bound.micros(),
                limit: output::printable(&row.limit),
                basis: "predicted",
                p95_us: row.p95.map(Picos::micros),
                healthy_time_us: row.healthy.map(Picos::micros),
                loss_percent: row.healthy.map(|healthy| 100.0 * (row.time.micros() / healthy.micros() - 1.0)),
                best_order_us: row.best_order.micros(),
            }
        });
        Self {
            topology: topology.name(),
            collective: if loaded.is_shift { SEND_RECV } else { loaded.collective.kind.name() },
            library: machine.library_name(),
            model: machine.model_name(),
            interconnect: (nodes > 1).then(|| machine.interconnect.unwrap_or_default().name()),
            routing: if routing == Routing::Adaptive { "adaptive" } else { "ecmp" },
            ranks,
            healthy_ranks,
            nodes,
            rings,
            channels,
            best_order: forecast.best_order.as_deref(),
            rows: rows.collect(),
        }
    }

    pub fn print(&self, format: Format) -> anyhow::Result<()> {
        match format {
            Format::Table => output::print(|out| self.write(out)),
            Format::Json => output::print_json(self),
            Format::Csv => print_csv(&self.rows),
        }
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { library, collective, ranks, model, .. } = self;
        let name =
            if self.topology.is_empty() { String::new() } else { format!(" on {}", output::printable(self.topology)) };
        let nodes = output::count(self.nodes, "node");
        let library = library.map(|name| format!("{name} ")).unwrap_or_default();
        let network =
            self.interconnect.filter(|_| *model != "plain").map(|it| format!(" over {it}")).unwrap_or_default();
        writeln!(
            out,
            "Predicted {library}{collective}{name}: {ranks} ranks in {nodes}{network}, by the {model} model\n"
        )?;

        let micros = |time: f64| format!("{time:.1}");
        let columns: [Column<'_>; 12] = [
            ("size\n", &|row| Some(Bytes(row.size_bytes).to_string())),
            ("time\n(us)", &|row| Some(micros(row.time_us))),
            ("p95\n(us)", &|row| row.p95_us.map(micros)),
            ("algbw\n(GB/s)", &|row| Some(format!("{:.2}", row.algbw_gb_per_s))),
            ("busbw\n(GB/s)", &|row| Some(format!("{:.2}", row.busbw_gb_per_s))),
            ("algo\n", &|row| Some(row.algorithm.to_owned())),
            ("proto\n", &|row| Some(row.protocol.to_owned())),
            ("bound\n(us)", &|row| Some(micros(row.lower_bound_us))),
            ("healthy\n(us)", &|row| row.healthy_time_us.map(micros)),
            ("loss\n", &|row| row.loss_percent.map(|loss| format!("{loss:.0}%"))),
            ("best order\n(us)", &|row| self.best_order.map(|_| micros(row.best_order_us))),
            ("limited by\n", &|row| Some(row.limit.clone())),
        ];
        let shown = || columns.iter().filter(|column| self.rows.iter().any(|row| column.1(row).is_some()));
        let rows = self.rows.iter().map(|row| shown().map(|column| column.1(row).unwrap_or_default()));
        write_table(shown().map(|column| column.0), rows, Align::RightButLast, out)?;

        writeln!(out, "\nThese times are predicted, not measured. No schedule is faster than the bound.")?;
        if self.rows.iter().any(|row| row.p95_us.is_some()) {
            writeln!(out, "The time is the median over ECMP's hashes, and one hash in twenty is slower than p95.")?;
        }
        if let Some(healthy) = self.healthy_ranks.filter(|&healthy| healthy != self.ranks) {
            writeln!(out, "The healthy job has {healthy} ranks.")?;
        }
        match self.best_order {
            Some(hosts) if hosts.len() <= LISTED_HOSTS => {
                writeln!(out, "The best order takes the hosts leaf by leaf: {}", output::printable(&hosts.join(",")))
            }
            Some(_) => writeln!(out, "The best order takes the hosts leaf by leaf; --format json lists them."),
            None if self.nodes > 2 => writeln!(out, "Ranking the same hosts leaf by leaf would gain nothing."),
            None => Ok(()),
        }
    }
}
