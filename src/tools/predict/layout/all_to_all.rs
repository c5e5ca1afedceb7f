//! All-to-all. Like nodes send alike, so this takes each pair of members once, and lists no pair of nodes.

use super::sends::{nics, note_pair};
use super::traffic::{Block, Traffic};
use super::{Group, Obstacle};
use crate::model::topology::NodeId;
use crate::support::units::Picos;
use crate::tools::predict::links::{Loads, Nic};
use crate::tools::predict::work::Work;
use itertools::{Itertools, iproduct};
use std::collections::BTreeMap;

/// By receiving end and then by sending end: the bytes within one node on their way to and from its NICs.
type Legs = BTreeMap<NodeId, BTreeMap<NodeId, f64>>;

pub fn lay(traffic: &mut Traffic<'_>, group: &Group) -> Result<(), Obstacle> {
    let (share, near) = (1.0 / group.ranks.len() as f64, (group.ranks_per_node() - 1) as f64);
    let (legs, mut all) = (between_nodes(traffic, group, share)?, Vec::new());
    for (number, (member, legs)) in group.members.iter().zip(legs).enumerate() {
        let (mut loads, ends) = (Loads::default(), |weight| member.ranks.iter().map(|&it| (it, weight)).collect_vec());
        let latency = member.inside.spread(&ends(share), &ends(1.0), &mut loads).expect("its ranks reach each other");
        traffic.chain(0, near, latency.micros());
        for (to, senders) in legs {
            traffic.fabric.meter.add(Work::EDGE * senders.len() + Work::SWEEP);
            let reached = member.inside.spread(&Vec::from_iter(senders), &[(to, 1.0)], &mut loads);
            reached.ok_or_else(|| group.cut_off(number))?;
        }
        all.push(loads);
    }
    traffic.add_to_each(group, &all);
    traffic.view.own_share = if near > 0.0 { 1.0 / near } else { 0.0 };
    Ok(())
}

/// Loads the NICs and the network, and returns each member's legs.
fn between_nodes(traffic: &mut Traffic<'_>, group: &Group, share: f64) -> Result<Vec<Legs>, Obstacle> {
    let (members, far) = (&group.members, (group.ranks.len() - group.ranks_per_node()) as f64);
    let (mut stops, mut legs) = (vec![Vec::new(); members.len()], vec![Legs::new(); members.len()]);
    group.stops.iter().enumerate().for_each(|(at, stop)| stops[stop.member].push(at));
    let mut add_leg = |member: usize, from, to, bytes: f64| {
        *legs[member].entry(to).or_default().entry(from).or_default() += bytes;
    };
    for (from, to) in iproduct!(0..members.len(), 0..members.len()).filter(|&(a, b)| a != b || stops[a].len() > 1) {
        let (here, there) = (&*members[from], &*members[to]);
        let [senders, receivers] = [from, to].map(|member| (stops[member].len() - usize::from(from == to)) as f64);
        let apart = group.apart(stops[from][0], stops[to][stops[to].len() - 1]);
        traffic.fabric.meter.add(Work::PAIR * here.ranks.len() * there.ranks.len());
        // By pair of NICs and count of NICs that share a message.
        let mut connections = BTreeMap::<_, u32>::new();
        for (sender, receiver) in iproduct!(0..here.ranks.len(), 0..there.ranks.len()) {
            let pairs = nics((here, sender), (there, receiver), traffic.fabric.has_pxn).ok_or(apart)?;
            for &(out, back) in &pairs {
                let bytes = share / pairs.len() as f64;
                *connections.entry((out, back, pairs.len())).or_default() += 1;
                add_leg(from, here.ranks[sender], here.design.nics[out].sender, bytes * receivers);
                add_leg(to, there.design.nics[back].receiver, there.ranks[receiver], bytes * senders);
            }
        }
        for ((out, back, parts), connections) in connections {
            let (bytes_each, count) = (share / parts as f64, f64::from(connections));
            let mut ends = |member: usize, nic, sent, received| {
                let each = |&stop: &usize| (stop, traffic.add_at_nic(group, (stop, nic), sent, received));
                stops[member].iter().map(each).collect_vec()
            };
            let outs = ends(from, out, count * bytes_each * receivers, 0.0);
            let backs = ends(to, back, 0.0, count * bytes_each * senders);
            traffic.fabric.meter.add(Work::PAIR * (outs.len() + backs.len()));
            traffic.chain(1, far, longest_latency(traffic, &outs, &backs).ok_or(apart)?.micros());
            note_pair(traffic, group, (stops[from][0], out), bytes_each);
            let [senders, receivers] = [outs, backs].map(|ends| ends.iter().map(|it| (it.0, it.1.leaf)).collect());
            traffic.blocks.push(Block { senders, receivers, connections, bytes_each });
        }
    }
    Ok(legs)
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
