//! A progress bar on standard error, for work that takes long enough to need one.

use indicatif::{ProgressBar, ProgressStyle};
use std::io::IsTerminal;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

const STEPS: u64 = 1000;
/// Also the wait before the first drawing, so that quick jobs do not flicker.
const REDRAW: Duration = Duration::from_millis(150);

/// Runs `work`, which reports the fraction done from any thread. Only a terminal gets a bar.
pub fn with_bar<T>(label: &'static str, work: impl FnOnce(&(dyn Fn(f64) + Sync)) -> T) -> T {
    if !std::io::stderr().is_terminal() {
        return work(&|_| {});
    }
    let done = &AtomicU64::new(0);
    std::thread::scope(|scope| {
        // Dropping the sender stops the bar, even if the work panics.
        let (_working, finished) = mpsc::channel();
        scope.spawn(move || draw(label, done, &finished));
        work(&|fraction| {
            done.fetch_max((fraction * STEPS as f64) as u64, Ordering::Relaxed);
        })
    })
}

fn draw(label: &'static str, done: &AtomicU64, finished: &Receiver<()>) {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent:>3}% {elapsed}").expect("a fixed template");
    let bar = ProgressBar::new(STEPS).with_style(style).with_prefix(label);
    while finished.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
        bar.set_position(done.load(Ordering::Relaxed));
    }
    bar.finish_and_clear();
}
