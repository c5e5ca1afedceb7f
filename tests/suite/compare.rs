//! `tacos compare`, end to end.

use crate::{Sandbox, tacos};
use serde_json::Value;

fn number(row: &Value, key: &str) -> f64 {
    row[key].as_f64().unwrap()
}

#[test]
fn rows_cover_each_size_and_agree_with_synth() {
    let report =
        tacos("compare mesh-4x3 all-reduce --sizes 1KiB..1MiB --factor 32 --effort quick --format json").json();
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 3 * 7);
    for (rows, size) in rows.chunks(7).zip([1024, 32768, 1 << 20]) {
        assert_eq!(rows[0]["algorithm"], "synthesized");
        assert!(
            rows.iter().all(|row| row["size_bytes"] == size && number(row, "time_us") >= number(row, "lower_bound_us"))
        );
        let best = rows[1..].iter().map(|row| number(row, "time_us")).fold(f64::INFINITY, f64::min);
        assert!((number(&rows[0], "speedup_over_best_textbook") - best / number(&rows[0], "time_us")).abs() < 1e-9);
    }
    let ring = tacos("synth mesh-4x3 all-reduce --size 1KiB --algorithm ring --format json").json();
    assert_eq!((&rows[1]["algorithm"], &rows[1]["time_us"]), (&"ring".into(), ring.get("time_us").unwrap()));
}

#[test]
fn every_format_is_the_same_at_any_thread_count() {
    for (format, opening) in [("table", "Synthesized  "), ("csv", "size_bytes,algorithm,time_us,")] {
        let run = |threads| {
            tacos(&format!(
                "compare ring-8 --sizes 4KB,1MB --effort quick --verbose --format {format} --threads {threads}"
            ))
        };
        let one = run(1).fails(0, &["double-binary-tree is left out"]).stdout;
        assert!(one.starts_with(opening), "{one}");
        assert_eq!(one, run(3).ok());
    }
}

#[test]
fn size_stands_for_one_size() {
    let report = tacos("compare ring-8 --size 5KB --effort quick --format json").json();
    assert!(report["rows"].as_array().unwrap().iter().all(|row| row["size_bytes"] == 5000));
}

#[test]
fn cables_are_ranked_and_bridges_reported() {
    // A triangle with one fast side, and NPU 3 on a bridge.
    let sandbox = Sandbox::new();
    sandbox.write(
        "fabric.toml",
        r#"npus = 4
        latency = "0 us"
        link = [
          { from = 0, to = 1, bandwidth = "100 GB/s" }, { from = 1, to = 2, bandwidth = "10 GB/s" },
          { from = 0, to = 2, bandwidth = "100 GB/s" }, { from = 0, to = 3, bandwidth = "100 GB/s" },
          { from = 1, to = 2, bandwidth = "10 GB/s", duplex = false },
        ]"#,
    );
    let line = "compare fabric.toml --size 120MB --each-link-failure";
    let report = sandbox.run(&format!("{line} --format json")).json();
    let failures = report["failures"].as_array().unwrap();
    let cables: Vec<_> = failures.iter().map(|row| row["cable"].as_str().unwrap()).collect();
    assert_eq!(cables[..3], ["0-3", "0-1", "0-2"]);
    assert!(cables.len() == 5 && cables.contains(&"1>2") && cables.contains(&"1-2"), "{cables:?}");
    assert!(failures[0]["disconnects"] == true && failures[0].get("time_us").unwrap().is_null());
    assert!((number(&failures[1], "bound_change_percent") - 900.0).abs() < 1.0, "{}", failures[1]);
    let table = sandbox.run(line).ok();
    assert!(table.contains("--effort quick") && table.contains("Costliest loss       0-1: "), "{table}");
    assert!(table.contains("cannot run without 1 cable:\n  0-3: "), "{table}");
}

#[test]
fn like_cables_share_a_class_and_one_search() {
    let sandbox = Sandbox::new();
    sandbox.write("torus.toml", "kind = 'torus'\nshape = [3, 6]\nbandwidth = '50 GB/s'\nlatency = 1");
    for (job, cables, classes) in [
        ("ring-8", 8, 1),
        ("ring-8 broadcast", 8, 4),
        ("ring-8 --ranks 0,4", 8, 2),
        ("ring-8 --cables-at 2", 2, 1),
        ("torus.toml", 36, 2),
        ("h100-1x8 --nodes 2 --nic 400Gbps", 32, 2),
    ] {
        let run = sandbox.run(&format!("compare {job} --size 1MB --chunks 1 --each-link-failure --format json"));
        let report = run.json();
        let rows = report["failures"].as_array().unwrap();
        assert_eq!(rows.len(), cables);
        assert_eq!(rows.iter().filter_map(|row| row["class"].as_u64()).max(), Some(classes - 1));
        assert!(rows.iter().all(|row| number(row, "time_change_percent") >= 0.0), "{report}");
    }
}

#[test]
fn bad_sizes_are_refused() {
    tacos("compare ring-8 --sizes 1GiB..1KiB").fails(2, &["--sizes", "smaller size first"]);
    tacos("compare ring-8 --sizes 0..1KiB").fails(2, &["--sizes"]);
    tacos("compare ring-8 --factor 1").fails(2, &["above 1"]);
    tacos("compare ring-8 --sizes 1KiB --size 2KiB").fails(2, &["cannot be used with"]);
    tacos("compare ring-8 --sizes 1KiB..1MiB --each-link-failure").fails(2, &["cannot be used with"]);
    tacos("compare ring-8 custom-shift --sizes 1KiB").fails(2, &["custom collective has its own"]);
}

#[test]
fn the_page_never_replaces_an_input() {
    let sandbox = Sandbox::new();
    sandbox.write("c.toml", "kind = 'reduce'\nsize = 8");
    sandbox.run("compare ring-8 c.toml --html c.toml").fails(2, &["would overwrite the input c.toml"]);
}
