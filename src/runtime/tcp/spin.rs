//! Whether to poll for a moment before sleeping. To wake a thread takes as long as a whole small collective.

use std::time::{Duration, Instant};

/// The longest spin.
const SPIN: Duration = Duration::from_micros(100);
/// Spins that overrun take one part in so many of all time. They do on a slow link, or if busy threads share the core.
const SHARE: u32 = 50;
/// So much overrun is forgiven, or one late peer would end the spinning.
const GRACE: Duration = Duration::from_millis(1);
/// Counted for a spin at most, since the process may have been stopped.
const LONGEST: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct Spin {
    /// When the overruns so far are paid for.
    paid: Instant,
}

impl Spin {
    pub fn new() -> Self {
        Self { paid: Instant::now() }
    }

    /// Calls `poll` until it finds something or the time is up, and lets other threads run between. Returns whether it did.
    pub fn until<E>(&mut self, mut poll: impl FnMut() -> Result<bool, E>) -> Result<bool, E> {
        let began = Instant::now();
        if self.paid > began + GRACE * SHARE {
            return Ok(false);
        }
        let mut found = poll()?;
        while !found && began.elapsed() < SPIN {
            std::thread::yield_now();
            found = poll()?;
        }
        let spent = began.elapsed();
        if spent >= SPIN {
            self.paid = self.paid.max(began) + spent.min(LONGEST) * SHARE;
        }
        Ok(found)
    }
}
