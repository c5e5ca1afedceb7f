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

/// The bytes of each cell, row by row, as the schedule's chunks give them.
fn cells(matrix: &str) -> [u64; 9] {
    let sandbox = sandbox(matrix);
    let schedule = sandbox.run("synth switch.toml --matrix m.csv --algorithm direct --chunks 1 -o -").json();
    let mut cells = [0; 9];
    for chunk in schedule["collective"]["chunks"].as_array().unwrap() {
        let [from, to] = ["sources", "destinations"].map(|end| chunk[end][0].as_u64().unwrap() as usize);
        cells[3 * from + to] += chunk["bytes"].as_u64().unwrap();
    }
    cells
}

const CELLS: [u64; 9] = [0, 3000, 1000, 1000, 0, 0, 2000, 4000, 0];

#[test]
fn rows_and_columns_are_matched_by_their_labels() {
    for text in [
        "from,r1,r2,r0\nr0,3000,1000,0\nr1,0,0,1000\nr2,4000,0,2000",
        ",2,0,1\n1,0,1000,0\n2,0,2000,4000\n0,1000,0,3000",
        "X,2,0,1\n1,0,1000,X\n2,X,2000,4000\n0,1000,X,3000",
        "rank,3,2,1\n3,0,4000,2000\n2,0,0,1000\n1,1000,3000,0",
        ",0,16,8\n0,,1000,3000\n16,2000,,4000\n8,1000,,",
        ",GPU 10,GPU 2,GPU 9\ngpu10,X,2000,4000\ngpu2,1000,X,3000\ngpu9,0,1000,X",
        ",to 1,to 0,to 2\nfrom 0,3000,,1000\nfrom 1,,1000,\nfrom 2,4000,2000,",
        ",oak,elm,ash\nelm,3000,,1000\noak,,1000,\nash,4000,2000,",
        "    2     0     1\n0  1000  0  3000\n1  0  1000  0\n2  0  2000  4000",
        "dst  2  0  1\nsrc\n0  1000  0  3000\n1  0  1000  0\n2  0  2000  4000",
        "| | n1 | n0 | n2 |\n|---|---|---|---|\n| n0 | 3000 | | 1000 |\n| n1 | | 1000 | |\n| n2 | 4000 | 2000 | |",
        "dst\\src,0,1,2\n0,0,1000,2000\n1,3000,0,4000\n2,1000,0,0",
        // With labels on one side, the diagonal tells the order of the other.
        "r2,r0,r1\n1000,0,3000\n0,1000,0\n0,2000,4000",
        "2,0,1\n0,2000,4000\n1000,0,3000\n0,1000,0",
        "r1,1000,0,0\nr0,0,3000,1000\nr2,2000,4000,0",
    ] {
        assert_eq!(cells(text), CELLS, "{text}");
    }
    assert_eq!(cells(",64,8\n64,,16\n8,16,"), [0, 64, 8, 64, 0, 16, 8, 16, 0]);
}

#[test]
fn titles_and_totals_are_no_part_of_a_matrix() {
    for text in [
        format!("Dispatch, layer 3; H100 80 GB\nStep,100\n\n{CLEAN}Exported on 2031-04-05"),
        format!("Routed traffic of four runs\n{}", CLEAN.replace(',', " ")),
        format!("All-to-all totals, layer 3, step 7\n{CLEAN}"),
        format!("Layer 3,,\nLayer 4,,\n{CLEAN}"),
        format!("{CLEAN}Total,7000,1000"),
        format!("{CLEAN}3000,7000,1000"),
        "0,3000,1000,4000\n1000,0,0,1000\n2000,4000,0,6000".into(),
        "0,3000,1000,4000\n1000,0,0,1000\n2000,4000,0,6000\n3000,7000,1000,11000".into(),
        "Run 7,,,,\nsrc,0,1,2,All\n0,,3000,1000,4000\n1,1000,,,1000\n2,2000,4000,,6000\nAll,3000,7000,1000,11000"
            .into(),
        ",0,1,2,Sum\n0,0,3000,1000,4000\n1,1000,0,0,1000\n2,2000,4000,0,6000".into(),
        "Run 7\n;;a;b;c\n;Total;3000;7000;1000\n;a;0;3000;1000\n;b;1000;0;0\n;c;2000;4000;0".into(),
    ] {
        assert_eq!(cells(&text), CELLS, "{text}");
    }
    assert_eq!(cells("0,8,8\n8,0,8\n8,8,0"), [0, 8, 8, 8, 0, 8, 8, 8, 0]);
}

#[test]
fn a_unit_counts_wherever_it_stands() {
    let (plain, labelled) = ("0,3,1\n1,0,0\n2,4,0", "a,0,3,1\nb,1,0,0\nc,2,4,0");
    for text in [
        format!("KB,a,b,c\n{labelled}"),
        format!("src\\dst [kB],a,b,c\n{labelled}"),
        format!(",a (kB),b (kB),c (kB)\n{labelled}"),
        format!(",a,b,c\n,kB,kB,kB\n{labelled}"),
        format!("r0_kb,r1_kb,r2_kb\n{plain}"),
        format!("Bytes sent by 80 GB cards (kB)\n{plain}"),
        format!("Traffic (kB), layer 3, step 7\n{plain}"),
        format!("\x1b[1m1 kB\x1b[0m,a,b,c\n{labelled}"),
        format!("# kilobytes per step\n{plain}"),
        format!("{plain}\nAll figures in KB"),
        "MB;0;1;2\n0;0;0,003;0,001\n1;1 kB;0;0\n2;0,002;0,004;0".into(),
        "unit: 4 kB\n0,0.75,0.25\n0.25,0,0\n0.5,1,0".into(),
        "(tokens)\n0,3 kB,0.001 MB\n1kB,0,0\n2kB,4kB,0".into(),
        // Means over steps.
        "0,2999.5,1000\n999.25,0,0\n2000,3999.5,0".into(),
    ] {
        assert_eq!(cells(&text), CELLS, "{text}");
    }
    assert_eq!(cells("0,1.5 MiB,0\n0,0,0\n0,0,8")[1], 3 << 19);
}

#[test]
fn bad_matrices_are_refused_with_their_place() {
    for (text, phrases) in [
        ("0,1,2\n1,0\n1,1,0", ["m.csv:2", "not square"]),
        ("0,5,2\n1,0,-4\n1,1,0", ["row 2, column 3", "negative"]),
        ("0,5,2\n1,0,4\n1,nan,0", ["m.csv:3", "row 3, column 2"]),
        ("0,5\n1,0", ["2 rows", "3 ranks"]),
        (",r0,r1,r3\nr0,0,1,2\nr1,1,0,2\nr2,1,2,0", ["m.csv:1", "column \"r3\" has no row"]),
        ("src,0,1\n0,0,1\n1,1,0\n2,1,2", ["m.csv:1", "row \"2\" has no column"]),
        (",a,b,c\na,0,1,2\nb,1,0,2\nb,1,2,0", ["m.csv:1", "\"b\" stands twice"]),
        ("r1,r0,r2\n1,1,2\n1,1,2\n1,2,1", ["m.csv:1", "one side only"]),
        ("dst,0,1,2\n0,0,1,2\n1,1,0,2\n2,1,2,0", ["m.csv:1", "src\\dst"]),
        ("src,dst,bytes\n0,1,5\n1,2,6\n2,0,7", ["m.csv", "list of pairs"]),
        ("0,1,0\n0.375,0,0.625\n1,0,0", ["m.csv:2", "`unit: 64 MiB`"]),
        ("0;0.125;0.875\n1;0;0\n1;0;0", ["row 1, column 2", "no whole number"]),
        ("0,37.5,62.5\n50,0,50\n50,50,0", ["m.csv:1", "multiply shares"]),
        ("0,40%,60%\n50%,0,50%\n50%,50%,0", ["m.csv:1", "a share"]),
        ("tokens,0,1,2\n0,0,1,2\n1,1,0,2\n2,1,2,0", ["m.csv:1", "in tokens"]),
        ("Measured GB/s\n0,1,2\n1,0,2\n1,2,0", ["m.csv:1", "in GB/s"]),
        ("(MiB)\n0,1,2\n1,0,2\n1,2,0\nin GiB", ["m.csv:5", "MiB or GiB"]),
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
