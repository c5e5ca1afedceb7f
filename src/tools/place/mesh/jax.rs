//! The device order that JAX 0.10's `create_device_mesh` picks. tests/python holds it against the real one.

use crate::support::divisors::factorings;
use crate::tools::place::tpu::Version;
use crate::tools::place::wiring::Wiring;
use itertools::Itertools;

pub struct Order {
    /// The device of one slice at each position, the last axis fastest.
    pub devices: Vec<u32>,
    /// Whether JAX needs `allow_split_physical_axes=True` for it.
    pub splits_axes: bool,
}

/// `mesh` is the logical shape within one slice.
pub fn order(version: Version, wiring: &Wiring, mesh: &[u32]) -> Order {
    if let Some(devices) = ring(version, wiring, mesh) {
        return Order { devices, splits_axes: false };
    }
    // JAX lists x, y and z, and then the devices of a chip. Each comes with its step in device numbers.
    let steps = wiring.shape.iter().scan(1, |step, &size| Some((size, std::mem::replace(step, *step * size))));
    let mut physical: Vec<_> = steps.collect();
    physical.rotate_left(usize::from(wiring.within_chip.is_some()));
    let sizes: Vec<_> = physical.iter().map(|axis| axis.0).collect();
    let whole = whole_axes(&sizes, mesh);
    let (splits_axes, factors) = (whole.is_none(), whole.unwrap_or_else(|| split_axes(&sizes, mesh)));

    // Later logical axes take the inner part of a physical one, and a logical axis runs fastest along its last part.
    let device = |mut position: u32| {
        let (mut device, mut steps) = (0, Vec::from_iter(physical.iter().map(|axis| axis.1)));
        for (along, &factor) in factors.iter().rev().flat_map(|own| own.iter().enumerate().rev()) {
            device += position % factor * steps[along];
            (position, steps[along]) = (position / factor, steps[along] * factor);
        }
        device
    };
    Order { devices: (0..wiring.chips()).map(device).collect(), splits_axes }
}

/// Small slices are laid along a ring, whatever the mesh.
fn ring(version: Version, wiring: &Wiring, mesh: &[u32]) -> Option<Vec<u32>> {
    let (devices, is_flat) = (wiring.chips(), matches!(version, Version::V5e | Version::V6e));
    Some(match (version, &wiring.shape[..]) {
        (Version::V2 | Version::V3, _) => (0..devices).collect(),
        (_, [2, 2]) if is_flat => vec![0, 1, 3, 2],
        _ if is_flat && devices == 8 => vec![0, 1, 2, 3, 7, 6, 5, 4],
        (_, [4, 4]) if is_flat && mesh.contains(&16) => vec![0, 1, 2, 3, 7, 6, 5, 9, 10, 11, 15, 14, 13, 12, 8, 4],
        (Version::V5p, [2, 2, 2]) => vec![0, 1, 3, 2, 6, 7, 5, 4],
        (Version::V7x, [2, 2, 2, ..=4]) => (0..devices).map(|at| if at % 8 < 4 { at } else { at ^ 2 }).collect(),
        _ => return None,
    })
}

/// For each logical axis, its factor on each physical one. The last axis chooses first, and takes as many as it can.
fn whole_axes(physical: &[u32], mesh: &[u32]) -> Option<Vec<Vec<u32>>> {
    let (mut left, mut factors) = (physical.to_vec(), Vec::new());
    for &size in mesh.iter().rev() {
        let mut sets = (0..=physical.len()).rev().flat_map(|count| (0..physical.len()).combinations(count));
        let set = sets.find(|set| set.iter().map(|&axis| left[axis]).product::<u32>() == size)?;
        let take = |axis| if set.contains(&axis) { std::mem::take(&mut left[axis]) } else { 1 };
        factors.insert(0, (0..physical.len()).map(take).collect());
    }
    Some(factors)
}

/// As [`whole_axes`], preferring whole physical axes, then those that are split already, then the first.
fn split_axes(physical: &[u32], mesh: &[u32]) -> Vec<Vec<u32>> {
    let (mut left, mut factors) = (physical.to_vec(), Vec::new());
    for &size in mesh.iter().rev() {
        let merit = |own: &Vec<u32>| {
            let whole =
                || (0..own.len()).filter(|&axis| own[axis] == physical[axis] && own[axis] > 1).map(|axis| own[axis]);
            let beside_others = (0..own.len()).filter(|&axis| left[axis] < physical[axis]).map(|axis| own[axis]);
            (whole().product::<u32>(), whole().count(), beside_others.product::<u32>(), own.clone())
        };
        let best = factorings(size, &left).into_iter().max_by_key(merit).expect("the sizes multiply to the devices");
        left.iter_mut().zip(&best).for_each(|(left, factor)| *left /= factor);
        factors.insert(0, best);
    }
    factors
}
