//! The tests of the command and of the public API, in one binary to save link time, and the helpers that they share.

mod answers;
mod api;
mod architecture;
mod calibrate;
mod cli;
mod cluster;
mod collective_files;
#[path = "../common/mod.rs"]
#[allow(dead_code, reason = "the internal tests use the rest")]
mod common;
mod compare;
mod confined;
mod critical_path;
mod diagnose;
mod engines;
mod export;
mod export_msccl;
mod faults;
mod flags;
mod gate;
mod grids;
mod groups;
mod halo;
mod host_names;
mod hosts;
mod html;
mod ibsim;
mod import;
mod import_gpu;
mod interpreter;
mod interrupts;
mod launch_lines;
mod limits;
mod live_fabric;
mod machines;
mod matrix;
mod model_config;
mod place_hosts;
mod place_mesh;
mod place_tpu;
mod place_vnpu;
mod predict;
mod predict_links;
mod readme;
mod reducing;
mod reports;
mod rounds;
mod run;
mod run_confined;
mod same_bits;
mod schedule_file;
mod schedule_stream;
mod step;
mod step_frameworks;
mod step_model;
mod step_times;
mod textbook;
mod topology;
mod what_if;

use common::repo_path;
use std::path::PathBuf;
use std::process::{Command, Output};

/// Runs `tacos` in an empty folder. `line` is split at white space.
pub fn tacos(line: &str) -> Run {
    Sandbox::new().run(line)
}

/// A temporary folder to run `tacos` in, so that files go by their bare names.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// The fabric that the library reads in `text`.
    pub fn topology(&self, text: &str) -> tacos::Topology {
        tacos::Topology::read(self.write("fabric", text).path("fabric")).unwrap().0
    }

    /// The command for `line`, split at white space, for tests that set up more than arguments.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tacos"));
        command.args(line.split_whitespace()).current_dir(self.0.path());
        command.env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE");
        command
    }

    /// As [`Self::command`], after a shell has run `setup`, such as `ulimit -n 32`.
    pub fn command_after(&self, setup: &str, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-ec", &format!("{setup}; exec \"$@\""), "sh", env!("CARGO_BIN_EXE_tacos")]);
        command.args(line.split_whitespace()).current_dir(self.0.path());
        command
    }

    /// The names of its files, in order.
    pub fn files(&self) -> Vec<String> {
        let names = self.0.path().read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        std::collections::BTreeSet::from_iter(names).into_iter().collect()
    }

    pub fn run(&self, line: &str) -> Run {
        self.command(line).output().unwrap().into()
    }

    pub fn run_with_stdin(&self, line: &str, stdin: impl Into<Vec<u8>>) -> Run {
        assert_cmd::Command::from_std(self.command(line)).write_stdin(stdin).output().unwrap().into()
    }
}

/// What one run of `tacos` left behind.
#[derive(Debug)]
pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Run {
    /// Asserts success and returns standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }

    /// Asserts success and parses standard output.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts the exit status, and that standard error holds each phrase.
    #[track_caller]
    pub fn fails(self, status: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "expected {phrases:?} in: {}", self.stderr);
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no {phrase:?} in: {}", self.stderr);
        }
        self
    }
}
