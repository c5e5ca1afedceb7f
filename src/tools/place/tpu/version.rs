//! The TPU generations, their names and the shapes that they come in.
//!
//! Ray's shapes follow `ray/_private/accelerators/tpu.py` of Ray 2.61. Google's further shapes and the GKE
//! labels follow `system_characteristics.py` of xpk and the Cloud TPU documentation.

use super::{Shape, TpuError};
use crate::support::names;
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V2,
    V3,
    V4,
    V5e,
    V5p,
    V6e,
    V7x,
}

use Version::{V2, V3, V4, V5e, V5p, V6e, V7x};

/// How the slices of a generation grow.
enum Growth {
    /// From 4x4, doubling the shorter axis, up to a pod of `side` x `side`. `small` lie below 4x4.
    Flat { small: &'static [[u32; 2]], side: u32 },
    /// In 4x4x4 cubes. Ray stops at `ray_limit` per axis, and Google at the chips of a `pod`.
    Cubes { ray_limit: [u32; 3], pod: u32 },
}

const BELOW_A_CUBE: [[u32; 3]; 4] = [[2, 2, 1], [2, 2, 2], [2, 2, 4], [2, 4, 4]];
/// xpk's axes stay below this length.
const LONGEST_AXIS: u32 = 256;
const ALIASES: [(&str, Version); 5] =
    [("v5e", V5e), ("v5lite", V5e), ("trillium", V6e), ("ironwood", V7x), ("v7", V7x)];

impl Version {
    pub const ALL: [Self; 7] = [V2, V3, V4, V5e, V5p, V6e, V7x];

    /// Ray's name for it.
    pub fn name(self) -> &'static str {
        match self {
            V2 => "v2",
            V3 => "v3",
            V4 => "v4",
            V5e => "v5litepod",
            V5p => "v5p",
            V6e => "v6e",
            V7x => "v7x",
        }
    }

    fn growth(self) -> Growth {
        match self {
            V2 => Growth::Flat { small: &[], side: 16 },
            V3 => Growth::Flat { small: &[[2, 2]], side: 32 },
            V5e | V6e => Growth::Flat { small: &[[1, 1], [2, 2], [2, 4]], side: 16 },
            V4 => Growth::Cubes { ray_limit: [12, 12, 16], pod: 4096 },
            V5p => Growth::Cubes { ray_limit: [16, 16, 24], pod: 8960 },
            V7x => Growth::Cubes { ray_limit: [16, 24, 24], pod: 9216 },
        }
    }

    /// The value of `cloud.google.com/gke-tpu-accelerator`. None is known for v2, and v3's are second-hand.
    pub fn gke_label(self, single_host: bool) -> Option<&'static str> {
        Some(match self {
            V2 => return None,
            V3 if single_host => "tpu-v3-device",
            V3 => "tpu-v3-slice",
            V4 => "tpu-v4-podslice",
            V5e => "tpu-v5-lite-podslice",
            V5p => "tpu-v5p-slice",
            V6e => "tpu-v6e-slice",
            V7x => "tpu7x",
        })
    }

    /// The value of `ray.io/accelerator-type`.
    pub fn accelerator_type(self) -> String {
        format!("TPU-{}", self.name().to_uppercase())
    }

    /// What a pod type counts for each chip.
    pub fn cores_per_chip(self) -> u32 {
        if matches!(self, V5e | V6e) { 1 } else { 2 }
    }

    pub fn axes(self) -> usize {
        if self.pod_side().is_some() { 2 } else { 3 }
    }

    /// The side of a full pod, for the generations with two axes.
    pub(super) fn pod_side(self) -> Option<u32> {
        match self.growth() {
            Growth::Flat { side, .. } => Some(side),
            Growth::Cubes { .. } => None,
        }
    }

    /// The shapes that Ray accepts.
    pub fn ray_shapes(self) -> Vec<Shape> {
        match self.growth() {
            Growth::Flat { small, side } => {
                let doubled = std::iter::successors(Some([4, 4]), |&[x, y]| (x < side).then_some([y, 2 * x]));
                small.iter().copied().chain(doubled).map(|axes| Shape::new(&axes)).collect()
            }
            Growth::Cubes { ray_limit, .. } => {
                BELOW_A_CUBE.iter().map(|axes| Shape::new(axes)).chain(cubes(ray_limit, u32::MAX)).collect()
            }
        }
    }

    /// The shapes that Google offers and Ray refuses.
    pub fn google_only_shapes(self) -> Vec<Shape> {
        let mut shapes = match self {
            V2 => vec![Shape::new(&[2, 2])],
            V7x => vec![Shape::new(&[1, 1, 1])],
            _ => Vec::new(),
        };
        if let Growth::Cubes { ray_limit, pod } = self.growth() {
            let beyond_ray = |shape: &Shape| shape.axes().iter().zip(ray_limit).any(|(&length, most)| length > most);
            let in_order = |shape: &Shape| self == V4 || shape.axes().is_sorted();
            shapes.extend(cubes([LONGEST_AXIS - 4; 3], pod).filter(beyond_ray).filter(in_order));
        }
        shapes
    }
}

/// Every box of whole cubes within `limit` that has at most `chips`.
fn cubes(limit: [u32; 3], chips: u32) -> impl Iterator<Item = Shape> {
    let lengths = |most: u32| (4..=most).step_by(4);
    let faces = lengths(limit[0]).flat_map(move |x| lengths(limit[1]).map(move |y| (x, y)));
    faces.flat_map(move |(x, y)| lengths(limit[2].min(chips / (x * y))).map(move |z| Shape::new(&[x, y, z])))
}

impl FromStr for Version {
    type Err = TpuError;

    fn from_str(text: &str) -> Result<Self, TpuError> {
        let known = || Self::ALL.into_iter().map(|version| (version.name(), version)).chain(ALIASES);
        let labels = Self::ALL.into_iter().flat_map(|version| {
            [false, true].into_iter().filter_map(move |single| Some((version.gke_label(single)?, version)))
        });
        let called = |name| ["", "v", "tpu", "tpuv"].iter().any(|prefix| names::same(text, &format!("{prefix}{name}")));
        let found = known().chain(labels).find(|(name, _)| called(name.trim_start_matches('v')));
        found.map(|(_, version)| version).ok_or_else(|| TpuError::Version(text.to_owned()))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
