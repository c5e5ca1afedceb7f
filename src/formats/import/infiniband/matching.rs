//! Pairs up two lists by the best evidence that each item has.

use itertools::Itertools;
use std::hash::Hash;

pub struct Matching {
    /// For each item on the left, its position on the right.
    pub partners: Vec<Option<usize>>,
    /// For each item on the right, whether it has a partner.
    pub is_taken: Vec<bool>,
}

impl Matching {
    pub fn new(left: usize, right: usize) -> Self {
        Self { partners: vec![None; left], is_taken: vec![false; right] }
    }

    /// Pairs up, in their order, those items that are still free and have the same key.
    pub fn by<'a, T, K: Eq + Hash>(mut self, [left, right]: [&'a [T]; 2], key: impl Fn(&'a T) -> Option<K>) -> Self {
        let free = (0..right.len()).rev().filter(|&at| !self.is_taken[at]);
        let mut free = free.filter_map(|at| Some((key(&right[at])?, at))).into_group_map();
        for (item, partner) in left.iter().zip(&mut self.partners).filter(|it| it.1.is_none()) {
            *partner = key(item).and_then(|key| free.get_mut(&key)?.pop());
            partner.iter().for_each(|&at| self.is_taken[at] = true);
        }
        self
    }
}
