//! Real signals, sent while output files are being written.
#![cfg(target_os = "linux")]

use crate::Sandbox;
use std::fs::{File, read_dir};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const HUP: i32 = 1;
const INT: i32 = 2;
const KILL: i32 = 9;
const TERM: i32 = 15;

/// With so few descriptors the drafts get names, as on a file system that has no unnamed files.
const NAMED_DRAFTS: &str = "ulimit -n 32";

/// Starts tacos, and returns once `ready` holds of its process id.
fn start(sandbox: &Sandbox, setup: &str, line: &str, ready: impl Fn(u32) -> bool) -> Child {
    let mut command = sandbox.command_after(setup, line);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while !ready(child.id()) {
        assert_eq!(child.try_wait().unwrap(), None, "it ended before the signal");
        std::thread::sleep(Duration::from_millis(2));
    }
    child
}

fn send(child: &Child, signal: i32) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap().success());
}

/// Ends it by `signal`. A shell starts its background jobs, which these tests may be, with SIGINT off.
fn end(mut child: Child, signal: i32) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let signal = if ignored.unwrap() >> (signal - 1) & 1 == 1 { TERM } else { signal };
    send(&child, signal);
    assert_eq!(child.wait().unwrap().signal(), Some(signal));
}

/// The drafts with data in them: those that have a name, and those that the process holds open without one.
fn drafts(sandbox: &Sandbox, process: u32) -> usize {
    let open = read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten().map(|entry| entry.path());
    let unnamed = open.filter(|file| file.read_link().is_ok_and(|path| path.to_string_lossy().ends_with("(deleted)")));
    let named = sandbox.files().into_iter().filter(|name| name.starts_with(".tacos-")).map(|name| sandbox.path(&name));
    unnamed.chain(named).filter(|file| file.metadata().is_ok_and(|file| file.len() > 0)).count()
}

fn has_unnamed_files(sandbox: &Sandbox) -> bool {
    use std::os::unix::fs::OpenOptionsExt;
    File::options().write(true).custom_flags(libc::O_TMPFILE).open(sandbox.path("")).is_ok()
}

/// An export of eight traces that stalls at the last, which is a pipe that nobody reads.
fn stalled_export(setup: &str) -> (Sandbox, Child) {
    let sandbox = Sandbox::new();
    sandbox.write("t.0.et", "old").run("synth ring-8 --algorithm ring -o s.json").ok();
    assert!(Command::new("mkfifo").arg(sandbox.path("t.7.et")).status().unwrap().success());
    let child = start(&sandbox, setup, "export s.json --to chakra -o t", |process| drafts(&sandbox, process) >= 7);
    (sandbox, child)
}

#[test]
fn an_interrupted_schedule_file_leaves_the_old_one_and_nothing_else() {
    let sandbox = Sandbox::new();
    sandbox.write("s.json", "old");
    for signal in [INT, TERM].into_iter().chain(has_unnamed_files(&sandbox).then_some(KILL)) {
        let line = "place --version v5p --topology 8x16x16 --collective all-reduce --effort quick -o s.json";
        end(start(&sandbox, "true", line, |process| drafts(&sandbox, process) > 0), signal);
        assert_eq!((sandbox.files(), sandbox.read("s.json")), (vec!["s.json".into()], "old".into()));
    }
}

#[test]
fn an_interrupted_set_of_traces_leaves_none() {
    for (setup, signal) in [("true", TERM), (NAMED_DRAFTS, INT), (NAMED_DRAFTS, TERM), (NAMED_DRAFTS, HUP)] {
        let (sandbox, child) = stalled_export(setup);
        assert!(setup != NAMED_DRAFTS || sandbox.files()[0].starts_with(".tacos-"));
        end(child, signal);
        assert_eq!(sandbox.files(), ["s.json", "t.0.et", "t.7.et"]);
        assert_eq!(sandbox.read("t.0.et"), "old");
    }
}

#[test]
fn a_signal_that_was_turned_off_stays_off() {
    let (sandbox, mut child) = stalled_export(&format!("{NAMED_DRAFTS}; trap '' HUP"));
    send(&child, HUP);
    // Opened for both ends, a pipe does not wait for a writer that may be gone.
    let _reader = File::options().read(true).write(true).open(sandbox.path("t.7.et")).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(sandbox.files()[1..], (0..8).map(|rank| format!("t.{rank}.et")).collect::<Vec<_>>());
}
