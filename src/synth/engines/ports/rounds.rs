//! How long the messages between servers are. They grow while the pipeline fills, and shrink so that it drains in time.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use std::ops::Range;

/// The factors by which a variation changes a setting. By hand.
const STEPS: Range<f64> = 1.1..1.5;

/// A port of the usual speed. Times are in picoseconds.
#[derive(Clone, Copy)]
pub struct Typical {
    /// Of one chunk, and what a message adds to that.
    pub wire: f64,
    pub overhead: f64,
    /// The chunks that it could carry within the bound.
    pub chunks: f64,
}

/// The settings of one flood. Sizes are in chunks.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// Of each share.
    pub pieces: u32,
    /// The first round, and the factor by which each is larger than the one before.
    pub first: f64,
    pub growth: f64,
    /// The same from the end.
    pub last: f64,
    pub decline: f64,
    pub largest: f64,
    /// What is added to each of the last rounds. With few rounds, each chunk more or less counts.
    pub nudges: [i8; 6],
    /// The rounds add up to this multiple of the typical port's chunks.
    pub stretch: f64,
    /// A message within a server takes at most this share of a round.
    pub inner: f64,
    /// The same for its first.
    pub head: f64,
    /// A receiver may be booked so much of a round ahead.
    pub queue: f64,
    /// A leaf takes in new chunks only while it lacks this share of what its servers do, unless ports would idle.
    pub lead: f64,
    /// Whether idle NICs bring chunks that their server has already.
    pub repeats: bool,
    /// The ports of a server start their search for a receiver so many servers apart.
    pub stride: u32,
}

/// When each round ends, in picoseconds from the start.
pub struct Rounds(Vec<f64>);

impl Recipe {
    /// With up to three settings changed. The odds are by hand.
    pub fn varied(mut self, may_recut: bool, random: &mut Xoshiro256PlusPlus) -> Self {
        for _ in 0..random.random_range(1..=3) {
            let step = random.random_range(STEPS);
            let factor = if random.random() { step } else { 1.0 / step };
            let resized = |size: f64| {
                let next = (size * factor).round();
                if next == size.round() { next + (factor - 1.0).signum() } else { next }.max(1.0)
            };
            match random.random_range(0..18) {
                0 => self.first = resized(self.first),
                1 => self.growth = 1.0 + (self.growth - 1.0) * factor * factor,
                2 | 3 => self.last = resized(self.last),
                4 | 5 => self.decline = 1.0 + (self.decline - 1.0) * factor * factor,
                6 | 7 => self.largest = resized(self.largest),
                8 => self.stretch *= 1.0 + (factor - 1.0) / 10.0,
                9 => self.inner *= factor * factor,
                10 => self.queue = random.random_range(0.01..0.8),
                11 => self.stride = random.random_range(0..4),
                12 => self.repeats ^= true,
                13 => self.head *= factor * factor * factor,
                14 => self.lead = [0.0, 0.8, 0.95][random.random_range(0..3)],
                _ if may_recut => self.pieces = resized(self.pieces.into()) as u32,
                _ => {
                    let [more, less] = [(); 2].map(|()| random.random_range(0..self.nudges.len()));
                    self.nudges[more] = self.nudges[more].saturating_add(1);
                    self.nudges[less] = self.nudges[less].saturating_sub(1);
                }
            }
        }
        self
    }

    pub fn rounds(&self, Typical { wire, overhead, chunks }: Typical) -> Rounds {
        let (mut sizes, mut next, mut left) =
            ([Vec::new(), Vec::new()], [self.first, self.last], (chunks * self.stretch).max(1.0));
        while left >= 0.5 {
            let end = usize::from(next[1] < next[0]);
            let size = next[end].min(self.largest).min(left).round().max(1.0);
            sizes[end].push(size);
            (next[end], left) = (next[end] * [self.growth, self.decline][end], left - size);
        }
        // What was left over goes where the sizes fall through it.
        let [mut sizes, mut falling] = sizes;
        falling.extend(sizes.split_off(sizes.len().saturating_sub(1).max(1).min(sizes.len())));
        falling.sort_by(|a, b| b.total_cmp(a));
        sizes.extend(falling);
        sizes.iter_mut().rev().zip(self.nudges).for_each(|(size, nudge)| *size = (*size + f64::from(nudge)).max(1.0));
        let ends = sizes.into_iter().scan(0.0, |end, size| {
            *end += overhead + size * wire;
            Some(*end)
        });
        Rounds([0.0].into_iter().chain(ends).collect())
    }
}

impl Rounds {
    /// How long the round at `elapsed` is, and how long a message that starts then may take. One that starts late in
    /// a round belongs to the next. Past the last round, all are as long as that.
    pub fn at(&self, elapsed: f64) -> (f64, f64) {
        let ends = &self.0;
        let round = ends.partition_point(|&end| end <= elapsed);
        let length = |round: usize| ends[round.min(ends.len() - 1)] - ends[round.min(ends.len() - 1) - 1];
        match ends.get(round) {
            Some(end) if end - elapsed >= length(round) / 2.0 => (length(round), end - elapsed),
            _ => (length(round + 1), length(round + 1)),
        }
    }
}
