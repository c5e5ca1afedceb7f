//! Clusters, jobs, and where each pod went.

use super::{Allocation, ChipKind, ChipLoad, Demand, Request, Template};

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub kind: ChipKind,
    pub chips: Vec<ChipLoad>,
}

impl Node {
    pub fn idle_cores(&self) -> u32 {
        self.chips.iter().map(|load| self.kind.cores - load.cores).sum()
    }

    pub fn idle_chips(&self) -> impl Iterator<Item = usize> {
        (0..self.chips.len()).filter(|&chip| self.chips[chip] == ChipLoad::IDLE)
    }

    /// The chip that `template` leaves with the least room, the lowest of equals.
    pub(super) fn tightest(&self, template: &Template) -> Option<usize> {
        let fitting = (0..self.chips.len()).filter(|&chip| self.kind.add(self.chips[chip], template).is_some());
        fitting.min_by_key(|&chip| std::cmp::Reverse((self.chips[chip].cores, self.chips[chip].cpus)))
    }

    pub(super) fn fits(&self, shape: Allocation) -> bool {
        match shape {
            Allocation::Part(template) => self.tightest(template).is_some(),
            Allocation::Whole(chips) => self.idle_chips().count() >= chips as usize,
        }
    }

    /// Takes room for `shape`, if there is any, and returns the chips.
    pub(super) fn take(&mut self, shape: Allocation) -> Option<Vec<usize>> {
        match shape {
            Allocation::Part(template) => {
                let chip = self.tightest(template)?;
                self.chips[chip] = self.kind.add(self.chips[chip], template)?;
                Some(vec![chip])
            }
            Allocation::Whole(count) => {
                let chips = self.idle_chips().collect::<Vec<_>>().get(..count as usize)?.to_vec();
                chips.iter().for_each(|&chip| self.chips[chip] = self.kind.full());
                Some(chips)
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct VnpuCluster {
    pub nodes: Vec<Node>,
}

impl VnpuCluster {
    /// Its chip kinds, in order of appearance.
    pub fn kinds(&self) -> Vec<ChipKind> {
        let mut kinds = Vec::<ChipKind>::new();
        for node in &self.nodes {
            if kinds.iter().all(|kind| kind.name != node.kind.name) {
                kinds.push(node.kind);
            }
        }
        kinds
    }

    /// The nodes with chips of the kind called `kind`, and their indices.
    pub fn nodes_of(&self, kind: &str) -> impl Iterator<Item = (usize, &Node)> + Clone {
        self.nodes.iter().enumerate().filter(move |(_, node)| node.kind.name == kind)
    }

    /// Why `demand` finds no room on chips of `kind`.
    pub fn obstacle(&self, kind: &str, demand: Demand) -> String {
        let nodes = self.nodes_of(kind).map(|(_, node)| node);
        let Some(chip) = nodes.clone().next().map(|node| node.kind) else {
            return format!("the cluster has no {kind} chips");
        };
        let Template { name, cores, cpus, .. } = match demand.fallback.unwrap_or(demand.shape) {
            Allocation::Part(template) => template,
            Allocation::Whole(chips) => {
                let most = nodes.map(|node| node.idle_chips().count()).max().unwrap_or(0);
                return format!("needs {chips} whole {kind} on one node; no node has more than {most} idle");
            }
        };
        let mut roomy = nodes.flat_map(|node| &node.chips).filter(|load| load.cores + cores <= chip.cores).peekable();
        if roomy.peek().is_none() {
            format!("no {kind} chip has the free AI Cores for {name} ({cores})")
        } else if roomy.all(|load| load.cpus + cpus > chip.cpus) {
            format!("no {kind} chip with enough cores has the free AI CPUs for {name} ({cpus})")
        } else {
            format!("DVPP is taken on every {kind} chip with room for {name}")
        }
    }
}

#[derive(Clone, Debug)]
pub struct Job {
    pub name: String,
    pub replicas: u32,
    pub kind: ChipKind,
    pub request: Request,
    pub demand: Demand,
    pub image: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub node: usize,
    pub chips: Vec<usize>,
    pub shape: Allocation,
    pub degraded: bool,
}

/// One replica of a job. Without an assignment it is pending.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub job: usize,
    pub replica: u32,
    pub assignment: Option<Assignment>,
}

/// Lower is better. The fields are compared in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Score {
    pub pending: usize,
    /// Chips in use afterwards, those that were in use before included.
    pub chips_used: usize,
    pub degraded: usize,
}

#[derive(Clone, Debug)]
pub struct VnpuPlan {
    /// In order of arrival.
    pub pods: Vec<Pod>,
    /// The cluster with the pods on it.
    pub after: VnpuCluster,
    pub proven_optimal: bool,
}

impl VnpuPlan {
    pub(super) fn all_pending(cluster: &VnpuCluster, jobs: &[Job]) -> Self {
        let pods = |(job, entry): (usize, &Job)| {
            (0..entry.replicas).map(move |replica| Pod { job, replica, assignment: None })
        };
        Self { pods: jobs.iter().enumerate().flat_map(pods).collect(), after: cluster.clone(), proven_optimal: false }
    }

    pub fn score(&self) -> Score {
        let assignments = self.pods.iter().filter_map(|pod| pod.assignment.as_ref());
        Score {
            pending: self.pods.len() - assignments.clone().count(),
            chips_used: self.after.nodes.iter().map(|node| node.chips.len() - node.idle_chips().count()).sum(),
            degraded: assignments.filter(|assignment| assignment.degraded).count(),
        }
    }
}
