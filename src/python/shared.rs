//! A communicator among Python's threads. Its calls run without the GIL, and end at a signal or at `close`.

use super::RunError;
use crate::runtime::{self, Communicator, Rank, UniqueId};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

thread_local! {
    static IS_MAIN: Cell<Option<bool>> = const { Cell::new(None) };
    /// What a signal's handler raised while this thread waited.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Runs the handlers of pending signals, and tells whether one raised. Only the main thread takes the GIL for that.
fn handler_raises() -> bool {
    let is_main = |py: Python<'_>| {
        let threading = py.import("threading")?;
        threading.call_method0("main_thread")?.getattr("ident")?.eq(threading.call_method0("get_ident")?)
    };
    let known = IS_MAIN.get();
    let check = |py: Python<'_>| {
        py.check_signals()?;
        IS_MAIN.set(Some(known.map_or_else(|| is_main(py), Ok)?));
        Ok(())
    };
    let raised = (known != Some(false)).then(|| Python::try_attach(check)?.err()).flatten();
    raised.map(|raised| RAISED.set(Some(raised))).is_some()
}

fn raised(error: runtime::RunError) -> PyErr {
    RAISED.take().unwrap_or_else(|| error.into())
}

pub struct Shared {
    communicator: Mutex<Option<Communicator>>,
    is_closed: Arc<AtomicBool>,
    /// A forked child has the same sockets, and must leave them alone.
    process: u32,
}

impl Shared {
    pub fn join(py: Python<'_>, id: &UniqueId, rank: Rank, size: usize, timeout: Duration) -> PyResult<Self> {
        let is_closed = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_closed);
        let interrupt = Box::new(move || flag.load(Ordering::SeqCst) || handler_raises());
        let joined =
            py.detach(|| Communicator::join_unless(id, rank, size, timeout, Some(interrupt))).map_err(raised)?;
        Ok(Self { communicator: Mutex::new(Some(joined)), is_closed, process: std::process::id() })
    }

    pub fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut Communicator) -> Result<T, runtime::RunError> + Send,
    ) -> PyResult<T> {
        if std::process::id() != self.process {
            return Err(PyValueError::new_err("the communicator belongs to the parent process; call it there"));
        }
        let outcome = py.detach(|| {
            let mut held = self.communicator.try_lock().ok()?;
            let communicator = held.as_mut()?;
            Some(catch_unwind(AssertUnwindSafe(|| call(communicator))))
        });
        // A `close` that met this call has left the rest to it.
        let is_closed = self.is_closed.load(Ordering::SeqCst);
        if is_closed || matches!(outcome, Some(Err(_))) {
            self.close();
        }
        match outcome {
            Some(Ok(Ok(value))) => Ok(value),
            Some(Ok(Err(error))) if !is_closed => Err(raised(error)),
            Some(Err(_)) => {
                Err(RunError::new_err("tacos has a bug, and the communicator is closed; see the panic above"))
            }
            None if !is_closed => Err(PyValueError::new_err("the communicator is in another call; make one at a time")),
            _ => Err(RAISED.take().unwrap_or_else(|| RunError::new_err("the communicator is closed"))),
        }
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        let communicator = self.communicator.try_lock().ok().and_then(|mut held| held.take());
        if std::process::id() != self.process {
            std::mem::forget(communicator);
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.close();
    }
}
