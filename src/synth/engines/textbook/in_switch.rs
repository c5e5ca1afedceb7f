//! The in-switch all-reduce. Ranks that share a reducing switch sum there, those sums meet in the next tier, and the
//! result comes back the same way.
//!
//! ```text
//!   GPUs ─► NVSwitch ─► one GPU ─► leaf ─► one of the leaves
//! ```
//!
//! A switch with no link to another is left through one of its ranks. Where no reducing switch is left, the sums go
//! straight to one of their holders. Each such choice rotates from chunk to chunk. Two holders swap their sums
//! instead, and then the segments grow and shrink, so that the NICs are busy nearly from start to end.

use super::choose::{MOVES, PIPELINED_MOVES, fits};
use super::routes::PROBE;
use super::{Algorithm, Draft, Mismatch, Refusal};
use crate::judge::sim::simulate_on;
use crate::judge::verify::verify_same_bits;
use crate::model::collective::{ELEMENT_BYTES, Layout};
use crate::model::schedule::{Body, Schedule};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::lists::Lists;
use crate::support::units::{Bytes, Picos};
use crate::synth::mirror::last_arrival;
use crate::synth::problem::Problem;
use crate::synth::routes::Router;
use crate::synth::scale::LEAST_LATENCY;
use crate::synth::scheduler::{self, Settings, Side, Trees};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The most moves. A limit on time.
const MOST_MOVES: f64 = 2.5 * MOVES;

/// The multiples of the balanced chunk count that a small job tries. By hand.
const FINENESS: [f64; 4] = [0.5, 0.75, 1.0, 1.4];

/// The factors by which segments grow, where two servers swap their sums. By hand.
const GROWTHS: [f64; 3] = [1.12, 1.25, 1.5];

/// The most passes after the first. Three gain up to 11% on clusters at middle sizes.
const EXTRA_PASSES: u32 = 3;

/// The fastest of a few chunk counts that takes less than `beat`.
pub fn fastest(problem: &Problem<'_>, mut beat: Picos, is_asked_for: bool) -> Result<Option<Draft>, Refusal> {
    let Problem { topology, job, .. } = *problem;
    Algorithm::InSwitch.covers(job.kind).map_err(Refusal::Mismatch)?;
    let (mut builder, mut best) = (TreeBuilder::new(topology), None);
    let extents = job.groups.iter().map(|ranks| builder.build(ranks, 0).1);
    let Extent { tiers, width } = extents.max().unwrap_or_default();
    if tiers == 0 {
        return Err(Refusal::Mismatch(Mismatch::NoReducingSwitch));
    }
    let counts = problem.fixed_pieces().map_or_else(|| piece_counts(problem, tiers, width), |pieces| vec![pieces]);
    let has_swaps = job.groups.iter().any(|ranks| builder.build(ranks, 0).0.partner.is_some());
    // With one tier, the overlay makes the same trees and spreads them better over the network.
    if !is_asked_for && problem.is_large() && tiers == 1 && width > 1 && !has_swaps {
        return Ok(None);
    }
    let mut styles = vec![Style { swaps: false, growth: 1.0, tail_weight: 1.0 }];
    if has_swaps {
        let growths = if problem.fixed_pieces().is_some() { &[1.0] } else { &GROWTHS[..] };
        styles.extend(growths.iter().cartesian_product([1.0, 4.0]).map(|(&growth, tail_weight)| Style {
            swaps: true,
            growth,
            tail_weight,
        }));
    }
    for (style, pieces) in styles.into_iter().cartesian_product(counts) {
        let shares =
            if problem.fixed_pieces().is_some() { job.share_count() as f64 / job.groups.len() as f64 } else { 1.0 };
        let moves = 2.0 * job.ranks() as f64 * shares * f64::from(pieces);
        fits(moves, moves * scheduler::ONE_PASS_BYTES)?;
        let cut = if problem.fixed_pieces().is_some() { Layout::cut } else { Layout::cut_whole };
        let layout = cut(job, &weights(pieces, width as u32, style.growth));
        let trees = builder.trees(&layout, style.swaps.then_some(width)).ok_or(Refusal::Mismatch(Mismatch::NoRoute))?;
        let span = problem.goal().bound.0.max(1) as f64;
        let mut settings = Settings { span, tail_weight: style.tail_weight, ..Settings::default() };
        if style.swaps {
            (settings.merged, settings.segment) = (Bytes::LIMIT, width as u32);
        } else if !has_swaps {
            settings.extra_passes = EXTRA_PASSES.min((PIPELINED_MOVES / moves) as u32);
        }
        let transfers = scheduler::time((topology, &layout), trees, &settings, problem.goal(), &|_| {}).transfers;
        let time = last_arrival(topology, &layout, &transfers);
        let draft =
            Schedule { topology: topology.clone(), layout: Arc::new(layout), body: Body::Listed(transfers), time };
        if style.swaps && (time >= beat || verify_same_bits(&draft).is_err()) {
            continue;
        }
        let schedule = simulate_on(draft, topology.clone()).map_err(Refusal::Sim)?;
        if schedule.time < beat {
            (beat, best) = (schedule.time, Some(Draft { schedule, algorithm: Algorithm::InSwitch, pieces }));
        }
    }
    Ok(best)
}

#[derive(Clone, Copy)]
struct Style {
    /// Whether the last two sums are swapped, rather than sent one way and the result back.
    swaps: bool,
    /// The factor by which the segments grow from each end to the middle.
    growth: f64,
    tail_weight: f64,
}

/// Of chunks in segments of `width`.
fn weights(chunks: u32, width: u32, growth: f64) -> Vec<u32> {
    let steps = |chunk: u32| chunk.min(chunks - 1 - chunk) / width;
    (0..chunks).map(|chunk| (0..steps(chunk)).fold(1000.0, |size: f64, _| (size * growth).min(1e5)) as u32).collect()
}

/// Around the count at which filling the pipeline costs as much as the messages' latencies.
fn piece_counts(problem: &Problem<'_>, tiers: usize, width: usize) -> Vec<u32> {
    let Problem { topology, job, .. } = *problem;
    let span = problem.goal().bound.0.max(1) as f64;
    let overheads = topology.outgoing(job.groups[0][0]).iter().map(|&id| topology.overhead(id).0 as f64);
    let balanced = ((2 * tiers - 1) as f64 * span / overheads.fold(span * LEAST_LATENCY, f64::max)).sqrt();
    let (moves, width) = (2.0 * job.ranks() as f64, width as f64);
    let most = (MOST_MOVES / moves / width).floor().max(1.0);
    let is_small = balanced * width * moves <= PIPELINED_MOVES;
    let finenesses = if is_small { &FINENESS[..] } else { &[1.0] };
    let counts = finenesses.iter().map(|fineness| (balanced * fineness).round().clamp(1.0, most) * width);
    let counts = counts.map(|count| count.min(job.size.0.div_ceil(ELEMENT_BYTES) as f64) as u32);
    let mut counts: Vec<_> = is_small.then_some(1).into_iter().chain(counts).collect();
    counts.dedup();
    counts
}

/// The tiers of reducing switches in a tree, and how many trees it takes to use all ports of the first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Extent {
    tiers: usize,
    width: usize,
}

/// Sums go up it, and the result comes down.
struct Tree {
    root: NodeId,
    /// The only other NPU with a sum for the root, if there is one.
    partner: Option<NodeId>,
    /// Each node with its parent.
    edges: Vec<(NodeId, NodeId)>,
}

struct TreeBuilder<'a> {
    topology: &'a Topology,
    router: Router<'a>,
    /// By node: the reducing switches that it has links to and from, by the speed of those links, the fastest first.
    neighbours: Vec<Vec<Vec<NodeId>>>,
}

impl<'a> TreeBuilder<'a> {
    fn new(topology: &'a Topology) -> Self {
        let neighbours = |node: NodeId| {
            let mut speeds = FxHashMap::<_, u64>::default();
            for link in topology.outgoing(node).iter().map(|&id| topology.link(id)) {
                if topology.reduces(link.to)
                    && topology.incoming(node).iter().any(|&id| topology.link(id).from == link.to)
                {
                    *speeds.entry(link.to).or_default() += link.bandwidth.bytes_per_second() as u64;
                }
            }
            let mut sorted: Vec<_> =
                speeds.into_iter().map(|(switch, speed)| (std::cmp::Reverse(speed), switch)).collect();
            sorted.sort_unstable();
            sorted.chunk_by(|a, b| a.0 == b.0).map(|equals| equals.iter().map(|it| it.1).collect()).collect()
        };
        let neighbours = (0..topology.nodes() as u32).map(NodeId).map(neighbours).collect();
        let mut router = Router::new(topology);
        router.keep_to(&[]);
        Self { topology, router, neighbours }
    }

    /// Every chunk's tree, unless a route is missing. With the width of a `segment`, partners swap.
    fn trees(&mut self, layout: &Layout, segment: Option<usize>) -> Option<Trees> {
        let (mut trees, mut flows, mut ids) = (Trees::new(self.topology), FxHashMap::default(), layout.ids());
        for chunks in layout.chunks.chunk_by(|a, b| a.group == b.group) {
            let (mut before, mut sent, mut swaps) = (0.0, 0.0, FxHashMap::default());
            for ((turn, chunk), id) in chunks.iter().enumerate().zip(&mut ids) {
                let (Tree { root, partner, edges }, _) = self.build(&layout.job.groups[chunk.group as usize], turn);
                let partner = partner.filter(|_| segment.is_some());
                let children = Lists::grouped(self.topology.nodes(), || edges.iter().map(|it| (it.1.index(), it.0)));
                if turn % segment.unwrap_or(1) == 0 {
                    before = sent;
                }
                sent += chunk.bytes.0 as f64 / layout.job.size.0 as f64;
                trees.begin(id, root, before);
                partner.into_iter().for_each(|partner| trees.add_root(partner));
                for side in [Side::Inward, Side::Outward] {
                    if let Some(partner) = partner.filter(|_| side == Side::Outward) {
                        let [there, back] = [(root, partner), (partner, root)].map(|(from, to)| {
                            let find = || self.route(from, to).map(|links| trees.new_flow(side, &links));
                            *swaps.entry((from, to)).or_insert_with(find)
                        });
                        trees.swap([there?, back?], [partner, root]);
                    }
                    let mut parents = Vec::from_iter(partner.into_iter().chain([root]));
                    while let Some(parent) = parents.pop() {
                        for &child in children.get(parent.index()).iter().filter(|&&child| Some(child) != partner) {
                            let (from, to) = if side == Side::Inward { (child, parent) } else { (parent, child) };
                            let find = || self.route(from, to).map(|links| trees.new_flow(side, &links));
                            let flow = (*flows.entry((side, from, to)).or_insert_with(find))?;
                            trees.join(flow, parent, child);
                            parents.push(child);
                        }
                    }
                }
            }
        }
        Some(trees)
    }

    /// The tree of a group's chunk number `turn`.
    fn build(&self, ranks: &[NodeId], mut turn: usize) -> (Tree, Extent) {
        let (mut sums, mut edges, mut extent) = (ranks.to_vec(), Vec::new(), Extent::default());
        // The switches of the tiers so far, whichever of several like ones this chunk takes.
        let mut passed = vec![false; self.topology.nodes()];
        while sums.len() > 1 {
            let next = |node: &NodeId| {
                self.neighbours[node.index()].iter().find(|like| like.iter().all(|it| !passed[it.index()]))
            };
            let choices: Vec<_> = sums.iter().map(next).collect();
            let spread = choices.iter().flatten().map(|like| like.len()).max().unwrap_or(1);
            let switches = choices.iter().map(|like| like.map(|like| like[turn % like.len()]));
            let mut members: Vec<_> = switches.zip(sums.iter().copied()).collect();
            members.sort_unstable();
            if !members.windows(2).any(|pair| pair[0].0.is_some() && pair[0].0 == pair[1].0) {
                break;
            }
            choices.into_iter().flatten().flatten().for_each(|switch| passed[switch.index()] = true);
            let (is_top, mut exits) = (members[0].0 == members[members.len() - 1].0, 1);
            (turn, sums) = (turn / spread, Vec::new());
            for members in members.chunk_by(|a, b| a.0 == b.0) {
                let nodes = members.iter().map(|member| member.1);
                let Some(switch) = members[0].0 else {
                    sums.extend(nodes);
                    continue;
                };
                let leads_on = |node: &NodeId, goes: &dyn Fn(NodeId) -> bool| {
                    self.topology.outgoing(*node).iter().map(|&id| self.topology.link(id).to).any(goes)
                };
                let has_uplink = leads_on(&switch, &|to| !self.topology.is_npu(to) && !passed[to.index()]);
                let ports: Vec<_> = nodes.clone().filter(|node| leads_on(node, &|to| !passed[to.index()])).collect();
                let holder = if is_top || has_uplink || ports.is_empty() { switch } else { ports[turn % ports.len()] };
                if holder != switch {
                    exits = exits.max(ports.len());
                    edges.extend((members.len() > 1).then_some((switch, holder)));
                }
                edges.extend(nodes.filter(|&node| node != holder).map(|node| (node, switch)));
                sums.push(holder);
            }
            turn /= exits;
            extent = Extent {
                tiers: extent.tiers + 1,
                width: if extent.tiers == 0 { spread * exits } else { extent.width },
            };
            sums.iter().for_each(|sum| passed[sum.index()] = true);
        }
        let root = sums[turn % sums.len()];
        let is_pair = sums.len() == 2 && sums.iter().all(|&sum| self.topology.is_npu(sum));
        let partner = is_pair.then(|| sums[(turn + 1) % 2]);
        edges.extend(sums.into_iter().filter(|&sum| sum != root).map(|sum| (sum, root)));
        (Tree { root, partner, edges }, extent)
    }

    /// Through switches alone.
    fn route(&mut self, from: NodeId, to: NodeId) -> Option<Vec<LinkId>> {
        let topology = self.topology;
        let (near, links) = if from < to { (to, topology.outgoing(from)) } else { (from, topology.incoming(to)) };
        let direct = links.iter().filter(|&&id| [topology.link(id).from, topology.link(id).to].contains(&near));
        let direct = direct.min_by_key(|&&id| topology.crossing(id, PROBE).flight());
        direct.map(|&id| vec![id]).or_else(|| self.router.route(from, to, PROBE))
    }
}
