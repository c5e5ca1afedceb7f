//! Improves the best candidate by small changes, and starts over from a larger one when none helps.

use super::pool::Pool;
use super::trials::{Trial, Trials};
use crate::model::topology::HostId;
use crate::support::units::Picos;
use crate::tools::predict::Work;
use itertools::Itertools;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use std::rc::Rc;

/// A descent ends after so many changes in a row that gain nothing, for each host of the job.
const PATIENCE: usize = 40;

/// The walk ends after so many descents in a row that find no better time.
const MOST_IDLE_DESCENTS: usize = 24;

/// The changes between one descent and the next.
const KICK: usize = 4;

/// What the strain on the links counts for beside the time.
const STRAIN: f64 = 0.1;

/// Of the budget, one part in so many is kept for finding a smaller footprint at the best time.
const FOOTPRINT_PARTS: u64 = 8;

struct Walk<'a, 'b> {
    trials: &'a mut Trials<'b>,
    random: Xoshiro256PlusPlus,
}

pub fn improve(trials: &mut Trials<'_>, count: usize, budget: Work) {
    let for_time = budget - Work((budget - trials.work()).0 / FOOTPRINT_PARTS);
    let mut walk = Walk { trials, random: Xoshiro256PlusPlus::seed_from_u64(0) };
    let (mut idle, mut descents) = (0, 0);
    while idle < MOST_IDLE_DESCENTS && walk.trials.work() < for_time {
        let best = walk.trials.best(Picos::LIMIT);
        let start = match &best {
            Some(best) if descents == 0 => best.hosts.clone(),
            Some(best) if descents % 2 == 1 => (0..KICK).fold(best.hosts.clone(), |hosts, _| walk.change(hosts, &[])),
            _ => walk.any(count),
        };
        if let Ok(start) = walk.trials.time(&start) {
            walk.descend(start, for_time, |it| it.timing.time.micros() + STRAIN * it.timing.strain);
        }
        let gained = walk.trials.least_time().is_some_and(|least| best.is_none_or(|best| !best.matches(least)));
        (idle, descents) = (if gained { 0 } else { idle + 1 }, descents + 1);
    }
    if let Some((best, least)) = walk.trials.best(Picos::LIMIT).zip(walk.trials.least_time()) {
        walk.descend(best, budget, |it| (!it.matches(least), it.footprint.clone()));
    }
}

impl Walk<'_, '_> {
    /// Takes every change that is no worse, since most leave the busiest link as it is.
    fn descend<K: PartialOrd>(&mut self, mut at: Rc<Trial>, budget: Work, cost: impl Fn(&Trial) -> K) {
        let (mut idle, mut hot) = (0, self.hot_positions(&at));
        while idle < PATIENCE * at.hosts.len() && self.trials.work() < budget {
            idle += 1;
            let changed = self.change(at.hosts.clone(), &hot);
            if let Some(next) = self.trials.time(&changed).ok().filter(|next| cost(next) <= cost(&at)) {
                if cost(&next) < cost(&at) {
                    idle = 0;
                }
                (hot, at) = (self.hot_positions(&next), next);
            }
        }
    }

    /// Those of the hosts at the busiest link.
    fn hot_positions(&self, trial: &Trial) -> Vec<usize> {
        let Some(link) = trial.timing.hot_link.map(|id| self.trials.predictor.fabric.topology.link(id)) else {
            return Vec::new();
        };
        let (survey, lower) = (self.trials.pool.survey, link.from.min(link.to));
        let at_link = |&host: &HostId| {
            let site = &survey[host];
            site.npus.contains(&lower) || site.switches.contains(&lower) || site.leaves.contains(&lower)
        };
        trial.hosts.iter().positions(at_link).collect()
    }

    /// Any hosts that reach each other, domain by domain.
    fn any(&mut self, count: usize) -> Vec<HostId> {
        let pool = self.trials.pool;
        let mut hosts = pool.hosts.to_vec();
        hosts.shuffle(&mut self.random);
        let island = pool.domain(hosts[0], 0);
        hosts.sort_by_key(|&host| pool.domain(host, 0) != island);
        hosts.truncate(count);
        hosts.sort_by_cached_key(|&host| (0..pool.levels()).map(|level| pool.domain(host, level)).collect_vec());
        hosts
    }

    fn change(&mut self, mut hosts: Vec<HostId>, hot: &[usize]) -> Vec<HostId> {
        let (pool, random, count) = (self.trials.pool, &mut self.random, hosts.len());
        let focus = hot.choose(random).copied().filter(|_| random.random());
        let (one, other) = (focus.unwrap_or_else(|| random.random_range(0..count)), random.random_range(0..count));
        let (first, last) = (one.min(other), one.max(other));
        match random.random_range(0..8) {
            0 | 1 => hosts.swap(one, other),
            2 => hosts[first..=last].reverse(),
            3 => hosts[first..=last].rotate_left(random.random_range(0..=last - first)),
            4 if first < last => {
                let length = random.random_range(1..=(last - first).min(count - last));
                let (head, tail) = hosts.split_at_mut(last);
                head[first..first + length].swap_with_slice(&mut tail[..length]);
            }
            5 => move_domain(pool, &mut hosts, one, random),
            _ => {
                if let Some(class) = unused(pool, &hosts).choose(random) {
                    hosts[one] = class[0];
                }
            }
        }
        hosts
    }
}

/// By class, for those that have any: the free hosts that are not among `hosts`.
fn unused(pool: &Pool<'_>, hosts: &[HostId]) -> Vec<Vec<HostId>> {
    let mut is_used = vec![false; pool.hosts.len()];
    hosts.iter().for_each(|&host| is_used[pool.name_rank(host)] = true);
    let left = |class: &Vec<HostId>| class.iter().copied().filter(|&host| !is_used[pool.name_rank(host)]).collect_vec();
    pool.classes.iter().map(left).filter(|left| !left.is_empty()).collect()
}

/// Moves the ranks in one domain of the host at `position` to another domain, as far as that has room.
fn move_domain(pool: &Pool<'_>, hosts: &mut [HostId], position: usize, random: &mut Xoshiro256PlusPlus) {
    let (level, unused) = (random.random_range(0..pool.levels()), unused(pool, hosts));
    let Some(target) = unused.choose(random) else { return };
    let [from, to] = [hosts[position], target[0]].map(|host| pool.domain(host, level));
    let others = unused.iter().flatten().copied().filter(|&host| pool.domain(host, level) == to);
    let others = others.sorted_by(|&a, &b| pool.health(b).total_cmp(&pool.health(a)));
    hosts
        .iter_mut()
        .filter(|host| pool.domain(**host, level) == from)
        .zip(others)
        .for_each(|(host, other)| *host = other);
}
