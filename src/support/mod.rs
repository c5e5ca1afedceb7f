//! What knows nothing of collectives.

pub mod calendar;
mod cgroup;
pub mod divisors;
pub mod host_list;
pub mod lists;
pub mod memory;
pub mod names;
pub mod parallel;
pub mod prefetch;
pub mod radix_queue;
pub mod ranges;
pub mod table;
pub mod units;
