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

/// What lies beside the logs in a folder, and is none.
const NO_LOGS: [&str; 12] = ["csv", "conf", "html", "jpg", "md", "pdf", "png", "py", "sh", "svg", "toml", "yaml"];

/// Each file once, with those of a folder and of the folders below it. Hidden ones are left out.
pub fn find(arguments: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in arguments {
        let before = files.len();
        if path.is_dir() {
            walk(path, &mut files).with_context(|| format!("cannot read the folder {}", path.display()))?;
            files[before..].sort_by_cached_key(|file| name_order(&file.to_string_lossy()));
        } else {
            ensure!(path == "-" || path.exists(), "{}: no such file or folder; check the path", path.display());
            files.push(path.clone());
        }
        ensure!(files.len() > before, "{}: the folder holds no file; give the logs of nccl-tests", path.display());
    }
    Ok(files.into_iter().unique_by(|file| file.canonicalize().unwrap_or_else(|_| file.clone())).collect())
}

fn walk(folder: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        match entry.file_name().to_string_lossy().starts_with('.') {
            false if entry.file_type()?.is_dir() => walk(&entry.path(), files)?,
            false
                if entry.path().is_file()
                    && !NO_LOGS.iter().any(|it| entry.path().extension() == Some(it.as_ref())) =>
            {
                files.push(entry.path())
            }
            _ => {}
        }
    }
    Ok(())
}

pub fn read(files: &[PathBuf]) -> Result<Vec<Log>> {
    files.iter().for_each(|file| announce_stdin(&file.to_string_lossy()));
    with_bar("Reading", |done| {
        in_parallel(files, done, |file| Ok(Log::read(&file.to_string_lossy(), Source::read(file))))
    })
}
