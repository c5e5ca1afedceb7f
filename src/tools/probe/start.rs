//! The probe at the start of a job, which has little time.

use super::meter::{Meter, Stop};
use super::{Survey, hosts, measure};
use crate::formats::topology::write_toml;
use crate::runtime::{Communicator, RunError};
use std::time::Duration;

/// How long one flow lasts.
const DURATION: Duration = Duration::from_millis(40);

/// The most that a probe takes. More hosts would not get through in that time.
const PATIENCE: Duration = Duration::from_secs(20);
const MOST_HOSTS: usize = 80;

/// A topology file, or `None` on all ranks if the probe would take too long.
pub fn topology_file(communicator: &mut Communicator) -> Result<Option<String>, RunError> {
    let hosts = hosts(communicator)?;
    if hosts.len() > MOST_HOSTS {
        return Ok(None);
    }
    match measure(Meter::new(communicator, DURATION, PATIENCE), &hosts, 0, &|_| ()) {
        Ok(Survey { topology, .. }) => {
            let mut text = Vec::new();
            write_toml(&topology, &mut text).expect("memory takes any text");
            Ok(Some(String::from_utf8(text).expect("TOML is UTF-8")))
        }
        Err(Stop::OutOfTime) => Ok(None),
        Err(Stop::Fault(fault)) => Err(fault),
    }
}
