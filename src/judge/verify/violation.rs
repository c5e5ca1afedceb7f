//! The ways in which a schedule can be wrong.

use crate::model::collective::ChunkId;
use crate::model::topology::{LinkId, NodeId};
use crate::support::units::{Bytes, Picos};

/// What is wrong with a schedule. Transfers and hops are numbered from 0, as listed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Violation {
    /// The chunks do not cover the collective.
    #[error("group {group} must move {} bytes from {from} to {to}, but its chunks hold {}", .needed.0, .listed.0)]
    TooFewBytes { group: usize, from: String, to: String, needed: Bytes, listed: Bytes },
    /// A message carries one chunk twice.
    #[error("transfer {transfer} lists chunk {chunk} twice")]
    RepeatedChunk { transfer: usize, chunk: ChunkId },
    /// A generated schedule is not in start order.
    #[error("transfer {transfer} starts before the one streamed ahead of it")]
    OutOfOrder { transfer: usize },
    /// A schedule found by symmetry has a transfer that cannot be translated.
    #[error("transfer {transfer} of a folded schedule is not the first block's, or uses a link without twins")]
    NotFoldable { transfer: usize },
    /// A schedule that is judged as a stream breaks the stricter rule for those.
    #[error("a stream of messages breaks the rule for streams: {what}")]
    NotTrees { what: &'static str },
    /// A route touches a failed NPU.
    #[error("transfer {transfer} uses NPU {npu}, which has failed")]
    FailedNpu { transfer: usize, npu: NodeId },
    /// A route starts or ends at a switch.
    #[error("transfer {transfer} starts or ends at switch {switch}; only NPUs hold data")]
    SwitchAtEnd { transfer: usize, switch: String },
    /// Two hops of a route do not meet.
    #[error("transfer {transfer} has a gap in its route: hop {hop} does not start where the hop before it ends")]
    BrokenRoute { transfer: usize, hop: usize },
    /// An NPU lies inside a route.
    #[error("transfer {transfer} is routed through NPU {npu}; only switches may lie inside a route")]
    ThroughNpu { transfer: usize, npu: NodeId },
    /// A hop starts before the start-up time, or before its data is at the switch.
    #[error("transfer {transfer} starts hop {hop} too early: at {} us, not {} us or later", .at.micros(), .earliest.micros())]
    EarlyHop { transfer: usize, hop: usize, at: Picos, earliest: Picos },
    /// Two messages hold one link at once.
    #[error(
        "transfers {first} and {second} overlap on link {link} ({ends}): the second starts at {} us, \
         and the first holds the link until {} us", .at.micros(), .until.micros()
    )]
    Overlap { first: usize, second: usize, link: LinkId, ends: String, at: Picos, until: Picos },
    /// The sender does not have the chunk.
    #[error("transfer {transfer} sends chunk {chunk} at {} us, but NPU {npu} does not hold it yet", .at.micros())]
    NotHeld { transfer: usize, npu: NodeId, chunk: ChunkId, at: Picos },
    /// An NPU outside the group receives its data.
    #[error(
        "transfer {transfer} takes chunk {chunk} to NPU {npu}, which is outside its group, and relays are forbidden"
    )]
    ForbiddenRelay { transfer: usize, npu: NodeId, chunk: ChunkId },
    /// A reduction takes in one source's part twice.
    #[error("transfer {transfer} counts NPU {origin}'s part of chunk {chunk} twice: NPU {npu} already holds it")]
    CountedTwice { transfer: usize, npu: NodeId, chunk: ChunkId, origin: NodeId },
    /// The order of two arrivals at one instant matters.
    #[error(
        "transfers {first} and {second} both bring chunk {chunk} to NPU {npu} at {} us, \
         and the result depends on which lands first", .at.micros()
    )]
    Race { first: usize, second: usize, npu: NodeId, chunk: ChunkId, at: Picos },
    /// A destination never gets a chunk.
    #[error("NPU {npu} ends without chunk {chunk}")]
    Missing { npu: NodeId, chunk: ChunkId },
    /// A destination ends with a partial sum.
    #[error("NPU {npu} ends without NPU {origin}'s part of chunk {chunk}")]
    Incomplete { npu: NodeId, chunk: ChunkId, origin: NodeId },
    /// Two destinations add up a chunk in different orders. Only [`verify_same_bits`](crate::verify_same_bits) says so.
    #[error("NPUs {first} and {second} add up chunk {chunk} in different orders, so their floats can differ")]
    OrdersDiffer { chunk: ChunkId, first: NodeId, second: NodeId },
    /// A schedule was moved to a fabric that is not the same where it runs.
    #[error("the schedule was moved to a fabric in which {what} is not as it was")]
    Moved { what: String },
    /// The claimed time is not that of the last arrival.
    #[error("the schedule claims {} us, but its last arrival is at {} us", .claimed.micros(), .actual.micros())]
    WrongTime { claimed: Picos, actual: Picos },
}

impl Violation {
    /// The NPUs that its message calls by their numbers, as the schedule file does.
    pub(crate) fn npus(&self) -> Vec<NodeId> {
        match *self {
            Self::FailedNpu { npu, .. }
            | Self::ThroughNpu { npu, .. }
            | Self::NotHeld { npu, .. }
            | Self::ForbiddenRelay { npu, .. }
            | Self::Race { npu, .. }
            | Self::Missing { npu, .. } => vec![npu],
            Self::CountedTwice { npu, origin, .. } | Self::Incomplete { npu, origin, .. } => vec![npu, origin],
            Self::OrdersDiffer { first, second, .. } => vec![first, second],
            _ => Vec::new(),
        }
    }
}
