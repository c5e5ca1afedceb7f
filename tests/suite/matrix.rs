//! Skewed all-to-alls, from `--matrix` and in a step.

use crate::Sandbox;
use serde_json::Value;

const SWITCH: &str = "kind = 'switch'\nnpus = 3\nbandwidth = '1 GB/s'\nlatency = 0\n";

/// Rank 1 receives 7,000 bytes.
const CLEAN: &str = "0,3000,1000\n1000,0,0\n2000,4000,0\n";

fn sandbox(matrix: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("switch.toml", SWITCH).write("m.csv", matrix);
    sandbox
}

fn synth(matrix: impl AsRef<[u8]>) -> Value {
    sandbox(matrix).run("synth switch.toml --matrix m.csv --effort quick --format json").json()
}

#[test]
fn the_hot_rank_sets_the_time() {
    assert_eq!(synth(CLEAN)["time_us"], 7.0);
    let sandbox = sandbox(CLEAN);
    let report = sandbox.run("synth switch.toml --matrix m.csv -o s.json").ok();
    assert!(report.contains("rank 1 (NPU 1) receives"), "{report}");
    sandbox.run("run s.json --iterations 1").ok();
    assert!(sandbox.run("compare switch.toml --matrix m.csv").ok().contains("Direct"));
    sandbox.write("step.toml", "axes = 'ep=3'\n[[traffic]]\naxis = 'ep'\nmatrix = 'm.csv'\ncount = 2");
    let step = sandbox.run("step switch.toml step.toml --format json").json();
    assert_eq!((&step["communication_us"], &step["hot_ranks"][0]["rank"]), (&14.0.into(), &1.into()));
}

#[test]
fn matrices_read_as_spreadsheets_save_them() {
    let clean = synth(CLEAN);
    for text in [
        "\u{feff}0,3000,1000\r\n1000,0,0\r\n2000,4000,0\r\n,,\r\n",
        ",\"3,000\",\"1,000\"\n\"1,000\",,\n\"2,000\",\"4,000\",",
        "sep=;\n0;3.000;1000,0\n1000;0;0\n2000;4000;0",
        "0\t3 kB\t1E+03\n1000\t0\t0\n2000\t4000\t0",
        ",0,1,2\n0,0,3000,1000\n1,1000,0,0\n2,2000,4000,0",
        "from/to,gpu0,gpu1,gpu2\ngpu0,0,3000,1000\ngpu1,1000,0,0\ngpu2,2000,4000,0",
        "# numpy\n0.0e+00 3.0e+03 1.0e+03\n1.0e+03 0.0e+00 0.0e+00\n2.0e+03 4.0e+03 0.0e+00",
    ] {
        assert_eq!(synth(text), clean, "{text}");
    }
    assert_eq!(synth(Vec::from_iter(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes))), clean);
}

#[test]
fn bad_matrices_are_refused_with_their_place() {
    for (text, phrases) in [
        ("0,1,2\n1,0\n1,1,0", ["m.csv:2", "not square"]),
        ("0,5,2\n1,0,-4\n1,1,0", ["row 2, column 3", "negative"]),
        ("0,5,2\n1,0,4\n1,nan,0", ["m.csv:3", "row 3, column 2"]),
        ("0,5\n1,0", ["2 rows", "3 ranks"]),
        ("", ["m.csv", "no rank sends"]),
    ] {
        sandbox(text).run("synth switch.toml --matrix m.csv").fails(2, &phrases);
    }
    sandbox(CLEAN).run("synth switch.toml all-reduce --matrix m.csv").fails(2, &["is an all-to-all"]);
}

#[test]
fn a_hot_rank_is_fed_through_all_nics_of_its_server() {
    let cell = |from: u32, to: u32| (200_000 + (from * 7 + to * 13) % 11 * 20_000) * if to == 37 { 40 } else { 1 };
    let row = |from| Vec::from_iter((0..64).map(|to| cell(from, to).to_string())).join(",") + "\n";
    let sandbox = sandbox(String::from_iter((0..64).map(row)));
    let time = |flags: &str| {
        let report = sandbox.run(&format!("synth dgx-a100 --nodes 8 --matrix m.csv --format json {flags}")).json();
        report["time_us"].as_f64().unwrap() / report["lower_bound_us"].as_f64().unwrap()
    };
    assert!(time("--engine shortest-paths") < 1.05 && time("--algorithm direct") > 5.0);
}
