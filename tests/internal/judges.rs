//! The verifier and the simulator, on schedules small enough to work out on paper.
//!
//! Every link carries 1 GB/s with 0.5 us of latency and every chunk has 1,000 bytes, so a hop takes 1.5 us.

use super::common::fabrics::gb;
use std::sync::Arc;
use tacos::judge::sim::simulate_on;
use tacos::model::collective::{ChunkId, Job, Layout};
use tacos::model::schedule::Op::{Copy, Reduce};
use tacos::model::schedule::{Body, Hop, Op, Transfers};
use tacos::verify;
use tacos::{
    Bytes, Collective, Kind, LinkId, LinkModel, NodeId, Picos, Schedule, SimError, Topology, Violation, simulate,
};

const SWITCH: u32 = 3;

/// Three NPUs and a switch, all joined to each other.
fn fabric(model: LinkModel) -> Topology {
    let mut parts = Topology::builder(3);
    parts.link_model = model;
    parts.switch("sw");
    for (a, b) in [(0, 1), (0, 2), (1, 2), (0, SWITCH), (1, SWITCH), (2, SWITCH)] {
        parts.duplex(NodeId(a), NodeId(b), gb(1.0), Picos::from_micros(0.5));
    }
    parts.build().unwrap()
}

/// The operation, the chunks, the nodes on the route, and each hop's start in microseconds.
type Row<'a> = (Op, &'a [u32], &'a [u32], &'a [f64]);

fn schedule_on(topology: Topology, kind: Kind, pieces: usize, rows: &[Row]) -> Schedule {
    let job = Job::new(&Collective::new(kind, Bytes(1000 * pieces as u64)), &topology).unwrap();
    let layout = Layout::cut(&job, &vec![1; pieces]);
    let mut transfers = Transfers::default();
    for (op, chunks, route, starts) in rows {
        let link = |ends: &[u32]| topology.links().iter().position(|link| [link.from.0, link.to.0] == ends).unwrap();
        let hop = |(ends, &start)| Hop { link: LinkId(link(ends) as u32), start: Picos::from_micros(start) };
        let chunks: Vec<_> = chunks.iter().map(|&chunk| ChunkId(chunk)).collect();
        transfers.push(*op, &chunks, &route.windows(2).zip(*starts).map(hop).collect::<Vec<_>>());
    }
    let time = transfers.arrivals(&topology, &layout).into_iter().max().unwrap();
    Schedule { topology: Arc::new(topology), layout: Arc::new(layout), body: Body::Listed(transfers), time }
}

fn schedule(kind: Kind, pieces: usize, rows: &[Row]) -> Schedule {
    schedule_on(fabric(LinkModel::AlphaBeta), kind, pieces, rows)
}

fn broadcast(rows: &[Row]) -> Result<(), Violation> {
    verify(&schedule(Kind::Broadcast, 1, rows))
}

fn reduce(rows: &[Row]) -> Result<(), Violation> {
    verify(&schedule(Kind::Reduce, 1, rows))
}

const TO_1: Row = (Copy, &[0], &[0, 1], &[0.0]);

#[test]
fn accepts_a_relay_at_the_instant_of_arrival_listed_in_any_order() {
    assert_eq!(broadcast(&[(Copy, &[0], &[1, 2], &[1.5]), TO_1]), Ok(()));
}

#[test]
fn a_chunk_for_one_rank_must_be_at_each_sender_in_time() {
    // In a scatter from NPU 0, chunk 0 is for NPU 1 and chunk 1 for NPU 2. A third of 1,000 bytes takes 0.836 us.
    let scatter = |rows: &[Row]| verify(&schedule(Kind::Scatter, 1, rows));
    let (far, on): (Row, _) = ((Copy, &[1], &[0, 1], &[0.0]), |start| -> Row { (Copy, &[1], &[1, 2], start) });
    let near: Row = (Copy, &[0], &[0, 1], &[0.836]);
    assert_eq!(scatter(&[far, near, on(&[0.836])]), Ok(()));
    assert!(matches!(scatter(&[far, near, on(&[0.835])]), Err(Violation::NotHeld { .. })));
    assert!(matches!(scatter(&[far, near]), Err(Violation::Missing { .. })));
    assert!(matches!(scatter(&[far, (Copy, &[0], &[0, 1], &[0.8]), on(&[0.836])]), Err(Violation::Overlap { .. })));
    // A sender keeps what it has sent.
    assert_eq!(scatter(&[far, near, (Copy, &[1], &[0, 2], &[0.9])]), Ok(()));
}

#[test]
fn rejects_a_dropped_transfer() {
    assert_eq!(broadcast(&[TO_1]), Err(Violation::Missing { npu: NodeId(2), chunk: ChunkId(0) }));
    let partial = reduce(&[(Reduce, &[0], &[1, 0], &[0.0])]);
    assert_eq!(partial, Err(Violation::Incomplete { npu: NodeId(0), chunk: ChunkId(0), origin: NodeId(2) }));
}

#[test]
fn rejects_a_send_one_picosecond_early() {
    let early = broadcast(&[TO_1, (Copy, &[0], &[1, 2], &[1.499_999])]);
    assert!(matches!(early, Err(Violation::NotHeld { transfer: 1, npu: NodeId(1), .. })), "{early:?}");
    let early = reduce(&[(Reduce, &[0], &[2, 1], &[0.0]), (Reduce, &[0], &[1, 0], &[1.499_999])]);
    assert!(matches!(early, Err(Violation::Incomplete { origin: NodeId(2), .. })), "{early:?}");
}

#[test]
fn rejects_two_messages_on_a_link_by_its_model() {
    let second_at = |model, start| {
        let rows: [Row; 3] = [TO_1, (Copy, &[1], &[0, 1], &[start]), (Copy, &[0, 1], &[0, 2], &[0.0])];
        verify(&schedule_on(fabric(model), Kind::Broadcast, 2, &rows))
    };
    for (model, free_at) in [(LinkModel::AlphaBeta, 1.5), (LinkModel::Pipelined, 1.0)] {
        assert_eq!(second_at(model, free_at), Ok(()));
        assert!(matches!(second_at(model, free_at - 1e-6), Err(Violation::Overlap { first: 0, second: 1, .. })));
    }
}

#[test]
fn rejects_two_messages_on_a_link_past_a_switch() {
    let second_at =
        |start| reduce(&[(Reduce, &[0], &[1, SWITCH, 0], &[0.0, 2.0]), (Reduce, &[0], &[2, SWITCH, 0], &[0.0, start])]);
    assert_eq!(second_at(0.5), Ok(()));
    assert!(matches!(second_at(0.6), Err(Violation::Overlap { first: 1, second: 0, .. })));
}

#[test]
fn rejects_a_part_counted_twice() {
    let by_two_ways =
        reduce(&[(Reduce, &[0], &[2, 1], &[0.0]), (Reduce, &[0], &[2, 0], &[0.0]), (Reduce, &[0], &[1, 0], &[1.5])]);
    assert!(matches!(by_two_ways, Err(Violation::CountedTwice { transfer: 2, origin: NodeId(2), .. })));
    let own_copy = broadcast(&[TO_1, (Reduce, &[0], &[1, 0], &[1.5])]);
    assert!(matches!(own_copy, Err(Violation::CountedTwice { origin: NodeId(0), .. })));
}

#[test]
fn rejects_a_copy_that_wipes_out_a_part() {
    let wiped = reduce(&[(Copy, &[0], &[2, 1], &[0.0]), (Reduce, &[0], &[1, 0], &[1.5])]);
    assert!(matches!(wiped, Err(Violation::Incomplete { origin: NodeId(1), .. })));
}

#[test]
fn rejects_arrivals_whose_order_matters() {
    for op in [Copy, Reduce] {
        let race = reduce(&[(Copy, &[0], &[1, 0], &[0.0]), (op, &[0], &[2, 0], &[0.0])]);
        assert!(matches!(race, Err(Violation::Race { first: 0, second: 1, .. })), "{race:?}");
    }
}

#[test]
fn rejects_bad_routes() {
    let through = broadcast(&[TO_1, (Copy, &[0], &[0, 1, 2], &[1.5, 3.0])]);
    assert_eq!(through, Err(Violation::ThroughNpu { transfer: 1, npu: NodeId(1) }));
    assert!(matches!(broadcast(&[(Copy, &[0], &[0, SWITCH], &[0.0])]), Err(Violation::SwitchAtEnd { .. })));
    let hasty = broadcast(&[TO_1, (Copy, &[0], &[0, SWITCH, 2], &[0.0, 0.4])]);
    assert!(matches!(hasty, Err(Violation::EarlyHop { transfer: 1, hop: 1, earliest: Picos(500_000), .. })));
}

#[test]
fn rejects_false_claims() {
    let good = schedule(Kind::Broadcast, 1, &[TO_1, (Copy, &[0], &[0, 2], &[0.0])]);
    assert!(matches!(verify(&Schedule { time: Picos(1), ..good.clone() }), Err(Violation::WrongTime { .. })));
    let mut layout = (*good.layout).clone();
    layout.job.size = Bytes(1001);
    assert!(matches!(verify(&Schedule { layout: Arc::new(layout), ..good }), Err(Violation::TooFewBytes { .. })));
    assert!(matches!(broadcast(&[(Copy, &[0, 0], &[0, 1], &[0.0])]), Err(Violation::RepeatedChunk { .. })));
}

fn with_speed(topology: &Topology, ends: [u32; 2], speed: f64) -> Arc<Topology> {
    let mut parts = topology.to_builder();
    parts.links.iter_mut().filter(|link| [link.from.0, link.to.0] == ends).for_each(|link| link.bandwidth = gb(speed));
    Arc::new(parts.build().unwrap())
}

#[test]
fn the_simulator_closes_gaps_and_cuts_through_switches() {
    let slack =
        schedule(Kind::Broadcast, 1, &[(Copy, &[0], &[0, 1], &[3.0]), (Copy, &[0], &[1, SWITCH, 2], &[9.0, 20.0])]);
    assert_eq!(simulate(&slack).unwrap().time(), Picos::from_micros(1.5 + 2.0));
    // The fast second hop must not run ahead of the last byte of the slow first one.
    let replayed = simulate_on(slack.clone(), with_speed(slack.topology(), [1, SWITCH], 0.25)).unwrap();
    assert_eq!(replayed.time(), Picos::from_micros(1.5 + 5.0));
    assert_eq!(verify(&replayed), Ok(()));
}

#[test]
fn the_simulator_keeps_an_exchange_from_overwriting_what_is_unsent() {
    // NPU 1 swaps its sum with NPU 0, but only after a slow message from NPU 2.
    let rows: [Row; 3] =
        [(Reduce, &[0], &[2, 1], &[0.0]), (Reduce, &[0], &[0, 1], &[1.0]), (Reduce, &[0], &[1, 0], &[1.5])];
    let written = schedule(Kind::Reduce, 1, &rows);
    assert_eq!(verify(&written), Ok(()));
    let replayed = simulate_on(written.clone(), with_speed(written.topology(), [2, 1], 0.1)).unwrap();
    assert_eq!(verify(&replayed), Ok(()));
    assert_eq!(replayed.time(), Picos::from_micros(10.5 + 1.5));
}

#[test]
fn the_simulator_names_a_missing_link() {
    let written = schedule(Kind::Broadcast, 1, &[TO_1, (Copy, &[0], &[1, SWITCH, 2], &[1.5, 2.0])]);
    let mut parts = written.topology().to_builder();
    parts.links.retain(|link| link.from.0 != SWITCH);
    let error = simulate_on(written.clone(), Arc::new(parts.build().unwrap())).unwrap_err();
    assert_eq!(error, SimError::MissingLinks(vec!["sw->2".into()]));
}

#[test]
fn scratch_counts_only_what_is_passed_on() {
    let chain = schedule(Kind::Reduce, 1, &[(Reduce, &[0], &[2, 1], &[0.0]), (Reduce, &[0], &[1, 0], &[1.5])]);
    assert_eq!(tacos::Report::of(&chain).usage.peak_scratch, Bytes(1000));
    let star = schedule(Kind::Reduce, 1, &[(Reduce, &[0], &[2, 0], &[0.0]), (Reduce, &[0], &[1, 0], &[0.0])]);
    assert_eq!(tacos::Report::of(&star).usage.peak_scratch, Bytes(0));
}

/// An all-reduce of one chunk.
fn all_reduce(rows: &[Row]) -> Schedule {
    let plain = schedule(Kind::Reduce, 1, rows);
    let job = Job::new(&Collective::new(Kind::AllReduce, Bytes(1000)), &plain.topology).unwrap();
    Schedule { layout: Arc::new(Layout::cut_whole(&job, &[1])), ..plain }
}

/// NPUs 0 and 1 swap their parts, each adds that of NPU 2 from these times on, and NPU 2 gets a copy.
fn swap_and_add(to_0: f64, to_1: f64) -> Schedule {
    all_reduce(&[
        (Reduce, &[0], &[0, 1], &[1.0]),
        (Reduce, &[0], &[1, 0], &[1.0]),
        (Reduce, &[0], &[2, 0], &[to_0]),
        (Reduce, &[0], &[2, 1], &[to_1]),
        (Copy, &[0], &[0, 2], &[4.0]),
    ])
}

#[test]
fn ranks_have_the_same_bits_just_if_their_trees_of_sums_are_equal() {
    let differ = Violation::OrdersDiffer { chunk: ChunkId(0), first: NodeId(0), second: NodeId(1) };
    // (0 + 1) + 2 and (1 + 0) + 2; the same with sums of one instant as listed; (0 + 1) + 2 and (1 + 2) + 0.
    for (starts, verdict) in [([2.0, 2.0], Ok(())), ([1.0, 1.0], Ok(())), ([2.0, 0.5], Err(differ))] {
        let schedule = swap_and_add(starts[0], starts[1]);
        assert_eq!((verify(&schedule), tacos::verify_same_bits(&schedule)), (Ok(()), verdict), "{starts:?}");
    }
}

#[test]
fn replays_rounds_and_xml_keep_the_order_of_sums() {
    use tacos::{formats::msccl, judge};
    let rounds = |schedule: &Schedule| tacos::synth::rounds::Rounds::of(schedule, Picos::ZERO).unwrap().same_bits;
    for (schedule, same_bits) in [(swap_and_add(2.0, 2.0), true), (swap_and_add(2.0, 0.5), false)] {
        // On this fabric the part of NPU 2 would be the first to reach NPU 1, but not NPU 0.
        let slowed = schedule.topology.with_faults(&[tacos::Fault::Slow("0>1=0.1"), tacos::Fault::Slow("2>0=0.5")]);
        let replayed = simulate_on(schedule.clone(), Arc::new(slowed.unwrap())).unwrap();
        assert_eq!((tacos::verify_same_bits(&replayed).is_ok(), rounds(&schedule)), (same_bits, same_bits));
        let xml = msccl::export(&schedule, msccl::Dialect::Msccl, &Default::default()).unwrap().xml;
        assert_eq!(judge::msccl::check(&xml, None).unwrap().same_bits, same_bits);
    }
}

#[test]
fn a_schedule_is_moved_only_onto_equal_links_of_its_own() {
    let written = schedule(Kind::Broadcast, 1, &[TO_1, (Copy, &[0], &[0, 2], &[0.0])]);
    let moved = |fault, twins: [u32; 2]| {
        let twins = [(LinkId(0), LinkId(twins[0])), (LinkId(2), LinkId(twins[1]))];
        tacos::judge::verify::verify_moved(&written, &written.topology.with_faults(&[fault]).unwrap(), &twins).is_ok()
    };
    assert!(moved(tacos::Fault::Link("1>0"), [0, 1]));
    assert!(!moved(tacos::Fault::Link("1>0"), [0, 2]) && !moved(tacos::Fault::Slow("0-2=0.5"), [0, 2]));
}
