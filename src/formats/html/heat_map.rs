//! The tests of pairs of hosts, as a square with a row and a column for each host.

use super::markup::{self, GIGA, NAME_LENGTH, name};
use super::positions::WIDTH;
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

/// With more hosts, a row stands for several. A full square takes 2 MB.
const MAX_ROWS: usize = 160;
const MAX_CELL: f64 = 34.0;
const LETTER: [f64; 2] = [6.4, 11.0];

/// The least share of the expected bandwidth that gets each colour. The steps are fine near 1: stragglers are mild.
const STEPS: [(f64, &str, &str); 6] = [
    (0.97, "#bfdcec", "97% or more"),
    (0.93, "#fee88f", "93%"),
    (0.85, "#fdb75c", "85%"),
    (0.7, "#f57d3a", "70%"),
    (0.45, "#d7301f", "45%"),
    (0.0, "#8a0b2b", "less"),
];
const CRASHED: &str = "#1c2430";
const UNTESTED: &str = "#f4f5f7";

/// One test of two hosts.
#[derive(Clone, Copy, Debug)]
pub struct Pair {
    /// Positions in the list of hosts.
    pub hosts: [usize; 2],
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// The bus bandwidth in bytes per second, and its share of what was expected: 1 for a healthy pair.
    Measured {
        busbw: f64,
        share: f64,
    },
    Crashed,
}

impl Outcome {
    /// Lower is worse.
    fn score(self) -> f64 {
        match self {
            Self::Measured { share, .. } => share,
            Self::Crashed => -1.0,
        }
    }

    fn colour(self) -> &'static str {
        STEPS.iter().find(|step| self.score() >= step.0).map_or(CRASHED, |step| step.1)
    }

    fn words(self) -> String {
        match self {
            Self::Measured { busbw, share } => format!("{:.2} GB/s, {:.0}% of expected", busbw / GIGA, share * 100.0),
            Self::Crashed => "crashed".to_owned(),
        }
    }
}

/// The names of the `suspects`, which are positions in `hosts`, stand out.
pub fn write(hosts: &[String], pairs: &[Pair], suspects: &BTreeSet<usize>, out: &mut dyn Write) -> io::Result<()> {
    let hosts = hosts.iter().map(|host| markup::host(host)).collect_vec();
    let per_row = hosts.len().div_ceil(MAX_ROWS).max(1);
    let (rows, mut cells) = (hosts.len().div_ceil(per_row), BTreeMap::new());
    for pair in pairs {
        let [a, b] = pair.hosts.map(|host| host / per_row);
        let (worst, tests) = cells.entry((a.min(b), a.max(b))).or_insert((pair, 0));
        *tests += 1;
        if pair.outcome.score() < worst.outcome.score() {
            *worst = pair;
        }
    }
    write_legend(per_row, out)?;
    let letters = hosts.iter().map(|host| host.chars().count()).max().unwrap_or(0).min(NAME_LENGTH);
    let margin = (letters as f64 * LETTER[0] + 12.0).round();
    let cell = ((WIDTH - margin) / rows as f64).min(MAX_CELL);
    let side = if cell < 8.0 { 1.0 } else { 0.94 };
    writeln!(
        out,
        "<svg class='tiles' viewBox='0 0 {WIDTH} {:.0}' role='img' aria-label='The bandwidth of each pair of hosts'>\
         <g transform='translate({margin} {margin}) scale({cell:.3})' shape-rendering='crispEdges'>\
         <path fill='{UNTESTED}' d='M0 0h{rows}v{rows}H0z'/>",
        margin + cell * rows as f64 + LETTER[1]
    )?;
    for ((a, b), (pair, tests)) in cells {
        let ([first, second], words) = (pair.hosts.map(|host| name(&hosts[host])), pair.outcome.words());
        let several = if tests > 1 { format!("; the worst of {tests}") } else { String::new() };
        writeln!(
            out,
            "<path fill='{}' d='M{a} {b}h{side}v{side}H{a}zM{b} {a}h{side}v{side}H{b}z'>\
             <title>{first} and {second}: {words}{several}</title></path>",
            pair.outcome.colour()
        )?;
    }
    writeln!(out, "</g>")?;
    // Where not all names fit, the suspects' come first.
    let (apart, mut named) = ((LETTER[1] / cell).ceil() as usize, BTreeSet::new());
    for host in suspects.iter().copied().chain((0..hosts.len()).step_by(per_row)) {
        let row = host / per_row;
        if named.range((row + 1).saturating_sub(apart)..row + apart).next().is_some() {
            continue;
        }
        named.insert(row);
        let class = if suspects.contains(&host) { "limiting" } else { "" };
        let (along, aside, name) = (margin + (row as f64 + 0.5) * cell, margin - 4.0, name(&hosts[host]));
        writeln!(out, "<text class='end {class}' x='{aside}' y='{along:.1}'>{name}</text>")?;
        writeln!(out, "<text class='{class}' transform='rotate(-90)' x='-{aside}' y='{along:.1}'>{name}</text>")?;
    }
    writeln!(out, "</svg>")
}

fn write_legend(per_row: usize, out: &mut dyn Write) -> io::Result<()> {
    let merged = match per_row {
        1 => String::new(),
        _ => format!(" A row stands for {per_row} hosts, and a cell shows its worst test."),
    };
    let steps = STEPS.iter().map(|step| (step.1, step.2)).chain([(CRASHED, "crashed"), (UNTESTED, "not tested")]);
    writeln!(
        out,
        "<h2>Pairs</h2><p>Each pair's measured bus bandwidth, as a share of what was expected. \
         Hover for the figures. Red names are suspects.{merged}</p>\n<p class='scale'>{}</p>",
        steps.map(|(colour, words)| format!("<i style='background:{colour}'></i> {words}")).join(" &nbsp; ")
    )
}
