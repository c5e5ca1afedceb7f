//! Translations that move whole blocks along, the last to the first. The NPUs within a block need not be alike.

use super::group::{Axis, Group};
use super::{Symmetry, cost};
use crate::model::topology::{LinkId, NodeId, Topology};

pub fn find(topology: &Topology, block: u32) -> Option<Symmetry> {
    let images = node_images(topology, block)?;
    let sorted = |rename: &dyn Fn(NodeId) -> NodeId| {
        let key = |id| (rename(topology.link(id).from), rename(topology.link(id).to), cost(topology, id));
        let mut links: Vec<_> = (0..topology.links().len() as u32).map(LinkId).map(|id| (key(id), id)).collect();
        links.sort_unstable();
        links
    };
    let mut next = vec![None; topology.links().len()];
    for ((moved, link), (key, twin)) in sorted(&|node| images[node.index()]).into_iter().zip(sorted(&|node| node)) {
        next[link.index()] = Some((moved == key).then_some(twin)?);
    }
    let order = topology.npus() / block;
    let cycle = |first| {
        let mut at = LinkId(first);
        Vec::from_iter(std::iter::from_fn(|| next[at.index()].take().map(|twin| std::mem::replace(&mut at, twin))))
    };
    let twins = (0..topology.links().len() as u32).map(cycle).filter(|cycle| cycle.len() == order as usize).collect();
    Some(Symmetry::new(topology, Group(vec![Axis { size: order, twist: Vec::new() }]), block, twins))
}

/// Where one step would take each node. A switch goes where the links up to it lead: a node's k-th link to the next
/// tier becomes the k-th of the node's image. It is only a guess until the links have been compared.
fn node_images(topology: &Topology, block: u32) -> Option<Vec<NodeId>> {
    let mut images: Vec<_> = (0..topology.nodes() as u32).map(NodeId).collect();
    let mut tier: Vec<_> = images[..topology.npus() as usize].to_vec();
    let mut known = vec![false; topology.nodes()];
    images[..tier.len()].rotate_left(block as usize);
    while !tier.is_empty() {
        tier.iter().for_each(|node| known[node.index()] = true);
        let above = |node| {
            let both = topology.outgoing(node).iter().chain(topology.incoming(node)).map(|&id| topology.link(id));
            both.map(move |link| if link.from == node { link.to } else { link.from }).filter(|far| !known[far.index()])
        };
        let mut pairs = Vec::new();
        for &node in &tier {
            if above(node).count() != above(images[node.index()]).count() {
                return None;
            }
            pairs.extend(above(node).zip(above(images[node.index()])));
        }
        pairs.sort_by_key(|pair| pair.0);
        pairs.dedup_by_key(|pair| pair.0);
        pairs.iter().for_each(|&(switch, image)| images[switch.index()] = image);
        tier = pairs.into_iter().map(|pair| pair.0).collect();
    }
    // Two switches with one image would let a route's translate come apart.
    let mut taken = vec![false; images.len()];
    images.iter().all(|image| !std::mem::replace(&mut taken[image.index()], true)).then_some(images)
}
