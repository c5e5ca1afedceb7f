//! Floods equal chunks to every holder. A free port sends one message to the receiver that gains most by it.
//!
//! Each domain has the set of the chunks that it neither holds nor awaits, so a chunk crosses a slow tier once for each
//! domain that lacks it. Choices go by the bookings, and times by the model's rule.

use super::bookings::{Bookings, LOOK_WORK, Route, Window};
use super::fabric::{Fabric, Port, Reach};
use super::messages::Messages;
use super::rounds::{Recipe, Rounds, Typical};
use super::sets::{Block, Sets, falling, rising, some_of};
use crate::model::collective::ChunkId;
use crate::model::cost::{Arrival, Timer};
use crate::model::schedule::Hop;
use crate::model::topology::NodeId;
use crate::support::radix_queue::RadixQueue;
use crate::support::units::{Bytes, Picos};
use itertools::Itertools;
use smallvec::SmallVec;

/// A port takes the neediest of so many receivers that it could send a full message. By hand.
const CHOICES: u32 = 8;

/// A port that finds no receiver rests for this share of a round. By hand: a limit on work.
const REST: f64 = 0.1;

/// Early on, a message within a server may take so many times the time so far. By hand.
const INNER_GROWTH: f64 = 4.0;

/// The work of a hop. Measured.
const HOP_WORK: f64 = 250.0;

/// What stays the same from one recipe to the next.
pub struct Task<'a> {
    pub fabric: &'a Fabric<'a>,
    /// By chunk.
    pub owners: Vec<NodeId>,
    pub bytes: Bytes,
    pub typical: Typical,
}

/// A flood that has reached every rank.
pub struct Flooded {
    pub messages: Messages,
    /// The last arrival at a rank, and the mean of each rank's last.
    pub time: Picos,
    pub mean: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrives(u32),
    Reaches { message: u32, hop: u32 },
    Wakes(u32),
}

#[derive(Clone, Default)]
struct PortState {
    /// When it is next looked at without an arrival.
    wakes: Picos,
    /// Until then it is busy, or has only just looked for a receiver in vain.
    rests: Picos,
    /// By reach: where its search for a receiver starts.
    cursors: SmallVec<[u32; 4]>,
    /// The earliest that a link which it found booked will take a message.
    retry: f64,
}

struct Choice {
    route: Route,
    count: u32,
    /// The chunks less the wait that they are worth, and the time that the receiver still needs.
    merit: (f64, f64),
    list: u32,
}

struct Flood<'a> {
    task: &'a Task<'a>,
    fabric: &'a Fabric<'a>,
    recipe: &'a Recipe,
    rounds: Rounds,
    timer: Timer<'a>,
    bookings: Bookings<'a>,
    ports: Vec<PortState>,
    /// By node, by domain, and by depth: what it holds, what it neither holds nor awaits, and what has not left its owner's.
    held: Sets,
    wanted: Sets,
    unsent: Sets,
    /// By domain: how many chunks it wants. The same summed over the ranks.
    lacking: Vec<u32>,
    missing: u64,
    /// By domain: one over what it wanted at first.
    per_chunk: Vec<f64>,
    /// By node: the word at which its search for chunks to pass on starts, and its last arrival.
    first_words: Vec<u32>,
    arrivals: Vec<Picos>,
    events: RadixQueue<Event>,
    messages: Messages,
    now: Picos,
    /// The length of the round in hand, and what is left of it for a message.
    round: (f64, f64),
    work: f64,
}

/// The flood, unless it takes longer than `limit` or misses a rank; and its work.
pub fn flood(task: &Task<'_>, recipe: &Recipe, limit: Picos) -> (Option<Flooded>, f64) {
    let mut flood = Flood::new(task, recipe);
    let is_whole = flood.run(limit);
    let arrivals = task.fabric.domains.holders.iter().filter(|node| task.fabric.domains.is_rank[node.index()]);
    let arrivals: Vec<_> = arrivals.map(|node| flood.arrivals[node.index()]).collect();
    let time = arrivals.iter().copied().max().unwrap_or_default();
    let mean = arrivals.iter().map(|it| it.0 as f64).sum::<f64>() / arrivals.len() as f64;
    (is_whole.then_some(Flooded { messages: flood.messages, time, mean }), flood.work + flood.bookings.work)
}

impl<'a> Flood<'a> {
    fn new(task: &'a Task<'a>, recipe: &'a Recipe) -> Self {
        let (fabric @ Fabric { topology, domains, .. }, chunks) = (task.fabric, task.owners.len());
        let (mut held, mut wanted) = (Sets::empty(topology.nodes(), chunks), Sets::full(domains.ingress.len(), chunks));
        let (unsent, mut lacking) = (Sets::full(domains.of.len(), chunks), vec![chunks as u32; domains.ingress.len()]);
        let (islands, mut first_words) = (topology.hierarchy().islands(), vec![0; topology.nodes()]);
        for (chunk, owner) in (0..).map(ChunkId).zip(&task.owners) {
            held.add(owner.0, Block::of(chunk));
            first_words[islands[owner.index()] as usize] = chunk.0 / 64;
            for of in &domains.of {
                lacking[of[owner.index()] as usize] -= wanted.remove(of[owner.index()], Block::of(chunk));
            }
        }
        let port = |port: &Port| PortState {
            cursors: port.reaches.iter().map(|reach| reach.next + port.nth * recipe.stride).collect(),
            ..PortState::default()
        };
        let ranks = domains.holders.iter().filter(|node| domains.is_rank[node.index()]);
        Self {
            task,
            fabric,
            recipe,
            rounds: recipe.rounds(task.typical),
            timer: Timer::new(topology),
            bookings: Bookings::new(fabric, task.bytes, recipe.queue),
            ports: fabric.ports.iter().map(port).collect(),
            held,
            wanted,
            unsent,
            missing: ranks.map(|rank| u64::from(lacking[rank.index()])).sum(),
            per_chunk: lacking.iter().map(|&count| 1.0 / f64::from(count.max(1))).collect(),
            lacking,
            first_words: islands.iter().map(|&island| first_words[island as usize]).collect(),
            arrivals: vec![Picos::ZERO; topology.nodes()],
            events: RadixQueue::default(),
            messages: Messages::default(),
            now: topology.startup(),
            round: (0.0, 0.0),
            work: HOP_WORK * (topology.links().len() + chunks / 8) as f64,
        }
    }

    /// Returns whether every rank has got every chunk.
    fn run(&mut self, limit: Picos) -> bool {
        let (fabric, mut events) = (self.fabric, Vec::new());
        let mut ready = Vec::from_iter(0..fabric.ports.len() as u32);
        loop {
            if self.missing > 0 && !ready.is_empty() {
                self.serve(&mut ready);
            }
            ready.clear();
            let Some(now) = self.events.pop(Picos::NEVER, &mut events) else { return self.missing == 0 };
            if now > limit && self.missing > 0 {
                return false;
            }
            self.now = now;
            events.sort_unstable();
            for &event in &events {
                match event {
                    Event::Arrives(message) => {
                        let hops = self.messages.hops.get(message as usize);
                        let node = fabric.topology.link(hops[hops.len() - 1].link).to;
                        self.messages
                            .blocks
                            .get(message as usize)
                            .iter()
                            .for_each(|&block| self.held.add(node.0, block));
                        self.arrivals[node.index()] = now;
                        ready.extend(fabric.ports_of.get(node.index()));
                    }
                    Event::Reaches { message, hop } => self.forward(message, hop),
                    Event::Wakes(port) => ready.push(port),
                }
            }
            ready.retain(|&index| {
                let port = &mut self.ports[index as usize];
                if port.rests > now && port.wakes <= now {
                    port.wakes = port.rests;
                    self.events.push(port.wakes, Event::Wakes(index));
                }
                port.rests <= now
            });
            ready.sort_unstable();
            ready.dedup();
        }
    }

    /// The highest tier has the first pick of the receivers, since it can least afford to wait.
    fn serve(&mut self, ready: &mut Vec<u32>) {
        let ports = &self.fabric.ports;
        self.round = self.rounds.at((self.now - self.fabric.topology.startup()).0 as f64);
        ready.iter().for_each(|&port| self.ports[port as usize].retry = f64::INFINITY);
        // What has never left its owner is the rarest, so its ports go first.
        let unsent = self.unsent.get(self.fabric.domains.of.len() as u32 - 1);
        ready.sort_by_key(|&port| {
            let Port { node, is_paced, .. } = ports[port as usize];
            is_paced && self.held.get(node.0).count_common(unsent, 1) == 0
        });
        let turns = ready.iter().map(|&port| ports[port as usize].reaches.len()).max().unwrap_or(0);
        let again = (0..turns).filter(|_| self.recipe.lead > 0.0).map(|turn| (turn, 0.0));
        for (turn, lead) in (0..turns).map(|turn| (turn, self.recipe.lead)).chain(again).collect_vec() {
            ready.retain(|&port| {
                let is_tried =
                    |it: &&Reach| (self.recipe.repeats || !it.is_repeat) && (lead == self.recipe.lead || it.depth > 1);
                let reach = ports[port as usize].reaches.get(turn).filter(is_tried);
                let choice = reach.and_then(|reach| Some((reach, self.choose(port, turn, reach, lead)?)));
                choice.map(|(reach, choice)| self.send(port, turn, reach, choice)).is_none()
            });
        }
        for &index in &*ready {
            let port = &mut self.ports[index as usize];
            port.rests =
                self.now + Picos(if ports[index as usize].is_paced { (self.round.0 * REST) as u64 } else { 0 });
            if port.retry.is_finite() && port.wakes <= self.now {
                port.wakes = Picos(port.retry.ceil() as u64).max(port.rests).max(self.now + Picos(1));
                self.events.push(port.wakes, Event::Wakes(index));
            }
        }
    }

    /// The port's best message in one tier.
    fn choose(&mut self, index: u32, turn: usize, reach: &Reach, lead: f64) -> Option<Choice> {
        let Fabric { topology, domains, ports, receivers, .. } = self.fabric;
        let (port, lists) = (&ports[index as usize], &receivers[reach.receivers as usize]);
        let (count, own) = (lists.ends.len() as u32 - 1, domains.of[reach.depth][port.node.index()]);
        let (window, first) = (self.window(port), self.ports[index as usize].cursors[turn]);
        let most = self.bookings.fits(port.link, window);
        let (mut best, mut full, mut offered, mut retry) = (None::<Choice>, 0, (u32::MAX, 0), f64::INFINITY);
        self.work += 2.0 * LOOK_WORK;
        if reach.crosses {
            let booked = self.bookings.first_trunk(topology.link(port.link).to);
            if booked >= window.end {
                self.ports[index as usize].retry = self.ports[index as usize].retry.min(booked - window.length / 2.0);
                return None;
            }
        }
        for list in (first % count.max(1)..count).chain(0..first % count.max(1)) {
            let links = lists.get(list as usize);
            let node = topology.link(links[0]).to;
            let domain = domains.of[reach.depth][node.index()];
            self.work += LOOK_WORK;
            let share = |domain: u32| f64::from(self.lacking[domain as usize]) * self.per_chunk[domain as usize];
            let is_ahead = reach.depth > 1 && share(domain) < lead * share(domains.of[1][node.index()]);
            if domain == own || is_ahead || reach.is_repeat && !domains.is_rank[node.index()] {
                continue;
            } else if offered.0 != domain {
                self.work += LOOK_WORK / 16.0 * f64::from(self.held.get(port.node.0).summary.count_ones().min(64));
                offered = (domain, self.held.get(port.node.0).count_common(self.wanted.get(domain), most));
            }
            if offered.1 == 0 {
                continue;
            }
            let Some((route, size, wait)) = self.bookings.route(port, links, window, &mut retry) else { continue };
            let need = |domain: u32| f64::from(self.lacking[domain as usize]) / domains.ingress[domain as usize];
            let needs = domains.of[reach.depth.min(1)..=reach.depth].iter().map(|of| need(of[node.index()]));
            let count = size.min(offered.1);
            let merit = (f64::from(count) - wait.floor(), needs.sum());
            if best.as_ref().is_none_or(|best| merit > best.merit) {
                best = Some(Choice { route, count, merit, list });
            }
            full += u32::from(count == size);
            if full == CHOICES {
                break;
            }
        }
        self.ports[index as usize].retry = self.ports[index as usize].retry.min(retry);
        best
    }

    fn window(&self, port: &Port) -> Window {
        let ((length, left), Recipe { inner, head, .. }) = (self.round, self.recipe);
        let elapsed = (self.now - self.fabric.topology.startup()).0 as f64;
        let inner = (length * inner).min(length * head + INNER_GROWTH * elapsed);
        let (length, left) = if port.is_paced { (length, left) } else { (inner, inner) };
        Window { now: self.now.0 as f64, length, left, end: self.now.0 as f64 + 0.99 * length }
    }

    fn send(&mut self, index: u32, turn: usize, reach: &Reach, Choice { route, count, list, .. }: Choice) {
        let (Fabric { topology, domains, ports, .. }, now) = (self.fabric, self.now);
        let (from, to) = (ports[index as usize].node, topology.link(route[route.len() - 1]).to);
        let first = self.messages.blocks.items.len();
        self.pick(from, domains.of[reach.depth][to.index()], count);
        self.messages.blocks.push([]);
        for (depth, of) in (0..).zip(&domains.of).take_while(|(_, of)| of[from.index()] != of[to.index()]) {
            for &block in &self.messages.blocks.items[first..] {
                self.lacking[of[to.index()] as usize] -= self.wanted.remove(of[to.index()], block);
                if domains.whole[depth as usize][from.index()] != domains.whole[depth as usize][to.index()] {
                    self.unsent.remove(depth, block);
                }
            }
        }
        self.missing -= if domains.is_rank[to.index()] { count.into() } else { 0 };
        self.bookings.book(&route, count, now);
        let (message, hop) = (self.messages.counts.len() as u32, self.messages.hops.items.len() as u32);
        self.messages.hops.push(route.iter().map(|&link| Hop { link, start: now }));
        self.messages.counts.push(count);
        self.forward(message, hop);
        let port = &mut self.ports[index as usize];
        (port.cursors[turn], port.rests) = (list, self.timer.free_at(route[0]));
        port.wakes = port.rests;
        self.events.push(port.wakes, Event::Wakes(index));
    }

    /// Claims `count` chunks for a domain, the rarest first: those that have never left their owner, or its server, and
    /// so on. An owner gives them out from the top, so of the others the lowest have had the least time to spread.
    fn pick(&mut self, from: NodeId, domain: u32, mut count: u32) {
        let (held, wanted) = (self.held.get(from.0), self.wanted.get(domain));
        let (blocks, words) = (&mut self.messages.blocks.items, held.summary & wanted.summary);
        let mut take = |word: usize, among: u64, lowest: bool| {
            let new = held.words[word] & wanted.words[word] & among;
            if new != 0 {
                let bits = some_of(new, count, lowest);
                count -= bits.count_ones();
                blocks.push(Block { word: word as u32, bits });
            }
            count == 0
        };
        // Each of these sets holds the one before.
        let rarer = |depth: usize, word: usize| {
            depth.checked_sub(1).map_or(0, |below| self.unsent.get(below as u32).words[word])
        };
        let depths = self.fabric.domains.of.len();
        for (depth, unsent) in (0..depths).map(|depth| (depth, self.unsent.get(depth as u32))) {
            if falling(words & unsent.summary).any(|word| take(word, unsent.words[word] & !rarer(depth, word), false)) {
                return;
            }
        }
        let later = words & !1 << self.first_words[from.index()];
        _ = rising(later).chain(rising(words ^ later)).any(|word| take(word, !rarer(depths, word), true));
    }

    /// Starts a message on a link that it has reached.
    fn forward(&mut self, message: u32, hop: u32) {
        let Messages { hops, counts, .. } = &mut self.messages;
        let bytes = self.task.bytes * counts[message as usize].into();
        let (booked, arrival) = self.timer.book(hops.items[hop as usize].link, bytes, Arrival::whole(self.now));
        (hops.items[hop as usize], self.work) = (booked, self.work + HOP_WORK);
        match hops.items[..hops.range(message as usize).end].get(hop as usize + 1) {
            Some(next) => {
                let ready = arrival.ready_for(self.timer.topology.crossing(next.link, bytes));
                self.events.push(ready, Event::Reaches { message, hop: hop + 1 });
            }
            None => self.events.push(arrival.tail, Event::Arrives(message)),
        }
    }
}
