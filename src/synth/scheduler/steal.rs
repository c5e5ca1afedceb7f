//! Lets an idle link take over work from a busier link into the same NPU.
//!
//! Routing balances loads but knows nothing of time. A link that runs dry early while its sibling is
//! behind fetches one of the sibling's chunks itself, which rewires that chunk's tree for later passes.

use super::tasks::{NONE, Places, View};
use super::timing::{Guide, Theft};
use super::workload::Workload;
use crate::model::collective::ChunkId;
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::units::{Bytes, Picos};
use crate::synth::tuning::scheduler::steal::{MAX_CHANNELS, MAX_REST, NEARLY, SCAN, VICTIMS};

/// The pass as a thief sees it.
pub struct Moment<'a> {
    pub now: Picos,
    pub started: &'a [bool],
    pub unfed: &'a [u32],
    pub workload: &'a Workload<'a>,
}

pub struct Thieves<'a> {
    view: &'a View<'a>,
    guide: &'a Guide,
    places: &'a Places,
    /// The spreading channels by first link, by sender and by receiver.
    on_link: Vec<Vec<u32>>,
    out_of: Vec<Vec<u32>>,
    into: Vec<Vec<u32>>,
    /// By channel: the tasks that can be stolen, least urgent first.
    stealable: Vec<Vec<u32>>,
    /// By link: the chances that it has yet to sit out, and its vain searches in a row.
    rests: Vec<(u32, u32)>,
    victims: Vec<(f64, u32)>,
}

impl<'a> Thieves<'a> {
    pub fn new(topology: &Topology, view: &'a View<'a>, guide: &'a Guide) -> Option<Self> {
        let places = &view.all.places[view.spreading as usize];
        if places.is_empty() || guide.dues.is_empty() {
            return None;
        }
        let mut thieves = Self {
            view,
            guide,
            places,
            on_link: vec![Vec::new(); topology.links().len()],
            out_of: vec![Vec::new(); topology.nodes()],
            into: vec![Vec::new(); topology.nodes()],
            rests: vec![(0, 0); topology.links().len()],
            victims: Vec::new(),
            stealable: vec![Vec::new(); view.links.len()],
        };
        for (id, channel) in (0..).zip(&view.all.channels).filter(|(_, channel)| channel.side == view.spreading) {
            thieves.on_link[view.links[id as usize][0].index()].push(id);
            thieves.out_of[channel.ends.0.index()].push(id);
            thieves.into[channel.ends.1.index()].push(id);
        }
        for lists in [&mut thieves.on_link, &mut thieves.out_of, &mut thieves.into] {
            lists.iter_mut().filter(|list| list.len() > MAX_CHANNELS).for_each(Vec::clear);
        }
        for (id, task) in (0..).zip(&view.all.tasks) {
            if places.at(task.chunk, view.all.channels[task.channel as usize].ends.1).0 == id {
                thieves.stealable[task.channel as usize].push(id);
            }
        }
        for tasks in &mut thieves.stealable {
            tasks.sort_unstable_by_key(|&task| std::cmp::Reverse((guide.starts[task as usize], task)));
        }
        Some(thieves)
    }

    /// The channels that might want a chunk that has just come to `npu`.
    pub fn out_of(&self, npu: NodeId) -> &[u32] {
        &self.out_of[npu.index()]
    }

    /// Takes `chunk` on `channel`, if the sender has it, the planned channel is busier, and it arrives in time.
    #[inline]
    pub fn try_chunk(&self, channel: u32, chunk: ChunkId, moment: &Moment<'_>) -> Option<Theft> {
        let (from, to) = self.view.all.channels[channel as usize].ends;
        let ((task, _), (_, value)) = (self.places.at(chunk, to), self.places.at(chunk, from));
        if task == NONE || value == NONE || moment.started[task as usize] || moment.unfed[value as usize] > 0 {
            return None;
        }
        let planned = self.view.task(task);
        let per_byte = moment.workload.pace(channel).per_byte;
        let arrival = moment.now + Picos((per_byte * planned.bytes.0 as f64) as u64);
        let busier =
            moment.workload.left(planned.channel, Bytes(0)) >= moment.workload.left(channel, planned.bytes) * NEARLY;
        let planned_per_byte = moment.workload.pace(planned.channel).per_byte;
        let in_time = per_byte <= planned_per_byte || arrival <= self.guide.due(self.view.fed(task));
        (busier && in_time && planned.channel != channel).then_some(Theft { task, channel, value })
    }

    /// Looks for work for a link that has run dry among its siblings, busiest first.
    /// `clear` says whether a channel's later links are free.
    pub fn search(&mut self, link: LinkId, moment: &Moment<'_>, clear: impl Fn(u32) -> bool) -> Option<Theft> {
        let (rest, failures) = &mut self.rests[link.index()];
        if *rest > 0 {
            *rest -= 1;
            return None;
        }
        (*rest, *failures) = (*failures, (*failures + 1).min(MAX_REST));
        let (channels, left) = (&self.on_link[link.index()], |channel| moment.workload.left(channel, Bytes(0)));
        for &channel in channels.iter().filter(|&&channel| clear(channel)) {
            let (own, siblings) = (left(channel), &self.into[self.view.all.channels[channel as usize].ends.1.index()]);
            self.victims.clear();
            self.victims.extend(
                siblings
                    .iter()
                    .map(|&sibling| (left(sibling), sibling))
                    .filter(|&(work, sibling)| sibling != channel && work > own * NEARLY),
            );
            self.victims.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
            for &(_, victim) in self.victims.iter().take(VICTIMS.div_ceil(channels.len())) {
                while self.stealable[victim as usize].pop_if(|task| moment.started[*task as usize]).is_some() {}
                let mut next = self.stealable[victim as usize].iter().rev().take(SCAN);
                if let Some(theft) = next.find_map(|&task| self.try_chunk(channel, self.view.task(task).chunk, moment))
                {
                    self.rests[link.index()] = (0, 0);
                    return Some(theft);
                }
            }
        }
        None
    }
}
