//! `tacos sim --critical-path`: the chain of transfers that sets the time, in place of the list of transfers.

use super::summary::Summary;
use super::{Align, Format, count, printable, progress, words, write_line};
use crate::cli::output;
use crate::judge::sim::{Cause, CriticalHop, critical_path};
use crate::model::schedule::Schedule;
use crate::model::topology::{HostNames, NodeId};
use crate::support::units::Bytes;
use serde::Serialize;
use std::io::{self, Write};

/// The rows shown at each end of a long chain.
const END_ROWS: usize = 8;

#[derive(Serialize)]
struct Json<S> {
    #[serde(flatten)]
    summary: S,
    critical_path: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    transfer: usize,
    start_us: f64,
    arrival_us: f64,
    from: u32,
    to: u32,
    bytes: u64,
    link: u32,
    cause: &'static str,
    waited_for: Option<usize>,
}

/// Prints the summary and the chain; with `all`, the table leaves out no row.
pub fn print(summary: &Summary<'_>, format: Format, all: bool) -> anyhow::Result<()> {
    let schedule = summary.schedule;
    let steps = progress::with_bar("Tracing", |_| critical_path(schedule));
    let rows = rows(schedule, &steps);
    match format {
        Format::Table => output::print(|out| {
            summary.write(out)?;
            writeln!(out)?;
            write_table(schedule, &steps, &rows, all, out)
        })?,
        Format::Json => output::print_json(&Json { summary: summary.json(), critical_path: rows })?,
        Format::Csv => {
            let header = b"transfer,start_us,arrival_us,from,to,bytes,link,cause,waited_for\n".to_vec();
            let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(header);
            rows.iter().try_for_each(|row| csv.serialize(row))?;
            let text = csv.into_inner()?;
            output::print_data(|out| out.write_all(&text))?;
        }
    }
    Ok(())
}

fn write_table(
    schedule: &Schedule,
    steps: &[CriticalHop],
    rows: &[Row],
    all: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    if steps.is_empty() {
        return writeln!(out, "No critical path: nothing has to move.");
    }
    let hidden = if all || steps.len() <= 2 * END_ROWS { 0..0 } else { END_ROWS..steps.len() - END_ROWS };
    let (hosts, mut table) = (schedule.topology().host_names(), Vec::new());
    for (position, (step, row)) in steps.iter().zip(rows).enumerate() {
        if !hidden.contains(&position) {
            let [start, arrival] = [row.start_us, row.arrival_us].map(words::time);
            let [from, to] = [row.from, row.to].map(|end| printable(&hosts.label(NodeId(end))));
            let size = Bytes(row.bytes).to_string();
            table.push(vec![row.transfer.to_string(), start, arrival, from, to, size, reason(&hosts, step)]);
        } else if position == hidden.start {
            table.push(vec!["...".to_owned()]);
        }
    }
    let heading = ["Transfer", "Start", "Arrival", "From", "To", "Size", "Waited for"];
    output::write_table(heading, table, Align::RightButLast, out)?;
    let [data, link, overwrite] =
        ["data", "link", "overwrite"].map(|cause| rows.iter().filter(|row| row.cause == cause).count());
    let chain = count(steps.len(), "transfer");
    let more = if hidden.is_empty() { "" } else { " See them all with --all." };
    let causes = format!("{data} waited for data, {link} for a link, {overwrite} to overwrite");
    write_line(out, format_args!("Critical path of {chain}: {causes}.{more}"))
}

fn rows(schedule: &Schedule, steps: &[CriticalHop]) -> Vec<Row> {
    let (topology, transfers) = (schedule.topology(), schedule.transfers());
    let row = |step: &CriticalHop| {
        let transfer = transfers.get(step.transfer);
        let bytes = schedule.layout.bytes(transfer.chunks);
        Row {
            transfer: step.transfer,
            start_us: transfer.start().micros(),
            arrival_us: transfer.arrival(topology, bytes).micros(),
            from: transfer.sender(topology).0,
            to: transfer.receiver(topology).0,
            bytes: bytes.0,
            link: step.link.0,
            cause: step.cause.name(),
            waited_for: step.cause.transfer(),
        }
    };
    steps.iter().map(row).collect()
}

fn reason(hosts: &HostNames<'_>, step: &CriticalHop) -> String {
    match step.cause {
        Cause::Start => "the start".into(),
        Cause::Data(other) => format!("data from transfer {other}"),
        Cause::Link(other) => {
            format!("link {}, busy with transfer {other}", printable(&hosts.link_label(step.link)))
        }
        Cause::Overwrite(other) => format!("transfer {other} to use the value that it overwrites"),
    }
}
