//! The Chakra and Perfetto exports, read back without the code that writes them.

use crate::Sandbox;
use serde_json::Value;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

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

/// A send and its receive. `from` and `to` are the numbers of their files.
#[derive(Debug)]
struct Message {
    from: u64,
    to: u64,
    bytes: u64,
    /// The tags of the messages that must have arrived first.
    waits: Vec<u64>,
}

/// Exports `s.json` and reads the messages by tag. Each send must have one receive, and wait only for earlier nodes.
fn chakra(sandbox: &Sandbox) -> (BTreeMap<u64, Message>, crate::Run) {
    let run = sandbox.run("export s.json --to chakra -o t").fails(0, &["must replace"]);
    let (mut sends, mut receives) = (BTreeMap::new(), BTreeMap::new());
    for own in 0.. {
        let Ok(file) = std::fs::read(sandbox.path(&format!("t.{own}.et"))) else { break };
        let mut rest = &file[..];
        let mut messages = std::iter::from_fn(|| {
            let length = (!rest.is_empty()).then(|| varint(&mut rest))?;
            rest.split_off(..length as usize).map(fields)
        });
        let (number, _, schema) = messages.next().unwrap()[0];
        assert_eq!((number, &fields(schema)[..]), (2, &[(1, 6, &b"schema"[..]), (29, 18, b"1.0.2-chakra.0.0.4")][..]));
        let mut tags = Vec::new();
        for node in messages {
            let field = |number| node.iter().find(|field| field.0 == number).copied().unwrap_or((number, 0, &[]));
            assert_eq!(field(1).1, tags.len() as u64);
            let mut ids = field(5).2;
            let waits = std::iter::from_fn(|| (!ids.is_empty()).then(|| tags[varint(&mut ids) as usize])).collect();
            let attributes: Vec<_> = node.iter().filter(|field| field.0 == 10).map(|field| fields(field.2)).collect();
            let layout: Vec<_> =
                attributes.iter().map(|pair| (str::from_utf8(pair[0].2).unwrap(), pair[1].0)).collect();
            let [kind, bytes, peer, tag] = [0, 1, 2, 3].map(|index| attributes[index][1].1);
            assert_eq!(kind, field(3).1);
            let (peer_key, once) = match kind {
                5 => ("comm_dst", sends.insert(tag, Message { from: own, to: peer, bytes, waits }).is_none()),
                6 => ("comm_src", receives.insert(tag, (peer, own, bytes)).is_none()),
                _ => panic!("a node of type {kind}"),
            };
            assert_eq!(layout, [("comm_type", 9), ("comm_size", 9), (peer_key, 7), ("comm_tag", 7)]);
            assert!(once && bytes > 0);
            tags.push(tag);
        }
    }
    assert_eq!(receives, sends.iter().map(|(&tag, send)| (tag, (send.from, send.to, send.bytes))).collect());
    (sends, run)
}

/// Links of 40 GB/s and 0.5 us.
fn on_fabric(kind: &str, job: &str) -> (Sandbox, f64) {
    let sandbox = Sandbox::new();
    sandbox.write("f.toml", format!("kind = '{kind}'\nshape = [6]\nbandwidth = '40 GB/s'\nlatency = '0.5 us'"));
    let report = sandbox.run(&format!("synth f.toml {job} --effort quick --format json -o s.json")).json();
    (sandbox, report["time_us"].as_f64().unwrap())
}

/// The microseconds on the links of [`on_fabric`], if they serve messages as they come and every node stores and
/// forwards. `route` gives the nodes between two files.
fn store_and_forward(messages: &BTreeMap<u64, Message>, route: impl Fn(u64, u64) -> Vec<u64>) -> f64 {
    let (mut due, mut waiters) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    let (mut events, mut free, mut end) = (BinaryHeap::new(), BTreeMap::new(), 0);
    for (&tag, message) in messages {
        due.insert(tag, message.waits.len());
        message.waits.iter().for_each(|&on| waiters.entry(on).or_default().push(tag));
        events.extend(message.waits.is_empty().then_some(Reverse((0, tag, 0))));
    }
    while let Some(Reverse((picos, tag, hop))) = events.pop() {
        let message = &messages[&tag];
        if let Some(link) = route(message.from, message.to).get(hop..hop + 2) {
            let free = free.entry(link.to_vec()).or_insert(0);
            *free = picos.max(*free) + 25 * message.bytes;
            events.push(Reverse((*free + 500_000, tag, hop + 1)));
            continue;
        }
        end = picos;
        for waiter in waiters.remove(&tag).unwrap_or_default() {
            due.entry(waiter).and_modify(|left| *left -= 1);
            events.extend((due[&waiter] == 0).then_some(Reverse((picos, waiter, 0))));
        }
    }
    assert!(waiters.is_empty());
    end as f64 / 1e6
}

#[test]
fn chakra_messages_carry_the_transfers_bytes() {
    for job in ["a100-2x8 all-reduce --size 16MiB", "a100-1x8 all-to-all --size 1000007", "a100-1x8 --size 64"] {
        let (sandbox, schedule) = synthesized(job);
        let (messages, run) = chakra(&sandbox);
        let system: Value = serde_json::from_str(&format!("{{{}}}", run.stdout)).unwrap();
        assert_eq!(
            system[format!("{}-implementation-custom", schedule["collective"]["kind"].as_str().unwrap())][0],
            "t"
        );
        let transfers = schedule["transfers"].as_array().unwrap();
        let chunks = transfers.iter().flat_map(|transfer| transfer["chunks"].as_array().unwrap());
        let bytes = |chunk: &Value| &schedule["collective"]["chunks"][chunk.as_u64().unwrap() as usize]["bytes"];
        let total: u64 = chunks.map(|chunk| bytes(chunk).as_u64().unwrap()).sum();
        assert_eq!(messages.values().map(|message| message.bytes).sum::<u64>(), total, "{job}");
    }
}

#[test]
fn a_switch_that_stores_and_forwards_adds_under_a_twentieth() {
    for kind in ["all-gather", "reduce-scatter", "all-reduce", "all-to-all"] {
        let (sandbox, ours) = on_fabric("switch", &format!("{kind} --size 48MiB"));
        let theirs = store_and_forward(&chakra(&sandbox).0, |from, to| vec![from, 6, to]);
        assert!((ours..1.05 * ours).contains(&theirs), "{kind}: {theirs} for {ours}");
    }
    let (sandbox, _) = on_fabric("switch", "--size 48KiB --algorithm direct");
    assert!(chakra(&sandbox).1.stderr.contains("only when the last has arrived"));
}

#[test]
fn chakra_files_go_by_npu_whatever_the_ranks() {
    for (ranks, npus) in [("0,3,1,4,2,5", &[0, 1, 2, 3, 4, 5][..]), ("4,2,5,3 --no-relay", &[2, 3, 4, 5])] {
        let (sandbox, ours) = on_fabric("ring", &format!("--size 48MiB --ranks {ranks}"));
        let (messages, run) = chakra(&sandbox);
        let theirs = store_and_forward(&messages, |from, to| {
            let (from, to): (u64, u64) = (npus[from as usize], npus[to as usize]);
            assert!([1, 5].contains(&from.abs_diff(to)), "NPUs {from} and {to} are no neighbours");
            vec![from, to]
        });
        assert!((theirs - ours).abs() < 0.1, "{ranks}: {theirs} for {ours}");
        assert_eq!(run.stderr.contains(r#"{"1":[2,3,4,5]}"#), npus.len() < 6);
        assert_eq!(messages.values().map(|message| message.from).collect::<BTreeSet<_>>().len(), npus.len());
    }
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

fn nanos(micros: &Value) -> u64 {
    (micros.as_f64().unwrap() * 1e3).round() as u64
}

#[test]
fn the_trace_has_a_slice_for_each_hop_on_its_links_track() {
    let sandbox = Sandbox::new();
    let text = crate::schedule_file::ALL_REDUCE.replace("hub", r#"a\"b\n"#);
    sandbox.write("s.json", &text).run("export s.json --to perfetto -o t.json").ok();
    let (schedule, trace): (Value, Value) = (text.parse().unwrap(), sandbox.read("t.json").parse().unwrap());
    let events = trace["traceEvents"].as_array().unwrap();
    assert!(events.iter().any(|event| event["args"]["name"] == "switch a\"b\n"));
    let sorted = |mut uses: Vec<(u64, u64)>| {
        uses.sort_unstable();
        uses
    };
    let slices = || events.iter().filter(|event| event["ph"] == "X");
    let hops =
        schedule["transfers"].as_array().unwrap().iter().flat_map(|transfer| transfer["hops"].as_array().unwrap());
    assert_eq!(
        sorted(slices().map(|slice| (slice["tid"].as_u64().unwrap() - 1, nanos(&slice["ts"]))).collect()),
        sorted(hops.map(|hop| (hop["link"].as_u64().unwrap(), nanos(&hop["start_us"]))).collect()),
    );
    assert!(slices().all(|slice| slice["dur"].as_f64().unwrap() > 0.0));
}

#[test]
fn no_slices_overlap_once_perfetto_has_rounded_them() {
    let (sandbox, _) = synthesized("dgx1 reduce-scatter --size 50MB --slow-link 0-1=0.7");
    let trace = sandbox.run("export s.json --to perfetto -o -").json();
    let slices = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    let mut slices: Vec<_> = slices.map(|it| (it["tid"].as_u64(), nanos(&it["ts"]), nanos(&it["dur"]))).collect();
    slices.sort_unstable();
    let gaps =
        slices.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| pair[1].1.cmp(&(pair[0].1 + pair[0].2)));
    assert_eq!(gaps.min(), Some(std::cmp::Ordering::Equal));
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
