//! What the library cannot put into an error: the flags that carry out its advice, and the hosts that it is about.

use super::expansion::TooManyMoves;
use super::printable;
use crate::model::topology::Topology;
use crate::synth::SynthError;
use crate::tools::predict::PredictError;

/// Adds the hosts of two NPUs that do not reach each other.
pub fn naming_hosts(error: anyhow::Error, topology: &Topology) -> anyhow::Error {
    let ((Some(&SynthError::Unreachable { from, to, .. }), _) | (_, Some(&PredictError::Apart(from, to)))) =
        (error.downcast_ref(), error.downcast_ref())
    else {
        return error;
    };
    let hosts = topology.host_names();
    match hosts.of(from).zip(hosts.of(to)).filter(|(from, to)| from != to) {
        Some((from, to)) => {
            error.context(printable(&format!("no path joins {} and {}", hosts[from].name, hosts[to].name)))
        }
        None => error,
    }
}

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
