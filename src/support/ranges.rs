//! Lists of numbers such as `0-3,8`, and shapes such as `4x3`.

/// The most numbers in one list, and one more than the highest: no fabric has more nodes.
pub const LIMIT: u32 = 1 << 20;

/// Why a text is no list of numbers or no shape.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RangeError {
    #[error("{0:?} is not a number from 0 up or a range; write one such as 5, 0-3 or 0-3,8")]
    Syntax(String),
    #[error("the range {0}-{1} runs backward; write {1}-{0}")]
    Backward(u64, u64),
    #[error("{0} is out of range; no fabric has more than {LIMIT} nodes")]
    TooHigh(u64),
    #[error("the list has more than {LIMIT} entries; name each one once")]
    TooLong,
    #[error("{0:?} is not a shape; write sizes from 1 up, such as \"4x3\"")]
    Shape(String),
}

/// Adds the numbers of one entry, `5` or `0-3`, to `list`. Both ends of a range count.
pub fn extend(list: &mut Vec<u32>, entry: &str) -> Result<(), RangeError> {
    let (first, last) = entry.split_once(['-', '\u{2013}']).unwrap_or((entry, entry));
    let number = |text: &str| text.trim().parse::<u64>().map_err(|_| RangeError::Syntax(excerpt(entry)));
    match (number(first)?, number(last)?) {
        (first, last) if first > last => Err(RangeError::Backward(first, last)),
        (_, last) if last >= LIMIT.into() => Err(RangeError::TooHigh(last)),
        (first, last) if list.len() as u64 + last - first >= LIMIT.into() => Err(RangeError::TooLong),
        (first, last) => {
            list.extend(first as u32..=last as u32);
            Ok(())
        }
    }
}

/// The entries of a list with commas. One may trail.
pub fn entries(text: &str) -> impl Iterator<Item = &str> {
    text.trim().trim_end_matches(',').split(',').map(str::trim)
}

/// The numbers of a list such as `0-3,8`, in the order written.
pub fn parse(text: &str) -> Result<Vec<u32>, RangeError> {
    let mut list = Vec::new();
    entries(text).try_for_each(|entry| extend(&mut list, entry))?;
    Ok(list)
}

/// Each run of consecutive numbers as an entry, `5` or `0-3`, in the order given.
pub fn runs(numbers: impl IntoIterator<Item = u32>) -> Vec<String> {
    let entry = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    Vec::from_iter(numbers).chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(entry).collect()
}

/// The sizes of a shape such as `4x3`, `4X3` or `4×3`. A `×` that was saved as Windows-1252 arrives as U+FFFD.
pub fn shape(text: &str) -> Result<Vec<u32>, RangeError> {
    let size = |part: &str| part.trim().parse().ok().filter(|&size| size > 0);
    text.split(['x', 'X', '×', '\u{fffd}'])
        .map(size)
        .collect::<Option<_>>()
        .ok_or_else(|| RangeError::Shape(excerpt(text)))
}

fn excerpt(text: &str) -> String {
    text.chars().take(60).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_keep_their_order_and_stay_small() {
        assert_eq!(parse(" 8, 0 - 2,"), Ok(vec![8, 0, 1, 2]));
        assert_eq!(parse("3-1"), Err(RangeError::Backward(3, 1)));
        assert_eq!(parse("0-9999999999"), Err(RangeError::TooHigh(9_999_999_999)));
        assert_eq!(parse("0-999999,0-999999"), Err(RangeError::TooLong));
        for text in ["", "-1", "1,,2", "1.5", "1-2-3"] {
            assert!(matches!(parse(text), Err(RangeError::Syntax(_))), "{text}");
        }
    }
}
