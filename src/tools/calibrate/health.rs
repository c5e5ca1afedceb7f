//! How a measured time compares with that of a healthy machine.

use super::{LARGE, Row};
use crate::support::units::{Bytes, Picos};

/// From each size up, healthy machines lie within this factor of the prediction, either way. Launching costs decide
/// small sizes, and differ most. Set by hand around the published runs.
const BANDS: [(Bytes, f64); 3] = [(LARGE, 1.2), (Bytes(1 << 20), MEDIUM_BAND), (Bytes(0), 2.5)];
pub(super) const MEDIUM_BAND: f64 = 1.7;

/// How a result compares with those of healthy machines of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Slow,
    Normal,
    Fast,
}

impl Health {
    /// `healthy` is the prediction by the constants of its generation.
    pub fn of(row: &Row, healthy: Picos) -> Self {
        let band = BANDS.iter().find(|band| row.reaches(band.0)).map_or(1.0, |band| band.1);
        match row.time.micros() / healthy.micros() {
            ratio if ratio > band => Self::Slow,
            ratio if ratio * band < 1.0 => Self::Fast,
            _ => Self::Normal,
        }
    }
}
