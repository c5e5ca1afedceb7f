//! What the root knows of each rank.
//!
//! A rank that goes is no fault in itself, since it may have done its part. It is lost once another rank needs it.

use super::line::Call;
use crate::runtime::{Rank, RunError};
use std::net::SocketAddr;

pub struct Seat {
    pub process: String,
    address: SocketAddr,
    pub shared: Option<String>,
    /// In which it last shared or left.
    pub call: Call,
    pub present: bool,
    pub left: bool,
    /// Its line has closed without a farewell.
    pub vanished: bool,
}

impl Seat {
    pub fn new(process: String, address: SocketAddr) -> Self {
        Self { process, address, shared: None, call: Call::FIRST, present: true, left: false, vanished: false }
    }

    pub fn is_gone(&self) -> bool {
        self.left || self.vanished
    }
}

/// For the ranks that wait for all others.
pub enum Answer {
    Shared(Vec<String>),
    /// That call needs the rank.
    Lost(Rank, Call),
    Farewell,
}

#[derive(Default)]
pub struct Seats {
    /// By rank. The first to join sets the size.
    seats: Vec<Option<Seat>>,
    /// The ranks that have left or vanished, in that order.
    pub gone: Vec<Rank>,
}

impl Seats {
    pub fn get(&mut self, rank: Rank) -> Option<&mut Seat> {
        self.seats.get_mut(rank.index())?.as_mut()
    }

    /// The ranks whose seats pass a test.
    pub fn ranks(&self, test: impl Fn(Option<&Seat>) -> bool) -> Vec<Rank> {
        (0..).zip(&self.seats).filter(|(_, seat)| test(seat.as_ref())).map(|(rank, _)| Rank(rank)).collect()
    }

    pub fn add(&mut self, rank: Rank, size: usize, seat: Seat) -> Result<(), RunError> {
        RunError::check_rank(rank, size).map_err(|error| RunError::Failed { rank, cause: error.to_string() })?;
        if self.seats.is_empty() {
            self.seats.resize_with(size, || None);
        }
        if size != self.seats.len() {
            let (other, expected) = (self.ranks(|seat| seat.is_some())[0], self.seats.len());
            let what = format!("brought a different job: {size} ranks, where rank {other} has {expected}");
            return Err(RunError::Differs { ranks: vec![rank], what });
        }
        if let Some(first) = self.get(rank) {
            return Err(RunError::Duplicate { rank, first: first.process.clone(), second: seat.process });
        }
        self.seats[rank.index()] = Some(seat);
        Ok(())
    }

    /// Where each rank listens, once all have joined.
    pub fn table(&self) -> Option<Vec<SocketAddr>> {
        self.seats.iter().map(|seat| Some(seat.as_ref()?.address)).collect()
    }

    /// `mark` says how it went.
    pub fn depart(&mut self, rank: Rank, mark: impl FnOnce(&mut Seat)) {
        if let Some(seat) = self.get(rank).filter(|seat| !seat.is_gone()) {
            mark(seat);
            self.gone.push(rank);
        }
    }

    pub fn mark_absent(&mut self) {
        self.seats.iter_mut().flatten().for_each(|seat| seat.present = false);
    }

    /// There is one when all ranks are there, or one never will be.
    pub fn answer(&mut self) -> Option<Answer> {
        let Some(&gone) = self.gone.first() else {
            let have_shared = self.seats.iter().flatten().all(|seat| seat.shared.is_some());
            let texts = self.seats.iter_mut().flatten().filter_map(|seat| seat.shared.take());
            return have_shared.then(|| Answer::Shared(texts.collect()));
        };
        let first_call =
            |waits: fn(&&Seat) -> bool| self.seats.iter().flatten().filter(waits).map(|seat| seat.call).min();
        let has_vanished = |rank: &&Rank| self.seats[rank.index()].as_ref().is_some_and(|seat| seat.vanished);
        if let Some(call) = first_call(|seat| seat.shared.is_some()) {
            Some(Answer::Lost(gone, call))
        } else if let Some((call, &rank)) = first_call(|seat| seat.left).zip(self.gone.iter().find(has_vanished)) {
            Some(Answer::Lost(rank, call))
        } else {
            (self.gone.len() == self.seats.len()).then_some(Answer::Farewell)
        }
    }
}
