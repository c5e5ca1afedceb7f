//! A value in a text file, which knows its place.

use crate::formats::text::{InputError, Source, Span};
use crate::model::topology::NodeId;
use crate::support::units::QuantityError;
use std::fmt::Display;
use std::str::FromStr;

#[derive(Clone)]
pub struct Field<'a> {
    pub source: &'a Source,
    pub text: &'a str,
    pub span: Span,
}

/// Whether a quantity has no unit.
pub fn is_bare(text: &str) -> bool {
    text.ends_with(|c: char| c.is_ascii_digit() || c == '.')
}

impl<'a> Field<'a> {
    /// `text` is a slice of the source's own text.
    pub fn within(source: &'a Source, text: &'a str) -> Self {
        let start = text.as_ptr().addr() - source.text.as_ptr().addr();
        Self { source, text, span: start..start + text.len() }
    }

    pub fn error(&self, message: impl Display) -> InputError {
        self.source.error_at(self.span.clone(), message)
    }

    /// Takes `4.0` and `4e0` too, as data frames write them, but not `4.000`, which may mean thousands.
    pub fn whole(&self, what: &str) -> Result<u32, InputError> {
        let digits = [".0", ".00", ",0", ",00"].iter().find_map(|zeros| self.text.strip_suffix(zeros));
        let scientific = self.text.parse::<f64>().ok().filter(|_| self.text.contains(['e', 'E']));
        let plain = scientific.map(|number| number.to_string());
        plain.as_deref().or(digits).unwrap_or(self.text).parse().map_err(|_| {
            let text: String = self.text.chars().take(60).collect();
            self.error(format!("{text:?} is not {what}; write a whole number from 0 to {}", u32::MAX))
        })
    }

    /// One of `nodes` nodes.
    pub fn node(&self, nodes: u32) -> Result<NodeId, InputError> {
        match self.whole("a node number")? {
            node if node < nodes => Ok(NodeId(node)),
            node => Err(self.error(format!("node {node} does not exist; there are {nodes} nodes, numbered from 0"))),
        }
    }

    /// A bare number is in `unit`, and is refused without one.
    pub fn quantity<T: FromStr<Err = QuantityError>>(&self, unit: Option<&str>) -> Result<T, InputError> {
        match unit {
            _ if !is_bare(self.text) => self.text.parse(),
            Some(unit) => format!("{} {unit}", self.text).parse(),
            None => return Err(self.error("this value has no unit; add one, as in 400Gbps or 500ns")),
        }
        .map_err(|error| self.error(error))
    }
}

/// The two ends of a link among `nodes` nodes.
pub fn ends(from: &Field<'_>, to: &Field<'_>, nodes: u32) -> Result<(NodeId, NodeId), InputError> {
    match (from.node(nodes)?, to.node(nodes)?) {
        (a, b) if a == b => Err(to.error(format!("this links node {a} to itself; remove it or change one end"))),
        ends => Ok(ends),
    }
}
