//! Chooses the hosts of a job and their rank order, by the time that the library is predicted to take.
//!
//! ```text
//!   survey     each host's place in the fabric, its health, and the hosts that it can stand in for
//!   free       the hosts that a job can have, and why it cannot have the others
//!   pool       those hosts by switch, and what a choice of them takes from other jobs
//!   job        the traffic, and its predicted time on some hosts
//!   trials     the candidates that were timed, the work that this took, and the best
//!   search     the stages: recipes, and then every order or a walk
//!   recipes    candidates from a few settings, by `packing` (which hosts) and `grid` (which ranks share a switch)
//!   walk       candidates from small changes
//! ```

mod free;
mod grid;
mod job;
mod packing;
mod pool;
mod recipes;
mod search;
mod survey;
mod trials;
mod walk;

pub use free::{FreeHosts, Reason};
pub use job::Job;
pub use search::{BUDGET, Placement, place};
pub use survey::Survey;
