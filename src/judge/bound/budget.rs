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

    /// Whether so much is left. If not, that counts as a shortfall.
    pub fn affords(&mut self, work: usize) -> bool {
        self.sufficed &= work <= self.left;
        work <= self.left
    }

    /// Takes `work` if that much is left.
    pub fn spend(&mut self, work: usize) -> bool {
        let affordable = self.affords(work);
        self.left -= if affordable { work } else { 0 };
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
