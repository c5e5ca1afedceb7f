//! What the label of a row or a column says.

use super::cells::is_size;
use itertools::Itertools;

const SENDERS: [&str; 8] = ["from", "src", "source", "sources", "sender", "senders", "send", "tx"];
const RECEIVERS: [&str; 10] =
    ["to", "dst", "dest", "destination", "destinations", "target", "receiver", "receivers", "recv", "rx"];
const TOTALS: [&str; 14] = [
    "total", "totals", "sum", "sums", "summe", "all", "\u{3c3}", "\u{2211}", "sent", "received", "mean", "average",
    "avg", "max",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Sender,
    Receiver,
}

fn role(word: &str) -> Option<Role> {
    SENDERS.contains(&word).then_some(Role::Sender).or(RECEIVERS.contains(&word).then_some(Role::Receiver))
}

/// In lower case.
fn words(label: &str) -> impl Iterator<Item = String> {
    label.split(|c: char| !c.is_alphabetic() && c != '\u{2211}').filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// The roles that a text names, in its order.
pub fn roles(text: &str) -> Vec<Role> {
    // The `to` of this name is no direction.
    words(text).join(" ").replace("all to all", "").split(' ').filter_map(role).dedup().collect()
}

/// Whether a label is that of a row or a column that sums up the others.
pub fn is_total(label: &str) -> bool {
    !label.contains(|c: char| c.is_ascii_digit()) && words(label).any(|word| TOTALS.contains(&&*word))
}

/// A label without its role, its unit, its punctuation and its letter case: `To GPU-03 (MiB)` is `gpu` and 3.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Name {
    pub stem: String,
    pub numbers: Vec<u64>,
}

impl Name {
    pub fn of(label: &str) -> Self {
        if let Some(number) = whole(label) {
            return Self { stem: String::new(), numbers: vec![number] };
        }
        Self {
            stem: words(label).filter(|word| role(word).is_none() && !is_size(word)).collect(),
            numbers: label.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect(),
        }
    }
}

/// The number that is the whole label. Data frames may write it as `3.0`.
pub fn whole(label: &str) -> Option<u64> {
    label.parse().ok().filter(|number: &f64| *number >= 0.0 && number.fract() == 0.0).map(|number| number as u64)
}

/// Whether the labels differ only in their numbers, as `gpu0` and `gpu1` do.
pub fn are_numbered<'a>(labels: impl IntoIterator<Item = &'a String>) -> bool {
    let forms = labels.into_iter().map(|label| Name::of(label)).map(|name| (name.stem, name.numbers.len()));
    forms.dedup().exactly_one().is_ok_and(|(_, numbers)| numbers > 0)
}

/// Whether the labels are the numbers from 0 or 1 up, in any order.
pub fn are_ranks<'a>(labels: impl IntoIterator<Item = &'a String>) -> bool {
    let numbers = labels.into_iter().map(|label| whole(label)).sorted().collect_vec();
    let count_from = |first| numbers.iter().zip(first..).all(|(&own, due)| own == Some(due));
    !numbers.is_empty() && (count_from(0) || count_from(1))
}
