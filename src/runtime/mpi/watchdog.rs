//! A timeout for calls that have none.

use crate::runtime::{Deadline, RunError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

const TICK: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Watchdog {
    pub timeout: Duration,
    pub give_up: fn(RunError) -> !,
    alarm: Arc<Mutex<Option<(Deadline, RunError)>>>,
}

impl Watchdog {
    /// Its thread ends after the last clone.
    pub fn start(timeout: Duration, give_up: fn(RunError) -> !) -> Result<Self, RunError> {
        let watchdog = Self { timeout, give_up, alarm: Arc::default() };
        let alarm = Arc::downgrade(&watchdog.alarm);
        let watch = move || {
            while let Some(alarm) = alarm.upgrade() {
                let rung = alarm.lock().unwrap_or_else(PoisonError::into_inner).take_if(|(end, _)| end.has_passed());
                rung.map_or_else(|| thread::sleep(TICK), |(_, cause)| give_up(cause));
            }
        };
        thread::Builder::new()
            .name("tacos-watchdog".to_owned())
            .spawn(watch)
            .map_err(RunError::system("start a thread"))?;
        Ok(watchdog)
    }

    /// Gives up with `cause` if `call` takes longer than `limit`.
    pub fn within<T>(&self, limit: Duration, cause: RunError, call: impl FnOnce() -> T) -> T {
        let set = |alarm| *self.alarm.lock().unwrap_or_else(PoisonError::into_inner) = alarm;
        set(Some((Deadline::after(limit), cause)));
        let value = call();
        set(None);
        value
    }

    /// For a collective call, where MPI does not tell who is late.
    pub fn guard<T>(&self, action: &str, call: impl FnOnce() -> T) -> T {
        let cause =
            format!("it took over {:?}; see whether a rank is missing or hangs, or raise the timeout", self.timeout);
        self.within(self.timeout, RunError::System { action: format!("have MPI {action}"), cause }, call)
    }
}
