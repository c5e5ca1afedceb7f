//! The logical axes of a device mesh, as people type them.

use crate::collective::Kind;
use crate::input::UnknownName;
use crate::units::{Bytes, QuantityError};

/// Past this, the axes of more than one chip could not multiply to any fabric's size.
pub(super) const MAX_AXES: usize = 20;

/// One logical axis. Each line of chips along it is a group that runs the collective.
#[derive(Clone, Debug, PartialEq)]
pub struct Axis {
    pub name: String,
    pub size: u32,
    pub kind: Kind,
    pub bytes: Bytes,
    /// Whether the collective, and the bytes, were left to the defaults.
    pub defaulted: (bool, bool),
}

#[derive(Debug, thiserror::Error)]
pub enum AxisError {
    #[error("{0:?} is no axis; write NAME=CHIPS[:COLLECTIVE][:SIZE], such as data=4:all-reduce:1GiB")]
    Form(String),
    #[error("axis {name:?} has {size:?} chips; give a whole number from 1 up")]
    Size { name: String, size: String },
    #[error("axis {0:?} is given twice; give each axis its own name")]
    Repeated(String),
    #[error("axis {0:?}: {1}")]
    Kind(String, UnknownName),
    #[error("axis {0:?}: {1}")]
    Bytes(String, QuantityError),
    #[error("axis {0:?} cannot run a custom collective; choose a kind such as all-reduce")]
    Custom(String),
    #[error("there are more than {MAX_AXES} axes; leave out those of one chip")]
    TooMany,
    #[error("the axes multiply to {product}, but there are {chips} chips; change the sizes so that they agree")]
    Product { product: u128, chips: u32 },
}

/// Reads `data=4:all-reduce:1GiB,model=4`. An axis without a collective or a size gets `kind` or `bytes`.
pub fn parse(text: &str, kind: Kind, bytes: Bytes) -> Result<Vec<Axis>, AxisError> {
    let mut axes: Vec<Axis> = Vec::new();
    for entry in text.trim().trim_end_matches(',').split(',') {
        let axis = parse_one(entry.trim(), kind, bytes)?;
        if axes.iter().any(|other| other.name == axis.name) {
            return Err(AxisError::Repeated(axis.name));
        }
        if axes.len() == MAX_AXES {
            return Err(AxisError::TooMany);
        }
        axes.push(axis);
    }
    Ok(axes)
}

fn parse_one(entry: &str, usual_kind: Kind, usual_bytes: Bytes) -> Result<Axis, AxisError> {
    let form = || AxisError::Form(entry.to_owned());
    let (name, rest) =
        entry.split_once('=').filter(|(name, rest)| !name.is_empty() && !rest.contains('=')).ok_or_else(form)?;
    let (name, mut parts) = (name.trim().to_owned(), rest.split(':').map(str::trim));
    let size = parts.next().unwrap_or_default();
    let Some(size) = size.parse().ok().filter(|&size| size > 0) else {
        return Err(AxisError::Size { name, size: size.to_owned() });
    };
    let (mut kind, mut bytes) = (None, None);
    for part in parts {
        let repeated = if part.starts_with(char::is_alphabetic) {
            kind.replace(part.parse().map_err(|error| AxisError::Kind(name.clone(), error))?).is_some()
        } else {
            bytes.replace(part.parse().map_err(|error| AxisError::Bytes(name.clone(), error))?).is_some()
        };
        if repeated {
            return Err(form());
        }
    }
    let defaulted = (kind.is_none(), bytes.is_none());
    match kind.unwrap_or(usual_kind) {
        Kind::Custom => Err(AxisError::Custom(name)),
        kind => Ok(Axis { name, size, kind, bytes: bytes.unwrap_or(usual_bytes), defaulted }),
    }
}

/// Checks that the axes cover `chips` exactly.
pub fn check(axes: &[Axis], chips: u32) -> Result<(), AxisError> {
    let product = axes.iter().fold(1u128, |product, axis| product.saturating_mul(axis.size.into()));
    if product == chips.into() { Ok(()) } else { Err(AxisError::Product { product, chips }) }
}

/// The positions in the mesh of one group of `axes[axis]`. The last axis varies fastest, as in NumPy.
pub(super) fn group(axes: &[Axis], axis: usize, group: u32) -> impl Iterator<Item = u32> + use<> {
    let (size, stride) = (axes[axis].size, axes[axis + 1..].iter().map(|inner| inner.size).product::<u32>());
    (0..size).map(move |rank| (group / stride * size + rank) * stride + group % stride)
}
