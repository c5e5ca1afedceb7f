//! Passes a candidate through the simulator and the verifier.

use super::SynthError;
use super::cost::{CHUNK_BYTES, Cost};
use super::mirror::last_arrival;
use crate::judge::sim::{Lockstep, SimError, Usage, simulate_folded, simulate_on};
use crate::judge::verify::{StreamVerifier, Violation, verify_folded, verify_same_bits};
use crate::model::collective::{Job, Layout};
use crate::model::schedule::{Body, Folded, Generator, Schedule, Transfers};
use crate::model::topology::Topology;
use crate::support::units::Picos;
use std::borrow::Cow;
use std::ops::ControlFlow;
use std::sync::{Arc, mpsc};

/// Batches that the engine may run ahead of the judges.
const QUEUE: usize = 8;

/// The judges ask for the memory of so many messages at once.
const AHEAD: usize = 16;

/// A schedule with the simulator's times.
pub struct Timed {
    form: Form,
    /// An engine's name and pieces per share for the report, where the usual ones would say less.
    pub label: Option<(&'static str, u32)>,
}

enum Form {
    /// Verified only if it wins.
    Listed(Schedule),
    /// Verified and measured as it passed.
    Streamed(Schedule, Usage),
    /// With the weights of a share's pieces.
    Folded(Folded, Vec<u32>),
}

impl Timed {
    /// Simulates a draft, whose own `time` is ignored.
    pub fn new(draft: Schedule) -> Result<Self, SynthError> {
        let topology = draft.topology.clone();
        Self::replayed(draft, topology)
    }

    /// Simulates a schedule on `topology`, which need not be its own.
    pub fn replayed(schedule: Schedule, topology: Arc<Topology>) -> Result<Self, SynthError> {
        Ok(Self { form: Form::Listed(simulate_on(schedule, topology)?), label: None })
    }

    /// A schedule whose times are the simulator's already.
    pub fn simulated(schedule: Schedule) -> Self {
        Self { form: Form::Listed(schedule), label: None }
    }

    /// A schedule that the judges have passed and measured already.
    pub fn judged(schedule: Schedule, usage: Usage) -> Self {
        Self { form: Form::Streamed(schedule, usage), label: None }
    }

    /// Simulates a draft without unfolding it.
    pub fn folded(draft: &Folded, weights: Vec<u32>) -> Result<Self, SynthError> {
        let base = &draft.base;
        if last_arrival(&base.topology, &base.layout, &base.transfers()) > Picos::LIMIT {
            return Err(SimError::TooLong.into());
        }
        Ok(Self { form: Form::Folded(simulate_folded(draft)?, weights), label: None })
    }

    pub fn listed(topology: &Arc<Topology>, layout: &Arc<Layout>, transfers: Transfers) -> Result<Self, SynthError> {
        // Saturated times no longer tell the order of the transfers.
        if transfers.hops().iter().any(|hop| hop.start > Picos::LIMIT) {
            return Err(SimError::TooLong.into());
        }
        let (topology, layout) = (topology.clone(), layout.clone());
        Self::new(Schedule { topology, layout, body: Body::Listed(transfers), time: Picos::ZERO })
    }

    /// Judges messages as they are made, with `spare_core` on a second thread, and tells `progress` of each batch's moves.
    /// Each must cross one link and start as early as it can, and all chunks must have one size.
    pub fn streamed(
        (topology, layout): (&Arc<Topology>, &Arc<Layout>),
        stream: Arc<dyn Generator>,
        spare_core: bool,
        progress: &dyn Fn(usize),
    ) -> Result<Self, SynthError> {
        let (mut verifier, mut simulator) = (StreamVerifier::new(topology, layout)?, Lockstep::new(topology, layout));
        let mut outcome: Result<(), SynthError> = Ok(());
        let mut judge = |batch: &mut Transfers| {
            outcome = (0..batch.len()).try_for_each(|index| {
                if index % AHEAD == 0 && verifier.is_large() {
                    let next = |skipped| (index + skipped..batch.len()).take(AHEAD).map(|later| batch.get(later));
                    simulator.expect(next(AHEAD));
                    verifier.expect(next(0));
                }
                let message = batch.get(index);
                match verifier.push(message) {
                    // Saturated times look like broken ones, so they are named first.
                    _ if message.start() > Picos::LIMIT => Err(SimError::TooLong.into()),
                    Err(violation) => Err(violation.into()),
                    Ok(()) if simulator.push(message) => Ok(()),
                    Ok(()) => Err(Violation::NotTrees { what: "a message waits for nothing" }.into()),
                }
            });
            progress(batch.chunk_entries());
            if outcome.is_err() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        if spare_core {
            pipeline(&*stream, &mut judge)
        } else {
            stream.generate(&mut judge)
        }
        outcome?;
        let (time, usage) = simulator.finish();
        if time > Picos::LIMIT {
            return Err(SimError::TooLong.into());
        }
        let actual = verifier.finish()?;
        if actual != time {
            return Err(Violation::WrongTime { claimed: time, actual }.into());
        }
        let body = Body::Generated(stream);
        let schedule = Schedule { topology: topology.clone(), layout: layout.clone(), body, time };
        Ok(Self { form: Form::Streamed(schedule, usage), label: None })
    }

    /// The same schedule on a fabric with the same links, for a job with the same chunks.
    pub fn moved_to(mut self, topology: &Arc<Topology>, job: &Job) -> Self {
        let (Form::Listed(base) | Form::Streamed(base, _) | Form::Folded(Folded { base, .. }, _)) = &mut self.form;
        base.topology = topology.clone();
        if base.layout.job.relay != job.relay {
            Arc::make_mut(&mut base.layout).job.relay = job.relay;
        }
        self
    }

    pub fn time(&self) -> Picos {
        match &self.form {
            Form::Listed(base) | Form::Streamed(base, _) | Form::Folded(Folded { base, .. }, _) => base.time,
        }
    }

    /// The schedule with all its transfers listed, unless they move chunks over `most` times.
    pub fn expanded(&self, most: f64) -> Option<Cow<'_, Schedule>> {
        let listed = |schedule: &Schedule| {
            Cow::Owned(Schedule { body: Body::Listed(schedule.transfers().into_owned()), ..schedule.clone() })
        };
        match &self.form {
            Form::Listed(schedule @ Schedule { body: Body::Listed(list), .. }) => {
                (list.chunk_entries() as f64 <= most).then_some(Cow::Borrowed(schedule))
            }
            Form::Listed(schedule) | Form::Streamed(schedule, _) => {
                let Schedule { layout, topology, .. } = schedule;
                (2.0 * layout.chunks.len() as f64 * f64::from(topology.npus()) <= most).then(|| listed(schedule))
            }
            Form::Folded(folded, weights) => {
                let moves = folded.fold.senders.len() as f64 * f64::from(folded.fold.symmetry.order());
                let layout = || Arc::new(Layout::cut(&folded.base.layout.job, weights));
                (moves <= most).then(|| listed(&folded.clone().unfold(layout())))
            }
        }
    }

    /// The engine and the pieces per share for the report.
    pub fn label(&self, engine: &'static str) -> (&'static str, u32) {
        self.label.unwrap_or_else(|| (engine, self.pieces_per_share()))
    }

    fn pieces_per_share(&self) -> u32 {
        match &self.form {
            Form::Listed(schedule) | Form::Streamed(schedule, _) => schedule.layout.pieces_per_share(),
            Form::Folded(_, weights) => weights.len() as u32,
        }
    }

    /// The time, once the verifier has passed the schedule.
    pub fn verified_time(&self) -> Result<Picos, Violation> {
        match &self.form {
            Form::Listed(schedule) => verify_same_bits(schedule)?,
            Form::Streamed(..) => {}
            Form::Folded(folded, _) => verify_folded(folded)?,
        }
        Ok(self.time())
    }

    /// The verified schedule. A folded one lists every rank's chunks, but its transfers only when asked.
    pub fn verified(self) -> Result<(Schedule, Usage), SynthError> {
        self.verified_time()?;
        Ok(match self.form {
            Form::Listed(schedule) => {
                let usage = Usage::of(&schedule);
                (schedule, usage)
            }
            Form::Streamed(schedule, usage) => (schedule, usage),
            Form::Folded(folded, weights) => {
                let (usage, job) = (Usage::of_folded(&folded), &folded.base.layout.job);
                let chunks = job.share_count() as f64 * weights.len() as f64;
                let bytes = if chunks > f64::from(u32::MAX) { 1e15 } else { chunks * CHUNK_BYTES };
                Cost { work: 0.0, bytes, moves: usage.transfers as f64 }.check_memory()?;
                let layout = Arc::new(Layout::cut(job, &weights));
                (folded.unfold(layout), usage)
            }
        })
    }
}

/// Makes messages on a thread of its own and judges them on this one. Spent batches go back for reuse.
fn pipeline(stream: &dyn Generator, judge: &mut dyn FnMut(&mut Transfers) -> ControlFlow<()>) {
    let (full, to_judge) = mpsc::sync_channel(QUEUE);
    let (spent, to_reuse) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            stream.generate(&mut |batch| match full
                .send(std::mem::replace(batch, to_reuse.try_recv().unwrap_or_default()))
            {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            });
        });
        for mut batch in to_judge {
            if judge(&mut batch).is_break() {
                break;
            }
            // The engine may have finished and hung up.
            let _ = spent.send(batch);
        }
    });
}
