//! The schedule file: old files stay readable, and bad ones are explained.

use crate::Sandbox;

pub const ALL_REDUCE: &str = include_str!("../fixtures/v1/all-reduce.json");

#[test]
fn bad_files_exit_2_with_the_line_and_the_fix() {
    let cases = [
        ("\"tacos-schedule\"", "\"other\"", 2, "not a schedule file"),
        ("\"version\": 1,", "\"version\": 3, \"new\": [],", 3, "upgrade tacos"),
        ("5.500001", "NaN", 4, "not valid JSON"),
        ("5.500001", "\"5 us\"", 4, "bare number"),
        ("\"npus\": 3", "\"npus\": 4000000000", 5, "more than the limit"),
        ("\"npus\": 3", "\"npus\": -3", 7, "expected a whole number"),
        ("\"npus\": 3", "\"npus\": 2.5", 7, "expected a whole number"),
        ("\"link\": 2", "\"link\": 4294967298", 30, "expected a smaller one"),
        ("pipelined", "piplined", 9, "did you mean \"pipelined\"?"),
        ("startup_us", "startup", 11, "`startup_us`"),
        ("\"from\": 0, \"to\": 3", "\"from\": 0, \"to\": 4", 13, "the nodes are 0 to 3"),
        ("\"from\": 3, \"to\": 2", "\"from\": 2, \"to\": 2", 14, "to itself"),
        ("1000000000", "0", 13, "link 0: `bytes_per_second` is out of range"),
        ("1000000000", "1e999", 13, "number out of range"),
        ("0.5}", "-0.5}", 13, "is negative"),
        ("[[2, 0]]", "[]", 18, "`groups` is empty"),
        ("[[2, 0]]", "[[2, 1]]", 18, "NPU 1 has failed"),
        ("\"bytes\": 1000", "\"bytes\": 0", 24, "chunk 0: a size of 0 bytes"),
        ("\"bytes\": 1000", "\"bytes\": 1000, \"group\": 1", 24, "the groups are 0 to 0"),
        ("\"bytes\": 1000", "\"bytes\": 1000, \"source_offset_bytes\": 8", 24, "only the chunks of a custom"),
        ("\"sources\": \"all\"", "\"sources\": [9]", 24, "names NPU 9"),
        ("\"sources\": \"all\"", "\"sources\": \"some\"", 24, "a list of NPUs or \"all\""),
        ("[0, 1], \"op\": \"copy\"", "[0, 2], \"op\": \"copy\"", 30, "transfer 1: there is no chunk 2"),
        ("[0, 1]", "[]", 29, "transfer 0: it has no chunks"),
        ("[{\"link\": 2, \"start_us\": 3.000001}]", "[]", 30, "transfer 1: it has no hops"),
        ("\"link\": 2", "\"link\": 3", 30, "there is no link 3; give one from 0 to 2"),
        ("\"op\": \"copy\", ", "", 30, "missing field `op`; mend it"),
        ("\"op\": \"copy\"", "\"op\": \"copy\", \"op\": \"copy\"", 30, "duplicate field `op`"),
        ("\"copy\"", "\"move\"", 30, "use one of copy, reduce"),
        ("3.000001}]}", "3.000001}]},", 31, "not valid JSON"),
        ("\n  ]\n}\n", "", 30, "cut off"),
    ];
    let sandbox = Sandbox::new();
    for (good, bad, line, phrase) in cases {
        assert!(ALL_REDUCE.contains(good), "{good}");
        sandbox.write("s.json", ALL_REDUCE.replacen(good, bad, 1));
        sandbox.run("verify s.json").fails(2, &[&format!("s.json:{line}:"), phrase]);
    }
    sandbox.write("s.json", "").run("verify s.json").fails(2, &["s.json", "empty"]);
    sandbox.write("s.json", "{\"npus\": 3}").run("sim s.json").fails(2, &["not a schedule file"]);
    sandbox.run("verify missing.json").fails(2, &["missing.json"]);
}

#[test]
fn a_stored_step_file_and_fitted_library_keep_their_meaning() {
    let sandbox = Sandbox::new();
    sandbox.write("step.toml", include_str!("../fixtures/v1/step.toml"));
    sandbox.write("fitted.toml", include_str!("../fixtures/v1/library.toml"));
    let step = sandbox.run("step a100-1x8 step.toml --effort quick --format json").json();
    let line =
        |row: &serde_json::Value| format!("{} {} {} {}", row["kind"], row["size_bytes"], row["count"], row["overlap"]);
    let lines: Vec<_> = step["rows"].as_array().unwrap().iter().map(line).collect();
    assert_eq!(lines, ["\"all-reduce\" 6291456 24 false", "\"reduce-scatter\" 100663296 1 true"]);
    let predicted = sandbox.run("predict fitted.toml all-gather --nodes 2 --size 1GiB --format json").json();
    assert_eq!((&predicted["model"], &predicted["rows"][0]["time_us"]), (&"fitted".into(), &3434.67332.into()));

    // Fitted links, which have no `gpu`: the start-up, seven hops of two links, and seven eighths of the bytes.
    sandbox.write("links.toml", include_str!("../fixtures/v1/fitted-links.toml"));
    let predicted = sandbox.run("predict links.toml all-gather --size 1GB --format json").json();
    assert_eq!(predicted["rows"][0]["time_us"], 30.0 + 14.0 * 1.5 + 875.0 / 0.2);
}
