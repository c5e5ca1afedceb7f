//! Send and receive. A message to another node takes the NIC of its receiver's rail (PXN), and no detour round a slow
//! or busy link.

use super::traffic::{Block, Traffic};
use super::{Group, Obstacle};
use crate::model::collective::Kind;
use crate::model::topology::NodeId;
use crate::support::units::Picos;
use crate::tools::predict::links::{End, Loads, Member, Nic};
use crate::tools::predict::task::{Exchange, Task};
use itertools::{Itertools, iproduct};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::BTreeMap;

/// The most links that the searches of paths within one node may visit: a few seconds' work.
const MOST_WORK: usize = 1_000_000_000;

pub fn lay(traffic: &mut Traffic<'_>, group: &Group, task: &Task) -> Result<(), Obstacle> {
    if group.members.iter().any(|it| it.inside.searches(&it.ranks) * it.inside.links() > MOST_WORK) {
        return Err(Obstacle::TooLarge);
    }
    let (ranks, root) = (group.ranks.len(), task.root);
    let (others, share) = ((0..ranks).filter(|&rank| rank != root), 1.0 / ranks as f64);
    let sends: Vec<_> = match &task.exchange {
        Exchange::Collective(Kind::Gather) => others.map(|rank| (rank, root, share)).collect(),
        Exchange::Collective(Kind::Scatter) => others.map(|rank| (root, rank, share)).collect(),
        Exchange::Collective(_) => return all_to_all(traffic, group),
        Exchange::Shift => (0..ranks).map(|rank| (rank, (rank + 1) % ranks, 1.0)).collect(),
        Exchange::Sends(by_group) => return each(traffic, group, &by_group[group.number]),
    };
    each(traffic, group, &sends)
}

/// The pairs of NICs that share a message equally. A rank is a member and a position in it.
fn nics(
    (from, sender): (&Member, usize),
    (to, receiver): (&Member, usize),
    has_pxn: bool,
) -> Option<SmallVec<[(usize, usize); 4]>> {
    let paired = |senders: &[usize], receivers: &[usize]| {
        let mut free = SmallVec::<[usize; 8]>::from_slice(receivers);
        let pair =
            |&nic: &usize| Some((nic, free.remove(free.iter().position(|&it| to.plane(it) == from.plane(nic))?)));
        Some(senders.iter().filter_map(pair).collect::<SmallVec<_>>()).filter(|pairs| !pairs.is_empty())
    };
    let on_rail = from.ranks.binary_search(&to.ranks[receiver]).ok().filter(|_| has_pxn && from.is_linked);
    let own = &to.rank_nics[receiver];
    paired(&from.rank_nics[on_rail.unwrap_or(sender)], own).or_else(|| {
        // No spine joins their rails, so the sender borrows a NIC, or both do.
        let pairs = paired(&from.nics, own).or_else(|| paired(&from.nics, &to.nics))?;
        Some([pairs[(sender + receiver) % pairs.len()]].into_iter().collect())
    })
}

/// Notes what one pair of ranks sends through a NIC.
fn note_pair(traffic: &mut Traffic<'_>, group: &Group, (stop, nic): (usize, usize), bytes: f64) {
    let (link, view) = (group.nic(traffic.fabric, stop, nic).out, &mut traffic.view);
    view.pair = view.pair.filter(|pair| pair.1 >= bytes).or(Some((link, bytes)));
    view.pair_seconds = view.pair_seconds.max(bytes / traffic.fabric.nominal(link));
}

/// `sends` go between positions in the group.
fn each(traffic: &mut Traffic<'_>, group: &Group, sends: &[(usize, usize, f64)]) -> Result<(), Obstacle> {
    // By stop and receiving end: the bytes from each sending end within the node.
    let mut inside = BTreeMap::<_, BTreeMap<NodeId, f64>>::new();
    let mut add = |stop: usize, from: NodeId, to: NodeId, bytes: f64| {
        if from != to {
            *inside.entry((stop, to)).or_default().entry(from).or_default() += bytes;
        }
    };
    // By rank, tier and direction.
    let mut peers = vec![[[0.0; 2]; 2]; group.ranks.len()];
    let mut longest = [0.0_f64; 2];
    for &(from, to, bytes) in sends {
        let (sender, receiver) = (group.ranks[from], group.ranks[to]);
        let (here, there, tier) =
            (group.member(sender.stop), group.member(receiver.stop), usize::from(sender.stop != receiver.stop));
        let (source, sink) = (here.ranks[sender.place], there.ranks[receiver.place]);
        peers[from][tier][0] += 1.0;
        peers[to][tier][1] += 1.0;
        if tier == 0 {
            add(sender.stop, source, sink, bytes);
            continue;
        }
        let pairs = nics((here, sender.place), (there, receiver.place), traffic.fabric.has_pxn)
            .ok_or(Obstacle::Apart(sender.npu, receiver.npu))?;
        traffic.next_hop();
        for &(out, back) in &pairs {
            let bytes = bytes / pairs.len() as f64;
            add(sender.stop, source, here.design.nics[out].sender, bytes);
            add(receiver.stop, there.design.nics[back].receiver, sink, bytes);
            note_pair(traffic, group, (sender.stop, out), bytes);
            longest[1] = longest[1].max(traffic.connect(group, (sender.stop, out), (receiver.stop, back), bytes)?);
        }
    }
    for ((stop, to), senders) in inside {
        let mut loads = Loads::default();
        let latency = group.member(stop).inside.spread(&Vec::from_iter(senders), &[(to, 1.0)], &mut loads);
        longest[0] = longest[0].max(latency.ok_or_else(|| group.cut_off(group.stops[stop].member))?.micros());
        traffic.add_inside(group.stops[stop].node, &loads, 1.0);
    }
    for (tier, micros) in longest.into_iter().enumerate() {
        let most = peers.iter().flat_map(|rank| rank[tier]).fold(0.0, f64::max);
        traffic.chain(tier, most, micros);
    }
    Ok(())
}

/// Like nodes send alike, so this takes each pair of members once, and lists no pair of nodes.
fn all_to_all(traffic: &mut Traffic<'_>, group: &Group) -> Result<(), Obstacle> {
    let (members, share) = (&group.members, 1.0 / group.ranks.len() as f64);
    let mut stops = vec![Vec::new(); members.len()];
    group.stops.iter().enumerate().for_each(|(at, stop)| stops[stop.member].push(at));
    // By member: the bytes between two ends within one of its nodes.
    let mut legs = vec![FxHashMap::<_, f64>::default(); members.len()];
    let mut longest = Picos::ZERO;
    for (from, to) in iproduct!(0..members.len(), 0..members.len()).filter(|&(a, b)| a != b || stops[a].len() > 1) {
        let (here, there) = (&*members[from], &*members[to]);
        let [senders, receivers] = [from, to].map(|member| (stops[member].len() - usize::from(from == to)) as f64);
        let apart = group.apart(stops[from][0], stops[to][stops[to].len() - 1]);
        // By pair of NICs and count of NICs that share a message: the connections.
        let mut connections = BTreeMap::<_, u32>::new();
        for (sender, receiver) in iproduct!(0..here.ranks.len(), 0..there.ranks.len()) {
            let pairs = nics((here, sender), (there, receiver), traffic.fabric.has_pxn).ok_or(apart)?;
            for &(out, back) in &pairs {
                let bytes = share / pairs.len() as f64;
                *connections.entry((out, back, pairs.len())).or_default() += 1;
                *legs[from].entry((here.ranks[sender], here.design.nics[out].sender)).or_default() += bytes * receivers;
                *legs[to].entry((there.design.nics[back].receiver, there.ranks[receiver])).or_default() +=
                    bytes * senders;
            }
        }
        for ((out, back, parts), connections) in connections {
            let bytes_each = share / parts as f64;
            let bytes = bytes_each * f64::from(connections);
            let mut ends = |member: usize, nic, sent, received| {
                let nics =
                    stops[member].iter().map(|&stop| (stop, traffic.add_at_nic(group, (stop, nic), sent, received)));
                nics.collect_vec()
            };
            let [outs, backs] = [ends(from, out, bytes * receivers, 0.0), ends(to, back, 0.0, bytes * senders)];
            longest = longest.max(longest_latency(traffic, &outs, &backs).ok_or(apart)?);
            note_pair(traffic, group, (stops[from][0], out), bytes_each);
            let [senders, receivers] =
                [outs, backs].map(|ends| ends.iter().map(|(stop, nic)| (*stop, nic.leaf)).collect());
            traffic.blocks.push(Block { senders, receivers, connections, bytes_each });
        }
    }

    let (mut all, near) = (vec![Loads::default(); members.len()], (group.ranks_per_node() - 1) as f64);
    for (number, (member, loads)) in members.iter().zip(&mut all).enumerate() {
        let ends = |weight| member.ranks.iter().map(|&rank| (rank, weight)).collect_vec();
        let latency = member.inside.spread(&ends(share), &ends(1.0), loads).expect("a member's ranks reach each other");
        traffic.chain(0, near, latency.micros());
        let by_receiver =
            legs[number].iter().map(|(&(from, to), &bytes)| (to, (from, bytes))).sorted_by_key(|it| (it.0, it.1.0));
        for (to, senders) in &by_receiver.chunk_by(|it| it.0) {
            let senders: Vec<End> = senders.map(|it| it.1).collect();
            member.inside.spread(&senders, &[(to, 1.0)], loads).ok_or_else(|| group.cut_off(number))?;
        }
    }
    traffic.add_to_each(group, &all);
    let far = (group.ranks.len() - group.ranks_per_node()) as f64;
    traffic.chain(1, far, longest.micros());
    traffic.view.own_share = if near > 0.0 { 1.0 / near } else { 0.0 };
    Ok(())
}

/// From any of `senders` to any of `receivers` in another stop. `None` if a pair has no path.
fn longest_latency(traffic: &Traffic<'_>, senders: &[(usize, Nic)], receivers: &[(usize, Nic)]) -> Option<Picos> {
    let (topology, network) = (traffic.fabric.topology, &traffic.fabric.network);
    let [from, to] = [senders, receivers]
        .map(|ends| ends.iter().map(|end| end.1.leaf).sorted().dedup().map(|leaf| (leaf, 1.0)).collect_vec());
    let some = network.samples(&to);
    let between = iproduct!(&from, &some).map(|(from, to)| Some(network.distance(from.0, *to)?.1));
    let out = senders.iter().map(|end| topology.link(end.1.out).latency).max()?;
    let back = receivers.iter().map(|end| topology.link(end.1.back).latency).max()?;
    Some(out + back + between.collect::<Option<Vec<_>>>()?.into_iter().max()?)
}
