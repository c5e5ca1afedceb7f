//! Quantities as people type them.

use super::{Bandwidth, Bytes, Picos};
use std::str::FromStr;

/// The prefixes of bytes and bits, in rising order.
const PREFIXES: &str = "kmgtpe";

/// Why a text is no size, time or bandwidth.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} {text:?} {problem}")]
#[non_exhaustive]
pub struct QuantityError {
    /// "size", "time" or "bandwidth".
    pub what: &'static str,
    /// The start of what was written.
    pub text: String,
    /// What is wrong with it.
    pub(crate) problem: QuantityProblem,
}

/// What is wrong with a quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the variants")]
pub enum QuantityProblem {
    #[error("does not start with a finite number; write one such as \"{example}\"")]
    NoNumber { example: &'static str },
    #[error("has a comma, which may mark decimals or thousands; write 1.5 or 1500")]
    Comma,
    #[error("is negative; remove the minus sign")]
    Negative,
    #[error("is zero; give a positive one")]
    Zero,
    #[error("has an unknown unit; use {units}")]
    UnknownUnit { units: &'static str },
    #[error("has an ambiguous unit; write {choices}")]
    Ambiguous { choices: String },
    #[error("is not a whole number of bytes; round it or add a unit such as MiB")]
    Fraction,
    #[error("is out of range; give one from {range}")]
    OutOfRange { range: &'static str },
}

use QuantityProblem as Problem;

/// `digits` times ten to the `exponent`, kept apart so that whole quantities stay exact.
#[derive(Clone, Copy)]
struct Decimal {
    digits: u128,
    exponent: i32,
}

impl Decimal {
    /// The nearest integer to this number times `unit`, saturating, and whether that is exact.
    fn times(self, unit: u64) -> (u64, bool) {
        let product = self.digits.saturating_mul(unit.into());
        let power = 10u128.saturating_pow(self.exponent.unsigned_abs());
        let (value, exact) = match self.exponent {
            0.. => (product.saturating_mul(power), true),
            _ => (product.saturating_add(power / 2) / power, product.is_multiple_of(power)),
        };
        (u64::try_from(value).unwrap_or(u64::MAX), exact)
    }

    /// The nearest float to this number times ten to the `shift`.
    fn float(self, shift: i32) -> f64 {
        format!("{}e{}", self.digits, self.exponent.saturating_add(shift)).parse().unwrap_or(f64::INFINITY)
    }
}

/// Splits a quantity into its number and its unit, without spaces.
fn split(text: &str, example: &'static str) -> Result<(Decimal, String), Problem> {
    /// More digits than a `u64` or an `f64` tells apart, and few enough to multiply by any unit.
    const ENOUGH: u128 = 10u128.pow(19);
    let text = text.trim();
    let unsigned = text.strip_prefix(['+', '-', '\u{2212}']).unwrap_or(text);
    let (number, mut unit) =
        unsigned.split_at(unsigned.find(|c| !"0123456789._,".contains(c)).unwrap_or(unsigned.len()));
    if !number.contains(|c: char| c.is_ascii_digit()) || number.matches('.').count() > 1 {
        return Err(Problem::NoNumber { example });
    }
    if number.contains(',') {
        return Err(Problem::Comma);
    }
    let (mut value, mut in_fraction) = (Decimal { digits: 0, exponent: 0 }, false);
    for c in number.chars() {
        match c.to_digit(10) {
            Some(digit) if value.digits < ENOUGH => {
                value.digits = value.digits * 10 + u128::from(digit);
                value.exponent -= i32::from(in_fraction);
            }
            Some(_) => value.exponent += i32::from(!in_fraction),
            None => in_fraction |= c == '.',
        }
    }
    if let Some(rest) = unit.strip_prefix(['e', 'E']) {
        let end = rest.find(|c| !"0123456789+-".contains(c)).unwrap_or(rest.len());
        if let Ok(exponent) = rest[..end].parse() {
            value.exponent = value.exponent.saturating_add(exponent);
            unit = &rest[end..];
        }
    }
    if value.digits > 0 && text.starts_with(['-', '\u{2212}']) {
        return Err(Problem::Negative);
    }
    Ok((value, unit.split_whitespace().collect()))
}

/// A unit of data such as `GiB`, taken apart.
struct DataUnit<'a> {
    /// 1 for kilo, 2 for mega, and so on.
    power: u32,
    binary: bool,
    /// What follows the prefix, as written.
    base: &'a str,
}

impl<'a> DataUnit<'a> {
    fn new(unit: &'a str) -> Self {
        match unit.chars().next().and_then(|first| PREFIXES.find(first.to_ascii_lowercase())) {
            None => Self { power: 0, binary: false, base: unit },
            Some(index) => {
                let base = unit[1..].strip_prefix(['i', 'I']);
                Self { power: index as u32 + 1, binary: base.is_some(), base: base.unwrap_or(&unit[1..]) }
            }
        }
    }

    fn prefix(&self) -> String {
        let letter = self.power.checked_sub(1).map_or("", |index| &PREFIXES[index as usize..=index as usize]);
        letter.to_uppercase() + if self.binary { "i" } else { "" }
    }
}

fn size(text: &str) -> Result<Bytes, Problem> {
    let (number, written) = split(text, "12 MiB")?;
    let unit = DataUnit::new(&written);
    // Nobody means bits by "12mb", but whoever writes "12 Mb" has chosen the letter case.
    let bits = unit.base == "b" && written.starts_with(char::is_uppercase);
    let step: u64 = match unit.base.to_lowercase().as_str() {
        _ if bits => return Err(Problem::Ambiguous { choices: format!("{}B, as sizes are in bytes", unit.prefix()) }),
        "" => 1024,
        "b" | "byte" | "bytes" if unit.binary => 1024,
        "b" | "byte" | "bytes" => 1000,
        _ => return Err(Problem::UnknownUnit { units: "B, KB, MB, GB, TB, KiB, MiB, GiB or TiB" }),
    };
    match number.times(step.pow(unit.power)) {
        (_, false) if unit.power == 0 => Err(Problem::Fraction),
        (bytes, exact) if bytes > Bytes::LIMIT.0 || (bytes == 0 && !exact) => {
            Err(Problem::OutOfRange { range: "1 B to 1 PiB" })
        }
        (bytes, _) => Ok(Bytes(bytes)),
    }
}

fn time(text: &str) -> Result<Picos, Problem> {
    let (number, unit) = split(text, "0.5 us")?;
    // A micro sign that was saved as Windows-1252 arrives as U+FFFD.
    let unit = unit.to_lowercase().replace(['\u{b5}', '\u{3bc}', '\u{fffd}'], "u");
    let prefix = ["seconds", "second", "secs", "sec", "s"].iter().find_map(|name| unit.strip_suffix(name));
    let power = match prefix {
        Some("p" | "pico") => 0,
        Some("n" | "nano") => 3,
        Some("u" | "micro") => 6,
        None if unit.is_empty() => 6,
        Some("m" | "milli") => 9,
        Some("") => 12,
        _ => return Err(Problem::UnknownUnit { units: "ps, ns, us, ms or s" }),
    };
    match number.times(10u64.pow(power)) {
        (picos, exact) if picos > Picos::LIMIT.0 || (picos == 0 && !exact) => {
            Err(Problem::OutOfRange { range: "1 ps to 1000000 s" })
        }
        (picos, _) => Ok(Picos(picos)),
    }
}

fn bandwidth(text: &str) -> Result<Bandwidth, Problem> {
    const UNKNOWN: Problem = Problem::UnknownUnit { units: "one such as GB/s or GiB/s for bytes, or Gb/s for bits" };
    let (number, written) = split(text, "50 GB/s")?;
    let written = if written.is_empty() { "GiB/s" } else { &written };
    let lower = written.to_ascii_lowercase();
    let amount = ["/second", "/sec", "/s", "ps"].iter().find_map(|per| lower.strip_suffix(per));
    let unit = DataUnit::new(&written[..amount.map_or(written.len(), str::len)]);
    let ambiguous = || Problem::Ambiguous { choices: format!("{0}B/s for bytes or {0}b/s for bits", unit.prefix()) };
    // Only the case of the B tells bytes from bits, so "gb/s" and "GBPS" say neither.
    let caseless = (written == lower && unit.power > 1) || written.ends_with("PS");
    let bytes_per_unit = match unit.base.to_lowercase().as_str() {
        "" => return Err(ambiguous()),
        "b" if caseless || amount.is_none() => return Err(ambiguous()),
        _ if amount.is_none() => return Err(UNKNOWN),
        "b" if unit.base == "B" => 1.0,
        "byte" | "bytes" => 1.0,
        "b" | "bit" | "bits" => 0.125,
        _ => return Err(UNKNOWN),
    };
    if number.digits == 0 {
        return Err(Problem::Zero);
    }
    let units = match unit.binary {
        true => number.float(0) * 1024u64.pow(unit.power) as f64,
        false => number.float(3 * unit.power as i32),
    };
    Bandwidth::new(units * bytes_per_unit).ok_or(Problem::OutOfRange { range: "1 B/s to 1 EB/s" })
}

fn quoting(what: &'static str, text: &str) -> impl FnOnce(Problem) -> QuantityError {
    move |problem| QuantityError { what, text: text.chars().take(60).collect(), problem }
}

impl Bytes {
    /// Reads a place in a buffer: like a size, but it may be zero.
    pub(crate) fn parse_offset(text: &str) -> Result<Self, QuantityError> {
        size(text).map_err(quoting("offset", text))
    }
}

impl Bandwidth {
    /// Whether `text` is a number with no unit. It reads as GiB/s, which deserves a note.
    pub(crate) fn is_bare(text: &str) -> bool {
        split(text, "").is_ok_and(|(_, unit)| unit.is_empty())
    }
}

/// A positive size. A bare number is bytes, and a bare K, M or G is a power of two.
impl FromStr for Bytes {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let positive = |bytes: Self| if bytes.0 == 0 { Err(Problem::Zero) } else { Ok(bytes) };
        size(text).and_then(positive).map_err(quoting("size", text))
    }
}

/// A time, which may be zero. A bare number is microseconds.
impl FromStr for Picos {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        time(text).map_err(quoting("time", text))
    }
}

/// A speed. A bare number is GiB/s.
impl FromStr for Bandwidth {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        bandwidth(text).map_err(quoting("bandwidth", text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refuses<T: FromStr<Err = QuantityError> + std::fmt::Debug>(texts: &[&str], cause: &str) {
        for text in texts {
            let message = text.parse::<T>().expect_err(text).to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn sizes_are_exact() {
        for text in ["12 MiB", "12M", "12m", "12Mi", " 12\u{a0}mib ", "12_582_912", "1.2e1MiB", "+12288 KiB"] {
            assert_eq!(text.parse(), Ok(Bytes(12 << 20)), "{text}");
        }
        for text in ["1GB", "1 gb", "1e9", "1000000000.0 bytes", ".001 TB", "1.000000000000000000000000000000 GB"] {
            assert_eq!(text.parse(), Ok(Bytes(1_000_000_000)), "{text}");
        }
        assert_eq!("1125899906842623".parse(), Ok(Bytes((1 << 50) - 1)));
        assert_eq!("0.1 KiB".parse(), Ok(Bytes(102)));
        assert_eq!(Bytes::parse_offset("0"), Ok(Bytes(0)));
    }

    #[test]
    fn bad_sizes_name_their_cause() {
        refuses::<Bytes>(&["", "GB", "inf", "NaN", "1.2.3"], "finite number");
        refuses::<Bytes>(&["1,000 GB", "1,5G"], "comma");
        refuses::<Bytes>(&["1 Mb", "1 Gib"], "ambiguous");
        refuses::<Bytes>(&["1 GB/s", "1 us", "1 é", "1 000 GB"], "unknown unit");
        refuses::<Bytes>(&["1125899906842625", "1e999", "1e-999 GB", "1 EiB", "1e2147483647"], "out of range");
        refuses::<Bytes>(&["0", "0.0 GB", "-0"], "zero");
        refuses::<Bytes>(&["-1", "\u{2212}1 GB"], "negative");
        refuses::<Bytes>(&["1.5"], "whole number");
    }

    #[test]
    fn times() {
        for text in ["0.5 us", "0.5", "500ns", "0.5 \u{b5}s", "0.5\u{3bc}s", "0.0005 MS", "5e-7 s", "0.5 microseconds"]
        {
            assert_eq!(text.parse(), Ok(Picos(500_000)), "{text}");
        }
        assert_eq!("0".parse(), Ok(Picos::ZERO));
        refuses::<Picos>(&["1 m", "1 GB"], "unknown unit");
        refuses::<Picos>(&["1e7 s", "0.1 ps"], "out of range");
    }

    #[test]
    fn bandwidths_tell_bits_from_bytes() {
        for text in ["50 GB/s", "50GBps", "400Gb/s", "400 Gbps", "400 gbit/s", "0.4 Tb / sec", "5e10 B/s", "50 GB/S"] {
            assert_eq!(text.parse().ok(), Bandwidth::new(50e9), "{text}");
        }
        assert_eq!("50".parse().ok(), Bandwidth::new(50.0 * 1_073_741_824.0));
        assert!(Bandwidth::is_bare("5e1") && !Bandwidth::is_bare("50 GB/s"));
        refuses::<Bandwidth>(&["50 gb/s", "50 gbps", "50 GBPS", "400G", "50 GB", "50 G/s"], "ambiguous");
        refuses::<Bandwidth>(&["16 GT/s", "5 us"], "unknown unit");
        refuses::<Bandwidth>(&["0", "0 GB/s"], "zero");
        refuses::<Bandwidth>(&["1e30", "1 b/s"], "out of range");
    }
}
