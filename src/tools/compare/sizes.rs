//! Lists and ranges of sizes, such as `1KiB..1GiB` or `4MB,25MB`.

use crate::model::collective::JobError;
use crate::support::units::{Bytes, QuantityError};
use std::str::FromStr;

/// More sizes than this are a slip, and would take hours.
const MOST: usize = 256;

/// Sizes and ranges of sizes, each as its first and its last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sizes(Vec<(Bytes, Bytes)>);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SizesError {
    #[error(transparent)]
    Quantity(#[from] QuantityError),
    #[error(transparent)]
    OutOfRange(#[from] JobError),
    #[error("a size is missing; give a range such as 1KiB..1GiB, or a list such as 4MB,25MB")]
    Missing,
    #[error("{0:?} looks like one number with a comma in it; leave the comma out, or give each size a unit")]
    Separator(String),
    #[error("the range from {0} to {1} runs backwards; give the smaller size first")]
    Backwards(Bytes, Bytes),
    #[error("a factor of {0} does not step through a range; give one above 1, such as 2")]
    Factor(f64),
    #[error("these are more than {MOST} sizes; raise --factor or narrow --sizes")]
    TooMany,
}

impl FromStr for Sizes {
    type Err = SizesError;

    fn from_str(text: &str) -> Result<Self, SizesError> {
        let size = |text: &str| match text.trim() {
            "" => Err(SizesError::Missing),
            text => match text.parse()? {
                size if (Bytes(1)..=Bytes::LIMIT).contains(&size) => Ok(size),
                size => Err(JobError::Size(size).into()),
            },
        };
        let parts: Vec<_> = text.trim().trim_end_matches(',').split(',').collect();
        // In `1,5MB` the comma is more likely a decimal mark than the end of a size of one byte.
        let bare = |part: &str| part.len() <= 3 && part.parse::<u16>().is_ok();
        let scaled = |part: &str| part.starts_with(|c: char| c.is_ascii_digit()) && part.ends_with(char::is_alphabetic);
        if let [whole, fraction] = parts[..]
            && bare(whole)
            && scaled(fraction)
        {
            return Err(SizesError::Separator(text.into()));
        }
        let range = |part: &str| {
            let (first, last) = part.split_once("...").or_else(|| part.split_once("..")).unwrap_or((part, part));
            let (first, last) = (size(first)?, size(last.trim_start_matches('='))?);
            if first <= last { Ok((first, last)) } else { Err(SizesError::Backwards(first, last)) }
        };
        parts.into_iter().map(range).collect::<Result<_, _>>().map(Self)
    }
}

impl Sizes {
    pub fn has_range(&self) -> bool {
        self.0.iter().any(|(first, last)| first < last)
    }

    /// The distinct sizes in rising order. A range steps by `factor` and includes both of its ends.
    pub fn list(&self, factor: f64) -> Result<Vec<Bytes>, SizesError> {
        if !(factor > 1.0 && factor.is_finite()) {
            return Err(SizesError::Factor(factor));
        }
        let mut sizes = Vec::new();
        for &(first, last) in &self.0 {
            let steps = std::iter::successors(Some(first.0 as f64), |size| Some(size * factor));
            let steps = steps.map(|size| Bytes(size.round() as u64)).take_while(|&size| size < last);
            sizes.extend(steps.take(MOST).chain([last]));
            if sizes.len() > MOST {
                return Err(SizesError::TooMany);
            }
        }
        sizes.sort_unstable();
        sizes.dedup();
        Ok(sizes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str, factor: f64) -> Result<Vec<u64>, SizesError> {
        Ok(text.parse::<Sizes>()?.list(factor)?.into_iter().map(|size| size.0).collect())
    }

    #[test]
    fn ranges_keep_both_ends_and_lists_are_sorted() {
        assert_eq!(list("1KiB..20KiB", 4.0), Ok(vec![1024, 4096, 16384, 20480]));
        assert_eq!(list(" 1kb ..= 100 KB ", 10.0), Ok(vec![1000, 10_000, 100_000]));
        assert_eq!(list("1MB, 8..32,16,", 2.0), Ok(vec![8, 16, 32, 1_000_000]));
    }

    #[test]
    fn slips_are_refused() {
        assert_eq!(list("1KiB..", 2.0), Err(SizesError::Missing));
        assert_eq!(list("1,5MB", 2.0), Err(SizesError::Separator("1,5MB".into())));
        assert_eq!(list("9..8", 2.0), Err(SizesError::Backwards(Bytes(9), Bytes(8))));
        assert_eq!(list("8..9", 1.0), Err(SizesError::Factor(1.0)));
        assert_eq!(list("8..1GiB", 1.0001), Err(SizesError::TooMany));
    }
}
