//! A rank's line to the root. Every wait of the rank goes through it, so that bad news always gets in.

use super::gate::greeting;
use super::line::{FRAME_LIMIT, FromRoot, Line, ToRoot, frame};
use super::root::PATIENCE;
use super::{UniqueId, wait};
use crate::runtime::{Deadline, Rank, RunError};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use std::io;
use std::time::Duration;

const ROOT: Token = Token(usize::MAX - 2);

pub struct Control {
    pub poll: Poll,
    /// Those of the last wait.
    pub events: Events,
    pub line: Line,
    /// The longest frame that the root may send.
    pub limit: usize,
    /// Known once the root has answered.
    maker: Option<String>,
    /// The root's answer to the rank's last request.
    pub answer: Option<FromRoot>,
}

impl UniqueId {
    /// Checks that its maker still answers for it, without joining.
    pub(crate) fn check_live(&self, timeout: Duration) -> Result<(), RunError> {
        Control::dial(self, Rank(0), timeout).map(drop)
    }
}

impl Control {
    /// Reaches the root, and waits until it has accepted the secret.
    pub fn dial(id: &UniqueId, rank: Rank, timeout: Duration) -> Result<Self, RunError> {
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
        let mut control = Self { poll, events, line, limit: FRAME_LIMIT, maker: None, answer: None };
        control.line.send(&greeting(&id.secret, rank));
        while control.maker.is_none() {
            if deadline.has_passed() {
                return Err(stale(format!("no answer within {timeout:?}")));
            }
            control.wait(deadline).map_err(|_| stale("the id was refused".to_owned()))?;
        }
        Ok(control)
    }

    pub fn send(&mut self, message: &ToRoot) {
        self.line.send(&frame(message));
    }

    /// Waits for any socket, and reads what the root says.
    pub fn wait(&mut self, deadline: Deadline) -> Result<(), RunError> {
        wait(&mut self.poll, &mut self.events, deadline).map_err(RunError::system("wait for sockets"))?;
        if self.events.iter().any(|event| event.token() == ROOT) { self.listen() } else { Ok(()) }
    }

    /// Reads as far as the next answer. What lies behind it must not spoil a call that has succeeded.
    pub fn listen(&mut self) -> Result<(), RunError> {
        while self.answer.is_none() {
            match self.line.receive(self.limit).map_err(|error| self.maker_lost(format!("is gone: {error}")))? {
                None => break,
                Some(FromRoot::Welcome { process, rank }) => {
                    self.maker = Some(rank.map_or(process.clone(), |rank| format!("rank {rank}, {process}")));
                }
                Some(FromRoot::RollCall) => self.send(&ToRoot::Present),
                Some(FromRoot::Abort(cause)) => return Err(cause),
                answer => self.answer = answer,
            }
        }
        Ok(())
    }

    /// Reports a fault, and returns the first cause. Until then the rank's sockets stay open, or its peers would blame it.
    pub fn verdict(&mut self, fault: RunError) -> RunError {
        self.send(&ToRoot::Fault(fault));
        let deadline = Deadline::after(2 * PATIENCE);
        while !deadline.has_passed() {
            self.answer = None;
            if let Err(cause) =
                self.listen().and_then(|()| if self.answer.is_none() { self.wait(deadline) } else { Ok(()) })
            {
                return cause;
            }
        }
        self.maker_lost("does not answer".to_owned())
    }

    fn maker_lost(&self, what: String) -> RunError {
        RunError::MakerLost { maker: self.maker.clone().unwrap_or_default(), what }
    }
}
