//! All-reduce in one phase: recursive doubling, on any number of ranks.
//!
//! The ranks are halved again and again. Once every rank holds the sum of its half, it gets that of the other half from
//! some rank there. All ranks thus make the same tree of additions, and end with the same bits.
//!
//! ```text
//!   0 ⇄ 1   2     3 ⇄ 4
//!   0,1  ⇄  2     3,4          2 sends to both
//!   0,1,2    ⇄    3,4
//! ```

use super::clusters::Clusters;
use super::timetable::{Routes, Timetable};
use crate::model::collective::{ChunkId, Layout};
use crate::model::schedule::{Hop, Op, Transfers};
use crate::model::topology::{NodeId, Topology};
use crate::support::units::{Bytes, Picos};

/// The passes that a step gets to hold back the sums that would arrive too early. A limit on time.
const MAX_PASSES: usize = 8;

/// An arrival stays this far behind a read or an arrival that it must follow, so that rounding cannot swap them.
const GUARD: Picos = Picos(4);

/// Two runs of ranks that swap their sums.
type Halves<'a> = (&'a [NodeId], &'a [NodeId]);

/// The messages booked so far.
struct Exchange<'a> {
    timetable: Timetable<'a>,
    /// When each NPU has everything that was sent to it for this group.
    ready: Vec<Picos>,
    messages: Vec<Vec<Hop>>,
}

/// Every message carries all of its group's chunks. `None` if partners have no route but through other NPUs.
pub fn all_reduce(topology: &Topology, layout: &Layout) -> Option<Transfers> {
    let (mut transfers, mut timetable) = (Transfers::default(), Timetable::new(topology));
    let mut loads = vec![Vec::<ChunkId>::new(); layout.job.groups.len()];
    layout.ids().for_each(|id| loads[layout.chunk(id).group as usize].push(id));
    let (mut routes, clusters) = (Routes::new(topology), Clusters::new(topology));
    for (group, chunks) in layout.job.groups.iter().zip(&loads) {
        let mut ranks = group.clone();
        ranks.sort_by_cached_key(|&npu| (Vec::from_iter(clusters.around(npu)), npu));
        let ready = vec![topology.startup(); topology.npus() as usize];
        let (mut exchange, mut steps) = (Exchange { timetable, ready, messages: Vec::new() }, Vec::new());
        halve(&ranks, &clusters, &mut steps);
        steps.iter().try_for_each(|step| exchange.step(&mut routes, step, layout.bytes(chunks)))?;
        exchange.ready.iter().all(|&ready| ready <= Picos::LIMIT).then_some(())?;
        exchange.messages.iter().for_each(|hops| transfers.push(Op::Reduce, chunks, hops));
        timetable = exchange.timetable;
    }
    Some(transfers)
}

/// Adds the swaps that sum `ranks` to their `steps`, and returns how many steps they take. The cut is the one nearest to
/// the middle in the slowest tier that parts the ranks, so that a sum crosses that tier as seldom as it can.
fn halve<'a>(ranks: &'a [NodeId], clusters: &Clusters, steps: &mut Vec<Vec<Halves<'a>>>) -> usize {
    let shared =
        |cut: usize| clusters.around(ranks[cut - 1]).zip(clusters.around(ranks[cut])).filter(|(a, b)| a == b).count();
    let Some(cut) = (1..ranks.len()).min_by_key(|&cut| (shared(cut), ranks.len().div_ceil(2).abs_diff(cut))) else {
        return 0;
    };
    let (left, right) = ranks.split_at(cut);
    let step = halve(left, clusters, steps).max(halve(right, clusters, steps));
    steps.resize(steps.len().max(step + 1), Vec::new());
    steps[step].push((left, right));
    step + 1
}

impl Exchange<'_> {
    /// A sum must arrive after the receiver has sent its own, and that may be booked later.
    /// So the step is booked again, with early sums held back, until none is early.
    fn step(&mut self, routes: &mut Routes<'_>, swaps: &[Halves<'_>], bytes: Bytes) -> Option<()> {
        let (bookings, sent) = (self.timetable.clone(), self.messages.len());
        let mut held_until: Vec<_> = self.ready.iter().map(|&ready| ready + GUARD).collect();
        for _ in 0..MAX_PASSES {
            let (mut arrivals, mut last_reads) = (Vec::new(), self.ready.clone());
            for (receivers, senders) in swaps.iter().flat_map(|&(left, right)| [(left, right), (right, left)]) {
                for (place, &to) in receivers.iter().enumerate() {
                    // The rank in the same place sends, or else the next that has a route.
                    let mut choices = senders.iter().cycle().skip(place).take(senders.len());
                    let (from, mut hops) = choices.find_map(|&from| {
                        Some((
                            from.index(),
                            routes.fastest(&self.timetable, [from, to], self.ready[from.index()], bytes)?,
                        ))
                    })?;
                    arrivals
                        .push((to, self.timetable.book(&mut hops, self.ready[from], bytes, held_until[to.index()])));
                    last_reads[from] = last_reads[from].max(hops[0].start);
                    self.messages.push(hops);
                }
            }
            if arrivals.iter().all(|&(npu, arrival)| arrival >= last_reads[npu.index()] + GUARD) {
                arrivals.into_iter().for_each(|(npu, arrival)| self.ready[npu.index()] = arrival);
                return Some(());
            }
            held_until.iter_mut().zip(last_reads).for_each(|(until, read)| *until = (read + GUARD).max(*until));
            self.timetable = bookings.clone();
            self.messages.truncate(sent);
        }
        None
    }
}
