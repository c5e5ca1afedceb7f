//! Candidates from a few settings, tuned one at a time. This is what places a large job, where a budget buys only some
//! hundred predictions.
//!
//! A ring wants few leaves, a tree wants equal shares of them, and an all-to-all wants many. No setting is told which.

use super::grid;
use super::packing::{self, Fit, Packing};
use super::pool::Pool;
use super::trials::{Trial, Trials};
use crate::model::topology::HostId;
use crate::support::divisors::divisors;
use crate::tools::predict::Work;
use itertools::Itertools;
use std::rc::Rc;

/// A setting with more values is tried at so many, and then ever closer to the best of them.
const COARSE_VALUES: usize = 6;

/// How often all settings are tuned in turn, at most.
const MOST_ROUNDS: usize = 4;

/// The work of a packing, for each free host.
const PACKED_HOST: Work = Work(60);

const FITS: [Fit; 3] = [Fit::Smallest, Fit::Largest, Fit::Even];

/// Each setting is a position among the values that the [`Menu`] has for it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Recipe {
    tiles: Vec<usize>,
    unit: usize,
    floors: Vec<usize>,
    caps: Vec<usize>,
    fit: usize,
    order: usize,
}

impl Recipe {
    fn settings(&mut self) -> impl Iterator<Item = &mut usize> {
        let packing = [&mut self.unit].into_iter().chain(&mut self.floors).chain(&mut self.caps);
        self.tiles.iter_mut().chain(packing).chain([&mut self.fit, &mut self.order])
    }
}

struct Menu<'a> {
    pool: &'a Pool<'a>,
    count: usize,
    /// As a packing takes them.
    hosts: Vec<HostId>,
    uplink_shares: Vec<Vec<f64>>,
    /// By measure of health and then by level's uplink: the least that a host must have, from the highest down.
    floors: Vec<Vec<f64>>,
    /// By level, from none down to the least that leaves enough hosts.
    caps: Vec<Vec<f64>>,
    units: Vec<usize>,
    /// The grid of a step, each axis's divisors from the largest down, and the orders of the axes.
    axes: Vec<u32>,
    tiles: Vec<Vec<u32>>,
    orders: Vec<Vec<usize>>,
}

fn measures<'a>(pool: &'a Pool<'_>, host: HostId) -> impl Iterator<Item = f64> + 'a {
    let site = &pool.survey[host];
    site.health.into_iter().chain(site.domains.iter().map(|domain| domain.uplink))
}

fn descending(values: impl Iterator<Item = f64>) -> Vec<f64> {
    values.sorted_by(|a, b| b.total_cmp(a)).collect()
}

impl<'a> Menu<'a> {
    fn new(trials: &Trials<'a>, count: usize) -> Self {
        let pool = trials.pool;
        let place = |&host: &HostId| (0..pool.levels()).map(|level| pool.domain(host, level)).collect_vec();
        let healthiest = pool.hosts.iter().copied().sorted_by(|&a, &b| pool.health(b).total_cmp(&pool.health(a)));
        let (hosts, uplink_shares) =
            (healthiest.sorted_by_cached_key(place).collect_vec(), packing::uplink_shares(pool));

        let floors = (0..measures(pool, hosts[0]).count()).map(|measure| {
            let values = descending(hosts.iter().filter_map(|&host| measures(pool, host).nth(measure)));
            values[count - 1..].iter().copied().dedup().collect()
        });
        let caps = uplink_shares.iter().enumerate().map(|(level, shares)| {
            // For each host, the cap from which it is allowed.
            let domains = hosts.iter().map(|&host| pool.domain(host, level)).dedup_with_count();
            let caps = descending(domains.flat_map(|(all, at)| (1..=all).map(move |it| it as f64 / shares[at])));
            let useful = caps[..=caps.len() - count].iter().copied().filter(|&cap| level > 0 && cap < count as f64);
            [f64::INFINITY].into_iter().chain(useful).dedup().collect()
        });
        let widest = hosts.iter().map(|&host| pool.free_around(host, pool.levels() - 1)).max().unwrap_or(1);
        let powers = (0..=count.ilog2()).map(|power| 1 << power);
        let units = divisors(count as u32).map(|it| it as usize).chain(powers).filter(|&unit| unit <= widest);
        let axes = grid::axes(&trials.job.step, count);
        Self {
            floors: floors.collect(),
            caps: caps.collect(),
            units: units.sorted().dedup().collect(),
            tiles: axes.iter().map(|&size| divisors(size).sorted().rev().collect()).collect(),
            orders: (0..axes.len()).permutations(axes.len()).collect(),
            axes,
            pool,
            count,
            hosts,
            uplink_shares,
        }
    }

    /// How many values each setting has.
    fn lengths(&self) -> Recipe {
        Recipe {
            tiles: self.tiles.iter().map(Vec::len).collect(),
            unit: self.units.len(),
            floors: self.floors.iter().map(Vec::len).collect(),
            caps: self.caps.iter().map(Vec::len).collect(),
            fit: FITS.len(),
            order: self.orders.len(),
        }
    }

    fn above(&self, floors: &[usize]) -> Vec<HostId> {
        let floors = self.floors.iter().zip(floors).map(|(values, &at)| values[at]).collect_vec();
        let is_above = |host: &HostId| measures(self.pool, *host).zip(&floors).all(|(own, &floor)| own >= floor);
        self.hosts.iter().copied().filter(is_above).collect()
    }

    /// In rank order. `None` if the recipe leaves too few.
    fn hosts(&self, recipe: &Recipe) -> Option<Vec<HostId>> {
        let caps = self.caps.iter().zip(&recipe.caps).map(|(values, &at)| values[at]).collect();
        let packing = Packing { caps, unit: self.units[recipe.unit], fit: FITS[recipe.fit] };
        let above = Some(self.above(&recipe.floors)).filter(|hosts| hosts.len() >= self.count)?;
        let hosts = packing.take(self.pool, &self.uplink_shares, &above, self.count)?;
        let tile = self.tiles.iter().zip(&recipe.tiles).map(|(values, &at)| values[at]).collect_vec();
        Some(grid::fill(&self.axes, &tile, &self.orders[recipe.order], &hosts))
    }

    /// The highest floors that leave enough hosts. Leaving out one kind of bad host gains nothing while another stays,
    /// so tuning starts with none. Each measure gets its turn to rise first, and once all rise together.
    fn high_floors(&self) -> Vec<Vec<usize>> {
        let lowest = self.floors.iter().map(|values| values.len() - 1).collect_vec();
        let raised = |mut floors: Vec<usize>, first: usize| {
            for measure in (first..lowest.len()).chain(0..first) {
                let is_too_high = |&floor: &usize| {
                    let floors = (0..lowest.len()).map(|it| if it == measure { floor } else { floors[it] });
                    self.above(&floors.collect_vec()).len() < self.count
                };
                floors[measure] = (0..floors[measure]).collect_vec().partition_point(is_too_high);
            }
            floors
        };
        let at_share = |share: f64| {
            self.floors
                .iter()
                .map(|values| values.partition_point(|&it| it >= share * values[0]).max(1) - 1)
                .collect_vec()
        };
        let shares = descending(self.floors.iter().flat_map(|values| values.iter().map(|it| it / values[0].max(1.0))));
        let enough = shares.partition_point(|&share| self.above(&at_share(share)).len() < self.count);
        let together = shares.get(enough).map(|&share| raised(at_share(share), 0));
        let firsts = (0..lowest.len()).filter(|&measure| lowest[measure] > 0);
        together
            .into_iter()
            .chain(firsts.map(|first| raised(lowest.clone(), first)))
            .chain([lowest.clone()])
            .unique()
            .collect()
    }

    /// With each set of floors: the hosts packed tightly, in large units, in equal shares, and spread out.
    fn starts(&self) -> Vec<Recipe> {
        let mut tight = self.lengths();
        tight.settings().for_each(|setting| *setting = 0);
        let starts = |floors: Vec<usize>| {
            let tight = Recipe { floors, ..tight.clone() };
            let mut in_units = (0..self.units.len()).rev().map(|unit| Recipe { unit, ..tight.clone() });
            let in_units = in_units.find(|recipe| self.hosts(recipe).is_some());
            let even = Recipe { fit: FITS.len() - 1, ..tight.clone() };
            let spread = Recipe { caps: self.caps.iter().map(|values| values.len() - 1).collect(), ..tight.clone() };
            [Some(tight), in_units, Some(even), Some(spread)]
        };
        self.high_floors().into_iter().flat_map(starts).flatten().collect()
    }
}

/// Times the starts, and tunes them from the best down while `budget` lasts.
pub fn tune(trials: &mut Trials<'_>, count: usize, budget: Work) {
    let menu = Menu::new(trials, count);
    let mut is_first = true;
    let mut time = |recipe: &Recipe| {
        if !std::mem::take(&mut is_first) && trials.work() >= budget {
            return None;
        }
        trials.spend(PACKED_HOST * menu.hosts.len());
        trials.time(&menu.hosts(recipe)?).ok()
    };
    let starts = menu.starts().into_iter().filter_map(|recipe| Some((time(&recipe)?, recipe))).collect_vec();
    let starts = starts.into_iter().unique_by(|(trial, _)| Rc::as_ptr(trial));
    for start in starts.sorted_by(|(a, _), (b, _)| (a.timing.time, a.tie_break()).cmp(&(b.timing.time, b.tie_break())))
    {
        descend(start, menu.lengths().settings().map(|length| *length).collect(), &mut time);
    }
}

fn descend(mut best: (Rc<Trial>, Recipe), lengths: Vec<usize>, time: &mut impl FnMut(&Recipe) -> Option<Rc<Trial>>) {
    let mut least = best.0.timing.time;
    for _ in 0..MOST_ROUNDS {
        let before = best.0.clone();
        for (setting, &length) in lengths.iter().enumerate() {
            // Returns the best value so far.
            let mut attempt = |value: usize| {
                let mut recipe = best.1.clone();
                *recipe.settings().nth(setting).expect("it has a length") = value.min(length - 1);
                if let Some(trial) = (recipe != best.1).then(|| time(&recipe)).flatten() {
                    least = least.min(trial.timing.time);
                    if trial.matches(least) && (!best.0.matches(least) || trial.tie_break() < best.0.tie_break()) {
                        best = (trial, recipe);
                    }
                }
                *best.1.settings().nth(setting).expect("it has a length")
            };
            let mut step = (length - 1).div_ceil(COARSE_VALUES - 1).max(1);
            let mut value = (0..COARSE_VALUES.min(length)).fold(0, |_, at| attempt(at * step));
            while step > 1 {
                step = step.div_ceil(2);
                value = [value.saturating_sub(step), value + step].map(&mut attempt)[1];
            }
        }
        if Rc::ptr_eq(&before, &best.0) {
            return;
        }
    }
}
