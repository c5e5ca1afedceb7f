//! Spanning trees that load the classes of links evenly.
//!
//! A tree first grows breadth first on the fastest and shortest routes that reach anything new, so that a slow tier is
//! crossed no more often than it must be. Then NPUs change parents from busy classes to idle ones.

use super::routes::BlockRoutes;
use super::{Edge, Tree};
use crate::model::topology::NodeId;
use crate::support::units::Bytes;
use crate::synth::scheduler::Side;

/// Grows trees whose root, side and size are given.
pub fn plan(routes: &mut BlockRoutes<'_>, trees: &mut [Tree]) -> Option<()> {
    routes.list();
    let mut loads = Loads { routes, by_class: vec![0.0; routes.topology.links().len()] };
    trees.iter_mut().try_for_each(|tree| grow(&mut loads, tree))?;
    trees.iter_mut().for_each(|tree| balance(&mut loads, tree));
    Some(())
}

struct Loads<'a> {
    routes: &'a BlockRoutes<'a>,
    by_class: Vec<f64>,
}

impl Loads<'_> {
    /// The load of the route's busiest class, were it to carry `more`.
    fn with(&self, route: u32, more: Bytes) -> f64 {
        let classes = self.routes.all[route as usize].classes.iter();
        classes.map(|&class| self.by_class[class.index()] + self.routes.wire(class, more)).fold(0.0, f64::max)
    }

    /// The loads of all the route's classes. The busiest alone would leave a switch's idler side to chance.
    fn along(&self, route: u32) -> f64 {
        self.routes.all[route as usize].classes.iter().map(|&class| self.by_class[class.index()]).sum()
    }

    fn shift(&mut self, route: u32, bytes: Bytes, sign: f64) {
        for &class in &self.routes.all[route as usize].classes {
            self.by_class[class.index()] += sign * self.routes.wire(class, bytes);
        }
    }
}

/// By route: the translate that is entered in block 0, as the NPU there and the one at the other end.
/// With `Side::Inward` a route is entered at its receiver.
fn steps(routes: &BlockRoutes<'_>, side: Side) -> Vec<(NodeId, NodeId)> {
    let step = |(from, to)| {
        let (home, shift) = routes.symmetry.split(to);
        if side == Side::Outward {
            (from, to)
        } else {
            (home, routes.symmetry.moved(from, routes.symmetry.negate(shift)))
        }
    };
    routes.all.iter().map(|route| step(route.ends)).collect()
}

fn grow(loads: &mut Loads<'_>, tree: &mut Tree) -> Option<()> {
    let (routes, bytes) = (loads.routes, tree.bytes);
    let (symmetry, npus, steps) = (routes.symmetry, routes.topology.npus() as usize, steps(routes, tree.side));
    let tier = |&route: &u32| {
        let classes = &routes.all[route as usize].classes;
        (classes.iter().map(|&class| routes.wire(class, bytes)).fold(0.0, f64::max).to_bits(), classes.len().max(2))
    };
    let mut sorted: Vec<_> = (0..routes.all.len() as u32).collect();
    sorted.sort_by_key(tier);
    let tiers: Vec<_> = sorted.chunk_by(|a, b| tier(a) == tier(b)).collect();
    // By the NPU of block 0 that stands for them: the members, each with its turn.
    let mut members = vec![Vec::new(); symmetry.block() as usize];
    // Each route's cursor is at the oldest member from which it may still reach a new NPU, with that NPU.
    let (mut cursors, mut joined) = (vec![(0, None); steps.len()], vec![false; npus]);
    let mut newest = tree.root;
    loop {
        members[symmetry.split(newest).0.index()].push((tree.edges.len(), newest));
        joined[newest.index()] = true;
        if tree.edges.len() + 1 == npus {
            return Some(());
        }
        let mut offer = |&route: &u32| {
            let ((cursor, next), (home, other)) = (&mut cursors[route as usize], steps[route as usize]);
            loop {
                let (turn, near) = *members[home.index()].get(*cursor)?;
                let far: NodeId = *next.get_or_insert_with(|| symmetry.moved(other, symmetry.split(near).1));
                if !joined[far.index()] {
                    return Some((loads.along(route).to_bits(), turn, route, near, far));
                }
                (*cursor, *next) = (*cursor + 1, None);
            }
        };
        let (_, _, route, near, far) = tiers.iter().find_map(|tier| tier.iter().filter_map(&mut offer).min())?;
        tree.edges.push(Edge { near, far, route });
        loads.shift(route, bytes, 1.0);
        newest = far;
    }
}

/// Moves NPUs to parents whose route is less busy, and who joined earlier, which keeps the tree shallow.
fn balance(loads: &mut Loads<'_>, tree: &mut Tree) {
    let (routes, bytes) = (loads.routes, tree.bytes);
    let mut to_parents = vec![Vec::new(); routes.symmetry.block() as usize];
    let backwards = steps(routes, if tree.side == Side::Outward { Side::Inward } else { Side::Outward });
    (0..).zip(backwards).for_each(|(route, (home, parent))| to_parents[home.index()].push((route, parent)));
    let mut turns = vec![0; routes.topology.npus() as usize];
    tree.edges.iter().zip(1..).for_each(|(edge, turn)| turns[edge.far.index()] = turn);
    for edge in tree.edges.iter_mut().rev() {
        let ((home, shift), load) = (routes.symmetry.split(edge.far), loads.with(edge.route, Bytes(0)));
        loads.shift(edge.route, bytes, -1.0);
        let offers = to_parents[home.index()].iter().map(|&(route, parent)| (loads.with(route, bytes), route, parent));
        let lighter = offers.filter(|offer| offer.0 < load * (1.0 - 1e-9));
        let placed = lighter.map(|(load, route, parent)| (load.to_bits(), routes.symmetry.moved(parent, shift), route));
        if let Some((_, near, route)) = placed.filter(|offer| turns[offer.1.index()] < turns[edge.far.index()]).min() {
            (edge.near, edge.route) = (near, route);
        }
        loads.shift(edge.route, bytes, 1.0);
    }
}
