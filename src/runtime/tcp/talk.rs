//! Conversations over the data connections.

use super::Tcp;
use crate::runtime::talk::{Sockets, Talk};
use crate::runtime::{Deadline, Rank, RunError};
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

impl Sockets for Tcp {
    fn addresses(&self) -> Vec<IpAddr> {
        self.table.iter().map(SocketAddr::ip).collect()
    }

    fn neighbours(&self) -> Vec<Rank> {
        let callers = self.peers.iter().filter(|it| *it.0 < self.rank);
        callers.filter(|it| it.1.is_unrouted()).map(|it| *it.0).collect()
    }

    fn talk(&mut self, talks: &mut [&mut dyn Talk]) -> Result<(), RunError> {
        self.control.begin()?;
        let waited_for =
            |talks: &[&mut dyn Talk]| talks.iter().filter(|it| !it.is_done()).map(|it| it.peer()).collect();
        let peers: Vec<_> = waited_for(talks);
        self.connect(&peers)?;
        let mut deadline = Deadline::after(self.timeout);
        loop {
            let mut moved = false;
            for talk in talks.iter_mut().filter(|talk| !talk.is_done()) {
                let rank = talk.peer();
                match talk.advance(self.peers.get_mut(&rank).expect("it was connected above")) {
                    Ok(()) => moved = true,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Err(_) => return Err(self.control.verdict(RunError::Lost { rank, process: String::new() })),
                }
            }
            if talks.iter().all(|talk| talk.is_done()) {
                return Ok(());
            }
            if moved {
                deadline = Deadline::after(self.timeout);
            } else if deadline.has_passed() {
                return Err(self.stalled(waited_for(talks)));
            }
            self.wait(if moved { Deadline::after(Duration::ZERO) } else { deadline })?;
        }
    }
}
