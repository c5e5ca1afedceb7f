//! Writes a schedule as a stream, one link, chunk or transfer to a line.

use super::{FORMAT, Micros, VERSION, faults};
use crate::model::collective::{Chunk, Kind, Layout, Party};
use crate::model::schedule::{Schedule, Transfer};
use crate::model::topology::{NodeId, Topology};
use serde_json::{Map, Value, json};
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;

/// Writes the schedule file, with the transfers in start order. `out` needs no buffer of its own.
pub fn write(schedule: &Schedule, out: impl Write) -> io::Result<()> {
    let out = &mut BufWriter::with_capacity(1 << 18, out);
    let version = if schedule.topology.reducing_switches().is_empty() { 1 } else { VERSION };
    write!(out, "{{\n  \"format\": \"{FORMAT}\",\n  \"version\": {version},\n")?;
    write!(out, "  \"time_us\": {},\n  \"topology\": ", Micros(schedule.time))?;
    write_topology(&schedule.topology, &Map::new(), "  ", out)?;
    write!(out, ",\n  \"collective\": ")?;
    write_collective(&schedule.layout, &schedule.topology, out)?;
    write!(out, ",\n  \"transfers\": [")?;
    let (mut line, mut separator) = (Vec::new(), "\n    ");
    let stopped = schedule.try_for_each(|_, transfer| {
        line.clear();
        line.extend_from_slice(std::mem::replace(&mut separator, ",\n    ").as_bytes());
        append_transfer(transfer, &mut line);
        out.write_all(&line).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    });
    stopped.break_value().map_or(Ok(()), Err)?;
    write!(out, "\n  ]\n}}\n")?;
    out.flush()
}

/// Writes the file's `topology` object as a document of its own, with the keys of its `machine` and a final newline.
pub fn topology_json(
    topology: &Topology,
    machine: &Map<String, Value>,
    out: &mut (impl Write + ?Sized),
) -> io::Result<()> {
    write_topology(topology, machine, "", out)?;
    writeln!(out)
}

fn write_topology(
    topology: &Topology,
    machine: &Map<String, Value>,
    indent: &str,
    out: &mut (impl Write + ?Sized),
) -> io::Result<()> {
    writeln!(out, "{{")?;
    if !topology.name().is_empty() {
        writeln!(out, "{indent}  \"name\": {},", json!(topology.name()))?;
    }
    writeln!(out, "{indent}  \"npus\": {},", topology.npus())?;
    writeln!(out, "{indent}  \"switches\": {},", json!(topology.switches()))?;
    if let reducing @ [_, ..] = topology.reducing_switches() {
        let names: Vec<_> = reducing.iter().map(|&switch| topology.label(switch)).collect();
        writeln!(out, "{indent}  \"reducing_switches\": {},", json!(names))?;
    }
    writeln!(out, "{indent}  \"link_model\": \"{}\",", topology.link_model().name())?;
    if !topology.failed_npus().is_empty() {
        writeln!(out, "{indent}  \"failed_npus\": {},", id_list(topology.failed_npus()))?;
    }
    if topology.startup().0 > 0 {
        writeln!(out, "{indent}  \"startup_us\": {},", Micros(topology.startup()))?;
    }
    if let fallback @ [_, ..] = topology.fallback_switches() {
        writeln!(out, "{indent}  \"fallback_switches\": {},", id_list(fallback))?;
    }
    machine.iter().try_for_each(|(key, value)| writeln!(out, "{indent}  \"{key}\": {value},"))?;
    write_hosts(topology.intact().map_or(topology, |intact| intact), indent, out)?;
    faults::write(topology, indent, out)?;
    write!(out, "{indent}  \"links\": [")?;
    for (index, link) in topology.links().iter().enumerate() {
        let (speed, latency) = (link.bandwidth.bytes_per_second(), Micros(link.latency));
        write!(out, "{}\n{indent}    {{\"from\": {}, \"to\": {}, ", comma(index), link.from, link.to)?;
        write!(out, "\"bytes_per_second\": {speed}, \"latency_us\": {latency}}}")?;
    }
    write!(out, "\n{indent}  ]\n{indent}}}")
}

/// A host lists its switches only if its links would show others.
fn write_hosts(topology: &Topology, indent: &str, out: &mut (impl Write + ?Sized)) -> io::Result<()> {
    let hosts = topology.hosts();
    if hosts.is_empty() {
        return Ok(());
    }
    write!(out, "{indent}  \"hosts\": [")?;
    for (index, (host, shown)) in hosts.iter().zip(topology.own_switches(&hosts)).enumerate() {
        let (name, npus) = (json!(host.name), id_list(&host.npus));
        write!(out, "{}\n{indent}    {{\"name\": {name}, \"npus\": {npus}", comma(index))?;
        if host.switches != shown {
            write!(out, ", \"switches\": {}", id_list(&host.switches))?;
        }
        if !host.nics.is_empty() {
            write!(out, ", \"nics\": {}", json!(host.nics))?;
        }
        write!(out, "}}")?;
    }
    writeln!(out, "\n{indent}  ],")
}

fn write_collective(layout: &Layout, topology: &Topology, out: &mut impl Write) -> io::Result<()> {
    let job = &layout.job;
    writeln!(out, "{{\n    \"kind\": \"{}\",\n    \"size_bytes\": {},", job.kind, job.size.0)?;
    if job.kind.has_root() || job.root > 0 {
        writeln!(out, "    \"root\": {},", job.root)?;
    }
    if !matches!(&job.groups[..], [only] if only.iter().copied().eq(topology.healthy_npus())) {
        let groups: Vec<_> = job.groups.iter().map(|ranks| id_list(ranks)).collect();
        writeln!(out, "    \"groups\": [{}],", groups.join(", "))?;
    }
    if !job.relay {
        writeln!(out, "    \"relay\": false,")?;
    }
    if let Some(cost) = job.round_cost {
        writeln!(out, "    \"round_cost_us\": {},", Micros(cost))?;
    }
    write!(out, "    \"chunks\": [")?;
    for (index, chunk) in layout.chunks.iter().enumerate() {
        write!(out, "{}\n      ", comma(index))?;
        write_chunk(chunk, job.kind, out)?;
    }
    write!(out, "\n    ]\n  }}")
}

fn write_chunk(chunk: &Chunk, kind: Kind, out: &mut impl Write) -> io::Result<()> {
    write!(out, "{{\"bytes\": {}", chunk.bytes.0)?;
    if chunk.group > 0 {
        write!(out, ", \"group\": {}", chunk.group)?;
    }
    for (key, party) in [("sources", &chunk.sources), ("destinations", &chunk.destinations)] {
        match party {
            Party::All => write!(out, ", \"{key}\": \"all\"")?,
            Party::One(npu) => write!(out, ", \"{key}\": [{npu}]")?,
            Party::Several(npus) => write!(out, ", \"{key}\": {}", id_list(npus))?,
        }
    }
    if kind == Kind::Custom {
        write!(out, ", \"source_offset_bytes\": {}", chunk.source_offset.0)?;
        write!(out, ", \"destination_offset_bytes\": {}", chunk.destination_offset.0)?;
    }
    write!(out, "}}")
}

/// This runs millions of times, so it stays clear of `fmt`.
fn append_transfer(transfer: Transfer<'_>, line: &mut Vec<u8>) {
    let mut digits = itoa::Buffer::new();
    line.extend_from_slice(b"{\"chunks\": [");
    for chunk in transfer.chunks {
        line.extend_from_slice(digits.format(chunk.0).as_bytes());
        line.extend_from_slice(b", ");
    }
    line.truncate(line.len() - ", ".len());
    line.extend_from_slice(b"], \"op\": \"");
    line.extend_from_slice(transfer.op.name().as_bytes());
    line.extend_from_slice(b"\", \"hops\": [");
    for hop in transfer.hops {
        line.extend_from_slice(b"{\"link\": ");
        line.extend_from_slice(digits.format(hop.link.0).as_bytes());
        line.extend_from_slice(b", \"start_us\": ");
        Micros(hop.start).append_to(line);
        line.extend_from_slice(b"}, ");
    }
    line.truncate(line.len() - ", ".len());
    line.extend_from_slice(b"]}");
}

fn id_list(nodes: &[NodeId]) -> String {
    format!("[{}]", nodes.iter().map(NodeId::to_string).collect::<Vec<_>>().join(", "))
}

fn comma(index: usize) -> &'static str {
    if index == 0 { "" } else { "," }
}
