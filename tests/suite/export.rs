//! The Chakra and Perfetto exports, read back without the code that writes them.

use crate::Sandbox;
use serde_json::Value;
use std::collections::BTreeMap;

fn synthesized(job: &str) -> (Sandbox, Value) {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("synth {job} --effort quick -o s.json")).ok();
    let schedule = serde_json::from_str(&sandbox.read("s.json")).unwrap();
    (sandbox, schedule)
}

fn varint(bytes: &mut &[u8]) -> u64 {
    let (own, rest) = bytes.split_at(1 + bytes.iter().position(|byte| byte & 0x80 == 0).unwrap());
    *bytes = rest;
    own.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f))
}

/// A protobuf message's fields: the number, the integer or the length, and the bytes.
fn fields(mut bytes: &[u8]) -> Vec<(u64, u64, &[u8])> {
    let mut found = Vec::new();
    while !bytes.is_empty() {
        let (key, value) = (varint(&mut bytes), varint(&mut bytes));
        found.push((key >> 3, value, bytes.split_off(..if key & 7 == 2 { value as usize } else { 0 }).unwrap()));
    }
    found
}

#[test]
fn every_chakra_send_has_one_receive_and_waits_only_for_earlier_nodes() {
    let (sandbox, schedule) = synthesized("a100-2x8 all-reduce --size 16MiB");
    let lines = sandbox.run("export s.json --to chakra -o ar").ok();
    let system: Value = serde_json::from_str(&format!("{{{lines}}}")).unwrap();
    assert_eq!(system["all-reduce-implementation-custom"][0], "ar");
    let (mut sends, mut receives, mut waiting) = (BTreeMap::new(), BTreeMap::new(), 0);
    for rank in 0..16 {
        let file = std::fs::read(sandbox.path(&format!("ar.{rank}.et"))).unwrap();
        let mut rest = &file[..];
        let mut messages = std::iter::from_fn(|| {
            let length = (!rest.is_empty()).then(|| varint(&mut rest))?;
            rest.split_off(..length as usize).map(fields)
        });
        let (number, _, schema) = messages.next().unwrap()[0];
        assert_eq!((number, &fields(schema)[..]), (2, &[(1, 6, &b"schema"[..]), (29, 18, b"1.0.2-chakra.0.0.4")][..]));
        for (id, node) in (0..).zip(messages) {
            let field = |number| node.iter().find(|field| field.0 == number).copied().unwrap_or((number, 0, &[]));
            assert_eq!(field(1).1, id);
            let mut waits = field(5).2;
            waiting += usize::from(!waits.is_empty());
            while !waits.is_empty() {
                assert!(varint(&mut waits) < id);
            }
            let attributes: Vec<_> = node.iter().filter(|field| field.0 == 10).map(|field| fields(field.2)).collect();
            let layout: Vec<_> =
                attributes.iter().map(|pair| (str::from_utf8(pair[0].2).unwrap(), pair[1].0)).collect();
            let [kind, size, peer, tag] = [0, 1, 2, 3].map(|index| attributes[index][1].1);
            assert_eq!(kind, field(3).1);
            let (peer_key, twice) = match kind {
                5 => ("comm_dst", sends.insert(tag, (rank, peer, size))),
                6 => ("comm_src", receives.insert(tag, (peer, rank, size))),
                _ => panic!("a node of type {kind}"),
            };
            assert_eq!(
                (&layout[..], twice),
                (&[("comm_type", 9), ("comm_size", 9), (peer_key, 7), ("comm_tag", 7)][..], None)
            );
        }
    }
    assert_eq!(sends, receives);
    assert_eq!(sends.len(), schedule["transfers"].as_array().unwrap().len());
    assert!(waiting > sends.len() / 2);
}

#[test]
fn chakra_refuses_what_astra_sim_cannot_load() {
    for (job, phrase) in
        [("ring-8 broadcast --size 1KB", "not broadcast"), ("ring-8 --ranks 0,4 --size 1KB", "--no-relay")]
    {
        let (sandbox, _) = synthesized(job);
        sandbox.run("export s.json --to chakra -o x").fails(2, &[phrase]);
        assert!(!sandbox.path("x.0.et").exists());
    }
}

#[test]
fn the_trace_has_a_slice_for_each_hop_on_its_links_track() {
    let sandbox = Sandbox::new();
    let text = crate::schedule_file::ALL_REDUCE.replace("hub", r#"a\"b\n"#);
    sandbox.write("s.json", &text).run("export s.json --to perfetto -o t.json").ok();
    let (schedule, trace): (Value, Value) = (text.parse().unwrap(), sandbox.read("t.json").parse().unwrap());
    let events = trace["traceEvents"].as_array().unwrap();
    assert!(events.iter().any(|event| event["args"]["name"] == "switch a\"b\n"));
    let sorted = |mut uses: Vec<(u64, f64)>| {
        uses.sort_by(|a, b| a.partial_cmp(b).unwrap());
        uses
    };
    let slices = || events.iter().filter(|event| event["ph"] == "X");
    let hops =
        schedule["transfers"].as_array().unwrap().iter().flat_map(|transfer| transfer["hops"].as_array().unwrap());
    assert_eq!(
        sorted(slices().map(|slice| (slice["tid"].as_u64().unwrap() - 1, slice["ts"].as_f64().unwrap())).collect()),
        sorted(hops.map(|hop| (hop["link"].as_u64().unwrap(), hop["start_us"].as_f64().unwrap())).collect()),
    );
    assert!(slices().all(|slice| slice["dur"].as_f64().unwrap() > 0.0));
}

#[test]
fn an_invalid_schedule_is_never_exported() {
    let (sandbox, mut schedule) = synthesized("ring-8 --size 1MB");
    schedule["transfers"].as_array_mut().unwrap().pop();
    sandbox.write("bad.json", schedule.to_string()).write("kept", "old");
    for target in ["chakra", "perfetto"] {
        sandbox.run(&format!("export bad.json --to {target} -o kept")).fails(1, &["not a valid schedule"]);
    }
    assert_eq!(sandbox.read("kept"), "old");
}
