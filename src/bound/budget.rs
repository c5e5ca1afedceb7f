//! Work is counted in links visited, never in seconds, so a bound is the same on every machine.

pub struct Budget {
    left: usize,
    sufficed: bool,
}

impl Budget {
    pub fn new(work: usize) -> Self {
        Self { left: work, sufficed: true }
    }

    /// Starts the next search. A shortfall in an earlier one is remembered.
    pub fn renew(&mut self, work: usize) {
        self.left = work;
    }

    /// Takes `work` if that much is left.
    pub fn spend(&mut self, work: usize) -> bool {
        let affordable = work <= self.left;
        self.left -= if affordable { work } else { 0 };
        self.sufficed &= affordable;
        affordable
    }

    pub fn left(&self) -> usize {
        self.left
    }

    /// Whether nothing was ever refused.
    pub fn sufficed(&self) -> bool {
        self.sufficed
    }
}
