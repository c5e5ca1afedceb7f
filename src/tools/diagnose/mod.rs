//! From the logs of many nccl-tests runs to the parts that are at fault.
//!
//! ```text
//!   log, sweep the runs, with their hosts and GPUs          fabric   the switches above them, and predictions
//!   peers      how far each run lags behind its like
//!   parts      what could be at fault; `groups` adds what no file names
//!   fit, slow  the fewest parts that explain the slow runs
//!   failures   and those that explain the crashes
//!   next       the tests that settle the rest; `plan` and `script` write rounds of tests
//!   faults     the fabric with what was found; `unknown_fabric` stands in for one that is not given
//! ```

mod diagnosis;
mod error;
mod fabric;
mod failures;
mod faults;
mod fit;
mod groups;
mod log;
mod next;
mod parts;
mod peers;
pub mod plan;
pub mod script;
mod slow;
mod suspect;
mod sweep;
pub mod unknown_fabric;

pub use diagnosis::{Comparison, Diagnosis, diagnose};
pub use fabric::Fabric;
pub use faults::with_faults;
pub use log::{Log, hosts_of};
pub use parts::Part;
pub use suspect::{Suspect, Symptom, failure_words};
pub use sweep::Sweep;
