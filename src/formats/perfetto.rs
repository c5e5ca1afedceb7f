//! A Chrome trace, which Perfetto opens: a process for each node, with a track for each link out of it.

use crate::formats::schedule::Micros;
use crate::model::schedule::{Schedule, Transfer};
use crate::model::topology::{LinkId, NodeId};
use crate::support::units::Picos;
use serde_json::{Value, json};
use std::io::{self, Write};
use std::ops::ControlFlow;

pub fn write(schedule: &Schedule, out: &mut dyn Write) -> io::Result<()> {
    let (topology, hosts) = (schedule.topology(), schedule.topology().host_names());
    write!(out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[")?;
    let mut separator = "\n";
    let mut name = |event: Value| write!(out, "{}{event}", std::mem::replace(&mut separator, ",\n"));
    for node in (0..topology.nodes() as u32).map(NodeId) {
        let label = hosts.noun(node);
        name(json!({"ph": "M", "name": "process_name", "pid": process(node), "args": {"name": label}}))?;
        for &link in topology.outgoing(node) {
            let label = format!("{} ({})", hosts.link_label(link), topology.link(link).bandwidth);
            name(
                json!({"ph": "M", "name": "thread_name", "pid": process(node), "tid": track(link), "args": {"name": label}}),
            )?;
        }
    }
    let outcome = schedule.try_for_each(|index, transfer| match write_hops(schedule, index, transfer, out) {
        Ok(()) => ControlFlow::Continue(()),
        Err(error) => ControlFlow::Break(error),
    });
    outcome.break_value().map_or_else(|| writeln!(out, "\n]}}"), Err)
}

/// A slice lasts as long as the hop holds its link, so those of one track never overlap.
fn write_hops(schedule: &Schedule, index: usize, transfer: Transfer<'_>, out: &mut dyn Write) -> io::Result<()> {
    let (topology, bytes) = (schedule.topology(), schedule.layout.bytes(transfer.chunks));
    let chunks = transfer.chunks.iter().map(ToString::to_string).collect::<Vec<_>>();
    let what = match &chunks[..] {
        [only] => format!("chunk {only}"),
        all => format!("{} chunks", all.len()),
    };
    let (op, chunks, (from, to)) = (transfer.op.name(), chunks.join(","), transfer.ends(topology));
    for hop in transfer.hops {
        let link = topology.link(hop.link);
        let hold = topology.crossing(hop.link, bytes).hold;
        let (start, end) = (whole_nanos(hop.start), whole_nanos(hop.start + hold));
        write!(
            out,
            ",\n{{\"ph\":\"X\",\"name\":\"{op} {what}\",\"cat\":\"{op}\",\"pid\":{},\"tid\":{},\"ts\":{},\"dur\":{},\
             \"args\":{{\"transfer\":{index},\"from\":{from},\"to\":{to},\"bytes\":{},\"chunks\":[{chunks}]}}}}",
            process(link.from),
            track(hop.link),
            Micros(start),
            Micros(end - start),
            bytes.0,
        )?;
    }
    Ok(())
}

/// Perfetto rounds a start and a duration each to nanoseconds, and drops a slice that then overlaps the one before.
fn whole_nanos(time: Picos) -> Picos {
    Picos((time.0 + 500) / 1000 * 1000)
}

/// Viewers treat process and thread 0 as the idle task.
fn process(node: NodeId) -> u32 {
    node.0 + 1
}

fn track(link: LinkId) -> u32 {
    link.0 + 1
}
