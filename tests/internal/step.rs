//! The library's times of steps: routed tokens, shared links, and the laws of their sum.

use crate::formats;
use crate::formats::text::Source;
use crate::model::collective::{Job, Kind};
use crate::model::step::{Axis, Fold, Overlap, Pattern, Router, Step, Traffic};
use crate::model::topology::{FabricKind, NodeId};
use crate::support::units::{Bytes, Picos};
use crate::tools::cluster::{Cluster, ClusterOptions};
use crate::tools::predict::{Routing, Settings, Task};
use crate::tools::step::Library;
use itertools::Itertools;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rustc_hash::FxHashMap;

const DEEPSEEK: Router = Router { experts: 256, per_token: 8, groups: 8, groups_per_token: 4 };

fn cluster(server: &str, nodes: u32) -> Cluster {
    let options = ClusterOptions { nodes: Some(nodes).filter(|&nodes| nodes > 1), ..ClusterOptions::default() };
    Cluster::open(server, &options, &mut Vec::new()).unwrap()
}

fn axes(prefix: &str, sizes: &[u32]) -> Vec<Axis> {
    sizes.iter().enumerate().map(|(at, &size)| Axis { name: format!("{prefix}{at}"), size }).collect()
}

/// DeepEP's kernels for training on H800, with 4,096 tokens a rank, in GB/s of dispatch and of combine
/// (deepseek-ai/DeepEP dd758ca, docs/legacy.md). A token counts once for each server that it reaches, its own included,
/// and within one server once for each rank.
#[test]
fn routed_tokens_come_near_the_rates_that_deepep_measures() {
    for (ranks, rates, tolerance) in
        [(8, [153.0, 158.0], 0.12), (16, [43.0, 43.0], 0.25), (32, [58.0, 57.0], 0.05), (64, [51.0, 50.0], 0.05)]
    {
        let (cluster, servers) = (cluster("h800", ranks / 8), u64::from(ranks / 8));
        let (predictor, npus) = (cluster.predictor(), (0..ranks).map(NodeId).collect_vec());
        let router = Router { groups: servers, groups_per_token: servers.min(4), ..DEEPSEEK };
        // The chance that none of a token's 8 experts is among `own` of `all`.
        let misses = |own: f64, all: f64| (0..8).map(|it| (all - own - it as f64) / (all - it as f64)).product::<f64>();
        let open = 256.0 * router.groups_per_token as f64 / servers as f64;
        let targets = if servers == 1 { 8.0 } else { router.groups_per_token as f64 };
        let copies = targets * (1.0 - misses(open / targets, open));
        for (token, measured) in [7392, 14_336].into_iter().zip(rates) {
            let line = Traffic::new(vec![0], Pattern::Routed(router), Bytes(4096 * 8 * token));
            let step = Step::new(axes("ep", &[ranks]), vec![line.clone()]);
            let time = Library::new(&predictor, Routing::Adaptive, &npus).line(&step, &line).unwrap();
            let rate = copies * 4096.0 * token as f64 / time.seconds() / 1e9;
            println!("{ranks} ranks, {token} bytes: {rate:.1} GB/s predicted, {measured} measured");
            assert!((rate / measured - 1.0).abs() < tolerance, "{ranks} ranks: {rate} GB/s, not {measured}");
        }
    }
}

#[test]
fn routed_tokens_take_the_time_of_the_sends_that_synthesis_gets() {
    let (size, random) = (Bytes(1 << 30), &mut Random::seed_from_u64(0));
    for (server, nodes, sizes, is_shuffled) in [
        ("h800", 4, [1, 32, 1], false),
        ("h800", 4, [4, 8, 1], false),
        ("dgx-a100", 4, [8, 4, 1], false),
        ("dgx-h100", 2, [1, 4, 4], false),
        ("mi300x", 4, [2, 16, 1], false),
        ("dgx-h100", 4, [1, 16, 2], true),
        ("gb200-nvl72", 2, [1, 16, 9], false),
    ] {
        let cluster = cluster(server, nodes);
        let (predictor, mut npus) = (cluster.predictor(), cluster.topology.healthy_npus().collect_vec());
        if is_shuffled {
            npus.shuffle(random);
        }
        let line = Traffic::new(vec![1], Pattern::Routed(DEEPSEEK), size);
        let step = Step::new(axes("a", &sizes), vec![line.clone()]);
        let time = Library::new(&predictor, Routing::Adaptive, &npus).line(&step, &line).unwrap().micros();
        let collective = line.pattern.on(&cluster.topology, step.groups(&[1], &npus), size);
        let job = Job::new(&collective, &cluster.topology).unwrap();
        let sends = predictor.run(&Task::of_job(&job).unwrap(), &Settings::default()).unwrap().time(job.size).micros;
        assert!((time / sends - 1.0).abs() < 1e-4, "{server}, {sizes:?}: {time} us, but its sends take {sends}");
    }
}

#[test]
fn a_token_crosses_to_a_server_once_and_reaches_a_rank_once() {
    let (topology, every) =
        (cluster("dgx-h100", 3).topology, Router { experts: 12, per_token: 12, groups: 1, groups_per_token: 1 });
    // Three ranks of one server, two of the next and one of the last. Each needs every token.
    let ranks = [8, 0, 1, 16, 2, 9].map(NodeId);
    let sends = every.dispatch(&topology, &ranks).sends();
    let tokens = |takes: &dyn Fn(u32, u32) -> bool| {
        12.0 * sends.iter().filter(|it| takes(ranks[it.0].0, ranks[it.1].0)).map(|it| it.2).sum::<f64>()
    };
    for rank in ranks {
        assert!((tokens(&|_, to| to == rank.0) - 5.0).abs() < 1e-9);
        assert!((tokens(&|from, to| from == rank.0 && to / 8 != from / 8) - 2.0).abs() < 1e-9);
    }
}

/// Of 32 ranks.
fn random_step(random: &mut Random) -> Step {
    let cut = |ranks: u32, count: usize, random: &mut Random| {
        let mut sizes = vec![1; count];
        (0..ranks.ilog2()).for_each(|_| sizes[random.random_range(0..count)] *= 2);
        sizes
    };
    let mut step = Step::new(axes("a", &cut(32, 4, random)), Vec::new());
    let over = (0..4).filter(|_| random.random_bool(0.6)).collect_vec();
    if !over.is_empty() {
        step.fold = Some(Fold { axes: axes("f", &cut(step.group_size(&over), 3, random)), over: over.clone() });
    }
    (step.compute, step.bubble) = (Some(Picos(random.random_range(0..1 << 36))), random.random::<f64>());
    for _ in 0..5 {
        let is_folded = step.fold.is_some() && random.random();
        let mut axes = (0..7).filter(|axis| if is_folded { !over.contains(axis) } else { *axis < 4 }).collect_vec();
        axes.shuffle(random);
        axes.truncate(random.random_range(1..=3));
        let kinds = [Kind::AllReduce, Kind::AllGather, Kind::Broadcast].map(Pattern::Collective);
        let pattern =
            [&kinds[..], &[Pattern::Shift, Pattern::Routed(DEEPSEEK)]].concat().choose(random).unwrap().clone();
        let window = random.random_bool(0.5).then(|| Picos(random.random_range(0..4) << 32));
        let overlap = Overlap { share: *[1.0, 0.3].choose(random).unwrap(), window };
        step.traffic.push(Traffic {
            count: random.random_range(1..9),
            overlap: random.random_bool(0.6).then_some(overlap),
            outside_pipeline: random.random(),
            ..Traffic::new(axes, pattern, Bytes(random.random_range(1..1 << 30)))
        });
    }
    step
}

#[test]
fn lines_with_one_key_have_the_same_groups() {
    let (random, npus, mut known) =
        (&mut Random::seed_from_u64(1), (0..32).map(NodeId).collect_vec(), FxHashMap::default());
    for step in (0..2000).map(|_| random_step(random)) {
        for line in &step.traffic {
            let groups = step.groups(&line.axes, &npus).into_iter().sorted().collect_vec();
            assert!(groups.concat().into_iter().sorted().eq(npus.iter().copied()), "{step:?}");
            assert_eq!(*known.entry(step.group_key(&line.axes)).or_insert(groups.clone()), groups, "{step:?}");
        }
    }
    assert!(known.len() < 1500, "{} keys for 10,000 lines", known.len());
}

#[test]
fn a_step_file_gives_back_the_step_that_was_written() {
    let random = &mut Random::seed_from_u64(2);
    for step in (0..300).map(|_| random_step(random)) {
        let file = tempfile::NamedTempFile::new().unwrap();
        formats::step::write(&step, &mut file.as_file()).unwrap();
        let read = formats::step::read(&Source::read(file.path()).unwrap(), |axes| axes.on(32, "ranks"));
        assert_eq!(read.unwrap(), step);
    }
}

#[test]
fn a_total_lies_between_its_blocking_lines_and_all_of_them_in_turn() {
    let options = ClusterOptions {
        nodes: Some(4),
        fabric: Some(FabricKind::LeafSpine),
        leaf_nodes: Some(2),
        oversubscription: Some(2.0),
        ..ClusterOptions::default()
    };
    let (cluster, random) =
        (Cluster::open("dgx-h100", &options, &mut Vec::new()).unwrap(), &mut Random::seed_from_u64(3));
    let (predictor, npus) = (cluster.predictor(), (0..32).map(NodeId).collect_vec());
    for routing in [Routing::Adaptive, Routing::EcmpSketch { seed: 0 }] {
        let library = Library::new(&predictor, routing, &npus);
        for step in (0..60).map(|_| random_step(random)) {
            let (total, parts) = library.by_line(&step).unwrap();
            assert_eq!(Library::new(&predictor, routing, &npus).total(&step).unwrap(), total, "the cache changed it");
            assert_eq!(parts.iter().copied().sum::<Picos>(), total.communication);
            for (line, part) in step.traffic.iter().zip(parts) {
                let all = library.line(&step, line).unwrap().micros() * f64::from(line.count);
                let most = all * if line.outside_pipeline { 1.0 } else { 1.0 + step.bubble };
                assert!((most * (1.0 - line.hidden_share()) - 1e-3..=most + 1e-3).contains(&part.micros()), "{step:?}");
            }
            let longer = Step { compute: step.compute.map(|it| it * 2), ..step.clone() };
            let later = library.total(&longer).unwrap();
            assert!(later.communication <= total.communication + Picos(100), "{step:?}");
            assert!(later.time(&longer) + Picos(100) >= total.time(&step), "{step:?}");
        }
    }
}
