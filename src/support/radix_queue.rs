//! An event queue for a clock that never runs backwards: a radix heap. Where few events share an instant it is several
//! times as fast as a binary heap, since it only ever walks through arrays.

use crate::support::units::Picos;

/// An event lies in the bucket of the highest digit in which its time differs from the clock, and that digit's value.
const DIGIT: u32 = 4;
const PLACES: usize = (u64::BITS / DIGIT) as usize;

/// A bucket of so many events is the last of theirs that is worth a look ahead.
const SOON: std::ops::Range<usize> = 4..128;

pub struct RadixQueue<T> {
    now: u64,
    /// The events at `now`.
    due: Vec<T>,
    /// By place and value: the earliest time, and the events in the order pushed.
    buckets: Vec<(u64, Vec<(u64, T)>)>,
    /// A bit for each place with a bucket that has events, and by place a bit for each such bucket.
    places: u32,
    filled: [u16; PLACES],
}

impl<T> Default for RadixQueue<T> {
    fn default() -> Self {
        let buckets = (0..PLACES << DIGIT).map(|_| (u64::MAX, Vec::new())).collect();
        Self { now: 0, due: Vec::new(), buckets, places: 0, filled: [0; PLACES] }
    }
}

impl<T> RadixQueue<T> {
    /// `at` is no earlier than the last instant popped.
    #[inline]
    pub fn push(&mut self, Picos(at): Picos, event: T) {
        debug_assert!(at >= self.now);
        let Some(bit) = (at ^ self.now).checked_ilog2() else { return self.due.push(event) };
        let (place, value) = (bit / DIGIT, (at >> (bit / DIGIT * DIGIT)) as u32 % (1 << DIGIT));
        let (earliest, events) = &mut self.buckets[(place << DIGIT | value) as usize];
        *earliest = at.min(*earliest);
        events.push((at, event));
        self.places |= 1 << place;
        self.filled[place as usize] |= 1 << value;
    }

    /// Replaces `events` with those of the earliest instant, in the order pushed, unless it is after `until`.
    #[inline]
    pub fn pop(&mut self, until: Picos, events: &mut Vec<T>) -> Option<Picos> {
        self.pop_expecting(until, events, |_| {})
    }

    /// As [`Self::pop`], and shows `expect` events that will soon be popped, so that it can ask for their memory.
    #[inline]
    pub fn pop_expecting(&mut self, until: Picos, events: &mut Vec<T>, expect: impl FnMut(&T)) -> Option<Picos> {
        if self.due.is_empty() {
            let place = self.places.trailing_zeros() as usize;
            let filled = self.filled.get_mut(place)?;
            let index = place << DIGIT | filled.trailing_zeros() as usize;
            if self.buckets[index].0 > until.0 {
                return None;
            }
            *filled &= *filled - 1;
            self.places &= !(u32::from(*filled == 0) << place);
            let mut bucket;
            (self.now, bucket) = std::mem::replace(&mut self.buckets[index], (u64::MAX, Vec::new()));
            if SOON.contains(&bucket.len()) {
                bucket.iter().map(|(_, event)| event).for_each(expect);
            }
            bucket.drain(..).for_each(|(at, event)| self.push(Picos(at), event));
            // Or in time every bucket would be as large as the largest.
            if bucket.capacity() <= 1 << 14 {
                self.buckets[index].1 = bucket;
            }
        }
        (self.now <= until.0).then(|| {
            events.clear();
            std::mem::swap(events, &mut self.due);
            Picos(self.now)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};
    use std::collections::BTreeMap;

    #[test]
    fn instants_come_out_as_from_a_sorted_map() {
        let (mut queue, mut map) = (RadixQueue::default(), BTreeMap::<u64, Vec<u32>>::new());
        let (mut random, mut now, mut events) = (Xoshiro256PlusPlus::seed_from_u64(1), 0, Vec::new());
        for event in 0..20_000 {
            let [ahead, further] = [(); 2].map(|()| random.random::<u64>() >> random.random_range(20..64) >> 1);
            queue.push(Picos(now + ahead), event);
            map.entry(now + ahead).or_default().push(event);
            if event % 3 > 0 {
                let expected =
                    map.first_entry().filter(|first| *first.key() <= now + further).map(|it| it.remove_entry());
                assert_eq!(queue.pop(Picos(now + further), &mut events).map(|at| (at.0, events.clone())), expected);
                now = expected.map_or(now, |(at, _)| at);
            }
        }
    }
}
