//! Laws of the predicted time, on random clusters.

use super::common::fabrics;
use itertools::{Itertools, iproduct};
use proptest::prelude::*;
use proptest::sample::select;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use std::sync::Arc;
use tacos::formats::topology::Machine;
use tacos::judge::bound::lower_bound;
use tacos::model::collective::{Job, TrafficMatrix};
use tacos::model::step::Pattern;
use tacos::tools::predict::{Routing, Settings, Task};
use tacos::{Bytes, Cluster, ClusterOptions, Collective, FabricKind, Fault, Kind, NodeId, PredictError, Predictor};

const SERVERS: [&str; 8] = ["dgx-a100", "dgx-h100", "h800", "mi300x", "gaudi3", "aws-p5", "gb200-tray", "h100-nvl"];
const SIZES: [Bytes; 3] = [Bytes(4 << 10), Bytes(16 << 20), Bytes(8 << 30)];

/// A cluster of whole leaves, some ranks in any order of hosts, and a job for them.
#[derive(Clone, Debug)]
struct Case {
    server: &'static str,
    options: ClusterOptions,
    kind: Kind,
    /// Of each host's NPUs, every one of so many is a rank.
    stride: usize,
    seed: u64,
}

fn cases() -> impl Strategy<Value = Case> {
    let kinds = [Kind::AllReduce, Kind::AllGather, Kind::ReduceScatter, Kind::AllToAll, Kind::Broadcast, Kind::Gather];
    let fabrics = select(vec![FabricKind::Rail, FabricKind::LeafSpine]);
    let tiers = (fabrics, 2..4u32, 1..4u32, 2..5u32, select(vec![1.0, 2.0, 4.0]), any::<bool>());
    (select(&SERVERS[..]), tiers, select(kinds.to_vec()), select(vec![1, 1, 2, 8]), any::<u64>()).prop_map(
        |(server, (fabric, leaves, leaf_nodes, spines, ratio, has_sharp), kind, stride, seed)| {
            let options = ClusterOptions {
                nodes: Some(leaves * leaf_nodes),
                fabric: Some(fabric),
                leaf_nodes: Some(leaf_nodes),
                spines: Some(spines),
                oversubscription: Some(ratio),
                reducing_switches: has_sharp.then(|| vec!["all".into()]),
                ..ClusterOptions::default()
            };
            Case { server, options, kind, stride, seed }
        },
    )
}

impl Case {
    fn open(&self) -> (Cluster, Xoshiro256PlusPlus) {
        let cluster = Cluster::open(self.server, &self.options, &mut Vec::new()).unwrap();
        (cluster, Xoshiro256PlusPlus::seed_from_u64(self.seed))
    }

    fn ranks(&self, cluster: &Cluster, hosts: &[usize]) -> Vec<NodeId> {
        let all = cluster.topology.hosts();
        hosts.iter().flat_map(|&host| all[host].npus.iter().copied().step_by(self.stride)).collect()
    }

    fn shuffled(&self, random: &mut Xoshiro256PlusPlus) -> Vec<usize> {
        let mut hosts = (0..self.options.nodes.unwrap() as usize).collect_vec();
        hosts.shuffle(random);
        hosts
    }

    /// The median and the 95th percentile at each of [`SIZES`].
    fn times(&self, cluster: &Cluster, ranks: &[NodeId], routing: Routing) -> Result<Vec<f64>, PredictError> {
        let task = Task::of_pattern(&Pattern::Collective(self.kind), vec![ranks.to_vec()], Bytes(1));
        let predictor = cluster.predictor();
        let run = predictor.run(&task, &Settings { algorithms: None, routing })?;
        Ok(SIZES.iter().map(|&size| run.time(size)).flat_map(|it| [it.micros, it.p95_micros]).collect())
    }
}

/// A slow link, a dead link or a dead NIC.
fn damaged(cluster: &Cluster, random: &mut Xoshiro256PlusPlus) -> Cluster {
    let topology = &cluster.topology;
    let link = topology.link_label(*topology.working_links().choose(random).unwrap()).replace("->", "-");
    let (slow, npu) = (format!("{link}={}", random.random_range(0.01..1.0)), random.random_range(0..topology.npus()));
    let npu = npu.to_string();
    let faults = [Fault::Slow(&slow), Fault::Link(&link), Fault::Nic(&npu)];
    let fault = faults[random.random_range(0..3)];
    Cluster { topology: topology.with_faults(&[fault]).unwrap(), ..cluster.clone() }
}

fn none_under(times: &[f64], floors: &[f64]) -> bool {
    times.iter().zip(floors).all(|(time, floor)| *time >= floor * (1.0 - 1e-9))
}

fn are_equal(a: &[f64], b: &[f64]) -> bool {
    none_under(a, b) && none_under(b, a)
}

proptest! {
    #![proptest_config(fabrics::seeded(150))]

    /// A report raises its time to the bound. This holds the model itself to it.
    #[test]
    fn no_time_is_under_the_bound(case in cases()) {
        let (healthy, mut random) = case.open();
        let (cluster, ranks) = (damaged(&healthy, &mut random), case.ranks(&healthy, &case.shuffled(&mut random)));
        let size = *SIZES.choose(&mut random).unwrap();
        let collective = Collective { groups: vec![ranks], ..Collective::new(case.kind, size) };
        let Ok(time) = cluster.predictor().time(&collective) else { return Err(TestCaseError::reject("apart")) };
        let bound = lower_bound(&cluster.topology, &Job::new(&collective, &cluster.topology).unwrap());
        prop_assert!(time >= bound.time, "{time} is under {bound:?}");
    }

    #[test]
    fn no_fault_and_no_hash_makes_a_job_faster(case in cases()) {
        let (healthy, mut random) = case.open();
        let (once, ranks) = (damaged(&healthy, &mut random), case.ranks(&healthy, &case.shuffled(&mut random)));
        let [adaptive, hashed] = [Routing::Adaptive, Routing::Ecmp { seed: case.seed }].map(|routing| {
            [&healthy, &once].map(|cluster| case.times(cluster, &ranks, routing).unwrap_or(vec![f64::INFINITY; 6]))
        });
        prop_assert!(adaptive[0][0].is_finite());
        prop_assert!(none_under(&adaptive[1], &adaptive[0]) && none_under(&hashed[1], &hashed[0]));
        prop_assert!(none_under(&hashed[0], &adaptive[0]) && none_under(&hashed[1], &adaptive[1]));
        prop_assert!(hashed[1].chunks(2).all(|pair| pair[1] >= pair[0]));
    }

    #[test]
    fn like_hosts_can_be_relabelled(case in cases(), ecmp: bool) {
        let (healthy, mut random) = case.open();
        let (hosts, each) = (case.shuffled(&mut random), case.options.leaf_nodes.unwrap() as usize);
        // Leaves change places, and so do the hosts under each.
        let mut leaves = (0..hosts.len()).collect_vec().chunks(each).map(<[_]>::to_vec).collect_vec();
        leaves.shuffle(&mut random);
        leaves.iter_mut().for_each(|leaf| leaf.shuffle(&mut random));
        let relabelled = hosts.iter().map(|&host| leaves.concat()[host]).collect_vec();
        let rank = random.random_range(0..case.ranks(&healthy, &hosts).len());
        let [before, after] = [hosts, relabelled].map(|hosts| {
            let ranks = case.ranks(&healthy, &hosts);
            let topology = healthy.topology.with_faults(&[Fault::Nic(&ranks[rank].to_string())]).unwrap();
            let routing = if ecmp { Routing::Ecmp { seed: 1 } } else { Routing::Adaptive };
            case.times(&Cluster { topology, ..healthy.clone() }, &ranks, routing).unwrap_or_default()
        });
        prop_assert!(before.len() == after.len() && are_equal(&before, &after), "{before:?} {after:?}");
    }

    /// The first takes like nodes and like leaves together, and the second follows each send.
    #[test]
    fn an_all_to_all_loads_the_links_as_its_sends_do(case in cases()) {
        let (healthy, mut random) = case.open();
        let (cluster, mut ranks) = (damaged(&healthy, &mut random), case.ranks(&healthy, &case.shuffled(&mut random)));
        ranks.truncate(ranks.len().saturating_sub(random.random_range(0..3)).max(2));
        let (size, predictor) = (Bytes(ranks.len() as u64 * (1 << 30)), Predictor::new(&cluster.topology, &Machine { gpu: cluster.machine.gpu, ..Machine::default() }));
        let matrix = Pattern::Matrix(Arc::new(TrafficMatrix(vec![vec![Bytes(1 << 30); ranks.len()]; ranks.len()])));
        let [whole, one_by_one] = [Pattern::Collective(Kind::AllToAll), matrix].map(|pattern| {
            let run = predictor.run(&Task::of_pattern(&pattern, vec![ranks.clone()], size), &Settings::default());
            run.map(|run| run.time(size).peaks.map(|peak| peak.map_or(0.0, |peak| peak.seconds))).unwrap_or_default()
        });
        prop_assert!(whole.iter().zip(one_by_one).all(|(a, b)| (a - b).abs() <= 1e-6 * b), "{whole:?} {one_by_one:?}");
    }

    /// The plain model pays nothing to fill a pipeline, which a bound with latencies can count.
    #[test]
    fn any_graph_gets_a_time_that_its_bandwidths_allow(topology in fabrics::random(8, 3), kind in select(&Kind::ALL[..8])) {
        let collective = Collective::new(kind, Bytes(1 << 30));
        let time = Predictor::new(&topology, &Machine::default()).time(&collective);
        // One-way links can leave a host without a NIC.
        prop_assume!(time.is_ok() || topology.hosts().is_empty());
        let time = time.unwrap();
        let mut wires = topology.to_builder();
        wires.links.iter_mut().for_each(|link| link.latency = Default::default());
        let bound = lower_bound(&wires.build().unwrap(), &Job::new(&collective, &topology).unwrap());
        prop_assert!(time.micros() >= 0.999_999 * bound.time.micros(), "{time} is under {bound:?}");
    }
}

#[test]
fn a_nic_that_receives_at_an_npu_out_of_reach_joins_nothing() {
    let mut parts = tacos::Topology::builder(3);
    parts.switch("s");
    for (from, to, speed) in [(1, 3, 1.0), (3, 2, 1.0), (2, 0, 1.0), (0, 1, 1.0), (0, 1, 12.5)] {
        parts.link(NodeId(from), NodeId(to), fabrics::gb(speed), Default::default());
    }
    let time = Predictor::new(&parts.build().unwrap(), &Machine::default()).time(&Collective::default());
    assert!(matches!(time, Err(PredictError::Apart(..))), "{time:?}");
}

/// The chance that no bin gets more than `most` of the `balls`.
fn at_most(most: usize, balls: usize, bins: usize) -> f64 {
    let factorial = |count: usize| (1..=count).map(|it| it as f64).product::<f64>();
    let mut ways = [vec![1.0], vec![0.0; balls]].concat();
    for _ in 0..bins {
        ways = (0..=balls).map(|all| (0..=most.min(all)).map(|own| ways[all - own] / factorial(own)).sum()).collect();
    }
    ways[balls] * factorial(balls) / (bins as f64).powi(balls as i32)
}

/// Two hosts under two leaves: each way, a connection for each NIC falls on one of as many cables.
#[test]
fn ecmp_gives_the_fullest_of_so_many_bins() {
    for (nics, bundles) in iproduct!([4, 8, 16], [1, 2]) {
        let options = ClusterOptions {
            nodes: Some(2),
            nics: Some(nics),
            nic: "10 Gbps".parse().ok(),
            fabric: Some(FabricKind::LeafSpine),
            spines: Some(nics / bundles),
            ..ClusterOptions::default()
        };
        let case = Case { server: "dgx-h100", options, kind: Kind::AllGather, stride: 1, seed: 0 };
        let cluster = case.open().0;
        let times = |routing| case.times(&cluster, &case.ranks(&cluster, &[0, 1]), routing).unwrap();
        let (even, hashed) = (times(Routing::Adaptive)[4], times(Routing::Ecmp { seed: 5 }));
        // A bundle has cables at both ends of the spine, and each end draws anew.
        let draws = if bundles == 1 { 2..=2 } else { 2..=4 };
        for (share, time) in [(0.5, hashed[4]), (0.95, hashed[5])] {
            let quantile = |draws| (1..).find(|&most| at_most(most, nics as usize, nics as usize).powi(draws) >= share);
            let fullest = time / even;
            assert!((fullest - fullest.round()).abs() < 0.01, "{fullest}");
            assert!(
                draws.clone().any(|draws| quantile(draws) == Some(fullest.round() as usize)),
                "{nics} {bundles} {share} {fullest}"
            );
        }
    }
}
