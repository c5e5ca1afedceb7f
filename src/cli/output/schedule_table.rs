//! A schedule's transfers by time step, as a table or CSV. Rows are streamed: there may be billions.

use super::expansion::Expansion;
use super::layout::hanging;
use super::{HEADING, WIDTH, count, csv_text, printable, progress};
use crate::formats::schedule::Micros;
use crate::model::collective::ChunkId;
use crate::model::schedule::{Schedule, Transfer};
use crate::model::topology::{NodeId, Topology};
use crate::support::names::joined;
use crate::support::ranges;
use crate::support::units::{Bytes, Picos};
use anyhow::{Context, ensure};
use std::io::{self, Write};
use std::ops::ControlFlow;

/// Not the terminal's height, so that standard output is the same everywhere.
const SCREEN_ROWS: u64 = 16;
/// The first screen of a longer schedule tells nothing, so it is listed only on request.
const MOST_UNASKED: u64 = 1000;
/// A longer name pushes the rest of its row aside.
const NAME_COLUMN: usize = 26;
/// Transfers between two reports of progress.
const REPORT_EVERY: usize = 1 << 14;

#[derive(clap::Args)]
#[command(next_help_heading = "Schedule table")]
pub struct TableArgs {
    /// List every transfer, not just the first screen
    #[arg(long)]
    pub all: bool,
    /// List only what these NPUs send and receive, such as 3, gpu01:3, or gpu01 for all of a host
    #[arg(long, value_name = "NPUS", allow_negative_numbers = true)]
    npu: Option<String>,
    /// List only the transfers that carry this chunk
    #[arg(long, value_name = "C", allow_negative_numbers = true)]
    chunk: Option<u32>,
}

struct Row<'a> {
    /// The transfer's position in the schedule's list.
    index: usize,
    /// Transfers that start at one instant share a step. Filters keep the numbers.
    step: u64,
    transfer: Transfer<'a>,
    from: NodeId,
    to: NodeId,
    bytes: Bytes,
    arrival: Picos,
}

impl TableArgs {
    /// Whether any of the flags was given.
    pub fn is_set(&self) -> bool {
        self.all || self.filters()
    }

    /// Whether a report lists a schedule with so many `transfers`.
    pub fn lists(&self, transfers: u64) -> bool {
        self.is_set() || transfers <= MOST_UNASKED
    }

    pub fn filters(&self) -> bool {
        self.npu.is_some() || self.chunk.is_some()
    }

    /// What takes the whole schedule: a file, or else a listing that is neither cut to a screen nor filtered.
    pub fn expansion(&self, has_file: bool, uncut: bool) -> Option<Expansion> {
        if has_file { Some(Expansion::File) } else { (uncut && !self.filters()).then_some(Expansion::Listing) }
    }

    pub fn check_npu(&self, topology: &Topology) -> anyhow::Result<()> {
        self.npus(topology).map(drop)
    }

    /// Those of `--npu`, in rising order.
    fn npus(&self, topology: &Topology) -> anyhow::Result<Option<Vec<NodeId>>> {
        let Some(text) = &self.npu else { return Ok(None) };
        let mut npus = topology.host_names().npus(text).context("--npu")?;
        npus.sort_unstable();
        let (npu, last) = (npus.last().context("--npu names no NPU; give one, such as 0")?, topology.npus() - 1);
        ensure!(npu.0 <= last, "--npu {npu} does not exist; give one from 0 to {last}");
        Ok(Some(npus))
    }

    pub fn check_chunk(&self, schedule: &Schedule) -> anyhow::Result<()> {
        let (Some(chunk), chunks) = (self.chunk, schedule.layout.chunks.len()) else { return Ok(()) };
        ensure!(chunks > 0, "--chunk {chunk} does not exist: the schedule has no chunks, so leave the flag out");
        ensure!((chunk as usize) < chunks, "--chunk {chunk} does not exist; give one from 0 to {}", chunks - 1);
        Ok(())
    }

    /// Writes the table. `transfers` is how many the schedule has.
    pub fn write_table(&self, schedule: &Schedule, transfers: u64, out: &mut dyn Write) -> io::Result<()> {
        let columns = Columns::new(schedule, transfers);
        let (mut shown, mut last_step) = (0, None);
        let stopped = self.try_rows(schedule, transfers, |row| {
            if shown == SCREEN_ROWS && !self.all {
                return ControlFlow::Break(Ok(()));
            }
            let header = if shown == 0 { columns.write_header(out) } else { Ok(()) };
            shown += 1;
            let opens_step = last_step.replace(row.step) != Some(row.step);
            go_on(header.and_then(|()| columns.write_row(&row, opens_step, out)))
        });
        let cut = stopped.break_value().transpose()?.is_some();
        match (cut, self.filters()) {
            (true, false) => writeln!(
                out,
                "{shown} of {transfers} transfers. See the rest with --all, or a part with --npu N or --chunk C."
            ),
            (true, true) => writeln!(out, "The first {shown} transfers that match. See the rest with --all."),
            (false, false) => writeln!(out, "{}.", count(shown, "transfer")),
            (false, true) => writeln!(out, "{shown} of {}.", count(transfers, "transfer")),
        }
    }

    /// Writes every transfer that passes the filters.
    pub fn write_csv(&self, schedule: &Schedule, transfers: u64, out: &mut dyn Write) -> io::Result<()> {
        let header = "transfer,step,start_us,arrival_us,from,to,op,bytes,chunks,links,route";
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(header.split(',')).map_err(io_error)?;
        let stopped = self.try_rows(schedule, transfers, |row| {
            let Row { index, step, transfer, from, to, bytes, arrival } = row;
            let times = (Micros(transfer.start()).to_string(), Micros(arrival).to_string());
            let chunks = joined(transfer.chunks.iter(), " ");
            let links = joined(transfer.hops.iter().map(|hop| hop.link), " ");
            // A route opens with a number, so no switch's name can open a cell and pass for a formula.
            let route = format!(
                "{from}>{}{to}",
                via(schedule.topology(), transfer)
                    .map(|it| csv_text(&schedule.topology().label(it)) + ">")
                    .collect::<String>()
            );
            let record = (index, step, times, from.0, to.0, transfer.op.name(), bytes.0, chunks, links, route);
            go_on(csv.serialize(record).map_err(io_error))
        });
        stopped.break_value().transpose()?;
        csv.flush()
    }

    fn try_rows<B>(
        &self,
        schedule: &Schedule,
        transfers: u64,
        mut visit: impl FnMut(Row<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let topology = schedule.topology();
        let (npus, mut step, mut now) = (self.npus(topology).expect("the flag was checked"), 0, None);
        progress::while_printing("Listing", |done| {
            schedule.try_for_each(|index, transfer| {
                if index % REPORT_EVERY == 0 {
                    done(index as f64 / transfers as f64);
                }
                step += u64::from(now.replace(transfer.start()) != Some(transfer.start()));
                let (from, to) = (transfer.sender(topology), transfer.receiver(topology));
                if npus.as_ref().is_some_and(|npus| [from, to].iter().all(|end| npus.binary_search(end).is_err()))
                    || self.chunk.is_some_and(|chunk| !transfer.chunks.contains(&ChunkId(chunk)))
                {
                    return ControlFlow::Continue(());
                }
                let bytes = schedule.layout.bytes(transfer.chunks);
                visit(Row { index, step, transfer, from, to, bytes, arrival: transfer.arrival(topology, bytes) })
            })
        })
    }
}

/// Widths come from the largest values possible, since the rows are not kept.
struct Columns<'a> {
    topology: &'a Topology,
    /// By node.
    labels: Vec<String>,
    widths: [usize; 8],
}

impl<'a> Columns<'a> {
    const TITLES: [&'static str; 8] = ["Step", "Start", "Arrival", "From", "To", "Op", "Size", "Chunks"];

    fn new(schedule: &'a Schedule, transfers: u64) -> Self {
        let topology = schedule.topology();
        let (hosts, nodes) = (topology.host_names(), || (0..topology.nodes() as u32).map(NodeId));
        let labels: Vec<_> = nodes().map(|node| printable(&hosts.label(node))).collect();
        let ends = nodes().filter(|&node| topology.holds(node)).map(|node| labels[node.index()].chars().count());
        let (time, npu) = ("999.9 us".len(), ends.max().unwrap_or(0).min(NAME_COLUMN));
        // Room for one range.
        let chunks = 2 * schedule.layout.chunks.len().to_string().len() + 1;
        let widest = [transfers.to_string().len(), time, time, npu, npu, "reduce".len(), "999.9 MiB".len(), chunks];
        Self { topology, labels, widths: std::array::from_fn(|column| widest[column].max(Self::TITLES[column].len())) }
    }

    fn write_header(&self, out: &mut dyn Write) -> io::Result<()> {
        let via = if self.topology.switches().is_empty() { "" } else { "  Via" };
        writeln!(out, "{HEADING}{}{via}{HEADING:#}", self.cells(Self::TITLES))
    }

    fn write_row(&self, row: &Row<'_>, opens_step: bool, out: &mut dyn Write) -> io::Result<()> {
        let Row { step, transfer, from, to, bytes, arrival, .. } = *row;
        let (step, start) =
            if opens_step { (step.to_string(), transfer.start().to_string()) } else { Default::default() };
        let [from, to] = [from, to].map(|end| &self.labels[end.index()]);
        let (op, size) = (transfer.op.name(), bytes.to_string());
        let chunks = ranges::runs(transfer.chunks.iter().map(|chunk| chunk.0)).join(",");
        let mut line = self.cells([&step, &start, &arrival.to_string(), from, to, op, &size, &chunks]);
        for (position, switch) in via(self.topology, transfer).enumerate() {
            line.extend([if position == 0 { "  " } else { " > " }, &self.labels[switch.index()]]);
        }
        // What does not fit goes on below, clear of the step and the times.
        if line.len() <= WIDTH {
            writeln!(out, "{line}")
        } else {
            let (first, rest) = line.split_at(self.widths[..3].iter().sum::<usize>() + 4);
            writeln!(out, "{first}  {}", hanging(rest.trim_start(), first.len() + 2))
        }
    }

    fn cells(&self, cells: [&str; 8]) -> String {
        cells.into_iter().zip(self.widths).map(|(cell, width)| format!("{cell:>width$}")).collect::<Vec<_>>().join("  ")
    }
}

/// The switches on a transfer's route.
fn via(topology: &Topology, transfer: Transfer<'_>) -> impl Iterator<Item = NodeId> {
    transfer.hops[1..].iter().map(|hop| topology.link(hop.link).from)
}

fn go_on(written: io::Result<()>) -> ControlFlow<io::Result<()>> {
    if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(written) }
}

/// csv's own conversion would hide a closed pipe.
fn io_error(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}
