//! Names matched as people type them, with a suggestion for a near miss.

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
    #[doc(hidden)]
    pub fn new(what: &'static str, name: &str, choices: &[&str]) -> Self {
        const LISTED: usize = 16;
        let advice = match nearest(name, choices.iter().copied()) {
            Some(choice) => format!("did you mean {choice:?}?"),
            None if choices.len() > LISTED => format!("use one of {}, ...", choices[..LISTED].join(", ")),
            None => format!("use one of {}", choices.join(", ")),
        };
        Self { what, name: name.chars().take(LONGEST).collect(), advice }
    }
}

fn folded(name: &str) -> impl Iterator<Item = char> {
    let letters = name.chars().filter(|&c| !c.is_whitespace() && c != '-' && c != '_');
    letters.map(|c| if c == '×' { 'x' } else { c.to_ascii_lowercase() })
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
    fn spelling_is_forgiven_and_typos_are_not() {
        let pick = |name| choose("kind", name, &["all-reduce", "reduce"], |name| name).map_err(|e| e.to_string());
        for name in ["AllReduce", "all_reduce", " ALL REDUCE "] {
            assert_eq!(pick(name), Ok("all-reduce"));
        }
        assert_eq!(pick("redcue").unwrap_err(), "unknown kind \"redcue\"; did you mean \"reduce\"?");
        assert_eq!(pick("sum").unwrap_err(), "unknown kind \"sum\"; use one of all-reduce, reduce");
    }
}
