//! An event queue that hands out all the events of one instant together.

use crate::units::Picos;
use std::collections::BTreeMap;

/// On a regular fabric thousands of events share each instant, so buckets beat a heap.
#[derive(Debug)]
pub struct Calendar<T> {
    instants: BTreeMap<Picos, Vec<T>>,
    /// The bucket last pushed to, kept out of the map because the next push most often joins it.
    open: (Picos, Vec<T>),
    spare: Vec<Vec<T>>,
}

impl<T> Default for Calendar<T> {
    fn default() -> Self {
        Self { instants: BTreeMap::new(), open: (Picos::ZERO, Vec::new()), spare: Vec::new() }
    }
}

impl<T> Calendar<T> {
    #[inline(always)]
    pub fn push(&mut self, at: Picos, event: T) {
        self.bucket(at).push(event);
    }

    #[inline(always)]
    pub fn extend(&mut self, at: Picos, events: impl Iterator<Item = T>) {
        self.bucket(at).extend(events);
    }

    #[inline(always)]
    fn bucket(&mut self, at: Picos) -> &mut Vec<T> {
        if at != self.open.0 || self.open.1.is_empty() {
            self.reopen(at);
        }
        &mut self.open.1
    }

    #[inline(never)]
    fn reopen(&mut self, at: Picos) {
        let bucket = self.instants.remove(&at).or_else(|| self.spare.pop()).unwrap_or_default();
        let (before, events) = std::mem::replace(&mut self.open, (at, bucket));
        if events.is_empty() {
            self.keep(events);
        } else {
            self.instants.insert(before, events);
        }
    }

    fn keep(&mut self, mut bucket: Vec<T>) {
        if bucket.capacity() > 0 {
            bucket.clear();
            self.spare.push(bucket);
        }
    }

    /// Replaces `events` with those of the earliest instant, in the order pushed, unless it is after `until`.
    pub fn pop(&mut self, until: Picos, events: &mut Vec<T>) -> Option<Picos> {
        let stored = self.instants.first_key_value().map(|(&at, _)| at);
        let (at, bucket) = if !self.open.1.is_empty() && stored.is_none_or(|at| self.open.0 < at) {
            (self.open.0 <= until).then(|| (self.open.0, std::mem::take(&mut self.open.1)))?
        } else {
            stored.filter(|&at| at <= until).and_then(|_| self.instants.pop_first())?
        };
        let spent = std::mem::replace(events, bucket);
        self.keep(spent);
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
