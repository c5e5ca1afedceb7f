//! Names matched as people type them, with a suggestion for a near miss.

use std::collections::BTreeSet;

/// No name is this long, and comparing longer texts would be slow.
const LONGEST: usize = 64;

/// A name that is not among the choices.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown {what} {name:?}; {advice}")]
pub struct UnknownName {
    what: &'static str,
    name: String,
    advice: String,
}

impl UnknownName {
    /// Suggests the nearest of `choices`, or else lists them.
    pub(crate) fn new(what: &'static str, name: &str, choices: &[&str]) -> Self {
        const LISTED: usize = 16;
        let advice = match nearest(name, choices.iter().copied()) {
            Some(choice) => format!("did you mean {choice:?}?"),
            None if choices.len() > LISTED => {
                format!("use one of {}, ...", by_likeness(name, choices)[..LISTED].join(", "))
            }
            None => format!("use one of {}", choices.join(", ")),
        };
        Self { what, name: name.chars().take(LONGEST).collect(), advice }
    }

    /// For a host that is not among `hosts`, of which there is one at least: the nearest, however far, and then all.
    pub(crate) fn among_hosts(name: &str, hosts: &[&str]) -> Self {
        const LISTED: usize = 60;
        let name: String = name.chars().take(LONGEST).collect();
        let distance = |host: &str| {
            // `gpu1` is more likely `gpu01` than `gpu13`.
            let shared = host.chars().zip(name.chars()).take_while(|(a, b)| a == b).count();
            (
                split_numbers(host).1 != split_numbers(&name).1,
                strsim::damerau_levenshtein(&name, &host.chars().take(LONGEST).collect::<String>()),
                LONGEST - shared,
            )
        };
        let near = hosts.iter().min_by_key(|host| distance(host)).unwrap_or(&"");
        let mut sorted = hosts.to_vec();
        sorted.sort_by_cached_key(|host| super::host_list::name_order(host));
        let all = super::host_list::compress(sorted);
        let all = all.char_indices().nth(LISTED).map_or(all.clone(), |(at, _)| format!("{}...", &all[..at]));
        Self { what: "host", name, advice: format!("did you mean {near:?}? The hosts are {all}") }
    }

    /// For choices that are numbered, such as switches: the nearest, and then all of them by family.
    pub(crate) fn among_families(what: &'static str, name: &str, choices: &[&str]) -> Self {
        let near = nearest(name, choices.iter().copied()).map(|choice| format!("did you mean {choice:?}? "));
        let advice = format!("{}use one of {}", near.unwrap_or_default(), families(&by_likeness(name, choices)));
        Self { what, name: name.chars().take(LONGEST).collect(), advice }
    }
}

/// `choices`, with those first that hold `name` and then those that it most resembles.
fn by_likeness<'a>(name: &str, choices: &[&'a str]) -> Vec<&'a str> {
    let fold = |name| folded(name).take(LONGEST).collect::<String>();
    let (name, mut choices) = (fold(name), choices.to_vec());
    choices.sort_by_cached_key(|choice| {
        let choice = fold(choice);
        (!choice.contains(&name), strsim::damerau_levenshtein(&name, &choice))
    });
    choices
}

/// A short list in which names that differ only in their numbers are one entry, such as `rail0-7`.
pub fn families(names: &[impl AsRef<str>]) -> String {
    const LISTED: usize = 12;
    let mut families: Vec<(Vec<&str>, Vec<Vec<u32>>)> = Vec::new();
    let mut more = false;
    for (texts, numbers) in names.iter().map(|name| split_numbers(name.as_ref())) {
        match families.iter().position(|family| family.0 == texts) {
            Some(family) => families[family].1.push(numbers),
            None if families.len() < LISTED => families.push((texts, vec![numbers])),
            None => more = true,
        }
    }
    let mut entries = Vec::new();
    for (texts, members) in families {
        let spell = |places: &[BTreeSet<u32>]| -> String {
            let numbers = places.iter().map(runs).chain([String::new()]);
            texts.iter().zip(numbers).map(|(text, numbers)| format!("{text}{numbers}")).collect()
        };
        let places: Vec<BTreeSet<_>> =
            (1..texts.len()).map(|at| members.iter().map(|it| it[at - 1]).collect()).collect();
        // Ranges in several places stand for every combination.
        if places.iter().fold(1, |product, place| place.len().saturating_mul(product)) == members.len() {
            entries.push(spell(&places));
        } else {
            let alone = |member: &Vec<u32>| spell(&member.iter().map(|&it| BTreeSet::from([it])).collect::<Vec<_>>());
            entries.extend(members.iter().take(LISTED + 1).map(alone));
        }
    }
    if more || entries.len() > LISTED {
        entries.truncate(LISTED);
        entries.push("...".into());
    }
    entries.join(", ")
}

/// The numbers of a name, and the texts before, between and after them. Leading zeros count as text.
fn split_numbers(name: &str) -> (Vec<&str>, Vec<u32>) {
    let (mut texts, mut numbers, mut start, mut end) = (Vec::new(), Vec::new(), 0, 0);
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let at = end + run[..run.len() - 1].iter().take_while(|&&byte| byte == b'0').count();
        end += run.len();
        if let Ok(number) = name[at..end].parse() {
            texts.push(&name[start..at]);
            numbers.push(number);
            start = end;
        }
    }
    texts.push(&name[start..]);
    (texts, numbers)
}

/// Such as `0-3`, or `[0-3,8]` if there are gaps.
fn runs(numbers: &BTreeSet<u32>) -> String {
    const LISTED: usize = 8;
    let mut runs = super::ranges::runs(numbers.iter().copied());
    if runs.len() > LISTED {
        runs.splice(LISTED.., ["...".to_owned()]);
    }
    if runs.len() == 1 { runs.concat() } else { format!("[{}]", runs.join(",")) }
}

/// "1 link", "2 links", "3 switches".
pub fn count(number: impl ToString, noun: &str) -> String {
    match number.to_string() {
        one if one == "1" => format!("1 {noun}"),
        many if noun.ends_with("ch") => format!("{many} {noun}es"),
        many => format!("{many} {noun}s"),
    }
}

/// The items with `separator` between them.
pub fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

fn folded(name: &str) -> impl Iterator<Item = char> {
    let letters = name.chars().filter(|&c| !c.is_whitespace() && c != '-' && c != '_');
    letters.map(|c| if matches!(c, '×' | '\u{fffd}') { 'x' } else { c.to_ascii_lowercase() })
}

/// Whether two names differ only in letter case, spaces, hyphens and underscores.
pub fn same(a: &str, b: &str) -> bool {
    a == b || folded(a).eq(folded(b))
}

/// The choice that `name` most likely misspells, if any is close.
pub fn nearest<'a>(name: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |name| folded(name).take(LONGEST).collect::<String>();
    let name = fold(name);
    let close = choices.into_iter().filter_map(|choice| {
        let folded = fold(choice);
        let distance = strsim::damerau_levenshtein(&name, &folded);
        let shortened = name.len().min(folded.len()) >= 3 && (folded.starts_with(&name) || name.starts_with(&folded));
        (distance * 3 <= name.len().max(folded.len()) || shortened).then_some((distance, choice))
    });
    close.min_by_key(|&(distance, _)| distance).map(|(_, choice)| choice)
}

/// The one of `choices` that is called `name`.
pub fn choose<T: Copy>(
    what: &'static str,
    name: &str,
    choices: &[T],
    name_of: impl Fn(T) -> &'static str,
) -> Result<T, UnknownName> {
    let names: Vec<_> = choices.iter().copied().map(name_of).collect();
    let index = names.iter().position(|choice| same(choice, name));
    index.map(|index| choices[index]).ok_or_else(|| UnknownName::new(what, name, &names))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_stands_for_just_its_members() {
        assert_eq!(
            families(&["n0.s0", "n0.s1", "up", "n1.s0", "n1.s1", "é7", "é9", "é10"]),
            "n0-1.s0-1, up, é[7,9-10]"
        );
        assert_eq!(families(&["a0b0", "a1b1", "r01", "r02"]), "a0b0, a1b1, r01-2");
    }

    #[test]
    fn spelling_is_forgiven_and_typos_are_not() {
        let pick = |name| choose("kind", name, &["all-reduce", "reduce"], |name| name).map_err(|e| e.to_string());
        for name in ["AllReduce", "all_reduce", " ALL REDUCE "] {
            assert_eq!(pick(name), Ok("all-reduce"));
        }
        assert_eq!(pick("redcue").unwrap_err(), "unknown kind \"redcue\"; did you mean \"reduce\"?");
        assert_eq!(pick("sum").unwrap_err(), "unknown kind \"sum\"; use one of all-reduce, reduce");
    }
}
