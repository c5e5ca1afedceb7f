//! An event queue that hands out all the events of one instant together.

use crate::support::units::Picos;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// On a regular fabric many events share each instant, so only the instants go through a heap.
#[derive(Debug)]
pub struct Calendar<T> {
    instants: BinaryHeap<Reverse<Picos>>,
    /// Each instant's bucket.
    places: FxHashMap<Picos, usize>,
    buckets: Vec<Vec<T>>,
    vacant: Vec<usize>,
}

impl<T> Default for Calendar<T> {
    fn default() -> Self {
        Self { instants: BinaryHeap::new(), places: FxHashMap::default(), buckets: Vec::new(), vacant: Vec::new() }
    }
}

impl<T> Calendar<T> {
    #[inline(always)]
    pub fn push(&mut self, at: Picos, event: T) {
        self.at(at).push(event);
    }

    /// The events of an instant, to add to.
    #[inline(always)]
    pub fn at(&mut self, at: Picos) -> &mut Vec<T> {
        let place = match self.places.get(&at) {
            Some(&place) => place,
            None => self.open(at),
        };
        &mut self.buckets[place]
    }

    #[inline(never)]
    fn open(&mut self, at: Picos) -> usize {
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.buckets.push(Vec::new());
            self.buckets.len() - 1
        });
        self.instants.push(Reverse(at));
        self.places.insert(at, place);
        place
    }

    /// Replaces `events` with those of the earliest instant, in the order pushed, unless it is after `until`.
    #[inline]
    pub fn pop(&mut self, until: Picos, events: &mut Vec<T>) -> Option<Picos> {
        let &Reverse(at) = self.instants.peek().filter(|first| first.0 <= until)?;
        self.instants.pop();
        let place = self.places.remove(&at)?;
        // Or in time every bucket would be as large as the largest.
        if events.capacity() > 1024 + 4 * events.len() {
            *events = Vec::new();
        }
        events.clear();
        std::mem::swap(events, &mut self.buckets[place]);
        self.vacant.push(place);
        Some(at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instants_come_out_in_order_and_whole() {
        let mut calendar = Calendar::default();
        for (at, event) in [(5, 'a'), (2, 'b'), (5, 'c'), (9, 'd'), (2, 'e')] {
            calendar.push(Picos(at), event);
        }
        let (mut events, mut seen) = (Vec::new(), Vec::new());
        while let Some(at) = calendar.pop(Picos(8), &mut events) {
            seen.push((at.0, String::from_iter(&events)));
        }
        assert_eq!(seen, [(2, "be".into()), (5, "ac".into())]);
        assert_eq!(calendar.pop(Picos::NEVER, &mut events), Some(Picos(9)));
    }
}
