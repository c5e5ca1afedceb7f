//! `tacos halo`: partitions, borders, mappings and step times.

use crate::{Run, Sandbox, tacos};
use serde_json::Value;

/// Runs `halo` on a shape whose links take 1 us, and 1 us more for 1,000 bytes.
fn on(kind: &str, shape: &str, flags: &str) -> Run {
    let topology = format!("kind = {kind:?}\nshape = {shape:?}\nbandwidth = \"1 GB/s\"\nlatency = \"1 us\"");
    Sandbox::new().run_with_stdin(&format!("halo - {flags} --format json"), topology)
}

#[track_caller]
fn number(value: &Value, key: &str) -> f64 {
    value[key].as_f64().unwrap()
}

fn cells(plan: &Value) -> Vec<u64> {
    plan["parts"].as_array().unwrap().iter().map(|part| part["cells"].as_u64().unwrap()).collect()
}

#[test]
fn a_step_takes_what_the_model_says() {
    // Each rank has 500 rows of 1,000 cells and sends one row, in 1 + 8 us. That row is also its edge.
    let times = |rate: &str| {
        let plan = on("mesh", "2", &format!("--grid 1000x1000 --cell-rate {rate}")).json();
        ["exchange_us", "step_us", "step_without_overlap_us", "one_rank_step_us"].map(|key| number(&plan, key))
    };
    assert_eq!(times("1G"), [9.0, 500.0, 509.0, 1000.0]);
    assert_eq!(times("1e12"), [9.0, 9.001, 9.5, 1.0]);
}

#[test]
fn a_rank_twice_as_fast_gets_twice_the_cells() {
    let plan = tacos("halo a100-1x8 --ranks 5,2 --grid 6000x6000 --speeds 2,1 --format json").json();
    assert_eq!(cells(&plan), [24_000_000, 12_000_000]);
    assert_eq!(plan["parts"][0]["npu"], 5);
    let even = tacos("halo a100-1x8 --ranks 5,2 --grid 6000x6000 --format json").json();
    assert_eq!(plan["even_step_us"], even["step_us"].as_f64().unwrap());
    assert_eq!([number(&plan, "gain_over_even"), number(&plan, "speedup")], [1.5, 1.5]);
}

#[test]
fn blocks_are_sized_by_speed_too() {
    for (grid, partition) in [("4000x4000", "4x2"), ("900x900x900", "2x2x2")] {
        let plan = on("switch", "8", &format!("--grid {grid} --partition {partition} --speeds 3,1x4,2x2,5")).json();
        let (cells, speeds) = (cells(&plan), [3.0, 1.0, 1.0, 1.0, 1.0, 2.0, 2.0, 5.0]);
        let total: u64 = grid.split('x').map(|size| size.parse::<u64>().unwrap()).product();
        assert_eq!(cells.iter().sum::<u64>(), total);
        for (cells, speed) in cells.into_iter().zip(speeds) {
            assert!((cells as f64 / total as f64 * 16.0 / speed - 1.0).abs() < 0.01, "{plan:#}");
        }
    }
}

#[test]
fn only_borders_travel() {
    for (flags, bytes, messages) in [
        ("--grid 100x100 --partition 2x2", 8 * 50 * 8, 8),
        ("--grid 100x100 --partition 2x2 --stencil box --halo 3", (8 * 150 + 4 * 9) * 8, 12),
        ("--grid 100x100 --partition 2x2 --periodic --element-size 4", 16 * 50 * 4, 8),
        ("--grid 100x100 --partition 1x4 --periodic x", 6 * 100 * 8, 6),
        ("--grid 100x100 --partition 1x4 --periodic --stencil box", 8 * 102 * 8, 8),
        ("--grid 10x20x30 --partition 2x1x2", (4 * 20 * 15 + 4 * 5 * 20) * 8, 8),
        ("--grid 10x20x30 --partition 2x1x2 --stencil box --periodic y", (4 * 15 + 4 * 5 + 4) * 22 * 8, 12),
    ] {
        let plan = on("full", "4", flags).json();
        let sent = plan["parts"].as_array().unwrap().iter().map(|part| part["neighbours"].as_u64().unwrap());
        assert_eq!((plan["exchange"]["size_bytes"].as_u64(), sent.sum::<u64>()), (Some(bytes), messages), "{flags}");
    }
}

#[test]
fn the_faster_of_strips_and_blocks_wins() {
    // Through a switch, small borders pay for each message and large ones for each byte.
    for (grid, winner) in [("32x32", "strips"), ("8192x8192", "blocks")] {
        let plan = |style| on("switch", "16", &format!("--grid {grid} --cell-rate 1e15 --partition {style}")).json();
        let [auto, strips, blocks] = ["auto", "strips", "blocks"].map(plan);
        assert_eq!(auto["partition"], winner);
        assert_eq!(number(&auto, "step_us"), number(&strips, "step_us").min(number(&blocks, "step_us")));
    }
    assert_eq!(on("ring", "7", "--grid 700x70").json()["part_grid"], serde_json::json!([7, 1]));
}

#[test]
fn neighbours_are_mapped_to_linked_npus() {
    // Borders this small are best sent whole, so an exchange under 2 us has no message that crosses two links.
    let shuffled = (0..36).map(|rank| (rank * 11 % 36).to_string()).collect::<Vec<_>>().join(",");
    for (kind, shape, flags) in [
        ("mesh", "6x6", format!("--grid 60x60 --partition 6x6 --ranks {shuffled}")),
        ("mesh", "3x5", "--grid 60x60 --partition 5x3".into()),
        ("mesh", "6x6", "--grid 72x72 --partition strips".into()),
        ("mesh", "4x3", "--grid 72x72 --partition strips --fail-link 1-2 --fail-npu 11".into()),
        ("torus", "4x4x4", "--grid 64x64 --partition 8x8 --periodic".into()),
        ("torus", "3x4x5", "--grid 20x12x9 --partition 5x4x3 --periodic".into()),
    ] {
        assert!(number(&on(kind, shape, &flags).json(), "exchange_us") < 2.0, "{kind} {shape} {flags}");
    }
}

#[test]
fn each_server_gets_a_compact_tile() {
    let interleaved = (0..32).map(|rank| (rank % 4 * 8 + rank / 4).to_string()).collect::<Vec<_>>().join(",");
    let plan = tacos(&format!("halo a100-4x8 --grid 800x400 --partition 8x4 --ranks {interleaved} --format json"));
    let parts = plan.json()["parts"].as_array().unwrap().clone();
    for server in 0..4 {
        let own = || parts.iter().filter(|part| part["npu"].as_u64().unwrap() / 8 == server);
        let span = |start, end| {
            let edges = || own().flat_map(|part| [start, end].map(|key: &str| part[key].as_u64().unwrap()));
            edges().max().unwrap() - edges().min().unwrap()
        };
        assert_eq!(span("x_start", "x_end") * span("y_start", "y_end"), 80_000);
    }
}

#[test]
fn the_saved_exchange_verifies_and_takes_the_reported_time() {
    let sandbox = Sandbox::new();
    for ranks in ["0-11", "0,3,11", "4"] {
        let flags = format!("--grid 600x500 --stencil box --periodic --ranks {ranks}");
        let plan = sandbox.run(&format!("halo mesh-4x3 {flags} -o s.json --format json")).json();
        sandbox.run("verify s.json").ok();
        assert_eq!(sandbox.run("sim s.json --format json").json()["time_us"], plan["exchange_us"].as_f64().unwrap());
        assert_eq!(sandbox.run(&format!("halo mesh-4x3 {flags} -o - --threads 1")).ok(), sandbox.read("s.json"));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_hundred_thousand_ranks_get_the_cut_that_fits_the_fabric_in_a_gigabyte() {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", "kind = 'mesh'\nshape = '400x250'\nbandwidth = '1 GB/s'\nlatency = '1 us'");
    let line = "halo t.toml --grid 100000x100000 --threads 1";
    let report = Run::from(sandbox.command_after("ulimit -v 1048576", line).output().unwrap()).ok();
    // The longer border is 400 cells, and has a link to itself.
    assert!(report.contains("400x250 blocks") && report.contains(" 4.2 us simulated"), "{report}");
}

#[test]
fn large_exchanges_verify_with_relays_switches_and_faults() {
    let sandbox = Sandbox::new();
    // A border is 100 cells, which take 1.8 us on a link. A corner takes 1.008 us.
    for (kind, shape, flags, most_us) in [
        ("torus", "72x60", "--periodic", 1.8),
        ("torus", "72x60", "--ranks 2000-4319,0-1999", 1.8),
        ("torus", "72x60", "--periodic --stencil box", 1.8 + 5.0 * 1.008),
        ("mesh", "72x60", "--fail-link 100-101 --slow-link 900-901=0.001", 5.0 * 1.8),
        ("mesh", "72x60", "--periodic x", 75.0 * 1.8),
        ("switch", "4320", "", 6.0 * 1.8),
    ] {
        sandbox.write("t.toml", format!("kind = '{kind}'\nshape = '{shape}'\nbandwidth = '1 GB/s'\nlatency = '1 us'"));
        let plan = sandbox.run(&format!("halo t.toml --grid 7200x6000 {flags} -o s.json --format json")).json();
        assert!(number(&plan, "exchange_us") <= most_us, "{kind} {flags}: {}", plan["exchange_us"]);
        sandbox.run("verify s.json").ok();
    }
    let mut file: Value = serde_json::from_str(&sandbox.read("s.json")).unwrap();
    file["transfers"].as_array_mut().unwrap().remove(0);
    sandbox.write("s.json", file.to_string()).run("verify s.json").fails(1, &["chunk"]);
    on("mesh", "5000", "--grid 9000x9000 --fail-link 7-8").fails(2, &["cannot be reached"]);
    on("mesh", "5000", "--grid 9000x9000 --ranks 0-7,9-4999 --no-relay").fails(2, &["without a relay"]);
}

#[test]
fn flags_that_change_nothing_draw_a_note() {
    for (shape, flags, idle) in [
        ("4", "--no-relay", "--no-relay"),
        ("4", "--max-moves 9", "--max-moves"),
        ("4", "-o -", "--format"),
        ("4", "--ranks 2 --effort thorough", "--effort"),
        ("5000", "--seed 3", "--seed"),
        ("5000", "--partition 5000x1 --effort normal", "--effort"),
    ] {
        let run = on("ring", shape, &format!("--grid 9000x9000 {flags}"));
        assert!(run.stderr.contains(&format!("{idle} changes nothing: ")), "{flags}: {}", run.stderr);
        run.ok();
    }
    let run = on("ring", "4", "--grid 90x90 --ranks 0-2 --no-relay --seed 3 --effort normal --max-moves 99 -o s.json");
    assert_eq!(run.stderr, "");
}

#[test]
fn a_single_rank_exchanges_nothing() {
    let plan = tacos("halo dgx1 --ranks 3 --grid 100x100 --periodic --format json").json();
    assert_eq!(["exchange_bytes", "step_us", "speedup"].map(|key| number(&plan, key)), [0.0, 1.0, 1.0]);
    let rows = tacos("halo dgx1 --ranks 3 --grid 100x100 --format csv").ok();
    assert_eq!(rows.lines().nth(1), Some("0,3,1.0,10000,0,100,0,100,0,0,1.0,1.0"));
}

#[test]
fn the_distributed_solve_equals_the_serial_one() {
    for flags in [
        "--grid 97x61",
        "--grid 97x61 --partition 4x3 --speeds 3,1,2,1,1,1,2.5,1,1,2,2,1 --stencil box --halo 3",
        "--grid 97x61 --partition 3x4 --speeds 2x5,1x7 --stencil box --halo 2 --periodic --element-size 4",
        "--grid 40x40 --ranks 0,1 --speeds 2,1 --stencil box --periodic",
        "--grid 40x40 --ranks 0,1,4,5 --partition 2x2 --halo 4 --periodic x",
        // Relays, parts with no interior, and no exchange at all.
        "--grid 40x40 --ranks 11,0,3",
        "--grid 8x6 --halo 2 --stencil box --periodic",
        "--grid 9x9 --ranks 6 --stencil box --periodic",
    ] {
        let run = tacos(&format!("halo mesh-4x3 {flags} --run --steps 7 --format json")).json();
        assert_eq!((run["correct"].as_bool(), run["different_cells"].as_u64()), (Some(true), Some(0)), "{flags}");
        assert!(number(&run, "last_change") > 0.0, "{flags}");
    }
}

#[test]
fn ranks_may_be_processes_but_must_agree_on_the_parts() {
    let pair = |speeds: [&str; 2]| {
        let sandbox = &Sandbox::new();
        let line = "halo ring-8 --ranks 0,1 --grid 50x50 --run --id-file id --format json";
        let run = |rank: usize| sandbox.run(&format!("{line} --rank {rank} --speeds {}", speeds[rank]));
        std::thread::scope(|scope| [0, 1].map(|rank| scope.spawn(move || run(rank))).map(|run| run.join().unwrap()))
    };
    assert!(pair(["2,1", "2,1"]).into_iter().all(|run| run.json()["correct"] == true));
    pair(["2,1", "1,2"]).into_iter().for_each(|run| drop(run.fails(1, &["rank 1", "a different job"])));
}

#[test]
#[cfg(target_os = "linux")]
fn one_rank_needs_memory_for_its_own_part_only() {
    // A grid takes 800 MB, so three do not fit, and two and an eighth do.
    let (sandbox, line) = (Sandbox::new(), "halo ring-8 --grid 10000x10000 --run --threads 1");
    let capped = |line: &str| Run::from(sandbox.command_after("ulimit -v 2097152", line).output().unwrap());
    capped(line).fails(2, &["of memory"]);
    capped(&format!("{line} --rank 1 --id-file id --timeout 0.01")).fails(1, &["rank 0 did not write an id"]);
}

#[test]
fn bad_input_names_the_fix() {
    for (flags, phrase) in [
        ("--grid 0x8", "two or three sizes"),
        ("--grid 8192", "two or three sizes"),
        ("--grid 99999999999x2", "two or three sizes"),
        ("--grid 4294967295x4294967295x4294967295", "more than 1 PiB"),
        ("--grid 2x2", "thinner than the halo"),
        ("--grid 64x64 --halo 17", "thickness of 16"),
        ("--grid 64x64 --halo 4294967295", "thinner than the halo"),
        ("--grid 64x64 --halo 0", "at least 1 cell"),
        ("--grid 64x64 --speeds 1e6,1x7", "bring the --speeds closer"),
        ("--grid 64x64 --speeds 2,1", "one speed per rank"),
        ("--grid 64x64 --speeds 1x7,0", "rank 7 has speed 0"),
        ("--grid 64x64 --speeds nan,1x7", "rank 0 has speed nan"),
        ("--grid 64x64 --speeds -1,1x7", "above zero"),
        ("--grid 64x64 --speeds 1x99999999999", "is not a speed"),
        ("--grid 64x64 --cell-rate inf", "cells per second"),
        ("--grid 99999x99999 --cell-rate 1", "raise --cell-rate"),
        ("--grid 64x64 --element-size 0", "--element-size"),
        ("--grid 1000x1000x1000 --element-size 1MB --halo 400 --stencil box --periodic", "borders of one step"),
        ("--grid 64x64x64 --run", "2D grid"),
        ("--grid 64x64 --steps 5", "add --run"),
        ("--grid 64x64 --timeout 60s", "--timeout is for a run"),
        ("--grid 64x64 --rank 5", "--ranks"),
        ("--grid 64x64 --run --steps 0", "--steps"),
        ("--grid 64x64 --run --element-size 2", "4 or 8 bytes"),
        ("--grid 9000000x9000000 --run", "of memory"),
        ("--grid 64x64 --periodic z", "no z axis"),
        ("--grid 64x64 --partition 3x3", "product is 8"),
        ("--grid 64x64 --partition 2x2x2", "one number for each axis"),
        ("--grid 64x64 --partition blocks --ranks 0-6", "choose strips"),
        ("--grid 64x64 --ranks 0,8", "--ranks: NPU 8 does not exist"),
        ("--grid 64x64 --fail-npu 1,5", "cannot be reached"),
        ("--grid 64x64 --ranks 0,2 --no-relay", "without a relay"),
    ] {
        tacos(&format!("halo ring-8 {flags}")).fails(2, &[phrase]);
    }
}
