//! Progress on standard error, for work that takes long enough to need it: a bar on a terminal, and lines in a log.

use crate::cli::output;
use indicatif::{FormattedDuration, ProgressBar, ProgressStyle};
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

const STEPS: u64 = 1_000_000;
/// Also the wait before the first drawing, so that quick jobs do not flicker.
const REDRAW: Duration = Duration::from_millis(150);
/// The wait for the first line of a log. Later waits grow, so that an hour's run prints some thirty lines.
const FIRST_LINE: Duration = Duration::from_secs(10);

/// Takes the fraction done, from any thread.
pub type Done<'a> = &'a (dyn Fn(f64) + Sync);

/// Runs `work` and shows how far it is. Work that reports nothing shows only the time spent.
pub fn with_bar<T>(label: &'static str, work: impl FnOnce(Done<'_>) -> T) -> T {
    let watched = &Stage { label, began: Instant::now(), steps: AtomicU64::new(0) };
    std::thread::scope(|scope| {
        // Dropping the sender stops the display, even if the work panics.
        let (_working, finished) = mpsc::channel();
        // A bar would garble the log. If no thread can be started, the work runs without a display.
        let has_bar = io::stderr().is_terminal() && !log::log_enabled!(log::Level::Info) && !output::is_quiet();
        let _ = std::thread::Builder::new().spawn_scoped(scope, move || match has_bar {
            true => watched.draw(&finished),
            false => watched.log(&finished, FIRST_LINE, output::note),
        });
        work(&|fraction| {
            watched.steps.fetch_max((fraction.min(1.0) * STEPS as f64) as u64, Ordering::Relaxed);
        })
    })
}

/// As [`with_bar`], for work that prints as it goes. A bar would garble what reaches the terminal, even through a pager.
pub fn while_printing<T>(label: &'static str, work: impl FnOnce(Done<'_>) -> T) -> T {
    let to_file = std::fs::metadata("/dev/stdout").is_ok_and(|stdout| stdout.is_file());
    if to_file || !io::stderr().is_terminal() { with_bar(label, work) } else { work(&|_| {}) }
}

/// Reports the share of its `expected` lines that has passed through.
pub struct Lines<'a> {
    out: &'a mut dyn Write,
    written: usize,
    expected: u64,
    done: Done<'a>,
}

impl<'a> Lines<'a> {
    pub fn new(out: &'a mut dyn Write, expected: u64, done: Done<'a>) -> Self {
        Self { out, written: 0, expected, done }
    }
}

impl Write for Lines<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = self.out.write(bytes)?;
        self.written += memchr::memchr_iter(b'\n', &bytes[..taken]).count();
        (self.done)(self.written as f64 / self.expected.max(1) as f64);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

struct Stage {
    label: &'static str,
    began: Instant,
    steps: AtomicU64,
}

impl Stage {
    fn draw(&self, finished: &Receiver<()>) {
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {msg}").expect("a fixed template");
        let bar = ProgressBar::new(STEPS).with_style(style).with_prefix(self.label);
        while finished.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
            let steps = self.steps.load(Ordering::Relaxed);
            bar.set_message(status(steps, self.began.elapsed()));
            bar.set_position(steps);
        }
        bar.finish_and_clear();
    }

    fn log(&self, finished: &Receiver<()>, least_wait: Duration, mut print: impl FnMut(String)) {
        while finished.recv_timeout(least_wait.max(self.began.elapsed() / 6)) == Err(RecvTimeoutError::Timeout) {
            let status = status(self.steps.load(Ordering::Relaxed), self.began.elapsed());
            print(format!("{}: {status}", self.label.to_lowercase()));
        }
    }
}

/// The time left assumes that the rest goes at the mean pace so far.
fn status(steps: u64, elapsed: Duration) -> String {
    let (percent, spent) = (steps * 100 / STEPS, FormattedDuration(elapsed));
    match steps {
        0 => format!("{spent} so far"),
        STEPS => format!("finishing after {spent}"),
        _ => {
            let left = (elapsed.as_secs_f64() * (STEPS - steps) as f64 / steps as f64).ceil();
            format!("{percent}% after {spent}, about {} left", FormattedDuration(Duration::from_secs(left as u64)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_the_pace() {
        let after_a_minute = |steps| status(steps, Duration::from_secs(60));
        assert_eq!(after_a_minute(STEPS / 4), "25% after 00:01:00, about 00:03:00 left");
        assert_eq!(after_a_minute(0), "00:01:00 so far");
        assert_eq!(after_a_minute(STEPS), "finishing after 00:01:00");
    }

    #[test]
    fn a_log_gets_lines_until_the_work_ends() {
        let watched = Stage { label: "Writing", began: Instant::now(), steps: AtomicU64::new(STEPS / 2) };
        let (working, finished) = mpsc::channel();
        let (mut working, mut lines) = (Some(working), Vec::new());
        watched.log(&finished, Duration::from_millis(1), |line| {
            lines.push(line);
            working.take_if(|_| lines.len() == 2);
        });
        assert!(lines.len() == 2 && lines.iter().all(|line| line.starts_with("writing: 50% after ")), "{lines:?}");
    }
}
