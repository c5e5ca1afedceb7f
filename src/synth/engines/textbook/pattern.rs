//! Who sends a share to whom, and in which step, whatever the links are.
//!
//! A pattern is a tree from each origin. A share for everyone goes down all of it, a share for one rank down one
//! branch, and a reduction up it. What goes between the same two ranks in one step is one message.

/// How shares spread along one axis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Ring,
    /// Half way round in each direction. `lean` picks the way to the rank that is opposite.
    BothWays {
        lean: bool,
    },
    Direct,
    /// Partners differ in one bit or, unless the size is a power of two, by a power of two (Bruck's form).
    Doubling {
        far_first: bool,
    },
    /// One of the two trees of a double binary tree.
    Tree {
        second: bool,
    },
}

impl Scheme {
    /// Among `size` places, the one from which `to` gets the share of `origin`, and the step.
    fn parent(self, size: usize, origin: usize, to: usize, backward: bool) -> (usize, usize) {
        let wrap = |place: usize| if place >= size { place - size } else { place };
        let ahead = wrap(if backward { origin + size - to } else { to + size - origin });
        let at = |ahead: usize| wrap(if backward { origin + size - ahead } else { origin + ahead });
        match self {
            Self::BothWays { lean } if 2 * ahead + usize::from(lean) > size => (at(ahead + 1), size - ahead),
            Self::Ring | Self::BothWays { .. } => (at(ahead - 1), ahead),
            Self::Direct => (origin, ahead),
            Self::Doubling { far_first } => {
                let bits = if size.is_power_of_two() { origin ^ to } else { ahead };
                let bit = if far_first { bits.trailing_zeros() } else { bits.ilog2() };
                let parent = if size.is_power_of_two() { to ^ (1 << bit) } else { at(ahead - (1 << bit)) };
                (parent, if far_first { size.ilog2() - bit } else { bit } as usize)
            }
            Self::Tree { second } => {
                let (parent, step) = tree_parent(size - 1, wrap(to + size - origin), second);
                (wrap(origin + parent), step)
            }
        }
    }
}

/// The parent of `place` in an in-order binary tree on 1 to `last`, which hangs from place 0. Its leaves are the odd
/// places; the second tree is mirrored or shifted so that they are the even ones.
///
/// ```text
///        4             3
///      2   6         1   5
///     1 3 5           2 4 6
/// ```
fn tree_parent(last: usize, place: usize, second: bool) -> (usize, usize) {
    let turn = |place: usize, shift: usize| match (second && place > 0, last % 2) {
        (false, _) => place,
        (true, 0) => last + 1 - place,
        (true, _) => (place - 1 + shift) % last + 1,
    };
    let node = turn(place, 1);
    let bit = 1 << node.trailing_zeros();
    let up = (node ^ bit) | (bit << 1);
    (turn(if up > last { node ^ bit } else { up }, last - 1), (last.ilog2() - node.trailing_zeros()) as usize)
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub size: usize,
    pub stride: usize,
    pub scheme: Scheme,
}

#[derive(Clone)]
pub struct Pattern {
    /// The rank at each place, and the place of each rank.
    order: Vec<u32>,
    places: Vec<u32>,
    /// In the order in which a share crosses them, each with every place's coordinate.
    axes: Vec<(Axis, Vec<u32>)>,
}

/// An edge of a share's tree: one rank sends it to another in one step.
#[derive(Clone, Copy)]
pub struct TreeEdge {
    pub step: usize,
    pub from: usize,
    pub to: usize,
}

impl Pattern {
    pub fn new(order: Vec<u32>, axes: impl IntoIterator<Item = Axis>) -> Self {
        let mut places = vec![0; order.len()];
        (0..).zip(&order).for_each(|(place, &rank)| places[rank as usize] = place);
        let coordinates = |axis: Axis| (0..order.len()).map(|place| (place / axis.stride % axis.size) as u32).collect();
        let axes = axes.into_iter().map(|axis| (axis, coordinates(axis))).collect();
        Self { order, places, axes }
    }

    /// All ranks along one axis.
    pub fn flat(order: Vec<u32>, scheme: Scheme) -> Self {
        let axis = Axis { size: order.len(), stride: 1, scheme };
        Self::new(order, [axis])
    }

    /// Whether it is a plain ring, which passes on shares one by one.
    pub fn is_ring(&self) -> bool {
        matches!(self.axes[..], [(Axis { scheme: Scheme::Ring | Scheme::BothWays { .. }, .. }, _)])
    }

    /// How rank `to` gets the share of rank `origin`, unless they are one. A reduction is planned `backward`, so that
    /// once it is mirrored it runs the same way round as a copy.
    pub fn edge(&self, origin: usize, to: usize, backward: bool) -> Option<TreeEdge> {
        let (start, place) = (self.places[origin] as usize, self.places[to] as usize);
        let mut axes = self.axes.iter().enumerate();
        let (turn, (axis, coordinates)) =
            axes.rfind(|(_, (_, coordinates))| coordinates[start] != coordinates[place])?;
        let here = coordinates[place] as usize;
        let (parent, step) = axis.scheme.parent(axis.size, coordinates[start] as usize, here, backward);
        let from = self.order[place + parent * axis.stride - here * axis.stride] as usize;
        Some(TreeEdge { step: turn * self.order.len() + step, from, to })
    }

    /// The axes in the order in which they are crossed.
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        self.axes.iter().scan(1, |shares, &(axis, _)| {
            Some(Line { order: &self.order, axis, shares: std::mem::replace(shares, *shares * axis.size as u64) })
        })
    }

    /// The edges on the way from `origin` to `to`, the last one first.
    pub fn branch(&self, origin: usize, to: usize) -> impl Iterator<Item = TreeEdge> {
        std::iter::successors(self.edge(origin, to, false), move |last| self.edge(origin, last.from, false))
    }
}

/// The places along one axis from place 0, known by their coordinates.
pub struct Line<'a> {
    order: &'a [u32],
    axis: Axis,
    /// How many shares each has gathered along the axes before.
    shares: u64,
}

impl Line<'_> {
    pub fn rank(&self, coordinate: usize) -> usize {
        self.order[coordinate * self.axis.stride] as usize
    }

    fn parent(&self, origin: usize, to: usize) -> (usize, usize) {
        self.axis.scheme.parent(self.axis.size, origin, to, false)
    }

    /// The sender of each message, and its shares.
    pub fn messages_to(&self, to: usize) -> Vec<(usize, u64)> {
        let mut edges: Vec<_> = (0..self.axis.size).filter(|&at| at != to).map(|at| self.parent(at, to)).collect();
        edges.sort_unstable();
        edges.chunk_by(|a, b| a == b).map(|same| (same[0].0, same.len() as u64 * self.shares)).collect()
    }

    /// The sender, the receiver and the shares of each message on the longest way from coordinate 0.
    pub fn longest_branch(&self) -> impl Iterator<Item = (usize, usize, u64)> {
        let last = (1..self.axis.size).max_by_key(|&to| self.parent(0, to).1);
        let receivers = std::iter::successors(last, |&to| Some(self.parent(0, to).0).filter(|&from| from != 0));
        receivers.map(|to| {
            let edge = self.parent(0, to);
            let origins = match self.axis.scheme {
                Scheme::Doubling { .. } => {
                    (0..self.axis.size).filter(|&at| at != to && self.parent(at, to) == edge).count()
                }
                _ => 1,
            };
            (edge.0, to, origins as u64 * self.shares)
        })
    }
}
