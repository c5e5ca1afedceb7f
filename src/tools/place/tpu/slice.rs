//! One slice: a box of chips, divided among hosts.

use super::{Shape, TpuError, Version};
use crate::support::names::joined;
use crate::tools::place::wiring::coordinates;
use std::fmt;

/// How many choices an error suggests.
const SUGGESTIONS: usize = 4;

/// A slice that Ray or Google offers. A host is a VM, which is a Ray node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    version: Version,
    shape: Shape,
    chips_per_host: u32,
    ray_accepts: bool,
}

impl Slice {
    pub fn new(version: Version, shape: Shape) -> Result<Self, TpuError> {
        if let Some(slice) = Self::all(version).find(|slice| slice.shape == shape) {
            return Ok(slice);
        }
        // Suggest a shape that only Google offers if it is the requested one with its axes reordered.
        let sorted = shape.sorted();
        let choices = Self::all(version).filter(|slice| slice.ray_accepts || slice.shape == sorted);
        let nearest = nearest(choices.map(|slice| (slice.shape.distance(&shape), slice.shape.to_string())));
        Err(match version.axes() {
            axes if axes != shape.axes().len() => TpuError::Axes { version, axes, shape, nearest },
            _ => TpuError::Shape { version, shape, nearest },
        })
    }

    /// Every slice of a version, Ray's first.
    pub fn all(version: Version) -> impl Iterator<Item = Self> {
        let offers = [(version.ray_shapes(), true), (version.google_only_shapes(), false)];
        offers.into_iter().flat_map(move |(shapes, ray_accepts)| {
            shapes.into_iter().map(move |shape| Self {
                version,
                chips_per_host: Self::usual_chips_per_host(version, &shape),
                shape,
                ray_accepts,
            })
        })
    }

    /// The slices of that many chips, at least one. Boxes that only Google offers come in one orientation.
    pub fn with_chips(version: Version, chips: u32) -> Result<Vec<Self>, TpuError> {
        let listed = |slice: &Self| slice.ray_accepts || slice.is_upright();
        let found: Vec<_> = Self::all(version).filter(|slice| slice.chips() == chips && listed(slice)).collect();
        if found.is_empty() {
            let nearest = Self::near(version, chips, |slice| format!("{} ({} chips)", slice.shape, slice.chips()));
            return Err(TpuError::Chips { version, chips, nearest });
        }
        Ok(found)
    }

    /// The slices of a pod type such as `v4-16` or, as xpk also writes it, `v4-2x2x2`; at least one.
    pub fn with_pod_type(text: &str) -> Result<Vec<Self>, TpuError> {
        if let Some((name, shape)) = Self::spelled_out(text) {
            return Ok(vec![Self::new(name.parse()?, shape)?]);
        }
        let parts = text.rsplit_once(['-', '_']).and_then(|(name, cores)| Some((name, cores.trim().parse().ok()?)));
        let (name, cores): (_, u32) = parts.ok_or_else(|| TpuError::PodTypeSyntax(text.to_owned()))?;
        let version: Version = name.parse()?;
        let chips = cores / version.cores_per_chip();
        let found = Self::with_chips(version, chips).ok().filter(|_| cores % version.cores_per_chip() == 0);
        found.ok_or_else(|| TpuError::PodType { version, cores, nearest: Self::near(version, chips, Self::pod_type) })
    }

    /// The version and the shape of a pod type that gives a shape in place of a count.
    pub fn spelled_out(pod_type: &str) -> Option<(&str, Shape)> {
        let (name, shape) = pod_type.rsplit_once(['-', '_'])?;
        Some((name, shape.parse().ok().filter(|shape: &Shape| shape.axes().len() > 1)?))
    }

    fn near(version: Version, chips: u32, name: impl Fn(&Self) -> String) -> String {
        let choices = Self::all(version).filter(|slice| slice.ray_accepts && slice.is_upright());
        nearest(choices.map(|slice| (slice.chips().abs_diff(chips), name(&slice))))
    }

    /// Whether this is the one order of its axes that is listed.
    fn is_upright(&self) -> bool {
        !self.shape.is_cubes() || self.shape.axes().is_sorted()
    }

    /// The same chips in VMs of another size.
    pub fn in_vms_of(self, chips: u32) -> Result<Self, TpuError> {
        let tiles = |&chips: &u32| self.shape.axes().iter().zip(block(chips)).all(|(length, side)| length % side == 0);
        let valid: Vec<_> = [1, 2, 4, 8].into_iter().filter(tiles).collect();
        if !valid.contains(&chips) {
            return Err(TpuError::ChipsPerVm { slice: self, chips, valid: joined(valid, " or ") });
        }
        Ok(Self { chips_per_host: chips, ..self })
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn ray_accepts(&self) -> bool {
        self.ray_accepts
    }

    pub fn chips(&self) -> u32 {
        self.shape.chips()
    }

    pub fn chips_per_host(&self) -> u32 {
        self.chips_per_host
    }

    pub(super) fn usual_chips_per_host(version: Version, shape: &Shape) -> u32 {
        match shape.chips() {
            8 if matches!(version, Version::V5e | Version::V6e) => 8,
            chips => chips.min(4),
        }
    }

    /// Whether its VMs have the size that Ray assumes.
    pub fn has_usual_hosts(&self) -> bool {
        self.chips_per_host == Self::usual_chips_per_host(self.version, &self.shape)
    }

    pub fn hosts(&self) -> u32 {
        self.chips() / self.chips_per_host
    }

    pub fn pod_type(&self) -> String {
        format!("{}-{}", self.version, self.chips() * self.version.cores_per_chip())
    }

    /// The Ray resource that worker 0 alone advertises.
    pub fn head_resource(&self) -> String {
        format!("TPU-{}-head", self.pod_type())
    }

    /// The coordinates of a host's chips, x-fastest, if worker ids follow the hosts' positions.
    pub fn chips_of(&self, worker: u32) -> Vec<Vec<u32>> {
        let block = Shape::new(&block(self.chips_per_host)[..self.shape.axes().len()]);
        let grid: Vec<_> = self.shape.axes().iter().zip(block.axes()).map(|(length, side)| length / side).collect();
        let host = coordinates(&grid, worker);
        let place = |chip| {
            let within = coordinates(block.axes(), chip);
            (0..host.len()).map(|axis| host[axis] * block.axes()[axis] + within[axis]).collect()
        };
        (0..self.chips_per_host).map(place).collect()
    }
}

impl fmt::Display for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.version, self.shape)
    }
}

/// The box that a VM of 1, 2, 4 or 8 chips owns.
fn block(chips: u32) -> [u32; 3] {
    [chips.min(2), chips.div_ceil(2), 1]
}

fn nearest<D: Ord>(choices: impl Iterator<Item = (D, String)>) -> String {
    let mut choices: Vec<_> = choices.collect();
    choices.sort();
    choices.dedup();
    joined(choices.iter().take(SUGGESTIONS).map(|(_, name)| name), ", ")
}
