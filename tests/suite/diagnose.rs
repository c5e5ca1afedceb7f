//! `tacos diagnose`, on made-up sweeps with planted faults.

use crate::{Run, Sandbox, confined};
use itertools::Itertools;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use std::cell::Cell;
use std::ops::Range;

const FABRIC: &str = "--topology topology.conf --server dgx-h100";

fn name(host: usize) -> String {
    format!("Gpu{host:02}")
}

/// A run that crashes has no bandwidth.
fn log(test: &str, hosts: &[usize], gpus: Range<usize>, busbw: f64) -> String {
    let ranks = hosts.iter().cartesian_product(gpus.enumerate()).collect_vec();
    let mut text = format!("# Collective test starting: {test}_perf\n");
    for (rank, (&host, (device, gpu))) in ranks.iter().copied().enumerate() {
        text +=
            &format!("# Rank {rank} Group 0 Pid 7 on {} device {device} [0000:{gpu}a:00] NVIDIA H100\n", name(host));
    }
    text += "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n";
    if busbw == 0.0 {
        return text + "x: Test NCCL failure common.cu:9 'remote process exited'\n";
    }
    let share = 1.0 - 1.0 / ranks.len() as f64;
    let algbw = busbw / if test == "all_reduce" { 2.0 * share } else { share };
    let result = format!("{:.1} {algbw:.2} {busbw:.2} 0", 4294967.296 / algbw);
    text + &format!("4294967296 1073741824 float sum -1 {result} {result}\n# Out of bounds values : 0 OK\n")
}

/// A folder of logs, beside the topology.conf of four leaves of four hosts.
struct Sweep {
    sandbox: Sandbox,
    logs: Cell<usize>,
}

impl Sweep {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let leaves = (0..4)
            .map(|leaf| format!("SwitchName=leaf{leaf} Nodes={}\n", (4 * leaf..4 * leaf + 4).map(name).join(",")));
        sandbox.write("topology.conf", leaves.collect::<String>() + "SwitchName=spine Switches=leaf[0-3]");
        std::fs::create_dir(sandbox.path("logs")).unwrap();
        Self { sandbox, logs: Cell::new(0) }
    }

    fn add(&self, text: String) {
        self.sandbox.write(&format!("logs/{}.log", self.logs.replace(self.logs.get() + 1)), text);
    }

    /// `speed` gives each run's share of the healthy bandwidth.
    fn of(runs: impl IntoIterator<Item = Vec<usize>>, speed: impl FnMut(&[usize]) -> f64) -> Self {
        let sweep = Self::new();
        sweep.run_all(runs, speed);
        sweep
    }

    fn run_all(&self, runs: impl IntoIterator<Item = Vec<usize>>, mut speed: impl FnMut(&[usize]) -> f64) {
        runs.into_iter().for_each(|hosts| self.add(log("all_reduce", &hosts, 0..8, 470.0 * speed(&hosts))));
    }

    fn run(&self, flags: &str) -> Run {
        self.sandbox.run(&format!("diagnose logs {flags}"))
    }

    fn report(&self, flags: &str) -> Value {
        let run = self.run(&format!("{flags} --format json"));
        let report: Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
        assert_eq!(run.status, Some(i32::from(report["suspects"] != json!([]))));
        report
    }
}

/// Such as `host Gpu03`, with a question mark unless it is certain.
fn suspects(report: &Value) -> Vec<String> {
    let words = |it: &Value| {
        let doubt = if it["certain"] == true { "" } else { "?" };
        format!("{} {}{doubt}", it["kind"].as_str().unwrap(), it["name"].as_str().unwrap())
    };
    report["suspects"].as_array().unwrap().iter().map(words).collect()
}

fn hosts_of(tests: &Value) -> Vec<Vec<usize>> {
    let host = |name: &Value| name.as_str().unwrap()[3..].parse().unwrap();
    tests.as_array().unwrap().iter().map(|test| test.as_array().unwrap().iter().map(host).collect()).collect()
}

fn all_pairs(hosts: usize) -> impl Iterator<Item = Vec<usize>> {
    (0..hosts).combinations(2)
}

/// A run is as fast as its slowest host.
fn slowest(faults: &[(usize, f64)]) -> impl Fn(&[usize]) -> f64 {
    |hosts| faults.iter().filter(|it| hosts.contains(&it.0)).map(|it| it.1).fold(1.0, f64::min)
}

#[test]
fn planted_hosts_are_found_in_noisy_rounds_of_any_group_size() {
    for (seed, group) in (0..6).zip([2, 2, 2, 2, 4, 4]) {
        let (mut random, mut order) = (Xoshiro256PlusPlus::seed_from_u64(seed), (0..48).collect_vec());
        let mut runs = Vec::new();
        for _ in 0..3 * group {
            order.shuffle(&mut random);
            runs.extend(order.chunks(group).map(<[_]>::to_vec));
        }
        let faults = [(order[0], 0.0), (order[9], 0.5), (order[18], 0.93)];
        let sweep = Sweep::of(runs.clone(), |hosts| slowest(&faults)(hosts) * random.random_range(0.99..1.01));
        let report = sweep.report("");
        assert_eq!(suspects(&report), faults.map(|it| format!("host {}", name(it.0))), "seed {seed}");
        for (suspect, (_, share)) in report["suspects"].as_array().unwrap().iter().zip(faults) {
            assert!((suspect["slowdown_percent"].as_f64().unwrap() - 100.0 * (1.0 - share)).abs() < 1.5, "{suspect}");
        }
        assert_eq!(sweep.report(""), report);
        assert_eq!(suspects(&Sweep::of(runs, |_| random.random_range(0.95..1.05)).report("")), [""; 0], "seed {seed}");
    }
}

#[test]
fn most_runs_may_be_slow() {
    let report = Sweep::of(all_pairs(4), slowest(&[(1, 0.5), (2, 0.6)])).report("");
    assert_eq!(suspects(&report), ["host Gpu01", "host Gpu02"]);
    assert_eq!(suspects(&Sweep::of(all_pairs(4), slowest(&[(3, 0.92)])).report("")), ["host Gpu03"]);
}

#[test]
fn the_next_tests_settle_what_one_round_leaves_open() {
    for group in [2, 4] {
        let (faults, hosts) = ([(5, 0.6), (12, 0.0)], (0..24).collect_vec());
        let sweep = Sweep::of(hosts.chunks(group).map(<[_]>::to_vec), slowest(&faults));
        let report = sweep.report("");
        let doubted = (12..12 + group).chain(4..4 + group).map(|host| format!("host {}?", name(host)));
        assert_eq!(suspects(&report), doubted.collect_vec());
        assert_eq!(sweep.run("--plan --format json").json()["rounds"][0]["tests"], report["next_tests"]);
        sweep.run_all(hosts_of(&report["next_tests"]), slowest(&faults));
        let report = sweep.report("");
        assert_eq!(
            (suspects(&report), &report["next_tests"]),
            (vec!["host Gpu12".into(), "host Gpu05".into()], &json!([]))
        );
    }
}

#[test]
fn a_leaf_shows_as_its_uplinks_or_without_a_fabric_as_a_group() {
    let leaves = |hosts: &[usize], leaf| hosts.iter().any(|it| it / 4 == leaf) && hosts.iter().any(|it| it / 4 != leaf);
    let sweep = Sweep::of(all_pairs(16), |hosts| if leaves(hosts, 2) { 0.5 } else { 1.0 });
    assert_eq!(suspects(&sweep.report(FABRIC)), ["link uplinks of leaf2"]);
    assert_eq!(suspects(&sweep.report("")), ["group Gpu[08-11]"]);
    let inside = Sweep::of(all_pairs(16), |hosts| if hosts.iter().any(|it| it / 4 == 1) { 0.5 } else { 1.0 });
    assert_eq!(suspects(&inside.report(FABRIC)), ["switch leaf1"]);

    // One lucky pair does not join two groups.
    let halves =
        Sweep::of(all_pairs(10), |hosts| if hosts[0] % 2 == hosts[1] % 2 || hosts == [0, 1] { 1.0 } else { 0.3 });
    let found = suspects(&halves.report("")).into_iter().sorted().collect_vec();
    assert_eq!(found, ["group Gpu[00,02,04,06,08]", "group Gpu[01,03,05,07,09]"]);
}

#[test]
fn runs_of_single_gpus_name_the_nic_by_its_pci_address() {
    let sweep = Sweep::of(all_pairs(5), slowest(&[(3, 0.4)]));
    let plan = sweep.run("--plan --each-nic --format json").json();
    for round in plan["rounds"].as_array().unwrap() {
        for (hosts, gpu) in hosts_of(&round["tests"]).into_iter().cartesian_product(0..8) {
            sweep.add(log(
                "all_reduce",
                &hosts,
                gpu..gpu + 1,
                if gpu == 6 && hosts.contains(&3) { 12.0 } else { 48.0 },
            ));
        }
    }
    assert_eq!(suspects(&sweep.report("")), ["nic Gpu03:6"]);
    sweep.run(&format!("{FABRIC} -o found.toml")).fails(1, &[]);
    let repairs = sweep.sandbox.run("compare found.toml --each-repair --format json").json();
    assert_eq!(repairs["rows"][0]["fault"], "NIC 6 of Gpu03, at 25% of its speed");
}

#[test]
fn the_slow_nics_of_a_rail_are_one_suspect() {
    let sweep = Sweep::new();
    for (hosts, gpu) in all_pairs(9).cartesian_product(0..2) {
        sweep.add(log("all_reduce", &hosts, gpu..gpu + 1, if gpu == 1 && hosts[0] < 3 { 5.0 } else { 48.0 }));
    }
    assert_eq!(suspects(&sweep.report("")), ["nic Gpu[00-02]:1"]);
}

#[test]
fn the_written_fabric_predicts_the_logs_and_explains_them() {
    let crosses = |hosts: &[usize]| hosts.iter().filter(|&&host| host < 4).count() == 1;
    let speed = |hosts: &[usize]| slowest(&[(6, 0.4), (13, 0.0)])(hosts).min(if crosses(hosts) { 0.7 } else { 1.0 });
    let sweep = Sweep::of(all_pairs(16), speed);
    for flags in [FABRIC, "--server dgx-h100", ""] {
        sweep.run(&format!("{flags} -o found.toml")).fails(1, &["3 suspects"]);
        let time = |hosts: [usize; 2]| {
            let line = format!(
                "predict found.toml all-reduce --size 4GiB --ranks {} --format json",
                hosts.map(name).join(",")
            );
            sweep.sandbox.run(&line).json()["rows"][0]["time_us"].as_f64().unwrap()
        };
        for pair in [[6, 7], [0, 9], [0, 1]] {
            assert!((time([8, 9]) / time(pair) - speed(&pair)).abs() < 0.01, "{flags}: {pair:?}");
        }
        assert_eq!(
            sweep.sandbox.run("topo found.toml --format json").json()["failed_npus"],
            json!((104..112).collect_vec())
        );
    }
    let again = Sweep::of(all_pairs(12), speed);
    again.sandbox.write("found.toml", sweep.sandbox.read("found.toml"));
    assert_eq!(suspects(&again.report("--topology found.toml")), [""; 0]);
}

#[test]
fn the_prediction_judges_runs_that_have_no_healthy_peer() {
    let all = Sweep::of(all_pairs(6), |_| 0.5);
    assert_eq!((suspects(&all.report("")), suspects(&all.report(FABRIC))), (vec![], vec!["group Gpu[00-05]?".into()]));
    let one = Sweep::of([vec![0, 1]], |_| 0.5);
    assert_eq!(suspects(&one.report(FABRIC))[..2], ["host Gpu00?", "host Gpu01?"]);
    one.run("").fails(2, &["no peer", "--topology"]);
    assert_eq!(suspects(&Sweep::of([vec![0, 1]], |_| 1.0).report(FABRIC)), [""; 0]);
}

#[test]
fn no_log_stops_the_report() {
    let sweep = Sweep::of(all_pairs(6).filter(|pair| pair[1] < 5), slowest(&[(2, 0.5)]));
    sweep.sandbox.write("logs/binary.log", b"\0\x01").write("logs/notes.txt", "tuesday").write("logs/map.png", b"\0");
    sweep.add(log("all_reduce", &[0, 4], 0..8, 0.0));
    // These died before any rank spoke.
    sweep.sandbox.write("logs/x.log", "# Hosts: Gpu05 Gpu00\nsrun: error: Gpu05: task 3: Exited with exit code 1\n");
    sweep.sandbox.write("logs/pair_gpu01-gpu05.log", "");
    let report = sweep.report("");
    assert_eq!(suspects(&report), ["host Gpu05", "host Gpu02"]);
    assert_eq!(
        report["unexplained"],
        json!([{ "log": "logs/10.log", "hosts": ["Gpu00", "Gpu04"], "outcome": "crashed" }])
    );
    assert_eq!((report["failed"].as_array().unwrap().len(), report["skipped"].as_array().unwrap().len()), (3, 2));
    let text = sweep.run("--html page.html").fails(1, &["2 suspects"]).stdout;
    assert!(text.starts_with("Verdict              At fault: Gpu[02,05]\n"), "{text}");
    assert!(sweep.sandbox.read("page.html").contains("slow in 4 of 4 runs"));
}

#[test]
fn a_crash_that_nothing_explains_still_fails_the_check() {
    let sweep = Sweep::of(all_pairs(5), |hosts| if hosts == [1, 3] { 0.0 } else { 1.0 });
    assert_eq!(suspects(&sweep.report("")), ["link Gpu01 to Gpu03?"]);
    assert_eq!(suspects(&Sweep::of(all_pairs(5), |_| 0.0).report("")), ["group Gpu[00-04]?"]);
    let dead = Sweep::of(all_pairs(16), slowest(&[(0, 0.0), (5, 0.0), (10, 0.0)]));
    assert_eq!(suspects(&dead.report(FABRIC)), ["host Gpu00", "host Gpu05", "host Gpu10"]);
}

#[test]
fn a_host_that_crashes_often_is_in_doubt() {
    let crashes = |hosts: &[usize]| hosts[0] == 2 && hosts[1].is_multiple_of(3) || hosts == [7, 8];
    let report = Sweep::of(all_pairs(16), |hosts| if crashes(hosts) { 0.0 } else { 1.0 }).report("");
    assert_eq!(suspects(&report), ["host Gpu02?"]);
    assert_eq!(report["suspects"][0]["evidence"], "crashed in 5 of 15 runs");
}

#[test]
fn a_host_that_dies_before_any_rank_speaks_is_known_by_its_error() {
    let sweep = Sweep::of(all_pairs(4), |_| 1.0);
    (0..2).for_each(|_| sweep.add("Gpu07: Test CUDA failure common.cu:9 'system not yet initialized'\n".into()));
    assert_eq!([suspects(&sweep.report("")), suspects(&sweep.report(FABRIC))], [["host Gpu07"]; 2]);

    let nameless = Sweep::of(all_pairs(4), |_| 1.0);
    nameless.add("Segmentation fault\n".into());
    assert!(nameless.run("").fails(1, &["does not name"]).stdout.contains("A crash on unknown hosts is in 1 log"));

    let missing = Sweep::new();
    let text = "env: 'all_reduce_perf': No such file or directory\nThe launcher exited with exit code 127\n";
    all_pairs(3).for_each(|pair| missing.add(format!("# Hosts: {}\n{text}", pair.into_iter().map(name).join(" "))));
    assert!(missing.report("")["suspects"][0]["evidence"].as_str().unwrap().ends_with("No such file or directory"));
}

#[test]
fn what_no_healthy_run_shows_is_not_cleared() {
    let star = Sweep::of((1..5).map(|host| vec![0, host]), |_| 0.4);
    let report = star.report("");
    assert_eq!(report["hidden_hosts"], json!(["Gpu00"]));
    star.run_all(hosts_of(&report["next_tests"]), slowest(&[(0, 0.4)]));
    assert_eq!(suspects(&star.report("")), ["host Gpu00"]);

    let sweep = Sweep::of(all_pairs(8).filter(|pair| pair[0] / 4 == pair[1] / 4), slowest(&[(0, 0.0)]));
    sweep.add(log("all_gather", &[0, 4, 1, 5, 2, 6, 3, 7], 0..8, 0.0));
    let report = sweep.report(FABRIC);
    assert_eq!(report["hidden_uplinks"], json!(["uplinks of leaf0", "uplinks of leaf1"]));
    assert_eq!(hosts_of(&report["next_tests"])[0], [1, 4, 2, 5, 3, 6]);

    let alone = Sweep::new();
    (0..3).for_each(|host| {
        alone.add(
            log("all_reduce", &[host], 0..1, 0.0)
                .replace("x: Test NCCL failure", "8 2 float sum -1 8 0.00 0.00 0 8 0.00 0.00 0\n#"),
        )
    });
    alone.run("").fails(2, &["one rank each", "MPI=1"]);
}

#[test]
fn peers_have_one_model_of_gpu_one_test_and_one_kind_of_path() {
    let sweep = Sweep::of(all_pairs(4), |_| 1.0);
    all_pairs(3).for_each(|pair| {
        sweep.add(log("all_reduce", &[pair[0] + 4, pair[1] + 4], 0..8, 190.0).replace("H100", "A100"))
    });
    for (folder, busbw) in [("all_gather", 340.0), ("alltoall", 90.0)] {
        for pair in all_pairs(4) {
            let text = log("x", &pair, 0..8, busbw).split_once('\n').unwrap().1.replace("sum", "none");
            sweep.sandbox.write(&format!("logs/{folder}.{}.log", pair.iter().join("-")), text);
        }
    }
    assert_eq!(suspects(&sweep.report("")), [""; 0]);

    let racks = Sweep::new();
    racks.sandbox.write("racks.conf", "BlockName=a Nodes=Gpu[00-03]\nBlockName=b Nodes=Gpu[04-07]");
    for pair in all_pairs(8) {
        let busbw = if pair[0] / 4 != pair[1] / 4 { 330.0 } else { 800.0 * slowest(&[(2, 0.4)])(&pair) };
        racks.add(log("all_reduce", &pair, 0..4, busbw));
    }
    assert_eq!(suspects(&racks.report("--topology racks.conf --server gb200-tray -o found.toml")), ["host Gpu02"]);
    let placed = racks.sandbox.run("place hosts found.toml --count 4 --format json").json();
    assert_eq!(placed["hosts"], json!([4, 5, 6, 7].map(name)));
}

#[test]
fn bad_input_says_what_to_mend() {
    let sweep = Sweep::new();
    sweep.run("").fails(2, &["logs: the folder holds no file"]);
    sweep.add("hello".into());
    sweep.run("").fails(2, &["no file is the log", "logs/0.log"]);
    sweep.add(log("all_reduce", &[0, 1], 0..8, 400.0));
    sweep.add(log("reduce_scatter", &[2, 30], 0..8, 400.0));
    sweep
        .run("")
        .fails(2, &["share no collective and size", "logs/1.log has all-reduce", "logs/2.log has reduce-scatter"]);
    sweep.run(FABRIC).fails(2, &["logs/2.log", "\"Gpu30\"", "did you mean \"Gpu00\""]);
    sweep.run("-o logs/1.log").fails(2, &["would overwrite"]);
    sweep.run("--nic 400Gbps").fails(2, &["--nic", "--topology"]);
    sweep.run("lost").fails(2, &["lost: no such file"]);
    sweep.sandbox.run("diagnose --plan").fails(2, &["--nodelist"]);
    sweep.sandbox.run("diagnose --plan --nodelist a,b=c").fails(2, &["cannot hold the name \"b=c\""]);
    let script = sweep.sandbox.run("diagnose --plan --nodelist a,$(id)").ok();
    assert!(script.contains(" all a '$(id)' &") && script.contains("--nodelist='a,$(id)' "), "{script}");
}

#[test]
fn a_plan_covers_every_host_and_uplink_in_few_rounds() {
    let sandbox = Sweep::new().sandbox;
    let rounds = |flags: &str| {
        let plan = sandbox.run(&format!("diagnose --plan {flags} --format json")).json();
        plan["rounds"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| (it["aim"] == "uplinks", hosts_of(&it["tests"])))
            .collect_vec()
    };
    for hosts in [3, 4, 7, 64] {
        let rounds = rounds(&format!("--nodelist Gpu[00-{:02}]", hosts - 1));
        assert!(rounds.len() <= 4 && rounds.iter().all(|(_, tests)| tests.iter().flatten().all_unique()));
        let tests = rounds.into_iter().flat_map(|it| it.1).collect_vec();
        assert!((0..hosts).all(|host| tests.iter().filter(|test| test.contains(&host)).count() >= 2), "{tests:?}");
    }
    let (uplinks, pairs): (Vec<_>, Vec<_>) = rounds(FABRIC).into_iter().partition(|round| round.0);
    assert_eq!((pairs.len(), uplinks.len()), (3, 2));
    assert!(pairs.iter().flat_map(|it| &it.1).all(|pair| pair[0] / 4 == pair[1] / 4));
    assert_eq!(uplinks[0].1, [[0, 4, 1, 5, 2, 6, 3, 7], [8, 12, 9, 13, 10, 14, 11, 15]]);

    let sweep = Sweep::of(pairs.into_iter().flat_map(|it| it.1), slowest(&[(1, 0.5)]));
    let run_uplinks = |tests: Vec<Vec<usize>>| {
        let speed = |hosts: &[usize]| 320.0 * slowest(&[(1, 0.3), (8, 0.6)])(hosts);
        tests.iter().for_each(|hosts| sweep.add(log("all_gather", hosts, 0..8, speed(hosts))));
    };
    run_uplinks(uplinks.into_iter().flat_map(|it| it.1).collect());
    // The slow host hides the only two runs that would clear the spine.
    let report = sweep.report(FABRIC);
    assert_eq!(suspects(&report), ["host Gpu01", "link uplinks of leaf2?", "switch spine?"]);
    run_uplinks(hosts_of(&report["next_tests"]));
    assert_eq!(suspects(&sweep.report(FABRIC)), ["host Gpu01", "link uplinks of leaf2"]);
}

/// Stands in for nccl-tests. Each rank leaves its host's name, and the first prints the log.
const PROGRAM: &str = r##"#!/bin/sh
rank=${SLURM_PROCID:-$OMPI_COMM_WORLD_RANK} ranks=${SLURM_NTASKS:-$OMPI_COMM_WORLD_SIZE}
own=/run/rank.${SLURM_STEP_ID:-$PMIX_NAMESPACE}
echo "# Rank $rank Group 0 Pid 7 on $(hostname) device $((rank % 2))" >"$own.$rank"
[ "$rank" = 0 ] || exit 0
until [ "$(cat "$own".* | wc -l)" = "$ranks" ]; do sleep 0.1; done
if grep -q ' on c ' "$own".*; then exit 3; fi
echo '# Collective test starting: all_reduce_perf'; cat "$own".*
echo '# size count type redop root time algbw busbw #wrong time algbw busbw #wrong'
echo '1000000000 250000000 float sum -1 10000 100 150 0 10000 100 150 0'
"##;

#[test]
#[ignore = "needs network namespaces, Slurm and Open MPI"]
fn the_real_launchers_run_a_plan() {
    let launchers = [("srun", confined::slurm("")), ("mpirun", confined::open_mpi().into())];
    for (launcher, start) in launchers {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("diagnose --plan --nodelist d,b,a,c --gpus-per-host 2 --emit {launcher} -o plan.sh")).ok();
        sandbox.write("all_reduce_perf", PROGRAM);
        let script = format!("chmod +x all_reduce_perf; export NCCL_TESTS=$PWD\n{start}sh plan.sh logs");
        Run::from(confined::cluster(&["a", "b", "c", "d"], &script).current_dir(sandbox.path("")).output().unwrap())
            .ok();
        let report: Value = serde_json::from_str(&sandbox.run("diagnose logs --format json").stdout).unwrap();
        assert_eq!(
            (suspects(&report), &report["tests"][0]["runs"]),
            (vec!["host c".to_owned()], &json!(3)),
            "{report}"
        );
        let folder = sandbox.path("logs").read_dir().unwrap().next().unwrap().unwrap().path();
        let first = std::fs::read_to_string(folder.join("round1-1.log")).unwrap();
        assert_eq!(
            first.lines().filter_map(|line| line.split_once(" on ")?.1.split(' ').next()).join(""),
            "ddbb",
            "{first}"
        );
    }
}
