//! Values that every rank gives to all.

use super::Communicator;
use crate::runtime::transport::{SHARE_LIMIT, out_of_step};
use crate::runtime::{Rank, RunError};
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The last character of a piece that is not a value's last.
const MORE: char = '+';

/// At most `bytes` from the start of `text`, and the rest.
pub(super) fn split(text: &str, bytes: usize) -> (&str, &str) {
    (0..=bytes).rev().find_map(|end| text.split_at_checked(end)).unwrap_or_default()
}

impl Communicator {
    /// Gives every rank every rank's value. A long one goes in pieces.
    pub(crate) fn share<V: Serialize + DeserializeOwned>(&mut self, value: &V) -> Result<Vec<V>, RunError> {
        let own = serde_json::to_string(value).expect("shared values are plain data");
        let (mut rest, mut texts, mut has_more) = (own.as_str(), vec![String::new(); self.size], true);
        while std::mem::take(&mut has_more) {
            let piece;
            (piece, rest) = split(rest, SHARE_LIMIT - 1);
            let piece = format!("{piece}{}", if rest.is_empty() { '.' } else { MORE });
            for (text, mut piece) in texts.iter_mut().zip(self.link.call(|transport| transport.gather(piece))?) {
                has_more |= piece.pop() == Some(MORE);
                text.push_str(&piece);
            }
        }
        let read =
            |(rank, text): (u32, &String)| serde_json::from_str(text).map_err(|_| out_of_step(Rank(rank), self.rank));
        (0..).zip(&texts).map(read).collect()
    }

    /// Fails unless all ranks give the same text. It blames those outside the majority; in a tie, rank 0 is right.
    pub(crate) fn agree(&mut self, text: &str) -> Result<(), RunError> {
        let texts = self.share(&text.to_owned())?;
        let mut votes: FxHashMap<&str, usize> = FxHashMap::default();
        texts.iter().for_each(|text| *votes.entry(text).or_default() += 1);
        let usual = (0..texts.len()).rev().max_by_key(|&rank| votes[texts[rank].as_str()]).unwrap_or_default();
        let ranks: Vec<_> =
            (0..self.size as u32).map(Rank).filter(|rank| texts[rank.index()] != texts[usual]).collect();
        let Some(first) = ranks.first() else { return Ok(()) };
        let what =
            format!("brought a different job: {}, where rank {usual} has {}", texts[first.index()], texts[usual]);
        self.link.call(|_| Err(RunError::Differs { ranks, what }))
    }
}
