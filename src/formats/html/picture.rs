//! What the two pictures of a fabric share.

use super::marks::Mark;
use super::markup::{SHADES, shade};
use super::positions::WIDTH;
use crate::judge::report::Report;
use crate::model::topology::{LinkId, Topology};
use std::io::{self, Write};

/// One line of a picture, by the two places that it joins there.
pub type Stroke = (usize, usize);

pub trait Picture {
    fn height(&self) -> f64;
    /// What a stroke stands for, at the start of a sentence.
    fn subject(&self) -> &'static str;
    /// The stroke that shows a chunk crossing `link`.
    fn stroke(&self, link: LinkId) -> Option<Stroke>;
    /// Path data for a stroke.
    fn curve(&self, stroke: Stroke) -> String;
    /// The attributes of a group of strokes.
    fn pen(&self) -> String;
    /// Path data for all the wires.
    fn outline(&self) -> String;
    /// Sentences on what it merges or leaves out.
    fn remark(&self) -> String;
    /// Its nodes and marks are the group `#nodes`, for other pictures to use.
    fn write(&self, marks: &[Mark], out: &mut dyn Write) -> io::Result<()>;
}

pub fn open(picture: &dyn Picture, name: &str) -> String {
    format!("<svg viewBox='0 0 {WIDTH} {:.0}' role='img' aria-label='{name}'>", picture.height())
}

/// Pictures are laid out from the intact fabric, so that a fault moves nothing.
pub fn intact(topology: &Topology) -> &Topology {
    topology.intact().map_or(topology, |intact| intact)
}

/// How a schedule uses each link.
pub struct Loads {
    /// The share of the time for which it is held.
    held: Vec<f64>,
    bottleneck: Vec<bool>,
}

impl Loads {
    pub fn of(report: &Report) -> Self {
        let held: Vec<_> = report.usage.busy.iter().map(|busy| busy.0 as f64 / report.time.0.max(1) as f64).collect();
        let mut bottleneck = vec![false; held.len()];
        report.bound.links.iter().for_each(|link| bottleneck[link.index()] = true);
        Self { held, bottleneck }
    }
}

/// The links that one line stands for.
#[derive(Clone, Default)]
pub struct Wire {
    pub links: usize,
    /// The share of the time for which the busiest is held.
    busiest: f64,
    pub bottleneck: bool,
}

impl Wire {
    pub fn add(&mut self, link: LinkId, loads: Option<&Loads>) {
        self.links += 1;
        if let Some(loads) = loads {
            self.busiest = self.busiest.max(loads.held[link.index()]);
            self.bottleneck |= loads.bottleneck[link.index()];
        }
    }

    /// `name` is markup.
    pub fn write(&self, name: &str, curve: &str, loads: Option<&Loads>, out: &mut dyn Write) -> io::Result<()> {
        let (colour, percent) = (SHADES[shade(self.busiest)], self.busiest * 100.0);
        let (colour, figure) = match (loads, self.links) {
            (None, 1) => ("#aab2bd", String::new()),
            (None, links) => ("#aab2bd", format!(": {links} links")),
            (Some(_), 1) => (colour, format!(": {percent:.1}%")),
            (Some(_), links) => (colour, format!(": {percent:.1}%, the busiest of {links}")),
        };
        writeln!(out, "<path stroke='{colour}' d='{curve}'><title>{name}{figure}</title></path>")
    }
}
