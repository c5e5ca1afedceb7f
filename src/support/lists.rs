//! Many short lists, with no allocation per list.

use std::ops::Range;

/// Lists of varying length in one array.
#[derive(Clone, Debug)]
pub struct Lists<T> {
    pub ends: Vec<u32>,
    pub items: Vec<T>,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self { ends: vec![0], items: Vec::new() }
    }
}

impl<T: Copy> Lists<T> {
    /// A counting sort of values by a small key.
    pub fn grouped<I: Iterator<Item = (usize, T)>>(keys: usize, pairs: impl Fn() -> I) -> Self {
        let mut ends = vec![0; keys + 2];
        pairs().for_each(|(key, _)| ends[key + 2] += 1);
        (2..ends.len()).for_each(|key| ends[key] += ends[key - 1]);
        let mut items = pairs().next().map_or_else(Vec::new, |(_, filler)| vec![filler; ends[keys + 1] as usize]);
        pairs().for_each(|(key, value)| {
            items[ends[key + 1] as usize] = value;
            ends[key + 1] += 1;
        });
        ends.pop();
        Self { ends, items }
    }

    pub fn push(&mut self, items: impl IntoIterator<Item = T>) {
        self.items.extend(items);
        self.ends.push(self.items.len() as u32);
    }

    #[inline]
    pub fn range(&self, index: usize) -> Range<usize> {
        self.ends[index] as usize..self.ends[index + 1] as usize
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[T] {
        &self.items[self.range(index)]
    }
}
