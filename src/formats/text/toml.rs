//! TOML read strictly, with every value's place kept for errors.

use super::{InputError, Source, Span};
use crate::support::names::UnknownName;
use crate::support::{names, ranges};
use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// A parsed file. The parser limits nesting, so no input overflows the stack.
pub struct Document<'a> {
    source: &'a Source,
    root: DeTable<'a>,
}

impl<'a> Document<'a> {
    pub fn parse(source: &'a Source) -> Result<Self, InputError> {
        match DeTable::parse(&source.text) {
            Ok(root) => Ok(Self { source, root: root.into_inner() }),
            Err(error) => Err(syntax_error(source, &error)),
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.root.contains_key(key)
    }

    /// The top-level table, which may hold only `keys`.
    pub fn root(&self, keys: &[&'static str]) -> Result<Table<'_>, InputError> {
        Table::new(self.source, None, &self.root, keys)
    }
}

fn syntax_error(source: &Source, error: &toml::de::Error) -> InputError {
    let cause = error.message().trim().replace('\n', ", ");
    let Some(span) = error.span() else { return source.error(format!("invalid TOML: {cause}")) };
    let (before, after) = source.line_around(span.start);
    let line = [before, after].concat();
    let unquoted = |value: &str| value.trim_start().starts_with(char::is_alphanumeric);
    let fix = if line.contains(['“', '”', '‘', '’']) {
        "; use straight quotes (\")"
    } else if line.contains('\u{a0}') {
        "; replace the non-breaking spaces with plain ones"
    } else if source.text.trim_start().starts_with(['{', '<']) {
        "; this looks like JSON or XML, but a TOML file is needed here"
    } else if line.starts_with("```") {
        "; remove the Markdown fence lines"
    } else if cause.contains("duplicate") {
        "; keep one of the two"
    } else if line.contains('=')
        && [before, &line].iter().any(|text| text.rsplit_once('=').is_some_and(|(_, value)| unquoted(value)))
    {
        "; put names and quantities in quotes, such as \"50 GB/s\""
    } else if !line.contains('=') && line.contains(':') {
        "; write key = value"
    } else {
        ""
    };
    source.error_at(span, format!("invalid TOML: {cause}{fix}"))
}

/// A table whose keys are all known. Their letter case, hyphens and underscores do not matter.
pub struct Table<'a> {
    source: &'a Source,
    /// `None` for the whole file.
    span: Option<Span>,
    entries: Vec<(Span, Value<'a>)>,
}

impl<'a> Table<'a> {
    fn new(
        source: &'a Source,
        span: Option<Span>,
        table: &'a DeTable<'a>,
        keys: &[&'static str],
    ) -> Result<Self, InputError> {
        let mut written: Vec<_> = table.iter().collect();
        written.sort_by_key(|(name, _)| name.span().start);
        let mut table = Self { source, span, entries: Vec::with_capacity(written.len()) };
        for (name, value) in written {
            let Some(&key) = keys.iter().find(|key| names::same(key, name.get_ref())) else {
                let unknown = UnknownName::new("key", name.get_ref(), keys);
                let under_header =
                    table.span.clone().and_then(|span| source.text.get(span)).filter(|text| text.starts_with('['));
                let hint = match under_header {
                    Some(header) if names::nearest(name.get_ref(), keys.iter().copied()).is_none() => {
                        format!(", or move it above the first {header} if it is meant for the whole file")
                    }
                    _ => String::new(),
                };
                return Err(source.error_at(name.span(), format!("{unknown}{hint}")));
            };
            if table.get(key).is_some() {
                return Err(source.error_at(name.span(), format!("`{key}` is given twice; keep one of the two")));
            }
            table.entries.push((name.span(), Value { source, key, value }));
        }
        Ok(table)
    }

    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.entries.iter().map(|&(_, value)| value).find(|value| value.key == key)
    }

    /// The value of a key that must be there. The error shows `example` as its value.
    pub fn require(&self, key: &str, example: &str) -> Result<Value<'a>, InputError> {
        self.get(key).ok_or_else(|| self.error(format!("`{key}` is missing; add it, such as {key} = {example}")))
    }

    /// The value of an optional key, passed through `read`.
    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(Value<'a>) -> Result<T, InputError>,
    ) -> Result<Option<T>, InputError> {
        self.get(key).map(read).transpose()
    }

    /// The tables listed under `key`, each of which may hold only `keys`.
    pub fn tables(&self, key: &str, keys: &[&'static str]) -> Result<Vec<Self>, InputError> {
        self.get(key).into_iter().flat_map(Value::items).map(|item| item.table(keys)).collect()
    }

    /// Refuses `keys`, which mean nothing for `context`.
    pub fn forbid(&self, keys: &[&str], context: impl Display) -> Result<(), InputError> {
        let Some((span, value)) = self.entries.iter().find(|(_, value)| keys.contains(&value.key)) else {
            return Ok(());
        };
        Err(self.source.error_at(span.clone(), format!("`{}` does not apply to {context}; remove it", value.key)))
    }

    pub fn error(&self, message: impl Display) -> InputError {
        match &self.span {
            Some(span) => self.source.error_at(span.clone(), message),
            None => self.source.error(message),
        }
    }

    /// Its header or its braces; `None` for the whole file.
    pub fn span(&self) -> Option<Span> {
        self.span.clone()
    }
}

/// A value, with the key that it stands under.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    source: &'a Source,
    key: &'static str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub fn span(self) -> Span {
        self.value.span()
    }

    pub fn error(self, message: impl Display) -> InputError {
        self.source.error_at(self.span(), message)
    }

    /// The error for a value that is not `wanted`.
    pub fn expected(self, wanted: impl Display) -> InputError {
        self.error(format!("`{}` needs {wanted}", self.key))
    }

    pub fn is_list(self) -> bool {
        self.value.get_ref().is_array()
    }

    pub fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    /// The items of a list. Any other value counts as a list of one.
    pub fn items(self) -> impl ExactSizeIterator<Item = Self> {
        let items = self.value.get_ref().as_array().map_or(std::slice::from_ref(self.value), |list| &list[..]);
        items.iter().map(move |value| Self { value, ..self })
    }

    /// A table that may hold only `keys`.
    pub fn table(self, keys: &[&'static str]) -> Result<Table<'a>, InputError> {
        match self.value.get_ref() {
            DeValue::Table(table) => Table::new(self.source, Some(self.span()), table, keys),
            _ => Err(self.expected(format!(
                "tables with the keys {}; start each with [[{}]]",
                keys.join(", "),
                self.key
            ))),
        }
    }

    /// The entries of a table whose keys are open, if it is one and holds only single values.
    pub fn labels(self) -> Option<Vec<(&'a str, String)>> {
        let text = |value: &Spanned<DeValue<'_>>| match value.get_ref() {
            DeValue::String(text) => Some(text.to_string()),
            DeValue::Integer(number) => Some(i64::from_str_radix(number.as_str(), number.radix()).ok()?.to_string()),
            DeValue::Table(_) | DeValue::Array(_) => None,
            _ => self.source.text.get(value.span()).map(str::to_owned),
        };
        self.value.get_ref().as_table()?.iter().map(|(key, value)| Some((&**key.get_ref(), text(value)?))).collect()
    }

    /// A string, or a number as text, so that quotes around numbers do not matter.
    pub fn text(self) -> Result<Cow<'a, str>, InputError> {
        match self.value.get_ref() {
            DeValue::String(text) => Ok(Cow::Borrowed(text)),
            DeValue::Float(number) => Ok(Cow::Borrowed(number.as_str())),
            DeValue::Integer(number) if number.radix() == 10 => Ok(Cow::Borrowed(number.as_str())),
            // Unquoted, the shape 0x3 would pass for the number 3.
            DeValue::Integer(_) => Err(self.expected("a decimal number")),
            other => Err(self.expected(format!("one string or number, not this {}", other.type_str()))),
        }
    }

    /// Its text passed through `read`, whose error gains the place.
    pub fn parse_with<T, E: Display>(self, read: impl FnOnce(&str) -> Result<T, E>) -> Result<T, InputError> {
        read(&self.text()?).map_err(|error| self.error(error))
    }

    pub fn parse<T: FromStr<Err: Display>>(self) -> Result<T, InputError> {
        self.parse_with(str::parse)
    }

    /// The one of `choices` that it names.
    pub fn choice<T: Copy>(self, choices: &[T], name_of: impl Fn(T) -> &'static str) -> Result<T, InputError> {
        self.parse_with(|name| names::choose(self.key, name, choices, name_of))
    }

    pub fn boolean(self) -> Result<bool, InputError> {
        let quoted = || self.text().ok()?.trim().to_lowercase().parse().ok();
        self.value.get_ref().as_bool().or_else(quoted).ok_or_else(|| self.expected("true or false"))
    }

    /// A whole number of at least `least`.
    pub fn number(self, least: u32) -> Result<u32, InputError> {
        let number = self.text().ok().and_then(|text| text.trim().parse::<f64>().ok());
        match number {
            Some(number) if number > u32::MAX.into() => Err(self.expected(format!("a number below {}", u32::MAX))),
            Some(number) if number >= least.into() && number.fract() == 0.0 => Ok(number as u32),
            _ => Err(self.expected(format!("a whole number from {least} up"))),
        }
    }

    /// A number, a text such as `"0-3,8"`, or a list of those.
    pub fn numbers(self) -> Result<Vec<u32>, InputError> {
        let mut list = Vec::new();
        for item in self.items() {
            item.parse_with(|text| ranges::entries(text).try_for_each(|entry| ranges::extend(&mut list, entry)))?;
        }
        Ok(list)
    }
}
