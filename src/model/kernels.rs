//! What training gets out of a GPU: its nominal figures, and the constants of its generation from `kernels.csv`.

use super::gpu::Gpu;
use crate::support::table;
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;

/// kernels.csv explains the fields.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Constants {
    pub name: &'static str,
    pub matrix_efficiency: f64,
    pub fp8_efficiency: f64,
    pub attention_efficiency: f64,
    pub memory_efficiency: f64,
    pub elementwise_efficiency: f64,
    pub launch_us: f64,
    pub tensor_overlap: f64,
    pub expert_overlap: f64,
    pub data_overlap: f64,
    pub activation_factor: f64,
    pub reserve_gib: f64,
}

impl Constants {
    /// The row for GPUs that no published run covers.
    pub const OTHER: &str = "other";

    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Constants>> = LazyLock::new(|| table::built_in(include_str!("kernels.csv")));
        &ALL
    }

    pub fn of(gpu: Option<Gpu>) -> Self {
        // Blackwell Ultra has Blackwell's links, but faster attention.
        let own = gpu.and_then(|gpu| if gpu.arch == "103" { Some("blackwell-ultra") } else { gpu.generation });
        let row = |name| Self::all().iter().find(|row| row.name == name);
        *own.and_then(row).or(row(Self::OTHER)).expect("it is built in")
    }
}

/// A GPU whose peak is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kernels {
    /// Nominal operations a second on dense matrices, in 16 and in 8 bits.
    pub flops: f64,
    pub fp8_flops: f64,
    pub bytes_per_second: f64,
    pub constants: Constants,
}

impl Kernels {
    pub fn of(gpu: Gpu) -> Option<Self> {
        let flops = gpu.tflops? * 1e12;
        Some(Self {
            flops,
            fp8_flops: gpu.fp8_tflops.map_or(flops, |tflops| tflops * 1e12),
            bytes_per_second: gpu.memory_gb_per_s? * 1e9,
            constants: Constants::of(Some(gpu)),
        })
    }

    /// For an unknown GPU whose computation is given, where only the proportions of a step's parts count.
    pub fn typical() -> Self {
        Self { flops: 1e15, fp8_flops: 2e15, bytes_per_second: 4e12, constants: Constants::of(None) }
    }
}
