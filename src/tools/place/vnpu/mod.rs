//! Ascend virtual NPUs: which template a request gets, and where many requests fit.

mod chip;
mod file;
pub mod k8s;
mod pack;
mod plan;
mod request;
mod volcano;

pub use chip::{Assumptions, ChipKind, ChipLoad, Dvpp, KINDS, SOURCE, Template, a3_note};
pub use file::{Names, read_cluster, read_jobs};
pub use pack::{SEARCH_STEPS, pack};
pub use plan::{Assignment, Job, Node, Score, VnpuCluster, VnpuPlan};
pub use request::{Allocation, Demand, Level, NO_COLLECTIVES, Request, WantsDvpp};
pub use volcano::volcano;
