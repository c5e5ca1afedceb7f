//! `tacos place` for TPU slices: the catalogue, the bundles, the emitted files and inventories.

use std::collections::BTreeSet;
use tacos::tools::place::tpu::{Network, Slice, Version};
use tacos::tools::place::wiring::coordinates;

fn slice(version: &str, shape: &str) -> Slice {
    Slice::new(version.parse().unwrap(), shape.parse().unwrap()).unwrap()
}

#[test]
fn the_rules_give_rays_shapes() {
    assert_eq!(Version::ALL.map(|version| version.ray_shapes().len()), [5, 8, 40, 8, 100, 8, 148]);
    for (version, shape, hosts, pod_type, accepted) in [
        ("v2", "4x4", 4, "v2-32", true),
        ("v3", "16x32", 128, "v3-1024", true),
        ("v4", "2x2x2", 2, "v4-16", true),
        ("TPU-V5E", "2x4", 1, "v5litepod-8", true),
        ("v5p", "16x16x24", 1536, "v5p-12288", true),
        ("Trillium", "4X4", 4, "v6e-16", true),
        ("tpuv6e", "1x1", 1, "v6e-1", true),
        ("tpu7x", "16x24x4", 384, "v7x-3072", true),
        ("v2", "2x2", 1, "v2-8", false),
        ("v4", "12x12x24", 864, "v4-6912", false),
        ("v5p", "16x20x28", 2240, "v5p-17920", false),
        ("v7x", "1x1x1", 1, "v7x-2", false),
    ] {
        let slice = slice(version, shape);
        assert_eq!((slice.hosts(), slice.ray_accepts()), (hosts, accepted), "{slice}");
        assert_eq!(slice.head_resource(), format!("TPU-{pod_type}-head"));
    }
}

#[test]
fn hosts_cover_each_chip_once() {
    for slice in Version::ALL.into_iter().flat_map(Slice::all).filter(|slice| slice.chips() <= 256) {
        for slice in [1, 2, 4, 8].into_iter().filter_map(|chips| slice.clone().in_vms_of(chips).ok()) {
            let mut chips: Vec<_> = (0..slice.hosts()).flat_map(|worker| slice.chips_of(worker)).collect();
            chips.sort();
            let all: BTreeSet<_> = (0..slice.chips()).map(|chip| coordinates(slice.shape().axes(), chip)).collect();
            assert!(chips.iter().eq(&all), "{slice}");
        }
    }
}

#[test]
fn only_full_axes_and_whole_cubes_wrap() {
    let wraps = |version, shape| Network::of(&slice(version, shape), false).unwrap().wraparound.value;
    assert_eq!(wraps("v6e", "4x4"), [false, false]);
    assert_eq!(wraps("v5e", "8x16"), [false, true]);
    assert_eq!(wraps("v4", "2x4x4"), [false; 3]);
    assert_eq!(wraps("v5p", "4x4x8"), [true; 3]);
}
