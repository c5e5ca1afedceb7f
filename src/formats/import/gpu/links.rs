//! The GPUs' own links.

use petgraph::unionfind::UnionFind;

/// NVLink or xGMI, with how many links each entry bonds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Links {
    /// GPU, GPU, count.
    pub direct: Vec<(usize, usize, u32)>,
    /// GPU, NVSwitch, count.
    pub switched: Vec<(usize, usize, u32)>,
}

impl Links {
    pub fn is_empty(&self) -> bool {
        self.direct.is_empty() && self.switched.is_empty()
    }

    pub fn switches(&self) -> usize {
        self.switched.iter().map(|&(_, switch, _)| switch + 1).max().unwrap_or(0)
    }

    /// Whether every GPU reaches every other without PCIe.
    pub fn join_all(&self, gpus: usize) -> bool {
        let mut sets = UnionFind::new(gpus + self.switches());
        let switched = self.switched.iter().map(|&(gpu, switch, _)| (gpu, gpus + switch));
        for (a, b) in self.direct.iter().map(|&(a, b, _)| (a, b)).chain(switched) {
            sets.union(a, b);
        }
        (1..gpus).all(|gpu| sets.equiv(0, gpu))
    }

    /// How many links each GPU uses.
    pub fn counts(&self, gpus: usize) -> Vec<u32> {
        let mut counts = vec![0; gpus];
        let direct = self.direct.iter().flat_map(|&(a, b, count)| [(a, count), (b, count)]);
        let switched = self.switched.iter().map(|&(gpu, _, count)| (gpu, count));
        direct.chain(switched).for_each(|(gpu, count)| counts[gpu] += count);
        counts
    }
}
