//! The state of a host, as `%t`, `%T` and `StateComplete` print it.

/// Each state's long name, and its abbreviation unless that is the start of the name.
const STATES: [(&str, &str); 26] = [
    ("idle", ""),
    ("allocated", ""),
    ("mixed", ""),
    ("completing", ""),
    ("down", ""),
    ("drained", ""),
    ("draining", "drng"),
    ("fail", ""),
    ("failing", "failg"),
    ("future", "futr"),
    ("maintenance", ""),
    ("reserved", "resv"),
    ("planned", "plnd"),
    ("blocked", ""),
    ("perfctrs", "npc"),
    ("invalid_reg", ""),
    ("power_down", "pow_dn"),
    ("power_up", "pow_up"),
    ("powered_down", ""),
    ("powering_down", ""),
    ("powering_up", ""),
    ("reboot_requested", "boot"),
    ("reboot_issued", ""),
    ("cloud", ""),
    ("error", ""),
    ("unknown", ""),
];

/// A column may cut a name short, but to no fewer letters than in `mix`.
const SHORTEST: usize = 3;

const SUFFIXES: [(char, &str); 9] = [
    ('*', "not responding"),
    ('~', "powered down"),
    ('#', "powering up"),
    ('!', "about to power down"),
    ('%', "powering down"),
    ('$', "in maintenance"),
    ('@', "about to reboot"),
    ('^', "rebooting"),
    ('-', "planned"),
];

/// Flags that say how a host joined the cluster, and leave it free.
const HARMLESS_FLAGS: [&str; 4] = ["cloud", "dynamic", "dynamic_norm", "dynamic_future"];

pub struct Unknown;

/// Why a job cannot start now on a host in this state. `None` if it can.
pub fn busy(text: &str) -> Result<Option<String>, Unknown> {
    let text = text.to_ascii_lowercase();
    let suffix = |mark: char| SUFFIXES.iter().find(|suffix| suffix.0 == mark).map(|suffix| suffix.1);
    let mut parts = text.split('+');
    let marked = parts.next().unwrap_or_default();
    let word = marked.trim_end_matches(|mark| suffix(mark).is_some());
    let is_named = |state: &&(&str, &str)| word.len() >= SHORTEST && (state.0.starts_with(word) || state.1 == word);
    let (state, _) = STATES.iter().find(is_named).ok_or(Unknown)?;
    if *state != "idle" {
        return Ok(Some((*state).to_owned()));
    }
    // A lone `+` stands for flags that are not shown.
    let flag = parts.find(|flag| !HARMLESS_FLAGS.contains(flag)).map(|flag| match flag {
        "drain" => "drained".to_owned(),
        "" => "completing".to_owned(),
        other => other.replace('_', " "),
    });
    Ok(text.chars().find_map(suffix).map(str::to_owned).or(flag))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_idle_host_is_free() {
        for free in ["idle", "IDLE", "idle+cloud", "IDLE+DYNAMIC_NORM"] {
            assert!(matches!(busy(free), Ok(None)), "{free}");
        }
        for (state, why) in [
            ("idle*", "not responding"),
            ("idle~", "powered down"),
            ("idle+drain", "drained"),
            ("idle+cloud+powered_down", "powered down"),
            ("plnd", "planned"),
            ("mix-", "mixed"),
            ("alloc+", "allocated"),
            ("drain*", "drained"),
            ("drng@", "draining"),
            ("maint", "maintenance"),
            ("inval", "invalid_reg"),
            ("comp", "completing"),
            ("unk*", "unknown"),
        ] {
            assert_eq!(busy(state).ok().flatten().as_deref(), Some(why));
        }
        assert!(["", "up", "idler", "none"].iter().all(|text| busy(text).is_err()));
    }
}
