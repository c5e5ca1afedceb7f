//! The plainest transfers, one chunk over one link, as a stream. They are a quarter the size of listed ones, and judges
//! of their own get through them several times faster.

use super::{Generator, Hop, Op, Transfers};
use crate::collective::ChunkId;
use crate::topology::LinkId;
use crate::units::Picos;
use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub link: LinkId,
    pub chunk: ChunkId,
}

/// Moves that start together.
#[derive(Clone, Copy, Debug)]
pub struct Salvo<'a> {
    pub start: Picos,
    pub op: Op,
    pub moves: &'a [Move],
}

impl<'a> Salvo<'a> {
    /// Cuts the moves into runs whose links have one `key`, so that a judge can treat each run in bulk.
    #[inline(always)]
    pub fn runs<K: PartialEq>(&self, all_alike: bool, key: impl Fn(LinkId) -> K) -> impl Iterator<Item = &'a [Move]> {
        let mut rest = self.moves;
        std::iter::from_fn(move || {
            let first = key(rest.first()?.link);
            let count =
                if all_alike { rest.len() } else { rest.iter().take_while(|each| key(each.link) == first).count() };
            rest.split_off(..count)
        })
    }
}

/// A batch of moves in start order.
#[derive(Clone, Debug, Default)]
pub struct Moves {
    /// Each salvo, with where its moves end.
    salvos: Vec<(Picos, Op, usize)>,
    moves: Vec<Move>,
}

impl Moves {
    /// Enough to hide the hand-over to another thread, and few enough to stay in the cache.
    pub const BATCH: usize = 8192;

    #[inline]
    pub fn push(&mut self, start: Picos, op: Op, moves: impl Iterator<Item = Move>) {
        self.moves.extend(moves);
        self.salvos.push((start, op, self.moves.len()));
    }

    pub fn all(&self) -> &[Move] {
        &self.moves
    }

    pub fn salvos(&self) -> impl Iterator<Item = Salvo<'_>> {
        self.salvos.iter().scan(0, |first, &(start, op, end)| {
            Some(Salvo { start, op, moves: &self.moves[std::mem::replace(first, end)..end] })
        })
    }

    /// Hands a full batch to `take`, and starts the next.
    #[inline]
    pub fn pass_if_full(&mut self, take: TakeMoves<'_>) -> ControlFlow<()> {
        if self.moves.len() >= Self::BATCH {
            take(self)?;
            self.salvos.clear();
            self.moves.clear();
        }
        ControlFlow::Continue(())
    }
}

/// Takes batches until it breaks. It may swap one for a spent one.
pub type TakeMoves<'a> = &'a mut dyn FnMut(&mut Moves) -> ControlFlow<()>;

/// Makes the same moves whenever asked. All chunks have one size.
pub trait MoveStream: fmt::Debug + Send + Sync {
    fn stream(&self, take: TakeMoves<'_>);
}

impl Generator for Arc<dyn MoveStream> {
    fn generate(&self, take: &mut dyn FnMut(&mut Transfers) -> ControlFlow<()>) {
        let mut batch = Transfers::default();
        self.stream(&mut |moves| {
            batch.clear();
            for Salvo { start, op, moves } in moves.salvos() {
                moves.iter().for_each(|&Move { link, chunk }| batch.push(op, &[chunk], &[Hop { link, start }]));
            }
            take(&mut batch)
        });
    }
}
