//! Phrases that several reports share.

use super::printable;
use super::style::GOOD;
use crate::support::units::Picos;
use itertools::Itertools;
use std::fmt::Display;

/// A time that a report holds in microseconds, in the unit that suits it.
pub fn time(micros: f64) -> String {
    Picos::from_micros(micros).to_string()
}

/// "12.96 ms simulated, 2.3% above the lower bound of 12.67 ms". `basis` follows the time, with its space.
pub fn against_bound(time: Picos, basis: impl Display, bound: Picos) -> String {
    let distance = match time.0 as f64 / bound.0 as f64 {
        _ if time <= bound => "at the lower bound".to_owned(),
        _ if bound == Picos::ZERO => "where the lower bound is zero".to_owned(),
        ..1.0005 => "within 0.1% of the lower bound".to_owned(),
        ratio @ ..2.0 => format!("{:.1}% above the lower bound of {bound}", 100.0 * (ratio - 1.0)),
        ratio => format!("{ratio:.1} times the lower bound of {bound}"),
    };
    format!("{GOOD}{time}{GOOD:#}{basis}, {distance}")
}

/// "3.2 ms is over --max-time 2 ms", with all digits where a near miss would read as a tie.
pub fn over_max_time(time: Picos, most: Picos) -> String {
    let time = if time.to_string() == most.to_string() { time.exact() } else { time.to_string() };
    format!("{time} is over --max-time {}", most.exact())
}

/// The first `most` of some users' texts, and how many follow.
pub fn first_of(items: &[impl Display], most: usize, separator: &str) -> String {
    let rest = if items.len() > most { format!("{separator}and {} more", items.len() - most) } else { String::new() };
    items.iter().take(most).map(|item| printable(&item.to_string())).join(separator) + &rest
}
