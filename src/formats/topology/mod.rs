//! The topology file, in TOML, and the presets.

mod forms;
mod links;
mod machine;
mod read;
mod reader;
mod write;

pub use machine::{DefaultNetwork, MACHINE_KEYS, Machine, write_machine};
pub use read::{read, read_machine};
pub use write::{write_dot, write_toml};

use crate::formats::text::{Preset, presets};

/// The files of `topologies/`.
pub const PRESETS: &[Preset] = presets!("topologies":
    "mesh-4x3", "mesh-5x5-mixed", "ring-8", "torus-8x8", "torus-4x4x4", "hypercube-16", "dgx1", "a100-1x8", "a100-2x8",
    "a100-4x8", "h100-1x8", "h100-4x8", "mi250-1x16", "dragonfly-4x5", "fat-tree-8x4",
    "dgx-a100", "dgx-h100", "dgx-h200", "dgx-b200", "dgx-b300", "h800", "h20", "gb200-nvl72", "gb300-nvl72",
    "gb200-tray", "aws-p5", "rtx-pro-6000", "h100-nvl", "mi300x", "mi325x", "mi355x",
    "gaudi2", "gaudi3", "trainium2", "ascend-910b",
);
