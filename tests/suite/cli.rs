//! `synth`, `verify` and `sim` end to end: reports, exit statuses and output files.

use crate::{Run, Sandbox, tacos};
use serde_json::{Value, json};
use std::process::Stdio;

/// Each NPU's 1000 bytes need 1.5 us a hop, and go two hops round the ring.
const RING: &str = r#"
npus = 3
bandwidth = "1 GB/s"
latency = "0.5 us"
link = [
  { from = 0, to = 1, duplex = false },
  { from = 1, to = 2, duplex = false },
  { from = 2, to = 0, duplex = false },
]
"#;
const SYNTH: &str = "synth ring.toml --size 3000 --chunks 1";
/// Without latency one chunk takes 3 us over two links, where many small ones would take half of that.
const RELAYED: &str = "synth instant.toml broadcast --size 1200 --chunks 1";
/// Twelve chunks go round a ring in 11 steps, one chunk a message.
const LONG: &str = "synth mesh-4x3 --size 12MiB --chunks 1 --algorithm ring";

fn ring() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .write("ring.toml", RING)
        .write("instant.toml", RING.replace("0.5 us", "0 us").replace("1 GB/s", "0.8 GB/s"));
    sandbox
}

fn ring_with_schedule() -> Sandbox {
    let sandbox = ring();
    sandbox.run(&format!("{SYNTH} -o s.json")).ok();
    sandbox
}

fn edit(sandbox: &Sandbox, change: impl FnOnce(&mut Value)) {
    let mut schedule = serde_json::from_str(&sandbox.read("s.json")).unwrap();
    change(&mut schedule);
    sandbox.write("s.json", schedule.to_string());
}

fn csv_rows(text: &str) -> Vec<csv::StringRecord> {
    csv::Reader::from_reader(text.as_bytes()).records().map(Result::unwrap).collect()
}

#[test]
fn the_json_summary_has_the_known_answer() {
    let summary = ring().run(&format!("{SYNTH} --format json")).json();
    assert_eq!((&summary["npus"], &summary["transfers"]), (&json!(3), &json!(6)));
    assert_eq!((&summary["time_us"], &summary["lower_bound_us"]), (&json!(3.0), &json!(2.999999)));
    assert_eq!(summary["link_use"], json!({"links": 3, "used_links": 3, "mean_percent": 100.0, "max_percent": 100.0}));
    for (key, expected) in [("algbw_gb_per_s", 1.0), ("busbw_gb_per_s", 2.0 / 3.0)] {
        assert!((summary[key].as_f64().unwrap() - expected).abs() < 1e-9, "{key} in {summary}");
    }
    let summary = ring().run(&format!("{RELAYED} --format json")).json();
    for (key, expected) in [("time_us", 3.0), ("gap_percent", 100.0), ("efficiency", 0.5)] {
        assert!((summary[key].as_f64().unwrap() - expected).abs() < 1e-9, "{key} in {summary}");
    }
}

#[test]
fn standard_output_is_the_same_on_every_run() {
    let sandbox = Sandbox::new();
    let run = |threads| sandbox.run(&format!("{LONG} --all --seed 7 --verbose --threads {threads} -o {threads}.json"));
    let (one, four) = (run(1), run(4));
    assert!(one.stderr.contains("simulated in"), "{}", one.stderr);
    assert_eq!(one.ok(), four.ok());
    assert_eq!(sandbox.read("1.json"), sandbox.read("4.json"));
}

#[test]
fn the_table_is_cut_to_a_screen() {
    let rows = |table: &str| table.matches(" copy ").count();
    let screen = tacos(LONG).ok();
    assert_eq!(rows(&screen), 16);
    assert!(screen.contains("16 of 132 transfers. See the rest with --all"), "{screen}");
    assert_eq!(rows(&tacos(&format!("{LONG} --all")).ok()), 132);
    assert!(tacos(&format!("{LONG} --chunk 5")).ok().ends_with("\n11 of 132 transfers.\n"));
    assert!(tacos(&format!("{LONG} --npu 5")).ok().ends_with("See the rest with --all.\n"));
}

#[test]
fn csv_lists_every_transfer_that_passes_the_filters() {
    let all = csv_rows(&tacos(&format!("{LONG} --format csv")).ok());
    assert_eq!(all.len(), 132);
    let part: Vec<_> = all.into_iter().filter(|row| (&row[4] == "5" || &row[5] == "5") && &row[8] == "2").collect();
    assert!(!part.is_empty());
    assert_eq!(csv_rows(&tacos(&format!("{LONG} --format csv --npu 5 --chunk 2")).ok()), part);
}

#[test]
fn routes_show_their_switches_as_text() {
    let sandbox = Sandbox::new();
    sandbox.write("s.json", crate::schedule_file::ALL_REDUCE.replace("hub", r#"=a,\"b\"\n"#));
    let rows = csv_rows(&sandbox.run("sim s.json --format csv").ok());
    let route = "0>=a,\"b\"\n>2";
    assert_eq!(rows[0], vec!["0", "1", "0.000001", "3.000001", "0", "2", "reduce", "2000", "0 1", "0 1", route]);
    let table = sandbox.run("sim s.json").ok();
    assert!(table.contains("0-1  =a,\"b\"\u{fffd}\n"), "{table}");
}

#[test]
fn one_npu_takes_no_time() {
    let sandbox = Sandbox::new();
    sandbox.write("one.toml", "npus = 1");
    let table = sandbox.run("synth one.toml --min-efficiency 1 -o s.json").ok();
    assert!(table.contains(" 0 us, at the lower bound") && !table.contains("NaN") && !table.contains("inf"), "{table}");
    let summary = sandbox.run("sim s.json --format json").json();
    assert_eq!(summary["time_us"], 0.0);
    assert!(!summary.to_string().contains("null"), "{summary}");
}

#[test]
fn a_missed_threshold_exits_1_after_the_results() {
    let sandbox = ring();
    sandbox.run(&format!("{RELAYED} -o s.json")).ok();
    for command in [RELAYED, "sim s.json"] {
        sandbox.run(&format!("{command} --max-time 3us --min-efficiency 49%")).ok();
        let run = sandbox.run(&format!("{command} --max-time 2999ns --min-efficiency 0.9"));
        let run = run.fails(1, &["3 us is over --max-time 2.999 us", "0.5 is under --min-efficiency 0.9"]);
        assert!(run.stdout.contains("Simulated time"));
    }
}

#[test]
fn bad_flags_exit_2_and_write_nothing() {
    let cases = [
        ("--min-efficiency 90", "from 0 to 1"),
        ("--min-efficiency nan", "from 0 to 1"),
        ("--max-time -2ms", "--max-time"),
        ("--threads 0", "--threads"),
        ("--npu 3", "give one from 0 to 2"),
        ("--chunk 3", "give one from 0 to 2"),
        ("--format json --all", "use --format csv"),
    ];
    let sandbox = ring();
    for (flags, phrase) in cases {
        assert_eq!(sandbox.run(&format!("{SYNTH} -o s.json {flags}")).fails(2, &[phrase]).stdout, "");
        assert!(!sandbox.path("s.json").exists());
    }
}

#[test]
fn a_closed_pipe_is_quiet_and_hides_no_missed_threshold() {
    let sandbox = Sandbox::new();
    let run = |flags: &str| -> Run {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        sandbox.command(&format!("synth mesh-4x3 {flags}")).stdout(Stdio::from(writer)).output().unwrap().into()
    };
    for flags in ["--chunks 40 --all", "--format json", "--chunks 40 --format csv", "--chunks 40 -o -"] {
        let run = run(flags);
        assert!(run.status == Some(0) && !run.stderr.contains("error"), "{run:?}");
    }
    run("--max-time 1us -o s.json").fails(1, &["--max-time"]);
    sandbox.run("verify s.json").ok();
}

#[test]
fn colour_needs_a_terminal_and_yields_to_no_color() {
    let sandbox = ring();
    let coloured = |variables: &[&str]| {
        let output = sandbox.command(SYNTH).envs(variables.iter().map(|name| (name, "1"))).output().unwrap();
        Run::from(output).ok().contains('\x1b')
    };
    assert!(!coloured(&[]));
    assert!(coloured(&["CLICOLOR_FORCE"]));
    assert!(!coloured(&["CLICOLOR_FORCE", "NO_COLOR"]));
}

#[test]
fn an_unusable_output_path_is_refused_before_synthesis() {
    let sandbox = ring();
    for (path, phrase) in [("no/s.json", "folder no does not exist"), (".", "a folder"), ("./ring.toml", "overwrite")] {
        let run = sandbox.run(&format!("{SYNTH} -o {path}")).fails(2, &[phrase]);
        assert!(!run.stderr.contains("simulated"), "{}", run.stderr);
    }
    assert_eq!(sandbox.read("ring.toml"), RING);
}

#[cfg(unix)]
#[test]
fn output_files_respect_links_devices_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let sandbox = ring_with_schedule();
    let mode = |name| sandbox.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode("s.json"), mode("ring.toml"));

    sandbox.write("private.json", "old");
    std::fs::set_permissions(sandbox.path("private.json"), PermissionsExt::from_mode(0o600)).unwrap();
    for (link, target) in [("old-link", "private.json"), ("new-link", "new.json")] {
        symlink(target, sandbox.path(link)).unwrap();
        sandbox.run(&format!("{SYNTH} -o {link}")).ok();
        assert!(sandbox.path(link).is_symlink());
        assert_eq!(sandbox.read(target), sandbox.read("s.json"));
    }
    assert_eq!(mode("private.json"), 0o600);

    assert_eq!(sandbox.run(&format!("{SYNTH} -o /dev/stdout")).ok(), sandbox.read("s.json"));
    assert!(sandbox.run(&format!("{SYNTH} -o /dev/null")).ok().contains("Simulated time"));
}

#[test]
fn verify_reads_what_synth_pipes() {
    let sandbox = ring();
    let schedule = sandbox.run(&format!("{SYNTH} -o -")).ok();
    let verdict = sandbox.run_with_stdin("verify - --format json", schedule).json();
    assert_eq!((&verdict["valid"], &verdict["time_us"]), (&json!(true), &json!(3.0)));
}

#[test]
fn a_schedule_that_breaks_the_model_exits_1() {
    let sandbox = ring_with_schedule();
    edit(&sandbox, |schedule| drop(schedule["transfers"].as_array_mut().unwrap().pop()));
    for command in ["verify s.json", "sim s.json"] {
        assert_eq!(sandbox.run(command).fails(1, &["s.json is not a valid schedule"]).stdout, "");
    }
    let verdict: Value =
        serde_json::from_str(&sandbox.run("verify s.json --format json").fails(1, &[]).stdout).unwrap();
    assert!(verdict["valid"] == false && verdict["violation"].is_string(), "{verdict}");
}

#[test]
fn sim_closes_idle_gaps() {
    let sandbox = ring_with_schedule();
    let tight = sandbox.read("s.json");
    edit(&sandbox, |schedule| {
        schedule["transfers"][5]["hops"][0]["start_us"] = json!(10);
        schedule["time_us"] = json!(11.5);
    });
    let summary = sandbox.run("sim s.json --format json -o s.json").json();
    assert_eq!((&summary["written_time_us"], &summary["time_us"]), (&json!(11.5), &json!(3.0)));
    assert_eq!(sandbox.read("s.json"), tight);
}

#[test]
fn sim_replays_on_a_changed_fabric() {
    let sandbox = ring_with_schedule();
    sandbox.write("fast.toml", RING.replace("1 GB/s", "2 GB/s"));
    assert_eq!(sandbox.run("sim s.json --topology fast.toml --format json -o fast.json").json()["time_us"], 2.0);
    assert_eq!(sandbox.run("verify fast.json --format json").json()["time_us"], 2.0);
    assert_eq!(sandbox.run("sim s.json --slow-link 0-1=0.5 --format json").json()["time_us"], 5.0);

    sandbox.write("other.toml", RING.replace("from = 2, to = 0", "from = 0, to = 2"));
    sandbox.run("sim s.json --topology other.toml").fails(2, &["s.json", "2->0"]);
    sandbox.run("sim s.json --fail-link 1-2").fails(2, &["1->2"]);
    sandbox.run("sim - --topology -").fails(2, &["standard input"]);
}

#[test]
fn every_command_has_an_example_in_its_help_and_a_section_in_the_man_page() {
    let help = tacos("--help").ok();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert!(commands.contains(&"synth"), "{help}");
    let man = tacos("man").ok();
    for command in commands.into_iter().filter(|command| !["", "help"].contains(command)).chain(["place vnpu"]) {
        assert!(man.contains(&format!(".SH \"TACOS {}\"", command.to_uppercase())), "no {command} in the man page");
        let help = tacos(&format!("{command} --help")).ok();
        assert!(help.contains("Example") && help.contains(&format!("  tacos {command}")), "{help}");
    }
}

#[cfg(unix)]
#[test]
fn bash_completes_commands_flags_and_values() {
    let sandbox = Sandbox::new();
    sandbox.write("complete.sh", tacos("completions bash").ok());
    for (typed, offered) in [("sy", "synth"), ("place vnpu --pol", "--policy"), ("export s.json --to ch", "chakra")] {
        let script = format!(
            r#". ./complete.sh; COMP_WORDS=(tacos {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _tacos tacos "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD - 1]}}"; echo "${{COMPREPLY[@]}}""#
        );
        let output = std::process::Command::new("bash").args(["-c", &script]).current_dir(sandbox.path("")).output();
        assert_eq!(Run::from(output.unwrap()).ok().trim(), offered);
    }
    assert!(tacos("completions zsh").ok().starts_with("#compdef tacos"));
    tacos("completions csh").fails(2, &["bash"]);
}
