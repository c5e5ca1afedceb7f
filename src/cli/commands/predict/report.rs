//! The predicted times, and what limits them.

use crate::cli::args::inputs::{Loaded, SEND_RECV};
use crate::cli::output::{self, Align, Format, field, print_csv, summary, words, write_table};
use crate::formats::topology::Machine;
use crate::model::topology::Topology;
use crate::support::host_list;
use crate::support::units::{Bytes, Picos};
use crate::tools::predict::{Forecast, Routing};
use serde::Serialize;
use std::io::{self, Write};

/// The table names no more runs of hosts than this.
const LISTED_RUNS: usize = 16;

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(skip)]
    fabric: &'a Topology,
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
            fabric: topology,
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
        let Some(largest) = self.rows.iter().max_by_key(|row| row.size_bytes) else { return Ok(()) };
        self.write_verdict(largest, out)?;
        self.write_job(out)?;
        writeln!(out)?;
        self.write_sizes(out)?;
        let runs: Vec<_> = self.rows.chunk_by(|a, b| a.limit == b.limit).collect();
        if runs.len() == 1 {
            return Ok(());
        }
        let row = |run: &[Row]| match run {
            [first, .., last] => {
                [format!("{} to {}", Bytes(first.size_bytes), Bytes(last.size_bytes)), first.limit.clone()]
            }
            _ => [Bytes(run[0].size_bytes).to_string(), run[0].limit.clone()],
        };
        writeln!(out)?;
        write_table(["sizes", "limited by"], runs.into_iter().map(row), Align::Left, out)
    }

    fn write_verdict(&self, row: &Row, out: &mut dyn Write) -> io::Result<()> {
        let [time, bound] = [row.time_us, row.lower_bound_us].map(Picos::from_micros);
        field(out, "Predicted time", words::against_bound(time, format_args!(" at {}", Bytes(row.size_bytes)), bound))?;
        field(out, "Limited by", &row.limit)?;
        if let Some((healthy, loss)) = row.healthy_time_us.zip(row.loss_percent) {
            let ranks =
                self.healthy_ranks.filter(|&ranks| ranks != self.ranks).map(|ranks| format!(" on {ranks} ranks"));
            let loss = if loss < 0.5 { "none against".to_owned() } else { format!("{loss:.0}% more than") };
            let (healthy, ranks) = (words::time(healthy), ranks.unwrap_or_default());
            field(out, "Loss", format_args!("{loss} the {healthy}{ranks} without the faults"))?;
        }
        let Some(hosts) = self.best_order.map(host_list::compress) else { return Ok(()) };
        let list = match hosts.split(',').count() <= LISTED_RUNS {
            true => format!(": {}", output::printable(&hosts)),
            false => "; --format json lists them".to_owned(),
        };
        field(out, "Best order", format_args!("{}, with the hosts leaf by leaf{list}", words::time(row.best_order_us)))
    }

    fn write_job(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { library, collective, ranks, model, .. } = self;
        let library = library.map(|name| format!("{name} ")).unwrap_or_default();
        let nodes = output::count(self.nodes, "node");
        let network =
            self.interconnect.filter(|_| *model != "plain").map(|it| format!(" over {it}")).unwrap_or_default();
        summary::write_topology(self.fabric, out)?;
        let job = format!("{library}{collective} on {ranks} ranks in {nodes}{network}, by the {model} model");
        field(out, "Collective", job)
    }

    fn write_sizes(&self, out: &mut dyn Write) -> io::Result<()> {
        let is_hashed = self.rows.iter().any(|row| row.p95_us.is_some());
        let columns: [Column<'_>; 11] = [
            ("\nsize", &|row| Some(Bytes(row.size_bytes).to_string())),
            (if is_hashed { "predicted\nmedian" } else { "predicted\ntime" }, &|row| Some(words::time(row.time_us))),
            ("p95 of\nhashes", &|row| row.p95_us.map(words::time)),
            ("algbw\n(GB/s)", &|row| Some(format!("{:.2}", row.algbw_gb_per_s))),
            ("busbw\n(GB/s)", &|row| Some(format!("{:.2}", row.busbw_gb_per_s))),
            ("\nalgo", &|row| Some(row.algorithm.to_owned())),
            ("\nproto", &|row| Some(row.protocol.to_owned())),
            ("lower\nbound", &|row| Some(words::time(row.lower_bound_us))),
            ("\nhealthy", &|row| row.healthy_time_us.map(words::time)),
            ("\nloss", &|row| row.loss_percent.map(|loss| format!("{loss:.0}%"))),
            ("best\norder", &|row| self.best_order.map(|_| words::time(row.best_order_us))),
        ];
        let shown = || columns.iter().filter(|column| self.rows.iter().any(|row| column.1(row).is_some()));
        let rows = self.rows.iter().map(|row| shown().map(|column| column.1(row).unwrap_or_default()));
        write_table(shown().map(|column| column.0), rows, Align::Right, out)
    }
}
