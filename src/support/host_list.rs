//! Lists of hosts as Slurm writes them, such as `gpu[01-04,09],login`.

use super::ranges::LIMIT;
use itertools::Itertools;

/// Why a text is no host list.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostListError {
    #[error("{0:?} is no list of names; write one such as gpu[01-04,09],login")]
    Syntax(String),
    #[error("{0} nodes are more than the limit of {LIMIT}; describe a smaller fabric")]
    TooLong(u64),
}

/// What lies between the commas and the spaces that are outside brackets.
pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let separates = move |c: char| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        depth == 0 && (c == ',' || c.is_whitespace())
    };
    list.split(separates).filter(|entry| !entry.is_empty())
}

/// The names, in the order written.
pub fn expand(list: &str) -> Result<Vec<String>, HostListError> {
    let (wrong, mut names) = (|| HostListError::Syntax(list.to_owned()), Vec::new());
    for mut rest in entries(list) {
        let mut starts = vec![String::new()];
        while let Some((text, after)) = rest.split_once('[') {
            let (ranges, after) = after.split_once(']').ok_or_else(wrong)?;
            let mut numbers = Vec::new();
            for range in ranges.split(',').map(str::trim) {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let ends = first.parse::<u64>().ok().zip(last.parse::<u64>().ok());
                let (low, high) = ends.filter(|(low, high)| low <= high).ok_or_else(wrong)?;
                let count = (high - low).saturating_add(1 + numbers.len() as u64).saturating_mul(starts.len() as u64);
                let count = count.saturating_add(names.len() as u64);
                if count > LIMIT.into() {
                    return Err(HostListError::TooLong(count));
                }
                numbers.extend((low..=high).map(|number| format!("{number:0width$}", width = first.len().min(20))));
            }
            let longer = |start| numbers.iter().map(move |number| format!("{start}{text}{number}"));
            (starts, rest) = (starts.iter().flat_map(longer).collect(), after);
        }
        if rest.contains(']') {
            return Err(wrong());
        }
        names.extend(starts.into_iter().map(|start| start + rest));
    }
    if names.is_empty() { Err(wrong()) } else { Ok(names) }
}

/// A short list that expands to `names`, in their order.
pub fn compress(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    fn split(name: &str) -> (&str, &str) {
        let at = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        name.split_at(if name[at..].parse::<u32>().is_ok() { at } else { name.len() })
    }
    let follows = |(_, a): &(&str, &str), (_, b): &(&str, &str)| {
        a.parse::<u64>().is_ok_and(|number| format!("{:0width$}", number + 1, width = a.len()) == *b)
    };
    let range = |run: &[(&str, &str)]| match run {
        [first, .., last] => format!("{}-{}", first.1, last.1),
        _ => run[0].1.to_owned(),
    };
    let entry = |family: &[(&str, &str)]| match family {
        [(stem, number)] => format!("{stem}{number}"),
        _ => format!("{}[{}]", family[0].0, family.chunk_by(follows).map(range).join(",")),
    };
    let names = names.into_iter().collect_vec();
    let parts = names.iter().map(|name| split(name.as_ref())).collect_vec();
    parts.chunk_by(|a, b| a.0 == b.0 && !a.1.is_empty() && !b.1.is_empty()).map(entry).join(",")
}

/// A key that sorts names as Slurm and people do: `gpu2` before `gpu10`.
pub fn name_order(name: &str) -> impl Ord + use<> {
    let part = |run: &[u8]| {
        let zeros = run.iter().take_while(|&&byte| byte == b'0').count();
        let is_text = !run[0].is_ascii_digit();
        (is_text, if is_text { 0 } else { run.len() - zeros }, run[zeros..].to_vec())
    };
    (name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(part).collect_vec(), name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_keeps_the_order_and_the_zeros() {
        let names = ["gpu08", "gpu09", "gpu10", "gpu01", "login", "n9", "n10", "n7"];
        assert_eq!(compress(names), "gpu[08-10,01],login,n[9-10,7]");
        assert_eq!(expand("r[1-2]n[08-09] x").unwrap(), ["r1n08", "r1n09", "r2n08", "r2n09", "x"]);
    }

    #[test]
    fn numbers_sort_by_value() {
        let sorted = ["r2n1", "gpu10", "r10n1", "gpu2", "gpu"].into_iter().sorted_by_key(|name| name_order(name));
        assert_eq!(sorted.collect_vec(), ["gpu", "gpu2", "gpu10", "r2n1", "r10n1"]);
    }

    proptest::proptest! {
        #[test]
        fn a_compressed_list_expands_to_its_names(parts in proptest::collection::vec((0..3usize, 0..13u32, 0..4usize), 1..20)) {
            let name = |&(stem, number, width): &(usize, u32, usize)| format!("{}{number:0width$}", ["a", "b-", "a1x"][stem]);
            let names = parts.iter().map(name).collect_vec();
            assert_eq!(expand(&compress(&names)), Ok(names));
        }
    }
}
