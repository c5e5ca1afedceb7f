//! The order that the written times impose on the data. Whatever retimes or executes a schedule keeps it.

use super::{Access, Fold, Op, Touch, Transfers, each_history, is_summed_twice};
use crate::model::collective::Layout;
use crate::model::topology::Topology;
use crate::support::lists::Lists;
use crate::support::units::Bytes;

/// What a transfer waits for in another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    /// It sends what the other brings, so it starts once the other has arrived.
    Data,
    /// It changes a value that the other reads, so it arrives after the other has started.
    Read,
    /// Both write one value and their order matters, so it arrives after the other has arrived.
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    /// The other transfer's position in the list.
    pub on: u32,
    pub hazard: Hazard,
}

/// Each transfer's waits. Those that follow from others may be left out.
#[derive(Debug)]
pub struct Dependencies(Lists<Wait>);

/// The recent history of one chunk at one NPU. Reductions wait for each other only if it is summed twice.
#[derive(Clone, Default)]
struct Cell {
    /// The arrivals since the last read, or if there are none, those that the last read saw.
    writers: Vec<u32>,
    /// The last run of reads, unless a copy has come since.
    readers: Vec<u32>,
    /// The first of `writers`, if it is a copy.
    copy: Option<u32>,
    unread: bool,
}

impl Cell {
    fn read(&mut self, transfer: u32, wait: &mut impl FnMut(u32, Hazard)) {
        if std::mem::take(&mut self.unread) {
            self.readers.clear();
        }
        self.writers.iter().for_each(|&on| wait(on, Hazard::Data));
        self.readers.push(transfer);
    }

    fn write(&mut self, transfer: u32, op: Op, in_order: bool, wait: &mut impl FnMut(u32, Hazard)) {
        if !std::mem::replace(&mut self.unread, true) {
            self.writers.clear();
            self.copy = None;
        }
        self.readers.iter().for_each(|&on| wait(on, Hazard::Read));
        match op {
            Op::Reduce if in_order => self.writers.last().into_iter().for_each(|&on| wait(on, Hazard::Write)),
            Op::Reduce => self.copy.into_iter().for_each(|on| wait(on, Hazard::Write)),
            Op::Copy => {
                self.writers.drain(..).for_each(|on| wait(on, Hazard::Write));
                self.readers.clear();
                self.copy = Some(transfer);
            }
        }
        self.writers.push(transfer);
    }

    fn reset(&mut self) {
        self.writers.clear();
        self.readers.clear();
        (self.copy, self.unread) = (None, false);
    }
}

impl Dependencies {
    /// About the most memory that deriving them takes, which also leaves room for two times a transfer afterwards.
    /// A chunk that is sent brings about one wait, or two where there are reductions.
    pub fn memory(transfers: &Transfers) -> Bytes {
        let waits = if transfers.iter().any(|transfer| transfer.op == Op::Reduce) { 2 } else { 1 };
        Bytes(8 + 24 * waits) * transfers.chunk_entries() as u64 + Bytes(8) * transfers.len() as u64
    }

    pub fn derive(topology: &Topology, layout: &Layout, transfers: &Transfers) -> Self {
        Self::derive_with(topology, layout, transfers, None)
    }

    /// With a fold, a wait on a transfer is a wait on one of its translates.
    pub fn derive_with(topology: &Topology, layout: &Layout, transfers: &Transfers, fold: Option<&Fold>) -> Self {
        let mut cells = vec![Cell::default(); topology.nodes()];
        let mut found = Vec::new();
        each_history(topology, layout, transfers, fold, |chunk, touches| {
            let in_order = is_summed_twice(layout, chunk, touches);
            for &Touch { access, transfer, npu, .. } in touches {
                let mut wait = |on, hazard| found.push((transfer, Wait { on, hazard }));
                match access {
                    Access::Read => cells[npu.index()].read(transfer, &mut wait),
                    Access::Write(op) => cells[npu.index()].write(transfer, op, in_order, &mut wait),
                }
            }
            touches.iter().for_each(|touch| cells[touch.npu.index()].reset());
        });
        found.shrink_to_fit();
        Self(Lists::grouped(transfers.len(), || found.iter().map(|&(index, wait)| (index as usize, wait))))
    }

    /// What one transfer waits for. Two transfers that share several chunks repeat a wait.
    #[inline]
    pub fn of(&self, transfer: usize) -> &[Wait] {
        self.0.get(transfer)
    }
}
