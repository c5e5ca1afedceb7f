//! What a communicator asks of whatever carries its bytes.

use super::exchange::Exchange;
use super::talk::Sockets;
use super::{Rank, RunError};
use std::time::Duration;

/// The longest text that one rank may give to a gather.
pub(super) const SHARE_LIMIT: usize = 4096;

/// Moves bytes between the ranks. Every wait ends at the timeout.
pub(super) trait Transport: Send {
    /// Returns the one that held until now.
    #[cfg_attr(not(any(feature = "python", test)), allow(dead_code, reason = "only the extension changes it"))]
    fn set_timeout(&mut self, timeout: Duration) -> Duration;
    /// Returns every rank's text, once all have given theirs.
    fn gather(&mut self, text: String) -> Result<Vec<String>, RunError>;
    /// Sends and receives all values of a run. `stamp` tells it from other runs.
    fn exchange(&mut self, exchange: &mut Exchange<'_>, stamp: u64) -> Result<(), RunError>;
    fn sockets(&mut self) -> Result<&mut dyn Sockets, RunError> {
        Err(RunError::Usage("only the TCP transport can be probed".to_owned()))
    }
    /// Waits until all ranks have finished.
    fn finish(&mut self) -> Result<(), RunError>;
}

pub(super) fn out_of_step(other: Rank, own: Rank) -> RunError {
    RunError::Differs { ranks: vec![other], what: format!("is in a different call than rank {own}") }
}
