//! Finds out that a connection is slow, and how to write to it then.
//!
//! Linux sends to a near host in bursts of 64 KiB, and queues several. On a slow link they overflow the queue, and hold
//! up the ACKs of the other direction. A pipelined schedule has no slack, so every such stall adds to its time.
//! The speed is measured and never taken from the topology, which may be wrong.

use std::time::{Duration, Instant};

/// The time over which a speed is measured, unless four round trips are longer.
const SAMPLE: Duration = Duration::from_millis(5);
const LONGEST_SAMPLE: Duration = Duration::from_secs(1);
/// Bytes a second. A connection turns slow below the first, and fast at the second.
const SLOW: f64 = 150e6;
const FAST: f64 = 400e6;
/// It passes a small token bucket whole. Smaller bursts cost more in calls and interrupts than they gain.
const BURST: usize = 12_000;
/// The kernel queues a millisecond of its pacing rate, so a cap keeps the queue short without ever being reached.
const HEADROOM: f64 = 4.0;
/// Bytes a second. A lower cap would gain nothing, and take longer to outgrow.
const LEAST_CAP: f64 = 12e6;
/// The seconds of data that may wait in the socket. They keep the link busy while this thread has no core.
const UNSENT: f64 = 0.016;
/// The seconds of data that fill an idle path between two looks at it, and add little to a queue.
const TRICKLE: f64 = 0.001;
/// Runs that end between two measurements would never correct a wrong verdict, so it lapses after so many bytes.
const TRUSTED_BYTES: usize = 8 << 20;

/// What the kernel tells of a connection.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// Bytes, since it was opened.
    pub acked: u64,
    /// Bytes that are written but not acknowledged.
    pub waiting: u64,
    /// Those of them that have not left the socket.
    pub unsent: usize,
    /// Sent but not acknowledged. There are next to none while it waits for the other end to read.
    pub packets_out: u32,
    /// The shortest so far.
    pub round_trip: Duration,
    /// The bytes of one packet.
    pub segment: usize,
}

/// How to write to a slow connection, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub burst: usize,
    pub per_second: u32,
    pub unsent: u32,
    /// Under way at most, while another flow comes first.
    pub trickle: u64,
}

pub struct Pace {
    /// Bytes a second, at most [`FAST`].
    speed: f64,
    is_slow: bool,
    last: (Instant, Counters),
    /// Written since the last sign that it is slow.
    unconfirmed: usize,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { speed: FAST, is_slow: false, last: (now, Counters::default()), unconfirmed: 0 }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        now - self.last.0 >= SAMPLE.max(self.last.1.round_trip.saturating_mul(4)).min(LONGEST_SAMPLE)
    }

    pub fn measure(&mut self, now: Instant, counters: Counters) {
        let (then, before) = std::mem::replace(&mut self.last, (now, counters));
        let acked = counters.acked.saturating_sub(before.acked);
        let seen = acked as f64 / (now - then).as_secs_f64();
        // Only bytes that waited all the while, and not for the reader, show the most that the path can do.
        let was_full = (1..before.waiting).contains(&acked) && before.packets_out.min(counters.packets_out) > 4;
        if was_full || seen > self.speed {
            self.speed = f64::midpoint(self.speed, seen).min(FAST);
            self.is_slow = self.speed < if self.is_slow { FAST } else { SLOW };
        }
        if counters.waiting > 0 && before.waiting > 0 {
            self.unconfirmed = 0;
        }
    }

    pub fn wrote(&mut self, bytes: usize) {
        self.unconfirmed = self.unconfirmed.saturating_add(bytes);
        if self.unconfirmed > TRUSTED_BYTES {
            (self.speed, self.is_slow) = (FAST, false);
        }
    }

    pub fn limits(&self) -> Option<Limits> {
        // Rounded, so that they seldom change.
        let (speed, segment) = (f64::from((self.speed as u32).next_power_of_two()), self.last.1.segment.max(1));
        self.is_slow.then(|| Limits {
            burst: (BURST / segment).max(1) * segment,
            per_second: (HEADROOM * speed).max(LEAST_CAP) as u32,
            trickle: ((speed * TRICKLE) as u64).max(BURST as u64),
            unsent: (UNSENT * speed).max(4.0 * BURST as f64) as u32,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A connection that is measured as often as it may be.
    struct Path {
        pace: Pace,
        now: Instant,
        acked: u64,
    }

    impl Path {
        fn new() -> Self {
            let now = Instant::now();
            Self { pace: Pace::new(now), now, acked: 0 }
        }

        /// Carries `speed` bytes a second, or what the cap allows.
        fn carry(&mut self, samples: u32, speed: f64, waiting: u64, packets_out: u32) -> Option<Limits> {
            for _ in 0..samples {
                let speed = self.pace.limits().map_or(speed, |limits| speed.min(limits.per_second.into()));
                self.acked += (speed * SAMPLE.as_secs_f64()) as u64;
                self.now += SAMPLE;
                let counters =
                    Counters { acked: self.acked, waiting, packets_out, segment: 1448, ..Counters::default() };
                self.pace.measure(self.now, counters);
            }
            self.pace.limits()
        }
    }

    #[test]
    fn a_slow_link_gets_short_bursts_and_a_cap_that_it_does_not_reach() {
        for speed in [1e5, 1.2e6, 12e6, 118e6] {
            let limits = Path::new().carry(20, speed, 4 << 20, 30).unwrap();
            assert_eq!(limits.burst, 8 * 1448);
            assert!((4.0 * speed..=LEAST_CAP.max(8.0 * speed)).contains(&limits.per_second.into()), "{limits:?}");
        }
    }

    #[test]
    fn neither_a_slow_reader_nor_a_lack_of_data_nor_a_stall_makes_a_link_slow() {
        assert_eq!(Path::new().carry(100, 1e6, 4 << 20, 1), None);
        assert_eq!(Path::new().carry(100, 10e6, 20_000, 14), None);
        assert_eq!(Path::new().carry(100, 0.0, 4 << 20, 30), None);
        assert_eq!(Path::new().carry(100, 1e9, 16 << 20, 30), None);
    }

    #[test]
    fn a_link_that_recovers_outgrows_its_limits() {
        let mut path = Path::new();
        assert!(path.carry(20, 1e5, 4 << 20, 30).is_some());
        assert_eq!(path.carry(6, 1e9, 4 << 20, 30), None);
    }

    #[test]
    fn limits_lapse_unless_measurements_renew_them() {
        let mut path = Path::new();
        for _ in 0..4 {
            path.carry(20, 12e6, 4 << 20, 30);
            path.pace.wrote(TRUSTED_BYTES);
            assert!(path.pace.limits().is_some());
        }
        path.pace.wrote(1);
        assert_eq!(path.pace.limits(), None);
    }
}
