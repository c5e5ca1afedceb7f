//! Quantities as people read them.

use super::{Bandwidth, Bytes, Picos};
use std::fmt;
use std::str::FromStr;

/// Units that each hold `step` of the one before.
struct Scale {
    step: f64,
    units: &'static [&'static str],
}

const TIME: Scale = Scale { step: 1000.0, units: &["ps", "ns", "us", "ms", "s"] };
const DECIMAL: Scale = Scale { step: 1000.0, units: &["B", "KB", "MB", "GB", "TB", "PB", "EB"] };
const BINARY: Scale = Scale { step: 1024.0, units: &["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"] };

impl Scale {
    /// `value` to four digits in the largest unit that it fills, and whether nothing was lost.
    fn show(&self, value: f64) -> (String, bool) {
        let (mut unit, mut index) = (1.0, 0);
        // The margin keeps 999.99 us from showing as 1000 us.
        while index + 1 < self.units.len() && value / unit >= self.step - 0.05 {
            unit *= self.step;
            index += 1;
        }
        let scaled = value / unit;
        let precision =
            [10.0, 100.0, 1000.0].iter().filter(|&&limit| scaled < limit).fold(1.0, |power, _| power * 10.0);
        let rounded = (scaled * precision).round() / precision;
        (format!("{rounded} {}", self.units[index]), rounded == scaled)
    }
}

/// `value` in whichever scale shows it exactly and briefly, and failing that in `usual`.
fn data(value: f64, usual: &Scale, other: &Scale) -> String {
    let digits = |text: &str| text.find(' ');
    match (usual.show(value), other.show(value)) {
        ((first, exact), (second, true)) if !exact || digits(&second) < digits(&first) => second,
        ((first, _), _) => first,
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&data(self.0 as f64, &BINARY, &DECIMAL))
    }
}

impl fmt::Display for Picos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&if self.0 == 0 { "0 us".to_owned() } else { TIME.show(self.0 as f64).0 })
    }
}

impl fmt::Display for Bandwidth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&(data(self.0, &DECIMAL, &BINARY) + "/s"))
    }
}

/// The short form of `value` if it reads back the same.
fn lossless<T: fmt::Display + FromStr + PartialEq>(value: T) -> Option<String> {
    Some(value.to_string()).filter(|text| text.parse().ok() == Some(value))
}

/// The decimal number `digits` in the largest unit of `scale` that it fills. Only the point moves.
fn in_full(digits: &str, scale: &Scale) -> String {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let unit = ((whole.len() - 1) / 3).min(scale.units.len() - 1);
    let (whole, moved) = whole.split_at(whole.len() - 3 * unit);
    let number = format!("{whole}.{moved}{fraction}");
    format!("{} {}", number.trim_end_matches('0').trim_end_matches('.'), scale.units[unit])
}

impl Picos {
    /// A text that reads back as exactly this time; `Display` rounds.
    pub fn exact(self) -> String {
        lossless(self).unwrap_or_else(|| in_full(&self.0.to_string(), &TIME))
    }
}

impl Bandwidth {
    /// A text that reads back as exactly this speed; `Display` rounds.
    pub fn exact(self) -> String {
        lossless(self).unwrap_or_else(|| in_full(&self.0.to_string(), &DECIMAL) + "/s")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_figures_show_as_written() {
        for text in ["12 MiB", "1 GB", "1 B", "1 KB", "1 KiB", "1.5 GiB", "64 KB", "1 PiB"] {
            assert_eq!(text.parse::<Bytes>().unwrap().to_string(), text);
        }
        for text in ["50 GiB/s", "12.5 GB/s", "300 GB/s"] {
            assert_eq!(text.parse::<Bandwidth>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn other_figures_round_to_four_digits_and_pad() {
        assert_eq!(Bytes(123_456_789).to_string(), "117.7 MiB");
        assert_eq!(Picos(999_990_000).to_string(), "1 ms");
        assert_eq!(format!("{:>9}|{:<7}|", Picos(1_250_000_000), Bytes(3)), "  1.25 ms|3 B    |");
    }

    #[test]
    fn exact_texts_keep_a_readable_unit() {
        assert_eq!(Picos(42_125_500).exact(), "42.1255 us");
        assert_eq!(Bandwidth(355_123_400_000.0).exact(), "355.1234 GB/s");
    }

    proptest::proptest! {
        #[test]
        fn exact_texts_read_back(picos in 0..=Picos::LIMIT.0, power in 0.0..18.0f64) {
            assert_eq!(Picos(picos).exact().parse(), Ok(Picos(picos)));
            let speed = Bandwidth::new(10f64.powf(power)).unwrap();
            assert_eq!(speed.exact().parse(), Ok(speed));
        }
    }
}
