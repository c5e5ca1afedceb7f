//! Counts and ids. JSON has one kind of number, and scripts write 1000 as `1000.0` or `1e3` too.

use crate::model::topology::NodeId;
use serde::de::{Deserialize, Deserializer, Error, Unexpected, Visitor};
use std::fmt;

/// Above this a float no longer tells whole numbers apart.
const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// A whole number, 0 or more, in any spelling.
#[derive(Clone, Copy, Default)]
pub(super) struct Whole<T>(pub T);

impl<'de, T: TryFrom<u64>> Deserialize<'de> for Whole<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = deserializer.deserialize_u64(WholeVisitor)?;
        T::try_from(number).map(Self).map_err(|_| Error::invalid_value(Unexpected::Unsigned(number), &"a smaller one"))
    }
}

pub(super) fn node_ids(numbers: Vec<Whole<u32>>) -> Vec<NodeId> {
    numbers.into_iter().map(|Whole(number)| NodeId(number)).collect()
}

struct WholeVisitor;

impl Visitor<'_> for WholeVisitor {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number, 0 or more")
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<u64, E> {
        Ok(number)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<u64, E> {
        match number {
            EXACT.. => Err(E::invalid_value(Unexpected::Float(number), &"a smaller one")),
            0.0.. if number.fract() == 0.0 => Ok(number as u64),
            _ => Err(E::invalid_value(Unexpected::Float(number), &self)),
        }
    }
}
