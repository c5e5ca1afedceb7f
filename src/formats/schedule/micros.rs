//! Times as decimal microseconds. They never pass through a float, which would lose picoseconds.

use crate::support::units::Picos;
use serde::de::{Deserialize, Deserializer, Error};
use serde_json::value::RawValue;
use std::fmt;

pub(super) const PLACES: usize = 6;
pub(super) const PICOS_PER_MICRO: u64 = 1_000_000;

/// A time as the schedule file spells it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Micros(pub Picos);

impl Micros {
    /// Appends the shortest decimal that is exactly this time.
    pub fn append_to(self, text: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        text.extend_from_slice(digits.format(self.0.0 / PICOS_PER_MICRO).as_bytes());
        let fraction = self.0.0 % PICOS_PER_MICRO;
        if fraction > 0 {
            // The added leading 1 keeps the fraction's leading zeros.
            let padded = digits.format(PICOS_PER_MICRO + fraction);
            text.push(b'.');
            text.extend_from_slice(padded[1..].trim_end_matches('0').as_bytes());
        }
    }

    /// Reads a JSON value, to the nearest picosecond.
    fn from_json(value: &str) -> Result<Self, &'static str> {
        let unsigned = value.strip_prefix('-').unwrap_or(value);
        if !unsigned.starts_with(|first: char| first.is_ascii_digit()) {
            return Err("is not a number; write microseconds as a bare number, such as 0.5");
        }
        let (mantissa, exponent) = match unsigned.bytes().position(|byte| matches!(byte, b'e' | b'E')) {
            Some(at) => (&unsigned[..at], unsigned[at + 1..].parse::<f64>().map_or(0, |exponent| exponent as i16)),
            None => (unsigned, 0),
        };
        let whole_digits = mantissa.bytes().take_while(u8::is_ascii_digit).count();
        let mut digits = mantissa.bytes().filter(u8::is_ascii_digit).map(|digit| u64::from(digit - b'0'));
        let mut picos = Picos::ZERO;
        if let Some(kept) = (whole_digits + PLACES).checked_add_signed(exponent.into()) {
            for _ in 0..kept {
                picos = picos * 10 + Picos(digits.next().unwrap_or(0));
            }
            picos += Picos(digits.next().is_some_and(|digit| digit >= 5).into());
        }
        if unsigned.len() < value.len() && picos > Picos::ZERO {
            return Err("is negative; times start at 0");
        }
        if picos > Picos::LIMIT {
            return Err("is past the limit of 1e12; check that it is in microseconds");
        }
        Ok(Self(picos))
    }
}

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.append_to(&mut text);
        f.pad(&String::from_utf8_lossy(&text))
    }
}

impl<'de> Deserialize<'de> for Micros {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let value = raw.get();
        Self::from_json(value).map_err(|problem| D::Error::custom(format_args!("the time {value:.40} {problem}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_number_is_read() {
        let spellings = [
            ("0", 0),
            ("-0.0", 0),
            ("1.5", 1_500_000),
            ("15E-1", 1_500_000),
            ("1e+3", 1_000_000_000),
            ("1e-06", 1),
            ("4e-7", 0),
            ("5e-7", 1),
            ("1e-99999999999999999999", 0),
            ("0.30000000000000004", 300_000),
            ("0.29999999999999993", 300_000),
            ("999999999999.999999", 999_999_999_999_999_999),
        ];
        for (text, picos) in spellings {
            assert_eq!(Micros::from_json(text), Ok(Micros(Picos(picos))), "{text}");
        }
        for text in ["-1", "1e13", "1e99999999999999999999", "null", "\"1 us\""] {
            assert!(Micros::from_json(text).is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn no_picosecond_is_lost(picos in 0..=Picos::LIMIT.0, shift in 0..60) {
            let time = Micros(Picos(picos >> shift));
            assert_eq!(Micros::from_json(&time.to_string()), Ok(time));
        }
    }
}
