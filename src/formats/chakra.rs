//! Chakra execution traces, one for each NPU of the group, which ASTRA-sim runs as a custom collective.
//!
//! A message is a send and a receive with a tag of their own. Receives wait for nothing. A send waits for
//! the receives that bring its data, and for the transfer before it on its link.

use crate::model::collective::Kind;
use crate::model::schedule::{Dependencies, Hazard, Schedule, Transfer};
use crate::model::topology::NodeId;
use crate::support::memory;
use crate::support::units::{Bytes, Picos};
use prost::Message;
use std::ops::ControlFlow;

const SCHEMA: &str = "1.0.2-chakra.0.0.4";
const SEND: i32 = 5;
const RECEIVE: i32 = 6;
/// ASTRA-sim's switch stores a whole message before it forwards it, which doubles the time of a transfer. In this many
/// messages the transfer takes a 32nd longer.
const SWITCH_MESSAGES: u64 = 32;
/// ASTRA-sim rounds each message's time down to nanoseconds, so none is cut shorter than this.
const SHORTEST_MESSAGE: Picos = Picos(4000);
/// ASTRA-sim takes tags modulo this.
const MAX_MESSAGES: u64 = 500_000_000;
/// About what a message's two nodes take, with their waits.
const MESSAGE_MEMORY: Bytes = Bytes(500);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChakraError {
    #[error("ASTRA-sim takes custom all-gather, reduce-scatter, all-reduce and all-to-all, not {0}")]
    Kind(Kind),
    #[error(
        "ASTRA-sim loads one trace for each rank of one group, and this schedule has {0} groups; make a schedule for one with `tacos synth --ranks`"
    )]
    Groups(usize),
    #[error(
        "NPU {0} relays but is no rank, so ASTRA-sim would load no trace for it; make the schedule with `tacos synth --no-relay`"
    )]
    Relay(NodeId),
    #[error(
        "switch {0:?} reduces or multicasts in this schedule, and ASTRA-sim loads traces only for ranks; make it with `tacos synth --reducing-switches none`"
    )]
    InSwitch(String),
    #[error("{0} messages are more than the memory or ASTRA-sim's tags can hold; make the schedule with fewer chunks")]
    TooLarge(u64),
}

/// A schedule's traces, and what their user should know about them.
pub struct Traces {
    /// The group in ascending order. ASTRA-sim knows files and peers by their position here, whatever their rank.
    pub npus: Vec<NodeId>,
    /// The contents of each one's `.et` file.
    pub files: Vec<Vec<u8>>,
    /// The transfers that became several messages.
    pub split: usize,
    /// How much later than scheduled a link's last transfer can start, because a send in ASTRA-sim ends only when
    /// it has arrived.
    pub lag: Picos,
}

#[derive(Clone, PartialEq, Message)]
struct GlobalMetadata {
    #[prost(message, repeated, tag = "2")]
    attributes: Vec<Attribute>,
}

#[derive(Clone, PartialEq, Message)]
struct Node {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int32, tag = "3")]
    kind: i32,
    #[prost(uint64, repeated, tag = "5")]
    data_deps: Vec<u64>,
    #[prost(message, repeated, tag = "10")]
    attributes: Vec<Attribute>,
}

#[derive(Clone, PartialEq, Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(oneof = "Value", tags = "7, 9, 29")]
    value: Option<Value>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum Value {
    #[prost(int32, tag = "7")]
    Int32(i32),
    #[prost(int64, tag = "9")]
    Int64(i64),
    #[prost(string, tag = "29")]
    Text(String),
}

fn attributes<const N: usize>(pairs: [(&str, Value); N]) -> Vec<Attribute> {
    pairs.into_iter().map(|(name, value)| Attribute { name: name.into(), value: Some(value) }).collect()
}

/// The key of ASTRA-sim's system file that names the traces' prefix.
pub fn system_key(kind: Kind) -> String {
    format!("{kind}-implementation-custom")
}

pub fn traces(schedule: &Schedule) -> Result<Traces, ChakraError> {
    let (topology, layout) = (schedule.topology(), &schedule.layout);
    let kind = layout.job.kind;
    if !topology.reducing_switches().is_empty() {
        schedule
            .try_for_each(|_, transfer| match transfer.receiver(topology) {
                switch if topology.reduces(switch) => ControlFlow::Break(ChakraError::InSwitch(topology.label(switch))),
                _ => ControlFlow::Continue(()),
            })
            .break_value()
            .map_or(Ok(()), Err)?;
    }
    if kind.has_root() || kind.is_custom() {
        return Err(ChakraError::Kind(kind));
    }
    let [group] = &layout.job.groups[..] else { return Err(ChakraError::Groups(layout.job.groups.len())) };
    let mut npus = group.clone();
    npus.sort_unstable();
    let position = |npu: NodeId| npus.binary_search(&npu).map_err(|_| ChakraError::Relay(npu));
    let transfers = schedule.transfers();
    let total = transfers.iter().map(|transfer| message_count(schedule, transfer)).sum();
    if total > MAX_MESSAGES || memory::check(MESSAGE_MEMORY * total).is_err() {
        return Err(ChakraError::TooLarge(total));
    }
    let dependencies = Dependencies::derive(topology, layout, &transfers);

    let text = |text: &str| Value::Text(text.into());
    let header =
        [("schema", text(SCHEMA)), ("input_file", text("tacos")), ("collective", text(&kind.name().replace('-', "")))];
    let mut files =
        vec![GlobalMetadata { attributes: attributes(header) }.encode_length_delimited_to_vec(); npus.len()];
    let (mut next_ids, mut next_tag, mut split) = (vec![0; npus.len()], 0, 0);
    // The ids of nodes: by transfer its receives, and by link its latest sends.
    let (mut receives, mut last_sends) = (vec![0..0; transfers.len()], vec![0..0; topology.links().len()]);
    for index in transfers.start_order().into_iter().map(|index| index as usize) {
        let transfer = transfers.get(index);
        let (from, to) = (position(transfer.sender(topology))?, position(transfer.receiver(topology))?);
        let (bytes, count) = (layout.bytes(transfer.chunks).0, message_count(schedule, transfer));
        let mut add = |own: usize, kind, (name, peer_key): (&str, _), peer: usize, data_deps| {
            let (first, name) = (next_ids[own], format!("{name}_transfer{index}"));
            let mut node = Node { id: first, name, kind, data_deps, attributes: Vec::new() };
            for message in 0..count {
                node.id = first + message;
                node.attributes = attributes([
                    ("comm_type", Value::Int64(i64::from(kind))),
                    ("comm_size", Value::Int64(((bytes + message) / count) as i64)),
                    (peer_key, Value::Int32(peer as i32)),
                    ("comm_tag", Value::Int32((next_tag + message) as i32)),
                ]);
                files[own].extend(node.encode_length_delimited_to_vec());
            }
            next_ids[own] += count;
            first..first + count
        };
        // ASTRA-sim issues ready nodes in no fixed order, so no one message stands for its transfer.
        let last_send = &mut last_sends[transfer.hops[0].link.index()];
        let data = dependencies.of(index).iter().filter(|wait| wait.hazard == Hazard::Data);
        let mut waits: Vec<_> =
            data.flat_map(|wait| receives[wait.on as usize].clone()).chain(last_send.clone()).collect();
        waits.sort_unstable();
        waits.dedup();
        *last_send = add(from, SEND, ("COMM_SEND_NODE", "comm_dst"), to, waits);
        receives[index] = add(to, RECEIVE, ("COMM_RECV_NODE", "comm_src"), from, Vec::new());
        next_tag += count;
        split += usize::from(count > 1);
    }
    Ok(Traces { npus, files, split, lag: lag(schedule) })
}

fn message_count(schedule: &Schedule, transfer: Transfer<'_>) -> u64 {
    let [first, _, ..] = transfer.hops else { return 1 };
    let bytes = schedule.layout.bytes(transfer.chunks);
    let wire = schedule.topology.crossing(first.link, bytes).wire;
    (wire.0 / SHORTEST_MESSAGE.0).min(bytes.0).clamp(1, SWITCH_MESSAGES)
}

fn lag(schedule: &Schedule) -> Picos {
    let (topology, mut lag) = (schedule.topology(), Picos::ZERO);
    let mut arrivals = vec![Picos::ZERO; topology.links().len()];
    let _ = schedule.try_for_each(|_, transfer| {
        let latest = &mut arrivals[transfer.hops[0].link.index()];
        let late = transfer.start().max(*latest) - transfer.start();
        *latest = transfer.arrival(topology, schedule.layout.bytes(transfer.chunks)) + late;
        lag = lag.max(late);
        ControlFlow::<()>::Continue(())
    });
    lag
}
