//! The flaws of the tables, in words.

use crate::cli::output;
use crate::tools::calibrate::{Criteria, Excess, Flaw, GATED, Review, Shortfall, Sweep};

/// Why the gate fails, besides the runs that failed, which name their own lines.
pub fn against_gate(criteria: &Criteria, review: &Review<'_>) -> Vec<String> {
    let failing = review.each_flaw().filter(|&(_, flaw)| flaw != Flaw::Failed && criteria.fails_gate(flaw));
    failing.map(|(sweep, flaw)| sentence(sweep, flaw)).collect()
}

/// What is left out of a fit, and why.
pub fn against_fit(criteria: &Criteria, review: &Review<'_>) -> Vec<String> {
    let say = |(sweep, flaw): (_, Flaw)| {
        let fix = if flaw.is_slowness() { "; if that is this machine's normal speed, add --fit-slow" } else { "" };
        format!("not fitted: {}{fix}", sentence(sweep, flaw))
    };
    review.each_flaw().filter(|&(_, flaw)| criteria.bars_fit(flaw)).map(say).collect()
}

/// The flaws that make a comparison misleading, and that no table of the report shows.
pub fn against_comparison(review: &Review<'_>) -> Vec<String> {
    let hidden = review.each_flaw().filter(|(_, flaw)| matches!(flaw, Flaw::OtherGpu { .. }));
    hidden.take(1).map(|(sweep, flaw)| sentence(sweep, flaw)).collect()
}

fn sentence(sweep: &Sweep, flaw: Flaw) -> String {
    let what = match flaw {
        Flaw::Failed => "comes from a run that failed".into(),
        Flaw::OtherGpu { logged, named } => {
            format!("ran on {logged}, but the topology's GPU is {named}; give that machine's topology")
        }
        Flaw::Impossible(Excess { row, bound, .. }) => format!(
            "takes {} at {}, but the links need at least {bound}; check that the topology is the machine's",
            row.time, row.size
        ),
        Flaw::Slow { row, healthy } => {
            format!("takes {} at {}, where a healthy machine is predicted to take {healthy}", row.time, row.size)
        }
        Flaw::Inefficient { least } => {
            // Rounded down, so that a near miss does not read as a tie.
            let efficiency = (sweep.efficiency() * 1e3).floor() / 1e3;
            format!("measures {efficiency} of its bound from {} up, under --min-efficiency {least}", sweep.large_from())
        }
        Flaw::MissingGpus(Shortfall { rank, ranks, npus }) => format!(
            "has only {ranks} of the {npus} GPUs of {}; if that is intended, list the NPUs with --ranks",
            sweep.hosts.get(rank).map_or("a server", String::as_str)
        ),
        Flaw::TooSmall => {
            format!("ends at {}, too small to judge the links by; measure up to {GATED} or more", sweep.large_from())
        }
    };
    output::printable(&format!("{} in {} {what}", sweep.kind, sweep.log))
}
