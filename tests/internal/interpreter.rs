//! The interpreter of MSCCL and RCCL XML, on small programs written for these tests.

use super::common::interpreter::{SWAP, all_reduce, fused_ring, pair};
use tacos::judge::msccl::{Dialect, ErrorKind, check};
use tacos::{Bandwidth, Bytes, NodeId, Picos, Topology};

#[track_caller]
fn rejects(text: &str, fault: ErrorKind, phrase: &str) {
    let error = check(text, None).unwrap_err();
    assert!(error.fault == fault && error.message.contains(phrase), "{error:?}");
}

#[test]
fn a_fused_ring_passes_and_no_changed_offset_does() {
    let ring = fused_ring();
    let checked = check(&ring, None).unwrap();
    assert_eq!((checked.dialect, checked.steps, checked.messages), (Dialect::Msccl, 15, 12));
    for (at, found) in ring.match_indices("off=\"1\"") {
        let changed = format!("{}off=\"2\"{}", &ring[..at], &ring[at + found.len()..]);
        assert_eq!(check(&changed, None).unwrap_err().fault, ErrorKind::Data);
    }
}

#[test]
fn a_missing_dependency_is_a_race() {
    let split = |send: &str, receive: &str| {
        all_reduce(2, 1, |rank| vec![(1 - rank, -1, send.into()), (-1, 1 - rank, receive.into())])
    };
    check(&split("s i0 i-1 1 *", "rrc i0 i0 1 0.0"), None).unwrap();
    rejects(&split("s i0 i-1 1 *", "rrc i0 i0 1"), ErrorKind::Race, "missing dependency");
    rejects(&split("s i0 i-1 1 *", "rrc o0 o0 1"), ErrorKind::Race, "race on");
    rejects(&split("s i0 i-1 1", "rrc i0 i0 1 0.0"), ErrorKind::Rule, "hasdep");
    rejects(&split("s i0 i-1 1 1.0", "rrc i0 i0 1 *"), ErrorKind::Deadlock(None), "its dependency");
}

#[test]
fn a_message_that_comes_back_orders_two_blocks() {
    let ping = vec![(1, -1, "s i0 i-1 1".to_owned()), (-1, 1, "r i-1 i0 1".to_owned())];
    let text = all_reduce(2, 1, |rank| if rank == 0 { ping.clone() } else { vec![(0, 0, "rrcs i0 i0 1".into())] });
    assert_eq!(check(&text, None).unwrap().messages, 2);
}

#[test]
fn sends_that_fill_both_queues_deadlock() {
    let eager = pair(3, "s i0 i-1 1, s i1 i-1 1, s i2 i-1 1, rrc i0 i0 1, rrc i1 i1 1, rrc i2 i2 1");
    rejects(&eager, ErrorKind::Deadlock(None), "room in its queue");
    check(&eager.replace("Simple", "LL"), None).unwrap();
}

#[test]
fn a_hang_at_large_sizes_names_the_first() {
    // Three chunks take three operations once two of them no longer fit a 2 MiB tile.
    let (wide, from) = (pair(3, "s i0 i-1 3, rrc i0 i0 3"), Bytes(3 * ((1 << 20) + 1)));
    rejects(&wide, ErrorKind::Deadlock(Some(from)), "3145731 bytes");
    assert_eq!(check(&wide.replace("1073741824", "3145731"), None).unwrap().hangs_from, Some(from));
}

#[test]
fn wrong_data_is_rejected() {
    rejects(&pair(1, &format!("{SWAP}, {SWAP}")), ErrorKind::Data, "twice");
    rejects(&pair(1, "s i0 i-1 1, r i-1 i0 1"), ErrorKind::Data, "needs i[0] reduced over all ranks");
    rejects(&pair(1, "s s0 i-1 1, rrc i0 i0 1"), ErrorKind::Data, "reads s[0] before");
    let both = |steps| pair(1, steps).replace("outofplace=\"0\"", "outofplace=\"1\"");
    rejects(&both(SWAP), ErrorKind::Data, "the caller's input");
    check(&both("s i0 i-1 1, r i-1 s0 1, re i0 s0 1, cpy s0 o0 1"), None).unwrap();
}

#[test]
fn the_root_is_found() {
    let one_way = |receive: &str, name| {
        all_reduce(2, 1, |rank| vec![if rank == 1 { (0, -1, "s i0 i-1 1".into()) } else { (-1, 1, receive.into()) }])
            .replace("allreduce", name)
    };
    assert_eq!(check(&one_way("r i-1 i0 1", "broadcast"), None).unwrap().root, Some(1));
    assert_eq!(check(&one_way("rrc i0 i0 1", "reduce"), None).unwrap().root, Some(0));
}

#[test]
fn limits_follow_the_dialect() {
    let long = |copies| pair(1, &(SWAP.to_owned() + &", cpy i0 s0 1".repeat(copies)));
    check(&long(254), None).unwrap();
    rejects(&long(255), ErrorKind::Rule, "limit of 256");
    check(&long(62), Some(Dialect::Rccl)).unwrap();
    assert!(check(&long(63), Some(Dialect::Rccl)).unwrap_err().message.contains("limit of 64"));
    rejects(&pair(72, "s i0 i-1 72, rrc i0 i0 72"), ErrorKind::Rule, "1 to 71");
    rejects(&pair(1, "s i0 i-1 2, rrc i0 i0 2"), ErrorKind::Rule, "outside the buffer");
    rejects(&pair(1, "s i0 i-1 1"), ErrorKind::Rule, "no partner");
    rejects(&pair(1, SWAP).replace("<tb", "\t<tb"), ErrorKind::Rule, "a tab");
}

#[test]
fn messages_are_striped_cut_through_and_relayed() {
    let checked = check(&pair(1, SWAP), None).unwrap();
    let micros = |npus, switches, links: &[(u32, u32)]| {
        let mut parts = Topology::builder(npus);
        parts.switches = (0..switches).map(|switch| format!("s{switch}")).collect();
        for &(a, b) in links {
            parts.duplex(NodeId(a), NodeId(b), Bandwidth::new(1e9).unwrap(), Picos::from_micros(1.0));
        }
        let report = checked.time(&parts.build().unwrap(), &[NodeId(0), NodeId(1)], Bytes(100_000)).unwrap().report;
        assert!(report.bound.time <= report.time);
        report.time.micros()
    };
    assert_eq!(micros(2, 0, &[(0, 1)]), 101.0);
    assert_eq!(micros(2, 0, &[(0, 1), (0, 1)]), 51.0);
    assert_eq!(micros(2, 2, &[(0, 2), (2, 1), (0, 3), (3, 1)]), 52.0);
    assert_eq!(micros(3, 0, &[(0, 2), (2, 1)]), 202.0);
}
