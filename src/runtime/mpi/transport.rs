//! A schedule's transfers as MPI messages. Messages between two ranks keep their order, so they need no tags.

use super::watchdog::Watchdog;
use crate::runtime::exchange::Exchange;
use crate::runtime::program::{Traffic, ValueId};
use crate::runtime::transport::Transport;
use crate::runtime::{Deadline, Rank, RunError};
use mpi::request::{LocalScope, Request, scope};
use mpi::topology::{Process, SimpleCommunicator};
use mpi::traits::{Communicator, Destination, Source};
use std::collections::VecDeque;
use std::time::Duration;

const DATA: i32 = 0;
const TEXT: i32 = 1;
/// MPI counts in an `int`.
const MESSAGE_BYTES: usize = 1 << 30;
/// Values under way to or from one peer. MPI searches its open requests in a list.
const WINDOW: usize = 32;
/// Rank 0 knows who is late for a gather, so the others give it time to speak first.
const HEAD_START: Duration = Duration::from_secs(1);

pub struct Mpi(pub Watchdog);

impl Transport for Mpi {
    fn set_timeout(&mut self, timeout: Duration) -> Duration {
        std::mem::replace(&mut self.0.timeout, timeout)
    }

    fn gather(&mut self, text: String) -> Result<Vec<String>, RunError> {
        let (world, waited) = (SimpleCommunicator::world(), self.0.timeout);
        let silent = |rank: i32| RunError::Silent { ranks: vec![Rank(rank as u32)], waited };
        let receive =
            |from| String::from_utf8_lossy(&world.process_at_rank(from).receive_vec_with_tag(TEXT).0).into_owned();
        let send = |to, text: &str| world.process_at_rank(to).send_with_tag(text.as_bytes(), TEXT);
        // Compact JSON holds no line break.
        let all = if world.rank() == 0 {
            let others = (1..world.size()).map(|rank| self.0.within(waited, silent(rank), || receive(rank)));
            let all = [text].into_iter().chain(others).collect::<Vec<_>>().join("\n");
            (1..world.size()).for_each(|rank| self.0.within(waited, silent(rank), || send(rank, &all)));
            all
        } else {
            self.0.within(waited.saturating_add(HEAD_START), silent(0), || {
                send(0, &text);
                receive(0)
            })
        };
        Ok(all.split('\n').map(str::to_owned).collect())
    }

    fn exchange(&mut self, exchange: &mut Exchange<'_>, _: u64) -> Result<(), RunError> {
        let (world, waited) = (SimpleCommunicator::world(), self.0.timeout);
        scope(|scope| {
            let mut flows: Vec<_> = exchange.peers().map(|(rank, traffic)| Flow::new(rank, traffic)).collect();
            let mut deadline = Deadline::after(waited);
            while !flows.is_empty() {
                let mut moved = exchange.loop_back();
                for flow in &mut flows {
                    moved |= flow.step(world.process_at_rank(flow.peer.0 as i32), scope, exchange);
                }
                flows.retain(|flow| !flow.is_done());
                if moved {
                    deadline = Deadline::after(waited);
                } else if deadline.has_passed() {
                    // MPI still holds the buffers, so there is no returning.
                    let (rank, on) = (Rank(world.rank() as u32), flows.iter().map(|flow| flow.peer).collect());
                    (self.0.give_up)(RunError::Stalled { rank, on, waited });
                }
            }
        });
        exchange.loop_back();
        Ok(())
    }

    fn finish(&mut self) -> Result<(), RunError> {
        self.gather(String::new()).map(drop)
    }
}

/// The open messages of one value.
struct Messages<'a, 's>(Vec<Request<'a, [u8], &'s LocalScope<'a>>>);

impl Messages<'_, '_> {
    fn are_done(&mut self) -> bool {
        self.0 = self.0.drain(..).filter_map(|request| request.test().err()).collect();
        self.0.is_empty()
    }
}

struct Flow<'a, 's> {
    peer: Rank,
    sends: &'a [ValueId],
    receives: &'a [ValueId],
    sending: VecDeque<Messages<'a, 's>>,
    receiving: VecDeque<(Messages<'a, 's>, ValueId)>,
}

impl<'a, 's> Flow<'a, 's> {
    fn new(peer: Rank, traffic: &'a Traffic) -> Self {
        Self {
            peer,
            sends: &traffic.sends,
            receives: &traffic.receives,
            sending: VecDeque::new(),
            receiving: VecDeque::new(),
        }
    }

    fn is_done(&self) -> bool {
        self.sends.is_empty() && self.receives.is_empty() && self.sending.is_empty() && self.receiving.is_empty()
    }

    /// Starts and ends what messages it can. Returns whether any ended.
    fn step(&mut self, peer: Process<'_>, scope: &'s LocalScope<'a>, exchange: &mut Exchange<'a>) -> bool {
        while self.receiving.len() < WINDOW
            && let Some(&value) = self.receives.split_off_first()
        {
            // SAFETY: MPI runs out of place, so nothing else touches these bytes until they have arrived.
            let pieces = unsafe { &mut *exchange.address(value) }.chunks_mut(MESSAGE_BYTES);
            let messages = pieces.map(|piece| peer.immediate_receive_into_with_tag(scope, piece, DATA));
            self.receiving.push_back((Messages(messages.collect()), value));
        }
        while self.sending.len() < WINDOW
            && let Some(&value) = self.sends.first().filter(|&&value| exchange.complete(value).is_some())
        {
            // SAFETY: out of place, a complete value stays as it is.
            let bytes = unsafe { &*exchange.address(value) };
            self.sends = &self.sends[1..];
            let messages = bytes.chunks(MESSAGE_BYTES).map(|piece| peer.immediate_send_with_tag(scope, piece, DATA));
            self.sending.push_back(Messages(messages.collect()));
        }
        let open = self.sending.len() + self.receiving.len();
        while self.sending.front_mut().is_some_and(Messages::are_done) {
            self.sending.pop_front();
        }
        while self.receiving.front_mut().is_some_and(|(messages, ..)| messages.are_done())
            && let Some((_, value)) = self.receiving.pop_front()
        {
            exchange.arrived(value, exchange.bytes(value));
        }
        self.sending.len() + self.receiving.len() < open
    }
}
