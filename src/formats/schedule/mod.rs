//! The schedule file: JSON that holds a fabric, a collective and the transfers.

mod collective;
mod faults;
mod json;
mod micros;
mod read;
mod topology;
mod transfers;
mod whole;
mod write;

pub use micros::Micros;
pub use read::{parse, parse_topology, read};
pub use write::{topology_json, write};

const FORMAT: &str = "tacos-schedule";
/// The newest version. It adds reducing switches, and a schedule without any is written as version 1.
const VERSION: u64 = 2;
