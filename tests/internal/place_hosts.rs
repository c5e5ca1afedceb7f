//! The placement of hosts, held against exhaustive searches on random damaged fabrics.

use crate::model::collective::Kind;
use crate::model::step::{AxisList, Overlap, Pattern, Step, Traffic};
use crate::model::topology::{FabricKind, Fault, Faults, HostId, NodeId, Topology};
use crate::support::units::{Bytes, Picos};
use crate::tools::cluster::{Cluster, ClusterOptions};
use crate::tools::place::hosts::{BUDGET, FreeHosts, Job, Placement, Reason, Survey, place};
use crate::tools::predict::{Predictor, Routing, Work};
use itertools::Itertools;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use std::ops::RangeInclusive;

fn pick<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

/// Hosts dealt at random among two to four leaves under one or two tiers, or among racks.
fn slurm_tree(random: &mut Random, hosts: u32, has_racks: bool) -> String {
    let leaves = random.random_range(2..=4);
    let dealt = (0..hosts).into_group_map_by(|&host| if host < leaves { host } else { random.random_range(0..leaves) });
    let nodes = |leaf: u32| dealt[&leaf].iter().map(|host| format!("h{host}")).join(",");
    if has_racks {
        return (0..leaves).map(|rack| format!("BlockName=rack{rack} Nodes={}", nodes(rack))).join("\n");
    }
    let top = match leaves > 2 && random.random() {
        true => format!(
            "SwitchName=a Switches=leaf[0-1]\nSwitchName=b Switches=leaf[2-{}]\nSwitchName=top Switches=a,b",
            leaves - 1
        ),
        false => format!("SwitchName=top Switches=leaf[0-{}]", leaves - 1),
    };
    (0..leaves).map(|leaf| format!("SwitchName=leaf{leaf} Nodes={}", nodes(leaf))).chain([top]).join("\n")
}

fn cluster(random: &mut Random, hosts: u32) -> Cluster {
    let oversubscription = Some(pick(random, &[1.0, 2.0, 4.0, 8.0]));
    let server = pick(random, &["dgx-h100", "dgx-a100", "mi300x"]);
    let (shape, leaf_nodes) = (random.random_range(0..6), random.random_range(2..=hosts.div_ceil(2).min(4)));
    if shape < 3 {
        let has_pods = shape == 2 && 2 * leaf_nodes < hosts;
        let options = ClusterOptions {
            nodes: Some(hosts),
            fabric: Some(if shape == 0 { FabricKind::Rail } else { FabricKind::LeafSpine }),
            leaf_nodes: Some(leaf_nodes),
            oversubscription,
            pod_nodes: has_pods.then_some(2 * leaf_nodes),
            core_oversubscription: has_pods.then(|| pick(random, &[1.0, 3.0])),
            ..ClusterOptions::default()
        };
        return Cluster::open(server, &options, &mut Vec::new()).unwrap();
    }
    let (file, has_racks) = (tempfile::NamedTempFile::new().unwrap(), shape == 5);
    std::fs::write(&file, slurm_tree(random, hosts, has_racks)).unwrap();
    let options = ClusterOptions {
        server: Some(if has_racks { "gb200-tray" } else { server }.to_owned()),
        oversubscription: oversubscription.filter(|_| !has_racks),
        ..ClusterOptions::default()
    };
    Cluster::open(file.path().to_str().unwrap(), &options, &mut Vec::new()).unwrap()
}

fn damaged(random: &mut Random, topology: &Topology) -> Topology {
    let (hosts, mut faults) = (topology.hosts(), Faults::new(topology));
    let trunks = topology.links().iter().filter(|link| !topology.is_npu(link.from.min(link.to))).collect_vec();
    for _ in 0..random.random_range(0..=4) {
        let (host, share) = (hosts.choose(random).unwrap(), pick(random, &[0.1, 0.25, 0.5, 0.9]));
        let (nic, npu) = (format!("{}:{}", host.name, random.random_range(0..4)), pick(random, &host.npus));
        let inner = topology.link(pick(random, topology.outgoing(npu)));
        let link = trunks.choose(random).copied().filter(|_| random.random_bool(0.8)).unwrap_or(inner);
        let link = format!("{}-{}", topology.label(link.from), topology.label(link.to));
        // A part that an earlier fault has taken is refused, and stays as it is.
        _ = match random.random_range(0..10) {
            0..3 => faults.add(Fault::SlowNic(&format!("{nic}={share}"))),
            3..5 => faults.add(Fault::Nic(&nic)),
            5..8 => faults.add(Fault::Slow(&format!("{link}={share}"))),
            8 => faults.add(Fault::Link(&link)),
            _ => faults.add(Fault::Npu(&npu.to_string())),
        };
    }
    faults.finish().unwrap()
}

/// Case by case: each kind of collective, a shift, and three steps.
fn job(random: &mut Random, case: u64, hosts: u32, per_host: u32) -> Job {
    let kinds = Kind::ALL.iter().copied().filter(|kind| !kind.is_custom()).map(Pattern::Collective);
    let (patterns, ranks) = (kinds.chain([Pattern::Shift]).collect_vec(), hosts * per_host);
    if let Some(pattern) = patterns.get(case as usize % (patterns.len() + 3)) {
        let root = if pattern.is_ordered() { random.random_range(0..ranks) } else { 0 };
        return Job::collective(pattern.clone(), Bytes(1 << pick(random, &[20, 27, 30, 33])), ranks, root as usize);
    }
    let stages = (2..=hosts).find(|&stages| hosts.is_multiple_of(stages)).unwrap();
    let axes: AxisList = format!("tp={},dp=-1,pp={stages}", pick(random, &[2, per_host])).parse().unwrap();
    let by_data = pick(random, &[Kind::AllReduce, Kind::ReduceScatter, Kind::AllToAll]);
    let lines = [Pattern::Collective(Kind::AllGather), Pattern::Collective(by_data), Pattern::Shift];
    let line = |(axis, pattern)| {
        let (size, overlap) = (Bytes(1 << random.random_range(25..=30)), random.random_bool(0.3));
        Traffic {
            count: random.random_range(1..5),
            overlap: bool::then_some(overlap, Overlap::WHOLE),
            ..Traffic::new(vec![axis], pattern, size)
        }
    };
    let traffic = lines.into_iter().enumerate().map(line).collect();
    Job { step: Step::new(axes.on(ranks, "ranks").unwrap(), traffic), root: 0 }
}

struct Case<'a> {
    predictor: &'a Predictor<'a>,
    routing: Routing,
    survey: &'a Survey,
    free: &'a [HostId],
    job: Job,
    count: usize,
}

impl Case<'_> {
    fn place(&self, budget: Work) -> Option<Placement> {
        place((self.predictor, self.routing), (self.survey, self.free), (&self.job, self.count), budget).ok()
    }

    fn time(&self, hosts: &[HostId]) -> Option<Picos> {
        let npus: Vec<NodeId> = hosts.iter().flat_map(|&host| self.survey[host].npus.clone()).collect();
        Some(self.job.time(self.predictor, self.routing, &npus).ok()?.time)
    }

    /// Over all subsets and orders, with none of the search's shortcuts.
    fn least_time(&self) -> Option<Picos> {
        self.free.iter().copied().permutations(self.count).filter_map(|hosts| self.time(&hosts)).min()
    }

    /// The placement's time over the least.
    fn ratio(&self, placement: Option<Placement>, least: Option<Picos>) -> f64 {
        assert_eq!(placement.is_some(), least.is_some());
        let Some((placement, least)) = placement.zip(least) else { return 1.0 };
        assert!(placement.hosts.len() == self.count && placement.hosts.iter().all_unique());
        assert!(placement.hosts.iter().all(|host| self.free.contains(host)));
        assert_eq!(Some(placement.time), self.time(&placement.hosts));
        assert!(placement.baseline.is_none_or(|baseline| placement.time <= baseline));
        placement.time.0 as f64 / least.0.max(1) as f64
    }
}

/// Asserts that `ratio` is within 1% in each case that has one.
fn check(
    cases: u64,
    (hosts, count): (RangeInclusive<u32>, RangeInclusive<usize>),
    routing: Routing,
    ratio: impl Fn(&Case<'_>) -> Option<f64> + Sync,
) {
    let one = |case: u64| {
        let random = &mut Random::seed_from_u64(case);
        let (hosts, count) = (random.random_range(hosts.clone()), random.random_range(count.clone()));
        let Cluster { topology, machine, .. } = cluster(random, hosts);
        let topology = damaged(random, &topology);
        let (predictor, names) = (Predictor::new(&topology, &machine), topology.host_names());
        let (survey, mut hosts) = (Survey::new(&predictor, &names), FreeHosts::all(&names));
        let busy = HostId(random.random_range(0..2 * names.all().len() as u32));
        hosts.remove(|host| (host == busy).then_some(Reason::Excluded));
        hosts.keep_usable(&topology, &survey, count);
        hosts.free.get(count - 1)?;
        let job = job(random, case, count as u32, names.all()[0].npus.len() as u32);
        Some((ratio(&Case { predictor: &predictor, routing, survey: &survey, free: &hosts.free, job, count })?, case))
    };
    let ratios: Vec<_> = (0..cases).into_par_iter().filter_map(one).collect();
    println!("{} cases, the worst at {}", ratios.len(), ratios.iter().map(|it| it.0).fold(1.0, f64::max));
    assert!(ratios.len() as u64 > cases / 4);
    assert_eq!(ratios.into_iter().filter(|it| it.0 > 1.01).collect_vec(), []);
}

#[test]
fn a_placement_is_within_a_percent_of_all_subsets_and_orders() {
    check(36, (5..=6, 2..=4), Routing::Adaptive, |case| Some(case.ratio(case.place(BUDGET), case.least_time())));
}

/// With one of so many `parts` of the budget, against a search that times every order of the classes.
fn walk_ratio(case: &Case<'_>, parts: u64) -> Option<f64> {
    let placement = case.place(Work(BUDGET.0 / parts)).filter(|it| !it.is_exhaustive)?;
    let best = case.place(BUDGET * 2).filter(|it| it.is_exhaustive)?;
    Some(case.ratio(Some(placement), Some(best.time)))
}

#[test]
fn so_is_one_whose_budget_allows_only_some_orders() {
    check(24, (8..=9, 5..=6), Routing::Adaptive, |case| walk_ratio(case, 50));
}

#[test]
#[ignore = "takes minutes"]
fn many_placements_are_within_a_percent() {
    check(600, (5..=7, 2..=5), Routing::Adaptive, |case| Some(case.ratio(case.place(BUDGET), case.least_time())));
}

#[test]
#[ignore = "takes minutes"]
fn many_walks_are_within_a_percent() {
    check(120, (9..=12, 6..=7), Routing::Adaptive, |case| walk_ratio(case, 16));
}

#[test]
#[ignore = "takes minutes"]
fn many_hashed_placements_are_within_a_percent() {
    let routing = Routing::Ecmp { seed: 0 };
    check(60, (5..=6, 3..=4), routing, |case| Some(case.ratio(case.place(BUDGET), case.least_time())));
}
