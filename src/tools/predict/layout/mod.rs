//! Lays the channels of an algorithm on the links. All figures are for a size of one byte.
//!
//! ```text
//!   group       a communicator: its nodes in rank order, and each channel's NIC in each
//!   channels    rings, trees and PAT
//!   in_switch   NVLS and SHARP
//!   sends       send and receive, one by one
//!   all_to_all  the same for all pairs at once, and for routed tokens
//!   grid        all of them along the axes of a mesh or torus
//!   traffic     the bytes that they add up to, link by link
//! ```

mod all_to_all;
mod channels;
pub mod grid;
mod group;
mod in_switch;
mod sends;
mod traffic;

pub use group::Group;
pub use traffic::{Block, Flow, Layout, View};

use super::algorithm::Algorithm;
use super::links::Fabric;
use super::task::{Exchange, Task};
use crate::model::topology::NodeId;
use traffic::Traffic;

/// The most links that the searches for the paths of sends may visit within one node.
const MOST_WORK: usize = 1_000_000_000;

/// Why an algorithm cannot run.
#[derive(Clone, Copy, Debug)]
pub enum Obstacle {
    Unfit(&'static str),
    /// Two ranks that it finds no path between.
    Apart(NodeId, NodeId),
    TooLarge,
}

/// `groups` run at once, and have like nodes.
pub fn lay(fabric: &Fabric<'_>, task: &Task, groups: &[Group], algorithm: Algorithm) -> Result<Layout, Obstacle> {
    let (nodes, per_node) = (groups[0].stops.len(), groups[0].ranks_per_node());
    algorithm.obstacle(task.exchange.kind(), nodes, per_node).map_or(Ok(()), |it| Err(Obstacle::Unfit(it)))?;
    let mut traffic = Traffic::new(fabric, algorithm, groups);
    for group in groups {
        match (algorithm, &task.exchange) {
            (Algorithm::Ring, &Exchange::Collective(kind)) => channels::ring(&mut traffic, group, kind, task.root),
            (Algorithm::Tree, _) => channels::tree(&mut traffic, group),
            (Algorithm::Pat, &Exchange::Collective(kind)) => channels::pat(&mut traffic, group, kind),
            (Algorithm::NvlsTree, _) => in_switch::nvls_tree(&mut traffic, group),
            (Algorithm::Nvls | Algorithm::CollNet, &Exchange::Collective(kind)) => {
                in_switch::reduce(&mut traffic, group, kind)
            }
            _ if group.members.iter().any(|it| it.inside.searches(&it.ranks) * it.inside.links() > MOST_WORK) => {
                Err(Obstacle::TooLarge)
            }
            (_, Exchange::Routed(router)) => all_to_all::lay_routed(&mut traffic, group, router),
            (_, exchange) if exchange.kind().is_pairwise() => all_to_all::lay(&mut traffic, group),
            _ => sends::lay(&mut traffic, group, task),
        }?;
    }
    Ok(traffic.finish())
}
