//! When each link is held.

use super::markup::{self, SHADES, label, name, shade};
use crate::judge::report::Report;
use crate::model::schedule::Schedule;
use crate::model::topology::{HostNames, LinkId, Topology};
use crate::support::units::Picos;
use itertools::Itertools;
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

struct Row {
    /// Markup.
    name: String,
    links: Vec<LinkId>,
}

/// The rows, and what each stands for.
fn rows(topology: &Topology, hosts: &HostNames<'_>) -> (Vec<Row>, String) {
    let per_row = topology.working_links().len().div_ceil(MAX_ROWS).max(1);
    if let Some(rows) = (per_row > 1 && hosts.are_used()).then(|| by_host(topology, hosts)).flatten() {
        return (rows, "the mean of the links that leave a host or a switch".to_owned());
    }
    let row = |links: &[LinkId]| {
        let (first, more) =
            (topology.link(links[0]), if links.len() > 1 { format!(" +{}", links.len() - 1) } else { String::new() });
        Row {
            name: format!("{} → {}{more}", label(hosts, first.from), label(hosts, first.to)), links: links.to_vec()
        }
    };
    let subject = if per_row == 1 { "one link".to_owned() } else { format!("the mean of up to {per_row} links") };
    (topology.working_links().chunks(per_row).map(row).collect(), subject)
}

/// A row for each host and each switch of the network, if they fit, after one for all links inside hosts.
fn by_host(topology: &Topology, hosts: &HostNames<'_>) -> Option<Vec<Row>> {
    let own = hosts.ids().flat_map(|id| hosts[id].npus.iter().chain(&hosts[id].switches).map(move |&node| (node, id)));
    // The trays of a rack all list its switch.
    let owners = own.into_group_map();
    let sender = |id: &LinkId| {
        let link = topology.link(*id);
        match (owners.get(&link.from), owners.get(&link.to)) {
            (Some(from), Some(to)) if from.iter().any(|host| to.contains(host)) => None,
            (Some(from), _) => Some(Ok(from[0])),
            (None, _) => Some(Err(link.from)),
        }
    };
    let row = |(sender, links)| match sender {
        None => Row { name: "inside the hosts".to_owned(), links },
        Some(Ok(host)) => Row { name: name(&markup::host(&hosts[host].name)), links },
        Some(Err(switch)) => Row { name: label(hosts, switch), links },
    };
    let groups = topology.working_links().iter().copied().into_group_map_by(sender);
    (groups.len() <= MAX_ROWS).then(|| groups.into_iter().sorted().map(row).collect())
}

/// For each row of links and each slice of the time, the share for which they are held.
fn shares(schedule: &Schedule, rows: &[Row]) -> Vec<[f64; SLICES]> {
    let topology = schedule.topology();
    let mut row_of = vec![0; topology.links().len()];
    for (row, Row { links, .. }) in rows.iter().enumerate() {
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
                *share += (end.min(slice as f64 + 1.0) - start.max(slice as f64)) / rows[row].links.len() as f64;
            }
        }
        ControlFlow::Continue(())
    });
    held
}

pub fn write(schedule: &Schedule, report: &Report, hosts: &HostNames<'_>, out: &mut dyn Write) -> io::Result<()> {
    let (rows, subject) = rows(schedule.topology(), hosts);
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
    for (row, (Row { name, links }, shares)) in rows.iter().zip(shares(schedule, &rows)).enumerate() {
        let (x, y) = (LEFT - 6, TOP + row * ROW_HEIGHT + ROW_HEIGHT / 2);
        let class = if links.iter().any(|link| bottleneck.contains(link)) { "end limiting" } else { "end" };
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
