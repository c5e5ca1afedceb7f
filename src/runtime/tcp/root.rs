//! The thread behind an id. Every rank keeps a line to it, so it sees who is missing and tells all the first cause.

use super::gate::{GATE, Gate, Secret};
use super::line::{Call, FRAME_LIMIT, FromRoot, Line, ToRoot, frame, process_name};
use super::seats::{Answer, Seat, Seats};
use super::wait;
use crate::runtime::{Deadline, Rank, RunError};
use mio::{Events, Interest, Poll, Token};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

/// How long ranks have to answer a roll call, and how long a failed start waits to tell latecomers why.
pub const PATIENCE: Duration = Duration::from_secs(1);

/// Starts the thread, and returns where it listens.
pub fn start(address: SocketAddr, secret: Secret, timeout: Duration) -> io::Result<SocketAddr> {
    let poll = Poll::new()?;
    let gate = Gate::open(address, secret, poll.registry())?;
    let address = gate.address()?;
    let root = Root {
        poll,
        gate: Some(gate),
        process: process_name(),
        maker: None,
        callers: Vec::new(),
        seats: Seats::default(),
        phase: Phase::Unused(Deadline::after(timeout)),
    };
    std::thread::Builder::new().name("tacos-root".to_owned()).spawn(|| root.serve())?;
    Ok(address)
}

enum Phase {
    /// The id expires then.
    Unused(Deadline),
    Joining,
    Running,
    /// A rank has stalled. Those that do not answer in time are the cause.
    RollCall(Deadline, RunError),
    /// The maker's own ranks hear it last, since their process takes this thread with it when it ends.
    Failed(Deadline, RunError),
    Over,
}

/// Someone who knows the secret.
struct Caller {
    line: Line,
    rank: Rank,
    joined: bool,
    is_maker: bool,
}

struct Root {
    poll: Poll,
    gate: Option<Gate>,
    process: String,
    maker: Option<Rank>,
    /// By token.
    callers: Vec<Option<Caller>>,
    seats: Seats,
    phase: Phase,
}

impl Root {
    fn serve(mut self) {
        let mut events = Events::with_capacity(256);
        loop {
            let deadline = match self.phase {
                Phase::Over => return,
                Phase::Joining | Phase::Running => Deadline::NEVER,
                Phase::Unused(end) | Phase::RollCall(end, _) | Phase::Failed(end, _) => end,
            };
            let mut served = wait(&mut self.poll, &mut events, deadline);
            for event in &events {
                match event.token() {
                    GATE => served = served.and(self.admit()),
                    Token(caller) => self.hear(caller),
                }
            }
            if let Err(error) = served {
                self.fail(RunError::system("take the ranks' connections at the maker of the id")(error));
            }
            self.keep_time();
        }
    }

    fn admit(&mut self) -> io::Result<()> {
        let Some(gate) = &mut self.gate else { return Ok(()) };
        for (rank, mut stream) in gate.admit(self.poll.registry())? {
            let token = self.callers.len();
            self.poll.registry().reregister(&mut stream, Token(token), Interest::READABLE | Interest::WRITABLE)?;
            let mut line = Line::new(stream);
            line.send(&frame(&self.welcome()));
            self.callers.push(Some(Caller { line, rank, joined: false, is_maker: false }));
        }
        Ok(())
    }

    fn welcome(&self) -> FromRoot {
        FromRoot::Welcome { process: self.process.clone(), rank: self.maker }
    }

    fn hear(&mut self, token: usize) {
        while let Some(caller) = &mut self.callers[token] {
            let (rank, joined) = (caller.rank, caller.joined);
            match caller.line.receive(FRAME_LIMIT) {
                Ok(None) => return,
                Ok(Some(ToRoot::Join { size, address, process })) if !joined => {
                    (caller.joined, caller.is_maker) = (true, process == self.process);
                    self.join(token, rank, size, Seat::new(process, address));
                }
                Ok(Some(message)) if joined => self.take(rank, message),
                broken => {
                    self.callers[token] = None;
                    match broken {
                        _ if !joined || self.seats.get(rank).is_none_or(|seat| seat.left) => {}
                        Err(error) if error.kind() == ErrorKind::InvalidData => {
                            self.fail(RunError::Failed { rank, cause: error.to_string() });
                        }
                        _ => self.depart(rank, |seat| seat.vanished = true),
                    }
                }
            }
        }
    }

    fn join(&mut self, token: usize, rank: Rank, size: usize, seat: Seat) {
        if let Phase::Failed(_, cause) = &self.phase {
            if let Some(caller) = self.callers[token].as_mut().filter(|caller| !caller.is_maker) {
                caller.line.send(&frame(&FromRoot::Abort(cause.clone(), Call::FIRST)));
            }
            return;
        }
        let is_maker = seat.process == self.process;
        if let Err(cause) = self.seats.add(rank, size, seat) {
            return self.fail(cause);
        }
        self.phase = Phase::Joining;
        if is_maker && self.maker.is_none() {
            self.maker = Some(rank);
            // Also to those who were welcomed without the rank, and have yet to join.
            let welcome = frame(&self.welcome());
            self.callers.iter_mut().flatten().for_each(|caller| caller.line.send(&welcome));
        }
        if let Some(table) = self.seats.table() {
            self.phase = Phase::Running;
            self.tell_all(&FromRoot::Table(table));
        }
    }

    fn take(&mut self, rank: Rank, message: ToRoot) {
        let Some(seat) = self.seats.get(rank) else { return };
        match message {
            ToRoot::Share(text, call) => {
                (seat.shared, seat.call) = (Some(text), call);
                self.review();
            }
            ToRoot::Leave(call) => self.depart(rank, |seat| (seat.left, seat.call) = (true, call)),
            ToRoot::Present | ToRoot::Join { .. } => seat.present = true,
            ToRoot::Fault(RunError::Stalled { rank, on, waited }, _) => self.investigate(rank, on, waited),
            ToRoot::Fault(RunError::Lost { rank, .. }, call) => self.lose(rank, call),
            ToRoot::Fault(RunError::Unreachable { to, .. }, call) if self.seats.gone.contains(&to) => {
                self.lose(to, call)
            }
            ToRoot::Fault(cause, _) => self.fail(cause),
        }
    }

    fn depart(&mut self, rank: Rank, mark: impl FnOnce(&mut Seat)) {
        let was_whole = self.seats.gone.is_empty();
        self.seats.depart(rank, mark);
        match self.phase {
            Phase::Joining => return self.lose(rank, Call::FIRST),
            _ if was_whole => self.tell_all(&FromRoot::Departure),
            _ => {}
        }
        self.review();
    }

    fn review(&mut self) {
        if matches!(self.phase, Phase::Running | Phase::RollCall(..)) {
            match self.seats.answer() {
                Some(Answer::Shared(texts)) => self.tell_all(&FromRoot::Shared(texts)),
                Some(Answer::Lost(rank, call)) => self.lose(rank, call),
                Some(Answer::Farewell) => self.end(&FromRoot::Farewell),
                None => {}
            }
        }
    }

    /// The rank that times out is seldom the one at fault.
    fn investigate(&mut self, rank: Rank, mut on: Vec<Rank>, waited: Duration) {
        match self.phase {
            Phase::Joining => {
                let ranks = self.seats.ranks(|seat| seat.is_none());
                self.end(&FromRoot::Abort(RunError::Missing { ranks, waited }, Call::FIRST));
            }
            Phase::Running => {
                if on.is_empty() {
                    on = self.seats.ranks(|seat| seat.is_some_and(|seat| seat.shared.is_none() && !seat.is_gone()));
                }
                // A forked child can keep a rank's sockets open.
                if let Some(&gone) = self.seats.gone.iter().find(|gone| on == [**gone]) {
                    return self.lose(gone, Call::FIRST);
                }
                self.seats.mark_absent();
                self.phase = Phase::RollCall(Deadline::after(PATIENCE), RunError::Stalled { rank, on, waited });
                self.tell_all(&FromRoot::RollCall);
            }
            _ => {}
        }
    }

    /// `call` needs the rank. Others may still be in an earlier one, for which it has done its part.
    fn lose(&mut self, rank: Rank, call: Call) {
        let cause =
            RunError::Lost { rank, process: self.seats.get(rank).map(|seat| seat.process.clone()).unwrap_or_default() };
        match self.phase {
            Phase::Running | Phase::RollCall(..) => self.end(&FromRoot::Abort(cause, call)),
            _ => self.fail(cause),
        }
    }

    fn fail(&mut self, cause: RunError) {
        match self.phase {
            Phase::Failed(..) | Phase::Over => {}
            Phase::Running | Phase::RollCall(..) => self.end(&FromRoot::Abort(cause, Call::FIRST)),
            Phase::Unused(_) | Phase::Joining => {
                self.tell(&frame(&FromRoot::Abort(cause.clone(), Call::FIRST)), false);
                self.phase = Phase::Failed(Deadline::after(PATIENCE), cause);
            }
        }
    }

    fn keep_time(&mut self) {
        let cause = match &self.phase {
            Phase::Unused(end) if end.has_passed() => return self.phase = Phase::Over,
            Phase::Failed(end, cause) if end.has_passed() => cause.clone(),
            Phase::RollCall(end, stalled @ RunError::Stalled { waited, .. }) => {
                match self.seats.ranks(|seat| seat.is_some_and(|seat| !seat.present && !seat.is_gone())) {
                    ranks if ranks.is_empty() => stalled.clone(),
                    ranks if end.has_passed() => RunError::Silent { ranks, waited: *waited },
                    _ => return,
                }
            }
            _ => return,
        };
        self.end(&FromRoot::Abort(cause, Call::FIRST));
    }

    /// Closes the gate first, so that nobody who has heard the end finds the id alive.
    fn end(&mut self, message: &FromRoot) {
        (self.gate, self.phase) = (None, Phase::Over);
        self.tell_all(message);
    }

    fn tell_all(&mut self, message: &FromRoot) {
        let bytes = frame(message);
        self.tell(&bytes, false);
        self.tell(&bytes, true);
    }

    fn tell(&mut self, bytes: &[u8], makers: bool) {
        let hearers = self.callers.iter_mut().flatten().filter(|caller| caller.joined && caller.is_maker == makers);
        hearers.for_each(|caller| caller.line.send(bytes));
    }
}
