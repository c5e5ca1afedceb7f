//! Input past the limits of docs/reference/limits.md, in every command that takes it, under a cap on memory.
#![cfg(target_os = "linux")]

use crate::{Run, Sandbox};

const CAPS: [&str; 2] = ["ulimit -v 1048576", "ulimit -d 1048576"];

/// Every command that takes a topology, with `FILE` in its place.
const TOPOLOGY_COMMANDS: [&str; 7] = [
    "topo FILE",
    "synth FILE",
    "compare FILE",
    "compare FILE --each-link-failure",
    "halo FILE --grid 64x64",
    "calibrate FILE s.json",
    "sim s.json --topology FILE",
];

fn fabric(kind: &str, shape: &str, bandwidth: &str) -> String {
    format!("kind = '{kind}'\nshape = {shape}\nbandwidth = {bandwidth}\nlatency = '1us'")
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("ring.toml", fabric("ring", "[4]", "'1GB/s'"));
    sandbox.run("synth ring.toml --size 4KiB --chunks 1 --algorithm ring -o s.json").ok();
    sandbox
}

/// Each thread takes address space, so their number must not depend on the machine.
fn capped(sandbox: &Sandbox, cap: &str, line: &str) -> Run {
    sandbox.command_after(cap, line).env("RAYON_NUM_THREADS", "2").output().unwrap().into()
}

/// The refusal must come from a check, and not from running out of memory.
#[track_caller]
fn refused(sandbox: &Sandbox, line: &str, phrases: &[&str]) {
    for cap in CAPS {
        let run = capped(sandbox, cap, line);
        assert!(run.status == Some(2) && !run.stderr.contains("out of memory"), "{cap}; {line}: {run:?}");
        assert_eq!(run.fails(2, phrases).stdout, "");
    }
}

#[test]
fn a_fabric_past_the_limits_is_refused_by_every_command() {
    let sandbox = sandbox();
    let cases = [
        (fabric("mesh", "[100000, 100000]", "'1GB/s'"), "1048576"),
        (fabric("torus", "[4294967295, 4294967295, 4294967295]", "'1GB/s'"), "1048576"),
        (fabric("full", "[100000]", "'1GB/s'"), "8388608"),
        (fabric("ring", "[4]", "1e-300"), "1 B/s"),
        ("npus = 4\nfailed_npus = '0-9999999999'".into(), "out of range"),
    ];
    for (text, phrase) in cases {
        sandbox.write("f.toml", text);
        TOPOLOGY_COMMANDS.iter().for_each(|line| refused(&sandbox, &line.replace("FILE", "f.toml"), &[phrase]));
    }
}

#[test]
fn extreme_flags_are_refused() {
    let (sandbox, place) = (sandbox(), "place --version v6e --topology 2x2");
    for command in
        ["synth ring.toml", "synth ring.toml --for msccl", "compare ring.toml", place, "place --pod-type v5p-512"]
    {
        refused(&sandbox, &format!("{command} --chunks 4000000000"), &["--chunks"]);
        refused(&sandbox, &format!("{command} --size 1e30"), &["--size", "1 PiB"]);
    }
    for flag in ["--bandwidth 1e-300", "--dcn-bandwidth 1e-300", "--latency 1e300", "--num-slices 4294967295"] {
        refused(&sandbox, &format!("{place} {flag}"), &[flag.split(' ').next().unwrap()]);
    }
    for line in [
        "synth ring.toml all-to-all --chunks 1000000",
        "synth ring.toml --algorithm ring --chunks 1000000",
        "synth ring.toml --size 1PiB --slow-link 0-1=1e-300",
        "compare ring.toml --sizes 1..1PiB --factor 1.0000001",
        "topo ring.toml --nodes 4294967295 --nic 400Gbps",
        "topo ring.toml --nodes 4 --nics 4294967295 --nic 400Gbps",
        "topo ring.toml --nodes 4 --nic 1e-300Gbps",
        "place --version v6e --topology 2x2 --bandwidth 1B/s",
        "place --pod-type v5p-8192 --size 1PiB --bandwidth 1KB/s",
        "place --pod-type v5p-8192 --mesh a=64,b=64 --size 1PiB --bandwidth 1KB/s",
        "place --version v5p --topology 100000x100000x100000",
        "place --pod-type v6e-4 --mesh a=4294967295,b=4294967295,c=4294967295",
        "halo ring.toml --grid 4294967295x4294967295x4294967295",
        "halo ring.toml --grid 64x64 --halo 4294967295",
        "halo ring.toml --grid 64x64 --speeds 1x4294967295",
        "halo ring.toml --grid 64x64 --cell-rate 1e-300",
        "halo ring.toml --grid 100000x100000 --run",
        "export s.json --to msccl --max-size 1e30 -o a.xml",
        "run s.json --iterations 4294967295",
    ] {
        refused(&sandbox, line, &[]);
    }
    sandbox.write("late.toml", fabric("ring", "[16]", "'1GB/s'").replace("1us", "900000s"));
    refused(&sandbox, "predict late.toml all-reduce", &["11 days"]);
    sandbox.run("synth ring.toml --size 1TB --algorithm ring -o large.json").ok();
    refused(&sandbox, "run large.json", &["smaller size"]);
}

#[test]
fn deep_nesting_is_refused_by_every_reader() {
    let sandbox = sandbox();
    let nest = |head: &str, open: &str, close: &str| format!("{head}{}{}", open.repeat(50_000), close.repeat(50_000));
    let files = [
        nest("shape = ", "[", "]"),
        nest("link = ", "{a = ", "}"),
        nest("", "a.", "") + "a = 1",
        nest("", "[", "]"),
        nest(r#"{"format": "tacos-schedule", "version": 1, "topology": "#, "[", "]") + "}",
        nest("topology: ", "[", "]"),
        nest("topology:\n", "- ", ""),
        nest("<system><cpu>", "<pci busid=\"0\">", "</pci>"),
        nest("<algo>", "<gpu>", "</gpu>"),
    ];
    let other_commands = [
        "synth ring.toml FILE",
        "verify FILE",
        "sim FILE",
        "run FILE",
        "export FILE --to html -o -",
        "calibrate ring.toml FILE",
        "place --pod-type v6e-16 --inventory FILE",
        "place vnpu FILE --cluster FILE",
    ];
    for text in files {
        sandbox.write("deep", text);
        for line in TOPOLOGY_COMMANDS[..2].iter().chain(&other_commands) {
            refused(&sandbox, &line.replace("FILE", "deep"), &["deep"]);
        }
    }
}

#[test]
fn a_job_too_long_to_write_is_refused_before_its_synthesis() {
    let sandbox = Sandbox::new();
    sandbox.write("mesh.toml", fabric("mesh", "[200, 200]", "'50GB/s'"));
    refused(&sandbox, "synth mesh.toml -o s.json", &["-o would write at least 1.60e9 moves", "GiB", "5.00e7"]);
    for listing in ["--all", "--format csv"] {
        refused(&sandbox, &format!("synth mesh.toml {listing}"), &["1.60e9", "--npu"]);
    }
    refused(&sandbox, "place --version v5p --topology 16x16x24 --collective all-reduce -o s.json", &["7.55e7"]);
    assert_eq!(sandbox.files(), ["mesh.toml"]);
}

#[test]
fn the_limit_on_moves_is_exact_and_spares_what_is_cut_or_filtered() {
    let sandbox = sandbox();
    // Twelve shares must move, and the four that go across the ring take two transfers each.
    let synth = "synth ring.toml all-to-all --chunks 1 --algorithm direct";
    sandbox.run(&format!("{synth} --max-moves 11 -o a.json")).fails(2, &["at least 12 moves"]);
    sandbox.run(&format!("{synth} --max-moves 15 -o a.json")).fails(2, &["at least 16 moves"]);
    sandbox.run("sim s.json --max-moves 11 -o a.json").fails(2, &["at least 12 moves"]);
    sandbox.run("halo ring.toml --grid 64x64 --max-moves 1 -o a.json").fails(2, &["--max-moves"]);
    assert!(!sandbox.path("a.json").exists());
    for flags in ["--max-moves 16 -o a.json", "--max-moves 1", "--max-moves 1 --format csv --npu 0"] {
        sandbox.run(&format!("{synth} {flags}")).ok();
    }
}

#[test]
fn running_out_of_memory_is_an_error_and_no_abort() {
    let sandbox = Sandbox::new();
    // Within the limits, and too small to be worth an estimate.
    sandbox.write("f.toml", fabric("mesh", "[500, 500]", "'1GB/s'"));
    capped(&sandbox, "ulimit -d 16384", "topo f.toml").fails(2, &["out of memory"]);
}
