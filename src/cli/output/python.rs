//! Users' text inside printed Python.

use crate::support::names::joined;

/// A string in plain ASCII.
pub fn literal(text: &str) -> String {
    let escape = |letter| match letter {
        '"' | '\\' => format!("\\{letter}"),
        ' '..='~' => letter.to_string(),
        _ => format!("\\U{:08x}", u32::from(letter)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

pub fn tuple(items: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let end = if items.len() == 1 { "," } else { "" };
    format!("({}{end})", joined(items, ", "))
}
