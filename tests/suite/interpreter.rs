//! The interpreter of MSCCL and RCCL XML, on small programs written for these tests.

use crate::Sandbox;
use tacos::export::interpreter::{Dialect, Fault, check};
use tacos::{Bandwidth, Bytes, NodeId, Picos, Topology};

/// A step from `type source destination count`, then `*` if it publishes and `block.step` if it waits.
fn step(number: usize, text: &str) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
    let ((from, source), (to, destination)) = (words[1].split_at(1), words[2].split_at(1));
    let (block, awaited) = words.iter().find_map(|word| word.split_once('.')).unwrap_or(("-1", "-1"));
    let (kind, count, publishes) = (words[0], words[3], u8::from(words.contains(&"*")));
    format!(
        "<step s=\"{number}\" type=\"{kind}\" srcbuf=\"{from}\" srcoff=\"{source}\" dstbuf=\"{to}\" \
         dstoff=\"{destination}\" cnt=\"{count}\" depid=\"{block}\" deps=\"{awaited}\" hasdep=\"{publishes}\"/>\n"
    )
}

/// An in-place all-reduce. A block is its send peer, its recv peer and its steps, separated by commas.
fn all_reduce(ranks: i32, chunks: i32, blocks: impl Fn(i32) -> Vec<(i32, i32, String)>) -> String {
    let mut text = format!(
        "<algo name=\"t\" proto=\"Simple\" nchannels=\"1\" nchunksperloop=\"{chunks}\" ngpus=\"{ranks}\" \
         coll=\"allreduce\" inplace=\"1\" outofplace=\"0\" minBytes=\"0\" maxBytes=\"1073741824\">\n"
    );
    for rank in 0..ranks {
        text += &format!("<gpu id=\"{rank}\" i_chunks=\"{chunks}\" o_chunks=\"{chunks}\" s_chunks=\"4\">\n");
        for (id, (send, recv, steps)) in blocks(rank).into_iter().enumerate() {
            text += &format!("<tb id=\"{id}\" send=\"{send}\" recv=\"{recv}\" chan=\"0\">\n");
            text.extend(steps.split(',').enumerate().map(|(number, text)| step(number, text)));
            text += "</tb>\n";
        }
        text += "</gpu>\n";
    }
    text + "</algo>\n"
}

/// Two ranks that run the same block.
fn pair(chunks: i32, steps: &str) -> String {
    all_reduce(2, chunks, |rank| vec![(1 - rank, 1 - rank, steps.into())])
}

fn fused_ring() -> String {
    all_reduce(3, 3, |rank| {
        let [a, b, c] = [0, 2, 1].map(|shift| (rank + shift) % 3);
        let steps = format!("s i{a} i-1 1, rrs i{b} i-1 1, rrcs i{c} i{c} 1, rcs i-1 i{a} 1, r i-1 i{b} 1");
        vec![((rank + 1) % 3, (rank + 2) % 3, steps)]
    })
}

const SWAP: &str = "s i0 i-1 1, rrc i0 i0 1";

#[track_caller]
fn rejects(text: &str, fault: Fault, phrase: &str) {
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
        assert_eq!(check(&changed, None).unwrap_err().fault, Fault::Data);
    }
}

#[test]
fn a_missing_dependency_is_a_race() {
    let split = |send: &str, receive: &str| {
        all_reduce(2, 1, |rank| vec![(1 - rank, -1, send.into()), (-1, 1 - rank, receive.into())])
    };
    check(&split("s i0 i-1 1 *", "rrc i0 i0 1 0.0"), None).unwrap();
    rejects(&split("s i0 i-1 1 *", "rrc i0 i0 1"), Fault::Race, "missing dependency");
    rejects(&split("s i0 i-1 1 *", "rrc o0 o0 1"), Fault::Race, "race on");
    rejects(&split("s i0 i-1 1", "rrc i0 i0 1 0.0"), Fault::Rule, "hasdep");
    rejects(&split("s i0 i-1 1 1.0", "rrc i0 i0 1 *"), Fault::Deadlock(None), "its dependency");
}

#[test]
fn sends_that_fill_both_queues_deadlock() {
    let eager = pair(3, "s i0 i-1 1, s i1 i-1 1, s i2 i-1 1, rrc i0 i0 1, rrc i1 i1 1, rrc i2 i2 1");
    rejects(&eager, Fault::Deadlock(None), "room in its queue");
    check(&eager.replace("Simple", "LL"), None).unwrap();
}

#[test]
fn a_hang_at_large_sizes_names_the_first() {
    // Three chunks take three operations once two of them no longer fit a 2 MiB tile.
    let (wide, from) = (pair(3, "s i0 i-1 3, rrc i0 i0 3"), Bytes(3 * ((1 << 20) + 1)));
    rejects(&wide, Fault::Deadlock(Some(from)), "3145731 bytes");
    assert_eq!(check(&wide.replace("1073741824", "3145731"), None).unwrap().hangs_from, Some(from));
}

#[test]
fn wrong_data_is_rejected() {
    rejects(&pair(1, &format!("{SWAP}, {SWAP}")), Fault::Data, "twice");
    rejects(&pair(1, "s i0 i-1 1, r i-1 i0 1"), Fault::Data, "needs i[0] reduced over all ranks");
    rejects(&pair(1, "s s0 i-1 1, rrc i0 i0 1"), Fault::Data, "reads s[0] before");
    let both = |steps| pair(1, steps).replace("outofplace=\"0\"", "outofplace=\"1\"");
    rejects(&both(SWAP), Fault::Data, "the caller's input");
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
    rejects(&long(255), Fault::Rule, "limit of 256");
    check(&long(62), Some(Dialect::Rccl)).unwrap();
    assert!(check(&long(63), Some(Dialect::Rccl)).unwrap_err().message.contains("limit of 64"));
    rejects(&pair(72, "s i0 i-1 72, rrc i0 i0 72"), Fault::Rule, "1 to 71");
    rejects(&pair(1, "s i0 i-1 2, rrc i0 i0 2"), Fault::Rule, "outside the buffer");
    rejects(&pair(1, "s i0 i-1 1"), Fault::Rule, "no partner");
    rejects(&pair(1, SWAP).replace("<tb", "\t<tb"), Fault::Rule, "a tab");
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

#[test]
fn the_commands_know_xml_by_its_content() {
    let (sandbox, ring) = (Sandbox::new(), fused_ring());
    sandbox.write("ring", &ring).write("cut", &ring[..ring.find("type=\"rrs\"").unwrap()]);
    sandbox.write("twice", pair(1, &format!("{SWAP}, {SWAP}")));
    assert_eq!(sandbox.run_with_stdin("verify - --format json", ring).json()["transfers"], 12);
    sandbox.run("verify cut").fails(2, &["cut:5:"]);
    assert!(sandbox.run("verify twice --format json").fails(1, &["twice:", "reduces"]).stdout.contains("\"data\""));

    let sim = "sim ring --topology mesh-4x3 --size 3MiB";
    let timed = sandbox.run(&format!("{sim} --ranks 0-2 --format json")).json();
    sandbox.run("synth mesh-4x3 --chunks 1 -o s.json").ok();
    let usual = sandbox.run("sim s.json --format json").json();
    assert!(usual.as_object().unwrap().keys().all(|key| timed.get(key).is_some()), "{timed}");
    sandbox.run(&format!("{sim} --ranks 0-2 --max-time 1us")).fails(1, &["--max-time"]);
    sandbox.run(&format!("{sim} --ranks 0-2 -o x")).fails(2, &["--output"]);
    sandbox.run(sim).fails(2, &["3 ranks", "--ranks"]);
    sandbox.run("sim ring").fails(2, &["--topology", "--size"]);
    sandbox.run("sim s.json --size 1MiB").fails(2, &["--size is for XML"]);
    sandbox.run("sim s.json --gpu a100").fails(2, &["--gpu", "--topology"]);
    sandbox.run("sim s.json --nodes 2 --nic 400Gbps").fails(2, &["--nodes", "--topology"]);
}
