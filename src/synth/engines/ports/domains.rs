//! The hierarchy as the flood sees it: each holder is a domain, within its server's, within its leaf's, and so on.

use crate::model::collective::Job;
use crate::model::topology::{Level, NodeId, Topology};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Domains {
    /// The nodes that hold data: the ranks, the other NPUs of their servers if those may relay, and those servers'
    /// reducing switches.
    pub holders: Vec<NodeId>,
    pub is_rank: Vec<bool>,
    /// By depth and node: its domain. At depth 0 that is the node itself. The whole fabric is left out. A root's links
    /// are too busy to serve the rest of its server or leaf, so it stands apart from them.
    pub of: Vec<Vec<u32>>,
    /// Labels of the same, with the root in its place.
    pub whole: Vec<Vec<u32>>,
    /// By tier of the hierarchy: the depth of the domains that it joins.
    pub joined_by: Vec<usize>,
    /// By domain: the bytes per picosecond that can enter it.
    pub ingress: Vec<f64>,
    is_holder: Vec<bool>,
}

impl Domains {
    pub fn new(topology: &Topology, job: &Job) -> Self {
        let (hierarchy, nodes) = (topology.hierarchy(), topology.nodes());
        let (islands, mut is_rank) = (hierarchy.islands(), vec![false; nodes]);
        job.groups[0].iter().for_each(|rank| is_rank[rank.index()] = true);
        let servers = FxHashSet::from_iter(job.groups[0].iter().map(|rank| islands[rank.index()]));
        let inner = hierarchy.tiers.iter().filter(|tier| tier.level == Level::Server || servers.len() == 1);
        let switches = inner.flat_map(|tier| tier.switches.iter().copied()).filter(|&switch| topology.reduces(switch));
        let npus = topology.healthy_npus().filter(|npu| job.relay || is_rank[npu.index()]);
        let holders: Vec<_> = (npus.chain(switches))
            .filter(|node| servers.contains(&islands[node.index()]) || !topology.is_npu(*node) && servers.len() == 1)
            .collect();
        let mut is_holder = vec![false; nodes];
        holders.iter().for_each(|node| is_holder[node.index()] = true);

        let ingress = (0..nodes as u32).map(|node| topology.incoming(NodeId(node)).iter());
        let ingress = ingress.map(|links| links.map(|&id| 1.0 / topology.link(id).per_byte()).sum()).collect();
        let of = vec![Vec::from_iter(0..nodes as u32)];
        let mut this = Self { holders, is_rank, whole: of.clone(), of, joined_by: Vec::new(), ingress, is_holder };
        let mut count = this.holders.len();
        for tier in &hierarchy.tiers {
            this.joined_by.push(this.of.len() - 1);
            let joined = FxHashSet::from_iter(this.holders.iter().map(|node| tier.domains[node.index()])).len();
            if 1 < joined && joined < count {
                count = joined;
                let is_apart = |node: usize, root: NodeId| match tier.level {
                    Level::Switches(_) => islands[root.index()] == islands[node],
                    _ => root.index() == node,
                };
                let root = job.kind.has_root().then(|| job.groups[0][job.root as usize]);
                let label =
                    |node| if root.is_some_and(|root| is_apart(node, root)) { u32::MAX } else { tier.domains[node] };
                this.add_depth(topology, &Vec::from_iter((0..nodes).map(label)));
                this.whole.push(tier.domains.clone());
            }
        }
        this
    }

    #[inline]
    pub fn holds(&self, node: NodeId) -> bool {
        self.is_holder[node.index()]
    }

    /// The domains of the holders at one depth, each with one of its holders.
    pub fn at(&self, depth: usize) -> impl Iterator<Item = (usize, NodeId)> {
        let mut seen = FxHashSet::default();
        let all = self.holders.iter().map(move |&node| (self.of[depth][node.index()] as usize, node));
        all.filter(move |&(domain, _)| seen.insert(domain))
    }

    /// What enters a domain passes both its own edge and that of a domain within it.
    fn add_depth(&mut self, topology: &Topology, labels: &[u32]) {
        let (first, mut numbers) = (self.ingress.len() as u32, FxHashMap::default());
        let mut number = |&label: &u32| {
            let next = first + numbers.len() as u32;
            *numbers.entry(label).or_insert(next)
        };
        let of: Vec<_> = labels.iter().map(&mut number).collect();
        let count = first as usize + numbers.len();
        let (mut edge, mut within) = (vec![0.0; count], vec![0.0; count]);
        for link in topology.working_links().iter().map(|&id| topology.link(id)) {
            if of[link.from.index()] != of[link.to.index()] {
                edge[of[link.to.index()] as usize] += 1.0 / link.per_byte();
            }
        }
        self.at(self.of.len() - 1).for_each(|(inner, node)| within[of[node.index()] as usize] += self.ingress[inner]);
        self.ingress.extend((first as usize..count).map(|domain| f64::min(edge[domain], within[domain])));
        self.of.push(of);
    }
}
