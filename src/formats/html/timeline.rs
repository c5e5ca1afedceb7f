//! When each link is held.

use super::markup::{SHADES, label, shade};
use crate::judge::report::Report;
use crate::model::schedule::Schedule;
use crate::model::topology::{HostNames, LinkId};
use crate::support::units::Picos;
use rustc_hash::FxHashSet;
use std::io::{self, Write};
use std::ops::ControlFlow;

/// If no two neighbouring cells have one colour, these take 1 MB.
const MAX_ROWS: usize = 256;
const SLICES: usize = 270;
const SLICE_WIDTH: usize = 3;
const ROW_HEIGHT: usize = 14;
const LEFT: usize = 180;
/// The characters that fit to the left of a row. Longer names are squeezed.
const LETTERS: usize = 26;
const TOP: usize = 20;

/// For each row of links and each slice of the time, the share for which they are held.
fn shares(schedule: &Schedule, rows: &[&[LinkId]]) -> Vec<[f64; SLICES]> {
    let topology = schedule.topology();
    let mut row_of = vec![0; topology.links().len()];
    for (row, links) in rows.iter().enumerate() {
        links.iter().for_each(|link| row_of[link.index()] = row);
    }
    let mut held = vec![[0.0; SLICES]; rows.len()];
    let in_slices = |time: Picos| time.0 as f64 * SLICES as f64 / schedule.time.0.max(1) as f64;
    let _: ControlFlow<()> = schedule.try_for_each(|_, transfer| {
        let bytes = schedule.layout.bytes(transfer.chunks);
        for hop in transfer.hops {
            let hold = topology.crossing(hop.link, bytes).hold;
            let (start, end, row) = (in_slices(hop.start), in_slices(hop.start + hold), row_of[hop.link.index()]);
            for (slice, share) in held[row].iter_mut().enumerate().take(end as usize + 1).skip(start as usize) {
                *share += (end.min(slice as f64 + 1.0) - start.max(slice as f64)) / rows[row].len() as f64;
            }
        }
        ControlFlow::Continue(())
    });
    held
}

pub fn write(schedule: &Schedule, report: &Report, hosts: &HostNames<'_>, out: &mut dyn Write) -> io::Result<()> {
    let topology = schedule.topology();
    let per_row = topology.working_links().len().div_ceil(MAX_ROWS).max(1);
    let rows: Vec<_> = topology.working_links().chunks(per_row).collect();
    let subject = if per_row == 1 { "one link".to_owned() } else { format!("the mean of up to {per_row} links") };
    writeln!(
        out,
        "<h2>Timeline</h2><p>Each row is {subject}, coloured as above for each of {SLICES} slices of the time. \
         Red names mark the bottleneck.</p>\n\
         <svg viewBox='0 0 1000 {}' role='img' aria-label='When each link is held'>",
        TOP + rows.len() * ROW_HEIGHT
    )?;
    for tick in 0..=5 {
        let (x, time) = (LEFT + SLICES * SLICE_WIDTH * tick / 5, Picos(schedule.time.0 / 5 * tick as u64));
        writeln!(out, "<text class='end' x='{}' y='8'>{time}</text><path stroke='#566070' d='M{x} 2V{TOP}'/>", x - 3)?;
    }
    let bottleneck: FxHashSet<_> = report.bound.links.iter().collect();
    for (row, (links, shares)) in rows.iter().zip(shares(schedule, &rows)).enumerate() {
        let (first, y) = (topology.link(links[0]), TOP + row * ROW_HEIGHT + ROW_HEIGHT / 2);
        let class = if links.iter().any(|link| bottleneck.contains(link)) { "end limiting" } else { "end" };
        let more = if links.len() > 1 { format!(" +{}", links.len() - 1) } else { String::new() };
        let (from, to) = (label(hosts, first.from), label(hosts, first.to));
        let (name, x) = (format!("{from} → {to}{more}"), LEFT - 6);
        let is_long = name.chars().count() > LETTERS;
        let fit = if is_long { format!(" textLength='{x}' lengthAdjust='spacingAndGlyphs'") } else { String::new() };
        writeln!(out, "<text class='{class}' x='{x}' y='{y}'{fit}>{name}</text>")?;
        write!(out, "<g transform='translate({LEFT} {y}) scale({SLICE_WIDTH} {})'>", ROW_HEIGHT - 2)?;
        write_row(&shares.map(shade), out)?;
        writeln!(out, "</g>")?;
    }
    writeln!(out, "</svg>")
}

/// One path for each colour, with a stroke for each run of slices.
fn write_row(shades: &[usize], out: &mut dyn Write) -> io::Result<()> {
    let (mut paths, mut x) = (SHADES.map(|_| String::new()), 0);
    for run in shades.chunk_by(|a, b| a == b) {
        paths[run[0]] += &format!("M{x} 0h{}", run.len());
        x += run.len();
    }
    let mut used = SHADES.iter().zip(paths).filter(|(_, path)| !path.is_empty());
    used.try_for_each(|(colour, path)| write!(out, "<path stroke='{colour}' d='{path}'/>"))
}
