//! The communicator, through the library, with ranks on threads.

mod endings;
mod forms;
mod reductions;

use super::common::fabrics::{gb, random, seeded};
use proptest::prelude::*;
use serde_json::{Value, json};
use std::net::Ipv4Addr;
use std::time::Duration;
use tacos::runtime::trial::Trial;
use tacos::runtime::{Communicator, Element, ElementType, Merge, Plan, Rank, Reduction, RunError, UniqueId, local};
use tacos::{Bytes, Chunking, Collective, Effort, Kind, NodeId, Options, Picos, Topology};

const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(300);

fn new_id() -> UniqueId {
    UniqueId::new(Ipv4Addr::LOCALHOST.into(), LONG).unwrap()
}

fn line(npus: u32) -> Topology {
    let mut line = Topology::builder(npus);
    (1..npus).for_each(|npu| line.duplex(NodeId(npu - 1), NodeId(npu), gb(1.0), Picos::from_micros(1.0)));
    line.build().unwrap()
}

fn plan(topology: &Topology, collective: &Collective) -> Plan {
    let options = Options { effort: Effort::Quick, ..Options::default() };
    Plan::new(&tacos::synthesize(topology, collective, &options).unwrap().schedule).unwrap()
}

/// A plan from the text of a file. Each of `links` joins two nodes at 1 GB/s, and node `npus` is a switch.
fn written(
    npus: u32,
    links: &[(u32, u32)],
    collective: Value,
    transfers: Value,
    time_us: f64,
) -> Result<Plan, RunError> {
    let links: Vec<_> = links
        .iter()
        .map(|(from, to)| json!({"from": from, "to": to, "bytes_per_second": 1e9, "latency_us": 0}))
        .collect();
    let topology = json!({"npus": npus, "switches": ["s"], "link_model": "alpha-beta", "links": links});
    let file = json!({"format": "tacos-schedule", "version": 1, "topology": topology, "collective": collective, "transfers": transfers, "time_us": time_us});
    Plan::new(&tacos::formats::schedule::parse(&file.to_string()).unwrap())
}

fn transfer(chunks: &[u32], op: &str, link: u32, start_us: f64) -> Value {
    json!({"chunks": chunks, "op": op, "hops": [{"link": link, "start_us": start_us}]})
}

/// Every rank's output for these inputs.
fn outputs<T: Element + Default>(plan: &Plan, reduction: Reduction, inputs: &[&[T]]) -> Vec<Vec<T>> {
    let work = |communicator: &mut Communicator| {
        let mut output = vec![T::default(); plan.output_len::<T>(communicator.rank())?];
        communicator.run(plan, inputs[communicator.rank().index()], &mut output, reduction).map(|()| output)
    };
    local::on_threads(&new_id(), plan.ranks(), LONG, work).unwrap()
}

/// What each of these (rank, size) gets from joining and working.
fn errors(
    id: &UniqueId,
    ranks: &[(u32, usize)],
    timeout: Duration,
    work: impl Fn(Communicator) -> Result<(), RunError> + Sync,
) -> Vec<Option<String>> {
    std::thread::scope(|scope| {
        let start = |&(rank, size): &(u32, usize)| {
            let work = &work;
            scope.spawn(move || Communicator::join(id, Rank(rank), size, timeout).and_then(work))
        };
        let threads: Vec<_> = ranks.iter().map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap().err().map(|error| error.to_string())).collect()
    })
}

#[track_caller]
fn assert_all_say(errors: &[Option<String>], phrase: &str) {
    assert!(errors.iter().all(|error| error.as_ref().is_some_and(|error| error.contains(phrase))), "{errors:?}");
}

#[test]
fn each_collective_gives_its_known_answer() {
    let run = |kind, bytes, reduction, inputs: [&[i32]; 3]| {
        let mut collective = Collective::new(kind, Bytes(bytes));
        collective.root = u32::from(kind.has_root());
        outputs(&plan(&line(3), &collective), reduction, &inputs)
    };
    let (wide, narrow): ([&[i32]; 3], [&[i32]; 3]) =
        ([&[1, 2, 3], &[40, -50, 60], &[700, 800, -900]], [&[1], &[2], &[3]]);
    assert_eq!(run(Kind::AllGather, 12, Reduction::Sum, narrow), [[1, 2, 3]; 3]);
    assert_eq!(run(Kind::ReduceScatter, 12, Reduction::Sum, wide), [[741], [752], [-837]]);
    assert_eq!(run(Kind::AllReduce, 12, Reduction::Sum, wide), [[741, 752, -837]; 3]);
    assert_eq!(run(Kind::AllReduce, 12, Reduction::Min, wide), [[1, -50, -900]; 3]);
    assert_eq!(run(Kind::AllToAll, 12, Reduction::Sum, wide), [[1, 40, 700], [2, -50, 800], [3, 60, -900]]);
    assert_eq!(run(Kind::Broadcast, 12, Reduction::Sum, [&[], wide[1], &[]]), [[40, -50, 60]; 3]);
    assert_eq!(run(Kind::Reduce, 12, Reduction::Max, wide), [&[][..], &[700, 800, 60], &[]]);
    assert_eq!(run(Kind::Gather, 12, Reduction::Sum, narrow), [&[][..], &[1, 2, 3], &[]]);
    assert_eq!(run(Kind::Scatter, 12, Reduction::Sum, [&[], wide[1], &[]]), [[40], [-50], [60]]);
    // 13 bytes are shares of 5, which round up to two elements.
    assert_eq!(run(Kind::AllGather, 13, Reduction::Sum, [&[1, 2], &[3, 4], &[5, 6]]), [[1, 2, 3, 4, 5, 6]; 3]);
}

#[test]
fn ranks_follow_the_group_and_relays_come_last() {
    let mut collective = Collective::new(Kind::AllGather, Bytes(16));
    collective.groups = vec![vec![NodeId(2), NodeId(0)]];
    let plan = plan(&line(4), &collective);
    assert_eq!((0..3).map(|rank| plan.npu(Rank(rank)).0).collect::<Vec<_>>(), [2, 0, 1]);
    assert_eq!(outputs::<i64>(&plan, Reduction::Sum, &[&[7], &[8], &[]]), [&[7, 8][..], &[7, 8], &[]]);
}

#[test]
fn a_rank_in_two_groups_has_a_segment_for_each() {
    let mut collective = Collective::new(Kind::AllReduce, Bytes(8));
    collective.groups = vec![vec![NodeId(1), NodeId(0)], vec![NodeId(1), NodeId(2)]];
    let found = outputs::<f64>(&plan(&line(3), &collective), Reduction::Sum, &[&[1.0], &[10.0, 20.0], &[300.0]]);
    assert_eq!(found, [&[11.0][..], &[11.0, 320.0], &[320.0]]);
}

#[test]
fn two_ranks_may_swap_a_chunk_of_64_mib_at_once() {
    let bytes = 64 << 20;
    let all_reduce = json!({"kind": "all-reduce", "size_bytes": bytes, "chunks": [{"bytes": bytes, "sources": "all", "destinations": "all"}]});
    let swap = json!([transfer(&[0], "reduce", 0, 0.0), transfer(&[0], "reduce", 1, 0.0)]);
    let plan = written(2, &[(0, 1), (1, 0)], all_reduce, swap, 67108.864).unwrap();
    let (first, second): (Vec<i64>, Vec<i64>) = (0..bytes / 8).map(|index| (index, 2 * index)).unzip();
    for output in outputs(&plan, Reduction::Sum, &[&first, &second]) {
        assert!(output.into_iter().eq((0..bytes / 8).map(|index| 3 * index)));
    }
}

#[test]
fn floats_are_summed_in_the_order_of_the_schedule() {
    let sum_with_first = |first: u32| {
        let reduce = json!({"kind": "reduce", "size_bytes": 1000, "chunks": [{"bytes": 1000, "sources": "all", "destinations": [0]}]});
        let transfers = json!([transfer(&[0], "reduce", first, 0.0), transfer(&[0], "reduce", 1 - first, 1.0)]);
        let plan = written(3, &[(1, 0), (2, 0)], reduce, transfers, 2.0).unwrap();
        outputs::<f32>(&plan, Reduction::Sum, &[&[1e20; 250], &[-1e20; 250], &[1.0; 250]]).remove(0)
    };
    assert_eq!([sum_with_first(0), sum_with_first(1)], [[1.0; 250], [0.0; 250]]);
}

#[test]
fn odd_but_valid_schedules_run() {
    // NPU 0 sends to itself through the switch, delivers a chunk twice, and has a chunk that the broadcast does not need.
    let chunks = json!([{"bytes": 1000, "sources": [0], "destinations": "all"}, {"bytes": 1000, "sources": [1], "destinations": [0]}]);
    let looped = json!({"chunks": [0], "op": "copy", "hops": [{"link": 2, "start_us": 0}, {"link": 3, "start_us": 0}]});
    let transfers = json!([
        looped,
        transfer(&[0], "reduce", 0, 1.0),
        transfer(&[0], "copy", 0, 2.0),
        transfer(&[1], "copy", 1, 0.0)
    ]);
    let broadcast = json!({"kind": "broadcast", "size_bytes": 8, "chunks": chunks});
    let plan = written(2, &[(0, 1), (1, 0), (0, 2), (2, 0)], broadcast, transfers, 3.0).unwrap();
    assert_eq!(outputs::<i32>(&plan, Reduction::Sum, &[&[5, 6], &[]]), [[5, 6]; 2]);
}

#[test]
fn custom_chunks_go_by_their_offsets_or_else_in_order() {
    let custom = |offsets: [(u32, u32); 2]| {
        let chunk = |(from, to)| json!({"bytes": 8, "sources": [0], "destinations": [1], "source_offset_bytes": from, "destination_offset_bytes": to});
        let collective = json!({"kind": "custom", "chunks": offsets.map(chunk)});
        written(2, &[(0, 1)], collective, json!([transfer(&[0, 1], "copy", 0, 0.0)]), 0.016)
    };
    let received = |offsets| outputs::<i32>(&custom(offsets).unwrap(), Reduction::Sum, &[&[1, 2, 3, 4], &[]]).remove(1);
    assert_eq!(received([(0, 12), (8, 0)]), [3, 4, 0, 1, 2]);
    assert_eq!(received([(0, 0), (0, 0)]), [1, 2, 3, 4]);
    assert!(custom([(0, 0), (8, 4)]).unwrap_err().to_string().contains("chunks 0 and 1 overlap"));
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn any_schedule_on_any_fabric_gives_the_direct_result(
        topology in random(7, 2),
        kind in prop::sample::select(&Kind::ALL[..8]),
        bytes in prop_oneof![1u64..200, 100_000u64..700_000],
        chunks in 0u32..4,
        element in prop::sample::select(ElementType::ALL),
        reduction in prop::sample::select(Reduction::ALL),
        groups in prop::collection::vec(prop::sample::subsequence((0..7).collect::<Vec<u32>>(), 1..=7).prop_shuffle(), 0..3),
    ) {
        let reduction = Merge::new(element, reduction).map_or(Reduction::Sum, |_| reduction);
        let mut collective = Collective::new(kind, Bytes(bytes));
        collective.chunks = chunks.try_into().map_or(Chunking::Auto, Chunking::Fixed);
        let existing = |npus: Vec<u32>| npus.into_iter().filter(|&npu| npu < topology.npus()).map(NodeId).collect();
        collective.groups = groups.into_iter().map(existing).filter(|npus: &Vec<_>| !npus.is_empty()).collect();
        let (plan, trial) = (plan(&topology, &collective), Trial { element, reduction, iterations: 2 });
        let outcomes = local::on_threads(&new_id(), plan.ranks(), LONG, |each| trial.run(each, &plan, None, &|_| {})).unwrap();
        prop_assert_eq!(&outcomes[0].mismatches, &[]);
    }
}

#[test]
fn a_trial_notices_one_wrong_element() {
    for (kind, said) in [(Kind::AllReduce, "element 3000 is"), (Kind::AllGather, "bytes 8192 to 16384 of MPI's output")]
    {
        let plan = plan(&line(1 + u32::from(kind == Kind::AllReduce)), &Collective::new(kind, Bytes(32_000)));
        let (trial, second_id) =
            (Trial { element: ElementType::F32, reduction: Reduction::Sum, iterations: 1 }, new_id());
        let outcomes = local::on_threads(&new_id(), plan.ranks(), LONG, |communicator| {
            let mut second = Communicator::join(&second_id, communicator.rank(), plan.ranks(), LONG)?;
            let mut nearly_right = |input: &[u8], output: &mut [u8]| {
                let output: &mut [f32] = bytemuck::cast_slice_mut(output);
                second.run(&plan, bytemuck::cast_slice(input), output, Reduction::Sum).unwrap();
                output[3000] += 1e-5;
            };
            trial.run(communicator, &plan, Some(&mut nearly_right), &|_| {})
        });
        let mismatches = outcomes.unwrap().remove(0).mismatches;
        assert!(mismatches.len() == plan.ranks() && mismatches[0].1.contains(said), "{mismatches:?}");
    }
}

#[test]
fn an_id_is_printable_and_damage_shows() {
    let id = new_id();
    let text = id.to_string();
    assert_eq!(format!(" {text}\r\n").parse(), Ok(id.clone()));
    assert!(!format!("{id:?}").contains("secret") && id != new_id());
    for at in 0..text.len() {
        let other = if &text[at..=at] == "0" { "1" } else { "0" };
        assert!(format!("{}{other}{}", &text[..at], &text[at + 1..]).parse::<UniqueId>().is_err());
        assert!(text[..at].parse::<UniqueId>().is_err());
    }
    assert!(UniqueId::new(Ipv4Addr::UNSPECIFIED.into(), LONG).is_err());
}

#[test]
fn an_id_works_once() {
    let id = new_id();
    assert_eq!(errors(&id, &[(0, 2), (1, 2)], LONG, Communicator::finish), [None, None]);
    assert_all_say(&errors(&id, &[(0, 2), (1, 2)], LONG, Communicator::finish), "the id is stale");
}

#[test]
fn a_failed_start_tells_every_rank_the_culprit() {
    let start = |ranks: &[(u32, usize)], timeout| errors(&new_id(), ranks, timeout, Communicator::finish);
    assert_all_say(&start(&[(0, 4), (2, 4)], Duration::from_secs(1)), "rank 1 and rank 3 did not join");
    assert_all_say(&start(&[(0, 3), (1, 3), (1, 3)], LONG), "duplicate rank 1");
    assert_all_say(&start(&[(0, 2), (1, 3)], LONG), "ranks, where rank");
    assert_all_say(&start(&[(2, 2)], LONG), "there is no rank 2");
}

#[test]
fn a_rank_that_differs_hangs_or_leaves_is_named() {
    let plan = plan(&line(3), &Collective::new(Kind::AllReduce, Bytes(4)));
    let run = |communicator: &mut Communicator, reduction| communicator.run(&plan, &[1], &mut [0], reduction);
    let with_odd_rank = |odd: u32, timeout, instead: &(dyn Fn(&mut Communicator) -> Result<(), RunError> + Sync)| {
        errors(&new_id(), &[(0, 3), (1, 3), (2, 3)], timeout, |mut communicator| {
            run(&mut communicator, Reduction::Sum)?;
            run(&mut communicator, Reduction::Min)?;
            if communicator.rank() == Rank(odd) {
                return instead(&mut communicator);
            }
            run(&mut communicator, Reduction::Sum).and_then(|()| run(&mut communicator, Reduction::Max))
        })
    };
    let different = with_odd_rank(0, LONG, &|odd| {
        run(odd, Reduction::Sum).and_then(|()| odd.run(&plan, &[1.0f32], &mut [0.0], Reduction::Max))
    });
    assert_all_say(&different, "rank 0 brought a different job");
    let swapped = with_odd_rank(2, LONG, &|odd| run(odd, Reduction::Min).and_then(|()| odd.barrier()));
    assert_all_say(&swapped, "is in a different call");
    assert_all_say(&with_odd_rank(2, LONG, &|_| Ok(()))[..2], "rank 2 (pid");
    let short_buffer = with_odd_rank(1, LONG, &|odd| odd.run::<i32>(&plan, &[], &mut [0], Reduction::Sum));
    assert_eq!(short_buffer[1].as_deref(), Some("the input of rank 1 has 0 elements; give it 1"));
    let asleep = with_odd_rank(2, 3 * SHORT, &|odd| {
        std::thread::sleep(10 * SHORT);
        odd.barrier()
    });
    assert_all_say(&asleep, "rank 2 did not answer");
}
