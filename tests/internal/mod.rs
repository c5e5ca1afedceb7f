//! The tests that need private items. They are compiled into the library: `cargo test --lib internal::`.

mod bounds;
mod calibrate;
mod cluster;
mod collective_files;
#[path = "../common/mod.rs"]
mod common;
mod critical_path;
mod exhaustive;
mod grid;
mod import;
mod import_gpu;
mod interpreter;
mod judges;
mod laws;
mod model_config;
mod one_graph;
mod place_hosts;
mod place_mesh;
mod place_tpu;
mod place_vnpu;
mod planning;
mod predict;
mod published;
mod published_steps;
mod runtime;
mod schedule_file;
mod step;
mod textbook;
mod topology;

use common::repo_path;
