//! The presets of today's machines, and the files that their own tools write.

use crate::{Sandbox, tacos};
use serde_json::{Value, json};

/// The GB/s of the links from `node`, in order.
fn speeds(fabric: &Value, node: u64) -> Vec<f64> {
    let links = fabric["links"].as_array().unwrap().iter().filter(|link| link["from"] == node);
    links.map(|link| link["bytes_per_second"].as_f64().unwrap() / 1e9).collect()
}

fn read(text: &str, flags: &str) -> crate::Run {
    Sandbox::new().write("in", text).run(&format!("topo in {flags} --format json"))
}

#[test]
fn a_preset_brings_its_links_and_its_network() {
    for (preset, own, network) in [
        ("dgx-a100", 300.0, 25.0),
        ("dgx-h200", 450.0, 50.0),
        ("dgx-b300", 900.0, 100.0),
        ("h800", 200.0, 50.0),
        ("gb200-nvl72", 900.0, 50.0),
        ("aws-p5", 450.0, 50.0),
        ("mi355x", 535.5, 50.0),
        ("gaudi3", 525.0, 75.0),
        ("trainium2", 512.0, 25.0),
        ("ascend-910b", 196.0, 25.0),
    ] {
        let total =
            |flags| speeds(&tacos(&format!("topo {preset} {flags} --format json")).json(), 0).iter().sum::<f64>();
        assert_eq!((total(""), total("--nodes 2")), (own, own + network), "{preset}");
    }
    assert!(tacos("topo dgx-h100 --nodes 128").ok().contains("leaf0-31, spine0-15"));
    assert!(tacos("topo dgx-h100 --nodes 128 --fabric switch").ok().contains("net0"));
    assert!(tacos("topo").ok().lines().any(|line| line.starts_with("AMD ")));
}

fn table(title: &str, name: &str, size: usize, cell: impl Fn(usize, usize) -> &'static str) -> String {
    let row = |a| format!("{name}{a}  {}\n", (0..size).map(|b| cell(a, b)).collect::<Vec<_>>().join("  "));
    let header: String = (0..size).map(|b| format!("  {name}{b}")).collect();
    format!("{title}\n{header}\n{}", (0..size).map(row).collect::<String>())
}

#[test]
fn rocm_smi_tells_direct_links_by_their_weight() {
    let types = table("=== Link Type between two GPUs ===", "GPU", 4, |a, b| if a == b { "0" } else { "XGMI" });
    assert_eq!(speeds(&read(&types, "--gpu MI300X").json(), 0), [64.0; 3]);
    assert_eq!(speeds(&read(&types, "--gpu MI300A").json(), 0), [128.0; 3]);
    // Two packages in a square, whose diagonals take two links.
    let weights = table("=== Weight between two GPUs ===", "GPU", 4, |a, b| ["0", "15", "15", "30"][a ^ b]);
    assert_eq!(speeds(&read(&(weights + &types), "--gpu mi250").json(), 0), [200.0, 50.0]);
    read(&types, "").fails(2, &["--gpu", "mi300x"]);
    read(&types, "--gpu h100").fails(2, &["not their model"]);
    read(types.trim_end().trim_end_matches('0'), "--gpu mi300x").fails(2, &["in:6", "row of GPU3"]);
}

#[test]
fn npu_smi_has_meshes_packages_and_switches() {
    assert_eq!(speeds(&read(&table("", "NPU", 3, |a, b| if a == b { "X" } else { "HCCS" }), "").json(), 0), [28.0; 2]);
    let packages = table("", "Phy-ID", 4, |a, b| ["X", "SIO", "HCCS_SW", "HCCS_SW"][a ^ b]);
    assert_eq!(speeds(&read(&packages, "").json(), 0), [224.0, 196.0]);
    read(&packages.replacen("SIO", "SYS", 1), "").fails(2, &["disagree"]);
}

#[test]
fn a_link_that_rocm_smi_cannot_read_is_told_by_its_weight_or_refused() {
    let types = table("=== Link Type between two GPUs ===", "GPU", 4, |a, b| match (a ^ b, a.min(b)) {
        (0, _) => "0",
        (1 | 3, 0) => "XXXX",
        (1, _) => "XGMI",
        _ => "PCIE",
    });
    let weights = table("=== Weight between two GPUs ===", "GPU", 4, |a, b| ["0", "15", "40", "40"][a ^ b]);
    let fabric = read(&(weights.clone() + &types), "--gpu mi300x --nvlink-only").fails(0, &["XXXX"]).json();
    assert_eq!([speeds(&fabric, 0), speeds(&fabric, 3)], [[64.0]; 2]);
    for text in [types.clone(), weights.replace("15", "N/A") + &types] {
        read(&text, "--gpu mi300x").fails(2, &["from GPU0 to GPU1", "could not read"]);
    }
}

#[test]
fn rocm_smi_and_npu_smi_read_among_other_output_and_with_glued_cells() {
    let amd = table("=== Link Type between two GPUs ===", "GPU", 3, |a, b| if a == b { "0" } else { "XGMI" });
    let ascend = table("", "NPU", 3, |a, b| if a == b { "X" } else { "HCCS" });
    let other =
        "=== Measured PCIe Bandwidth ===\nGPU[0] : 12\n=== Partition Type ===\nGPU[0] : SPX\n====\nlog of NPU0\nnone\n";
    for (text, link, flags) in [(amd, "XGMI", "--gpu mi300x"), (ascend, "HCCS", "")] {
        let clean = read(&text, flags).json();
        let glued = text.replace(&format!("{link}  {link}"), &link.repeat(2)).replace("U1  ", "U1");
        let glued = glued.replace("HCCS\n", "HCCS24-47\n");
        for pasted in [format!("{other}{text}{other}"), text.repeat(2), glued] {
            assert_eq!(read(&pasted, flags).json(), clean, "{pasted}");
        }
        let second = text.replace("XGMI", "PCIE").replace("HCCS", "SYS");
        read(&(text + &second), flags).fails(2, &["second matrix"]);
    }
    read(&table("", "NPU", 2, |a, b| if a == b { "X" } else { "NA" }), "").fails(0, &["does not know"]);
}

#[test]
fn rocm_smi_places_gpus_on_their_cpus_in_either_spelling() {
    let types = table("=== Link Type between two GPUs ===", "GPU", 4, |a, b| if a == b { "0" } else { "PCIE" });
    for (open, close) in [("[", "]"), (" ", "")] {
        let numa = (0..4).map(|gpu| format!("GPU{open}{gpu}{close}\t: (Topology) Numa Node: {}\n", gpu / 2));
        let fabric = read(&(types.clone() + &numa.collect::<String>()), "--gpu mi210").json();
        assert_eq!(fabric["switches"], json!(["sys0", "cpu0", "cpu1"]));
    }
}

#[test]
fn npus_on_one_pcie_switch_share_its_uplink() {
    let cards = table("", "NPU", 4, |a, b| ["X", "PIX", "PHB", "PHB"][a ^ b]);
    assert_eq!(read(&cards, "").json()["switches"], json!(["cpu0", "pcie0", "pcie1"]));
    // Each of a pair sends a quarter of 63 GB to each of the other pair, all through one link of 63 GB/s.
    let report = Sandbox::new().write("in", &cards).run("synth in all-to-all --size 63GB --format json").json();
    assert!((report["lower_bound_us"].as_f64().unwrap() - 1e6).abs() < 10.0, "{report}");
}

#[test]
fn coloured_tables_read_like_plain_ones() {
    let amd = table("=== Link Type between two GPUs ===", "GPU", 3, |a, b| if a == b { "0" } else { "XGMI" });
    let ascend = table("", "NPU", 3, |a, b| if a == b { "X" } else { "HCCS" });
    for (plain, flags, speed) in [(amd, "--gpu mi300x", 64.0), (ascend, "", 28.0)] {
        let coloured: String = plain.lines().map(|line| format!("\x1b[1;32m{line}\x1b[0m\n")).collect();
        assert_eq!(speeds(&read(&coloured, flags).json(), 0), [speed; 2]);
    }
}

#[test]
fn slurm_gives_the_network_above_any_server() {
    let tree = "# Two racks\nSwitchName=tor1 Nodes=n[08-10]\nswitchname=tor2 \\\n nodes=n11,m1 LinkSpeed=9\nSwitchName=top Switches=tor[1-2]";
    let fabric = read(tree, "--server mi300x --nodelist n[09-11] --oversubscription 2").json();
    assert_eq!((&fabric["npus"], &fabric["switches"]), (&json!(24), &json!(["tor1", "tor2", "top"])));
    assert_eq!(speeds(&fabric, 26), [600.0, 400.0]);
    assert_eq!(read(tree, "").json()["npus"], 5);
    read(tree, "--nodelist n12").fails(2, &["--nodelist", "unknown host \"n12\""]);
    read(tree, "--nodes 2").fails(2, &["--nodelist"]);
    read("SwitchName=a Nodes=n1 Switches=b\nSwitchName=b Switches=a", "").fails(2, &["below itself"]);
    read("SwitchName=a Nodes=n[1-99999999999]", "").fails(2, &["in:1", "limit"]);

    let blocks = "BlockName=r1 Nodes=t[1-2]\nBlockName=r2 Nodes=t3\nBlockSizes=2";
    assert_eq!(read(blocks, "--server gb200-tray").json()["reducing_switches"], json!(["r1.nvswitch", "r2.nvswitch"]));
}

#[test]
fn a_debug_log_is_named() {
    read("h:1:2 [0] NCCL INFO CPU/0-0 (1/1/2)", "").fails(2, &["NCCL_TOPO_DUMP_FILE"]);
}

#[test]
fn json_logs_and_the_table_of_hccl_test_are_read() {
    let nccl = r#"{"args": ["./all_gather_perf"], "results": [{"size": 80000000, "redop": "none",
        "out_of_place": {"time": 1000, "alg_bw": 80, "bus_bw": 70, "nwrong": WRONG}}], "out_of_bounds": {"count": 0}}"#;
    let line = |place, time| {
        format!(
            r#"{{"name": "AllGather", "gpus": 8, "size": 80000000, "inPlace": {place}, "time": {time}, "algBw": 80, "busBw": 70, "wrong": "WRONG"}}"#
        )
    };
    let hccl = "mpirun -n 8 bin/all_gather_test\ndata_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:\n\
                80000000 | 1000.0 | 80.0 | RESULT\n";
    let wider = "all_gather_test\ndata_size(Bytes): | count | avg_time(us): | alg_bandwidth(GB/s): | check_result:\n\
                 80000000 | 2000000 | 1000.0 | 80.0 | \x1b[31mRESULT\x1b[0m\n";
    for log in [nccl.to_owned(), line(0, 1000) + "\n" + &line(1, 900), hccl.to_owned(), wider.to_owned()] {
        let run = |wrong, result| {
            let text = log.replace("WRONG", wrong).replace("RESULT", result);
            Sandbox::new().write("log", text).run("calibrate dgx-h100 log --no-fit --min-efficiency 0.01 --format json")
        };
        let rows = run("0", "success").json()["rows"].clone();
        assert_eq!((rows.as_array().map(Vec::len), &rows[0]["measured_us"]), (Some(1), &json!(1000.0)), "{log}");
        run("3", "failed").fails(1, &["wrong values"]);
    }
}
