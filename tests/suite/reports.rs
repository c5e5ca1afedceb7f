//! What all reports have in common: their width, their units, their silence, their first line, and the hosts' names.

use crate::common::calibrate::{SIZES, measured_on};
use crate::{Run, Sandbox, tacos};
use rayon::prelude::*;
use serde_json::Value;
use tacos::Kind;

const LONG: &str = "ip-10-200-131-7.accelerated-training-pool.us-west-2.compute";
const FAULTS: &str = "--slow-nic gpu3:1=0.5 --fail-link east-spine1";
const STEP: &str = "axes = 'tp=2,dp=4'\n[[traffic]]\naxis = 'dp'\nkind = 'reduce-scatter'\nsize = '2 GiB'\noverlap = true\n\
                    name = 'the gradients of the experts in all layers of the model, in one bucket'";

/// `c.toml` has the hosts `STEM1` to `STEM4` of two NPUs, two on each leaf, and two spines.
fn cluster(stem: &str) -> Sandbox {
    let host = |at: u32| format!("{{ name = '{stem}{}', npus = '{}-{}' }}", at + 1, 2 * at, 2 * at + 1);
    let inside = |at: u32| format!("{{ from = {}, to = {}, bandwidth = '300 GB/s' }}", 2 * at, 2 * at + 1);
    let text = format!(
        "npus = 8\ngpu = 'h100'\nswitches = ['east', 'west', 'spine0', 'spine1']\nbandwidth = '50 GB/s'\nlatency = '1 us'\n\
         hosts = [{}]\nlink = [{}, {{ from = '0-3', to = 'east' }}, {{ from = '4-7', to = 'west' }}, \
         {{ from = ['east', 'west'], to = ['spine0', 'spine1'], bandwidth = '100 GB/s' }}]",
        [0, 1, 2, 3].map(host).join(", "),
        [0, 1, 2, 3].map(inside).join(", ")
    );
    let sandbox = Sandbox::new();
    sandbox.write("c.toml", text).write("step.toml", STEP);
    sandbox
}

fn log(hosts: [&str; 2], busbw: f64) -> String {
    let devices: Vec<_> = hosts.into_iter().flat_map(|host| (0..8).map(move |device| (host, device))).collect();
    measured_on(Kind::AllGather, &devices, &SIZES, 60.0, busbw)
}

/// The words of a text, whatever its columns and its line breaks.
fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_has(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(words(text).contains(phrase), "no {phrase:?} in:\n{text}"));
}

#[test]
fn every_report_fits_opens_with_its_verdict_and_needs_no_note() {
    let sandbox = cluster(LONG);
    let job = format!("c.toml --slow-nic {LONG}3:1=0.5 --fail-link east-spine1");
    sandbox.run(&format!("synth {job} --size 64MiB --chunks 1 --effort quick -o s.json")).ok();
    sandbox.run("synth dgx1 --size 64MiB --algorithm ring --chunks 1 -o ring.json").ok();
    sandbox.run("export ring.json --to msccl -o ring.xml").ok();
    sandbox.write("a.log", log([&format!("{LONG}1"), &format!("{LONG}-b")], 300.0));
    let reports = [
        (format!("synth {job} --collective all-reduce --size 8GiB --effort quick"), "Simulated time"),
        ("sim s.json --all".into(), "Simulated time"),
        ("sim s.json --critical-path".into(), "Simulated time"),
        ("sim ring.xml --topology dgx1 --size 64MiB".into(), "Simulated time"),
        ("verify s.json".into(), "Verdict"),
        ("verify ring.xml".into(), "Verdict"),
        ("topo".into(), "Topology"),
        (format!("topo {job}"), "NPUs"),
        (format!("compare {job} --sizes 1MiB,8GiB --effort quick"), "Synthesized"),
        ("compare dgx-h100 all-reduce --sizes 1KiB,8GiB --effort quick".into(), "Synthesized"),
        (format!("compare {job} --size 1MiB --chunks 1 --each-link-failure"), "Cables"),
        (format!("predict {job} --routing ecmp --ranks 0,1,4,5,2,3,6,7"), "Predicted time"),
        (format!("step c.toml step.toml --fail-link {LONG}1:0-east --effort quick"), "Communication"),
        ("calibrate dgx-h100 a.log --no-fit".into(), "Verdict"),
        (format!("calibrate dgx-h100 {} --no-fit", ["a.log"; 5].join(" ")), "Verdict"),
        (format!("halo {job} --grid 8192x8192"), "Predicted step"),
        ("place --version v5p --topology 2x2x4 --num-slices 2 --mesh data=2,fsdp=16 --size 1MiB".into(), "Slice"),
        ("place --pod-type v5p-1024 --size 1MiB".into(), "v5p-1024"),
        ("place vnpu --cores 4 --level high --dvpp null".into(), "Template"),
        ("run ring.json --iterations 1".into(), "Result"),
        ("probe --ranks 2 --duration 1ms".into(), "Slowest pair"),
    ];
    let check = |(line, opening): &(String, &str)| {
        let Run { status, stdout, stderr } = sandbox.run(line);
        // A busy machine makes any command slow enough to report its progress.
        let is_silent = stderr.lines().all(|line| line.contains(" 00:"));
        let in_suitable_units = words(&stdout).split(' ').collect::<Vec<_>>().windows(2).all(|pair| {
            pair[1].trim_end_matches([',', ')', ';']) != "us"
                || pair[0].parse::<f64>().ok().is_none_or(|micros| micros < 1000.0)
        });
        let fits = stdout.lines().all(|line| line.chars().count() <= 120);
        let is_good = status == Some(0) && is_silent && in_suitable_units && fits && stdout.starts_with(opening);
        (!is_good).then(|| format!("$ tacos {line}\n{stderr}{stdout}"))
    };
    let wrong: Vec<_> = reports.par_iter().filter_map(check).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_note_is_one_line_of_a_log_and_quiet_silences_it_but_no_error() {
    let noted = tacos("predict ring-8 --size 1GiB").fails(0, &["plain model"]).stderr;
    assert_eq!(noted.lines().count(), 1, "{noted}");
    let quiet = tacos("predict ring-8 --size 1GiB --chunks 2 --quiet --max-time 1ms").fails(1, &[]).stderr;
    assert!(quiet.starts_with("error: ") && quiet.ends_with(" ms is over --max-time 1 ms\n"), "{quiet}");
}

#[test]
fn a_near_miss_does_not_read_as_a_tie() {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", "kind = 'ring'\nnpus = 2\nbandwidth = '1 GB/s'\nlatency = '1 ns'");
    sandbox.run("synth t.toml --size 4MB --max-time 2ms").fails(1, &["of 2.000001 ms is over --max-time 2 ms"]);
}

#[test]
fn a_long_schedule_is_listed_only_on_request() {
    let line = "synth torus-8x8 --algorithm ring --chunks 1";
    let report = tacos(line).ok();
    assert!(report.contains("carry 4032 transfers") && !report.contains("Step"), "{report}");
    assert!(tacos(&format!("{line} --chunk 0")).ok().contains("Step"));
}

#[test]
fn a_loss_that_the_bound_does_not_prove_says_nothing_of_it() {
    let line = "synth dgx1 all-reduce --size 1MiB --effort quick --fail-link 0-1";
    assert_eq!(tacos(&format!("{line} --format json")).json()["proven_loss_percent"], 0.0);
    let report = tacos(line).ok();
    assert!(report.lines().any(|line| line.starts_with("Loss") && line.ends_with("without the faults")), "{report}");
}

#[test]
fn reports_name_hosts_and_their_faults() {
    let sandbox = cluster("gpu");
    let report = sandbox.run(&format!("synth c.toml {FAULTS} --chunks 1 --effort quick -o s.json")).ok();
    assert_has(&report, &["8 NPUs in 4 hosts", "NIC 1 of gpu3, at 50% of its speed; link east-spine1, down"]);
    assert_has(&report, &["Bottleneck the 2 links into gpu3, 75 GB/s in all"]);
    assert_has(&sandbox.run("sim s.json --critical-path").ok(), &[" gpu3:"]);
    assert_has(&sandbox.run("topo c.toml --fail-node gpu[2-3]").ok(), &["Hosts 4 (gpu[1-4]) Faults host gpu2, down"]);
    assert_has(&sandbox.run("topo c.toml --fail-npu 1,3,4-5").ok(), &["Failed NPUs gpu[1-2]:1, gpu3 "]);
    assert_has(&sandbox.run("topo c.toml --format dot").ok(), &["{ label=\"gpu2\"; 2 [label=0]; 3 [label=1]; }"]);
    assert_has(&sandbox.run("export s.json --to perfetto -o -").ok(), &["\"gpu3:1\"", "gpu3:1->west (25 GB/s)"]);
    assert_has(&sandbox.run("step c.toml step.toml --effort quick").ok(), &["out of gpu1"]);
    assert_has(&sandbox.run("halo c.toml --grid 64x64").ok(), &["7 gpu4:1"]);

    let mut file: Value = serde_json::from_str(&sandbox.read("s.json")).unwrap();
    file["transfers"] = Value::Array(Vec::new());
    sandbox.write("s.json", file.to_string()).run("verify s.json").fails(1, &["ends without chunk", " is gpu1:"]);
}

#[test]
fn npu_and_cables_at_take_hosts() {
    let sandbox = cluster("gpu");
    sandbox.run("synth c.toml --chunks 1 --effort quick -o s.json").ok();
    let listed = |npus: &str| sandbox.run(&format!("sim s.json --format csv --npu {npus}"));
    assert_eq!(listed("gpu2:1").ok(), listed("3").ok());
    assert_eq!(listed("gpu1:1,gpu2").ok(), listed("1-3").ok());
    assert_ne!(listed("gpu2").ok(), listed("3").ok());
    listed("gpu22").fails(2, &["--npu", "did you mean \"gpu2\""]);
    listed("8").fails(2, &["--npu 8 does not exist"]);

    let line = "compare c.toml --size 1MiB --chunks 1 --each-link-failure --format json --cables-at";
    let cables = |at: &str, key: &str| {
        let report = sandbox.run(&format!("{line} {at}")).json();
        let mut names: Vec<_> = report["failures"].as_array().unwrap().iter().map(|row| row[key].to_string()).collect();
        names.sort();
        names.join(" ").replace('"', "")
    };
    assert_eq!(cables("gpu2", "name"), "gpu2:0-east gpu2:0-gpu2:1 gpu2:1-east");
    assert_eq!(cables("gpu4:1,spine0", "cable"), "6-7 7-west east-spine0 west-spine0");
    sandbox.run(&format!("{line} gpu44")).fails(2, &["--cables-at", "unknown host"]);
    sandbox.run(&format!("{line} spine7")).fails(2, &["--cables-at", "unknown switch"]);
}

#[test]
fn a_schedule_file_and_json_keep_the_faults() {
    let sandbox = cluster("gpu");
    let faults = format!("{FAULTS} --fail-npu gpu1:0 --fail-node gpu4");
    sandbox.run(&format!("topo c.toml {faults} -o c.json")).ok();
    let as_toml = |fabric: &str| sandbox.run(&format!("topo {fabric} --format toml")).ok();
    assert_eq!(as_toml("c.json"), as_toml(&format!("c.toml {faults}")));

    sandbox.run(&format!("synth c.toml {faults} --chunks 1 --effort quick -o s.json")).ok();
    assert_eq!(sandbox.run("sim s.json -o -").ok(), sandbox.read("s.json"));
    let file: Value = serde_json::from_str(&sandbox.read("s.json")).unwrap();
    let changed = |pointer: &str, value: Value| {
        let mut file = file.clone();
        *file["topology"].pointer_mut(pointer).unwrap() = value;
        sandbox.write("t.json", file.to_string()).run("verify t.json")
    };
    assert!(!changed("/faults", Value::Null).ok().contains("Faults"));
    for (pointer, value, cause) in [
        ("/faults/dead_npus/0", 2, "dead NPU 2 is not among `failed_npus`"),
        ("/faults/slow_links/0/link", 99, "slow link 99"),
        ("/faults/slow_links/0/intact_bytes_per_second", 0, "out of range"),
        ("/faults/dead_links/0/before", 99, "before link 99"),
        ("/faults/dead_links/0/to", 12, "two of the 12 nodes"),
        ("/links/0/from", 0, "ends at a failed NPU"),
    ] {
        changed(pointer, value.into()).fails(2, &["t.json:1:", cause]);
    }
}

#[test]
fn many_logs_get_a_verdict_and_a_line_each() {
    let (sandbox, mut line) = (Sandbox::new(), "calibrate dgx-h100 --no-fit --gate".to_owned());
    for pair in 0..8 {
        let hosts = [2 * pair, 2 * pair + 1].map(|host| format!("gpu{host:02}"));
        sandbox.write(&format!("{pair}.log"), log([&hosts[0], &hosts[1]], if pair == 5 { 100.0 } else { 350.0 }));
        line += &format!(" {pair}.log");
    }
    let report = sandbox.run(&line).fails(1, &["5.log"]).stdout;
    assert!(
        words(&report).starts_with("Verdict fail: flaws in 1 of 8 tables: all-gather on gpu[10-11] (slow)"),
        "{report}"
    );
    assert_has(&report, &["Flaws 5.log gpu[10-11] all-gather 16"]);
    assert_eq!(report.matches(".log").count(), 8);
    assert!(words(&sandbox.run(&line.replace(" 5.log", "")).ok()).starts_with("Verdict pass: no flaw in 7 tables"));
}
