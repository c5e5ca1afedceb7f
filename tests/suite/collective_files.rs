//! Collective files and presets.

use crate::{Sandbox, tacos};

#[test]
fn flags_override_the_file() {
    let sandbox = Sandbox::new();
    sandbox.write("c.toml", "kind = 'all-reduce'\nsize = '1 MiB'\nchunks = 4\nranks = '0-7'");
    sandbox
        .run("synth ring-8 c.toml --collective Broadcast --size 800 --chunks 1 --ranks 5,0-1 --root 2 -o s.json")
        .ok();
    let schedule: serde_json::Value = serde_json::from_str(&sandbox.read("s.json")).unwrap();
    assert_eq!(schedule["collective"]["groups"], serde_json::json!([[5, 0, 1]]));
    let chunks = serde_json::json!([{ "bytes": 800, "sources": [1], "destinations": "all" }]);
    assert_eq!(schedule["collective"]["chunks"], chunks);
    assert_eq!(tacos("synth ring-8 all-reduce").ok(), tacos("synth ring-8 --collective all-reduce").ok());
}

#[test]
fn bad_flags_are_named() {
    for (flags, phrase) in [
        ("--size -1GB", "is negative"),
        ("--chunks -1", "no chunk count"),
        ("--root 1", "--root: all-gather has no root"),
        ("reduce --root -1", "from 0 up"),
        ("reduce --root 8", "--root: root 8 is outside"),
        ("--ranks 0-3,2", "--ranks: NPU 2 is listed twice"),
        ("--ranks 0-3 --fail-npu 1", "--ranks: NPU 1 has failed"),
        ("two-groups --fail-npu 1", "two-groups:5:11: NPU 1 has failed"),
        ("custom-shift --size 1", "--size: each chunk"),
        ("all-redcue", "Did you mean \"all-reduce\"?"),
    ] {
        tacos(&format!("synth ring-8 {flags}")).fails(2, &[phrase]);
    }
}

#[test]
fn a_reduced_chunk_after_an_odd_one_runs() {
    let sandbox = crate::Sandbox::new();
    let chunks =
        "{ bytes = 3, sources = [2], destinations = [0] }, { bytes = 16, sources = [0, 2], destinations = [0] }";
    sandbox.write("odd.toml", format!("kind = \"custom\"\nchunk = [{chunks}]"));
    sandbox.run("synth ring-8 odd.toml --ranks 0-2 --effort quick -o s.json").ok();
    assert_eq!(sandbox.run("run s.json --format json").json()["correct"], true);
}

#[test]
fn the_bus_bandwidth_of_a_custom_collective_is_its_busiest_ranks() {
    let sandbox = crate::Sandbox::new();
    let chunk = |from: u32| format!("{{ bytes = \"1 GB\", sources = [{from}], destinations = [{}] }}", from ^ 1);
    sandbox.write("pairs.toml", format!("kind = \"custom\"\nchunk = [{}]", [0, 1, 2, 3].map(chunk).join(",")));
    let links = "link = [{ from = 0, to = 1 }, { from = 2, to = 3 }]";
    sandbox.write("two.toml", format!("npus = 4\nbandwidth = \"50 GB/s\"\nlatency = \"0 us\"\n{links}"));
    let report = sandbox.run("synth two.toml pairs.toml --effort quick --format json").json();
    assert!((report["busbw_gb_per_s"].as_f64().unwrap() - 50.0).abs() < 0.01, "{report}");
}
