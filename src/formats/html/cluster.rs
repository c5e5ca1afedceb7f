//! A cluster drawn host by host, with one line for all the links between two blocks.

use super::blocks::{Block, Blocks, TILE_HEIGHT, Tile};
use super::marks::{Mark, State};
use super::markup::{name, text};
use super::picture::{Loads, Picture, Stroke, Wire, intact, open};
use super::positions::Position;
use crate::model::topology::{HostNames, Link, LinkId, Topology};
use crate::support::host_list;
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

/// A dragonfly's groups are all joined to each other.
const MAX_BUNDLES: usize = 3000;

pub struct Cluster<'a> {
    topology: &'a Topology,
    loads: Option<&'a Loads>,
    layout: Blocks,
    /// By the two blocks, the lower first.
    bundles: BTreeMap<(usize, usize), Wire>,
    /// By tile: the links at it and inside it.
    bars: Vec<Wire>,
}

/// What the marks say of one tile.
#[derive(Clone, Default)]
struct Flags<'a> {
    whole: Option<State>,
    /// Of some of its NPUs or links.
    part: Option<State>,
    words: BTreeSet<&'a str>,
}

impl<'a> Cluster<'a> {
    pub fn new(topology: &'a Topology, hosts: &HostNames<'_>, loads: Option<&'a Loads>) -> Option<Self> {
        let layout = Blocks::of(intact(topology), hosts)?;
        let bars = vec![Wire::default(); layout.tiles.len()];
        let mut cluster = Self { topology, loads, layout, bundles: BTreeMap::new(), bars };
        for &link in topology.working_links() {
            let tiles = cluster.tiles(topology.link(link));
            tiles.iter().dedup().for_each(|&tile| cluster.bars[tile].add(link, loads));
            let [a, b] = tiles.map(|tile| cluster.layout.tiles[tile].block);
            if a != b {
                cluster.bundles.entry((a.min(b), a.max(b))).or_default().add(link, loads);
            }
        }
        (cluster.bundles.len() <= MAX_BUNDLES).then_some(cluster)
    }

    fn tiles(&self, link: &Link) -> [usize; 2] {
        [link.from, link.to].map(|node| self.layout.tile_of[node.index()])
    }

    fn bundle(&self, (lower, upper): (usize, usize)) -> String {
        let side = |block: usize| {
            let Block { corner: [x, y], size: [width, height], .. } = self.layout.blocks[block];
            ([x, y + height / 2.0], width)
        };
        cable(side(lower), side(upper))
    }

    fn block_name(&self, block: usize) -> String {
        text(&host_list::compress(self.layout.blocks[block].tiles.iter().map(|&it| &self.layout.tiles[it].name)), 60)
    }

    fn flags<'m>(&self, marks: &'m [Mark]) -> Vec<Flags<'m>> {
        let mut flags = vec![Flags::default(); self.layout.tiles.len()];
        for mark in marks {
            let own = mark.nodes.iter().into_group_map_by(|node| self.layout.tile_of[node.index()]);
            let is_whole =
                |tile: usize, nodes: &[_]| self.layout.tiles[tile].nodes.iter().all(|it| nodes.contains(&it));
            let ends = mark.links.iter().flat_map(|&id| self.tiles(intact(self.topology).link(id)));
            for (tile, whole) in
                own.iter().map(|(&it, nodes)| (it, is_whole(it, nodes))).chain(ends.map(|it| (it, false)))
            {
                let flags = &mut flags[tile];
                if whole { &mut flags.whole } else { &mut flags.part }.get_or_insert(mark.state);
                flags.words.insert(&mark.words);
            }
        }
        flags
    }

    fn write_tile(&self, index: usize, flags: &Flags<'_>, out: &mut dyn Write) -> io::Result<()> {
        let Tile { name: raw, nodes, at: [x, y], width, .. } = &self.layout.tiles[index];
        let plain = match nodes[0] {
            node if self.topology.is_npu(node) => "npu",
            node if self.topology.reduces(node) => "reducing",
            _ => "switch",
        };
        let class = flags.whole.map_or(plain, State::name);
        let edge = flags.part.map_or(String::new(), |state| format!(" part-{}", state.name()));
        let words: String = flags.words.iter().take(4).map(|words| format!("\n{words}")).collect();
        writeln!(
            out,
            "<g><title>{}{words}</title><rect x='{x:.0}' y='{:.1}' width='{width:.0}' height='{TILE_HEIGHT}' rx='3' \
             class='{class}{edge}'/><text x='{:.0}' y='{y:.0}'>{}</text></g>",
            text(raw, 64),
            y - TILE_HEIGHT / 2.0,
            x + width / 2.0,
            name(raw)
        )
    }

    fn write_marked_cables(&self, marks: &[Mark], out: &mut dyn Write) -> io::Result<()> {
        let links =
            marks.iter().flat_map(|mark| mark.links.iter().map(move |&id| (intact(self.topology).link(id), mark)));
        let ends = links.map(|(link, mark)| (self.tiles(link), mark)).filter(|([a, b], _)| a != b);
        for ([a, b], mark) in ends.unique_by(|&([a, b], _)| (a.min(b), a.max(b))).take(Mark::MAX_LINES) {
            let side = |tile: usize| (self.layout.tiles[tile].at, self.layout.tiles[tile].width);
            mark.write_line(&cable(side(a), side(b)), out)?;
        }
        Ok(())
    }
}

/// Path data between two things, each given by the middle of its left side and its width.
fn cable(a: (Position, f64), b: (Position, f64)) -> String {
    let (([ax, ay], width), ([bx, by], _)) = if a.0[0] < b.0[0] { (a, b) } else { (b, a) };
    let (ax, bend) = if ax + width < bx { (ax + width, (ax + width + bx) / 2.0) } else { (ax, (ax - 40.0).max(0.0)) };
    format!("M{ax:.0} {ay:.0}C{bend:.0} {ay:.0} {bend:.0} {by:.0} {bx:.0} {by:.0}")
}

impl Picture for Cluster<'_> {
    fn height(&self) -> f64 {
        self.layout.height
    }

    fn subject(&self) -> &'static str {
        "A host's or a switch"
    }

    /// The bar under the tile that the link enters.
    fn stroke(&self, link: LinkId) -> Option<Stroke> {
        let [_, tile] = self.tiles(self.topology.link(link));
        Some((tile, tile))
    }

    fn curve(&self, (tile, _): Stroke) -> String {
        let Tile { at: [x, y], width, .. } = self.layout.tiles[tile];
        format!("M{:.0} {:.0}h{:.0}", x + 3.0, y + TILE_HEIGHT / 2.0 + 2.0, width - 6.0)
    }

    fn pen(&self) -> String {
        "stroke-width='4'".to_owned()
    }

    fn outline(&self) -> String {
        self.bundles.keys().map(|&blocks| self.bundle(blocks)).collect()
    }

    fn remark(&self) -> String {
        let bars =
            if self.loads.is_some() { " A bar shows the busiest link of the host or switch above it." } else { "" };
        format!(
            "Hosts are on the right, framed with those on the same leaves. One line stands for all cables between two frames. \
             A host or a switch with a bad NPU or cable is outlined.{bars}"
        )
    }

    fn write(&self, marks: &[Mark], out: &mut dyn Write) -> io::Result<()> {
        let bundles = self.bundles.iter().filter(|(_, wire)| wire.bottleneck).map(|(&blocks, _)| self.bundle(blocks));
        let bars = self.bars.iter().positions(|wire| wire.bottleneck).map(|tile| self.curve((tile, tile)));
        writeln!(out, "{}", open(self, "The hosts and the switches of the network"))?;
        writeln!(out, "<path class='wires bottleneck' stroke-width='9' d='{}'/>", bundles.chain(bars).join(""))?;
        writeln!(out, "<g class='wires' {}>", self.pen())?;
        for (&(lower, upper), wire) in &self.bundles {
            let ends = format!("{} ↔ {}", self.block_name(lower), self.block_name(upper));
            wire.write(&ends, &self.bundle((lower, upper)), self.loads, out)?;
        }
        for (tile, wire) in self.bars.iter().enumerate().filter(|(_, wire)| self.loads.is_some() && wire.links > 0) {
            wire.write(&name(&self.layout.tiles[tile].name), &self.curve((tile, tile)), self.loads, out)?;
        }
        writeln!(out, "</g><g id='nodes' class='middle tiles'>")?;
        for Block { corner: [x, y], size: [width, height], .. } in &self.layout.blocks {
            writeln!(
                out,
                "<rect class='frame' x='{x:.0}' y='{y:.0}' width='{width:.0}' height='{height:.0}' rx='5'/>"
            )?;
        }
        // Under the tiles, so that they strike out no name.
        self.write_marked_cables(marks, out)?;
        self.flags(marks).iter().enumerate().try_for_each(|(tile, flags)| self.write_tile(tile, flags, out))?;
        writeln!(out, "</g></svg>")
    }
}
