//! How the pieces of a job are dealt out to lanes.

use super::family::Form;
use super::floor::Demand;
use super::lane::{Lane, Lists};
use crate::collective::{Chunking, ELEMENT_BYTES, Job, Kind, Layout};
use crate::units::Bytes;
use std::cell::OnceCell;
use std::ops::Range;

/// A lane and what is derived from it.
pub struct Laid {
    pub lane: Lane,
    pub demand: Demand,
    followers: OnceCell<Lists<u32>>,
}

impl Laid {
    pub fn new(lane: Lane, demand: Demand) -> Self {
        Self { lane, demand, followers: OnceCell::new() }
    }

    #[inline]
    pub fn followers(&self) -> &Lists<u32> {
        self.followers.get_or_init(|| self.lane.followers())
    }
}

/// One pass of a lane, with some pieces of every share in each message.
pub struct Run<'a> {
    pub laid: &'a Laid,
    /// The ids of its pieces of the group's first share, and the distance to those of the next.
    pub chunks: Range<u32>,
    pub stride: u32,
    /// The size of its pieces of one share.
    pub bytes: Bytes,
}

#[derive(Clone, Copy)]
pub struct Variant<'a> {
    pub job: &'a Job,
    pub chunking: Chunking,
    pub form: Form,
    /// Lanes side by side.
    pub lanes: usize,
    /// Runs of each, one behind the other.
    pub batches: usize,
}

impl Variant<'_> {
    /// Whether the layout cuts the whole buffer instead of each rank's share.
    fn cuts_whole(&self) -> bool {
        self.form != Form::Shares && self.chunking == Chunking::Auto
    }

    /// The pieces of each share of the layout.
    pub fn pieces(&self) -> usize {
        match self.chunking {
            Chunking::Fixed(pieces) => pieces.get() as usize,
            Chunking::Auto => self.lanes * self.batches,
        }
    }

    /// The pieces of each share that a lane knows, in a group of `ranks`.
    pub fn dealt(&self, ranks: usize) -> usize {
        self.pieces() * if self.form == Form::Shares || self.cuts_whole() { 1 } else { ranks }
    }

    /// The bytes that the layout cuts, in a group of `ranks`.
    pub fn uncut(&self, ranks: usize) -> Bytes {
        if self.cuts_whole() { self.job.size } else { self.job.share_bytes(ranks) }
    }

    pub fn layout(&self) -> Layout {
        let weights = vec![1; self.pieces()];
        if !self.cuts_whole() {
            return Layout::cut(self.job, &weights);
        }
        // A reduce has the same pieces, but for one rank.
        let mut chunks = Layout::cut(&Job { kind: Kind::Reduce, ..self.job.clone() }, &weights).chunks;
        chunks.iter_mut().for_each(|chunk| chunk.destinations = chunk.sources.clone());
        Layout { job: self.job.clone(), chunks }
    }

    /// The runs, given the lanes of each group of the job. A group of one rank has none.
    pub fn runs<'l>(&self, lanes: &'l [Vec<Laid>]) -> Vec<Run<'l>> {
        let (mut runs, mut first) = (Vec::new(), 0);
        for (ranks, lanes) in self.job.groups.iter().map(Vec::len).zip(lanes) {
            let (dealt, lanes) = (self.dealt(ranks), &lanes[..self.lanes.min(lanes.len())]);
            let piece = Bytes(self.uncut(ranks).0.div_ceil(self.pieces() as u64).next_multiple_of(ELEMENT_BYTES));
            let count = dealt.min(lanes.len() * self.batches);
            for (run, laid) in (0..count).zip(lanes.iter().cycle()) {
                let [start, end] = [run, run + 1].map(|run| (first + run * dealt / count) as u32);
                runs.push(Run { laid, chunks: start..end, stride: dealt as u32, bytes: piece * (end - start).into() });
            }
            first += dealt * super::lane::shares(self.job, ranks, self.form).count();
        }
        runs
    }
}
