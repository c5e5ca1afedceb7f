//! A fabric drawn NPU by NPU.

use super::marks::{Mark, State};
use super::markup::{self, label, name};
use super::picture::{Loads, Picture, Stroke, Wire, intact, open};
use super::positions::{Position, arrange};
use crate::model::topology::{HostNames, LinkId, NodeId, Topology};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// With the longest names these take 0.6 MB and 2 MB.
const MAX_SPOTS: usize = 2048;
const MAX_WIRES: usize = 4500;
/// Smaller nodes have no room for a name, nor their wires for an arrowhead.
const READABLE_RADIUS: f64 = 7.0;

/// One node, or several that lie too close to tell apart.
struct Spot {
    at: Position,
    first: NodeId,
    nodes: usize,
}

pub struct Drawing<'a> {
    topology: &'a Topology,
    hosts: &'a HostNames<'a>,
    loads: Option<&'a Loads>,
    spots: Vec<Spot>,
    spot_of: Vec<usize>,
    /// By the spots that each leaves and enters.
    wires: BTreeMap<Stroke, Wire>,
    height: f64,
    radius: f64,
}

impl<'a> Drawing<'a> {
    pub fn new(topology: &'a Topology, hosts: &'a HostNames<'a>, loads: Option<&'a Loads>) -> Self {
        let (positions, height) = arrange(intact(topology));
        let mut cell = 0.01;
        let (spots, spot_of) = loop {
            match merge(intact(topology), &positions, cell) {
                Some(merged) => break merged,
                None => cell = f64::max(cell * 1.5, 4.0),
            }
        };
        let gaps = spots.iter().enumerate().flat_map(|(index, a)| spots[..index].iter().map(|b| distance(a.at, b.at)));
        let radius = (gaps.fold(f64::INFINITY, f64::min) * 0.36).clamp(2.0, 16.0);
        let mut drawing = Self { topology, hosts, loads, spots, spot_of, wires: BTreeMap::new(), height, radius };
        for &link in topology.working_links() {
            let Some(stroke) = drawing.stroke(link) else { continue };
            drawing.wires.entry(stroke).or_default().add(link, loads);
        }
        drawing
    }

    fn between(&self, from: NodeId, to: NodeId) -> Option<Stroke> {
        Some((self.spot_of[from.index()], self.spot_of[to.index()])).filter(|(from, to)| from != to)
    }

    fn width(&self) -> f64 {
        // Many wires need to be thin to be told apart.
        (self.radius * 0.2).min(400.0 / self.wires.len().max(1) as f64).max(0.8)
    }

    fn write_marked_wires(&self, marks: &[Mark], out: &mut dyn Write) -> io::Result<()> {
        let links =
            marks.iter().flat_map(|mark| mark.links.iter().map(move |&id| (intact(self.topology).link(id), mark)));
        let wires = links.filter_map(|(link, mark)| Some((self.between(link.from, link.to)?, mark)));
        wires
            .unique_by(|it| it.0)
            .take(Mark::MAX_LINES)
            .try_for_each(|(it, mark)| mark.write_line(&self.curve(it), out))
    }

    fn write_spot(&self, spot: &Spot, state: Option<State>, out: &mut dyn Write) -> io::Result<()> {
        let (&Spot { at: [x, y], first, nodes }, radius) = (spot, self.radius);
        let (full, is_npu) = (label(self.hosts, first), self.topology.is_npu(first));
        let (corner, class, note) = match nodes {
            2.. => (radius, "npu", format!(" and {} more", nodes - 1)),
            _ if is_npu => (radius, "npu", String::new()),
            _ if self.topology.reduces(first) => (0.0, "reducing", " (reduces)".to_owned()),
            _ => (0.0, "switch", String::new()),
        };
        let (class, note) = state.map_or((class, note.clone()), |it| (it.name(), format!("{note} ({})", it.name())));
        let (named, size) = (radius >= READABLE_RADIUS && nodes == 1, radius.clamp(9.0, 12.0));
        let letters = if named && !is_npu { full.chars().count().min(20) } else { 0 };
        let (width, height) = ((letters as f64 * size * 0.7).max(2.0 * radius), 2.0 * radius);
        let (left, top) = (x - width / 2.0, y - radius);
        writeln!(
            out,
            "<rect x='{left:.1}' y='{top:.1}' width='{width:.1}' height='{height:.1}' rx='{corner:.1}' \
             class='{class}'><title>{full}{note}</title></rect>"
        )?;
        if named {
            let short = self.hosts.place(first).map_or(full, |(_, place)| place.to_string());
            writeln!(out, "<text x='{x:.0}' y='{y:.0}' style='font-size:{size:.0}px'>{short}</text>")?;
        }
        Ok(())
    }

    /// Each host's name below its NPUs.
    fn write_captions(&self, out: &mut dyn Write) -> io::Result<()> {
        for host in self.hosts.all().iter().filter(|_| self.hosts.are_used() && self.radius >= READABLE_RADIUS) {
            let places = || host.npus.iter().map(|npu| self.spots[self.spot_of[npu.index()]].at);
            let x = places().map(|at| at[0]).sum::<f64>() / host.npus.len() as f64;
            let y = places().map(|at| at[1]).fold(0.0, f64::max) + self.radius + 12.0;
            writeln!(out, "<text class='caption' x='{x:.0}' y='{y:.0}'>{}</text>", name(&markup::host(&host.name)))?;
        }
        Ok(())
    }
}

impl Picture for Drawing<'_> {
    fn height(&self) -> f64 {
        self.height
    }

    fn subject(&self) -> &'static str {
        "A link"
    }

    fn stroke(&self, link: LinkId) -> Option<Stroke> {
        self.between(self.topology.link(link).from, self.topology.link(link).to)
    }

    /// A wire keeps to its right, clear of the opposite wire, and bends around spots in its way.
    fn curve(&self, (from, to): Stroke) -> String {
        let (a, b) = (self.spots[from].at, self.spots[to].at);
        let length = distance(a, b);
        let [dx, dy] = [(b[0] - a[0]) / length, (b[1] - a[1]) / length];
        let blocked = self.spots.iter().any(|Spot { at: [x, y], .. }| {
            let (along, aside) = ((x - a[0]) * dx + (y - a[1]) * dy, (y - a[1]) * dx - (x - a[0]) * dy);
            along > self.radius && along < length - self.radius && aside.abs() < self.radius
        });
        let bend = if blocked { (self.radius * 2.0 + length * 0.1).min(110.0) } else { 0.0 };
        let point = |along: f64, aside: f64| {
            format!("{:.1} {:.1}", a[0] + along * dx - aside * dy, a[1] + along * dy + aside * dx)
        };
        let (gap, side) = ((self.radius * 1.15).min(length / 3.0), self.radius * 0.3);
        format!("M{}Q{} {}", point(gap, side), point(length / 2.0, side + bend), point(length - gap, side))
    }

    fn pen(&self) -> String {
        let arrow = if self.radius >= READABLE_RADIUS { " marker-end='url(#arrow)'" } else { "" };
        format!("stroke-width='{:.1}'{arrow}", self.width())
    }

    fn outline(&self) -> String {
        self.wires.keys().filter(|&&(a, b)| a < b || !self.wires.contains_key(&(b, a))).fold(
            String::new(),
            |data, &(a, b)| {
                let [[ax, ay], [bx, by]] = [self.spots[a].at, self.spots[b].at];
                data + &format!("M{ax:.0} {ay:.0}L{bx:.0} {by:.0}")
            },
        )
    }

    fn remark(&self) -> String {
        let (nodes, spots) = (self.topology.nodes(), self.spots.len());
        match spots < nodes {
            true => format!("The {nodes} nodes are merged into {spots}; a line stands for all links between two."),
            false if self.topology.reducing_switches().is_empty() => String::new(),
            false => "Green switches reduce.".to_owned(),
        }
    }

    fn write(&self, marks: &[Mark], out: &mut dyn Write) -> io::Result<()> {
        let limiting = self.wires.iter().filter(|(_, wire)| wire.bottleneck);
        let halo: String = limiting.map(|(&stroke, _)| self.curve(stroke)).collect();
        writeln!(
            out,
            "{}<marker id='arrow' viewBox='0 0 4 4' refX='3' refY='2' orient='auto'>\
             <path d='M0 0L4 2L0 4z' fill='#1c2430'/></marker>\n\
             <path class='wires bottleneck' stroke-width='{:.1}' d='{halo}'/><g class='wires' {}>",
            open(self, "The NPUs, the switches and their links"),
            self.width() * 3.5,
            self.pen()
        )?;
        for (&stroke, wire) in &self.wires {
            let [from, to] = [stroke.0, stroke.1].map(|spot| label(self.hosts, self.spots[spot].first));
            wire.write(&format!("{from} → {to}"), &self.curve(stroke), self.loads, out)?;
        }
        writeln!(out, "</g><g id='nodes' class='middle'>")?;
        self.write_marked_wires(marks, out)?;
        let mut states = vec![None; self.spots.len()];
        for mark in marks {
            mark.nodes.iter().for_each(|node| _ = states[self.spot_of[node.index()]].get_or_insert(mark.state));
        }
        self.spots.iter().zip(states).try_for_each(|(spot, state)| self.write_spot(spot, state, out))?;
        self.write_captions(out)?;
        writeln!(out, "</g></svg>")
    }
}

fn distance(a: Position, b: Position) -> f64 {
    (a[0] - b[0]).hypot(a[1] - b[1])
}

/// One spot for each square of side `cell` that holds nodes, and each node's spot, unless that is too much to draw.
fn merge(topology: &Topology, positions: &[Position], cell: f64) -> Option<(Vec<Spot>, Vec<usize>)> {
    let (mut spots, mut spot_of, mut squares) = (Vec::new(), Vec::new(), FxHashMap::default());
    for (node, &at) in (0..).zip(positions) {
        let spot = *squares.entry(at.map(|value| (value / cell) as u32)).or_insert(spots.len());
        if spot == MAX_SPOTS {
            return None;
        } else if spot == spots.len() {
            spots.push(Spot { at, first: NodeId(node), nodes: 0 });
        }
        spots[spot].nodes += 1;
        spot_of.push(spot);
    }
    let mut wires = FxHashSet::default();
    let fits = topology.links().iter().all(|link| {
        wires.insert((spot_of[link.from.index()], spot_of[link.to.index()]));
        wires.len() <= MAX_WIRES
    });
    fits.then_some((spots, spot_of))
}
