//! A task laid on one fabric. The library chooses an algorithm by what it sees, and the real links then time it.

use super::algorithm::{Algorithm, Algorithms};
use super::ecmp;
use super::error::PredictError;
use super::layout::{self, Group, Layout, Obstacle};
use super::lines::{self, Line, Pace};
use super::link_times::{self, LinkTimes};
use super::links::{Fabric, Split};
use super::task::Task;
use super::work::Work;
use crate::model::library::Constants;
use crate::model::topology::LinkId;
use crate::support::units::Bytes;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::{Arc, Mutex, OnceLock};

/// Sums of the same bytes in another order differ by less than this share.
const ROUNDING: f64 = 1e-9;

/// How switches spread connections over equal paths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Routing {
    #[default]
    Adaptive,
    Ecmp {
        seed: u64,
    },
    /// As `Ecmp` with fewer hashes on a large fabric, for the many lines and orders of a step.
    EcmpBrief {
        seed: u64,
    },
    /// As `Ecmp` with far fewer hashes, for a search to tell its candidates apart.
    EcmpSketch {
        seed: u64,
    },
}

/// What a user can tell the library and the switches.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub algorithms: Option<Algorithms>,
    pub routing: Routing,
}

pub struct Workload<'a> {
    pub fabric: &'a Fabric<'a>,
    /// Groups with like nodes are a class, and choose alike. By class: a layout for each algorithm that can run.
    pub classes: Vec<Vec<Layout>>,
    /// The first group of each class. There are none on a grid, whose groups are all one class.
    pub groups: Vec<Group>,
    routing: Routing,
    routed: Mutex<FxHashMap<Choice, Arc<Routed>>>,
}

/// A choice of layouts on the network.
struct Routed {
    /// By class.
    busiest: Vec<Busiest>,
    /// The bytes of all classes between switches.
    trunks: Vec<(LinkId, f64)>,
    /// The seed of the median hash, under ECMP.
    hash: Option<u64>,
    link_times: OnceLock<Arc<LinkTimes>>,
}

/// By class: the position of its layout.
pub type Choice = SmallVec<[usize; 2]>;

/// By class: each line, with the position of its layout.
pub type Lines = Vec<Vec<(usize, Line)>>;

/// The busiest link of a tier.
#[derive(Clone, Copy, Debug)]
pub struct Peak {
    pub seconds: f64,
    pub link: LinkId,
    /// How many are as busy.
    pub ties: usize,
    /// If a hash made it the busiest: the connections on one of its cables.
    pub hashed: Option<u32>,
}

#[derive(Clone, Copy, Default)]
struct Busiest {
    /// Within nodes, at NICs and between switches.
    peaks: [Option<Peak>; 3],
    /// The seconds between switches under the hash of the 95th percentile.
    unlucky: f64,
}

/// The slowest class at one size.
#[derive(Clone, Debug)]
pub struct Timed {
    pub micros: f64,
    pub p95_micros: f64,
    pub line: Line,
    /// `None` if latency takes most of the time.
    pub pace: Option<Pace>,
    pub peaks: [Option<Peak>; 3],
    pub class: usize,
    pub choice: Choice,
}

impl<'a> Workload<'a> {
    pub fn new(fabric: &'a Fabric<'a>, task: &Task, settings: &Settings) -> Result<Self, PredictError> {
        if let Some(layout) = layout::grid::lay(fabric, task).transpose() {
            let layout = layout.map_err(|obstacle| refusal(Some(&(Algorithm::Ring, obstacle))))?;
            let (classes, groups) = (vec![vec![layout]], Vec::new());
            return Ok(Self { fabric, classes, groups, routing: settings.routing, routed: Mutex::default() });
        }
        let (mut numbers, mut alike) = (FxHashMap::default(), Vec::<Vec<Group>>::new());
        for (number, ranks) in task.groups.iter().enumerate().filter(|(_, ranks)| ranks.len() > 1) {
            let group = Group::new(fabric, number, ranks, task.relay);
            let members = group.members.iter().map(Arc::as_ptr).sorted().collect_vec();
            let class = *numbers.entry((members, group.stops.len(), ranks.len())).or_insert(alike.len());
            alike.resize_with(alike.len().max(class + 1), Vec::new);
            alike[class].push(group);
        }
        alike.first().ok_or(PredictError::OneRank)?;
        let allowed = settings.algorithms.as_ref().map_or(Algorithm::usual(task.exchange.kind()), |only| &only.0);
        let layouts = |groups: &Vec<Group>| {
            let lay =
                |&algorithm: &Algorithm| layout::lay(fabric, task, groups, algorithm).map_err(|it| (algorithm, it));
            let (layouts, obstacles): (Vec<_>, Vec<_>) = allowed.iter().map(lay).partition_result();
            if layouts.is_empty() { Err(refusal(obstacles.first())) } else { Ok(layouts) }
        };
        let classes = alike.iter().map(layouts).collect::<Result<_, _>>()?;
        let groups = alike.into_iter().filter_map(|groups| groups.into_iter().next()).collect();
        Ok(Self { fabric, classes, groups, routing: settings.routing, routed: Mutex::default() })
    }

    pub fn lines(&self, constants: Option<&Constants>) -> Lines {
        let startup = self.fabric.topology.startup().micros();
        let lines = |layouts: &Vec<Layout>| {
            let each = layouts.iter().enumerate();
            each.flat_map(|(at, it)| lines::lines(&it.view, constants, startup).map(move |line| (at, line))).collect()
        };
        self.classes.iter().map(lines).collect()
    }

    pub fn time(&self, lines: &Lines, size: Bytes) -> Timed {
        let bytes = size.0 as f64;
        let by_time = |a: &&(usize, Line), b: &&(usize, Line)| a.1.expected(bytes).total_cmp(&b.1.expected(bytes));
        let chosen: SmallVec<[_; 2]> = lines.iter().filter_map(|lines| lines.iter().min_by(by_time)).collect();
        let choice: Choice = chosen.iter().map(|line| line.0).collect();
        let routed = self.routed(&choice);
        let time = |class: usize| {
            let (&(layout, line), Busiest { peaks, unlucky }) = (chosen[class], routed.busiest[class]);
            let seconds = peaks.map(|peak| peak.map_or(0.0, |peak| peak.seconds));
            let ((pace, per_byte), (_, unlucky)) = (line.pace(seconds), line.pace([0.0, 0.0, unlucky]));
            let [micros, p95_micros] = [per_byte, per_byte.max(unlucky)].map(|it| line.latency + bytes * it);
            let pace = Some(pace).filter(|_| bytes * per_byte > line.latency);
            let line = line.at(&self.classes[class][layout].view, bytes);
            Timed { micros, p95_micros, line, pace, peaks, class, choice: choice.clone() }
        };
        (0..chosen.len()).map(time).reduce(Timed::or_slower).expect("there is a class")
    }

    pub fn link_times(&self, choice: &Choice) -> Arc<LinkTimes> {
        let (fabric, routed) = (self.fabric, self.routed(choice));
        let find = || {
            let (layouts, mut bytes) = (self.chosen(choice), vec![0.0; fabric.tiers.len()]);
            let loads = layouts.iter().flat_map(|layout| &layout.loads).chain(&routed.trunks);
            loads.for_each(|(link, more)| bytes[link.index()] += more);
            let cables = routed.hash.map(|hash| ecmp::cables(fabric, &layouts, hash));
            Arc::new(LinkTimes::new(fabric, &bytes, &cables.unwrap_or_default()))
        };
        routed.link_times.get_or_init(find).clone()
    }

    fn routed(&self, choice: &Choice) -> Arc<Routed> {
        let known = self.routed.lock().expect("no holder panics").get(choice).cloned();
        // Not under the lock: the hashes run in parallel, and a waiting thread may take up another size.
        known.unwrap_or_else(|| {
            let found = Arc::new(self.route(choice));
            self.routed.lock().expect("no holder panics").insert(choice.clone(), found.clone());
            found
        })
    }

    pub fn chosen(&self, choice: &Choice) -> Vec<&Layout> {
        self.classes.iter().zip(choice).map(|(layouts, &at)| &layouts[at]).collect()
    }

    /// A class's busiest links are among those that it uses, with the bytes of all classes on them.
    fn route(&self, choice: &Choice) -> Routed {
        let (fabric, layouts) = (self.fabric, self.chosen(choice));
        let with_trunks = |layout: &&Layout| {
            let trunks = fabric.network.edges.iter().map(|edge| edge.link).zip(layout.route(fabric, Split::BySpeed));
            layout.loads.iter().copied().chain(trunks.filter(|&(_, bytes)| bytes > 1e-12)).collect_vec()
        };
        let (own, mut all) = (layouts.iter().map(with_trunks).collect_vec(), vec![0.0; fabric.tiers.len()]);
        own.iter().flatten().for_each(|(link, bytes)| all[link.index()] += bytes);
        fabric.meter.add(Work::FABRIC_LINK * all.len() + Work::EDGE * fabric.network.edges.len() * layouts.len());
        let hashed = match self.routing {
            Routing::Adaptive => None,
            Routing::Ecmp { seed } => ecmp::busiest(fabric, &layouts, seed, &ecmp::FULL),
            Routing::EcmpBrief { seed } => ecmp::busiest(fabric, &layouts, seed, &ecmp::BRIEF),
            Routing::EcmpSketch { seed } => ecmp::busiest(fabric, &layouts, seed, &ecmp::SKETCH),
        };
        let busiest = |own: &Vec<(LinkId, f64)>| {
            let mut peaks = [None; 3];
            for &(link, _) in own {
                let tier = link_times::position(fabric.tiers[link.index()]);
                let peak = Peak { seconds: all[link.index()] / fabric.speed(link), link, ties: 1, hashed: None };
                peaks[tier] = Some(peaks[tier].map_or(peak, |known: Peak| known.or_busier(peak)));
            }
            // Adaptive routing could take the paths of any hash, so no hash counts as faster.
            let Some(trunk) = &mut peaks[2] else { return Busiest { peaks, unlucky: 0.0 } };
            let [ecmp::Cable { seconds, edge, connections, .. }, unlucky] = hashed.unwrap_or_default();
            if seconds > trunk.seconds {
                *trunk = Peak { seconds, link: fabric.network.edges[edge].link, ties: 1, hashed: Some(connections) };
            }
            Busiest { peaks, unlucky: unlucky.seconds }
        };
        let trunks = own.iter().zip(&layouts).flat_map(|(own, layout)| &own[layout.loads.len()..]).copied().collect();
        let hash = hashed.map(|[median, _]| median.hash);
        Routed { busiest: own.iter().map(busiest).collect(), trunks, hash, link_times: OnceLock::new() }
    }
}

impl Peak {
    /// Of two that differ only by rounding, the link that comes first.
    fn or_busier(self, other: Self) -> Self {
        let seconds = self.seconds.max(other.seconds);
        if (self.seconds - other.seconds).abs() <= ROUNDING * seconds {
            Self { seconds, link: self.link.min(other.link), ties: self.ties + 1, ..self }
        } else if self.seconds > other.seconds {
            self
        } else {
            other
        }
    }
}

impl Timed {
    /// By more than rounding.
    pub fn is_slower_than(&self, other: &Self) -> bool {
        self.micros > other.micros * (1.0 + ROUNDING)
    }

    pub fn or_slower(self, other: Self) -> Self {
        let (micros, p95_micros) = (self.micros.max(other.micros), self.p95_micros.max(other.p95_micros));
        Self { micros, p95_micros, ..if other.is_slower_than(&self) { other } else { self } }
    }
}

fn refusal(first: Option<&(Algorithm, Obstacle)>) -> PredictError {
    match first {
        None => PredictError::Algorithm("no algorithm is left".into()),
        Some((algorithm, Obstacle::Unfit(why))) => {
            PredictError::Algorithm(format!("{} cannot run: {why}", algorithm.name()))
        }
        Some(&(_, Obstacle::Apart(from, to))) => PredictError::Apart(from, to),
        Some((_, Obstacle::TooLarge)) => PredictError::TooLarge,
    }
}
