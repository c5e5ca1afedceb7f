//! Runs MSCCL and RCCL XML on symbolic data. It shares no logic with the exporter, whose files it judges.
//!
//! A file passes if the runtime would load it, it cannot hang at a size that it serves, no two blocks race for a
//! chunk, and every output holds each contribution exactly once.

mod parse;
mod program;
mod queues;
mod races;
mod routes;
mod rules;
mod timing;
mod values;

pub use queues::MAX_OPERATIONS;
pub use timing::{Timed, Timing, TimingError, time_unchecked};

use crate::model::collective::Kind;
use crate::support::units::Bytes;
use program::Program;
use std::fmt;
use std::ops::{Range, RangeInclusive};

/// The runtime whose names and limits apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// microsoft/msccl.
    Msccl,
    /// RCCL, and Azure's MSCCL executor.
    Rccl,
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Msccl => "MSCCL",
            Self::Rccl => "RCCL",
        })
    }
}

/// The sort of fault that a file has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// It cannot be read as a program.
    Malformed,
    /// It breaks a rule or a limit of the runtime.
    Rule,
    /// It hangs. If smaller sizes finish, this is the first size that does not.
    Deadlock(Option<Bytes>),
    Race,
    /// It computes something other than its collective.
    Data,
}

impl ErrorKind {
    /// The name used in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::Rule => "rule",
            Self::Deadlock(_) => "deadlock",
            Self::Race => "race",
            Self::Data => "data",
        }
    }
}

/// The first fault found in a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct CheckError {
    pub fault: ErrorKind,
    pub line: usize,
    pub span: Range<usize>,
    pub message: String,
}

/// Where an element is in the text.
#[derive(Clone, Copy, Debug, Default)]
struct XmlSpan {
    line: usize,
    start: usize,
    end: usize,
}

impl XmlSpan {
    fn error(self, fault: ErrorKind, message: impl Into<String>) -> CheckError {
        CheckError { fault, line: self.line, span: self.start..self.end, message: message.into() }
    }
}

/// A file that passed.
#[derive(Clone, Debug)]
pub struct Checked {
    pub dialect: Dialect,
    pub kind: Kind,
    pub ranks: usize,
    /// Found from where the data ends up, as the format does not name it.
    pub root: Option<u32>,
    /// Whether all ranks add up each chunk in one order.
    pub same_bits: bool,
    /// The chunks in the larger of a rank's two buffers.
    pub chunks: usize,
    pub blocks: usize,
    pub steps: usize,
    pub messages: usize,
    pub in_place: bool,
    pub out_of_place: bool,
    /// The sizes for which the runtime picks the file. It ends at [`Bytes::LIMIT`] if the file sets no end.
    pub sizes: RangeInclusive<Bytes>,
    /// The size from which it would hang, which lies beyond `sizes`.
    pub hangs_from: Option<Bytes>,
    pub notes: Vec<String>,
    program: Program,
}

/// Checks a file for `dialect`, or for the one that its header suggests.
pub fn check(text: &str, dialect: Option<Dialect>) -> Result<Checked, CheckError> {
    let (mut program, mut notes) = parse::parse(text)?;
    let mut dialects = dialect.map_or_else(|| rules::dialects(&program), |dialect| vec![dialect]).into_iter();
    let first = dialects.next().unwrap_or(Dialect::Msccl);
    let contract = rules::check(&program, first)
        .or_else(|error| dialects.find_map(|other| rules::check(&program, other).ok()).ok_or(error))?;
    let messages = rules::connect(&mut program)?;
    let hangs_from = queues::check(&program, &contract)?;
    let order = queues::order(&program)?;
    let (mut root, mut same_bits) = (None, true);
    for (in_place, _) in [(true, contract.in_place), (false, contract.out_of_place)].into_iter().filter(|mode| mode.1) {
        races::check(&program, &contract, &order, in_place)?;
        let found = values::check(&program, &contract, &order, in_place)?;
        (root, same_bits) = (found.root, same_bits && found.same_bits);
    }

    if let Some(size) = hangs_from {
        notes.push(format!("it would hang from a size of {} bytes, so do not raise maxBytes that far", size.0));
    }
    if contract.kind.is_custom() {
        notes.push(format!("coll=\"{}\" defines no result, so the outputs were not checked", program.collective));
    }
    if let Some(root) = root {
        notes.push(format!("the root is rank {root}, and the runtime uses the file whatever root the caller passes"));
    }
    if !program.loop_chunks.is_power_of_two() {
        notes.push(format!("the runtime skips the file unless the element count divides by {}", program.loop_chunks));
    }
    let fused = |step: &program::Step| step.action.receives && (step.action.reads || step.action.sends);
    if contract.dialect == Dialect::Rccl && program.steps.iter().any(fused) {
        notes.push("later RCCL builds lack the steps rcs, rrs, rrc and rrcs, and fail to launch this file".into());
    }
    Ok(Checked {
        dialect: contract.dialect,
        kind: contract.kind,
        ranks: program.gpus.len(),
        root,
        same_bits,
        chunks: contract.chunks(),
        blocks: program.blocks.len(),
        steps: program.steps.len(),
        messages,
        in_place: contract.in_place,
        out_of_place: contract.out_of_place,
        sizes: contract.sizes,
        hangs_from,
        notes,
        program,
    })
}
