//! Ascend virtual NPUs: which template a request gets, and where many requests fit.

mod chip;
mod file;
pub mod k8s;
mod pack;
mod plan;
mod request;
mod volcano;

pub use chip::{Assumptions, ChipKind, Dvpp, KINDS, Load, SOURCE, Template};
pub use file::{Names, read_cluster, read_jobs};
pub use pack::{SEARCH_STEPS, pack};
pub use plan::{Cluster, Job, Node, Plan, Pod, Score, Seat};
pub use request::{Demand, Level, NO_COLLECTIVES, Request, RequestError, Shape, WantsDvpp};
pub use volcano::volcano;
