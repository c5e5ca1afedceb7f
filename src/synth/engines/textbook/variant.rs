//! How the pieces of a job are dealt out to channels.

use super::family::Form;
use super::floor::ChannelCost;
use crate::model::collective::{Chunking, ELEMENT_BYTES, Job, Layout};
use crate::support::units::Bytes;
use crate::synth::plan::{Plan, Run};
use std::ops::Range;

/// A channel's messages, and what they cost.
pub struct Channel {
    pub plan: Plan,
    pub cost: ChannelCost,
}

/// One pass of a channel, with some pieces of every share in each message.
pub struct Batch<'a> {
    pub channel: &'a Channel,
    /// The ids of its pieces of the group's first share, and the distance to those of the next.
    pub chunks: Range<u32>,
    pub stride: u32,
    /// The size of its pieces of one share.
    pub bytes: Bytes,
}

impl Run for Batch<'_> {
    fn plan(&self) -> &Plan {
        &self.channel.plan
    }

    fn bytes(&self, shares: &[u32]) -> Bytes {
        self.bytes * shares.len() as u64
    }

    fn chunks(&self, share: u32) -> Range<u32> {
        self.chunks.start + share * self.stride..self.chunks.end + share * self.stride
    }
}

#[derive(Clone, Copy)]
pub struct Variant<'a> {
    pub job: &'a Job,
    pub chunking: Chunking,
    pub form: Form,
    /// Channels side by side.
    pub channels: usize,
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
            Chunking::Auto => self.channels * self.batches,
        }
    }

    /// The pieces of each share that a channel knows, in a group of `ranks`.
    pub fn dealt(&self, ranks: usize) -> usize {
        self.pieces() * if self.form == Form::Shares || self.cuts_whole() { 1 } else { ranks }
    }

    /// The bytes that the layout cuts, in a group of `ranks`.
    pub fn uncut(&self, ranks: usize) -> Bytes {
        if self.cuts_whole() { self.job.size } else { self.job.share_bytes(ranks) }
    }

    pub fn layout(&self) -> Layout {
        let cut = if self.cuts_whole() { Layout::cut_whole } else { Layout::cut };
        cut(self.job, &vec![1; self.pieces()])
    }

    /// The runs, given the channels of each group of the job. A group of one rank has none.
    pub fn runs<'l>(&self, channels: &'l [Vec<Channel>]) -> Vec<Batch<'l>> {
        let (mut runs, mut first) = (Vec::new(), 0);
        for (ranks, channels) in self.job.groups.iter().map(Vec::len).zip(channels) {
            let (dealt, channels) = (self.dealt(ranks), &channels[..self.channels.min(channels.len())]);
            let piece = Bytes(self.uncut(ranks).0.div_ceil(self.pieces() as u64).next_multiple_of(ELEMENT_BYTES));
            let count = dealt.min(channels.len() * self.batches);
            for (run, channel) in (0..count).zip(channels.iter().cycle()) {
                let [start, end] = [run, run + 1].map(|run| (first + run * dealt / count) as u32);
                runs.push(Batch {
                    channel,
                    chunks: start..end,
                    stride: dealt as u32,
                    bytes: piece * (end - start).into(),
                });
            }
            first += dealt * super::channel::shares(self.job, ranks, self.form).count();
        }
        runs
    }
}
