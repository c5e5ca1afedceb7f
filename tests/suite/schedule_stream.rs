//! Schedule files are read as a stream: in any layout and encoding, and in memory that goes by the schedule.

use crate::Sandbox;
use serde_json::Value;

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
fn every_layout_and_encoding_reads_alike() {
    let (sandbox, layouts) = (Sandbox::new(), layouts());
    let clean = sandbox.write("s.json", &layouts[2]).run("sim s.json").ok();
    for text in layouts {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for bytes in [text.into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), marked.into()] {
            assert_eq!(sandbox.write("s.json", bytes).run("sim s.json").ok(), clean);
        }
    }
}

#[test]
fn a_wrong_id_has_its_place_in_every_layout() {
    let sandbox = Sandbox::new();
    for text in layouts() {
        let key = text.rfind("\"link\"").unwrap();
        let digit = key + text[key..].find(|c: char| c.is_ascii_digit()).unwrap();
        let before = &text[..text[..text[..key].rfind("\"chunks\"").unwrap()].rfind('{').unwrap() + 1];
        let place = format!("s.json:{}:{}: transfer ", before.lines().count(), before.lines().last().unwrap().len());
        sandbox.write("s.json", format!("{}99{}", &text[..digit], &text[digit..]));
        sandbox.run("verify s.json").fails(2, &[&place, "there is no link 99"]);
    }
}

#[test]
fn bytes_that_cannot_be_read_draw_a_note_and_spoil_nothing_else() {
    let sandbox = Sandbox::new();
    let fabric = b"name = 'Z\xc3\xbcrich'\nkind = 'mesh' # \xe0 plat\nshape = '2\xd73'\nbandwidth = '1 GB/s'\nlatency = '7 \xb5s'";
    let run = sandbox.write("t.toml", fabric).run("synth t.toml --effort quick -o -");
    assert!(run.stderr.contains("t.toml:2: some bytes could not be read"), "{}", run.stderr);
    let text = run.ok();
    for part in ["\"Zürich\"", "\"npus\": 6", "\"latency_us\": 7}"] {
        assert!(text.contains(part), "{part}");
    }
    let run = sandbox.write("s.json", text.chars().map(|c| c as u8).collect::<Vec<_>>()).run("verify s.json");
    assert!(run.stderr.contains("could not be read"), "{}", run.stderr);
    run.ok();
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
    file["collective"]["chunks"] = vec![file["collective"]["chunks"][0].clone(); 10_000].into();
    file["transfers"] = Value::Array(Vec::new());
    let sandbox = Sandbox::new();
    let run = sandbox.write("s.json", file.to_string()).command_after("ulimit -v 1048576", "verify s.json").output();
    crate::Run::from(run.unwrap()).fails(2, &["s.json: verifying it takes about", "there is 1 GiB"]);
}
