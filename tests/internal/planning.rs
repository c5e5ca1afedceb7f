//! What the planners share: the hierarchy, the shortest-path search and the scheduler.

use super::common::fabrics::{self, gb};
use itertools::Itertools;
use proptest::prelude::*;
use std::sync::Arc;
use tacos::model::collective::{Job, Layout};
use tacos::model::schedule::Body;
use tacos::model::topology::{Direction, LinkId};
use tacos::synth::routes::{Router, ShortestPaths};
use tacos::synth::scheduler::slots::Slots;
use tacos::synth::scheduler::{self, Goal, Settings, Side, Trees};
use tacos::synth::timed::Timed;
use tacos::{Bytes, Collective, Kind, NodeId, Picos, Schedule, Topology};

/// Four servers of two GPUs, two servers to a leaf, under one spine. The switches' names say nothing.
fn cluster() -> Topology {
    let (mut parts, latency) = (Topology::builder(8), Picos::from_micros(1.0));
    let switches = ["a", "b", "c", "d", "e", "f", "g"].map(|name| parts.switch(name.to_owned()));
    for npu in 0..8 {
        parts.duplex(NodeId(npu as u32), switches[npu / 2], gb(300.0), latency);
        parts.duplex(NodeId(npu as u32), switches[4 + npu / 4], gb(25.0), latency);
    }
    (4..6).for_each(|leaf| parts.duplex(switches[leaf], switches[6], gb(50.0), latency));
    parts.build().unwrap()
}

#[test]
fn the_tiers_join_servers_then_leaves_then_everything() {
    let topology = cluster();
    let hierarchy = topology.hierarchy();
    let domains = hierarchy.tiers.iter().map(|tier| tier.domains[..8].iter().unique().count());
    assert_eq!(domains.filter(|&count| count < 8).collect_vec(), [4, 2, 1]);
    assert_eq!(hierarchy.islands()[..8].iter().dedup_with_count().map(|run| run.0).collect_vec(), [2; 4]);
    let (leaves, leaf) = (&hierarchy.planes[0], 8 + 4);
    assert_eq!(leaves.uplinks[leaves.of[leaf] as usize], 50e9);
    assert_ne!(leaves.of[leaf], leaves.of[leaf + 1]);
    assert_eq!(hierarchy.planes[1].of[leaf], hierarchy.planes[1].of[leaf + 1]);
}

#[test]
fn a_fast_link_in_one_direction_makes_no_domain() {
    let mut parts = Topology::builder(3);
    (0..3).for_each(|npu| parts.duplex(NodeId(npu), NodeId((npu + 1) % 3), gb(1.0), Picos(1)));
    parts.link(NodeId(0), NodeId(1), gb(100.0), Picos(1));
    let topology = parts.build().unwrap();
    let domains = topology.hierarchy().tiers.iter().map(|tier| tier.domains.iter().unique().count());
    assert_eq!(domains.dedup().collect_vec(), [3, 1]);
}

#[test]
fn a_search_that_keeps_to_some_npus_goes_round_the_others() {
    let mut parts = Topology::builder(5);
    (0..5).for_each(|npu| parts.duplex(NodeId(npu), NodeId((npu + 1) % 5), gb(1.0), Picos(1)));
    let ring = parts.build().unwrap();
    let mut router = Router::new(&ring);
    assert_eq!(router.route(NodeId(0), NodeId(2), Bytes(1)).map(|path| path.len()), Some(2));
    router.keep_to(&[0, 2, 3, 4].map(NodeId));
    assert_eq!(router.route(NodeId(0), NodeId(2), Bytes(1)).map(|path| path.len()), Some(3));
    router.keep_to(&[0, 2].map(NodeId));
    assert_eq!(router.route(NodeId(0), NodeId(2), Bytes(1)), None);
}

/// The time of a collective of 4 MB in four chunks, on a line of three NPUs with its root at one end.
fn on_a_line(kind: Kind, settings: Settings) -> Picos {
    let mut parts = Topology::builder(3);
    (0..2).for_each(|npu| parts.duplex(NodeId(npu), NodeId(npu + 1), gb(1.0), Picos::from_micros(100.0)));
    let topology = Arc::new(parts.build().unwrap());
    let job = Job::new(&Collective::new(kind, Bytes(4_000_000)), &topology).unwrap();
    let cut = if kind.has_root() { Layout::cut } else { Layout::cut_whole };
    let (layout, mut trees) = (cut(&job, &[1; 4]), Trees::new(&topology));
    let link = |from, to| *topology.outgoing(from).iter().find(|&&id| topology.link(id).to == to).unwrap();
    for chunk in layout.ids() {
        trees.begin(chunk, NodeId(0), f64::from(chunk.0) / 4.0);
        for (side, is_needed) in [(Side::Inward, kind.reduces()), (Side::Outward, kind.spreads())] {
            for (near, far) in [(NodeId(0), NodeId(1)), (NodeId(1), NodeId(2))].into_iter().filter(|_| is_needed) {
                let flow = trees.flow(side, &[if side == Side::Inward { link(far, near) } else { link(near, far) }]);
                trees.join(flow, near, far);
            }
        }
    }
    let goal = Goal { bound: Picos::from_micros(4000.0), enough: Picos::ZERO };
    let settings = Settings { span: goal.bound.0 as f64, ..settings };
    let transfers = scheduler::time((&topology, &layout), trees, &settings, goal, &|_| {}).transfers;
    let time = transfers.arrivals(&topology, &layout).into_iter().max().unwrap();
    let schedule =
        Schedule { topology: topology.clone(), layout: Arc::new(layout), body: Body::Listed(transfers), time };
    assert_eq!(tacos::verify_same_bits(&schedule), Ok(()));
    time
}

#[test]
fn the_scheduler_pipelines_chunks_and_overlaps_the_phases_of_an_all_reduce() {
    // A message takes 1,100 us. The last of four leaves after three others, and crosses two links or four.
    for extra_passes in [0, 3] {
        let time = |kind| on_a_line(kind, Settings { extra_passes, ..Settings::default() });
        let times = [Kind::Broadcast, Kind::Reduce, Kind::AllReduce].map(time);
        assert_eq!(times, [5500.0, 5500.0, 7700.0].map(Picos::from_micros));
    }
}

#[test]
fn slots_pass_the_streams_judges_and_the_general_ones_alike() {
    // On a one-way ring of four, each link carries 1 + 2 + 3 chunks of 1,100 us, and never idles.
    let mut parts = Topology::builder(4);
    (0..4).for_each(|npu| parts.link(NodeId(npu), NodeId((npu + 1) % 4), gb(1.0), Picos::from_micros(100.0)));
    let topology = Arc::new(parts.build().unwrap());
    let job = Job::new(&Collective::new(Kind::AllToAll, Bytes(4_000_000)), &topology).unwrap();
    let (layout, mut trees) = (Arc::new(Layout::cut(&job, &[1])), Trees::new(&topology));
    for chunk in layout.ids() {
        let (from, to) = (layout.sources(chunk)[0].0, layout.destinations(chunk)[0].0);
        let path = Vec::from_iter((0..(to + 4 - from) % 4).map(|hop| topology.outgoing(NodeId((from + hop) % 4))[0]));
        trees.add_path(&topology, chunk, -(path.len() as f64), &path);
    }
    let slots = Arc::new(Slots::new(&topology, Bytes(1_000_000), trees, 0.0));
    let (schedule, usage) = Timed::streamed((&topology, &layout), slots, false, &|_| {}).unwrap().verified().unwrap();
    assert_eq!(schedule.time(), Picos::from_micros(6600.0));
    let listed = Schedule { body: Body::Listed(schedule.transfers().into_owned()), ..schedule };
    assert_eq!((tacos::verify(&listed), tacos::Report::of(&listed).usage), (Ok(()), usage));
}

#[test]
fn a_merged_message_pays_one_latency() {
    let in_pairs = Settings { merged: Bytes(2_000_000), ..Settings::default() };
    assert_eq!(on_a_line(Kind::Broadcast, in_pairs), Picos::from_micros(3.0 * 2100.0));
}

proptest! {
    #![proptest_config(fabrics::seeded(200))]

    #[test]
    fn paths_are_as_short_as_those_of_bellman_and_ford(topology in fabrics::random(9, 3), is_backward: bool) {
        let length = |link: LinkId| topology.crossing(link, Bytes(1000)).flight();
        let mut expected = vec![Picos::LIMIT; topology.nodes()];
        expected[0] = Picos::ZERO;
        for &id in topology.working_links().iter().cycle().take(topology.nodes() * topology.links().len()) {
            let (from, to) = (topology.link(id).from.index(), topology.link(id).to.index());
            let (near, far) = if is_backward { (to, from) } else { (from, to) };
            expected[far] = expected[far].min(expected[near] + length(id));
        }
        let mut search = ShortestPaths::new(&topology, if is_backward { Direction::Backward } else { Direction::Forward });
        search.start(NodeId(0), Picos::ZERO, None).run(&[], |step| Some(step.so_far + length(step.link)));
        for (node, expected) in (0..).map(NodeId).zip(expected) {
            let path = search.path(node);
            prop_assert_eq!(search.length(node), Some(expected));
            prop_assert_eq!(path.iter().map(|&link| length(link)).sum::<Picos>(), expected);
            prop_assert!(path.windows(2).all(|pair| topology.link(pair[0]).to == topology.link(pair[1]).from));
        }
    }
}
