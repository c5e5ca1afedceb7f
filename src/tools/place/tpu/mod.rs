//! TPU slices: what exists, where a job's workers go, and how to ask Ray or GKE for that.

pub mod gke;
mod inventory;
mod inventory_file;
pub mod label;
mod network;
mod plan;
pub mod ray;
mod resources;
mod shape;
mod slice;
mod version;

pub use inventory::{Inventory, Reserved};
pub use network::Network;
pub use plan::{Bundle, MEGASCALE_PORT, Selector, TpuPlan};
pub use resources::Resources;
pub use shape::Shape;
pub use slice::Slice;
pub use version::Version;

/// What GKE calls a chip. It is also the key of the taint on every TPU node.
const GKE_RESOURCE: &str = "google.com/tpu";

/// A request that no TPU slice can meet. The text gives the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TpuError {
    #[error("unknown TPU version {0:?}; use one of v2, v3, v4, v5e (v5litepod), v5p, v6e, v7x")]
    Version(String),
    #[error("{0:?} is no shape; write two or three lengths, such as 4x4 or 2x2x4")]
    ShapeSyntax(String),
    #[error("{0:?} is no pod type; write a version and a count or a shape, such as v6e-16 or v5p-4x4x8")]
    PodTypeSyntax(String),
    #[error("{version} slices have {axes} axes, and {shape} has {}; the nearest shapes are {nearest}", shape.axes().len())]
    Axes { version: Version, axes: usize, shape: Shape, nearest: String },
    #[error("{version} has no {shape} slice; the nearest shapes are {nearest}")]
    Shape { version: Version, shape: Shape, nearest: String },
    #[error("{version} has no slice of {chips} chips; the nearest shapes are {nearest}")]
    Chips { version: Version, chips: u32, nearest: String },
    #[error("there is no pod type {version}-{cores}; the nearest are {nearest}")]
    PodType { version: Version, cores: u32, nearest: String },
    #[error("VMs of {chips} chips do not tile {slice}; use {valid} chips per VM")]
    ChipsPerVm { slice: Slice, chips: u32, valid: String },
    #[error(
        "{0} cannot be twisted; that takes a 3D shape k x k x 2k or k x 2k x 2k with k a multiple of 4, such as 4x4x8"
    )]
    Twist(Slice),
    #[error("the resources {0}; write them as TPU=4,CPU=8 or as a JSON object")]
    Resources(&'static str),
    #[error("a bundle of {tpu} TPU does not suit hosts of {per_host}; use TPU={valid}")]
    BundleSize { tpu: String, per_host: u32, valid: String },
}

/// `text` as a string literal of both JSON and Python.
fn literal(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
