//! A rank's line to the root. Every wait of the rank goes through it, so that bad news always gets in.

use super::gate::greeting;
use super::line::{Call, FRAME_LIMIT, FromRoot, Line, ToRoot, frame};
use super::root::PATIENCE;
use super::{UniqueId, wait};
use crate::runtime::{Deadline, Rank, RunError};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use std::io;
use std::time::Duration;

const ROOT: Token = Token(usize::MAX - 2);
/// How often a call that waits asks its [`Interrupt`].
const PULSE: Duration = Duration::from_millis(50);

/// Says whether the call that waits is to end now, and the communicator with it.
pub type Interrupt = Box<dyn FnMut() -> bool + Send>;

pub struct Control {
    pub poll: Poll,
    /// Those of the last wait.
    pub events: Events,
    pub line: Line,
    /// The longest frame that the root may send.
    pub limit: usize,
    rank: Rank,
    pub call: Call,
    /// Its process, and its rank if it has one. Known once the root has answered.
    maker: Option<(String, Option<Rank>)>,
    /// The root's answer to the rank's last request.
    pub answer: Option<FromRoot>,
    /// Whether something may lie behind the last answer.
    has_unread: bool,
    /// Whether some rank, or the root, is known to be gone.
    pub has_departure: bool,
    /// Why the root has ended, and the first call that must fail. An earlier one fails only if it cannot go on.
    end: Option<(RunError, Call)>,
    /// With the time to ask it next.
    interrupt: Option<(Interrupt, Deadline)>,
}

impl UniqueId {
    /// Checks that its maker still answers for it, without joining.
    pub(crate) fn check_live(&self, timeout: Duration) -> Result<(), RunError> {
        Control::dial(self, Rank(0), timeout, None).map(drop)
    }
}

impl Control {
    /// Reaches the root, and waits until it has accepted the secret.
    pub fn dial(id: &UniqueId, rank: Rank, timeout: Duration, interrupt: Option<Interrupt>) -> Result<Self, RunError> {
        let deadline = Deadline::after(timeout);
        let stale = |cause: String| RunError::StaleId { address: id.address, cause };
        let poll = Poll::new().map_err(RunError::system("wait for sockets"))?;
        let stream = std::net::TcpStream::connect_timeout(
            &id.address,
            timeout.clamp(Duration::from_millis(1), Duration::from_secs(86_400)),
        );
        let stream = stream.map_err(|error| match error.kind() {
            io::ErrorKind::ConnectionRefused | io::ErrorKind::TimedOut => stale(error.kind().to_string()),
            _ => RunError::system(format!("reach the maker of the id at {}", id.address))(error),
        })?;
        let ready = stream.set_nonblocking(true).and(stream.set_nodelay(true));
        let mut stream = TcpStream::from_std(stream);
        ready
            .and_then(|()| poll.registry().register(&mut stream, ROOT, Interest::READABLE | Interest::WRITABLE))
            .map_err(RunError::system("set up a socket"))?;
        let (events, line) = (Events::with_capacity(256), Line::new(stream));
        let mut control = Self {
            poll,
            events,
            line,
            limit: FRAME_LIMIT,
            rank,
            call: Call::FIRST,
            maker: None,
            answer: None,
            has_unread: false,
            has_departure: false,
            end: None,
            interrupt: interrupt.map(|interrupt| (interrupt, Deadline::after(PULSE))),
        };
        control.line.send(&greeting(&id.secret, rank));
        while control.maker.is_none() {
            if deadline.has_passed() {
                return Err(stale(format!("no answer within {timeout:?}")));
            }
            control.wait(deadline)?;
            if control.maker.is_none() && control.end.is_some() {
                return Err(stale("the id was refused".to_owned()));
            }
        }
        Ok(control)
    }

    pub fn send(&mut self, message: &ToRoot) {
        self.line.send(&frame(message));
    }

    /// Starts the next call.
    pub fn begin(&mut self) -> Result<(), RunError> {
        self.call = self.call.next();
        self.interrupt.iter_mut().for_each(|(_, next)| *next = Deadline::after(PULSE));
        if self.has_unread {
            self.listen();
        }
        self.check(self.call)
    }

    /// Fails if the root has ended, and that spoils `call`.
    pub fn check(&self, call: Call) -> Result<(), RunError> {
        self.end.as_ref().filter(|(_, first)| *first <= call).map_or(Ok(()), |(cause, _)| Err(cause.clone()))
    }

    /// Waits for any socket, and reads what the root says. It may return early.
    pub fn wait(&mut self, mut deadline: Deadline) -> Result<(), RunError> {
        if let Some((interrupt, next)) = &mut self.interrupt {
            if next.has_passed() {
                if interrupt() {
                    return Err(RunError::Failed { rank: self.rank, cause: "its call was interrupted".to_owned() });
                }
                *next = Deadline::after(PULSE);
            }
            deadline = deadline.or(*next);
        }
        wait(&mut self.poll, &mut self.events, deadline).map_err(RunError::system("wait for sockets"))?;
        if self.events.iter().any(|event| event.token() == ROOT) {
            self.listen();
        }
        self.check(self.call)
    }

    /// Reads as far as the next answer. What lies behind it must not spoil a call that has succeeded.
    fn listen(&mut self) {
        while self.answer.is_none() && self.end.is_none() {
            match self.line.receive(self.limit) {
                Ok(None) => break,
                Ok(Some(FromRoot::Welcome { process, rank })) => self.maker = Some((process, rank)),
                Ok(Some(FromRoot::RollCall)) => self.send(&ToRoot::Present),
                Ok(Some(FromRoot::Departure)) => self.has_departure = true,
                Ok(Some(FromRoot::Abort(cause, first))) => self.end = Some((cause, first)),
                Ok(answer) => self.answer = answer,
                Err(error) => self.end = Some((self.maker_gone(&error), Call::NEVER)),
            }
        }
        self.has_unread = self.answer.is_some();
        self.has_departure |= self.end.is_some();
    }

    /// Reports a fault, and returns the first cause. Until then the rank's sockets stay open, or its peers would blame it.
    pub fn verdict(&mut self, fault: RunError) -> RunError {
        self.send(&ToRoot::Fault(fault, self.call));
        let deadline = Deadline::after(2 * PATIENCE);
        while !deadline.has_passed() {
            self.answer = None;
            self.listen();
            let waited =
                self.check(Call::NEVER).and_then(|()| if self.has_unread { Ok(()) } else { self.wait(deadline) });
            if let Err(cause) = waited {
                return cause;
            }
        }
        self.maker_lost("does not answer".to_owned())
    }

    fn maker_gone(&self, error: &io::Error) -> RunError {
        match self.maker.clone() {
            Some((process, Some(rank))) if error.kind() != io::ErrorKind::InvalidData => {
                RunError::Lost { rank, process }
            }
            _ => self.maker_lost(format!("is gone: {error}")),
        }
    }

    fn maker_lost(&self, what: String) -> RunError {
        let (process, rank) = self.maker.clone().unwrap_or_default();
        RunError::MakerLost { maker: rank.map_or(process.clone(), |rank| format!("rank {rank}, {process}")), what }
    }
}
