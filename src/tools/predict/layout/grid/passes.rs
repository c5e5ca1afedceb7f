//! What a collective puts on the hops of one row, and how a group divides its bytes among the axes.

use crate::model::collective::Kind;

/// A collective on a row of `ranks`. Loads are for each byte that a rank takes in, or for an all-to-all that it holds.
pub struct Pass {
    kind: Kind,
    ranks: f64,
    /// The hop at which a ring is cut open, and the share of the bytes that go round it nonetheless.
    cut: usize,
    round: f64,
    /// On the slowest hop.
    pub seconds: f64,
}

impl Pass {
    /// `hops` has the seconds that each takes for a byte. A ring sends only as much over its slowest hop as keeps pace.
    pub fn new(kind: Kind, hops: &[f64], is_ring: bool) -> Self {
        let ranks = (hops.len() + usize::from(!is_ring)) as f64;
        let mut pass = Self { kind, ranks, cut: hops.len(), round: 0.0, seconds: 0.0 };
        if is_ring {
            pass.cut = (0..hops.len()).max_by(|&a, &b| hops[a].total_cmp(&hops[b])).unwrap_or(0);
            let others = (0..hops.len()).filter(|&hop| hop != pass.cut).map(|hop| hops[hop]).fold(0.0, f64::max);
            let busiest = [0.0, (ranks / 2.0).floor() - 1.0].into_iter().flat_map(|hop| pass.on_line(hop));
            let open = others * busiest.fold(0.0, f64::max);
            pass.round = open / (open + pass.on_ring() * (hops[pass.cut] - others));
        }
        let each = hops.iter().enumerate().flat_map(|(hop, seconds)| pass.loads(hop).map(|load| load * seconds));
        pass.seconds = each.fold(0.0, f64::max);
        pass
    }

    /// Forward and backward.
    pub fn loads(&self, hop: usize) -> [f64; 2] {
        let open = match hop.cmp(&self.cut) {
            std::cmp::Ordering::Equal => [0.0; 2],
            std::cmp::Ordering::Greater => self.on_line((hop - self.cut - 1) as f64),
            std::cmp::Ordering::Less => self.on_line(self.ranks - 1.0 - (self.cut - hop) as f64),
        };
        open.map(|open| self.round * self.on_ring() + (1.0 - self.round) * open)
    }

    fn on_ring(&self) -> f64 {
        match self.kind.phases() {
            0 => (self.ranks * self.ranks / 4.0).floor() / self.ranks / 2.0,
            phases => f64::from(phases) / 2.0,
        }
    }

    /// A gathering passes on the shares of the ranks behind a hop, and a reduction those of the ranks ahead.
    fn on_line(&self, hop: f64) -> [f64; 2] {
        let (kind, behind, ahead) = (self.kind, hop + 1.0, self.ranks - 1.0 - hop);
        [(behind, ahead), (ahead, behind)].map(|(behind, ahead)| match kind.phases() {
            0 => behind * ahead / self.ranks,
            _ if kind.has_one_share() => 1.0,
            _ => (f64::from(kind.spreads()) * behind + f64::from(kind.reduces()) * ahead) / (self.ranks - 1.0),
        })
    }
}

/// An axis as one group meets it.
#[derive(Clone, Copy)]
pub struct Span {
    /// Of its longest row.
    pub ranks: f64,
    /// The bytes that a rank can take in along it in a second.
    pub speed: f64,
}

/// By span: the share of the size that each of `ranks` takes in along it. A rank starts with `own` of the `ranks` parts.
///
/// Pieces of the buffer take the axes in different orders. Axes that go first carry the least: what fills one block of
/// their rows. So the set of axes that takes longest even then goes first, and the others are divided in the same way.
pub fn divide(spans: &[Span], ranks: f64, own: f64) -> Vec<f64> {
    let (all, mut done, mut shares) = ((1usize << spans.len()) - 1, 0, vec![0.0; spans.len()]);
    let members = |set: usize| (0..spans.len()).filter(move |axis| set >> axis & 1 == 1);
    let held = |set: usize| match set {
        0 => own,
        _ if set == all => ranks,
        _ => members(set).map(|axis| spans[axis].ranks).product::<f64>().min(ranks),
    };
    while done != all {
        let seconds =
            |set| (held(set | done) - held(done)) / ranks / members(set).map(|it| spans[it].speed).sum::<f64>();
        let sets = (1..=all).filter(|set| set & done == 0).map(|set| (set, seconds(set)));
        let (set, seconds) = sets.max_by(|a, b| a.1.total_cmp(&b.1)).expect("an axis is left");
        members(set).for_each(|axis| shares[axis] = seconds * spans[axis].speed);
        done |= set;
    }
    shares
}
