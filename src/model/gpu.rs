//! The models of accelerator, which presets and importers share. The figures stand in `gpus.csv`.

use super::training::Precision;
use crate::support::units::Bytes;
use crate::support::{names, table};
use serde::Deserialize;
use std::str::FromStr;
use std::sync::LazyLock;

/// A model of GPU or other accelerator.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Gpu {
    pub name: &'static str,
    pub vendor: &'static str,
    pub links: u32,
    link_gb_per_s: f64,
    /// Its generation of PCIe.
    pub pcie: u8,
    pub reach: Reach,
    /// Whether its own switch can reduce.
    pub reduces: bool,
    /// Whether it reaches another device on PCIe without the CPU's memory.
    pub p2p: bool,
    pub arch: &'static str,
    pub generation: Option<&'static str>,
    /// How many share a tray, if their NVLink leaves it for the switches of a rack.
    pub tray: Option<u32>,
    /// The dense peak of 16-bit matrices, with sums in 32 bits.
    pub tflops: Option<f64>,
    pub fp8_tflops: Option<f64>,
    /// The last that it has.
    pub precision: Option<Precision>,
    /// What its driver shows.
    pub memory_gib: Option<f64>,
    pub memory_gb_per_s: Option<f64>,
}

/// The richest wiring that a model is sold with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    Alone,
    Bridge,
    Mesh,
    Switch,
    Xgmi,
}

/// A near spelling is another card with other speeds, so none is suggested.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown GPU {0:?}; use one of {all}, or write the fabric as TOML", all = names::joined(Gpu::all().iter().map(|gpu| gpu.name), ", "))]
pub struct UnknownGpu(String);

impl Gpu {
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Gpu>> = LazyLock::new(|| table::built_in(include_str!("gpus.csv")));
        &ALL
    }

    /// Bytes per second of one link, each way.
    pub fn speed(self) -> f64 {
        self.link_gb_per_s * 1e9
    }

    pub fn memory(self) -> Option<Bytes> {
        self.memory_gib.map(|gib| Bytes::GIB.scaled(gib))
    }

    pub fn has_nvlink(self) -> bool {
        self.vendor == "NVIDIA" && self.links > 0
    }

    /// Its table of `library.toml`: that of its generation, or the one for NVIDIA's PCIe cards.
    pub fn constants(self) -> Option<&'static str> {
        let is_card = matches!(self.reach, Reach::Alone | Reach::Bridge) || self.name.ends_with("-nvl");
        self.generation.or((self.vendor == "NVIDIA" && is_card).then_some("pcie"))
    }

    /// Whether it is one of the two dies of a package.
    pub fn is_die(self) -> bool {
        self.name.starts_with("mi250")
    }

    /// What its vendor calls its own links.
    pub fn links_name(self) -> &'static str {
        match self.vendor {
            "NVIDIA" => "NVLinks",
            "AMD" => "xGMI links",
            "Huawei" => "HCCS links",
            _ => "links",
        }
    }

    /// Its vendor's collective library. Intel and Huawei each have an HCCL.
    pub fn library(self) -> Option<&'static str> {
        match self.vendor {
            "NVIDIA" => Some("NCCL"),
            "AMD" => Some("RCCL"),
            "Intel" | "Huawei" => Some("HCCL"),
            "AWS" => Some("Neuron"),
            _ => None,
        }
    }

    /// The model that stands for an `sm` or `gcn` of NCCL's XML. As there, links go by generation.
    pub fn of_arch(arch: &str, linked: bool) -> Option<Self> {
        let generation = match arch.parse::<u32>() {
            Ok(100..) => "100",
            Ok(90..) => "90",
            Ok(86) => "86",
            Ok(80..) => "80",
            Ok(70..) => "70",
            Ok(60..) => "60",
            _ if arch.starts_with("gfx94") => "gfx942",
            _ => arch,
        };
        let exact = Self::all().iter().find(|gpu| gpu.arch == arch && (gpu.links > 0 || !linked));
        exact.or(Self::all().iter().find(|gpu| gpu.arch == generation)).copied()
    }
}

/// Takes a name of the table, or one that the vendor's tool prints, such as `NVIDIA A100-SXM4-80GB`.
impl FromStr for Gpu {
    type Err = UnknownGpu;

    fn from_str(name: &str) -> Result<Self, UnknownGpu> {
        const BRANDS: [&str; 15] = [
            "nvidia",
            "tesla",
            "geforce",
            "amd",
            "instinct",
            "intel",
            "aws",
            "huawei",
            "generation",
            "blackwell",
            "server",
            "workstation",
            "edition",
            "oam",
            "3e",
        ];
        let is_size =
            |word: &str| word.trim_end_matches('b').strip_suffix('g').is_some_and(|it| it.parse::<u32>().is_ok());
        let is_noise =
            |word: &&str| BRANDS.contains(word) || is_size(word) || word.starts_with("sxm") || word.starts_with("hbm");
        let lower = name.to_lowercase();
        let model: String = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !is_noise(word)).collect();
        let model = model.replace("rtxa", "a");
        let found = Self::all().iter().find(|gpu| names::same(gpu.name, &model));
        found.copied().ok_or_else(|| UnknownGpu(name.chars().take(64).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_comes_with_its_precision_and_memory() {
        for gpu in Gpu::all() {
            assert_eq!(gpu.fp8_tflops.is_some(), gpu.precision == Some(Precision::Fp8), "{}", gpu.name);
            assert!(gpu.fp8_tflops.is_none_or(|fp8| Some(fp8) >= gpu.tflops), "{}", gpu.name);
            let rest = gpu.precision.and(gpu.memory_gib).and(gpu.memory_gb_per_s);
            assert!(gpu.tflops.is_none() || rest.is_some(), "{}", gpu.name);
        }
    }

    #[test]
    fn printed_names_find_their_model_and_near_ones_none() {
        let printed = [
            ("NVIDIA H100 80GB HBM3", "h100"),
            ("NVIDIA A100-SXM4-80GB", "a100"),
            ("NVIDIA A100 80GB PCIe", "a100-pcie"),
            ("NVIDIA H100 NVL", "h100-nvl"),
            ("Tesla V100-SXM2-32GB", "v100"),
            ("NVIDIA GeForce RTX 4090", "rtx4090"),
            ("NVIDIA RTX A6000", "a6000"),
            ("NVIDIA GH200 144G HBM3e", "gh200"),
            ("NVIDIA A10G", "a10g"),
            ("AMD Instinct MI210", "mi210"),
        ];
        for (text, name) in printed.into_iter().chain(Gpu::all().iter().map(|gpu| (gpu.name, gpu.name))) {
            assert_eq!(text.parse().map(|gpu: Gpu| gpu.name), Ok(name));
        }
        assert!(!"h10".parse::<Gpu>().unwrap_err().to_string().contains("did you mean"));
    }
}
