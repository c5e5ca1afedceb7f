//! A priority queue of small ids by time. Each entry is one integer, so that comparing never branches.

use crate::support::units::Picos;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Clone, Default)]
pub struct Queue(BinaryHeap<Reverse<u128>>);

impl Queue {
    #[inline]
    pub fn push(&mut self, time: Picos, id: u32) {
        self.0.push(Reverse(u128::from(time.0) << 64 | u128::from(id)));
    }

    /// The earliest entry; of equals, the least id.
    #[inline]
    pub fn peek(&self) -> Option<(Picos, u32)> {
        self.0.peek().map(|&Reverse(entry)| (Picos((entry >> 64) as u64), entry as u32))
    }

    #[inline]
    pub fn pop(&mut self) -> Option<u32> {
        self.0.pop().map(|Reverse(entry)| entry as u32)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
