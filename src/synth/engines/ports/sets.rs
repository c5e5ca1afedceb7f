//! Sets of chunks, taken a word at a time.

use crate::model::collective::ChunkId;

/// A set has a word for each bit of a summary.
pub const MOST_CHUNKS: usize = 64 * Words::BITS as usize;

/// A bit for each word of a set.
pub type Words = u128;

/// The words of a summary from the lowest up.
#[inline]
pub fn rising(mut words: Words) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let word = (words != 0).then(|| words.trailing_zeros() as usize)?;
        words &= words - 1;
        Some(word)
    })
}

#[inline]
pub fn falling(mut words: Words) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let word = words.checked_ilog2()?;
        words ^= 1 << word;
        Some(word as usize)
    })
}

/// Rows of one bit for each chunk. Most words of a row are empty, so each row has a summary of those that are not.
#[derive(Clone)]
pub struct Sets {
    words: Vec<u64>,
    summaries: Vec<Words>,
    width: usize,
}

/// One set.
#[derive(Clone, Copy)]
pub struct Set<'a> {
    pub words: &'a [u64],
    pub summary: Words,
}

/// The chunks that a message takes from one word of a set.
#[derive(Clone, Copy)]
pub struct Block {
    pub word: u32,
    pub bits: u64,
}

impl Sets {
    pub fn empty(rows: usize, chunks: usize) -> Self {
        let width = chunks.div_ceil(64);
        Self { words: vec![0; rows * width], summaries: vec![0; rows], width }
    }

    pub fn full(rows: usize, chunks: usize) -> Self {
        let width = chunks.div_ceil(64);
        let row: Vec<_> = (0..width).map(|word| u64::MAX >> (64 * (word + 1)).saturating_sub(chunks)).collect();
        Self { words: row.repeat(rows), summaries: vec![Words::MAX >> (Words::BITS as usize - width); rows], width }
    }

    #[inline]
    pub fn get(&self, row: u32) -> Set<'_> {
        Set { words: &self.words[row as usize * self.width..][..self.width], summary: self.summaries[row as usize] }
    }

    #[inline]
    pub fn add(&mut self, row: u32, Block { word, bits }: Block) {
        self.words[row as usize * self.width + word as usize] |= bits;
        self.summaries[row as usize] |= 1 << word;
    }

    /// Returns how many of the chunks were in the set.
    #[inline]
    pub fn remove(&mut self, row: u32, Block { word, bits }: Block) -> u32 {
        let own = &mut self.words[row as usize * self.width + word as usize];
        let found = std::mem::replace(own, *own & !bits) & bits;
        if *own == 0 {
            self.summaries[row as usize] &= !(1 << word);
        }
        found.count_ones()
    }
}

impl Set<'_> {
    /// How many chunks are in both sets, up to `most`.
    #[inline]
    pub fn count_common(self, other: Self, most: u32) -> u32 {
        let mut count = 0;
        for word in rising(self.summary & other.summary) {
            let both = self.words[word] & other.words[word];
            if both != 0 {
                count += both.count_ones();
                if count >= most {
                    return most;
                }
            }
        }
        count
    }
}

impl Block {
    pub fn of(chunk: ChunkId) -> Self {
        Self { word: chunk.0 / 64, bits: 1 << (chunk.0 % 64) }
    }

    pub fn chunks(self) -> impl Iterator<Item = ChunkId> {
        rising(self.bits.into()).map(move |bit| ChunkId(self.word * 64 + bit as u32))
    }
}

/// The `most` lowest of `bits`, or the highest.
#[inline]
pub fn some_of(bits: u64, most: u32, lowest: bool) -> u64 {
    if bits.count_ones() <= most {
        return bits;
    }
    let turned = |bits: u64| if lowest { bits } else { bits.reverse_bits() };
    bits ^ turned((0..most).fold(turned(bits), |rest, _| rest & (rest - 1)))
}
