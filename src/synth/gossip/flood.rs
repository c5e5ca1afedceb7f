//! Greedy gossip: a free link sends, in one message, to whoever gains the most news per unit of time.

use super::router::{Reach, Router};
use super::rule::{Crossing, Rule, Ties};
use super::tiers::Tiers;
use crate::calendar::Calendar;
use crate::collective::Job;
use crate::schedule::Hop;
use crate::topology::{LinkId, NodeId, Topology};
use crate::units::{Bytes, Picos};
use fixedbitset::FixedBitSet;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

/// What news is worth to an NPU that would only pass it on.
const RELAY_WORTH: f64 = 0.2;

/// What is flooded: data that starts at one NPU and follows one tree.
pub struct Rumour {
    pub origin: NodeId,
    pub group: u32,
    pub bytes: Bytes,
    /// The NPUs that need it.
    pub audience: FixedBitSet,
}

pub struct Message {
    pub sender: NodeId,
    pub hops: Vec<Hop>,
}

/// One tree for each rumour.
pub struct Trees {
    pub messages: Vec<Message>,
    /// By NPU and rumour, the message that brings it first.
    pub bearer: Vec<Vec<u32>>,
}

enum Event {
    Arrival(NodeId, Vec<usize>),
    Free(LinkId),
}

/// One NPU's view. The sets are of rumours.
#[derive(Clone)]
struct Npu {
    has: FixedBitSet,
    /// What it has, awaits or may not carry.
    claimed: FixedBitSet,
    wants: FixedBitSet,
    /// When each rumour arrives.
    due: Vec<Picos>,
    /// The arrivals under way, in order.
    landings: Vec<Picos>,
}

/// A message that could be sent.
#[derive(Clone, Copy)]
struct Offer {
    last: LinkId,
    receiver: NodeId,
    reach: Reach,
    /// Rumours that are due after this are worth sending again.
    overtakes: Picos,
    /// The most rumours that it may carry.
    room: usize,
}

struct Flood<'a> {
    router: Router<'a>,
    rumours: &'a [Rumour],
    rule: Rule,
    /// The mean size of a rumour.
    unit: Bytes,
    tiers: Tiers,
    /// What someone in each cluster has or awaits.
    known: Vec<FixedBitSet>,
    npus: Vec<Npu>,
    /// How many NPUs each rumour was sent to.
    copies: Vec<u32>,
    missing: usize,
    /// When each link that is resting will next be tried.
    alarm: Vec<Picos>,
    events: Calendar<Event>,
    random: Xoshiro256PlusPlus,
    trees: Trees,
}

/// Spreads each rumour to its audience. `None` if the rule leaves someone out or time runs over.
pub fn flood(topology: &Topology, job: &Job, rumours: &[Rumour], rule: Rule, seed: u64) -> Option<Trees> {
    let mut flood = Flood::new(topology, job, rumours, rule, seed);
    let (mut events, mut links) = (Vec::new(), Vec::new());
    for &link in rumours.iter().flat_map(|rumour| topology.outgoing(rumour.origin)) {
        flood.rest(link, topology.startup());
    }
    while flood.missing > 0 {
        let now = flood.events.pop(Picos::LIMIT, &mut events)?;
        for event in events.drain(..) {
            match event {
                Event::Free(link) => links.push(link),
                Event::Arrival(npu, rumours) => {
                    flood.land(npu, &rumours);
                    for &link in topology.outgoing(npu) {
                        match (topology.link(link).latency.0 as f64 * rule.tick) as u64 {
                            0 => links.push(link),
                            tick => flood.rest(link, Picos((now.0 / tick + 1) * tick)),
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
            if flood.router.free_from(link) <= now {
                flood.serve(link, now);
            }
        }
    }
    Some(flood.trees)
}

impl<'a> Flood<'a> {
    fn new(topology: &'a Topology, job: &Job, rumours: &'a [Rumour], rule: Rule, seed: u64) -> Self {
        let (count, none) = (rumours.len(), FixedBitSet::with_capacity(rumours.len()));
        let unit = Bytes((rumours.iter().map(|rumour| rumour.bytes).sum::<Bytes>().0 / count.max(1) as u64).max(1));
        let tiers = if rule.crossing == Crossing::Blind { Tiers::default() } else { Tiers::new(topology, unit) };
        let (has, claimed, wants) = (none.clone(), none.clone(), none.clone());
        let blank = Npu { has, claimed, wants, due: vec![Picos::NEVER; count], landings: Vec::new() };
        let mut flood = Self {
            router: Router::new(topology),
            rumours,
            rule,
            unit,
            known: vec![none; tiers.sizes.len()],
            tiers,
            npus: vec![blank; topology.npus() as usize],
            copies: vec![0; count],
            missing: rumours.iter().map(|rumour| rumour.audience.count_ones(..)).sum(),
            alarm: vec![Picos::NEVER; topology.links().len()],
            events: Calendar::default(),
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            trees: Trees { messages: Vec::new(), bearer: vec![vec![0; count]; topology.npus() as usize] },
        };
        for (index, rumour) in rumours.iter().enumerate() {
            rumour.audience.ones().for_each(|npu| flood.npus[npu].wants.insert(index));
            if !job.relay {
                let members: FixedBitSet = job.groups[rumour.group as usize].iter().map(|npu| npu.index()).collect();
                for (_, outsider) in flood.npus.iter_mut().enumerate().filter(|&(npu, _)| !members.contains(npu)) {
                    outsider.claimed.insert(index);
                    outsider.due[index] = Picos::ZERO;
                }
            }
            flood.claim(rumour.origin, index, Picos::ZERO);
            flood.land(rumour.origin, &[index]);
        }
        flood
    }

    fn claim(&mut self, npu: NodeId, rumour: usize, due: Picos) {
        self.npus[npu.index()].claimed.insert(rumour);
        self.npus[npu.index()].due[rumour] = due;
        self.copies[rumour] += 1;
        self.tiers.around(npu).for_each(|cluster| self.known[cluster].insert(rumour));
    }

    fn land(&mut self, npu: NodeId, rumours: &[usize]) {
        let npu = &mut self.npus[npu.index()];
        for &rumour in rumours {
            self.missing -= usize::from(!npu.has.put(rumour) && npu.wants.contains(rumour));
        }
        if !npu.landings.is_empty() {
            npu.landings.remove(0);
        }
    }

    fn rest(&mut self, link: LinkId, until: Picos) {
        if std::mem::replace(&mut self.alarm[link.index()], until) != until {
            self.events.push(until, Event::Free(link));
        }
    }

    /// Sends the best message that can leave by `first`, or waits if that promises more.
    fn serve(&mut self, first: LinkId, now: Picos) {
        let link = *self.router.topology.link(first);
        let soon = now + Picos((link.latency.0 as f64 * self.rule.patience) as u64);
        if self.npus[link.from.index()].landings.first().is_some_and(|&landing| landing <= soon) {
            return;
        }
        let Some(offer) = self.best_offer(first, now) else { return };
        let queueing = offer.reach.head - now - offer.reach.latency;
        if self.rule.defers && queueing * 2 > link.latency {
            return self.rest(first, now + queueing);
        }
        let news = self.pack(first, &offer, now);
        let bytes = news.iter().map(|&rumour| self.rumours[rumour].bytes).sum();
        let mut hops = self.router.route(offer.last);
        let arrival = self.router.book(&mut hops, now, bytes, Picos::ZERO);
        for &rumour in &news {
            if arrival < self.npus[offer.receiver.index()].due[rumour] {
                self.claim(offer.receiver, rumour, arrival);
                self.trees.bearer[offer.receiver.index()][rumour] = self.trees.messages.len() as u32;
            }
        }
        let landings = &mut self.npus[offer.receiver.index()].landings;
        landings.insert(landings.partition_point(|&landing| landing <= arrival), arrival);
        self.trees.messages.push(Message { sender: link.from, hops });
        self.events.push(arrival, Event::Arrival(offer.receiver, news));
        self.rest(first, self.router.free_from(first));
    }

    fn best_offer(&mut self, first: LinkId, now: Picos) -> Option<Offer> {
        self.router.search(first, now, self.unit);
        let (topology, salt) = (self.router.topology, self.random.random::<u32>());
        let sender = topology.link(first).from;
        let cap = if now == topology.startup() { self.rule.cap.min(self.rule.opening_cap) } else { self.rule.cap };
        let mut best: Option<((f64, u32), Offer)> = None;
        self.router.for_each_end(first, now, |last, receiver, before| {
            let (from, to) = (&self.npus[sender.index()], &self.npus[receiver.index()]);
            let cluster = self.tiers.entered(sender, receiver);
            let barred = cluster.filter(|_| self.rule.crossing == Crossing::Once);
            let unheard = from.has.difference_count(barred.map_or(&to.has, |cluster| &self.known[cluster]));
            if unheard == 0 {
                return;
            }
            let reach = self.router.cross(before, last, self.unit);
            let fit = cap * reach.latency.0 as f64 / (self.unit.0 as f64 * reach.slowness);
            let room = (fit.round() as usize).max(1);
            let overtakes = reach.head + reach.wire(self.unit * unheard.min(room) as u64);
            let offer = Offer { last, receiver, reach, overtakes, room };
            let [mut all, mut wanted, mut fresh] = [0; 3];
            self.for_each_news(sender, &offer, |block, news| {
                all += news.count_ones() as usize;
                wanted += (news & to.wants.as_slice()[block]).count_ones() as usize;
                fresh += cluster.map_or(0, |at| (news & !self.known[at].as_slice()[block]).count_ones() as usize);
            });
            if all == 0 {
                return;
            }
            let [all, wanted, fresh] = [all, wanted, fresh].map(|count| count.min(room));
            let others = cluster.map_or(0, |cluster| self.tiers.sizes[cluster] - 1);
            let worth = wanted as f64 + (all - wanted) as f64 * RELAY_WORTH + (fresh * others) as f64 * self.rule.far;
            let time = reach.head + reach.wire(self.unit * all as u64) - now;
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

    /// Visits what an offer could carry, one block of the bit set at a time.
    #[inline]
    fn for_each_news(&self, sender: NodeId, offer: &Offer, mut visit: impl FnMut(usize, usize)) {
        let to = &self.npus[offer.receiver.index()];
        let barred = self.tiers.entered(sender, offer.receiver).filter(|_| self.rule.crossing == Crossing::Once);
        let may_overtake = to.landings.last().is_some_and(|&landing| landing > offer.overtakes);
        for (block, &mine) in self.npus[sender.index()].has.as_slice().iter().enumerate() {
            let mine = barred.map_or(mine, |cluster| mine & !self.known[cluster].as_slice()[block]);
            let mut news = mine & !to.claimed.as_slice()[block];
            if may_overtake {
                let awaited = ones(block, mine & !news & !to.has.as_slice()[block]);
                news |= awaited.filter(|&rumour| to.due[rumour] > offer.overtakes).map(bit).sum::<usize>();
            }
            visit(block, news);
        }
    }

    /// Chooses a message's rumours. Idle direct links into the receiver are left their share by bandwidth.
    fn pack(&mut self, first: LinkId, offer: &Offer, now: Picos) -> Vec<usize> {
        let topology = self.router.topology;
        let (sender, mut news) = (topology.link(first).from, Vec::new());
        self.for_each_news(sender, offer, |block, bits| news.extend(ones(block, bits)));
        let idle = topology.incoming(offer.receiver).iter().filter(|&&id| self.router.free_from(id) <= now);
        let rivals = idle.filter(|&&id| id != first).map(|&id| topology.link(id));
        let rivals: Vec<_> =
            rivals.filter(|link| topology.is_npu(link.from) && link.latency <= offer.reach.latency).collect();
        let (cluster, to) = (self.tiers.entered(sender, offer.receiver), &self.npus[offer.receiver.index()]);
        let (mut share, mut ranked) = (0.0, Vec::with_capacity(news.len()));
        for rumour in news {
            let holders = rivals.iter().filter(|link| self.npus[link.from.index()].has.contains(rumour));
            let rivalry =
                holders.map(|link| link.bandwidth.bytes_per_second()).sum::<f64>() * offer.reach.slowness / 1e12;
            share += 1.0 / (1.0 + rivalry);
            let stale = cluster.is_some_and(|cluster| self.known[cluster].contains(rumour));
            let tie = if self.rule.ties == Ties::Random { self.random.random::<u32>() } else { 0 };
            ranked.push((
                to.claimed.contains(rumour),
                stale,
                (rivalry * 16.0) as u32,
                self.copies[rumour],
                tie,
                rumour,
            ));
        }
        let count = if self.rule.shares { offer.room.min((share.round() as usize).max(1)) } else { offer.room };
        if count < ranked.len() {
            ranked.select_nth_unstable(count);
            ranked.truncate(count);
        }
        ranked.into_iter().map(|(.., rumour)| rumour).collect()
    }
}

/// The members in one block of a bit set.
fn ones(block: usize, bits: usize) -> impl Iterator<Item = usize> {
    let rests = std::iter::successors(Some(bits), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(move |rest| block * usize::BITS as usize + rest.trailing_zeros() as usize)
}

/// A member's bit within its block.
fn bit(member: usize) -> usize {
    1 << (member % usize::BITS as usize)
}
