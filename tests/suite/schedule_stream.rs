//! The streaming reader, held against the parser of whole texts: the same schedule, or the same error to the letter.

use crate::Sandbox;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use tacos::input::{InputError, Source, Stream};
use tacos::schedule::{Schedule, Transfers, file};

/// Each puts borders inside every kind of value.
const BLOCKS: [u64; 5] = [2, 7, 61, 509, 1 << 17];

fn summary(read: Result<Schedule, InputError>) -> Result<(String, Transfers), String> {
    let parts = |schedule: Schedule| {
        (
            format!("{:?}", (&schedule.topology.links(), &schedule.layout, schedule.time)),
            schedule.transfers().into_owned(),
        )
    };
    read.map(parts).map_err(|error| error.to_string())
}

/// Returns whether the file is well formed.
#[track_caller]
fn reads_alike(bytes: &[u8], block: u64) -> bool {
    let whole = Source::decode("s", bytes).and_then(|source| {
        file::parse(&source.text).map_err(|fault| source.error_at(fault.offset..fault.offset, fault.message))
    });
    let (whole, streamed) = (summary(whole), summary(Stream::new("s", bytes, block).and_then(file::read)));
    assert_eq!(streamed, whole, "in blocks of {block}: {}", String::from_utf8_lossy(bytes));
    whole.is_ok()
}

/// One schedule as tacos, `jq` and other programs would write it.
fn layouts() -> Vec<String> {
    let fabric = "kind = 'switch'\nshape = [4]\nbandwidth = '3 GB/s'\nlatency = '1 us'\nname = 'µ€😀'";
    let own = Sandbox::new().write("t.toml", fabric).run("synth t.toml all-reduce --chunks 2 --effort quick -o -").ok();
    let mut value: Value = serde_json::from_str(&own).unwrap();
    let (line, indented) = (value.to_string(), format!("{value:#}").replace("  ", "\t").replace("\":", "\" :"));
    let transfers = value.as_object_mut().unwrap().remove("transfers").unwrap();
    let transfers_first = format!("{{\"transfers\":{transfers},{}", &value.to_string()[1..]);
    vec![transfers_first.replace("]},", "]},\n"), transfers_first, own, line, indented]
}

#[test]
fn every_layout_and_encoding_reads_alike_at_any_block_size() {
    for text in layouts() {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        let latin1 = text.replace("µ€😀", "µ").replace('\n', "\r").chars().map(|c| c as u8).collect();
        for bytes in [text.into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), latin1, marked.into()] {
            assert!(BLOCKS.iter().all(|&block| reads_alike(&bytes, block)));
        }
    }
}

#[test]
fn every_spelling_of_a_value_reads_alike() {
    let numbers = "0 00 01 -0 1. .5 1.0 1e0 1E+1 0.0000005 0.00000049 0.30000000000000004 2.9999999 7.1234567e1 -1 \
        999999999999.9999999 1000000000000 1000000000001 4294967295 4294967296 18446744073709551617 null \"1\" [] NaN";
    let text = &layouts()[2];
    for key in ["\"start_us\": ", "\"link\": ", "\"chunks\": ["] {
        let start = text[..text.len() - 1500].rfind(key).unwrap() + key.len();
        let end = start + text[start..].find([',', '}', ']']).unwrap();
        for number in numbers.split_whitespace() {
            reads_alike(format!("{}{number}{}", &text[..start], &text[end..]).as_bytes(), 1 << 17);
        }
    }
    let words = [("\"copy\"", "\" Copy\u{a0}\""), ("\"op\"", "\"\\u006fp\""), ("\"transfers\"", "\"tr\\u0061nsfers\"")];
    for (plain, other) in words {
        assert!(reads_alike(text.replace(plain, other).as_bytes(), 61));
    }
}

#[test]
fn a_damaged_file_gets_the_same_error() {
    let scraps = ["", ",", "]", "}", "[", "{", "\"", ":", "9", "99", "-", ".", "e", "é", "\n", " ", "\\", "NaN", "[],"];
    let everywhere = [("\"hops\"", "\"höps\""), ("\"transfers\"", "\"transfer\""), ("\"link\"", "\"link\":1,\"link\"")];
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for text in layouts() {
        let characters: Vec<char> = text.chars().collect();
        for round in 0..500 {
            let mut damaged = characters.clone();
            for _ in 0..random.random_range(1..3) {
                let at = random.random_range(0..damaged.len() - 3);
                damaged.splice(at..at + random.random_range(0..3), scraps.choose(&mut random).unwrap().chars());
            }
            if round % 8 == 0 {
                damaged.truncate(random.random_range(0..damaged.len()));
                damaged.extend(" \n".repeat(round).chars());
            }
            reads_alike(String::from_iter(damaged).as_bytes(), *BLOCKS.choose(&mut random).unwrap());
        }
        for (at, _) in text.match_indices("\"link\"") {
            let digit = at + text[at..].find(|c: char| c.is_ascii_digit()).unwrap();
            assert!(!reads_alike(format!("{}9{}", &text[..digit], &text[digit..]).as_bytes(), 509));
        }
        for (good, bad) in everywhere {
            assert!(!reads_alike(text.replace(good, bad).as_bytes(), 61));
        }
        for tail in ["x", "{}", ",", "\0"] {
            assert!(!reads_alike(format!("{text}{}{tail}", " ".repeat(999)).as_bytes(), 61));
        }
    }
}

#[test]
fn an_endless_input_that_is_no_json_is_refused_at_once() {
    let error = Stream::new("s", std::io::repeat(b'y'), 4096).and_then(file::read).unwrap_err();
    assert!(error.to_string().starts_with("s:1:1: this is not valid JSON"), "{error}");
}

/// Holds an all-gather on a ring, as `s.json`.
#[cfg(target_os = "linux")]
fn large_file(npus: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", format!("kind = 'ring'\nshape = [{npus}]\nbandwidth = '1 GB/s'\nlatency = '1 us'"));
    sandbox.run("synth t.toml --chunks 1 -o s.json --format json").ok();
    sandbox
}

#[test]
#[cfg(target_os = "linux")]
fn memory_goes_by_the_schedule_and_a_shortage_is_refused_with_an_estimate() {
    // 42 MB of text, and 16 MB as a list.
    let sandbox = large_file(700);
    let capped = |mebibytes: u32, line: &str| {
        let stdin = std::fs::File::open(sandbox.path("s.json")).unwrap();
        let mut command = sandbox.command_after(&format!("ulimit -d {}", mebibytes << 10), line);
        crate::Run::from(command.stdin(stdin).output().unwrap())
    };
    for line in ["verify s.json", "verify -"] {
        assert!(capped(40, line).ok().contains("489300"));
        capped(24, line).fails(2, &["reading", "takes about", "there is 24 MiB"]);
    }
    // The estimate is for the whole file, however early it is refused.
    let refusal = capped(17, "verify s.json").fails(2, &["reading it"]).stderr;
    let estimate: f64 = refusal.split_once("about ").unwrap().1.split_once(" MiB").unwrap().0.parse().unwrap();
    assert!((30.0..40.0).contains(&estimate), "{refusal}");
    capped(40, "sim s.json --slow-link 0-1=0.5").fails(2, &["simulating it takes about", "there is 40 MiB"]);
    capped(64, "sim s.json --slow-link 0-1=0.5").ok();
}

#[test]
#[cfg(target_os = "linux")]
fn a_short_file_that_asks_for_huge_tables_is_refused() {
    let mut file: Value = serde_json::from_str(crate::schedule_file::ALL_REDUCE).unwrap();
    file["topology"] = serde_json::json!({"npus": 1_000_000, "switches": [], "link_model": "pipelined", "links": []});
    file["collective"]["chunks"] = vec![file["collective"]["chunks"][0].clone(); 1000].into();
    file["transfers"] = Value::Array(Vec::new());
    let sandbox = Sandbox::new();
    let run = sandbox.write("s.json", file.to_string()).command_after("ulimit -v 1048576", "verify s.json").output();
    crate::Run::from(run.unwrap()).fails(2, &["s.json: verifying it takes about", "there is 1 GiB"]);
}
