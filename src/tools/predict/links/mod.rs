//! The fabric as the library meets it: nodes, their NICs, and the paths inside and between them.

mod fabric;
mod grid;
mod inside;
mod member;
mod nodes;
mod paths;
mod rings;

pub use fabric::{Fabric, Nic, Tier};
pub use grid::{Grid, Lane, Path};
pub use inside::Loads;
pub use member::Member;
pub use paths::{End, Split};
