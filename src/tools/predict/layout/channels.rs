//! Rings, trees and PAT. They join the nodes in rank order, each channel on its own NIC and all with equal bytes.

use super::traffic::Traffic;
use super::{Group, Obstacle};
use crate::model::collective::Kind;
use crate::tools::predict::links::{Loads, Member};
use std::sync::Arc;

fn add_loads(sum: &mut Loads, loads: &Loads, times: f64) {
    loads.iter().for_each(|(&link, bytes)| *sum.entry(link).or_default() += bytes * times);
}

/// Of the slowest node's hops.
fn hop_micros(group: &Group) -> f64 {
    group.members.iter().map(|member| member.rings().hop_micros).fold(0.0, f64::max)
}

/// Sends `bytes` from one stop to another, over the channels that `takes` accepts. Returns the longest latency.
fn hop(
    traffic: &mut Traffic<'_>,
    group: &Group,
    (from, to): (usize, usize),
    bytes: f64,
    takes: impl Fn(usize) -> bool,
) -> Result<f64, Obstacle> {
    let channels = group.channels()?;
    let [senders, receivers] = [from, to].map(|stop| &channels[group.stops[stop].member]);
    traffic.next_hop();
    (0..senders.len()).filter(|&channel| takes(channel)).try_fold(0.0, |longest: f64, channel| {
        let (from, to) = ((from, senders[channel]), (to, receivers[channel]));
        Ok(longest.max(traffic.connect(group, from, to, bytes / senders.len() as f64)?))
    })
}

/// By member: the loads between its ranks and its NICs, when the node sends and receives so many bytes.
pub fn to_nics(group: &Group, sent: f64, received: f64) -> Result<Vec<Loads>, Obstacle> {
    let each = |(number, (member, nics)): (usize, (&Arc<Member>, &Vec<usize>))| {
        let mut loads = Loads::default();
        for &nic in nics {
            let legs = member.legs(nic).ok_or_else(|| group.cut_off(number))?;
            add_loads(&mut loads, &legs.outward, sent / nics.len() as f64);
            add_loads(&mut loads, &legs.inward, received / nics.len() as f64);
        }
        Ok(loads)
    };
    group.members.iter().zip(group.channels()?).enumerate().map(each).collect()
}

/// A ring enters a node at the rank next to its NIC, visits all ranks, and leaves by the same NIC.
pub fn ring(traffic: &mut Traffic<'_>, group: &Group, kind: Kind, root: usize) -> Result<(), Obstacle> {
    let (ranks, nodes, channels) = (group.ranks.len(), group.stops.len(), group.channels()?);
    let (bytes, root) = (kind.bus_factor(ranks), group.ranks[root]);
    let root_id = group.member(root.stop).ranks[root.place];
    let mut inside = to_nics(group, 0.0, bytes)?;
    for ((loads, member), nics) in inside.iter_mut().zip(&group.members).zip(channels) {
        add_loads(loads, &member.rings().forward, bytes);
        let legs = nics.iter().filter_map(|&nic| member.legs(nic));
        legs.for_each(|legs| add_loads(loads, &legs.exit, bytes / nics.len() as f64));
        // A broadcast never comes back to its root, and a reduce never leaves it.
        if nodes == 1 && kind.has_root() {
            let end = |link: usize| {
                if kind.spreads() { member.design.links[link].to } else { member.design.links[link].from }
            };
            loads.retain(|link, _| end(link.index()) != root_id);
        }
    }
    traffic.add_to_each(group, &inside);

    let (mut sum, mut least) = (0.0, f64::INFINITY);
    for from in (0..nodes).filter(|_| nodes > 1) {
        let to = (from + 1) % nodes;
        let passes_root = kind.has_root() && root.stop == if kind.spreads() { to } else { from };
        let nics = &channels[group.stops[root.stop].member];
        let is_roots =
            |channel: usize| group.member(root.stop).legs(nics[channel]).is_some_and(|it| it.rank == root_id);
        let micros = hop(traffic, group, (from, to), bytes, |channel| !(passes_root && is_roots(channel)))?;
        (sum, least) = (sum + micros, least.min(micros));
    }
    let (phases, near) = (f64::from(kind.phases()), (ranks - nodes) as f64);
    traffic.chain(0, phases * near, phases * near * hop_micros(group));
    traffic.chain(1, phases * (nodes - 1) as f64, phases * (sum - least.min(sum)));
    traffic.view.own_share = if kind.has_root() { 0.0 } else { 1.0 / (ranks as f64 * bytes) };
    Ok(())
}

/// A chain through each node, and the double tree between them.
pub fn tree(traffic: &mut Traffic<'_>, group: &Group) -> Result<(), Obstacle> {
    traffic.view.own_share = 0.5 / group.ranks.len() as f64;
    chains(traffic, group);
    double_tree(traffic, group)
}

/// Each byte passes the ranks of a node on its way up, and again on its way down.
pub fn chains(traffic: &mut Traffic<'_>, group: &Group) {
    for stop in &group.stops {
        let rings = group.members[stop.member].rings();
        [&rings.forward, &rings.backward].into_iter().for_each(|loads| traffic.add_inside(stop.node, loads, 1.0));
    }
    let hops = 2.0 * (group.ranks_per_node() - 1) as f64;
    traffic.chain(0, hops, hops * hop_micros(group));
}

/// Two binary trees with half of the bytes each. The leaves of one are the inner nodes of the other, which is its
/// mirror image or, for an odd count, shifted by one.
///
/// ```text
///   0 ─────── 4            1 ─────── 5
///         ┌───┴─┐        ┌─┴───┐
///         2     5        0     3
///       1   3                2   4
/// ```
pub fn double_tree(traffic: &mut Traffic<'_>, group: &Group) -> Result<(), Obstacle> {
    let nodes = group.stops.len();
    let parent = |at: usize| {
        let bit = 1 << at.trailing_zeros();
        if at & (bit << 1) == 0 && at + bit < nodes { at + bit } else { at - bit }
    };
    let second = |at: usize| if nodes.is_multiple_of(2) { nodes - 1 - at } else { (at + 1) % nodes };
    let legs = to_nics(group, 0.5, 0.5)?;
    for stop in [&|at| at, &second as &dyn Fn(usize) -> usize] {
        // By position: the latency to its parent and back.
        let mut micros = vec![0.0; nodes];
        for (at, micros) in micros.iter_mut().enumerate().skip(1) {
            let (child, parent) = (stop(at), stop(parent(at)));
            for ends in [(child, parent), (parent, child)] {
                *micros += hop(traffic, group, ends, 0.5, |_| true)?;
                traffic.add_inside(group.stops[ends.0].node, &legs[group.stops[ends.0].member], 1.0);
            }
        }
        for leaf in 1..nodes {
            let path = std::iter::successors(Some(leaf), |&at| Some(parent(at)).filter(|&above| above > 0));
            traffic.chain(1, 2.0 * path.clone().count() as f64, path.map(|at| micros[at]).sum());
        }
    }
    Ok(())
}

/// Parallel aggregated trees: each node exchanges with those 1, 2, 4, ... away, and the nearer get more shares.
pub fn pat(traffic: &mut Traffic<'_>, group: &Group, kind: Kind) -> Result<(), Obstacle> {
    let (nodes, bytes) = (group.stops.len(), kind.bus_factor(group.stops.len()));
    traffic.add_to_each(group, &to_nics(group, bytes, bytes)?);
    let (mut steps, mut micros) = (0.0, 0.0);
    for distance in (0..).map(|step| 1 << step).take_while(|&distance| distance < nodes) {
        let bytes = (distance..nodes).step_by(2 * distance).len() as f64 / nodes as f64;
        let mut longest = 0.0_f64;
        for near in 0..nodes {
            let far = (near + distance) % nodes;
            longest = longest.max(hop(
                traffic,
                group,
                if kind.spreads() { (near, far) } else { (far, near) },
                bytes,
                |_| true,
            )?);
        }
        (steps, micros) = (steps + 1.0, micros + longest);
    }
    traffic.chain(1, steps, micros);
    Ok(())
}
