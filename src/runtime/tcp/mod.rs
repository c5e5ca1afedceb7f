//! The built-in transport. Ranks meet in a star around the id's root, and send data directly:
//!
//! ```text
//!   rank 0 ═══ rank 1 ═══ rank 2      ═ data, only between ranks that exchange any
//!      └──────── root ───────┘        ─ joining, barriers and bad news
//! ```
//!
//! A rank serves all its sockets from the calling thread, and none of them blocks.

mod connect;
mod control;
mod flow;
mod flows;
mod gate;
mod id;
mod kernel;
mod line;
mod pace;
mod peer;
mod root;
mod seats;
mod spin;
mod talk;
mod watch;

pub use {control::Interrupt, id::UniqueId, id::interface_address};

use super::exchange::Exchange;
use super::talk::Sockets;
use super::transport::{Transport, out_of_step};
use super::{Deadline, Rank, RunError};
use control::Control;
use flows::{Flows, Step};
use gate::{GATE, Gate, Secret};
use line::{Call, FRAME_LIMIT, FromRoot, ToRoot, process_name};
use mio::{Events, Interest, Poll};
use peer::{Break, Peer};
use rustc_hash::FxHashMap;
use spin::Spin;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);
/// A rank spins only in a run that brings it at most so much. In a longer one it would keep a core from other ranks.
const SHORT_RUN_BYTES: usize = 256 << 10;
/// How often a flow that waits for a port looks whether it has fallen idle.
const PORT_CHECK: Duration = Duration::from_millis(1);

/// Waits for events. A signal ends the wait early, with none.
fn wait(poll: &mut Poll, events: &mut Events, deadline: Deadline) -> io::Result<()> {
    match poll.poll(events, deadline.remaining()) {
        Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
        other => other,
    }
}

pub struct Tcp {
    rank: Rank,
    timeout: Duration,
    secret: Secret,
    control: Control,
    gate: Gate,
    /// Where each rank listens.
    table: Vec<SocketAddr>,
    /// Each is registered under its rank.
    peers: FxHashMap<Rank, Peer>,
    spin: Spin,
}

impl Tcp {
    pub fn join(
        id: &UniqueId,
        rank: Rank,
        size: usize,
        timeout: Duration,
        interrupt: Option<Interrupt>,
    ) -> Result<Self, RunError> {
        let deadline = Deadline::after(timeout);
        let mut control = Control::dial(id, rank, timeout, interrupt)?;
        control.limit = FRAME_LIMIT * size;
        // The address that leads to the root is the one that the other ranks are most likely to reach.
        let listening = control.line.stream.local_addr().and_then(|local| {
            let gate = Gate::open(SocketAddr::new(local.ip(), 0), id.secret, control.poll.registry())?;
            Ok((gate.address()?, gate))
        });
        let (address, gate) = listening.map_err(RunError::system("listen for the other ranks"))?;
        let mut tcp = Self {
            rank,
            timeout,
            secret: id.secret,
            control,
            gate,
            table: Vec::new(),
            peers: FxHashMap::default(),
            spin: Spin::new(),
        };
        match tcp.ask(&ToRoot::Join { size, address, process: process_name() }, deadline, timeout)? {
            FromRoot::Table(table) if table.len() == size => tcp.table = table,
            _ => return Err(tcp.misunderstood()),
        }
        Ok(tcp)
    }

    /// `deadline` ends a wait of `waited`.
    fn ask(&mut self, request: &ToRoot, deadline: Deadline, waited: Duration) -> Result<FromRoot, RunError> {
        self.control.send(request);
        loop {
            if let Some(answer) = self.control.answer.take() {
                return Ok(answer);
            }
            self.control.check(Call::NEVER)?;
            if deadline.has_passed() {
                return Err(self.control.verdict(RunError::Stalled { rank: self.rank, on: Vec::new(), waited }));
            }
            self.wait_eagerly(deadline)?;
        }
    }

    fn wait(&mut self, deadline: Deadline) -> Result<(), RunError> {
        self.control.wait(deadline)?;
        let mut knocked = false;
        for event in &self.control.events {
            knocked |= event.token() == GATE;
            if let Some(peer) = u32::try_from(event.token().0).ok().and_then(|rank| self.peers.get_mut(&Rank(rank))) {
                peer.readable |= event.is_readable() || event.is_read_closed() || event.is_error();
                peer.writable |= event.is_writable() || event.is_write_closed() || event.is_error();
            }
        }
        if knocked && let Err(error) = self.admit() {
            return Err(self.failed(RunError::system("take a connection")(error).to_string()));
        }
        Ok(())
    }

    /// Takes the events that are there already. Returns whether there were any.
    fn look(&mut self) -> Result<bool, RunError> {
        self.wait(Deadline::after(Duration::ZERO)).map(|()| !self.control.events.is_empty())
    }

    /// For what is likely to come within microseconds.
    fn wait_eagerly(&mut self, deadline: Deadline) -> Result<(), RunError> {
        let mut spin = self.spin;
        let found = spin.until(|| self.look())?;
        self.spin = spin;
        if found { Ok(()) } else { self.wait(deadline) }
    }

    fn stalled(&mut self, on: Vec<Rank>) -> RunError {
        self.control.verdict(RunError::Stalled { rank: self.rank, on, waited: self.timeout })
    }

    fn failed(&mut self, cause: String) -> RunError {
        self.control.verdict(RunError::Failed { rank: self.rank, cause })
    }

    fn misunderstood(&mut self) -> RunError {
        self.failed("the maker of the id gave an answer that does not fit".to_owned())
    }
}

impl Transport for Tcp {
    fn set_timeout(&mut self, timeout: Duration) -> Duration {
        std::mem::replace(&mut self.timeout, timeout)
    }

    fn gather(&mut self, text: String) -> Result<Vec<String>, RunError> {
        self.control.begin()?;
        match self.ask(&ToRoot::Share(text, self.control.call), Deadline::after(self.timeout), self.timeout)? {
            FromRoot::Shared(texts) if texts.len() == self.table.len() => Ok(texts),
            _ => Err(self.misunderstood()),
        }
    }

    fn exchange(&mut self, exchange: &mut Exchange<'_>, stamp: u64) -> Result<(), RunError> {
        self.control.begin()?;
        let mut flows = Flows::new(exchange, stamp);
        self.connect(&flows.ranks())?;
        let arrivals = exchange.peers().flat_map(|(_, traffic)| &traffic.receives);
        let is_short = arrivals.map(|&value| exchange.bytes(value)).sum::<usize>() <= SHORT_RUN_BYTES;
        let mut deadline = Deadline::after(self.timeout);
        loop {
            match flows.step(&mut self.peers, exchange) {
                Ok(Step::Done) => return Ok(()),
                Ok(Step::Moved) => {
                    deadline = Deadline::after(self.timeout);
                    self.look()?;
                }
                Ok(_) if deadline.has_passed() => return Err(self.stalled(flows.ranks())),
                Ok(Step::Queued) => self.wait(Deadline::after(PORT_CHECK))?,
                Ok(Step::Blocked) if is_short => self.wait_eagerly(deadline)?,
                Ok(Step::Blocked) => self.wait(deadline)?,
                Err((rank, Break::WrongStamp)) => return Err(self.control.verdict(out_of_step(rank, self.rank))),
                Err((rank, Break::Closed)) => {
                    return Err(self.control.verdict(RunError::Lost { rank, process: String::new() }));
                }
            }
        }
    }

    fn sockets(&mut self) -> Result<&mut dyn Sockets, RunError> {
        Ok(self)
    }

    fn finish(&mut self) -> Result<(), RunError> {
        self.control.begin()?;
        self.ask(&ToRoot::Leave(self.control.call), Deadline::after(self.timeout), self.timeout).map(drop)
    }
}

/// One that panics must count as lost.
impl Drop for Tcp {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.control.send(&ToRoot::Leave(self.control.call.next()));
        }
        self.peers.values().for_each(Peer::hang_up);
    }
}
