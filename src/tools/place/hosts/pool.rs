//! The free hosts, and what a choice of them takes from other jobs.

use super::survey::Survey;
use crate::model::topology::HostId;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub struct Pool<'a> {
    pub survey: &'a Survey,
    /// In the order of their names.
    pub hosts: &'a [HostId],
    /// By class: its free hosts, in the same order.
    pub classes: Vec<Vec<HostId>>,
    /// By level and domain.
    free: Vec<Vec<usize>>,
    /// By host: its position in `hosts`, and that of its class in `classes`.
    places: Vec<(usize, usize)>,
    best_health: [f64; 3],
}

/// Less is better, by the first field that differs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Footprint {
    /// By level, the widest first: the domains that the hosts are in.
    domains: SmallVec<[usize; 4]>,
    damaged_hosts: usize,
    /// By level, the narrowest first: the drop in the sum of the squares of the domains' free hosts. A job that fills
    /// a small hole lowers it least.
    broken_holes: SmallVec<[usize; 4]>,
}

impl<'a> Pool<'a> {
    /// A send between racks takes the NIC in its receiver's slot, so if the job `has_sends`, each tray is a class.
    pub fn new(survey: &'a Survey, hosts: &'a [HostId], has_sends: bool) -> Self {
        let mut places = vec![(0, 0); hosts.iter().max().map_or(0, |last| last.index() + 1)];
        let (mut classes, mut numbers) = (Vec::<Vec<_>>::new(), FxHashMap::default());
        let mut free = vec![Vec::new(); survey[hosts[0]].domains.len()];
        for (at, &host) in hosts.iter().enumerate() {
            let slot = (has_sends && survey[host].is_tray).then_some(host);
            let class = *numbers.entry((survey[host].class, slot)).or_insert(classes.len());
            classes.resize_with(classes.len().max(class + 1), Vec::new);
            classes[class].push(host);
            places[host.index()] = (at, class);
            for (counts, domain) in free.iter_mut().zip(&survey[host].domains) {
                counts.resize(counts.len().max(domain.number + 1), 0);
                counts[domain.number] += 1;
            }
        }
        let best = |measure| hosts.iter().map(|&host| survey[host].health[measure]).fold(0.0, f64::max);
        Self { survey, hosts, classes, free, places, best_health: std::array::from_fn(best) }
    }

    pub fn levels(&self) -> usize {
        self.free.len()
    }

    pub fn domain(&self, host: HostId, level: usize) -> usize {
        self.survey[host].domains[level].number
    }

    /// The free hosts in one of the domains of `host`.
    pub fn free_around(&self, host: HostId, level: usize) -> usize {
        self.free[level][self.domain(host, level)]
    }

    pub fn name_rank(&self, host: HostId) -> usize {
        self.places[host.index()].0
    }

    pub fn class(&self, host: HostId) -> usize {
        self.places[host.index()].1
    }

    /// Its worst measure of health, as a share of the best host's.
    pub fn health(&self, host: HostId) -> f64 {
        let measures = self.survey[host].health.iter().zip(self.best_health).filter(|it| it.1 > 0.0);
        measures.map(|(own, best)| own / best).fold(1.0, f64::min)
    }

    /// Puts the first hosts of each class, by name, in the places of that class. The time stays the same.
    pub fn canonical(&self, hosts: &[HostId]) -> Vec<HostId> {
        let mut left = self.classes.iter().map(|class| class.iter()).collect_vec();
        hosts.iter().map(|&host| *left[self.class(host)].next().expect("no host is taken twice")).collect()
    }

    pub fn crossings(&self, hosts: &[HostId]) -> usize {
        (0..self.levels()).map(|level| hosts.iter().map(|&host| self.domain(host, level)).dedup().count() - 1).sum()
    }

    pub fn footprint(&self, hosts: &[HostId]) -> Footprint {
        let level = |level: usize| {
            let taken = hosts.iter().map(|&host| self.domain(host, level)).sorted_unstable().dedup_with_count();
            taken.fold((0, 0), |(domains, drop), (taken, domain)| {
                (domains + 1, drop + taken * (2 * self.free[level][domain] - taken))
            })
        };
        let (domains, mut broken_holes): (_, SmallVec<_>) = (0..self.levels()).map(level).unzip();
        broken_holes.reverse();
        Footprint {
            domains,
            damaged_hosts: hosts.iter().filter(|&&host| self.health(host) < 1.0).count(),
            broken_holes,
        }
    }
}
