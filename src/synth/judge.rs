//! Passes a candidate through the simulator and the verifier.

use super::SynthError;
use super::mirror::last_arrival;
use crate::collective::Layout;
use crate::schedule::{Body, MoveStream, Moves, Schedule, TakeMoves, Transfers};
use crate::sim::{Lockstep, SimError, Usage, simulate};
use crate::topology::Topology;
use crate::units::Picos;
use crate::verify::{MoveVerifier, Violation, verify};
use std::ops::ControlFlow;
use std::sync::{Arc, mpsc};

/// Batches that the engine may run ahead of the judges.
const QUEUE: usize = 8;

/// A schedule with the simulator's times.
pub struct Timed {
    pub schedule: Schedule,
    /// A stream is verified and measured as it passes; a list only if it wins.
    streamed: Option<Usage>,
}

impl Timed {
    /// Simulates a draft, whose own `time` is ignored.
    pub fn new(draft: &Schedule) -> Result<Self, SynthError> {
        Ok(Self { schedule: simulate(draft)?, streamed: None })
    }

    pub fn listed(topology: &Arc<Topology>, layout: &Arc<Layout>, transfers: Transfers) -> Result<Self, SynthError> {
        // Saturated times no longer tell the order of the transfers.
        if last_arrival(topology, layout, &transfers) > Picos::LIMIT {
            return Err(SimError::TooLong.into());
        }
        let (topology, layout) = (topology.clone(), layout.clone());
        Self::new(&Schedule { topology, layout, body: Body::Listed(transfers), time: Picos::ZERO })
    }

    /// A schedule that has passed both judges in another form.
    pub fn judged(schedule: Schedule, usage: Usage) -> Self {
        Self { schedule, streamed: Some(usage) }
    }

    /// Judges moves as they are made, with `spare_core` on a second thread, and tells `progress` of each batch's length.
    /// `None` if the simulator finds an idle gap, which it cannot close in a stream.
    pub fn streamed(
        (topology, layout): (&Arc<Topology>, &Arc<Layout>),
        stream: Arc<dyn MoveStream>,
        spare_core: bool,
        progress: &dyn Fn(usize),
    ) -> Result<Option<Self>, SynthError> {
        let (mut verifier, mut simulator) = (MoveVerifier::new(topology, layout)?, Lockstep::new(topology, layout));
        let mut outcome = ControlFlow::Continue(());
        let mut judge = |batch: &mut Moves| {
            outcome = batch.salvos().try_for_each(|salvo| match verifier.push(salvo) {
                // Saturated times look like broken ones, so they are named first.
                _ if salvo.start > Picos::LIMIT => ControlFlow::Break(Err(SimError::TooLong.into())),
                Err(violation) => ControlFlow::Break(Err(violation.into())),
                Ok(()) if simulator.push(salvo) => ControlFlow::Continue(()),
                Ok(()) => ControlFlow::Break(Ok(None)),
            });
            progress(batch.all().len());
            if outcome.is_break() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        if spare_core {
            pipeline(&*stream, &mut judge)
        } else {
            stream.stream(&mut judge)
        }
        if let ControlFlow::Break(stopped) = outcome {
            return stopped;
        }
        let (time, usage) = simulator.finish();
        if time > Picos::LIMIT {
            return Err(SimError::TooLong.into());
        }
        let actual = verifier.finish()?;
        if actual != time {
            return Err(Violation::WrongTime { claimed: time, actual }.into());
        }
        let body = Body::Generated(Arc::new(stream));
        Ok(Some(Self::judged(Schedule { topology: topology.clone(), layout: layout.clone(), body, time }, usage)))
    }

    pub fn verified(self) -> Result<(Schedule, Usage), Violation> {
        let usage = match self.streamed {
            Some(usage) => usage,
            None => verify(&self.schedule).map(|()| Usage::of(&self.schedule))?,
        };
        Ok((self.schedule, usage))
    }
}

/// Makes moves on a thread of its own and judges them on this one. Spent batches go back for reuse.
fn pipeline(stream: &dyn MoveStream, judge: TakeMoves<'_>) {
    let (full, to_judge) = mpsc::sync_channel(QUEUE);
    let (spent, to_reuse) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            stream.stream(&mut |batch| match full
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
