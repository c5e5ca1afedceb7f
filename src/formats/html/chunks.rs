//! The paths of single chunks, of which radio buttons show one at a time.

use super::markup::{SHADES, label, shade, write_scale};
use super::picture::{Picture, Stroke, open};
use crate::model::collective::ChunkId;
use crate::model::schedule::{Schedule, Transfer};
use crate::model::topology::{HostNames, NodeId};
use crate::support::units::Picos;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::ControlFlow;

const MAX_CHUNKS: usize = 64;
const MAX_ROWS: usize = 100;
/// The bytes for all chunks. One takes at most 0.4 MB, so the chosen one always fits.
const BUDGET: usize = 1_000_000;

#[derive(Default)]
struct Journey {
    /// When the chunk first enters each wire.
    wires: BTreeMap<Stroke, Picos>,
    transfers: usize,
    /// Table rows for the first transfers.
    rows: String,
}

pub fn write(
    schedule: &Schedule,
    hosts: &HostNames<'_>,
    picture: &dyn Picture,
    chosen: Option<ChunkId>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let count = schedule.layout.chunks.len();
    let Some(chosen) = chosen.or(schedule.layout.ids().next()) else { return Ok(()) };
    let spread = schedule.layout.ids().step_by(count.div_ceil(MAX_CHUNKS));
    let mut journeys = follow(schedule, hosts, picture, spread.chain([chosen]));
    let first = journeys.remove_entry(&chosen);
    let (mut shown, mut bytes) = (BTreeMap::new(), 0);
    for (chunk, journey) in first.into_iter().chain(journeys) {
        let parts = (overlay(picture, &journey, schedule.time), account(schedule, hosts, chunk, &journey));
        bytes += parts.0.len() + parts.1.len();
        if bytes > BUDGET && chunk != chosen {
            break;
        }
        shown.insert(chunk, parts);
    }

    writeln!(
        out,
        "<h2>A chunk's path</h2><p>Choose a chunk. {}'s colour is when the chunk first enters it.",
        picture.subject()
    )?;
    if shown.len() < count {
        writeln!(out, "These are {} of {count} chunks; <code>--chunk N</code> exports any other.", shown.len())?;
    }
    writeln!(out, "</p><section>")?;
    for &chunk in shown.keys() {
        let checked = if chunk == chosen { " checked" } else { "" };
        write!(out, "<input type='radio' name='chunk' id='c{chunk}'{checked}><label for='c{chunk}'>{chunk}</label>")?;
    }
    write_scale("unused", "entered at the end", out)?;
    writeln!(out, "{}", open(picture, "The links that the chosen chunk crosses"))?;
    writeln!(out, "<path class='wires rule' d='{}'/>", picture.outline())?;
    for (chunk, (overlay, _)) in &shown {
        writeln!(out, "<g class='wires chunk c{chunk}' {}>{overlay}</g>", picture.pen())?;
    }
    writeln!(out, "<use href='#nodes'/></svg><div>")?;
    for (chunk, (_, account)) in &shown {
        writeln!(out, "<div class='chunk c{chunk}'>{account}</div>")?;
    }
    let selectors: Vec<_> = shown.keys().map(|chunk| format!("#c{chunk}:checked ~ * .c{chunk}")).collect();
    writeln!(out, "</div></section><style>{} {{ display: block; }}</style>", selectors.join(", "))
}

fn follow(
    schedule: &Schedule,
    hosts: &HostNames<'_>,
    picture: &dyn Picture,
    chunks: impl Iterator<Item = ChunkId>,
) -> BTreeMap<ChunkId, Journey> {
    let mut journeys: BTreeMap<_, _> = chunks.map(|chunk| (chunk, Journey::default())).collect();
    let _: ControlFlow<()> = schedule.try_for_each(|_, transfer| {
        for chunk in transfer.chunks {
            let Some(journey) = journeys.get_mut(chunk) else { continue };
            for hop in transfer.hops {
                if let Some(stroke) = picture.stroke(hop.link) {
                    let entered = journey.wires.entry(stroke).or_insert(hop.start);
                    *entered = hop.start.min(*entered);
                }
            }
            journey.transfers += 1;
            if journey.transfers <= MAX_ROWS {
                journey.rows += &row(schedule, hosts, transfer);
            }
        }
        ControlFlow::Continue(())
    });
    journeys
}

fn row(schedule: &Schedule, hosts: &HostNames<'_>, transfer: Transfer<'_>) -> String {
    let topology = schedule.topology();
    let (sender, receiver) = transfer.ends(topology);
    let via: Vec<_> = transfer.hops[1..].iter().map(|hop| topology.link(hop.link).from).collect();
    let arrival = transfer.arrival(topology, schedule.layout.bytes(transfer.chunks));
    let (start, op, via) = (transfer.start(), transfer.op.name(), list(hosts, &via));
    let (sender, receiver) = (label(hosts, sender), label(hosts, receiver));
    format!("<tr><td>{start}<td>{arrival}<td>{sender}<td>{receiver}<td>{op}<td>{via}\n")
}

fn list(hosts: &HostNames<'_>, nodes: &[NodeId]) -> String {
    const NAMED: usize = 5;
    let names = nodes.iter().take(NAMED).map(|&node| label(hosts, node)).collect::<Vec<_>>().join(", ");
    if nodes.len() > NAMED { format!("{names} and {} more", nodes.len() - NAMED) } else { names }
}

fn overlay(picture: &dyn Picture, journey: &Journey, time: Picos) -> String {
    let wire = |(&stroke, entered): (&Stroke, &Picos)| {
        let colour = SHADES[shade(entered.0 as f64 / time.0.max(1) as f64).max(1)];
        format!("<path stroke='{colour}' d='{}'/>", picture.curve(stroke))
    };
    journey.wires.iter().map(wire).collect()
}

fn account(
    schedule: &Schedule,
    hosts: &HostNames<'_>,
    chunk: ChunkId,
    Journey { transfers, rows, .. }: &Journey,
) -> String {
    let layout = &schedule.layout;
    let (from, to) = (list(hosts, layout.sources(chunk)), list(hosts, layout.destinations(chunk)));
    let cut = if *transfers > MAX_ROWS { format!(", of which the first {MAX_ROWS} follow") } else { String::new() };
    format!(
        "<p>Chunk {chunk} holds {}. Sources: {from}. Destinations: {to}. Transfers: {transfers}{cut}.</p>\n\
         <table><tr><th>Start<th>Arrival<th>From<th>To<th>Operation<th>Through\n{rows}</table>",
        layout.chunk(chunk).bytes
    )
}
