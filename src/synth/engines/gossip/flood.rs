//! Greedy gossip: a free link sends, in one message, to whoever gains the most items per unit of time.

use super::clusters::Clusters;
use super::rule::{ClusterEntry, Rule, Ties};
use super::timetable::{Estimate, Routes, Timetable};
use crate::model::collective::Job;
use crate::model::schedule::Hop;
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::calendar::Calendar;
use crate::support::units::{Bytes, Picos};
use fixedbitset::FixedBitSet;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

/// What an item is worth to an NPU that would only pass it on, where a destination counts 1. By hand.
const RELAY_WORTH: f64 = 0.2;

/// Items are ranked by the bandwidth of the other links that could bring them, in this many levels per link. By hand.
const SUPPLY_LEVELS: f64 = 16.0;

/// What is flooded: data that starts at one NPU and follows one tree.
pub struct Item {
    pub hub: NodeId,
    pub group: u32,
    pub bytes: Bytes,
    /// The NPUs that need it.
    pub destinations: FixedBitSet,
}

pub struct Message {
    pub sender: NodeId,
    pub hops: Vec<Hop>,
}

/// One tree for each item.
pub struct Trees {
    pub messages: Vec<Message>,
    /// By NPU and item, the message that brings it first.
    pub brought_by: Vec<Vec<u32>>,
}

enum Event {
    Arrival(NodeId, Vec<usize>),
    Free(LinkId),
}

/// One NPU's view. The sets are of items.
#[derive(Clone)]
struct Npu {
    has: FixedBitSet,
    /// What it has, awaits or may not carry.
    claimed: FixedBitSet,
    wants: FixedBitSet,
    /// When each item arrives.
    due: Vec<Picos>,
    /// The arrivals under way, in order.
    arrivals: Vec<Picos>,
}

/// A message that could be sent.
#[derive(Clone, Copy)]
struct Offer {
    last: LinkId,
    receiver: NodeId,
    estimate: Estimate,
    /// Items that are due after this are worth sending again.
    overtakes: Picos,
    /// The most items that it may carry.
    room: usize,
}

struct Flood<'a> {
    timetable: Timetable<'a>,
    routes: Routes<'a>,
    items: &'a [Item],
    rule: Rule,
    /// The mean size of an item.
    unit: Bytes,
    clusters: Clusters,
    /// What someone in each cluster has or awaits.
    known: Vec<FixedBitSet>,
    npus: Vec<Npu>,
    /// How many NPUs each item was sent to.
    copies: Vec<u32>,
    missing: usize,
    /// When each link that is asleep will next be tried.
    wake_at: Vec<Picos>,
    events: Calendar<Event>,
    random: Xoshiro256PlusPlus,
    trees: Trees,
}

/// Spreads each item to its destinations. `None` if the rule leaves someone out or time runs over.
pub fn flood(topology: &Topology, job: &Job, items: &[Item], rule: Rule, seed: u64) -> Option<Trees> {
    let mut flood = Flood::new(topology, job, items, rule, seed);
    let (mut events, mut links) = (Vec::new(), Vec::new());
    for &link in items.iter().flat_map(|item| topology.outgoing(item.hub)) {
        flood.sleep(link, topology.startup());
    }
    while flood.missing > 0 {
        let now = flood.events.pop(Picos::LIMIT, &mut events)?;
        for event in events.drain(..) {
            match event {
                Event::Free(link) => links.push(link),
                Event::Arrival(npu, items) => {
                    flood.receive(npu, &items);
                    for &link in topology.outgoing(npu) {
                        match (topology.link(link).latency.0 as f64 * rule.tick) as u64 {
                            0 => links.push(link),
                            tick => flood.sleep(link, Picos((now.0 / tick + 1) * tick)),
                        }
                    }
                }
            }
        }
        links.sort_unstable_by_key(|&link| (topology.link(link).from, link));
        links.dedup();
        if rule.ties == Ties::Random {
            links.shuffle(&mut flood.random);
        }
        for link in links.drain(..) {
            if flood.timetable.free_from(link) <= now {
                flood.serve(link, now);
            }
        }
    }
    Some(flood.trees)
}

impl<'a> Flood<'a> {
    fn new(topology: &'a Topology, job: &Job, items: &'a [Item], rule: Rule, seed: u64) -> Self {
        let (count, none) = (items.len(), FixedBitSet::with_capacity(items.len()));
        let unit = Bytes((items.iter().map(|item| item.bytes).sum::<Bytes>().0 / count.max(1) as u64).max(1));
        let clusters = if rule.entry == ClusterEntry::Ignored { Clusters::default() } else { Clusters::new(topology) };
        let (has, claimed, wants) = (none.clone(), none.clone(), none.clone());
        let blank = Npu { has, claimed, wants, due: vec![Picos::NEVER; count], arrivals: Vec::new() };
        let mut flood = Self {
            timetable: Timetable::new(topology),
            routes: Routes::new(topology),
            items,
            rule,
            unit,
            known: vec![none; clusters.sizes.len()],
            clusters,
            npus: vec![blank; topology.npus() as usize],
            copies: vec![0; count],
            missing: items.iter().map(|item| item.destinations.count_ones(..)).sum(),
            wake_at: vec![Picos::NEVER; topology.links().len()],
            events: Calendar::default(),
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            trees: Trees { messages: Vec::new(), brought_by: vec![vec![0; count]; topology.npus() as usize] },
        };
        for (index, item) in items.iter().enumerate() {
            item.destinations.ones().for_each(|npu| flood.npus[npu].wants.insert(index));
            if !job.relay {
                let members: FixedBitSet = job.groups[item.group as usize].iter().map(|npu| npu.index()).collect();
                for (_, outsider) in flood.npus.iter_mut().enumerate().filter(|&(npu, _)| !members.contains(npu)) {
                    outsider.claimed.insert(index);
                    outsider.due[index] = Picos::ZERO;
                }
            }
            flood.claim(item.hub, index, Picos::ZERO);
            flood.receive(item.hub, &[index]);
        }
        flood
    }

    fn claim(&mut self, npu: NodeId, item: usize, due: Picos) {
        self.npus[npu.index()].claimed.insert(item);
        self.npus[npu.index()].due[item] = due;
        self.copies[item] += 1;
        self.clusters.around(npu).for_each(|cluster| self.known[cluster].insert(item));
    }

    fn receive(&mut self, npu: NodeId, items: &[usize]) {
        let npu = &mut self.npus[npu.index()];
        for &item in items {
            self.missing -= usize::from(!npu.has.put(item) && npu.wants.contains(item));
        }
        if !npu.arrivals.is_empty() {
            npu.arrivals.remove(0);
        }
    }

    fn sleep(&mut self, link: LinkId, until: Picos) {
        if std::mem::replace(&mut self.wake_at[link.index()], until) != until {
            self.events.push(until, Event::Free(link));
        }
    }

    /// Sends the best message that can leave by `first`, or waits if that promises more.
    fn serve(&mut self, first: LinkId, now: Picos) {
        let link = *self.timetable.topology.link(first);
        let soon = now + Picos((link.latency.0 as f64 * self.rule.patience) as u64);
        if self.npus[link.from.index()].arrivals.first().is_some_and(|&due| due <= soon) {
            return;
        }
        let Some(offer) = self.best_offer(first, now) else { return };
        let queueing = offer.estimate.head - now - offer.estimate.latency;
        if self.rule.defers && queueing > Picos::ZERO {
            return self.sleep(first, now + queueing);
        }
        let payload = self.pack(first, &offer, now);
        let bytes = payload.iter().map(|&item| self.items[item].bytes).sum();
        let mut hops = self.routes.route(self.timetable.topology, offer.last);
        let arrival = self.timetable.book(&mut hops, now, bytes, Picos::ZERO);
        for &item in &payload {
            if arrival < self.npus[offer.receiver.index()].due[item] {
                self.claim(offer.receiver, item, arrival);
                self.trees.brought_by[offer.receiver.index()][item] = self.trees.messages.len() as u32;
            }
        }
        let arrivals = &mut self.npus[offer.receiver.index()].arrivals;
        arrivals.insert(arrivals.partition_point(|&due| due <= arrival), arrival);
        self.trees.messages.push(Message { sender: link.from, hops });
        self.events.push(arrival, Event::Arrival(offer.receiver, payload));
        self.sleep(first, self.timetable.free_from(first));
    }

    fn best_offer(&mut self, first: LinkId, now: Picos) -> Option<Offer> {
        self.routes.find(&self.timetable, first, now, self.unit);
        let (topology, salt) = (self.timetable.topology, self.random.random::<u32>());
        let sender = topology.link(first).from;
        let cap = if now == topology.startup() { self.rule.cap.min(self.rule.opening_cap) } else { self.rule.cap };
        let mut best: Option<((f64, u32), Offer)> = None;
        self.routes.for_each_end(topology, |last, receiver, before| {
            let (from, to) = (&self.npus[sender.index()], &self.npus[receiver.index()]);
            let cluster = self.clusters.entered(sender, receiver);
            let entered_once = cluster.filter(|_| self.rule.entry == ClusterEntry::Once);
            let lacking = from.has.difference_count(entered_once.map_or(&to.has, |cluster| &self.known[cluster]));
            if lacking == 0 {
                return;
            }
            let estimate = self.timetable.cross(before, last, self.unit);
            let fit = cap * estimate.latency.0 as f64 / (self.unit.0 as f64 * estimate.per_byte);
            let room = (fit.round() as usize).max(1);
            let overtakes = estimate.tail(self.unit * lacking.min(room) as u64);
            let offer = Offer { last, receiver, estimate, overtakes, room };
            let [mut all, mut wanted, mut fresh] = [0; 3];
            self.for_each_sendable(sender, &offer, |word, payload| {
                all += payload.count_ones() as usize;
                wanted += (payload & to.wants.as_slice()[word]).count_ones() as usize;
                fresh += cluster.map_or(0, |at| (payload & !self.known[at].as_slice()[word]).count_ones() as usize);
            });
            if all == 0 {
                return;
            }
            let [all, wanted, fresh] = [all, wanted, fresh].map(|count| count.min(room));
            let others = cluster.map_or(0, |cluster| self.clusters.sizes[cluster] - 1);
            let worth = wanted as f64 + (all - wanted) as f64 * RELAY_WORTH + (fresh * others) as f64 * self.rule.far;
            let time = estimate.tail(self.unit * all as u64) - now;
            let tie = match self.rule.ties {
                Ties::Cyclic => (receiver.0 + topology.npus() - sender.0) % topology.npus(),
                Ties::Paired => receiver.0 ^ sender.0,
                Ties::Random => (receiver.0 ^ salt).wrapping_mul(0x9E37_79B9),
            };
            let cost = ((time.0 as f64 + 1.0) / worth, tie);
            if best.is_none_or(|(least, _)| cost < least) {
                best = Some((cost, offer));
            }
        });
        best.map(|(_, offer)| offer)
    }

    /// Visits what an offer could carry, one word of the bit set at a time.
    #[inline]
    fn for_each_sendable(&self, sender: NodeId, offer: &Offer, mut visit: impl FnMut(usize, usize)) {
        let to = &self.npus[offer.receiver.index()];
        let entered_once =
            self.clusters.entered(sender, offer.receiver).filter(|_| self.rule.entry == ClusterEntry::Once);
        let may_overtake = to.arrivals.last().is_some_and(|&due| due > offer.overtakes);
        for (word, &mine) in self.npus[sender.index()].has.as_slice().iter().enumerate() {
            let mine = entered_once.map_or(mine, |cluster| mine & !self.known[cluster].as_slice()[word]);
            let mut payload = mine & !to.claimed.as_slice()[word];
            if may_overtake {
                let awaited = ones(word, mine & !payload & !to.has.as_slice()[word]);
                payload |= awaited.filter(|&item| to.due[item] > offer.overtakes).map(bit).sum::<usize>();
            }
            visit(word, payload);
        }
    }

    /// Chooses a message's items. Idle direct links into the receiver are left their share by bandwidth.
    fn pack(&mut self, first: LinkId, offer: &Offer, now: Picos) -> Vec<usize> {
        let topology = self.timetable.topology;
        let (sender, mut payload) = (topology.link(first).from, Vec::new());
        self.for_each_sendable(sender, offer, |word, bits| payload.extend(ones(word, bits)));
        let idle = topology.incoming(offer.receiver).iter().filter(|&&id| self.timetable.free_from(id) <= now);
        let others = idle.filter(|&&id| id != first).map(|&id| topology.link(id));
        let others: Vec<_> =
            others.filter(|link| topology.is_npu(link.from) && link.latency <= offer.estimate.latency).collect();
        let (cluster, to) = (self.clusters.entered(sender, offer.receiver), &self.npus[offer.receiver.index()]);
        let (mut share, mut ranked) = (0.0, Vec::with_capacity(payload.len()));
        for item in payload {
            let holders = others.iter().filter(|link| self.npus[link.from.index()].has.contains(item));
            let other_supply = holders.map(|link| offer.estimate.per_byte / link.per_byte()).sum::<f64>();
            share += 1.0 / (1.0 + other_supply);
            let stale = cluster.is_some_and(|cluster| self.known[cluster].contains(item));
            let tie = if self.rule.ties == Ties::Random { self.random.random::<u32>() } else { 0 };
            ranked.push((
                to.claimed.contains(item),
                stale,
                (other_supply * SUPPLY_LEVELS) as u32,
                self.copies[item],
                tie,
                item,
            ));
        }
        let count = if self.rule.shares { offer.room.min((share.round() as usize).max(1)) } else { offer.room };
        if count < ranked.len() {
            ranked.select_nth_unstable(count);
            ranked.truncate(count);
        }
        ranked.into_iter().map(|(.., item)| item).collect()
    }
}

/// The members in one word of a bit set.
fn ones(word: usize, bits: usize) -> impl Iterator<Item = usize> {
    let rests = std::iter::successors(Some(bits), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(move |rest| word * usize::BITS as usize + rest.trailing_zeros() as usize)
}

/// A member's bit within its word.
fn bit(member: usize) -> usize {
    1 << (member % usize::BITS as usize)
}
