//! Where the hosts and the network's switches of a cluster are drawn: as tiles, in a tree of blocks.
//!
//! ```text
//!                  ┌ leaf0 leaf1 ┐───┌ gpu01 gpu02 gpu03 ┐
//!   ┌ spine0 ┐─────└ leaf2 leaf3 ┘   └ gpu04 gpu05 gpu06 ┘
//!   └ spine1 ┘─────┌ leaf4 leaf5 ┐───┌ gpu07 gpu08 gpu09 ┐
//!                  └ leaf6 leaf7 ┘   └ gpu10 gpu11 gpu12 ┘
//! ```
//!
//! The switches of a tier share a block if they have a block below them in common. So each block has at most one
//! above it, and no two bundles cross, whether the fabric has rails or not.

use super::markup::{self, NAME_LENGTH};
use super::positions::{Position, WIDTH};
use crate::model::topology::{HostNames, NodeId, Topology};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;

/// More tiles take over 2 MB, and more tiers leave the hosts no room.
const MAX_TILES: usize = 6000;
const MAX_TIERS: usize = 4;
pub const TILE_HEIGHT: f64 = 17.0;
const LINE_HEIGHT: f64 = 24.0;
const LETTER_WIDTH: f64 = 6.4;
/// Around a tile, and between blocks.
const PADDING: f64 = 4.0;
/// Between tiers, for the bundles.
const AISLE: f64 = 56.0;

/// A host, or a switch of the network.
pub struct Tile {
    pub name: String,
    /// A host's NPUs, or the switch.
    pub nodes: Vec<NodeId>,
    pub block: usize,
    /// The middle of its left side.
    pub at: Position,
    pub width: f64,
}

#[derive(Default)]
pub struct Block {
    /// 0 for hosts, 1 for their leaves, and so on.
    pub tier: usize,
    pub tiles: Vec<usize>,
    below: Vec<usize>,
    pub corner: Position,
    pub size: [f64; 2],
}

pub struct Blocks {
    /// The hosts in their order, then the switches.
    pub tiles: Vec<Tile>,
    /// By node. A host's own switches are in its tile.
    pub tile_of: Vec<usize>,
    pub blocks: Vec<Block>,
    pub height: f64,
}

impl Blocks {
    /// `None` unless `topology` is several hosts under a network, of a size that can be drawn so.
    pub fn of(topology: &Topology, hosts: &HostNames<'_>) -> Option<Self> {
        let tile = |name, nodes| Tile { name, nodes, block: 0, at: [0.0; 2], width: 0.0 };
        let (mut tiles, mut tile_of) = (Vec::new(), vec![None; topology.nodes()]);
        for host in hosts.all() {
            host.npus
                .iter()
                .chain(&host.switches)
                .for_each(|node| _ = tile_of[node.index()].get_or_insert(tiles.len()));
            tiles.push(tile(markup::host(&host.name), host.npus.clone()));
        }
        let mut add = |node| {
            tiles.push(tile(topology.label(node), vec![node]));
            tiles.len() - 1
        };
        let tile_of = (0..).zip(tile_of).map(|(node, own)| own.unwrap_or_else(|| add(NodeId(node)))).collect_vec();
        if !hosts.are_used() || tiles.len() == hosts.all().len() || tiles.len() > MAX_TILES {
            return None;
        }
        let ends = topology.links().iter().map(|link| (tile_of[link.from.index()], tile_of[link.to.index()]));
        let cables = ends.flat_map(|(a, b)| [(a, b), (b, a)]).unique().collect_vec();
        let tiers = tiers(tiles.len(), hosts.all().len(), &cables)?;
        let mut blocks = Self { tiles, tile_of, blocks: Vec::new(), height: 0.0 };
        let roots = blocks.group(&tiers, &cables);
        blocks.measure();
        roots.into_iter().for_each(|root| blocks.height += blocks.stack(root, blocks.height + PADDING / 2.0));
        blocks.height += PADDING;
        Some(blocks)
    }

    /// Makes the blocks, and returns those with none above.
    fn group(&mut self, tiers: &[usize], cables: &[(usize, usize)]) -> Vec<usize> {
        let (mut sets, mut tops) = (UnionFind::new(tiers.len()), Vec::<usize>::new());
        for tier in 0..=tiers.iter().copied().max().unwrap_or(0) {
            // The hosts are grouped as their leaves are.
            let joining = cables.iter().filter(|&&(a, b)| tiers[a] + 1 == tiers[b] && tiers[b] == tier.max(1));
            joining.for_each(|&(a, b)| _ = sets.union(a, b));
            let tiles = (0..tiers.len()).filter(|&tile| tiers[tile] == tier);
            for tiles in tiles.into_group_map_by(|&tile| sets.find(tile)).into_values().sorted() {
                let is_below = |block: &mut usize| sets.equiv(self.blocks[*block].tiles[0], tiles[0]);
                let below = tops.extract_if(.., is_below).collect();
                tiles.iter().for_each(|&tile| self.tiles[tile].block = self.blocks.len());
                tops.push(self.blocks.len());
                self.blocks.push(Block { tier, tiles, below, ..Block::default() });
            }
        }
        tops.sort_by_key(|&block| std::cmp::Reverse(self.blocks[block].tier));
        tops
    }

    /// Gives each tier its column. The hosts take what the switches leave.
    fn measure(&mut self) {
        let (mut left, top) = (PADDING, self.blocks.last().map_or(0, |block| block.tier));
        for tier in (0..=top).rev() {
            let blocks = self.blocks.iter_mut().filter(|block| block.tier == tier).collect_vec();
            let names = blocks.iter().flat_map(|block| &block.tiles).map(|&tile| self.tiles[tile].name.chars().count());
            let step = names.max().unwrap_or(0).min(NAME_LENGTH) as f64 * LETTER_WIDTH + 3.0 * PADDING;
            let most = blocks.iter().map(|block| block.tiles.len()).max().unwrap_or(1);
            let fitting = match tier {
                0 => ((WIDTH - left - 2.0 * PADDING) / step) as usize,
                _ => ((WIDTH * 0.5 / top as f64 - AISLE) / step).min((most as f64 / 2.0).sqrt()) as usize,
            };
            // A power of two keeps hosts whose numbers end alike in one column.
            let across = most.min(1 << fitting.max(1).ilog2());
            for block in blocks {
                let (count, lines) = (block.tiles.len(), block.tiles.len().div_ceil(across));
                block.corner[0] = left;
                block.size = [count.min(across) as f64 * step + PADDING, lines as f64 * LINE_HEIGHT + PADDING];
                for (place, &tile) in block.tiles.iter().enumerate() {
                    let (x, y) = ((place % across) as f64 * step, (place / across) as f64 * LINE_HEIGHT);
                    self.tiles[tile].at = [left + PADDING + x, PADDING + y + TILE_HEIGHT / 2.0];
                    self.tiles[tile].width = step - PADDING;
                }
            }
            left += across as f64 * step + PADDING + AISLE;
        }
    }

    /// The height of a block with all below it.
    fn span(&self, block: usize) -> f64 {
        let block = &self.blocks[block];
        f64::max(block.size[1] + PADDING, block.below.iter().map(|&below| self.span(below)).sum())
    }

    /// Places a block and all below it, centred in their span from `top`, which it returns.
    fn stack(&mut self, index: usize, top: f64) -> f64 {
        let (span, below) = (self.span(index), self.blocks[index].below.clone());
        let block = &mut self.blocks[index];
        block.corner[1] = top + (span - block.size[1]) / 2.0;
        block.tiles.iter().for_each(|&tile| self.tiles[tile].at[1] += block.corner[1]);
        let mut top = top + (span - below.iter().map(|&block| self.span(block)).sum::<f64>()) / 2.0;
        below.into_iter().for_each(|block| top += self.stack(block, top));
        span
    }
}

/// By tile: the cables between it and the nearest host. A switch that reaches none counts as a leaf.
fn tiers(tiles: usize, hosts: usize, cables: &[(usize, usize)]) -> Option<Vec<usize>> {
    let mut tiers = (0..tiles).map(|tile| (tile < hosts).then_some(0)).collect_vec();
    for tier in 1..=MAX_TIERS + 1 {
        for &(a, b) in cables {
            if tiers[a] == Some(tier - 1) {
                tiers[b].get_or_insert(tier);
            }
        }
    }
    tiers.into_iter().map(|tier| Some(tier.unwrap_or(1)).filter(|&tier| tier <= MAX_TIERS)).collect()
}
