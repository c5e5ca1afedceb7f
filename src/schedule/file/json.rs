//! Parses a JSON text piece by piece, so that a fault found late still has a place in the text.

use crate::input::{UnknownName, names};
use serde::de::{Deserialize, DeserializeSeed};
use serde_json::value::RawValue;
use std::fmt::Display;
use std::marker::PhantomData;

/// What is wrong with a schedule file, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// Bytes from the start of the text.
    pub offset: usize,
    pub message: String,
}

/// One value of the text, not yet parsed.
#[derive(Clone, Copy)]
pub(super) struct Piece<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Piece<'a> {
    pub fn whole(text: &'a str) -> Self {
        Self { text, offset: 0 }
    }

    /// The piece for a value that was borrowed from this one.
    pub fn part(self, value: &'a RawValue) -> Self {
        let text = value.get();
        Self { text, offset: self.offset + (text.as_ptr().addr() - self.text.as_ptr().addr()) }
    }

    /// The entries of a list.
    pub fn entries(self, what: &str) -> Result<Vec<Self>, Fault> {
        Ok(self.parse::<Vec<&RawValue>>(what)?.into_iter().map(|value| self.part(value)).collect())
    }

    pub fn fault(self, message: impl Display) -> Fault {
        Fault { offset: self.offset, message: message.to_string() }
    }

    /// `what` names the piece in a fault.
    pub fn parse<T: Deserialize<'a>>(self, what: impl Display) -> Result<T, Fault> {
        self.parse_with(PhantomData).map_err(|error| self.explain(&error, what))
    }

    /// Reads the name of one of `known`.
    pub fn word<T: Copy>(self, what: &'static str, known: &[T], name: fn(T) -> &'static str) -> Result<T, Fault> {
        names::choose(what, &self.parse::<String>(what)?, known, name).map_err(|error| self.fault(error))
    }

    pub fn parse_with<S: DeserializeSeed<'a>>(self, seed: S) -> serde_json::Result<S::Value> {
        let mut deserializer = serde_json::Deserializer::from_str(self.text);
        let value = seed.deserialize(&mut deserializer)?;
        deserializer.end().map(|()| value)
    }

    /// The length of the value that the piece starts with, or how far in its syntax breaks.
    pub fn first_value(self) -> Result<usize, usize> {
        let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(self.text));
        value.map(|value| value.get().len()).map_err(|error| self.locate(&error) - self.offset)
    }

    /// The offset of an error of [`Self::parse_with`].
    pub fn locate(self, error: &serde_json::Error) -> usize {
        let lines_before = self.text.split_inclusive('\n').take(error.line().saturating_sub(1));
        let mut at =
            (lines_before.map(str::len).sum::<usize>() + error.column().saturating_sub(1)).min(self.text.len());
        while !self.text.is_char_boundary(at) {
            at -= 1;
        }
        self.offset + at
    }

    /// Turns an error of [`Self::parse_with`] into a fault.
    pub fn explain(self, error: &serde_json::Error, what: impl Display) -> Fault {
        let mut at = self.locate(error) - self.offset;
        let full = error.to_string();
        let cause = full.rsplit_once(" at line ").map_or(&*full, |(cause, _)| cause);
        let message = if error.is_eof() || (cause == "invalid number" && at + 1 >= self.text.trim_end().len()) {
            at = self.text.trim_end().len();
            "the file is cut off; copy it again, or write it again with `tacos synth -o`".to_owned()
        } else if error.is_data() {
            format!("{what}: {}", reword(cause))
        } else if cause == "number out of range" {
            format!("{what}: the number is too large; give a finite one")
        } else if let Some(word) = ["NaN", "Infinity"].iter().find(|&word| self.text[at..].starts_with(word)) {
            format!("{word} is not allowed; give a finite number")
        } else {
            format!("this is not valid JSON ({cause}); mend it, or write the file again with `tacos synth -o`")
        };
        Fault { offset: self.offset + at, message }
    }
}

/// Puts serde's messages in the file's terms, and adds the fix.
fn reword(cause: &str) -> String {
    if let Some(key) = cause.strip_prefix("missing field ") {
        return format!("the key {key} is missing; add it");
    }
    if let Some(key) = cause.strip_prefix("duplicate field ") {
        return format!("the key {key} is given twice; keep one");
    }
    if let Some(rest) = cause.strip_prefix("unknown field `")
        && let Some((key, known)) = rest.rsplit_once("`, expected ")
    {
        return UnknownName::new("key", key, &known.split('`').skip(1).step_by(2).collect::<Vec<_>>()).to_string();
    }
    let Some((found, wanted)) = cause.strip_prefix("invalid ").and_then(|rest| rest.rsplit_once(", expected ")) else {
        return cause.to_owned();
    };
    let wanted = match wanted {
        "f64" => "a number",
        "a sequence" => "a list",
        other => other,
    };
    format!("found {:.80}; write {wanted}", found.split_once(": ").map_or(found, |(_, value)| value))
}
