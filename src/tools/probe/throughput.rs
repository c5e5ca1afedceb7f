//! The speed of a flow, from the times at which its bytes came.

use std::time::Instant;

/// The least bytes in a slice, since they come in whole packets.
const SLICE_BYTES: u64 = 32 << 10;
/// The slices of a steady flow are within this ratio, but for the slowest and the fastest quarter.
const STEADY: f64 = 1.08;

/// A moment, and the bytes that had been read by then.
pub type Mark = (Instant, u64);

/// In bytes per second.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Throughput {
    /// The speed of most slices, if they have one. A link sets such a pace, and a few stalls do not change it.
    pub steady: Option<f64>,
    /// Stalls lower it, but bursts do not raise it.
    pub sustained: f64,
}

impl Throughput {
    pub fn of(marks: &[Mark]) -> Self {
        let slice = |first: &Mark| Some(speed(first, marks.iter().find(|mark| mark.1 >= first.1 + SLICE_BYTES)?));
        // In the first quarter a shaper's bucket empties and the window opens.
        let mut speeds = Vec::from_iter(marks[marks.len().div_ceil(4)..].iter().filter_map(slice));
        speeds.sort_by(f64::total_cmp);
        let count = speeds.len();
        let is_steady = count >= 4 && speeds[count - 1 - count / 4] <= speeds[count / 4] * STEADY;
        Self { steady: is_steady.then(|| speeds[count / 2]), sustained: sustained(marks) }
    }

    pub fn best(self) -> f64 {
        self.steady.unwrap_or(self.sustained)
    }
}

/// The slope of the marks' upper hull, halfway through. A mark can only lag behind the network, by a late read or a lost
/// packet, so the highest ones are the true ones.
fn sustained(marks: &[Mark]) -> f64 {
    let (Some(first), Some(last)) = (marks.first(), marks.last()) else { return 0.0 };
    let (early, late) = marks.split_at(marks.partition_point(|mark| mark.0 - first.0 <= (last.0 - first.0) / 2));
    let steepest = |from: &Mark| late.iter().map(|to| speed(from, to)).fold(0.0, f64::max);
    early.iter().map(steepest).fold(f64::INFINITY, f64::min)
}

fn speed(from: &Mark, to: &Mark) -> f64 {
    (to.1 - from.1) as f64 / (to.0 - from.0).as_secs_f64().max(1e-9)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    /// A mark every 4 ms, with these kilobytes between them.
    fn of(slices: &[u64]) -> (Option<f64>, f64) {
        let start = Instant::now();
        let mark =
            |end: usize| (start + Duration::from_millis(4 * end as u64), slices[..end].iter().sum::<u64>() * 1000);
        let Throughput { steady, sustained } = Throughput::of(&Vec::from_iter((0..=slices.len()).map(mark)));
        (steady.map(|it| (it / 1e6).round()), (sustained / 1e6).round())
    }

    #[test]
    fn bursts_stalls_and_late_reads_leave_the_speed_of_the_link() {
        assert_eq!(of(&[300, 40, 40, 40, 40, 40, 40, 40, 40]), (Some(10.0), 10.0));
        assert_eq!(of(&[40, 40, 40, 40, 2, 40, 40, 40, 40, 40]).0, Some(10.0));
        assert_eq!(of(&[40, 1, 59, 60, 1, 59, 60, 1, 59, 60]), (None, 10.0));
    }
}
