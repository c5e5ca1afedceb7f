//! Which runs `tacos calibrate` lets through its gate, and into a fit.

use crate::common::calibrate::{MIB, SIZES, measured, measured_on};
use crate::{Run, Sandbox};
use serde_json::{Value, json};
use tacos::Kind;

/// The busbw of a healthy all-gather on one DGX H100, and on two.
const HEALTHY: f64 = 355.0;

const GATES: [&str; 2] = ["--gate", "--min-efficiency 0.1"];

fn calibrate(log: &str, line: &str) -> Run {
    Sandbox::new().write("a.log", log).run(&format!("calibrate {line} a.log --effort quick --format json"))
}

fn gather(devices: &[(&str, usize)], sizes: &[u64], busbw: f64) -> String {
    measured_on(Kind::AllGather, devices, sizes, 30.0, busbw)
}

fn on(host: &str, devices: impl IntoIterator<Item = usize>) -> Vec<(&str, usize)> {
    devices.into_iter().map(|device| (host, device)).collect()
}

fn report(run: Run, status: i32, phrases: &[&str]) -> Value {
    serde_json::from_str(&run.fails(status, phrases).stdout).unwrap()
}

/// The JSON of a finished, healthy all-gather on eight GPUs, of which a process drives `threads` times `gpus`.
fn json_run(threads: usize, gpus: usize) -> Value {
    let device = |rank| json!({"rank": rank, "group": 0, "hostname": "n1", "device": rank, "device_info": "H100"});
    let result = |size: u64| {
        let algbw = HEALTHY * 8.0 / 7.0;
        let timing = json!({"time": size as f64 / algbw / 1e3, "alg_bw": algbw, "bus_bw": HEALTHY, "nwrong": 0.0});
        json!({"size": size, "redop": "none", "out_of_place": timing, "in_place": timing})
    };
    json!({
        "args": ["all_gather_perf"],
        "config": {"nthreads": threads, "ngpus": gpus, "devices": Vec::from_iter((0..8).step_by(threads * gpus).map(device))},
        "results": [result(1024 * MIB), result(2048 * MIB)],
        "out_of_bounds": {"count": 0, "okay": "true"},
        "average_bus_bandwidth": {"okay": "unchecked"},
        "errors": ["a warning"],
    })
}

#[test]
fn a_process_in_json_stands_for_all_its_gpus() {
    for (threads, gpus) in [(1, 1), (1, 8), (2, 2), (4, 1)] {
        let table = &calibrate(&json_run(threads, gpus).to_string(), "dgx-h100 --nodes 2 --gate").json()["tables"][0];
        assert_eq!(table["npus"], json!([0, 1, 2, 3, 4, 5, 6, 7]));
    }
}

#[test]
fn the_json_of_a_failed_run_fails_the_gate() {
    let with = |changes: &[(&str, Value)]| {
        let mut run = json_run(1, 1);
        changes.iter().for_each(|(path, value)| *run.pointer_mut(path).unwrap() = value.clone());
        run.to_string()
    };
    let closed = ("/out_of_bounds", Value::Null);
    for (log, cause) in [
        (with(std::slice::from_ref(&closed)), "failed before its end"),
        (with(&[closed.clone(), ("/results/1", json!({"size": 4096}))]), "failed before its end"),
        (json!({"args": ["all_gather_perf"]}).to_string(), "failed before its end"),
        (with(&[])[..300].to_owned(), "breaks off"),
        (with(&[("/results", json!([]))]), "before its first result"),
        (with(&[("/out_of_bounds/count", json!(2))]), "wrong values"),
        (with(&[("/out_of_bounds/okay", json!("false"))]), "wrong values"),
        (with(&[("/results/1/in_place/nwrong", json!("nan"))]), "wrong values at 2 GiB"),
        (with(&[("/average_bus_bandwidth/okay", json!("false"))]), "NCCL_TESTS_MIN_BW"),
    ] {
        for gate in GATES {
            calibrate(&log, &format!("dgx-h100 --no-fit {gate}")).fails(1, &[cause]);
        }
    }
    calibrate(&with(&[("/results/0/out_of_place/time", json!(9000))]), "dgx-h100").fails(2, &["but algbw is"]);
    calibrate(&with(&[("/config/ngpus", json!(1e9))]), "dgx-h100").fails(2, &["ngpus"]);
}

#[test]
fn the_time_of_a_launch_is_not_that_of_the_collective() {
    let mut run = json_run(1, 1);
    run["results"][0]["out_of_place"] = json!({"cpu_time": 9.0, "alg_bw": 400.0, "bus_bw": 350.0});
    assert_eq!(calibrate(&run.to_string(), "dgx-h100 --no-fit").json()["rows"][0]["measured_us"], 2684.35456);
}

#[test]
fn a_run_that_ends_badly_in_text_fails_the_gate() {
    let good = measured(Kind::AllGather, 8, 30.0, HEALTHY);
    let header = good.lines().find(|line| line.contains("size count")).unwrap();
    for (rest, cause) in [
        ("# Collective test starting: alltoall_perf\n", "before its first result"),
        (header, "before its first result"),
        ("16000000000 1 float none -1 40000 400.00 350.00 0", "breaks off in this row"),
        ("# Out of bounds values : 0 OK\n# Avg bus bandwidth : 301 FAILED\n", "NCCL_TESTS_MIN_BW"),
        ("job.sh: line 4: 811 Killed ./alltoall_perf -b 8\n", "crashed"),
        ("[1,2]<stdout>:n1: Test NC[1,2]<stdout>:CL failure common.cu:7\n", "Test NCCL failure"),
    ] {
        calibrate(&(good.clone() + rest), "dgx-h100 --no-fit --gate").fails(1, &[cause]);
    }
}

#[test]
fn a_tag_in_a_host_name_makes_no_new_host() {
    let torn = |busbw| {
        let log = gather(&[on("east", 0..8), on("west", 0..8)].concat(), &SIZES, busbw);
        let tagged: String = log.lines().map(|line| format!("[1,0]<stdout>:{line}\n")).collect();
        calibrate(&tagged.replacen("west", "we[1,0]<stdout>:st", 1), "dgx-h100 --no-fit --gate")
    };
    assert_eq!(torn(HEALTHY).json()["tables"][0]["npus"], json!(Vec::from_iter(0..16)));
    assert_eq!(report(torn(100.0), 1, &["healthy machine"])["tables"][0]["flaws"], json!(["slow"]));
}

#[test]
fn a_run_faster_than_the_links_fails_unless_a_switch_can_explain_it() {
    let reduce = |busbw| measured(Kind::AllReduce, 8, 0.0, busbw);
    let hosts = ["a", "b", "c", "d"].map(|host| (host, 0));
    let across = |busbw| measured_on(Kind::AllReduce, &hosts, &SIZES, 0.0, busbw);
    for gate in GATES {
        for (log, topology, status) in [
            (measured(Kind::AllGather, 8, 0.0, 520.0), "dgx-h100", 1),
            // In a switch, eight ranks send 1 / 1.75 as much: 787.5 GB/s on links of 450.
            (reduce(780.0), "dgx-h100", 0),
            (reduce(780.0), "dgx-h100 --reducing-switches none", 0),
            (reduce(900.0), "dgx-h100", 1),
            (reduce(400.0), "dgx-a100", 1),
            // Four NICs of 25 GB/s reach 37.5 with SHARP.
            (across(35.0), "dgx-a100", 0),
            (across(45.0), "dgx-a100", 1),
        ] {
            let causes: &[_] = if status == 1 { &["the links need at least"] } else { &[] };
            calibrate(&log, &format!("{topology} --no-fit {gate}")).fails(status, causes);
        }
    }
    calibrate(&measured(Kind::AllGather, 8, 0.0, 460.0), "dgx-h100 --no-fit --gate").fails(1, &["the links need"]);
}

#[test]
fn one_large_size_that_is_far_too_slow_fails_the_gate() {
    let log = |busbw| {
        let last = gather(&on("n", 0..8), &[16384 * MIB], busbw);
        gather(&on("n", 0..8), &SIZES, HEALTHY) + last.lines().last().unwrap()
    };
    calibrate(&log(HEALTHY / 1.4), "dgx-h100 --no-fit --gate").ok();
    calibrate(&log(HEALTHY / 2.0), "dgx-h100 --no-fit --gate").fails(1, &["at 16 GiB"]);
}

#[test]
fn small_sizes_alone_pass_no_gate() {
    let up_to = |largest| gather(&on("n", 0..8), &[1024, largest], HEALTHY);
    for (gate, too_small, enough) in [(GATES[0], 32 * MIB, 128 * MIB), (GATES[1], 16 * MIB, 32 * MIB)] {
        let line = format!("dgx-h100 --no-fit {gate}");
        calibrate(&up_to(too_small), &line).fails(1, &["too small to judge"]);
        calibrate(&up_to(enough), &line).ok();
        calibrate(&(up_to(too_small) + &up_to(enough)), &line).ok();
        calibrate(&(up_to(too_small).replace("on n ", "on m ") + &up_to(enough)), &line).fails(1, &["too small"]);
    }
}

#[test]
fn a_missing_gpu_fails_the_gate_unless_the_ranks_are_listed() {
    let run = |devices: Vec<_>, flags: &str| {
        calibrate(&gather(&devices, &SIZES, 180.0), &format!("dgx-h100 --no-fit --min-efficiency 0.1 {flags}"))
    };
    run(on("a", 0..7), "").fails(1, &["only 7 of the 8 GPUs of a", "--ranks"]);
    run([on("a", 0..8), on("b", 0..4)].concat(), "").fails(1, &["only 4 of the 8 GPUs of b"]);
    run(on("a", 0..7), "--ranks 0-6").ok();
    run([on("a", 0..4), on("b", 0..4)].concat(), "").ok();
    calibrate(&gather(&on("a", 0..7), &SIZES, HEALTHY), "dgx-h100 --no-fit --gate").fails(1, &["only 7"]);
}

#[test]
fn ranks_that_all_see_device_0_fill_their_servers() {
    let npus = |devices: Vec<_>| calibrate(&gather(&devices, &SIZES, 300.0), "dgx-h100 --nodes 3 --no-fit");
    assert_eq!(npus(on("a", [0; 8])).json()["tables"][0]["npus"], json!(Vec::from_iter(0..8)));
    let dealt = (0..16).map(|rank| (["a", "b"][rank % 2], 0)).collect();
    let expected = Vec::from_iter((0..16).map(|rank| rank % 2 * 8 + rank / 2));
    assert_eq!(npus(dealt).json()["tables"][0]["npus"], json!(expected));
    npus(on("a", [0; 7])).fails(2, &["do not fill one server", "--ranks"]);
}

#[test]
fn a_log_of_another_gpu_is_neither_passed_nor_fitted() {
    let log = measured(Kind::AllGather, 8, 30.0, 225.0).replace("] GPU", "] NVIDIA H100 80GB HBM3");
    calibrate(&log, "dgx-a100 --no-fit --gate").fails(1, &["ran on h100", "a100"]);
    assert_eq!(report(calibrate(&log, "dgx-a100"), 0, &["not fitted", "ran on h100"])["fitted"], false);
}

#[test]
fn a_fit_takes_only_sound_runs() {
    for (topology, healthy) in [("dgx-h100", HEALTHY), ("a100-1x8", 225.0)] {
        let (sandbox, good) = (Sandbox::new(), measured(Kind::AllGather, 8, 30.0, healthy));
        sandbox.write("good.log", &good);
        let fit = |logs: &str| sandbox.run(&format!("calibrate {topology} {logs} --format json --effort quick"));
        let alone = fit("good.log -o -").ok();
        for (log, flaw) in [
            (measured(Kind::ReduceScatter, 8, 30.0, 0.9 * healthy) + "Segmentation fault", "failed"),
            (measured(Kind::ReduceScatter, 8, 30.0, 2.0 * healthy), "impossible"),
            (measured(Kind::ReduceScatter, 8, 30.0, 0.5 * healthy), "slow"),
        ] {
            sandbox.write("bad.log", &log);
            assert_eq!(fit("good.log bad.log -o -").fails(0, &["not fitted: reduce-scatter in bad.log"]).stdout, alone);
            let tables = sandbox
                .write("both.log", log + "\n" + &good)
                .run(&format!("calibrate {topology} both.log --format json --effort quick"));
            let tables = tables.json()["tables"].take();
            assert_eq!((&tables[0]["flaws"], &tables[0]["fitted"]), (&json!([flaw]), &json!(false)));
            assert_eq!((&tables[1]["flaws"], &tables[1]["fitted"]), (&json!([]), &json!(true)));

            sandbox.write("old.toml", "kept");
            fit("bad.log -o old.toml").fails(1, &["-o writes nothing"]);
            assert_eq!(sandbox.read("old.toml"), "kept");
        }
        let slow = fit("bad.log --fit-slow").json();
        assert!(slow["tables"][0]["worst_large_error"].as_f64().unwrap() < 0.1, "{slow}");
        fit("good.log --fit-slow").fails(0, &["--fit-slow changes nothing"]);
        fit("good.log --min-efficiency 0.95 -o -").fails(1, &["under --min-efficiency", "writes nothing"]);
    }
}
