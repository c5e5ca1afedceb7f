//! The inputs that `suite` and `internal` share.

pub mod calibrate;
pub mod critical_path;
pub mod fabrics;
pub mod import;
pub mod import_gpu;
pub mod interpreter;

use std::path::{Path, PathBuf};

/// A file of the repository.
pub fn repo_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
