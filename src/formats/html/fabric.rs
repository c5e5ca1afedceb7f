//! The fabric as a picture, with its links coloured by use.

use super::markup::{SHADES, label, shade, write_scale};
use super::positions::{Position, WIDTH, arrange};
use crate::judge::report::Report;
use crate::model::topology::{LinkId, NodeId, Topology};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// With the longest names these take 0.6 MB and 2 MB.
const MAX_SPOTS: usize = 2048;
const MAX_WIRES: usize = 4500;
/// Smaller nodes have no room for a name, nor their wires for an arrowhead.
const READABLE_RADIUS: f64 = 7.0;

/// The spots that a wire leaves and enters.
pub type Ends = (usize, usize);

/// One node, or several that lie too close to tell apart.
struct Spot {
    at: Position,
    first: NodeId,
    nodes: usize,
}

/// The links from one spot to another.
#[derive(Default)]
struct Wire {
    links: usize,
    /// The share of the time for which the busiest is held.
    busiest: f64,
    bottleneck: bool,
}

pub struct Drawing<'a> {
    topology: &'a Topology,
    spots: Vec<Spot>,
    spot_of: Vec<usize>,
    wires: BTreeMap<Ends, Wire>,
    height: f64,
    radius: f64,
}

impl<'a> Drawing<'a> {
    pub fn new(topology: &'a Topology, report: &Report) -> Self {
        let (positions, height) = arrange(topology);
        let mut cell = 0.01;
        let (spots, spot_of) = loop {
            match merge(topology, &positions, cell) {
                Some(merged) => break merged,
                None => cell = f64::max(cell * 1.5, 4.0),
            }
        };
        let gaps = spots.iter().enumerate().flat_map(|(index, a)| spots[..index].iter().map(|b| distance(a.at, b.at)));
        let radius = (gaps.fold(f64::INFINITY, f64::min) * 0.36).clamp(2.0, 16.0);
        let mut drawing = Self { topology, spots, spot_of, wires: BTreeMap::new(), height, radius };
        let bottleneck: FxHashSet<_> = report.bound.links.iter().collect();
        for link in topology.working_links() {
            let Some(ends) = drawing.ends(*link) else { continue };
            let wire = drawing.wires.entry(ends).or_default();
            wire.links += 1;
            wire.busiest = wire.busiest.max(report.usage.busy[link.index()].0 as f64 / report.time.0.max(1) as f64);
            wire.bottleneck |= bottleneck.contains(link);
        }
        drawing
    }

    /// The wire that stands for `link`, unless it lies within one spot.
    pub fn ends(&self, link: LinkId) -> Option<Ends> {
        let link = self.topology.link(link);
        Some((self.spot_of[link.from.index()], self.spot_of[link.to.index()])).filter(|(from, to)| from != to)
    }

    /// Path data for a wire. It keeps to its right, clear of the opposite wire, and bends around spots in its way.
    pub fn curve(&self, (from, to): Ends) -> String {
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

    /// The attributes of a group of wires.
    pub fn pen(&self) -> String {
        let arrow = if self.radius >= READABLE_RADIUS { " marker-end='url(#arrow)'" } else { "" };
        format!("stroke-width='{:.1}'{arrow}", self.stroke())
    }

    fn stroke(&self) -> f64 {
        // Many wires need to be thin to be told apart.
        (self.radius * 0.2).min(400.0 / self.wires.len().max(1) as f64).max(0.8)
    }

    pub fn open_picture(&self, name: &str) -> String {
        format!("<svg viewBox='0 0 {WIDTH} {:.0}' role='img' aria-label='{name}'>", self.height)
    }

    /// Path data for all the wires.
    pub fn outline(&self) -> String {
        self.wires.keys().filter(|&&(a, b)| a < b || !self.wires.contains_key(&(b, a))).fold(
            String::new(),
            |data, &(a, b)| {
                let [[ax, ay], [bx, by]] = [self.spots[a].at, self.spots[b].at];
                data + &format!("M{ax:.0} {ay:.0}L{bx:.0} {by:.0}")
            },
        )
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "<h2>Fabric</h2><p>A link's colour is the share of the time for which it is held.")?;
        let limiting = self.wires.iter().filter(|(_, wire)| wire.bottleneck);
        let halo: String = limiting.map(|(&ends, _)| self.curve(ends)).collect();
        if !halo.is_empty() {
            writeln!(out, "The bottleneck's links have a red halo.")?;
        }
        if self.spots.len() < self.topology.nodes() {
            let (nodes, spots) = (self.topology.nodes(), self.spots.len());
            writeln!(out, "The {nodes} nodes are merged into {spots}; a line shows the busiest link between two.")?;
        }
        writeln!(out, "</p>")?;
        write_scale("idle", "always held", out)?;
        writeln!(
            out,
            "{}<marker id='arrow' viewBox='0 0 4 4' refX='3' refY='2' orient='auto'>\
             <path d='M0 0L4 2L0 4z' fill='#1c2430'/></marker>\n\
             <path class='wires bottleneck' stroke-width='{:.1}' d='{halo}'/><g class='wires' {}>",
            self.open_picture("The links, coloured by use"),
            self.stroke() * 3.5,
            self.pen()
        )?;
        for (&ends, wire) in &self.wires {
            let (colour, percent) = (SHADES[shade(wire.busiest)], wire.busiest * 100.0);
            let [from, to] = [ends.0, ends.1].map(|spot| label(self.topology, self.spots[spot].first));
            let several = if wire.links > 1 { format!(", the busiest of {}", wire.links) } else { String::new() };
            let title = format!("<title>{from} → {to}: {percent:.1}%{several}</title>");
            writeln!(out, "<path stroke='{colour}' d='{}'>{title}</path>", self.curve(ends))?;
        }
        writeln!(out, "</g><g id='nodes' class='middle'>")?;
        self.spots.iter().try_for_each(|spot| self.write_spot(spot, out))?;
        writeln!(out, "</g></svg>")
    }

    fn write_spot(&self, &Spot { at: [x, y], first, nodes }: &Spot, out: &mut dyn Write) -> io::Result<()> {
        let (name, radius) = (label(self.topology, first), self.radius);
        let (corner, fill, note) = match nodes {
            2.. => (radius, "#fff", format!(" and {} more", nodes - 1)),
            _ if self.topology.is_failed(first) => (radius, "#8b939e", " (failed)".to_owned()),
            _ if self.topology.is_npu(first) => (radius, "#fff", String::new()),
            _ if self.topology.reduces(first) => (0.0, "#fde3b8", " (reduces)".to_owned()),
            _ => (0.0, "#dbe7f7", String::new()),
        };
        let (named, size) = (radius >= READABLE_RADIUS && nodes == 1, radius.clamp(9.0, 12.0));
        let letters = if named && !self.topology.is_npu(first) { name.chars().count().min(20) } else { 0 };
        let (width, height) = ((letters as f64 * size * 0.7).max(2.0 * radius), 2.0 * radius);
        let (left, top) = (x - width / 2.0, y - radius);
        writeln!(
            out,
            "<rect x='{left:.1}' y='{top:.1}' width='{width:.1}' height='{height:.1}' rx='{corner:.1}' \
             fill='{fill}' stroke='#566070'><title>{name}{note}</title></rect>"
        )?;
        if named {
            writeln!(out, "<text x='{x:.0}' y='{y:.0}' style='font-size:{size:.0}px'>{name}</text>")?;
        }
        Ok(())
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
