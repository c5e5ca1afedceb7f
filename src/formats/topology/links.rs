//! Writes links as the entries of a `link` list, with runs of them as ranges.

use crate::model::topology::nodes::distinct_names;
use crate::model::topology::{Link, NodeId};
use crate::support::units::{Bandwidth, Picos};
use std::io::{self, Write};

/// The keys of an entry, and those that give it a fault.
pub const KEYS: &[&str] = &["from", "to", "bandwidth", "latency", "duplex", "pairwise"];
pub const DAMAGE_KEYS: &[&str] = &["failed", "slowed_to"];

#[derive(Clone, Copy, PartialEq)]
pub enum Damage {
    Failed,
    SlowedTo(Bandwidth),
}

/// A link, and with `duplex` the next one too, which is its reverse.
#[derive(Clone, Copy)]
pub struct Cable {
    pub link: Link,
    pub duplex: bool,
    damage: Option<Damage>,
}

impl Cable {
    pub fn fold(links: impl Iterator<Item = (Link, Option<Damage>)>) -> Vec<Self> {
        let mut links = links.peekable();
        let next = || {
            let (link, damage) = links.next()?;
            let duplex = links.next_if_eq(&(Link { from: link.to, to: link.from, ..link }, damage)).is_some();
            Some(Self { link, duplex, damage })
        };
        std::iter::from_fn(next).collect()
    }
}

/// Nodes as a file spells them.
pub struct Names {
    npus: u32,
    /// Quoted, and changed if they would not read back.
    pub switches: Vec<String>,
}

impl Names {
    pub fn new(npus: u32, switches: &[String]) -> Self {
        Self { npus, switches: distinct_names(switches).iter().map(|name| quoted(name)).collect() }
    }

    /// One node, a range, or a list of both.
    pub fn of(&self, nodes: &[NodeId]) -> String {
        let items = self.items(nodes);
        if items.len() == 1 { items.concat() } else { format!("[{}]", items.join(", ")) }
    }

    pub fn items(&self, nodes: &[NodeId]) -> Vec<String> {
        let item = |run: &[NodeId]| match (run, run[0].0.checked_sub(self.npus)) {
            (_, Some(switch)) => self.switches[switch as usize].clone(),
            ([first, .., last], _) => format!("\"{first}-{last}\""),
            _ => run[0].to_string(),
        };
        nodes.chunk_by(|a, b| a.0 + 1 == b.0 && b.0 < self.npus).map(item).collect()
    }
}

pub fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// An entry leaves out the costs that are the `usual` ones.
pub fn write(
    mut cables: &[Cable],
    usual: Option<(Bandwidth, Picos)>,
    names: &Names,
    out: &mut impl Write,
) -> io::Result<()> {
    writeln!(out, "link = [")?;
    while let Some(&Cable { link, duplex, damage }) = cables.first() {
        let (run, pairwise) = longest_run(cables);
        let side = |end: fn(&Link) -> NodeId| {
            let mut nodes: Vec<_> = run.iter().map(|cable| end(&cable.link)).collect();
            if run.len() > 1 && !pairwise && nodes[0] == nodes[1] {
                nodes.truncate(1);
            }
            names.of(&nodes)
        };
        cables = &cables[run.len()..];
        write!(out, "  {{ from = {}, to = {}", side(|link| link.from), side(|link| link.to))?;
        if pairwise {
            write!(out, ", pairwise = true")?;
        }
        if usual.is_none_or(|usual| link.bandwidth != usual.0) {
            write!(out, ", bandwidth = \"{}\"", link.bandwidth.exact())?;
        }
        if usual.is_none_or(|usual| link.latency != usual.1) {
            write!(out, ", latency = \"{}\"", link.latency.exact())?;
        }
        match damage {
            Some(Damage::Failed) => write!(out, ", failed = true")?,
            Some(Damage::SlowedTo(speed)) => write!(out, ", slowed_to = \"{}\"", speed.exact())?,
            None => {}
        }
        writeln!(out, "{} }},", if duplex { "" } else { ", duplex = false" })?;
    }
    writeln!(out, "]")
}

/// The most cables at the start of `cables` that one entry can give in their order, and whether it is pairwise.
fn longest_run(cables: &[Cable]) -> (&[Cable], bool) {
    let run = |follows: fn(&Link, &Link) -> bool| {
        let rest = |cable: &Cable| (cable.link.bandwidth, cable.link.latency, cable.duplex, cable.damage);
        let alike = |(a, b): (&Cable, &Cable)| rest(a) == rest(b) && follows(&a.link, &b.link);
        1 + cables.iter().zip(&cables[1..]).take_while(|&pair| alike(pair)).count()
    };
    let fan = run(|a, b| a.to == b.to && a.from != b.from).max(run(|a, b| a.from == b.from && a.to != b.to));
    let pairs = run(|a, b| (a.from.0 + 1, a.to.0 + 1) == (b.from.0, b.to.0));
    (&cables[..fan.max(pairs)], pairs > fan)
}
