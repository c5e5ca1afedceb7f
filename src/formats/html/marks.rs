//! The dead, slow and suspect parts that a picture points out.

use super::markup::text;
use crate::model::topology::{Damage, LinkId, NodeId, Part, Topology};
use itertools::Itertools;
use std::io::{self, Write};

/// The most entries of the list.
const MAX_LISTED: usize = 200;

/// Where a part has several, the first shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Suspect,
    Dead,
    Slow,
}

impl State {
    /// Also its class in the style sheet.
    pub fn name(self) -> &'static str {
        match self {
            Self::Suspect => "suspect",
            Self::Dead => "dead",
            Self::Slow => "slow",
        }
    }

    pub fn swatch(self) -> String {
        format!("<b class='swatch {0}'>{0}</b>", self.name())
    }
}

pub struct Mark {
    pub state: State,
    /// Markup, such as `NIC 2 of gpu07, down`.
    pub words: String,
    pub nodes: Vec<NodeId>,
    /// In the intact fabric.
    pub links: Vec<LinkId>,
}

impl Mark {
    /// The most lines that the marks of one picture draw.
    pub const MAX_LINES: usize = 1000;

    /// The faults of a fabric.
    pub fn faults(topology: &Topology) -> Vec<Self> {
        let mut marks = topology.damage().into_iter().map(Self::of).collect_vec();
        // A file may state failed NPUs and nothing of what was before.
        let stated = topology.intact().map_or(topology, |intact| intact).failed_npus();
        if !stated.is_empty() {
            let words = format!("NPUs {}, down", text(&topology.host_names().runs(stated.to_vec()).join(","), 200));
            marks.push(Self { state: State::Dead, words, nodes: stated.to_vec(), links: Vec::new() });
        }
        marks.sort_by_key(|mark| mark.state);
        marks
    }

    fn of(damage: Damage) -> Self {
        let state = if damage.share > 0.0 { State::Slow } else { State::Dead };
        let words = text(&damage.to_string(), 200);
        let (nodes, links) = match damage.part {
            Part::Host(_) | Part::Npu(_) => (damage.npus, Vec::new()),
            Part::Switch(switch) => (vec![switch], Vec::new()),
            Part::Uplinks(_) | Part::Nic(..) | Part::HostLinks(_) | Part::Cable(..) => (Vec::new(), damage.links),
        };
        Self { state, words, nodes, links }
    }

    pub fn write_line(&self, curve: &str, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "<path class='marked {}' d='{curve}'><title>{}</title></path>", self.state.name(), self.words)
    }
}

pub fn write_legend(marks: &[Mark], out: &mut dyn Write) -> io::Result<()> {
    let swatches = marks.iter().map(|mark| mark.state).sorted().dedup().map(State::swatch).join(" ");
    match marks {
        [] => Ok(()),
        _ => writeln!(
            out,
            "<p class='scale'>{swatches} Such a part is filled, and such a link is dashed. Hover for the fault.</p>"
        ),
    }
}

pub fn write_list(marks: &[Mark], out: &mut dyn Write) -> io::Result<()> {
    if marks.is_empty() {
        return Ok(());
    }
    writeln!(out, "<h2>Faults</h2><ul class='faults'>")?;
    marks.iter().take(MAX_LISTED).try_for_each(|mark| writeln!(out, "<li>{} {}", mark.state.swatch(), mark.words))?;
    if marks.len() > MAX_LISTED {
        writeln!(out, "<li>and {} more", marks.len() - MAX_LISTED)?;
    }
    writeln!(out, "</ul>")
}
