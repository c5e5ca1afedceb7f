//! A schedule's transfers by time step, as a table or CSV. Rows are streamed: there may be billions.

use super::expansion::Expansion;
use super::{HEADING, count, csv_text, printable, progress};
use crate::formats::schedule::Micros;
use crate::model::collective::ChunkId;
use crate::model::schedule::{Schedule, Transfer};
use crate::model::topology::{NodeId, Topology};
use crate::support::names::joined;
use crate::support::ranges;
use crate::support::units::{Bytes, Picos};
use anyhow::ensure;
use std::io::{self, Write};
use std::ops::ControlFlow;

/// Not the terminal's height, so that standard output is the same everywhere.
const SCREEN_ROWS: u64 = 16;
/// Transfers between two reports of progress.
const REPORT_EVERY: usize = 1 << 14;

#[derive(clap::Args)]
#[command(next_help_heading = "Schedule table")]
pub struct TableArgs {
    /// List every transfer, not just the first screen
    #[arg(long)]
    pub all: bool,
    /// List only what this NPU sends and receives
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    npu: Option<u32>,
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

    pub fn filters(&self) -> bool {
        self.npu.is_some() || self.chunk.is_some()
    }

    /// What takes the whole schedule: a file, or else a listing that is neither cut to a screen nor filtered.
    pub fn expansion(&self, has_file: bool, uncut: bool) -> Option<Expansion> {
        if has_file { Some(Expansion::File) } else { (uncut && !self.filters()).then_some(Expansion::Listing) }
    }

    pub fn check_npu(&self, topology: &Topology) -> anyhow::Result<()> {
        let Some(npu) = self.npu else { return Ok(()) };
        ensure!(npu < topology.npus(), "--npu {npu} does not exist; give one from 0 to {}", topology.npus() - 1);
        Ok(())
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
                via(schedule.topology(), transfer).map(|name| csv_text(&name) + ">").collect::<String>()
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
        let (mut step, mut now) = (0, None);
        progress::while_printing("Listing", |done| {
            schedule.try_for_each(|index, transfer| {
                if index % REPORT_EVERY == 0 {
                    done(index as f64 / transfers as f64);
                }
                step += u64::from(now.replace(transfer.start()) != Some(transfer.start()));
                let (from, to) = (transfer.sender(topology), transfer.receiver(topology));
                if self.npu.is_some_and(|npu| from.0 != npu && to.0 != npu)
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
    widths: [usize; 8],
}

impl<'a> Columns<'a> {
    const TITLES: [&'static str; 8] = ["Step", "Start (us)", "Arrival (us)", "From", "To", "Op", "Size", "Chunks"];

    fn new(schedule: &'a Schedule, transfers: u64) -> Self {
        let topology = schedule.topology();
        let (time, npu) = (micros(schedule.time()).len(), topology.npus().to_string().len());
        let name = |&switch: &NodeId| printable(&topology.label(switch)).chars().count();
        let npu = topology.reducing_switches().iter().map(name).fold(npu, usize::max);
        let chunks = schedule.layout.chunks.len().to_string().len();
        let widest = [transfers.to_string().len(), time, time, npu, npu, "reduce".len(), "1023.999 MiB".len(), chunks];
        Self { topology, widths: std::array::from_fn(|column| widest[column].max(Self::TITLES[column].len())) }
    }

    fn write_header(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "{HEADING}")?;
        self.write_cells(Self::TITLES, out)?;
        writeln!(out, "{}{HEADING:#}", if self.topology.switches().is_empty() { "" } else { "  Via" })
    }

    fn write_row(&self, row: &Row<'_>, opens_step: bool, out: &mut dyn Write) -> io::Result<()> {
        let Row { step, transfer, from, to, bytes, arrival, .. } = *row;
        let (step, start) = if opens_step { (step.to_string(), micros(transfer.start())) } else { Default::default() };
        let [from, to] = [from, to].map(|end| printable(&self.topology.label(end)));
        let (op, size) = (transfer.op.name(), bytes.to_string());
        let chunks = ranges::runs(transfer.chunks.iter().map(|chunk| chunk.0)).join(",");
        self.write_cells([&step, &start, &micros(arrival), &from, &to, op, &size, &chunks], out)?;
        for (position, switch) in via(self.topology, transfer).enumerate() {
            write!(out, "{}{}", if position == 0 { "  " } else { " > " }, printable(&switch))?;
        }
        writeln!(out)
    }

    fn write_cells(&self, cells: [&str; 8], out: &mut dyn Write) -> io::Result<()> {
        let mut gap = "";
        for (cell, width) in cells.into_iter().zip(self.widths) {
            write!(out, "{}{cell:>width$}", std::mem::replace(&mut gap, "  "))?;
        }
        Ok(())
    }
}

/// The names of the switches on a transfer's route.
fn via(topology: &Topology, transfer: Transfer<'_>) -> impl Iterator<Item = String> {
    transfer.hops[1..].iter().map(|hop| topology.label(topology.link(hop.link).from))
}

fn micros(time: Picos) -> String {
    format!("{:.3}", time.micros())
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
