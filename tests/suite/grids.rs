//! The twelve all-gather times that the tests of TACOS 1.3.0 expect, each its best of 20 runs.

use crate::Sandbox;

/// Kind, shape, GiB/s per axis, latency in us, size in GiB, chunks, time in us.
type Case = (&'static str, &'static str, &'static [u32], f64, u32, u32, f64);

const CASES: [Case; 12] = [
    ("mesh", "5x5", &[50, 50], 0.5, 1, 1, 9606.0),
    ("mesh", "10x10", &[100, 100], 1.0, 1, 2, 5049.0),
    ("mesh", "7x12", &[100, 100], 1.0, 4, 3, 19966.27),
    ("mesh", "5x5", &[50, 75], 0.5, 1, 1, 8005.0),
    ("mesh", "8x5", &[80, 35], 1.0, 1, 2, 8595.43),
    ("mesh", "7x10", &[16, 73], 1.5, 4, 3, 44612.47),
    ("mesh", "3x3x3", &[50, 50, 50], 0.5, 1, 1, 6671.17),
    ("mesh", "3x4x5", &[50, 50, 50], 0.5, 2, 2, 13353.33),
    ("mesh", "4x2x3", &[50, 50, 50], 0.5, 3, 3, 19178.17),
    ("torus", "3x3x3", &[50, 50, 50], 0.5, 1, 1, 3706.2),
    ("torus", "3x4x5", &[50, 50, 50], 0.5, 2, 2, 6676.67),
    ("torus", "4x2x3", &[50, 50, 50], 0.5, 3, 3, 11673.67),
];

#[test]
fn the_default_seed_matches_the_original() {
    for (kind, shape, speeds, latency, gib, chunks, original) in CASES {
        let speeds: Vec<_> = speeds.iter().map(|speed| format!("{speed} GiB/s")).collect();
        let sandbox = Sandbox::new();
        sandbox.write(
            "grid.toml",
            format!("kind = {kind:?}\nshape = {shape:?}\nbandwidth = {speeds:?}\nlatency = {latency}"),
        );
        let summary = sandbox.run(&format!("synth grid.toml --size {gib}GiB --chunks {chunks} --format json")).json();
        let time = summary["time_us"].as_f64().unwrap();
        // The margin covers the rounding of the published times and of chunks to whole elements.
        assert!(time <= original + 0.05, "{kind} {shape}: {time} us against {original}");
    }
}

#[test]
fn a_broadcast_fills_a_deep_mesh_with_many_pieces() {
    let sandbox = Sandbox::new();
    sandbox.write("deep.toml", "kind = 'mesh'\nshape = '2x500'\nbandwidth = '50 GB/s'\nlatency = '1 us'");
    let summary = sandbox.run("synth deep.toml broadcast --size 1GB --effort quick --format json").json();
    // One link carries 1 GB in 20 ms, and 2,048 pieces take 500 hops of 11 us to fill the mesh.
    assert!(summary["time_us"].as_f64().unwrap() < 30_000.0, "{summary}");
}
