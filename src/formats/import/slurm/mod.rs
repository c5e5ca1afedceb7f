//! Slurm's switches and blocks, from `topology.conf`, `scontrol show topology` or `topology.yaml`.

pub mod conf;
mod entries;
pub mod yaml;

/// Whether a text has the header of `sinfo`, or a node's state on most of its lines.
pub fn is_sinfo(text: &str) -> bool {
    const STATES: [&str; 8] = ["idle", "alloc", "allocated", "mix", "mixed", "drain", "drained", "down"];
    let has_state = |line: &&str| line.split(|c: char| !c.is_alphanumeric()).any(|word| STATES.contains(&word));
    text.contains("NODELIST") && text.contains("STATE")
        || 2 * text.lines().filter(has_state).count() > text.lines().count()
}
