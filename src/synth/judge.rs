//! Passes a candidate through the simulator and the verifier.

use super::SynthError;
use crate::schedule::{Body, Generator, Schedule, Transfers};
use crate::sim::{Lockstep, SimError, Usage, simulate};
use crate::units::Picos;
use crate::verify::{Verifier, Violation, verify};
use std::ops::ControlFlow;
use std::sync::mpsc;

/// Batches that the engine may run ahead of the judges.
const QUEUE: usize = 8;

/// How many transfers ahead the verifier is told what comes.
const AHEAD: usize = 12;

/// A schedule with the simulator's times.
pub struct Timed {
    pub schedule: Schedule,
    /// A stream is verified and measured as it passes; a list only if it wins.
    streamed: Option<Usage>,
}

impl Timed {
    /// Simulates a draft, whose own `time` is ignored. With `spare_core` a stream is judged on a second thread.
    pub fn new(mut draft: Schedule, spare_core: bool, progress: &(dyn Fn(u64) + Sync)) -> Result<Self, SynthError> {
        if let Body::Generated(generator) = &draft.body
            && let Some((time, usage)) = stream(&draft, generator.as_ref(), spare_core, progress)?
        {
            draft.time = time;
            return Ok(Self { schedule: draft, streamed: Some(usage) });
        }
        Ok(Self { schedule: simulate(&draft)?, streamed: None })
    }

    /// A schedule that has passed both judges in another form.
    pub fn judged(schedule: Schedule, usage: Usage) -> Self {
        Self { schedule, streamed: Some(usage) }
    }

    pub fn verified(self) -> Result<(Schedule, Usage), Violation> {
        let usage = match self.streamed {
            Some(usage) => usage,
            None => verify(&self.schedule).map(|()| Usage::of(&self.schedule))?,
        };
        Ok((self.schedule, usage))
    }
}

fn stream(
    draft: &Schedule,
    generator: &dyn Generator,
    spare_core: bool,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<Option<(Picos, Usage)>, SynthError> {
    let mut verifier = Verifier::new(&draft.topology, &draft.layout)?;
    let mut simulator = Lockstep::new(&draft.topology, &draft.layout);
    let (mut done, mut verdict) = (0, Ok(()));
    let mut judge = |batch: &mut Transfers| {
        verdict = (done..).zip(batch.iter()).try_for_each(|(index, transfer)| {
            if index - done + AHEAD < batch.len() {
                verifier.expect(batch.get(index - done + AHEAD));
            }
            simulator.push(transfer);
            verifier.push(index, transfer)
        });
        done += batch.len();
        progress(batch.len() as u64);
        if verdict.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    if spare_core {
        pipeline(generator, &mut judge);
    } else {
        generator.generate(&mut judge);
    }
    // Saturated times look like broken ones, so they are named first.
    let simulated = simulator.finish();
    if simulated.as_ref().is_some_and(|(time, _)| *time > Picos::LIMIT) {
        return Err(SimError::TooLong.into());
    }
    verdict?;
    let verified = verifier.finish()?;
    Ok(simulated.filter(|(time, _)| *time == verified))
}

/// Generates on a thread of its own and judges on this one. Spent batches go back for reuse.
fn pipeline(generator: &dyn Generator, judge: &mut dyn FnMut(&mut Transfers) -> ControlFlow<()>) {
    let (full, to_judge) = mpsc::sync_channel(QUEUE);
    let (spent, to_reuse) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            generator.generate(&mut |batch| match full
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
