//! Sorts cables into classes that the fabric and the job do not tell apart.
//!
//! Colour refinement cannot tell the axes of a torus apart, so a cable is also known by how many nodes of each colour lie
//! at each distance from its ends once it is cut. Cables that a symmetry exchanges always share a class.

use super::cable::Cable;
use crate::model::collective::Job;
use crate::model::topology::{NodeId, Topology};
use crate::tools::colouring::{Colour, Graph, colour, cost};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// Past this many cables times links, which take some seconds, the distances are left out.
const MOST_STEPS: usize = 2_000_000_000;

/// The classes, each in the order of `cables`, in the order of their first cables.
pub fn classes(topology: &Topology, job: &Job, cables: &[Cable]) -> Vec<Vec<Cable>> {
    let colours = graph(topology, job).refined();
    let has_distances = cables.len().saturating_mul(topology.links().len()) <= MOST_STEPS;
    let signature = |&cable: &Cable| {
        let end = |node: NodeId| (colours[node.index()], has_distances.then(|| view(topology, &colours, cable, node)));
        let link = topology.link(cable.link);
        let (from, to) = (end(link.from), end(link.to));
        let mut ways = [(Some(cable.link), from), (cable.reverse, to)]
            .map(|(link, sender)| (link.map(|link| cost(topology, link)), sender));
        ways.sort_unstable();
        ways
    };
    let (mut classes, mut known) = (Vec::<Vec<Cable>>::new(), FxHashMap::default());
    for (&cable, signature) in cables.iter().zip(cables.par_iter().map(signature).collect::<Vec<_>>()) {
        let class = *known.entry(signature).or_insert(classes.len());
        classes.resize(classes.len().max(class + 1), Vec::new());
        classes[class].push(cable);
    }
    classes
}

/// The colours at each distance from `start`, without `cut`.
fn view(topology: &Topology, colours: &[Colour], cut: Cable, start: NodeId) -> Colour {
    let (mut seen, mut layer, mut view) = (vec![false; topology.nodes()], vec![start], 0);
    seen[start.index()] = true;
    while !layer.is_empty() {
        view = colour((view, layer.iter().fold(0, |sum: Colour, node| sum.wrapping_add(colours[node.index()]))));
        let links = layer.iter().flat_map(|&node| topology.outgoing(node));
        let ends = links.filter(|&&id| id != cut.link && Some(id) != cut.reverse).map(|&id| topology.link(id).to);
        layer = ends.filter(|end| !std::mem::replace(&mut seen[end.index()], true)).collect();
    }
    view
}

/// With a vertex for each group and each custom chunk, so that like groups can stand in for each other.
fn graph(topology: &Topology, job: &Job) -> Graph {
    let mut graph = Graph::new(topology);
    for ranks in &job.groups {
        let root = if job.kind.has_root() { &ranks[job.root as usize..][..1] } else { &[] };
        graph.add(colour("group"), [ranks, root]);
    }
    for chunk in &job.custom {
        let ranks = &job.groups[chunk.group as usize];
        graph.add(colour(chunk.bytes.0), [chunk.sources.npus(ranks), chunk.destinations.npus(ranks)]);
    }
    graph
}
