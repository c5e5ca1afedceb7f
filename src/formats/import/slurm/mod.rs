//! Slurm's switches and blocks, from `topology.conf`, `scontrol show topology` or `topology.yaml`.

pub mod conf;
mod entries;
pub mod yaml;

/// Whether a text has the node states that `sinfo` prints.
pub fn is_sinfo(text: &str) -> bool {
    const STATES: [&str; 9] = ["idle", "alloc", "allocated", "mix", "mixed", "drain", "drained", "down", "NODELIST"];
    let mut words = text.split(|c: char| c.is_whitespace() || "|,;".contains(c));
    words.any(|word| STATES.contains(&word.trim_end_matches(|c: char| c.is_ascii_punctuation())))
}
