//! YAML as a tree whose values know their places. Scalars stay text, so that a host called `007` keeps its zeros.

use crate::formats::text::{InputError, Source, Span};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::{Marker, TScalarStyle};

const DEEPEST: usize = 64;

/// Aliases of aliases could fill the memory, so they may repeat only so many values in all.
const MOST_REPEATS: usize = 100_000;

#[derive(Clone)]
pub struct Node {
    pub span: Span,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    /// The items of a list. Any other value is a list of one, and null of none.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::Null => &[],
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The keys and values of a map, or else none.
    pub fn entries(&self) -> &[(Self, Self)] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|entry| entry.0.text() == Some(key)).map(|entry| &entry.1)
    }

    pub fn to_json(&self) -> serde_json::Value {
        let entry = |(key, value): &(Self, Self)| Some((key.text()?.to_owned(), value.to_json()));
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => serde_json::Value::Object(entries.iter().filter_map(entry).collect()),
        }
    }
}

/// The documents of `source` that hold anything.
pub fn documents(source: &Source) -> Result<Vec<Node>, InputError> {
    let ends = source.text.char_indices().enumerate().filter(|(_, (_, c))| !c.is_ascii());
    let wide = ends.map(|(index, (offset, c))| (index + 1, offset + c.len_utf8())).collect();
    let parser = Parser::new_from_str(&source.text);
    let mut reader = Reader { source, parser, wide, anchors: FxHashMap::default(), values: 0, repeats: 0 };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (Event::StreamStart | Event::DocumentStart | Event::DocumentEnd, _) => {}
            first => documents.extend(Some(reader.node(first, 0)?).filter(|node| !matches!(node.value, Value::Null))),
        }
    }
}

struct Reader<'a> {
    source: &'a Source,
    parser: Parser<std::str::Chars<'a>>,
    /// The parser counts characters, and a span bytes. These are both counts after each character outside ASCII.
    wide: Vec<(usize, usize)>,
    /// Each with the number of values in it.
    anchors: FxHashMap<usize, (Node, usize)>,
    values: usize,
    repeats: usize,
}

impl Reader<'_> {
    fn span(&self, marker: Marker) -> Span {
        let before = self.wide[..self.wide.partition_point(|wide| wide.0 <= marker.index())].last();
        let start = before.map_or(marker.index(), |(index, offset)| offset + marker.index() - index);
        start..start + 1
    }

    fn next(&mut self) -> Result<(Event, Span), InputError> {
        match self.parser.next_token() {
            Ok((event, marker)) => Ok((event, self.span(marker))),
            Err(error) => {
                Err(self.source.error_at(self.span(*error.marker()), format!("invalid YAML: {}", error.info())))
            }
        }
    }

    fn node(&mut self, (event, mut span): (Event, Span), depth: usize) -> Result<Node, InputError> {
        let before = self.values;
        self.values += 1;
        let (value, anchor) = match event {
            _ if depth > DEEPEST => {
                return Err(self.source.error_at(span, "this is nested too deeply; check the file"));
            }
            Event::Scalar(text, TScalarStyle::Plain, anchor, _) if ["", "~", "null"].contains(&&*text) => {
                (Value::Null, anchor)
            }
            Event::Scalar(text, _, anchor, _) => {
                span.end = span.start + text.len();
                (Value::Text(text), anchor)
            }
            Event::SequenceStart(anchor, _) => (Value::List(self.children(depth)?), anchor),
            Event::MappingStart(anchor, _) => {
                let entries: Vec<(Node, Node)> = self.children(depth)?.into_iter().tuples().collect();
                span = entries.first().map_or(span, |(key, _)| key.span.clone());
                (Value::Map(entries), anchor)
            }
            Event::Alias(anchor) if self.anchors.contains_key(&anchor) && self.repeats < MOST_REPEATS => {
                let (node, size) = &self.anchors[&anchor];
                (self.repeats, self.values) = (self.repeats + size, self.values + size);
                (node.value.clone(), 0)
            }
            _ => return Err(self.source.error_at(span, "this alias repeats itself or too much; write its value out")),
        };
        let node = Node { span, value };
        if anchor > 0 {
            self.anchors.insert(anchor, (node.clone(), self.values - before));
        }
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, InputError> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(children),
                first => children.push(self.node(first, depth + 1)?),
            }
        }
    }
}
