//! The simulator for schedules in which nothing waits to overwrite, as in most.
//!
//! There a transfer waits only for its link and for the last arrival of its chunks at the sender, so a time for
//! each NPU and chunk replaces the table of dependencies. Each write is checked as it lands. If one comes too
//! early, or a chunk is summed twice, the pass is given up and the general simulator takes over.
//!
//! It was three times as fast as the general one on a 24x24 mesh's all-gather of 660,000 transfers, in a debug build.

use super::timeline::{GUARD, Timeline, Waits, Written};
use crate::model::collective::ChunkId;
use crate::model::schedule::Op;
use crate::model::topology::NodeId;
use crate::support::calendar::Calendar;
use crate::support::memory;
use crate::support::prefetch::prefetch;
use crate::support::units::{Bytes, Picos};

/// With more cells than this for each chunk sent, as in an all-to-all, the dependencies are the smaller table.
pub const SPARSEST: usize = 3;

/// How many transfers ahead a cell is asked for.
const AHEAD: usize = 16;

const UNTOUCHED: Picos = Picos::NEVER;

/// A chunk on its way. Those of one instant land in this order, as they do in a history.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Landing {
    op: Op,
    transfer: u32,
    chunk: ChunkId,
    npu: NodeId,
    at: Picos,
}

struct Cells<'a> {
    written: Written<'a>,
    /// The last simulated arrival so far.
    ready: Vec<Picos>,
    /// The earliest arrival that follows every read and copy so far. Empty if the schedule only copies: then each
    /// cell may be written once, and before it is read.
    fences: Vec<Picos>,
    /// By chunk, if there are fences: the merges that one tree of sums has yet to make.
    merges: Vec<u32>,
    /// By written arrival.
    in_flight: Calendar<Landing>,
    landing: Vec<Landing>,
    now: Picos,
}

/// Times the timeline and returns the last arrival, or gives up and leaves it fresh.
pub fn run(written: Written<'_>, timeline: &mut Timeline<'_>) -> Option<Picos> {
    let Written { topology, layout, transfers, fold } = written;
    let count = topology.nodes() * layout.chunks.len();
    if fold.is_some() || count > SPARSEST * transfers.chunk_entries() {
        return None;
    }
    let fenced = if transfers.iter().any(|transfer| transfer.op == Op::Reduce) { count } else { 0 };
    memory::check_more(Bytes(size_of::<Picos>() as u64) * (count + fenced) as u64).ok()?;
    let mut cells = Cells {
        written,
        ready: vec![UNTOUCHED; count],
        fences: vec![Picos::ZERO; fenced],
        merges: Vec::new(),
        in_flight: Calendar::default(),
        landing: Vec::new(),
        now: Picos::ZERO,
    };
    for chunk in layout.ids().filter(|_| fenced > 0) {
        cells.merges.push(layout.sources(chunk).len() as u32 - 1);
        for &source in layout.sources(chunk) {
            let cell = cells.cell(source, chunk);
            cells.ready[cell] = Picos::ZERO;
        }
    }
    let time = timeline.pass(&mut cells).filter(|_| cells.advance(Picos::NEVER).is_some());
    if time.is_none() {
        timeline.starts.fill(Picos::ZERO);
    }
    time
}

impl Cells<'_> {
    #[inline]
    fn cell(&self, npu: NodeId, chunk: ChunkId) -> usize {
        npu.index() * self.written.layout.chunks.len() + chunk.index()
    }

    /// Lands what was written to arrive by `now`, unless it would have had to wait.
    fn advance(&mut self, now: Picos) -> Option<()> {
        self.now = now;
        while self.in_flight.pop(now, &mut self.landing).is_some() {
            if !self.fences.is_empty() {
                self.landing.sort_unstable();
            }
            for &Landing { op, chunk, npu, at, .. } in &self.landing {
                let cell = self.cell(npu, chunk);
                let before = Some(self.ready[cell]).filter(|&ready| ready != UNTOUCHED);
                if op == Op::Reduce && before.is_some() {
                    self.merges[chunk.index()] = self.merges[chunk.index()].checked_sub(1)?;
                }
                match self.fences.get_mut(cell) {
                    None if before.is_some() => return None,
                    Some(&mut fence) if at < fence => return None,
                    Some(_) if op == Op::Copy && before.is_some_and(|before| at < before + GUARD) => return None,
                    Some(fence) if op == Op::Copy => *fence = at + GUARD,
                    _ => {}
                }
                self.ready[cell] = at.max(before.unwrap_or_default());
            }
        }
        Some(())
    }
}

impl Waits for Cells<'_> {
    #[inline]
    fn data_ready(&mut self, transfer: usize) -> Option<Picos> {
        let Written { topology, transfers, .. } = self.written;
        let (transfer, soon) = (transfers.get(transfer), transfers.get((transfer + AHEAD).min(transfers.len() - 1)));
        prefetch(&self.ready, self.cell(soon.sender(topology), soon.chunks[0]));
        if transfer.start() != self.now {
            self.advance(transfer.start())?;
        }
        let (sender, mut ready) = (transfer.sender(topology), Picos::ZERO);
        for &chunk in transfer.chunks {
            let cell = self.cell(sender, chunk);
            if self.ready[cell] == UNTOUCHED {
                self.ready[cell] = Picos::ZERO;
            }
            ready = ready.max(self.ready[cell]);
        }
        Some(ready)
    }

    #[inline]
    fn started(&mut self, transfer: usize, at: Picos) {
        if !self.fences.is_empty() {
            let transfer = self.written.transfers.get(transfer);
            for &chunk in transfer.chunks {
                let cell = self.cell(transfer.sender(self.written.topology), chunk);
                self.fences[cell] = self.fences[cell].max(at + GUARD);
            }
        }
    }

    #[inline]
    fn arrived(&mut self, index: usize, at: Picos) -> Option<()> {
        let Written { topology, layout, transfers, .. } = self.written;
        let transfer = transfers.get(index);
        let last = transfer.hops[transfer.hops.len() - 1];
        let link = topology.link(last.link);
        let written_at = last.start + topology.crossing(last.link, layout.bytes(transfer.chunks)).flight();
        for &chunk in transfer.chunks {
            let landing = Landing { op: transfer.op, transfer: index as u32, chunk, npu: link.to, at };
            self.in_flight.push(written_at, landing);
        }
        // Saturated times have lost their order.
        (at.max(written_at) <= Picos::LIMIT).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::sim::{replay, same_links};
    use crate::model::collective::{Collective, Job, Kind, Layout};
    use crate::model::schedule::{Hop, Transfers};
    use crate::model::topology::{LinkId, Topology};
    use crate::support::units::Bandwidth;
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    /// Three NPUs and a switch, with links that take a few picoseconds, so that ties and near misses are common.
    fn fabric(random: &mut Xoshiro256PlusPlus) -> Topology {
        let mut parts = Topology::builder(3);
        parts.switches.push("hub".to_owned());
        for (a, b) in [(0, 3), (1, 3), (2, 3), (0, 1), (1, 2), (2, 0)] {
            let speed = Bandwidth::new(8e12 / f64::from(random.random_range(1..9))).unwrap();
            parts.duplex(NodeId(a), NodeId(b), speed, Picos(random.random_range(0..9)));
        }
        parts.build().unwrap()
    }

    fn any_transfers(random: &mut Xoshiro256PlusPlus, reduces: f64) -> Transfers {
        let mut list = Transfers::default();
        for _ in 0..random.random_range(3..9) {
            let op = if random.random_bool(reduces) { Op::Reduce } else { Op::Copy };
            let (link, start) = (random.random_range(0..12), Picos(random.random_range(0..30)));
            let hop = |link, after| Hop { link: LinkId(link), start: start + Picos(after) };
            let hops =
                if link < 6 { vec![hop(link & !1, 0), hop(((link + 2) % 6) | 1, 3)] } else { vec![hop(link, 0)] };
            let first = random.random_range(0..3);
            let chunks = [ChunkId(first), ChunkId((first + 1) % 3)];
            list.push(op, &chunks[..random.random_range(1..3)], &hops);
        }
        list
    }

    #[test]
    fn it_agrees_with_the_general_simulator_or_gives_up() {
        let (mut random, mut answered) = (Xoshiro256PlusPlus::seed_from_u64(1), [0; 3]);
        for round in 0..30_000 {
            let (topology, other) = (fabric(&mut random), fabric(&mut random));
            let job = Job::new(&Collective::new(Kind::AllReduce, Bytes(24)), &topology).unwrap();
            let (layout, transfers) = (Layout::cut(&job, &[1]), any_transfers(&mut random, [0.0, 0.5, 1.0][round % 3]));
            let written = Written { topology: &topology, layout: &layout, transfers: &transfers, fold: None };
            let links = same_links(&topology);
            let [mut quick, mut general] = [(); 2].map(|()| Timeline::new(written, &other, &links));
            if let Some(time) = run(written, &mut quick) {
                assert_eq!(replay::run(written, &mut general), Ok(time), "{transfers:?}");
                answered[round % 3] += 1;
            }
            assert_eq!(quick.starts, general.starts, "{transfers:?}");
        }
        assert!(answered.iter().all(|&count| count > 100), "{answered:?}");
    }
}
