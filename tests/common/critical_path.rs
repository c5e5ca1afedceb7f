//! The inputs of the tests in both `critical_path.rs`.

use tacos::{NodeId, Picos, Topology};

/// A transfer as its chunk, its route and its start in microseconds.
pub type Row<'a> = (u32, &'a [u32], f64);

/// Three NPUs and switch 3, all joined at 1 GB/s with no latency.
pub fn triangle() -> Topology {
    let mut parts = Topology::builder(3);
    parts.switch("sw");
    for (a, b) in [(0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3)] {
        parts.duplex(NodeId(a), NodeId(b), super::fabrics::gb(1.0), Picos::ZERO);
    }
    parts.build().unwrap()
}
