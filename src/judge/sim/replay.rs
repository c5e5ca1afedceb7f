//! The general simulator, which keeps every dependency of a schedule.

use super::SimError;
use super::timeline::{GUARD, Timeline, Waits, Written};
use crate::model::schedule::{Dependencies, Hazard, Transfers, Wait};
use crate::support::memory;
use crate::support::units::Picos;

/// Only a cycle of waits that can never be met needs more passes than this.
const MAX_PASSES: usize = 2_000;

struct Replay<'a> {
    written: &'a Transfers,
    written_arrivals: Vec<Picos>,
    dependencies: Dependencies,
    arrivals: Vec<Picos>,
}

/// Times a fresh timeline, and returns the last arrival.
///
/// An overwrite may wait for a transfer that starts after it, as when two NPUs swap a chunk.
/// Times only rise from pass to pass, so the first pass that meets every wait is the earliest timing.
pub fn run(written: Written<'_>, timeline: &mut Timeline<'_>) -> Result<Picos, SimError> {
    let Written { topology, layout, transfers, fold } = written;
    memory::check_more(Dependencies::memory(transfers)).map_err(SimError::too_large)?;
    let mut replay = Replay {
        written: transfers,
        dependencies: Dependencies::derive_with(topology, layout, transfers, fold),
        written_arrivals: transfers.arrivals(topology, layout),
        arrivals: vec![Picos::ZERO; transfers.len()],
    };
    for _ in 0..MAX_PASSES {
        let time = timeline.pass(&mut replay);
        let late_enough = |transfer| replay.arrivals[transfer] >= replay.overwrite_from(transfer, &timeline.starts);
        if let Some(time) = time.filter(|_| (0..transfers.len()).all(late_enough)) {
            return Ok(time);
        }
    }
    Err(SimError::Unordered)
}

impl Waits for Replay<'_> {
    #[inline]
    fn data_ready(&mut self, transfer: usize) -> Option<Picos> {
        let data = self.dependencies.of(transfer).iter().filter(|wait| wait.hazard == Hazard::Data);
        Some(data.map(|wait| self.arrivals[wait.on as usize]).max().unwrap_or_default())
    }

    #[inline]
    fn overwrite_from(&self, transfer: usize, starts: &[Picos]) -> Picos {
        let earliest = |&Wait { on, hazard }| {
            let on = on as usize;
            let (moment, written_moment) = match hazard {
                Hazard::Data => return Picos::ZERO,
                Hazard::Read => (starts[self.written.hop_range(on).start], self.written.get(on).start()),
                Hazard::Write => (self.arrivals[on], self.written_arrivals[on]),
            };
            moment + GUARD.min(self.written_arrivals[transfer] - written_moment)
        };
        self.dependencies.of(transfer).iter().map(earliest).max().unwrap_or_default()
    }

    #[inline]
    fn arrived(&mut self, transfer: usize, at: Picos) -> Option<()> {
        self.arrivals[transfer] = at;
        Some(())
    }
}
