//! Output files, written whole or not at all.

use super::draft::{Draft, folder};
use super::progress::{self, Done};
use crate::cli::output;
use anyhow::{Context, bail};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

/// The most symbolic links to follow, as in Linux.
const MAX_SYMLINKS: usize = 40;
/// File descriptors to leave free while the drafts of several files are open.
const SPARE_DESCRIPTORS: u64 = 64;

/// A path that was found writable. Open it before long work, so that a typo costs no wait.
pub struct OutputFile {
    path: PathBuf,
    target: Destination,
}

enum Destination {
    Stdout,
    /// A device, a pipe or an inherited descriptor, which a rename would destroy or miss.
    Stream,
    /// An ordinary file, with symlinks followed so that they survive the rename.
    File(PathBuf),
}

impl OutputFile {
    /// Checks `path` and leaves nothing behind. `-` is standard output.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let target = find_target(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path: path.to_owned(), target })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the file takes over standard output, so that a report must stay off it.
    pub fn is_stdout(&self) -> bool {
        matches!(self.target, Destination::Stdout)
    }

    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        self.write_with_bar(|out, _| write(out))
    }

    /// As [`Self::write`], for a writer that reports its progress.
    pub fn write_with_bar(&self, write: impl FnOnce(&mut dyn Write, Done<'_>) -> io::Result<()>) -> anyhow::Result<()> {
        let work = |done: Done<'_>| self.draft(true, |out| write(out, done));
        let draft = match self.target {
            Destination::File(_) => progress::with_bar("Writing", work)?,
            _ => progress::while_printing("Writing", work)?,
        };
        Draft::publish(draft.as_slice()).with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Writes files that belong together. None appears until all are complete.
    pub fn write_set(files: &[Self], contents: &[Vec<u8>]) -> anyhow::Result<()> {
        let descriptors = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(0);
        let keep_open = files.len() as u64 + SPARE_DESCRIPTORS <= descriptors;
        let mut drafts = Vec::new();
        progress::with_bar("Writing", |done| {
            files.iter().zip(contents).try_for_each(|(file, bytes)| {
                done(drafts.len() as f64 / files.len() as f64);
                file.draft(keep_open, |out| out.write_all(bytes)).map(|draft| drafts.extend(draft))
            })
        })?;
        Draft::publish(&drafts).context("cannot put the files in place")
    }

    /// A stream gets its data at once, and has no draft.
    fn draft(
        &self,
        keep_open: bool,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<Option<Draft>> {
        let written = match &self.target {
            Destination::Stdout => return output::print_data(write).map(|()| None),
            Destination::Stream => {
                let written = File::options().append(true).open(&self.path).and_then(|out| fill(&out, write));
                output::unless_closed(written).map(|()| None)
            }
            Destination::File(path) => Draft::new(path, keep_open, |file| {
                if let Ok(old) = fs::metadata(path) {
                    file.set_permissions(old.permissions())?;
                }
                fill(file, write)
            })
            .map(Some),
        };
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn find_target(path: &Path) -> anyhow::Result<Destination> {
    if path == Path::new("-") {
        return Ok(Destination::Stdout);
    }
    let mut path = path.to_owned();
    for _ in 0..MAX_SYMLINKS {
        if ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].iter().any(|name| path == Path::new(name)) {
            return Ok(Destination::Stdout);
        }
        if path.starts_with("/dev/fd") || path.starts_with("/proc/self/fd") {
            fs::metadata(&path)?;
            return Ok(Destination::Stream);
        }
        match fs::read_link(&path) {
            Ok(next) => path = folder(&path).join(next),
            Err(_) => return check(path),
        }
    }
    bail!("its symbolic links form a loop; give another path")
}

fn check(path: PathBuf) -> anyhow::Result<Destination> {
    if path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator) {
        bail!("it names a folder; add a file name");
    }
    match fs::metadata(&path) {
        Ok(found) if !found.is_file() => return Ok(Destination::Stream),
        // A rename would replace a file that its owner has made read-only.
        Ok(_) => drop(File::options().append(true).open(&path)?),
        Err(_) if !folder(&path).is_dir() => {
            bail!("the folder {} does not exist; create it or give another path", folder(&path).display())
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error.into()),
    }
    if let Err(error) = Draft::new(&path, true, |_| Ok(())) {
        bail!("no file can be made in {} ({}); give another path", folder(&path).display(), error.kind());
    }
    Ok(Destination::File(path))
}

fn fill(file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    write(&mut out).and_then(|()| out.flush())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_keeps_the_old_file_and_leaves_no_draft() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kept.json");
        fs::write(&path, "old").unwrap();
        for keep_open in [true, false] {
            let written = OutputFile::open(&path).unwrap().draft(keep_open, |out| {
                out.write_all(&[b'x'; 100_000])?;
                Err(io::ErrorKind::StorageFull.into())
            });
            assert!(written.is_err());
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
