//! Named axes, as people type them: `tp=8,dp=-1`.

use crate::support::names::{self, joined};
use std::str::FromStr;

/// Past this, the axes of more than one rank could not multiply to any fabric's size.
pub const MAX_AXES: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axis {
    pub name: String,
    pub size: u32,
}

/// Axes before the ranks are known. One may have no size, and takes the ranks that are left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AxisList(pub Vec<(String, Option<u32>)>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AxisError {
    #[error("{0:?} is no axis; write NAME=SIZE, such as tp=8,dp=-1")]
    Form(String),
    #[error("axis {name:?} has the size {size:?}; give a whole number from 1 up, or -1 for the ranks that are left")]
    Size { name: String, size: String },
    #[error("axis {0:?} is given twice; give each axis its own name")]
    Repeated(String),
    #[error("two axes have the size -1; give one of them a size")]
    TwoOpen,
    #[error("there are more than {MAX_AXES} axes; leave out those of one rank")]
    TooMany,
    #[error("the axes multiply to {product}, but there are {ranks} {noun}; change the sizes so that they agree")]
    Product { product: u128, ranks: u32, noun: &'static str },
    #[error("the other axes multiply to {product}, which does not divide the {ranks} {noun}; change their sizes")]
    Rest { product: u128, ranks: u32, noun: &'static str },
    #[error("there is no axis {name:?}; the axes are {known}")]
    Unknown { name: String, known: String },
}

impl FromStr for AxisList {
    type Err = AxisError;

    fn from_str(text: &str) -> Result<Self, AxisError> {
        let mut axes = Self(Vec::new());
        for entry in text.trim().trim_end_matches(',').split(',').map(str::trim) {
            let parts = entry.split_once('=').filter(|(name, size)| !name.is_empty() && !size.contains('='));
            let (name, size) = parts.ok_or_else(|| AxisError::Form(entry.to_owned()))?;
            axes.push(name.trim(), size.trim())?;
        }
        Ok(axes)
    }
}

impl AxisList {
    pub fn push(&mut self, name: &str, size: &str) -> Result<(), AxisError> {
        let wrong = || AxisError::Size { name: name.to_owned(), size: size.to_owned() };
        let size = match size {
            "-1" | "\u{2212}1" if self.0.iter().any(|axis| axis.1.is_none()) => return Err(AxisError::TwoOpen),
            "-1" | "\u{2212}1" => None,
            number => Some(number.parse().ok().filter(|&size| size > 0).ok_or_else(wrong)?),
        };
        if self.0.iter().any(|axis| axis.0 == name) {
            return Err(AxisError::Repeated(name.to_owned()));
        }
        self.0.push((name.to_owned(), size));
        if self.0.len() > MAX_AXES { Err(AxisError::TooMany) } else { Ok(()) }
    }

    /// Of the sizes that are given.
    pub fn product(&self) -> u128 {
        self.0.iter().filter_map(|axis| axis.1).fold(1, |product, size| product.saturating_mul(size.into()))
    }

    /// The axes on exactly so many ranks, which errors call `noun`.
    pub fn on(&self, ranks: u32, noun: &'static str) -> Result<Vec<Axis>, AxisError> {
        let (product, is_open) = (self.product(), self.0.iter().any(|axis| axis.1.is_none()));
        if is_open && !u128::from(ranks).is_multiple_of(product) {
            return Err(AxisError::Rest { product, ranks, noun });
        }
        if !is_open && product != u128::from(ranks) {
            return Err(AxisError::Product { product, ranks, noun });
        }
        let axis = |(name, size): &(String, Option<u32>)| Axis {
            name: name.clone(),
            size: size.unwrap_or(ranks / product as u32),
        };
        Ok(self.0.iter().map(axis).collect())
    }
}

/// The position of the axis `name`, in any letter case unless that makes a difference.
pub fn find(axes: &[Axis], name: &str) -> Result<usize, AxisError> {
    let exact = axes.iter().position(|axis| axis.name == name);
    exact.or_else(|| axes.iter().position(|axis| names::same(&axis.name, name))).ok_or_else(|| AxisError::Unknown {
        name: name.to_owned(),
        known: joined(axes.iter().map(|axis| &axis.name), ", "),
    })
}

/// Such as `tp=8,dp=16`.
pub fn spelled<'a>(axes: impl IntoIterator<Item = &'a Axis>) -> String {
    joined(axes.into_iter().map(|Axis { name, size }| format!("{name}={size}")), ",")
}
