//! All-to-all. Like nodes send alike, so this takes each pair of members once, and lists no pair of nodes.

use super::sends::{self, nics, note_pair};
use super::traffic::{Block, Traffic};
use super::{Group, Obstacle};
use crate::model::step::{EvenShares, Router};
use crate::model::topology::NodeId;
use crate::support::units::Picos;
use crate::tools::predict::links::{Loads, Member, Nic};
use crate::tools::predict::work::Work;
use itertools::{Itertools, iproduct};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// By receiving end and then by sending end: the bytes within one node on their way to and from its NICs.
type Legs = BTreeMap<NodeId, BTreeMap<NodeId, f64>>;

/// The ranks of other nodes that a rank sends to.
#[derive(Clone, Copy, PartialEq)]
enum Peers {
    All,
    InItsPlace,
}

pub fn lay(traffic: &mut Traffic<'_>, group: &Group) -> Result<(), Obstacle> {
    let share = 1.0 / group.ranks.len() as f64;
    lay_evenly(traffic, group, EvenShares { near: share, far: share }, Peers::All)
}

/// Unlike servers, or servers that are not the library's nodes, take their sends one by one.
pub fn lay_routed(traffic: &mut Traffic<'_>, group: &Group, router: &Router) -> Result<(), Obstacle> {
    let dispatch = router.dispatch(traffic.fabric.topology, &group.ranks.iter().map(|rank| rank.npu).collect_vec());
    traffic.fabric.meter.add(Work::SEND * group.ranks.len());
    let are_stops = dispatch.servers.len() == group.stops.len()
        && dispatch.servers.iter().all(|(own, _)| own.iter().map(|&at| group.ranks[at].stop).all_equal());
    match (dispatch.plain_share(), dispatch.even()) {
        (Some(share), _) => lay_evenly(traffic, group, EvenShares { near: share, far: share }, Peers::All),
        (_, Some(shares)) if are_stops => lay_evenly(traffic, group, shares, Peers::InItsPlace),
        _ => sends::each(traffic, group, &dispatch.sends()),
    }
}

fn lay_evenly(traffic: &mut Traffic<'_>, group: &Group, shares: EvenShares, peers: Peers) -> Result<(), Obstacle> {
    let (share, near) = (shares.near, (group.ranks_per_node() - 1) as f64);
    let (legs, mut all) = (between_nodes(traffic, group, shares.far, peers)?, Vec::new());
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

/// What one node of a member moves through one of its NICs.
#[derive(Clone)]
struct NicUse {
    /// By rank.
    sent: Vec<f64>,
    received: Vec<f64>,
    /// The most of one pair of ranks.
    pair: f64,
}

/// Loads the NICs and the network, and returns each member's legs.
fn between_nodes(traffic: &mut Traffic<'_>, group: &Group, share: f64, peers: Peers) -> Result<Vec<Legs>, Obstacle> {
    let (fabric, members) = (traffic.fabric, &group.members);
    let far = if peers == Peers::All { group.ranks.len() - group.ranks_per_node() } else { group.stops.len() - 1 };
    let mut stops = vec![Vec::new(); members.len()];
    group.stops.iter().enumerate().for_each(|(at, stop)| stops[stop.member].push(at));
    let unused = |member: &Arc<Member>| {
        let by_rank = vec![0.0; member.ranks.len()];
        vec![NicUse { sent: by_rank.clone(), received: by_rank, pair: 0.0 }; member.design.nics.len()]
    };
    let mut uses = members.iter().map(unused).collect_vec();
    let stand_ins = stand_ins(traffic, group, &stops, group.ranks.len() * far > Block::MOST_LISTED);
    for (from, to) in iproduct!(0..members.len(), 0..members.len()).filter(|&(a, b)| a != b || stops[a].len() > 1) {
        let (here, there) = (&*members[from], &*members[to]);
        let [senders, receivers] = [from, to].map(|member| (stops[member].len() - usize::from(from == to)) as f64);
        let apart = group.apart(stops[from][0], stops[to][stops[to].len() - 1]);
        fabric.meter.add(Work::PAIR * here.ranks.len() * there.ranks.len());
        // By pair of NICs and count of NICs that share a message.
        let mut connections = BTreeMap::<_, u32>::new();
        for (sender, receiver) in
            iproduct!(0..here.ranks.len(), 0..there.ranks.len()).filter(|(a, b)| peers == Peers::All || a == b)
        {
            let pairs = nics((here, sender), (there, receiver), fabric.has_pxn).ok_or(apart)?;
            for &(out, back) in &pairs {
                let bytes = share / pairs.len() as f64;
                *connections.entry((stand_ins[from][out], stand_ins[to][back], pairs.len())).or_default() += 1;
                uses[from][out].sent[sender] += bytes * receivers;
                uses[from][out].pair = bytes.max(uses[from][out].pair);
                uses[to][back].received[receiver] += bytes * senders;
            }
        }
        for ((out, back, parts), connections) in connections {
            let [outs, backs] = [(from, out), (to, back)]
                .map(|(member, nic)| stops[member].iter().map(|&it| (it, group.nic(fabric, it, nic))).collect_vec());
            fabric.meter.add(Work::SWEEP + Work::PAIR * (outs.len() + backs.len()));
            traffic.chain(1, far as f64, longest_latency(traffic, &outs, &backs).ok_or(apart)?.micros());
            let [senders, receivers] = [outs, backs].map(|ends| ends.iter().map(|it| (it.0, it.1.leaf)).collect());
            traffic.blocks.push(Block { senders, receivers, connections, bytes_each: share / parts as f64 });
        }
    }
    Ok(stops.iter().zip(&uses).map(|(stops, uses)| load_nics(traffic, group, stops, uses)).collect())
}

/// By member and NIC: the NIC whose blocks take its connections. If `merges`, that is the first with the same leaves and
/// latencies, since partly used racks would else need a block for each pair of NICs.
fn stand_ins(traffic: &Traffic<'_>, group: &Group, stops: &[Vec<usize>], merges: bool) -> Vec<Vec<usize>> {
    let (fabric, latency) = (traffic.fabric, |link| traffic.fabric.topology.link(link).latency);
    let of_member = |(member, stops): (&Arc<Member>, &Vec<usize>)| {
        let (mut stand_ins, mut firsts) = ((0..member.design.nics.len()).collect_vec(), FxHashMap::default());
        for &nic in member.nics.iter().filter(|_| merges) {
            let ends = stops.iter().map(|&stop| group.nic(fabric, stop, nic));
            let ends = ends.map(|it| (it.leaf, latency(it.out), latency(it.back))).collect_vec();
            stand_ins[nic] = *firsts.entry(ends).or_insert(nic);
        }
        stand_ins
    };
    group.members.iter().zip(stops).map(of_member).collect()
}

/// Adds the `uses` of one member's NICs at each of its `stops`, and returns its legs.
fn load_nics(traffic: &mut Traffic<'_>, group: &Group, stops: &[usize], uses: &[NicUse]) -> Legs {
    let (member, mut legs) = (group.member(stops[0]), Legs::new());
    for (nic, NicUse { sent, received, pair }) in member.nics.iter().map(|&nic| (nic, &uses[nic])) {
        let (port, [all_sent, all_received]) = (&member.design.nics[nic], [sent, received].map(|it| it.iter().sum()));
        stops.iter().for_each(|&stop| _ = traffic.add_at_nic(group, (stop, nic), all_sent, all_received));
        if *pair > 0.0 {
            note_pair(traffic, group, (stops[0], nic), *pair);
        }
        let outward = member.ranks.iter().zip(sent).map(|(&rank, &bytes)| (rank, port.sender, bytes));
        let inward = member.ranks.iter().zip(received).map(|(&rank, &bytes)| (port.receiver, rank, bytes));
        for (from, to, bytes) in outward.chain(inward).filter(|leg| leg.2 > 0.0) {
            *legs.entry(to).or_default().entry(from).or_default() += bytes;
        }
    }
    legs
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
