//! Plans a distributed stencil: cuts a grid into one part per rank, and exchanges the parts' borders as a custom
//! collective.

mod block;
mod error;
mod exchange;
mod mapping;
mod partition;
mod plan;
mod poisson;
mod speeds;
mod stencil;
mod step;

pub use block::Block;
pub use error::HaloError;
pub use exchange::{Border, Exchange};
pub use partition::{Cuts, Partition, Style};
pub use plan::{CandidateCut, HaloPlan, HaloRequest, Parts, plan};
pub use poisson::{Poisson, Real, Serial};
pub use speeds::{CellRate, Speeds};
pub use stencil::{AXES, Dims, Periodic, Stencil};
pub use step::{RankLoad, StepTime};
