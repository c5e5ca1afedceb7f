//! The axes of a step as a grid of hosts, and the orders in which neighbouring hosts can fill it.
//!
//! ```text
//!   dp ->  0 1 2 3      0 2 4 6      0 1 4 5      The numbers are the hosts, leaf by leaf. With four on a leaf, it
//!   pp     4 5 6 7      1 3 5 7      2 3 6 7      holds a row, two columns, or a tile of 2 by 2.
//! ```

use crate::model::step::Step;
use crate::model::topology::HostId;

/// The orders of more axes than this are too many to try, so the slowest count as one.
const MOST_AXES: usize = 4;

/// The hosts along each axis that spans several, the fastest first.
pub fn axes(step: &Step, hosts: usize) -> Vec<u32> {
    let (per_host, mut ranks, mut done, mut axes) = (step.ranks() / hosts as u32, 1, 1, Vec::new());
    for axis in &step.axes {
        ranks *= axis.size;
        // An axis that ends in the middle of a host counts as one with the next.
        if ranks % per_host == 0 && ranks / per_host > done {
            axes.push(ranks / per_host / done);
            done = ranks / per_host;
        }
    }
    if axes.len() > MOST_AXES {
        let rest = axes.drain(MOST_AXES - 1..).product();
        axes.push(rest);
    }
    axes
}

/// `hosts` in rank order, when they fill one `tile` after another, and both along the axes in `order`.
pub fn fill(axes: &[u32], tile: &[u32], order: &[usize], hosts: &[HostId]) -> Vec<HostId> {
    let stride = |axis: usize| axes[..axis].iter().product::<u32>();
    let inner = order.iter().map(|&axis| (tile[axis], stride(axis)));
    let digits: Vec<_> = inner.chain(order.iter().map(|&it| (axes[it] / tile[it], stride(it) * tile[it]))).collect();
    let mut ranked = hosts.to_vec();
    for (number, &host) in (0..).zip(hosts) {
        let (position, _) =
            digits.iter().fold((0, number), |(at, rest), (base, stride)| (at + rest % base * stride, rest / base));
        ranked[position as usize] = host;
    }
    ranked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_fill_rows_columns_or_tiles() {
        let hosts: Vec<_> = (0..8).map(HostId).collect();
        let ranked = |tile: [u32; 2]| fill(&[4, 2], &tile, &[0, 1], &hosts).iter().map(|it| it.0).collect::<Vec<_>>();
        assert_eq!(ranked([4, 2]), [0, 1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(ranked([1, 2]), [0, 2, 4, 6, 1, 3, 5, 7]);
        assert_eq!(ranked([2, 2]), [0, 1, 4, 5, 2, 3, 6, 7]);
    }
}
