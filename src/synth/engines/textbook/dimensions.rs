//! The axes of a group, read from the distances between ranks that follow each other.
//!
//! ```text
//!   0 ─ 1 ─ 2 ─ 3      3 to 4 is farther than 0 to 1, so the first axis has four ranks.
//!   4 ─ 5 ─ 6 ─ 7      The next is found in the same way among 0, 4, 8 and so on.
//! ```

use super::routes::Routes;

/// The share of the gaps between rows that must be wide for the rows to be an axis. By hand: it allows a few faults.
const WIDER_GAPS: f64 = 0.75;

#[derive(Clone, Copy)]
pub struct Dimension {
    pub size: usize,
    /// The distance in rank order between neighbours along it.
    pub stride: usize,
    /// Whether its ranks all reach each other without a relay, as on a switch.
    pub clique: bool,
}

/// The axes, innermost first. Their sizes multiply to the number of ranks.
pub fn detect(routes: &Routes<'_>) -> Vec<Dimension> {
    let (mut dimensions, mut stride) = (Vec::new(), 1);
    while stride < routes.ranks.len() {
        let left = routes.ranks.len() / stride;
        let gaps: Vec<_> = (1..left).map(|at| routes.length((at - 1) * stride, at * stride)).collect();
        let size = (2..left).find(|&size| left.is_multiple_of(size) && breaks_every(size, &gaps)).unwrap_or(left);
        let clique = (1..size).all(|at| routes.legs(0, at * stride) == 1);
        dimensions.push(Dimension { size, stride, clique });
        stride *= size;
    }
    dimensions
}

/// Whether the gaps between runs of `size` ranks are wider than those within. A few faulty links do not matter.
fn breaks_every(size: usize, gaps: &[u64]) -> bool {
    let mut within: Vec<_> = gaps.chunks(size).flat_map(|run| &run[..size - 1]).collect();
    within.sort_unstable();
    let usual = within[(within.len() - 1) / 2];
    let wider = gaps.iter().skip(size - 1).step_by(size).filter(|&gap| gap > usual).count();
    wider as f64 >= WIDER_GAPS * (gaps.len() / size) as f64
}
