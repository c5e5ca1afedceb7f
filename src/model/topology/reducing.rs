//! Reducing switches as users name them.

use super::NodeId;
use crate::support::names::{self, UnknownName};
use crate::support::ranges;
use rustc_hash::FxHashSet;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReducingError {
    #[error(transparent)]
    Unknown(#[from] UnknownName),
    #[error("the fabric has no switches, so {0:?} names none that could reduce; leave it out")]
    NoSwitches(String),
}

/// The switches that `entries` name, each once and in their order.
///
/// An entry is a name such as `node0.nvswitch`, its last part, that part without its number (`leaf`), or a range
/// (`leaf0-7`). `all` and `none` are taken as words unless a switch is called so.
pub fn select<'a>(
    (npus, switches): (u32, &[String]),
    entries: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<NodeId>, ReducingError> {
    let (mut chosen, mut seen) = (Vec::new(), FxHashSet::default());
    for entry in entries {
        let entry = if switches.iter().any(|name| name == entry) { entry } else { entry.trim() };
        let tests: [fn(&str, &str) -> bool; 3] = [|entry, name| entry == name, str::eq_ignore_ascii_case, is_among];
        let matching = |test: fn(&str, &str) -> bool| {
            Vec::from_iter((npus..).map(NodeId).zip(switches).filter(|(_, name)| test(entry, name)).map(|it| it.0))
        };
        match tests.into_iter().map(matching).find(|found| !found.is_empty()) {
            Some(found) => chosen.extend(found.into_iter().filter(|&switch| seen.insert(switch))),
            None if names::same(entry, "none") => {}
            None if switches.is_empty() => return Err(ReducingError::NoSwitches(entry.to_owned())),
            None => {
                let all: Vec<_> = switches.iter().map(String::as_str).collect();
                return Err(UnknownName::among_families("switch", entry, &all).into());
            }
        }
    }
    Ok(chosen)
}

fn is_among(entry: &str, name: &str) -> bool {
    let own = name.rsplit('.').next().unwrap_or(name);
    let family = own.trim_end_matches(|c: char| c.is_ascii_digit());
    let numbers = entry.split_at_checked(family.len()).filter(|(start, _)| start.eq_ignore_ascii_case(family));
    let has_number =
        |list| ranges::parse(list).is_ok_and(|list| own[family.len()..].parse().is_ok_and(|it| list.contains(&it)));
    names::same(entry, "all") || numbers.is_some_and(|(_, list)| list.is_empty() || has_number(list))
}
