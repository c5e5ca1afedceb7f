//! Plans a distributed stencil: cuts a grid into one part per rank, and exchanges the parts' borders as a custom
//! collective.

mod block;
mod error;
mod exchange;
mod mapping;
mod partition;
mod plan;
mod poisson;
mod request;
mod speeds;
mod stencil;
mod step;

pub use block::{Block, Dims};
pub use error::HaloError;
pub use exchange::{Border, Exchange};
pub use partition::{Cuts, Partition, Style};
pub use plan::{CandidateCut, HaloPlan, Parts, plan};
pub use poisson::{Poisson, Real, Serial};
pub use request::HaloRequest;
pub use speeds::{CellRate, Speeds};
pub use stencil::{AXES, Periodic, Stencil};
pub use step::{RankLoad, StepTime};
