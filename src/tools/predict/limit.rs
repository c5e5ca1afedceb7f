//! What limits a prediction, in an operator's words.

use super::algorithm::Algorithm;
use super::layout::{Group, View};
use super::lines::Pace;
use super::links::{Fabric, Tier};
use super::workload::{Peak, Timed, Workload};
use crate::model::topology::{Host, LinkId};
use crate::support::names::count;
use itertools::Itertools;

pub fn words(workload: &Workload<'_>, timed: &Timed) -> String {
    let (fabric, view) = (workload.fabric, &workload.chosen(&timed.choice)[timed.class].view);
    let Some(pace) = timed.pace else { return "latency".into() };
    let peak = [Pace::Inside, Pace::Nic, Pace::Trunk].iter().position(|&it| it == pace).and_then(|at| timed.peaks[at]);
    let is_slowed = peak.is_some_and(|peak| fabric.speed(peak.link) < fabric.nominal(peak.link));
    let lacks_channels = view.channels < view.full_channels;
    match (pace, peak, view.borrowed, view.pair) {
        (Pace::Trunk, Some(peak), ..) => trunk(workload, timed, peak),
        (Pace::Borrowed, _, Some((link, _)), _) => format!("{}, borrowed through the CPU", name(fabric, link)),
        (Pace::Pair, _, _, Some((link, _))) => format!("what one pair of ranks gets of {}", name(fabric, link)),
        _ if lacks_channels && !is_slowed => few_channels(fabric, &workload.groups[timed.class], view),
        (_, Some(peak), ..) => {
            format!("{}{}{}", name(fabric, peak.link), speed(fabric, peak.link), company(fabric, peak))
        }
        _ => format!("what a tree's {} can carry", count(view.channels, "channel")),
    }
}

fn gb_per_s(speed: f64) -> String {
    let rounded: f64 = format!("{:.2e}", speed / 1e9).parse().unwrap_or(speed);
    rounded.to_string()
}

fn speed(fabric: &Fabric<'_>, link: LinkId) -> String {
    match (fabric.speed(link), fabric.nominal(link)) {
        (speed, nominal) if speed < nominal => format!(", slowed to {} of {} GB/s", gb_per_s(speed), gb_per_s(nominal)),
        (speed, _) => format!(" at {} GB/s", gb_per_s(speed)),
    }
}

/// The node and the NIC that a link belongs to.
fn nic_of(fabric: &Fabric<'_>, link: LinkId) -> Option<(usize, usize)> {
    let mut nodes = fabric.nodes.iter().enumerate().filter(|_| fabric.tiers[link.index()] == Tier::Nic);
    nodes.find_map(|(at, node)| {
        Some((at, node.nics.iter().position(|nic| nic.is_some_and(|it| it.out == link || it.back == link))?))
    })
}

/// A host counts its NICs from 0, in the order of their NPUs.
fn nic_name(fabric: &Fabric<'_>, node: usize, nic: usize) -> String {
    let npus = fabric.design(node).nics.iter().map(|port| fabric.nodes[node].parts[port.npus[0].index()]).collect_vec();
    let host = fabric.host(npus[nic]).expect("a fabric with NICs has hosts");
    host.nic_name(npus[..nic].iter().filter(|npu| host.npus.contains(npu)).count())
}

fn name(fabric: &Fabric<'_>, link: LinkId) -> String {
    if let Some((node, nic)) = nic_of(fabric, link) {
        return nic_name(fabric, node, nic);
    }
    let (topology, ends) = (fabric.topology, [fabric.topology.link(link).from, fabric.topology.link(link).to]);
    let is_its = |host: &&Host| ends.iter().all(|end| host.npus.contains(end) || host.switches.contains(end));
    match fabric.hosts().iter().find_position(is_its).filter(|_| fabric.hosts().len() > 1) {
        Some((number, host)) => {
            // A host's switches start with its name, or with its position.
            let prefixes = [format!("{}.", host.name), format!("node{number}.")];
            let [from, to] = ends.map(|end| match (host.npus.binary_search(&end), topology.label(end)) {
                (Ok(npu), _) => npu.to_string(),
                (_, label) => prefixes.iter().find_map(|it| label.strip_prefix(it)).unwrap_or(&label).to_owned(),
            });
            format!("link {from}->{to} of {}", host.name)
        }
        None => format!("link {}", topology.link_label(link)),
    }
}

/// Whether it is one of many, or stands in for a NIC that is down.
fn company(fabric: &Fabric<'_>, peak: Peak) -> String {
    let down = |(node, _): (usize, usize)| Some((node, fabric.nodes[node].nics.iter().position(Option::is_none)?));
    // A cable has two directions.
    let all_down = fabric.nodes.iter().flat_map(|node| &node.nics).filter(|nic| nic.is_none());
    match nic_of(fabric, peak.link).and_then(down).filter(|_| peak.ties <= 2 * all_down.count()) {
        Some((node, nic)) => format!(", while {} is down", nic_name(fabric, node, nic)),
        None if peak.ties > 2 => ", and others alike".into(),
        None => String::new(),
    }
}

fn few_channels(fabric: &Fabric<'_>, group: &Group, view: &View) -> String {
    let down = (0..group.stops.len()).find_map(|at| {
        let (node, member) = (group.stops[at].node, group.member(at));
        let is_near = |npus: &[_]| npus.iter().any(|npu| member.ranks.contains(npu));
        let nic = member.design.nics.iter().position(|port| port.plane.is_none() && is_near(&port.npus))?;
        Some((member.nics.len(), format!("{} is down", nic_name(fabric, node, nic))))
    });
    let fewest = (0..group.stops.len()).min_by_key(|&at| group.member(at).nics.len()).unwrap_or(0);
    let (nics, host) = (group.member(fewest).nics.len(), fabric.host(group.stops[fewest].first));
    let cause = match (down, host) {
        (Some((left, down)), _) if left == nics => down,
        (_, Some(host)) if nics == view.channels => format!("the ranks of {} have {}", host.name, count(nics, "NIC")),
        _ => "no more rails join all hosts".into(),
    };
    format!("{} of {} channels, since {cause}", view.channels, view.full_channels)
}

fn trunk(workload: &Workload<'_>, timed: &Timed, peak: Peak) -> String {
    let (fabric, network) = (workload.fabric, &workload.fabric.network);
    let edge = network.edges.iter().find(|edge| edge.link == peak.link).expect("a trunk is an edge");
    let uplink = format!("uplink {}{}", fabric.topology.link_label(peak.link), speed(fabric, peak.link));
    if let Some(connections) = peak.hashed {
        return format!("{uplink}, with {} hashed onto one cable", count(connections, "connection"));
    }
    let hops = workload.chosen(&timed.choice).into_iter().map(|layout| {
        layout
            .flows
            .iter()
            .filter(|flow| network.is_on_path(edge, flow.from, flow.to))
            .map(|flow| flow.hop)
            .dedup()
            .count()
    });
    let hop = match timed.line.algorithm {
        Algorithm::SendRecv => "send".to_owned(),
        other => format!("{} hop", other.name()),
    };
    match hops.sum() {
        0_usize => format!("{uplink}{}", company(fabric, peak)),
        hops => format!("{uplink}, crossed by {}", count(hops, &hop)),
    }
}
