//! The ranks that a communicator has in one node, and the NICs that they use. Like nodes share one of these.

use super::inside::{Design, Inside, Loads};
use super::rings::Rings;
use crate::model::topology::NodeId;
use crate::support::units::Picos;
use itertools::Itertools;
use std::sync::{Arc, OnceLock};

pub struct Member {
    pub design: Arc<Design>,
    /// Sorted, by the design's ids.
    pub ranks: Vec<NodeId>,
    pub inside: Inside,
    /// The working NICs of its ranks, or if there are none those that they borrow.
    pub nics: Vec<usize>,
    /// Whether all are borrowed, from NPUs that are no ranks.
    pub borrows: bool,
    /// The count of its ranks' NICs if none were down.
    pub installed: usize,
    /// By rank: its own NICs, or the one that it borrows.
    pub rank_nics: Vec<Vec<usize>>,
    /// Whether its ranks reach each other without PCIe.
    pub is_linked: bool,
    relay: bool,
    rings: OnceLock<Rings>,
    legs: Vec<OnceLock<Option<Legs>>>,
}

/// The ways between a NIC and the rank at which its channel enters the node, for one byte.
pub struct Legs {
    pub rank: NodeId,
    pub inward: Loads,
    pub outward: Loads,
    /// What a ring that leaves by the NIC changes in [`Rings::forward`].
    pub exit: Loads,
}

impl Member {
    /// One for each set of the sorted `ranks` that the node's links join. Other NPUs help only if `relay`.
    pub fn all(design: &Arc<Design>, ranks: &[NodeId], relay: bool) -> Vec<Arc<Self>> {
        let islands = Inside::new(design, ranks, relay).islands(ranks, true);
        islands.into_iter().map(|ranks| Arc::new(Self::new(design.clone(), ranks, relay))).collect()
    }

    fn new(design: Arc<Design>, ranks: Vec<NodeId>, relay: bool) -> Self {
        let (all, works) = (0..design.nics.len(), |nic: &usize| design.nics[*nic].plane.is_some());
        let is_near = |nic: &usize| design.nics[*nic].npus.iter().any(|npu| ranks.binary_search(npu).is_ok());
        let own = |rank| all.clone().filter(|nic| works(nic) && design.nics[*nic].npus.contains(rank)).collect_vec();
        let mut rank_nics = ranks.iter().map(own).collect_vec();
        let borrows = rank_nics.iter().all(Vec::is_empty);
        let mut lenders =
            all.clone().filter(|nic| works(nic) && (borrows || is_near(nic))).map(|nic| (0, nic)).collect_vec();
        for (rank, nics) in ranks.iter().zip(&mut rank_nics).filter(|(_, nics)| nics.is_empty()) {
            // GPUs share PCIe switches by twos and CPUs by fours, so the nearest differs in the lowest bits.
            let distance = |nic: usize| design.nics[nic].npus.iter().map(|npu| npu.0 ^ rank.0).min();
            if let Some((loans, nic)) = lenders.iter_mut().min_by_key(|(loans, nic)| (*loans, distance(*nic))) {
                *loans += 1;
                nics.push(*nic);
            }
        }
        let nics = rank_nics.iter().flatten().copied().sorted().dedup().collect_vec();
        let inside = Inside::new(&design, &ranks, relay || borrows && !nics.is_empty());
        let (installed, is_linked) = (all.clone().filter(is_near).count(), inside.islands(&ranks, false).len() == 1);
        let (rings, legs) = (OnceLock::new(), all.map(|_| OnceLock::new()).collect());
        Self { design, ranks, inside, nics, borrows, installed, rank_nics, is_linked, relay, rings, legs }
    }

    pub fn plane(&self, nic: usize) -> Option<u32> {
        self.design.nics[nic].plane
    }

    pub fn rings(&self) -> &Rings {
        self.rings.get_or_init(|| Rings::find(&self.design, &self.inside, &self.ranks, self.relay))
    }

    /// `None` if no path joins the NIC and its rank.
    pub fn legs(&self, nic: usize) -> Option<&Legs> {
        self.legs[nic].get_or_init(|| self.find_legs(nic)).as_ref()
    }

    fn find_legs(&self, nic: usize) -> Option<Legs> {
        let (port, inside, orders) = (&self.design.nics[nic], &self.inside, &self.rings().orders);
        let users = self.ranks.iter().zip(&self.rank_nics).filter(|(_, nics)| nics.contains(&nic));
        let rank = users.map(|user| *user.0).min_by_key(|rank| !port.npus.contains(rank))?;
        let [mut inward, mut outward, mut exit] = <[Loads; 3]>::default();
        inside.send(port.receiver, rank, 1.0, &mut inward)?;
        inside.send(rank, port.sender, 1.0, &mut outward)?;
        // Over NVLink the last rank hands its bytes to the first, which sends them. Over PCIe it sends them itself.
        if self.is_linked || orders.is_empty() {
            return Some(Legs { rank, inward, exit: outward.clone(), outward });
        }
        let (share, hops) =
            (1.0 / orders.len() as f64, orders.iter().flat_map(|it| it.iter().circular_tuple_windows()));
        for (&last, _) in hops.filter(|&(_, &next)| next == rank) {
            inside.send(last, rank, -share, &mut exit)?;
            inside.send(last, port.sender, share, &mut exit)?;
        }
        Some(Legs { rank, inward, outward, exit })
    }

    /// The loads when each rank sends `up` bytes to the reducing switches that all share and gets `down` back, and the
    /// latency of that. `None` if they share none.
    pub fn through_switch(&self, up: f64, down: f64) -> Option<(Loads, Picos)> {
        let design = &*self.design;
        let is_rank = |node| self.ranks.binary_search(&node).is_ok();
        let is_shared = |&switch: &NodeId| {
            let hears = |&rank: &NodeId| design.leaving(rank).iter().any(|link| link.to == switch);
            let heard = design.leaving(switch).iter().map(|link| link.to).dedup().filter(|&to| is_rank(to));
            design.switch(switch).is_some_and(|it| it.reduces)
                && heard.count() == self.ranks.len()
                && self.ranks.iter().all(hears)
        };
        let switches = design.leaving(self.ranks[0]).iter().map(|link| link.to).dedup().filter(is_shared).collect_vec();
        switches.first()?;
        let ups = self.ranks.iter().flat_map(|&rank| design.leaving(rank)).filter(|link| switches.contains(&link.to));
        let downs = switches.iter().flat_map(|&switch| design.leaving(switch)).filter(|link| is_rank(link.to));
        let (mut loads, mut latency) = (Loads::default(), Picos::ZERO);
        for (by_rank, bytes) in [(ups.into_group_map_by(|it| it.from), up), (downs.into_group_map_by(|it| it.to), down)]
        {
            for links in by_rank.values() {
                let all = links.iter().map(|link| link.bytes_per_second as f64).sum::<f64>();
                loads.extend(links.iter().map(|link| (link.link, bytes * link.bytes_per_second as f64 / all)));
            }
            latency += by_rank.values().flatten().map(|link| link.latency).max()?;
        }
        Some((loads, latency))
    }
}
