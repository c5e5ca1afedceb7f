//! The file through which rank 0 hands the id to the other ranks.

use crate::cli::CheckFailed;
use crate::cli::output::draft::folder;
use crate::formats::text::{Source, Stream};
use crate::runtime::{Deadline, RunError, UniqueId};
use anyhow::{Context, bail, ensure};
use std::hash::Hasher;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tempfile::NamedTempFile;

const LIMIT: u64 = 4096;
const POLL: Duration = Duration::from_millis(10);
/// How long the maker of an id gets to answer, and how long until it is asked again.
const PROBE: Duration = Duration::from_secs(2);

pub struct IdFile {
    path: PathBuf,
    /// Anyone could have put a file there.
    in_shared_folder: bool,
}

impl IdFile {
    pub fn at(path: &Path) -> anyhow::Result<Self> {
        ensure!(path != Path::new("-"), "--id-file needs a file that all ranks can read; give a path, or set TACOS_ID");
        Ok(Self { path: path.to_owned(), in_shared_folder: false })
    }

    /// The file of a launcher's job on this host.
    pub fn of_job(job: &str) -> Self {
        let mut name = twox_hash::XxHash64::default();
        name.write(job.as_bytes());
        Self { path: std::env::temp_dir().join(format!("tacos-{:016x}.id", name.finish())), in_shared_folder: true }
    }

    /// Nothing while the file is absent or empty, as `mktemp` leaves it. Any other content is an error.
    fn read(&self) -> anyhow::Result<Option<UniqueId>> {
        let name = self.path.display();
        let Ok(found) = self.path.metadata() else { return Ok(None) };
        ensure!(found.is_file(), "{name} is not a regular file; give --id-file the path of one");
        #[cfg(unix)]
        if self.in_shared_folder {
            use std::os::unix::fs::MetadataExt;
            let own = tempfile::tempfile()?.metadata()?.uid();
            ensure!(found.uid() == own, "{name} belongs to another user; give --id-file a path of your own");
        }
        let text = match Stream::open(&self.path).and_then(|stream| Source::from_stream(stream, LIMIT)) {
            Err(_) if !self.path.exists() => return Ok(None),
            source => source?.text,
        };
        let id = (!text.trim().is_empty()).then(|| text.parse()).transpose();
        id.map_err(|error| anyhow::anyhow!("{name}: {error}; give --id-file a path that is free or holds an id"))
    }

    /// Writes a new id over a stale one. A live id is kept and returned, so that a second rank 0 is found out.
    pub fn publish(
        &self,
        timeout: Duration,
        make: impl FnOnce() -> anyhow::Result<UniqueId>,
    ) -> anyhow::Result<UniqueId> {
        let unwritable = || format!("cannot write {}", self.path.display());
        // Only its owner can read a temporary file.
        let mut draft = NamedTempFile::with_prefix_in(".tacos-", folder(&self.path)).map_err(|error| {
            anyhow::anyhow!("{}: {}; give --id-file a path in a folder that exists", unwritable(), error.kind())
        })?;
        let id = make()?;
        writeln!(draft, "{id}").with_context(unwritable)?;
        loop {
            match draft.persist_noclobber(&self.path) {
                Ok(_) => return Ok(id),
                Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => draft = refused.file,
                Err(refused) => return Err(refused.error).with_context(unwritable),
            }
            match self.read()? {
                Some(old) if old.check_live(timeout.min(PROBE)).is_ok() => return Ok(old),
                _ => match std::fs::remove_file(&self.path) {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error).with_context(unwritable),
                    _ => {}
                },
            }
        }
    }

    /// Waits for a live id. A stale one is no reason to give up, for rank 0 may start late and replace it.
    pub fn wait(&self, timeout: Duration) -> anyhow::Result<UniqueId> {
        let (name, deadline) = (self.path.display(), Deadline::after(timeout));
        let mut stale: Option<(UniqueId, RunError, Deadline)> = None;
        loop {
            match self.read()? {
                Some(id) if stale.as_ref().is_none_or(|old| old.0 != id || old.2.has_passed()) => {
                    match id.check_live(timeout.min(PROBE)) {
                        Ok(()) => return Ok(id),
                        Err(error) => stale = Some((id, error, Deadline::after(PROBE))),
                    }
                }
                Some(_) => {}
                None => stale = None,
            }
            match &stale {
                Some((_, error, _)) if deadline.has_passed() => {
                    bail!(CheckFailed(format!("rank 0 did not write a fresh id within {timeout:?} to {name}: {error}")))
                }
                None if deadline.has_passed() => bail!(CheckFailed(format!(
                    "rank 0 did not write an id to {name} within {timeout:?}; start it with the same --id-file, or raise the timeout"
                ))),
                _ => std::thread::sleep(POLL),
            }
        }
    }

    /// Removes the file, since a stale id would only delay the next run.
    pub fn remove(&self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
