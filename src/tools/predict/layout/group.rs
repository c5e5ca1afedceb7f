//! A communicator: its nodes in the order of their lowest ranks, and the NICs of its channels.

use super::Obstacle;
use crate::model::topology::NodeId;
use crate::tools::predict::links::{Fabric, Member, Nic};
use crate::tools::predict::work::Work;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub struct Group {
    /// Its position among the task's.
    pub number: usize,
    /// The distinct ones.
    pub members: Vec<Arc<Member>>,
    pub stops: Vec<Stop>,
    /// In rank order.
    pub ranks: Vec<Rank>,
    /// By member and channel: the NIC. There are no channels in a single node.
    channels: Result<Vec<Vec<usize>>, Obstacle>,
}

/// A node of the group. Ranks of one node that only the network joins are separate stops.
#[derive(Clone, Copy)]
pub struct Stop {
    pub node: usize,
    pub member: usize,
    /// Its lowest rank.
    pub first: NodeId,
}

#[derive(Clone, Copy)]
pub struct Rank {
    pub npu: NodeId,
    pub stop: usize,
    /// Its position among the member's ranks.
    pub place: usize,
}

impl Group {
    pub fn new(fabric: &Fabric<'_>, number: usize, npus: &[NodeId], relay: bool) -> Self {
        fabric.meter.add(Work::RANK * npus.len() + Work::GROUP);
        let mut by_node = FxHashMap::<_, Vec<_>>::default();
        npus.iter()
            .map(|npu| fabric.places[npu.index()])
            .for_each(|(node, id)| by_node.entry(node).or_default().push(id));
        let islands = by_node.into_iter().map(|(node, mut ids)| {
            ids.sort_unstable();
            let islands = fabric.members(node, ids, relay);
            (node, (vec![None; islands.len()], islands))
        });
        let mut islands: FxHashMap<_, _> = islands.collect();
        let (mut members, mut numbers, mut stops) = (Vec::new(), FxHashMap::default(), Vec::new());
        let rank = |&npu: &NodeId| {
            let (node, id) = fabric.places[npu.index()];
            let (own_stops, islands) = islands.get_mut(&node).expect("it was listed");
            let mut places =
                islands.iter().enumerate().filter_map(|(at, it)| Some((at, it.ranks.binary_search(&id).ok()?)));
            let (island, place) = places.next().expect("each rank is on an island");
            let stop = *own_stops[island].get_or_insert_with(|| {
                let member = *numbers.entry(Arc::as_ptr(&islands[island])).or_insert_with(|| {
                    members.push(islands[island].clone());
                    members.len() - 1
                });
                stops.push(Stop { node, member, first: npu });
                stops.len() - 1
            });
            Rank { npu, stop, place }
        };
        let ranks = npus.iter().map(rank).collect();
        Self { number, channels: channels(&members, &stops), members, stops, ranks }
    }

    pub fn ranks_per_node(&self) -> usize {
        self.members.iter().map(|member| member.ranks.len()).max().unwrap_or(1)
    }

    /// By member and channel: the NIC.
    pub fn channels(&self) -> Result<&[Vec<usize>], Obstacle> {
        self.channels.as_deref().map_err(|obstacle| *obstacle)
    }

    pub fn member(&self, stop: usize) -> &Member {
        &self.members[self.stops[stop].member]
    }

    pub fn nic(&self, fabric: &Fabric<'_>, stop: usize, nic: usize) -> Nic {
        fabric.nodes[self.stops[stop].node].nics[nic].expect("a member has only NICs that work")
    }

    pub fn apart(&self, from: usize, to: usize) -> Obstacle {
        Obstacle::Apart(self.stops[from].first, self.stops[to].first)
    }

    /// For a member that does not reach one of its NICs.
    pub fn cut_off(&self, member: usize) -> Obstacle {
        let stop = self.stops.iter().position(|stop| stop.member == member).unwrap_or(0);
        self.apart(stop, (stop + 1) % self.stops.len())
    }
}

/// All nodes take the fewest channels that any has, and each gives them its NICs in order. So a NIC that is down shifts
/// the rails of its node, unless they are planes that no spine joins.
fn channels(members: &[Arc<Member>], stops: &[Stop]) -> Result<Vec<Vec<usize>>, Obstacle> {
    let on =
        |member: &Member, plane| member.nics.iter().copied().filter(|&nic| member.plane(nic) == plane).collect_vec();
    let planes = members[0].nics.iter().map(|&nic| members[0].plane(nic)).unique().filter(|_| stops.len() > 1);
    let mut counts = planes.map(|plane| (plane, usize::MAX)).collect_vec();
    for stop in stops.iter().skip(1).chain(&stops[..1]).unique_by(|stop| stop.member).filter(|_| stops.len() > 1) {
        counts.iter_mut().for_each(|(plane, count)| *count = on(&members[stop.member], *plane).len().min(*count));
        if counts.iter().all(|&(_, count)| count == 0) {
            return Err(Obstacle::Apart(stops[0].first, stop.first));
        }
    }
    let nics = |member: &Arc<Member>| {
        counts.iter().flat_map(|&(plane, count)| on(member, plane).into_iter().take(count)).collect()
    };
    Ok(members.iter().map(nics).collect())
}
