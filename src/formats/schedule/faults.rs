//! The `faults` of the `topology` object: how its `links` differ from those of the intact fabric.

use super::Micros;
use super::json::{JsonError, Placed, error};
use super::whole::{Whole, node_ids};
use crate::formats::text::Position;
use crate::model::topology::{Faults, Link, LinkId, NodeId, Topology, TopologyBuilder};
use crate::support::units::Bandwidth;
use itertools::Itertools;
use serde::Deserialize;
use std::io::{self, Write};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `dead_npus`, `dead_links` and `slow_links`")]
pub(super) struct FaultsEntry {
    #[serde(default)]
    dead_npus: Vec<Whole<u32>>,
    #[serde(default)]
    dead_links: Vec<Placed<DeadLink>>,
    #[serde(default)]
    slow_links: Vec<Placed<SlowLink>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `before`, `from`, `to`, `bytes_per_second` and `latency_us`")]
struct DeadLink {
    /// The entry of `links` that it stood in front of.
    before: Whole<u32>,
    from: Whole<u32>,
    to: Whole<u32>,
    bytes_per_second: f64,
    latency_us: Micros,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `link` and `intact_bytes_per_second`")]
struct SlowLink {
    link: Whole<u32>,
    intact_bytes_per_second: f64,
}

/// What turns the intact fabric into the listed one.
pub(super) struct Mask {
    /// By link of the intact fabric: the bandwidth that is left.
    left: Vec<Option<Bandwidth>>,
    npus: Vec<NodeId>,
    position: Position,
}

pub(super) fn bandwidth(
    bytes_per_second: f64,
    what: impl Fn() -> String,
    at: Position,
) -> Result<Bandwidth, JsonError> {
    let (least, most) = Bandwidth::RANGE.into_inner();
    let refuse = || error(at, format_args!("{} is out of range; give {least} to {most:e}", what()));
    Bandwidth::new(bytes_per_second).ok_or_else(refuse)
}

impl Mask {
    /// Undoes the faults in `parts`, which are as listed.
    pub fn lift(Placed(entry, position): Placed<FaultsEntry>, parts: &mut TopologyBuilder) -> Result<Self, JsonError> {
        let (count, nodes) = (parts.links.len(), parts.npus as usize + parts.switches.len());
        let refuse = |at, what: String| Err(error(at, format_args!("{what}; mend it, or remove `faults`")));
        let npus = node_ids(entry.dead_npus);
        if let Some(npu) = npus.iter().find(|npu| !parts.failed_npus.contains(npu)) {
            return refuse(position, format!("dead NPU {npu} is not among `failed_npus`"));
        }
        parts.failed_npus.retain(|npu| !npus.contains(npu));
        // The keys put a dead link in front of the listed one that it names.
        let mut all = (0..).zip(&parts.links).map(|(id, link)| ((id, 1), *link, Some(link.bandwidth))).collect_vec();
        for Placed(SlowLink { link: Whole(id), intact_bytes_per_second }, at) in entry.slow_links {
            let Some((_, link, _)) = all.get_mut(id as usize) else {
                return refuse(at, format!("slow link {id} is not among the {count} `links`"));
            };
            link.bandwidth = bandwidth(intact_bytes_per_second, || "`intact_bytes_per_second`".into(), at)?;
        }
        for Placed(DeadLink { before: Whole(before), from, to, bytes_per_second, latency_us }, at) in entry.dead_links {
            let (from, to) = (NodeId(from.0), NodeId(to.0));
            if before as usize > count {
                return refuse(at, format!("a dead link stands before link {before}, but there are {count} `links`"));
            } else if from == to || from.max(to).index() >= nodes {
                return refuse(at, format!("a dead link from {from} to {to} does not join two of the {nodes} nodes"));
            }
            let bandwidth = bandwidth(bytes_per_second, || "`bytes_per_second`".into(), at)?;
            all.push(((before, 0), Link { from, to, bandwidth, latency: latency_us.0 }, None));
        }
        all.sort_by_key(|it| it.0);
        parts.links = all.iter().map(|it| it.1).collect();
        Ok(Self { left: all.iter().map(|it| it.2).collect(), npus, position })
    }

    pub fn apply(&self, intact: &Topology) -> Result<Topology, JsonError> {
        let mut faults = Faults::new(intact);
        self.npus.iter().for_each(|&npu| faults.fail_npu(npu));
        for (id, left) in (0..).map(LinkId).zip(&self.left) {
            match left {
                Some(speed) => faults.slow_link(id, *speed),
                None => faults.fail_link(id),
            }
        }
        let damaged = faults.finish().map_err(|cause| error(self.position, cause))?;
        // Faults drop the links of failed NPUs, which would renumber the others.
        let is_as_listed = damaged.links().len() == self.left.iter().flatten().count();
        let cause = "one of `links` ends at a failed NPU; move it to `dead_links`, or remove `faults`";
        if is_as_listed { Ok(damaged) } else { Err(error(self.position, cause)) }
    }
}

/// Writes the key and a comma, unless the fabric has no faults.
pub(super) fn write(topology: &Topology, indent: &str, out: &mut (impl Write + ?Sized)) -> io::Result<()> {
    let Some(intact) = topology.intact() else { return Ok(()) };
    let (mut dead, mut slow) = (Vec::new(), Vec::new());
    for (id, link) in (0..).map(LinkId).zip(intact.links()) {
        let (speed, Link { from, to, latency, .. }) = (link.bandwidth.bytes_per_second(), link);
        match topology.remaining_link(id) {
            None => dead.push(format!(
                "\"before\": {}, \"from\": {from}, \"to\": {to}, \"bytes_per_second\": {speed}, \"latency_us\": {}",
                id.index() - dead.len(),
                Micros(*latency)
            )),
            Some(left) if topology.link(left).bandwidth != link.bandwidth => {
                slow.push(format!("\"link\": {left}, \"intact_bytes_per_second\": {speed}"));
            }
            Some(_) => {}
        }
    }
    let npus = topology.failed_npus().iter().filter(|&&npu| !intact.is_failed(npu)).join(", ");
    write!(out, "{indent}  \"faults\": {{\n{indent}    \"dead_npus\": [{npus}]")?;
    for (key, entries) in [("dead_links", dead), ("slow_links", slow)] {
        let lines = entries.iter().map(|entry| format!("\n{indent}      {{{entry}}}")).join(",");
        let end = if entries.is_empty() { String::new() } else { format!("\n{indent}    ") };
        write!(out, ",\n{indent}    \"{key}\": [{lines}{end}]")?;
    }
    writeln!(out, "\n{indent}  }},")
}
