//! Reduction in switches: NVLS in a node's NVSwitch, and SHARP in the network.

use super::channels::{chains, double_tree, to_nics};
use super::traffic::Traffic;
use super::{Group, Obstacle};
use crate::model::collective::Kind;
use crate::model::topology::NodeId;
use crate::support::units::Picos;
use crate::tools::predict::algorithm::Algorithm;
use crate::tools::predict::links::{End, Split};
use itertools::Itertools;

/// A channel's sums are dealt among at most so many of the switches at which its nodes meet.
const MOST_ROOTS: usize = 32;

const NO_NVLS: Obstacle = Obstacle::Unfit("the ranks of a node share no reducing switch");
const NO_SHARP: Obstacle = Obstacle::Unfit(
    "across nodes it needs SHARP, and the switches at which they meet are not among the --reducing-switches",
);

/// What each of so many senders sends to a reducing switch, and gets back. Its own share goes up and comes back too.
fn up_and_down(kind: Kind, senders: usize) -> (f64, f64) {
    let part = |is_whole: bool| if is_whole { 1.0 } else { 1.0 / senders as f64 };
    (part(kind.reduces()), part(kind.spreads()))
}

fn nvls(traffic: &mut Traffic<'_>, group: &Group, kind: Kind) -> Result<(), Obstacle> {
    let each = group.members.iter().map(|member| {
        // An all-reduce is a reduce-scatter and an all-gather at once.
        let (ranks, (up, down)) = (member.ranks.len(), up_and_down(kind, member.ranks.len()));
        let own = if kind.reduces_and_spreads() { 1.0 / ranks as f64 } else { 0.0 };
        if ranks == 1 { Some(Default::default()) } else { member.through_switch(up + own, down + own) }
    });
    let (loads, latencies): (Vec<_>, Vec<Picos>) = each.collect::<Option<_>>().ok_or(NO_NVLS)?;
    if !traffic.fabric.has_nvls {
        return Err(Obstacle::Unfit("only NVIDIA's GPUs from Hopper on have NVLS"));
    }
    traffic.add_to_each(group, &loads);
    let ranks = group.ranks_per_node() as f64;
    traffic.chain(0, ranks, ranks * latencies.into_iter().max().unwrap_or_default().micros());
    traffic.view.has_nvls = true;
    Ok(())
}

pub fn nvls_tree(traffic: &mut Traffic<'_>, group: &Group) -> Result<(), Obstacle> {
    nvls(traffic, group, Kind::AllReduce)?;
    double_tree(traffic, group)
}

/// NVLS within the nodes and SHARP between them. CollNet takes a chain where there is no NVLS.
pub fn reduce(traffic: &mut Traffic<'_>, group: &Group, kind: Kind) -> Result<(), Obstacle> {
    if group.stops.len() > 1 {
        if !traffic.fabric.has_sharp {
            return Err(Obstacle::Unfit("across nodes it needs SHARP, which only InfiniBand has"));
        }
        sharp(traffic, group, kind)?;
    }
    let within = if group.ranks_per_node() > 2 { nvls(traffic, group, kind) } else { Err(NO_NVLS) };
    if within.is_err() && traffic.view.algorithm == Algorithm::CollNet && kind.reduces_and_spreads() {
        chains(traffic, group);
        return Ok(());
    }
    within
}

/// Each NIC sends its channel's bytes once, and each reducing switch passes one sum up and one copy down each link.
fn sharp(traffic: &mut Traffic<'_>, group: &Group, kind: Kind) -> Result<(), Obstacle> {
    let fabric = traffic.fabric;
    if !fabric.switches.iter().any(|&switch| fabric.topology.reduces(switch)) {
        return Err(NO_SHARP);
    }
    let (network, channels) = (&fabric.network, group.channels()?);
    let reduces = fabric.switches.iter().map(|&switch| fabric.topology.reduces(switch)).collect_vec();
    let ((up, down), share) = (up_and_down(kind, group.stops.len()), 1.0 / channels[0].len() as f64);
    traffic.add_to_each(group, &to_nics(group, up, down)?);
    let nics_of = |channel: usize| group.stops.iter().map(move |stop| channels[stop.member][channel]).enumerate();
    for nics in (0..channels[0].len()).map(nics_of) {
        let nics = nics.map(|nic| traffic.add_at_nic(group, nic, up * share, down * share)).collect_vec();
        let leaves = nics.iter().map(|nic| nic.leaf).sorted().dedup_with_count();
        let leaves: Vec<End> = leaves.map(|(count, leaf)| (leaf, count as f64)).collect();
        let (roots, mut longest) = (roots(traffic, &leaves, &reduces), Picos::ZERO);
        roots.first().ok_or(NO_SHARP)?;
        for &root in &roots {
            let (share, mut is_duplex) = (share / roots.len() as f64, true);
            let spread = network.spread(&leaves, &[(root, 1.0)], Split::Reducing(&reduces), |edge, bytes| {
                traffic.add(network.edges[edge].link, bytes * share);
                is_duplex &= network.opposite(edge).map(|back| traffic.add(back.link, bytes * share)).is_some();
            });
            if !is_duplex || !spread.stranded.is_empty() {
                return Err(Obstacle::Unfit("a link on the way to its reducing switches works in only one direction"));
            }
            longest = longest.max(spread.latency);
        }
        let to_leaf = nics.iter().map(|nic| fabric.topology.link(nic.out).latency).max().unwrap_or_default();
        traffic.chain(1, 1.0, 2.0 * (to_leaf + longest).micros());
    }
    Ok(())
}

/// The reducing ones among the switches that are nearest to all `leaves`.
fn roots(traffic: &Traffic<'_>, leaves: &[End], reduces: &[bool]) -> Vec<NodeId> {
    let network = &traffic.fabric.network;
    let some = network.samples(leaves);
    let reach =
        |&switch: &NodeId| some.iter().map(|&leaf| network.distance(switch, leaf).map_or(u32::MAX, |it| it.0)).max();
    let mut nearest = (0..reduces.len() as u32).map(NodeId).min_set_by_key(reach);
    nearest.retain(|switch| reduces[switch.index()]);
    nearest.iter().copied().step_by(nearest.len().div_ceil(MOST_ROOTS).max(1)).collect()
}
