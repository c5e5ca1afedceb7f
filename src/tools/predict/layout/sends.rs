//! Send and receive. A message to another node takes the NIC of its receiver's rail (PXN), and no detour round a slow
//! or busy link.

use super::traffic::Traffic;
use super::{Group, Obstacle};
use crate::model::collective::Role;
use crate::model::topology::NodeId;
use crate::tools::predict::links::{Loads, Member};
use crate::tools::predict::task::{Exchange, Message, Task};
use crate::tools::predict::work::Work;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::collections::BTreeMap;

pub fn lay(traffic: &mut Traffic<'_>, group: &Group, task: &Task) -> Result<(), Obstacle> {
    each(traffic, group, &list(task, group.number))
}

/// The messages of one of the task's groups.
pub fn list(task: &Task, group: usize) -> Cow<'_, [Message]> {
    let (ranks, root) = (task.groups[group].len(), task.root);
    let (others, share) = ((0..ranks).filter(|&rank| rank != root), 1.0 / ranks as f64);
    match &task.exchange {
        Exchange::Collective(kind) if kind.destinations_are(Role::Root) => others.map(|it| (it, root, share)).collect(),
        Exchange::Collective(_) => others.map(|rank| (root, rank, share)).collect(),
        Exchange::Shift => (0..ranks).map(|rank| (rank, (rank + 1) % ranks, 1.0)).collect(),
        Exchange::Routed(_) => unreachable!("it is an all-to-all"),
        Exchange::Sends(by_group) => Cow::Borrowed(&by_group[group]),
    }
}

/// The pairs of NICs that share a message equally. A rank is a member and a position in it.
pub fn nics(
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
pub fn note_pair(traffic: &mut Traffic<'_>, group: &Group, (stop, nic): (usize, usize), bytes: f64) {
    let (link, view) = (group.nic(traffic.fabric, stop, nic).out, &mut traffic.view);
    view.pair = view.pair.filter(|pair| pair.1 >= bytes).or(Some((link, bytes)));
    view.pair_seconds = view.pair_seconds.max(bytes / traffic.fabric.nominal(link));
}

pub fn each(traffic: &mut Traffic<'_>, group: &Group, sends: &[Message]) -> Result<(), Obstacle> {
    traffic.fabric.meter.add(Work::SEND * sends.len());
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
        let (here, there) = (group.member(sender.stop), group.member(receiver.stop));
        let tier = usize::from(sender.stop != receiver.stop);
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
