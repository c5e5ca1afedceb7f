//! Chakra execution traces, one for each rank, which ASTRA-sim runs as a custom collective.
//!
//! A transfer is a send and a receive with a tag of their own. Receives wait for nothing. A send waits for
//! the receives that bring its data, and for the send before it on its link.

use crate::collective::Kind;
use crate::schedule::{Dependencies, Hazard, Schedule};
use crate::topology::NodeId;
use prost::Message;

const SCHEMA: &str = "1.0.2-chakra.0.0.4";
const SEND: i32 = 5;
const RECEIVE: i32 = 6;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChakraError {
    #[error("ASTRA-sim takes custom all-gather, reduce-scatter, all-reduce and all-to-all, not {0}")]
    Kind(Kind),
    #[error(
        "ASTRA-sim loads one trace for each rank of one group, and this schedule has {0} groups; synthesize one group"
    )]
    Groups(usize),
    #[error("NPU {0} relays but is no rank, so ASTRA-sim would load no trace for it; synthesize with --no-relay")]
    Relay(NodeId),
    #[error("{0} transfers are more than a 32-bit tag can tell apart; lower --chunks")]
    TooLarge(usize),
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

/// The contents of each rank's `.et` file.
pub fn traces(schedule: &Schedule) -> Result<Vec<Vec<u8>>, ChakraError> {
    let (topology, layout) = (schedule.topology(), &schedule.layout);
    let kind = layout.job.kind;
    if !matches!(kind, Kind::AllGather | Kind::ReduceScatter | Kind::AllReduce | Kind::AllToAll) {
        return Err(ChakraError::Kind(kind));
    }
    let [ranks] = &layout.job.groups[..] else { return Err(ChakraError::Groups(layout.job.groups.len())) };
    let mut rank_of = vec![None; topology.nodes()];
    ranks.iter().enumerate().for_each(|(rank, npu)| rank_of[npu.index()] = Some(rank));
    let rank = |npu: NodeId| rank_of[npu.index()].ok_or(ChakraError::Relay(npu));
    let transfers = schedule.transfers();
    i32::try_from(transfers.len()).map_err(|_| ChakraError::TooLarge(transfers.len()))?;
    let dependencies = Dependencies::derive(topology, layout, &transfers);

    let text = |text: &str| Value::Text(text.into());
    let header =
        [("schema", text(SCHEMA)), ("input_file", text("tacos")), ("collective", text(&kind.name().replace('-', "")))];
    let mut files =
        vec![GlobalMetadata { attributes: attributes(header) }.encode_length_delimited_to_vec(); ranks.len()];
    let (mut counts, mut receives, mut last_sends) =
        (vec![0; ranks.len()], vec![0; transfers.len()], vec![None; topology.links().len()]);
    for index in transfers.start_order().into_iter().map(|index| index as usize) {
        let transfer = transfers.get(index);
        let (from, to) = (rank(transfer.sender(topology))?, rank(transfer.receiver(topology))?);
        let mut add = |own: usize, kind, (name, peer_key): (&str, _), peer: usize, data_deps| {
            let attributes = attributes([
                ("comm_type", Value::Int64(i64::from(kind))),
                ("comm_size", Value::Int64(layout.bytes(transfer.chunks).0 as i64)),
                (peer_key, Value::Int32(peer as i32)),
                ("comm_tag", Value::Int32(index as i32)),
            ]);
            let node = Node { id: counts[own], name: format!("{name}_transfer{index}"), kind, data_deps, attributes };
            files[own].extend(node.encode_length_delimited_to_vec());
            counts[own] += 1;
            node.id
        };
        let last_send = &mut last_sends[transfer.hops[0].link.index()];
        let data = dependencies.of(index).iter().filter(|wait| wait.hazard == Hazard::Data);
        let mut waits: Vec<_> = data.map(|wait| receives[wait.on as usize]).chain(*last_send).collect();
        waits.sort_unstable();
        waits.dedup();
        *last_send = Some(add(from, SEND, ("COMM_SEND_NODE", "comm_dst"), to, waits));
        receives[index] = add(to, RECEIVE, ("COMM_RECV_NODE", "comm_src"), from, Vec::new());
    }
    Ok(files)
}
