//! One plan at any size, and with its buffers anywhere.

use super::{LONG, line, new_id, outputs, plan, transfer, written};
use crate::internal::common::fabrics::{gb, random, seeded};
use proptest::prelude::*;
use serde_json::json;
use std::ptr;
use tacos::runtime::trial::Trial;
use tacos::runtime::{Communicator, ElementType, Merge, Plan, Rank, Reduction, RunError, local};
use tacos::{Algorithm, Bytes, Chunking, Collective, Effort, Kind, NodeId, Options, Picos, Topology};

fn full(npus: u32) -> Topology {
    let mut full = Topology::builder(npus);
    for (a, b) in (0..npus).flat_map(|a| (0..a).map(move |b| (a, b))) {
        full.duplex(NodeId(a), NodeId(b), gb(1.0), Picos::from_micros(1.0));
    }
    full.build().unwrap()
}

fn in_place(plan: &Plan, buffers: &[Vec<i32>]) -> Vec<Vec<i32>> {
    let work = |communicator: &mut Communicator| {
        let mut buffer = buffers[communicator.rank().index()].clone();
        communicator.run_in_place(plan, &mut buffer, Reduction::Sum).map(|()| buffer)
    };
    local::on_threads(&new_id(), plan.ranks(), LONG, work).unwrap()
}

#[test]
fn in_place_a_share_lies_in_the_whole_and_the_rest_stays() {
    let run = |kind: Kind| {
        let mut collective = Collective::new(kind, Bytes(1 << 20));
        collective.root = u32::from(kind.has_root());
        let plan = plan(&line(3), &collective).with_size(Bytes(12)).unwrap();
        in_place(&plan, &[vec![1, 2, 3], vec![10, 20, 30], vec![100, 200, 300]])
    };
    assert_eq!(run(Kind::AllReduce), [[111, 222, 333]; 3]);
    assert_eq!(run(Kind::AllGather), [[1, 20, 300]; 3]);
    assert_eq!(run(Kind::ReduceScatter), [[111, 2, 3], [10, 222, 30], [100, 200, 333]]);
    assert_eq!(run(Kind::AllToAll), [[1, 10, 100], [2, 20, 200], [3, 30, 300]]);
    assert_eq!(run(Kind::Broadcast), [[10, 20, 30]; 3]);
    assert_eq!(run(Kind::Reduce), [[1, 2, 3], [111, 222, 333], [100, 200, 300]]);
}

#[test]
fn a_plan_runs_on_no_element_and_on_one() {
    let plan = plan(&line(3), &Collective::new(Kind::AllReduce, Bytes(1 << 30)));
    let at = |bytes| plan.with_size(Bytes(bytes)).unwrap();
    assert_eq!(outputs::<u8>(&at(0), Reduction::Sum, &[&[], &[], &[]]), [[0u8; 0]; 3]);
    assert_eq!(outputs::<u8>(&at(1), Reduction::Sum, &[&[1], &[2], &[4]]), [[7]; 3]);
    assert_eq!(at(1).with_size(Bytes(1 << 30)).unwrap().input_len::<u8>(Rank(0)), Ok(1 << 30));
    assert!(plan.with_size(Bytes(u64::MAX)).is_err());
}

#[test]
fn ranks_with_different_sizes_are_named() {
    let plan = plan(&line(3), &Collective::new(Kind::AllReduce, Bytes(64)));
    let work = |communicator: &mut Communicator| {
        let mut buffer = vec![0u8; if communicator.rank() == Rank(1) { 5 } else { 4 }];
        communicator.run_in_place(&plan.with_size(Bytes(buffer.len() as u64))?, &mut buffer, Reduction::Sum)
    };
    let error = local::on_threads(&new_id(), 3, LONG, work).unwrap_err().to_string();
    assert!(error.starts_with("rank 1 brought a different job") && error.contains("at 5 bytes"), "{error}");
}

#[test]
fn a_rank_tells_the_size_from_its_own_buffers() {
    let fitted = |kind, rank, lengths| {
        let (plan, used) = plan(&line(3), &Collective::new(kind, Bytes(999))).fitted(Rank(rank), lengths).unwrap();
        assert_eq!([plan.input_len::<u8>(Rank(rank)), plan.output_len::<u8>(Rank(rank))], used.map(Ok));
        used
    };
    assert_eq!(fitted(Kind::ReduceScatter, 1, [21, 7]), [21, 7]);
    assert_eq!(fitted(Kind::Broadcast, 1, [5, 5]), [0, 5]);
    assert_eq!(fitted(Kind::Gather, 2, [5, 15]), [5, 0]);
    let mut relayed = Collective::new(Kind::AllGather, Bytes(16));
    relayed.groups = vec![vec![NodeId(2), NodeId(0)]];
    assert!(plan(&line(3), &relayed).fitted(Rank(0), [8, 16]).unwrap_err().to_string().contains("relays"));
}

/// Runs out of place, and then with the output at each of several distances from the input. All must give the same bits.
fn same_wherever(communicator: &mut Communicator, plan: &Plan, merge: Merge) -> Result<(), RunError> {
    let (rank, width) = (communicator.rank(), merge.element.bytes());
    let lengths = [plan.input_len::<u8>(rank)?, plan.output_len::<u8>(rank)?];
    let noise = |index: usize| ((index + (rank.index() << 24)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    let (input, far) = (Vec::from_iter((0..lengths[0]).map(noise)), lengths[0] + lengths[1]);
    let own = rank.index() * lengths[0].min(lengths[1]);
    let in_place = if lengths[0] == lengths[1] {
        [0, 0]
    } else if lengths[0] < lengths[1] {
        [own, 0]
    } else {
        [0, own]
    };
    let mut expected = None;
    for [from, to] in [[0, far], in_place, [0, 0], [width, 0], [0, width], [1, 3]] {
        let mut words = vec![0u64; (2 * far + own) / 8 + 2];
        let memory = bytemuck::cast_slice_mut::<_, u8>(&mut words);
        memory[from..][..lengths[0]].copy_from_slice(&input);
        let (mut untouched, start) = (memory.to_vec(), memory.as_mut_ptr());
        let part = |offset, bytes| ptr::slice_from_raw_parts_mut(start.wrapping_add(offset), bytes);
        // SAFETY: both lie in `memory`.
        unsafe { communicator.run_agreed(plan, part(from, lengths[0]), part(to, lengths[1]), merge)? };
        let expected = expected.get_or_insert_with(|| memory[to..][..lengths[1]].to_vec());
        untouched[to..][..lengths[1]].copy_from_slice(expected);
        assert!(*memory == untouched, "rank {rank}, from {from} to {to}");
    }
    Ok(())
}

/// `elements` are those of one share.
fn check(plan: &Plan, members: usize, kind: Kind, elements: usize, merge: Merge) {
    let size = elements * merge.element.bytes() * if kind.is_sharded() { members } else { 1 };
    let plan = plan.with_size(Bytes(size as u64)).unwrap();
    let trial = Trial { element: merge.element, reduction: merge.reduction, iterations: 1 };
    let work = |communicator: &mut Communicator| {
        same_wherever(communicator, &plan, merge)?;
        trial.run(communicator, &plan, None, &|_| {})
    };
    assert_eq!(local::on_threads(&new_id(), plan.ranks(), LONG, work).unwrap()[0].mismatches, []);
}

#[test]
fn every_textbook_algorithm_runs_in_place() {
    let mut tried = 0;
    for (&algorithm, kind) in
        itertools::iproduct!(Algorithm::ALL, [Kind::AllReduce, Kind::ReduceScatter, Kind::AllGather])
    {
        let options = Options { algorithm: Some(algorithm), effort: Effort::Quick, ..Options::default() };
        let Ok(solution) = tacos::synthesize(&full(4), &Collective::new(kind, Bytes(4096)), &options) else { continue };
        let merge = Merge::new(ElementType::F64, Reduction::Avg).unwrap();
        check(&Plan::new(&solution.schedule).unwrap(), 4, kind, 1001, merge);
        tried += 1;
    }
    assert!(tried >= 9, "{tried}");
}

#[test]
fn chunks_longer_than_a_socket_holds_are_merged_in_place() {
    for ranks in [3, 4] {
        let mut collective = Collective::new(Kind::AllReduce, Bytes(1 << 20));
        collective.chunks = Chunking::Fixed(1.try_into().unwrap());
        let (plan, length) = (plan(&full(ranks), &collective), 3_000_001);
        let buffers =
            Vec::from_iter((1..=ranks as i32).map(|factor| Vec::from_iter((0..length).map(|index| factor * index))));
        let factors = (ranks * (ranks + 1) / 2) as i32;
        for buffer in in_place(&plan.with_size(Bytes(4 * length as u64)).unwrap(), &buffers) {
            assert!(buffer.into_iter().eq((0..length).map(|index| factors * index)));
        }
    }
}

/// Partners swap whole values, so each merge overwrites bytes that are also sent.
#[test]
fn swaps_that_outlast_a_socket_are_merged_in_place() {
    let pairs = [(0, 1), (1, 0), (2, 3), (3, 2), (0, 2), (2, 0), (1, 3), (3, 1)];
    let chunks = json!([{"bytes": 1000, "sources": "all", "destinations": "all"}]);
    let swaps = (0..8).map(|link| transfer(&[0], "reduce", link, f64::from(link / 4))).collect();
    let plan = written(4, &pairs, json!({"kind": "all-reduce", "size_bytes": 1000, "chunks": chunks}), swaps, 2.0);
    let length = 4_000_001;
    let buffers = [1, 2, 4, 8].map(|factor| Vec::from_iter((0..length).map(|index| factor * index)));
    for buffer in in_place(&plan.unwrap().with_size(Bytes(4 * length as u64)).unwrap(), &buffers) {
        assert!(buffer.into_iter().eq((0..length).map(|index| 15 * index)));
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn any_plan_is_right_at_any_size_wherever_its_buffers_lie(
        topology in random(6, 1),
        kind in prop::sample::select([&Kind::ALL[..8], &[Kind::AllReduce; 4]].concat()),
        planned in prop_oneof![1u64..200, 100_000u64..700_000],
        elements in prop_oneof![0usize..4, 4usize..300, 5000usize..20_000],
        element in prop::sample::select(ElementType::ALL),
        reduction in prop::sample::select(Reduction::ALL),
    ) {
        let merge = Merge::new(element, reduction).or_else(|_| Merge::new(element, Reduction::Sum)).unwrap();
        check(&plan(&topology, &Collective::new(kind, Bytes(planned))), topology.npus() as usize, kind, elements, merge);
    }
}
