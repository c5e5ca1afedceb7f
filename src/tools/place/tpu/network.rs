//! The links within and between slices, each figure with its source. None was measured.
//!
//! "The scaling book" is jax-ml/scaling-book, chapter `tpus.md`.

use super::Version::{V2, V3, V4, V5e, V5p, V6e, V7x};
use super::{Slice, TpuError};
use crate::support::units::{Bandwidth, Picos};

const BOOK: &str = "JAX scaling book";
const LATER_BOOK: &str = "unconfirmed: second-hand from the JAX scaling book";
const HOST_NICS: &str = "derived from Google's documentation";

/// A value and how far to trust it.
#[derive(Clone, Debug, PartialEq)]
pub struct Figure<T> {
    pub value: T,
    pub source: &'static str,
}

impl<T> Figure<T> {
    /// Takes the user's value, if there is one.
    pub fn set(&mut self, given: Option<T>) {
        if let Some(value) = given {
            *self = Self { value, source: "given" };
        }
    }
}

/// How the chips of a job are joined.
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    pub wraparound: Figure<Vec<bool>>,
    pub twisted: bool,
    /// Per link and direction.
    pub bandwidth: Figure<Bandwidth>,
    pub latency: Figure<Picos>,
    /// Per chip, over the data-centre network.
    pub dcn_bandwidth: Figure<Bandwidth>,
    pub dcn_latency: Figure<Picos>,
}

impl Network {
    pub fn of(slice: &Slice, twisted: bool) -> Result<Self, TpuError> {
        if twisted && !can_twist(slice) {
            return Err(TpuError::Twist(slice.clone()));
        }
        let speed = |(gb_per_s, source): (f64, _)| Figure {
            value: Bandwidth::new(gb_per_s * 1e9).expect("the figures below are in range"),
            source,
        };
        let bandwidth = speed(match slice.version() {
            V2 => (100.0, "assumed: as v3"),
            V3 => (100.0, BOOK),
            V4 | V5e => (45.0, BOOK),
            V5p | V6e => (90.0, BOOK),
            V7x => (90.0, LATER_BOOK),
        });
        let dcn_bandwidth = speed(match slice.version() {
            V2 | V3 => (6.25, "assumed: as v4"),
            V4 => (6.25, LATER_BOOK),
            V5e => (3.125, HOST_NICS),
            V5p => (6.25, "Google's documentation"),
            V6e => (12.5, HOST_NICS),
            V7x => (12.5, LATER_BOOK),
        });
        Ok(Self {
            wraparound: wraparound(slice),
            twisted,
            bandwidth,
            latency: Figure { value: Picos::from_micros(1.0), source: "assumed: a rule of thumb" },
            dcn_bandwidth,
            dcn_latency: Figure { value: Picos::from_micros(10.0), source: "assumed: no source" },
        })
    }
}

fn wraparound(slice: &Slice) -> Figure<Vec<bool>> {
    let (version, shape) = (slice.version(), slice.shape());
    let wraps = |&length: &u32| version.pod_side().map_or(shape.is_cubes(), |side| length == side);
    let value: Vec<_> = shape.axes().iter().map(wraps).collect();
    let source = match version {
        V2 | V3 if value.contains(&false) => "assumed: only an axis as long as the pod's wraps",
        V7x => "assumed: as v5p",
        _ => BOOK,
    };
    Figure { value, source }
}

fn can_twist(slice: &Slice) -> bool {
    let shape = slice.shape().sorted();
    shape.is_cubes() && matches!(*shape.axes(), [k, middle, long] if long == 2 * k && (middle == k || middle == long))
}
