//! The file that is filled before it takes an output's place, and its removal when the process is cut short.
//!
//! On Linux a draft has no name, so the system reclaims it however the process ends. Where that is unsupported, it
//! is a hidden file, which is removed on an error and on any signal that asks the process to end.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use tempfile::NamedTempFile;

/// The named drafts. A signal takes effect only once it has the lock, so no holder is cut short.
static NAMED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub struct Draft {
    target: PathBuf,
    body: Body,
}

enum Body {
    Unnamed(File),
    Named(PathBuf),
}

impl Draft {
    /// A draft beside `target` that holds what `fill` writes. Only a named one can do without an open descriptor.
    pub fn new(target: &Path, keep_open: bool, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<Self> {
        let draft = |body| Self { target: target.to_owned(), body };
        if let Some(file) = keep_open.then(|| unnamed::create(folder(target))).flatten() {
            return fill(&file).map(|()| draft(Body::Unnamed(file)));
        }
        let mut named = hold_signals();
        // It gets the permissions of any new file, not tempfile's private ones.
        let (file, name) = hidden(target, |name| File::create_new(name))?.keep()?;
        named.push(name.clone());
        drop(named);
        let draft = draft(Body::Named(name));
        fill(&file).map(|()| draft)
    }

    /// Puts all the drafts in place, with no interrupt between them.
    pub fn publish(drafts: &[Self]) -> io::Result<()> {
        let _held = hold_signals();
        drafts.iter().try_for_each(|Self { target, body }| match body {
            Body::Named(name) => fs::rename(name, target),
            Body::Unnamed(file) => match unnamed::link(file, target) {
                // A link cannot replace a file, but a rename can.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    Ok(hidden(target, |name| unnamed::link(file, name))?.persist(target)?)
                }
                linked => linked,
            },
        })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Body::Named(name) = &self.body {
            let mut named = hold_signals();
            let _ = fs::remove_file(name);
            named.retain(|other| other != name);
        }
    }
}

/// For a process that must end at once. It waits for no lock, since the caller may be the holder.
pub fn discard_all() {
    if let Ok(named) = NAMED.try_lock() {
        remove(&named);
    }
}

fn remove(names: &[PathBuf]) {
    names.iter().for_each(|name| drop(fs::remove_file(name)));
}

pub fn folder(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn hidden<T>(beside: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".tacos-").make_in(folder(beside), make)
}

fn hold_signals() -> MutexGuard<'static, Vec<PathBuf>> {
    #[cfg(unix)]
    signals::watch();
    NAMED.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(unix)]
mod signals {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    use signal_hook::iterator::Signals;
    use std::sync::Once;

    pub fn watch() {
        static STARTED: Once = Once::new();
        STARTED.call_once(|| {
            let Ok(mut signals) = Signals::new([0; 0]) else { return };
            let handle = signals.handle();
            let watcher = std::thread::Builder::new().spawn(move || {
                for signal in &mut signals {
                    let named = super::hold_signals();
                    super::remove(&named);
                    // The parent must see death by the signal, or a shell's loop would go on.
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
            });
            for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
                if watcher.is_ok() && !is_ignored(signal) {
                    let _ = handle.add_signal(signal);
                }
            }
        });
    }

    /// A signal that `nohup` or a shell has turned off must stay off.
    fn is_ignored(signal: i32) -> bool {
        // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills in the old one.
        unsafe {
            let mut old: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut old) == 0 && old.sa_sigaction == libc::SIG_IGN
        }
    }
}

#[cfg(target_os = "linux")]
mod unnamed {
    use super::{File, Path, io};
    use rustix::fs::{AtFlags, CWD, Mode, OFlags};
    use std::os::fd::AsRawFd;

    /// Nothing on a file system without `O_TMPFILE`, such as NFS, or with no /proc through which to name the file.
    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from(0o666)).ok()?);
        Path::new(&descriptor(&file)).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, descriptor(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn descriptor(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use super::{File, Path, io};

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
