//! One pass of list scheduling: whenever a link is free, start the most urgent task that is ready for it,
//! and add to the message as many more of the same channel as can afford the wait.

use super::queue::Queue;
use super::steal::{Moment, Thieves};
use super::tasks::View;
use super::timing::{Guide, Message, Theft, Timing};
use super::workload::{Pace, Workload};
use crate::model::cost::Crossings;
use crate::model::topology::{LinkId, Topology};
use crate::support::units::{Bytes, Picos};
use crate::synth::tuning::scheduler::{FREE_LATENCIES, MARGIN, MAX_LATENCIES};

#[derive(Clone, Copy)]
enum Event {
    Arrive(u32),
    /// A message can start its next hop.
    Reach(u32),
    Free(LinkId),
}

impl Event {
    fn pack(self) -> u32 {
        match self {
            Self::Arrive(message) => message << 2,
            Self::Reach(message) => message << 2 | 1,
            Self::Free(link) => link.0 << 2 | 2,
        }
    }

    fn unpack(packed: u32) -> Self {
        match packed & 3 {
            0 => Self::Arrive(packed >> 2),
            1 => Self::Reach(packed >> 2),
            _ => Self::Free(LinkId(packed >> 2)),
        }
    }
}

#[derive(Clone, Default)]
struct LinkState {
    free_at: Picos,
    /// When it would be through with the messages that are on their way to it.
    booked: Picos,
    /// Whether it will be looked at, now or when it comes free.
    watched: bool,
    /// Out of an NPU: the channels with ready tasks, each with its least start.
    channels: Vec<(Picos, u32)>,
    /// Out of a switch: the waiting messages.
    waiting: Queue,
}

struct Pass<'a> {
    view: &'a View<'a>,
    guide: &'a Guide,
    /// A message's wire time is kept to this share of the time from it to the nearer end of the schedule.
    /// With `None` nothing is merged.
    ramp: Option<f64>,
    crossings: Crossings<'a>,
    now: Picos,
    events: Queue,
    states: Vec<LinkState>,
    /// By channel: its ready tasks, and its place in its link's list.
    queues: Vec<(Queue, usize)>,
    started: Vec<bool>,
    unfed: Vec<u32>,
    to_serve: Vec<LinkId>,
    workload: Workload<'a>,
    thieves: Option<Thieves<'a>>,
    /// For thieves: the links that ran dry at this instant, and the values that came ready.
    dry: Vec<LinkId>,
    fresh: Vec<u32>,
    timing: Timing,
}

pub fn pass(topology: &Topology, view: &View<'_>, guide: &Guide, ramp: Option<f64>) -> Timing {
    let mut pass = Pass {
        view,
        guide,
        ramp,
        crossings: Crossings::new(topology),
        now: Picos::ZERO,
        events: Queue::default(),
        states: vec![LinkState::default(); topology.links().len()],
        queues: vec![(Queue::default(), 0); view.links.len()],
        started: vec![false; view.all.tasks.len()],
        unfed: view.feeders.clone(),
        to_serve: Vec::new(),
        workload: Workload::new(topology, view),
        thieves: Thieves::new(topology, view, guide),
        dry: Vec::new(),
        fresh: Vec::new(),
        timing: Timing::new(view.all, view.spreading),
    };
    (0..view.feeders.len()).filter(|&value| view.feeders[value] == 0).for_each(|value| pass.release(value));
    loop {
        while let Some(link) = pass.to_serve.pop() {
            pass.serve(link);
        }
        pass.steal();
        let Some((now, _)) = pass.events.peek() else { return pass.timing };
        pass.now = now;
        while let Some((_, event)) = pass.events.peek().filter(|next| next.0 == now) {
            pass.events.pop();
            pass.handle(Event::unpack(event));
        }
    }
}

impl Pass<'_> {
    fn handle(&mut self, event: Event) {
        match event {
            Event::Free(link) => self.to_serve.push(link),
            Event::Reach(index) => {
                let message = &self.timing.messages[index as usize];
                let link = self.view.links[message.channel as usize][message.hop as usize];
                self.states[link.index()].waiting.push(message.urgency, index);
                self.watch(link);
            }
            Event::Arrive(index) => {
                self.timing.end = self.now;
                for member in self.timing.messages[index as usize].tasks.clone() {
                    let task = self.timing.members[member as usize];
                    let value = self.view.fed(task);
                    self.timing.arrivals[task as usize] = self.now;
                    self.unfed[value] -= 1;
                    if self.unfed[value] == 0 {
                        self.release(value);
                    }
                }
            }
        }
    }

    fn release(&mut self, value: usize) {
        self.timing.ready[value] = self.now;
        if self.thieves.is_some() {
            self.fresh.push(value as u32);
        }
        for &task in self.view.takers.get(value) {
            if self.started[task as usize] {
                continue;
            }
            let (channel, start) = (self.view.task(task).channel, self.guide.starts[task as usize]);
            let link = self.view.links[channel as usize][0];
            let ((queue, place), channels) =
                (&mut self.queues[channel as usize], &mut self.states[link.index()].channels);
            if queue.is_empty() {
                *place = channels.len();
                channels.push((start, channel));
            }
            channels[*place].0 = channels[*place].0.min(start);
            queue.push(start, task);
            self.watch(link);
        }
    }

    fn watch(&mut self, link: LinkId) {
        let state = &mut self.states[link.index()];
        if std::mem::replace(&mut state.watched, true) {
            return;
        }
        if state.free_at <= self.now {
            self.to_serve.push(link);
        } else {
            self.events.push(state.free_at, Event::Free(link).pack());
        }
    }

    /// Starts the next message on a free link.
    fn serve(&mut self, link: LinkId) {
        let state = &mut self.states[link.index()];
        state.watched = false;
        match state.waiting.pop() {
            Some(message) => self.start_hop(message),
            None if state.channels.is_empty() => self.dry.push(link),
            None => self.compose(self.choose(link)),
        }
    }

    /// How long a message sent now would stand behind others past the first link.
    fn backlog(&self, channel: u32) -> Picos {
        let later = self.view.links[channel as usize][1..].iter();
        later.map(|link| self.states[link.index()].booked).max().unwrap_or_default() - self.now
    }

    /// A task that would only queue at a busy receiver is that much less urgent.
    fn choose(&self, link: LinkId) -> u32 {
        let channels = &self.states[link.index()].channels;
        let mut best = (Picos::NEVER, channels[0].1);
        for &(start, channel) in channels {
            if start < best.0 && channels.len() > 1 {
                best = best.min((start + self.backlog(channel), channel));
            }
        }
        best.1
    }

    /// Sends the channel's most urgent task, with the next ones while the message stays short and in time.
    fn compose(&mut self, channel: u32) {
        let Pace { per_byte, lag, .. } = self.workload.pace(channel);
        let (free, cap) = self.ramp.map_or((0.0, 0.0), |ramp| self.wire_limits(channel, ramp));
        let departure = self.now + self.backlog(channel).max(Picos(lag as u64));
        let (first, mut bytes, mut due) = (self.timing.members.len(), Bytes(0), Picos::NEVER);
        while let Some((_, task)) = self.queues[channel as usize].0.peek() {
            let more = bytes + self.view.task(task).bytes;
            let wire = more.0 as f64 * per_byte;
            if bytes > Bytes(0) && (wire > cap || wire > free && departure + Picos(wire as u64) > due) {
                break;
            }
            (bytes, due) = (more, due.min(self.guide.due(self.view.fed(task))));
            self.take(task);
        }
        self.send(channel, first, bytes);
    }

    /// The wire time that a message may reach whatever is due, and the most that it may reach.
    fn wire_limits(&self, channel: u32, ramp: f64) -> (f64, f64) {
        let Pace { latency, share, .. } = self.workload.pace(channel);
        let (now, end, left) = (self.now.0 as f64, self.guide.end.0 as f64, self.workload.left(channel, Bytes(0)));
        // Channels take turns on a link, so each gets its share of the ramp.
        let ramped = ramp * share * now.min((end - now) / (1.0 + ramp));
        let needed = latency * left / (end - now - left).max(1.0);
        let free = latency * FREE_LATENCIES;
        (free, ramped.min(needed * MARGIN).min(latency * MAX_LATENCIES).max(free))
    }

    /// Puts a task into the message being made, and out of its channel's queue.
    fn take(&mut self, task: u32) {
        let channel = self.view.task(task).channel;
        self.started[task as usize] = true;
        self.timing.members.push(task);
        self.workload.shift(channel, self.view.task(task).bytes, -1.0);
        let (queue, place) = &mut self.queues[channel as usize];
        if queue.is_empty() {
            return;
        }
        // A stolen task stays in the queue until it comes to the top.
        while queue.peek().is_some_and(|top| self.started[top.1 as usize]) {
            queue.pop();
        }
        let (channels, place) = (&mut self.states[self.view.links[channel as usize][0].index()].channels, *place);
        if let Some((start, _)) = queue.peek() {
            channels[place].0 = start;
        } else {
            channels.swap_remove(place);
            channels.get(place).into_iter().for_each(|moved| self.queues[moved.1 as usize].1 = place);
        }
    }

    /// Starts a message of the members from `first` on.
    fn send(&mut self, channel: u32, first: usize, bytes: Bytes) {
        let links = &self.view.links[channel as usize];
        for &id in &links[1..] {
            let state = &mut self.states[id.index()];
            state.booked = state.booked.max(self.now) + self.crossings.of(id, bytes).hold;
        }
        let (tasks, starts) = (first as u32..self.timing.members.len() as u32, self.timing.starts.len());
        let urgency = self.guide.starts[self.timing.members[first] as usize];
        self.timing.starts.resize(starts + links.len(), Picos::ZERO);
        self.timing.messages.push(Message { channel, tasks, bytes, urgency, starts: starts as u32, hop: 0 });
        self.start_hop(self.timing.messages.len() as u32 - 1);
    }

    fn start_hop(&mut self, index: u32) {
        let message = &mut self.timing.messages[index as usize];
        let ahead = &self.view.links[message.channel as usize][message.hop as usize..];
        let crossing = self.crossings.of(ahead[0], message.bytes);
        self.timing.starts[(message.starts + message.hop) as usize] = self.now;
        let (at, event) = match (crossing.arrival(self.now), ahead.get(1)) {
            (arrival, Some(&next)) => (arrival.ready_for(self.crossings.of(next, message.bytes)), Event::Reach(index)),
            (arrival, None) => (arrival.tail, Event::Arrive(index)),
        };
        self.events.push(at, event.pack());
        let state = &mut self.states[ahead[0].index()];
        state.free_at = self.now + crossing.hold;
        let may_steal = message.hop == 0 && self.thieves.is_some();
        message.hop += 1;
        if may_steal || !(state.waiting.is_empty() && state.channels.is_empty()) {
            self.watch(ahead[0]);
        }
    }

    /// Once every link with work of its own has started it, lets the idle ones look for more.
    fn steal(&mut self) {
        while let Some(theft) = self.next_theft() {
            let first = self.timing.members.len();
            self.take(theft.task);
            self.timing.thefts.push(theft);
            self.send(theft.channel, first, self.view.task(theft.task).bytes);
        }
    }

    fn next_theft(&mut self) -> Option<Theft> {
        let (view, states, now) = (self.view, &self.states, self.now);
        let (thieves, moment) = (
            self.thieves.as_mut()?,
            Moment { now, started: &self.started, unfed: &self.unfed, workload: &self.workload },
        );
        let clear = |channel: u32| {
            let mut links = view.links[channel as usize].iter().map(|link| &states[link.index()]);
            links.all(|state| state.free_at <= now && state.booked <= now)
        };
        while let Some(link) = self.dry.pop() {
            if let Some(theft) = thieves.search(link, &moment, clear) {
                return Some(theft);
            }
        }
        while let Some(&value) = self.fresh.last() {
            let (chunk, npu) = view.all.values[value as usize];
            let mut idle = thieves.out_of(npu).iter().filter(|&&channel| clear(channel));
            if let Some(theft) = idle.find_map(|&channel| thieves.try_chunk(channel, chunk, &moment)) {
                return Some(theft);
            }
            self.fresh.pop();
        }
        None
    }
}
