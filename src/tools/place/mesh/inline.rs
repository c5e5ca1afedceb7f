//! A mesh with its traffic in one line: `data=4:all-reduce:1GiB,model=4`.

use crate::model::collective::Kind;
use crate::model::step::{Axis, AxisError, AxisList, Overlap, Pattern, Step, Traffic};
use crate::support::names::UnknownName;
use crate::support::units::{Bytes, QuantityError};

/// The axes in JAX's order, the fastest last, each with the collective and the size that were given for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Inline {
    pub axes: AxisList,
    pub traffic: Vec<(Option<Kind>, Option<Bytes>)>,
}

#[derive(Debug, thiserror::Error)]
pub enum InlineError {
    #[error("{0:?} is no axis; write NAME=CHIPS[:COLLECTIVE][:SIZE], such as data=4:all-reduce:1GiB")]
    Form(String),
    #[error(transparent)]
    Axes(#[from] AxisError),
    #[error("axis {0:?}: {1}")]
    Kind(String, UnknownName),
    #[error("axis {0:?}: {1}")]
    Bytes(String, QuantityError),
    #[error("axis {0:?} cannot run a custom collective; choose a kind such as all-reduce")]
    Custom(String),
}

impl std::str::FromStr for Inline {
    type Err = InlineError;

    fn from_str(text: &str) -> Result<Self, InlineError> {
        let mut mesh = Self { axes: AxisList(Vec::new()), traffic: Vec::new() };
        for entry in text.trim().trim_end_matches(',').split(',').map(str::trim) {
            let form = || InlineError::Form(entry.to_owned());
            let (name, rest) = entry
                .split_once('=')
                .filter(|(name, rest)| !name.is_empty() && !rest.contains('='))
                .ok_or_else(form)?;
            let (name, mut parts, mut kind, mut bytes) = (name.trim(), rest.split(':').map(str::trim), None, None);
            mesh.axes.push(name, parts.next().unwrap_or_default())?;
            for part in parts {
                let repeated = if part.starts_with(char::is_alphabetic) {
                    kind.replace(part.parse().map_err(|error| InlineError::Kind(name.into(), error))?).is_some()
                } else {
                    bytes.replace(part.parse().map_err(|error| InlineError::Bytes(name.into(), error))?).is_some()
                };
                if repeated {
                    return Err(form());
                }
            }
            if kind.is_some_and(Kind::is_custom) {
                return Err(InlineError::Custom(name.into()));
            }
            mesh.traffic.push((kind, bytes));
        }
        Ok(mesh)
    }
}

impl Inline {
    /// The step in which all `axes`, which are this mesh's, run at once. `usual` fills in what was not given.
    pub fn step(&self, mut axes: Vec<Axis>, usual: (Kind, Bytes)) -> Step {
        axes.reverse();
        let traffic = self.traffic.iter().rev().enumerate().map(|(axis, &(kind, size))| Traffic {
            name: String::new(),
            axes: vec![axis],
            pattern: Pattern::Collective(kind.unwrap_or(usual.0)),
            size: size.unwrap_or(usual.1),
            count: 1,
            overlap: Some(Overlap::WHOLE),
            outside_pipeline: false,
        });
        Step::new(axes, traffic.collect())
    }
}
