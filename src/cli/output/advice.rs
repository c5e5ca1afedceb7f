//! Names the flags that carry out an error's advice. The library cannot: each command has different ones.

use super::expansion::TooManyMoves;
use crate::synth::SynthError;

/// Such as " (see --chunks and --ranks)", with only the flags that `command` has.
pub fn flags_for(error: &anyhow::Error, command: &clap::Command) -> String {
    let wanted: &[&str] = match error.downcast_ref() {
        Some(SynthError::TooLarge { .. }) => &["chunks", "ranks"],
        Some(SynthError::Unreachable { .. }) => &["ranks"],
        Some(SynthError::NotApplicable { .. }) => &["algorithm"],
        Some(SynthError::EngineMismatch { .. }) => &["engine"],
        _ if error.is::<TooManyMoves>() => &["chunks", "ranks"],
        _ => &[],
    };
    // The --ranks of `sim` describes an XML file, and changes no job.
    let has = |flag: &str| command.get_arguments().any(|arg| arg.get_long() == Some(flag));
    let flags = wanted.iter().filter(|flag| has(flag) && command.get_name() != "sim");
    match flags.map(|flag| format!("--{flag}")).collect::<Vec<_>>().join(" and ") {
        none if none.is_empty() => none,
        flags => format!(" (see {flags})"),
    }
}
