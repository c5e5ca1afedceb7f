//! The logs that the arguments name.

use crate::cli::args::inputs::announce_stdin;
use crate::cli::output::progress::with_bar;
use crate::formats::text::Source;
use crate::support::host_list::name_order;
use crate::support::parallel::in_parallel;
use crate::tools::diagnose::Log;
use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

/// What lies beside the logs in a folder, and is none.
const NO_LOGS: [&str; 12] = ["csv", "conf", "html", "jpg", "md", "pdf", "png", "py", "sh", "svg", "toml", "yaml"];

/// Each file once, with those of a folder and of the folders below it. Hidden ones are left out.
pub fn find(arguments: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in arguments {
        let before = files.len();
        if path.is_dir() {
            files.extend(walk(path).with_context(|| format!("cannot read the folder {}", path.display()))?);
        } else {
            ensure!(
                path.as_os_str() == "-" || path.exists(),
                "{}: no such file or folder; check the path",
                path.display()
            );
            files.push(path.clone());
        }
        ensure!(files.len() > before, "{}: the folder holds no file; give the logs of nccl-tests", path.display());
    }
    Ok(files.into_iter().unique_by(|file| file.canonicalize().unwrap_or_else(|_| file.clone())).collect())
}

fn walk(folder: &Path) -> Result<Vec<PathBuf>, walkdir::Error> {
    let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
    let is_log = |file: &PathBuf| file.is_file() && !NO_LOGS.iter().any(|it| file.extension() == Some(it.as_ref()));
    let entries = WalkDir::new(folder).sort_by_key(|entry| name_order(&entry.file_name().to_string_lossy()));
    entries.into_iter().filter_entry(is_shown).map_ok(DirEntry::into_path).filter_ok(is_log).collect()
}

pub fn read(files: &[PathBuf]) -> Result<Vec<Log>> {
    files.iter().for_each(|file| announce_stdin(&file.to_string_lossy()));
    with_bar("Reading", |done| {
        in_parallel(files, done, |file| Ok(Log::read(&file.to_string_lossy(), Source::read(file))))
    })
}
