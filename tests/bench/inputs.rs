//! The generated input files that the jobs of the quality table name.

use itertools::Itertools;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use std::path::Path;

pub fn write(folder: &Path) -> std::io::Result<()> {
    let files = [
        ("mesh-16x16.toml", grid("mesh", "16x16")),
        ("mesh-24x24.toml", grid("mesh", "24x24")),
        ("torus-8x8x8.toml", grid("torus", "8x8x8")),
        ("torus-8x8x16.toml", grid("torus", "8x8x16")),
        ("pipelined-6x6.toml", grid("mesh", "6x6") + "link_model = 'pipelined'\n"),
        ("mixed-7x10.toml", "kind = 'mesh'\nshape = '7x10'\nbandwidth = ['16 GB/s', '73 GB/s']\nlatency = 1".into()),
        ("one-way-24.toml", one_way(24)),
        ("groups.toml", groups(8)),
        ("skewed-64.csv", skewed(64)),
        ("skewed-256.csv", skewed(256)),
    ];
    std::fs::create_dir_all(folder)?;
    files.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), text))
}

pub fn grid(kind: &str, shape: &str) -> String {
    format!("kind = '{kind}'\nshape = '{shape}'\nbandwidth = '90 GB/s'\nlatency = '1 us'\n")
}

/// A ring of one-way links, and two more from each NPU to random others, at random speeds.
fn one_way(npus: u32) -> String {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let links = (0..npus).cartesian_product(0..3).map(|(from, nth)| {
        let to = (from + if nth == 0 { 1 } else { random.random_range(2..npus) }) % npus;
        let speed = 25 << random.random_range(0..3);
        format!("{{ from = {from}, to = {to}, bandwidth = '{speed} GB/s', duplex = false }}")
    });
    format!("npus = {npus}\nlatency = '1 us'\nlink = [{}]\n", links.format(", "))
}

/// An all-reduce among the like GPUs of so many servers of eight.
fn groups(servers: u32) -> String {
    let groups: Vec<Vec<_>> = (0..8).map(|gpu| (0..servers).map(|server| 8 * server + gpu).collect()).collect();
    format!("kind = 'all-reduce'\nsize = '256 MiB'\ngroups = {groups:?}\n")
}

/// An all-to-all of uneven cells, in which one receiver in sixteen gets four times as much.
fn skewed(ranks: u64) -> String {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(ranks);
    let mut cell = |to: u64| (random.random_range(1..=32u64).pow(2) << 16) / ranks * if to % 16 == 3 { 4 } else { 1 };
    (0..ranks).map(|_| (0..ranks).map(&mut cell).join(",") + "\n").collect()
}
