//! The schedule file: JSON that holds a fabric, a collective and the transfers.

mod collective;
mod json;
mod micros;
mod outline;
mod plain;
mod read;
mod scan;
mod topology;
mod transfers;
mod whole;
mod write;

pub use json::Fault;
pub use micros::Micros;
pub use read::{parse, parse_topology, read};
pub use write::{topology_json, write};

const FORMAT: &str = "tacos-schedule";
const VERSION: u64 = 1;
