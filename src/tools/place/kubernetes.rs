//! Names and quantities, checked as Kubernetes and its controllers check them.

use std::fmt;
use std::str::FromStr;

/// The length of a DNS label, and of a label's value.
pub const LONGEST_NAME: usize = 63;

/// A value that a cluster would refuse or misread. The text gives the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ManifestError {
    #[error(
        "a {kind} cannot be called {name:?}; use lower-case letters, digits and inner hyphens, with a letter first"
    )]
    Name { kind: &'static str, name: String },
    #[error("{name:?} has {} characters, and this {kind} takes {longest}, since {why}; shorten it", name.len())]
    LongName { kind: &'static str, name: String, longest: usize, why: String },
    #[error("a namespace has up to 63 lower-case letters, digits and inner hyphens")]
    Namespace,
    #[error("a queue's name has up to 63 lower-case letters, digits, and inner hyphens or dots")]
    Queue,
    #[error("a label's value has up to 63 letters, digits, and inner hyphens, underscores or dots")]
    Label,
    #[error("give a number of cores from 0.001 up, such as 8, 0.5 or 500m")]
    Cpu,
    #[error("give at least 1Mi, with a unit, such as 200Gi, 200G or 512Mi")]
    Memory,
}

pub(super) fn is_dns_label(text: &str) -> bool {
    let plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    plain && !text.is_empty() && text.trim_matches('-') == text
}

/// JobSet and KubeRay name a Service after their object, and a Service's name must open with a letter.
pub(super) fn check_name(kind: &'static str, name: &str, longest: usize, why: &str) -> Result<(), ManifestError> {
    if !is_dns_label(name) || !name.starts_with(char::is_alphabetic) {
        return Err(ManifestError::Name { kind, name: name.to_owned() });
    }
    if name.len() > longest {
        return Err(ManifestError::LongName { kind, name: name.to_owned(), longest, why: why.to_owned() });
    }
    Ok(())
}

pub fn namespace(text: &str) -> Result<String, ManifestError> {
    (is_dns_label(text) && text.len() <= LONGEST_NAME).then(|| text.to_owned()).ok_or(ManifestError::Namespace)
}

/// The name of a LocalQueue, which must also serve as a label's value.
pub fn queue(text: &str) -> Result<String, ManifestError> {
    label_value(text).ok().filter(|_| text.split('.').all(is_dns_label)).ok_or(ManifestError::Queue)
}

pub fn label_value(text: &str) -> Result<String, ManifestError> {
    let marks = ['-', '_', '.'];
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(&c));
    let valid = plain && (1..=LONGEST_NAME).contains(&text.len()) && text.trim_matches(marks) == text;
    valid.then(|| text.to_owned()).ok_or(ManifestError::Label)
}

/// A quantity's number and its unit.
fn split(text: &str) -> Option<(f64, &str)> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    Some((number.trim().parse().ok()?, unit.trim()))
}

/// A pod's share of the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    millicores: u32,
}

impl FromStr for Cpu {
    type Err = ManifestError;

    fn from_str(text: &str) -> Result<Self, ManifestError> {
        let millicores = match split(text) {
            Some((cores, "")) => cores * 1000.0,
            Some((millicores, "m")) => millicores,
            _ => return Err(ManifestError::Cpu),
        };
        (1.0..=1e9)
            .contains(&millicores)
            .then(|| Self { millicores: millicores.round() as u32 })
            .ok_or(ManifestError::Cpu)
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.millicores {
            whole if whole % 1000 == 0 => write!(f, "{}", whole / 1000),
            part => write!(f, "{part}m"),
        }
    }
}

/// A pod's memory in the units of Kubernetes, where `G` is a power of ten and `Gi` a power of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory {
    number: f64,
    unit: &'static str,
}

impl FromStr for Memory {
    type Err = ManifestError;

    fn from_str(text: &str) -> Result<Self, ManifestError> {
        let (number, typed) = split(text).ok_or(ManifestError::Memory)?;
        let decimal = ["", "k", "M", "G", "T"].into_iter().zip(0..).map(|(unit, power)| (unit, 1000_f64.powi(power)));
        let binary = ["Ki", "Mi", "Gi", "Ti"].into_iter().zip(1..).map(|(unit, power)| (unit, 1024_f64.powi(power)));
        let found = decimal
            .chain(binary)
            .find(|(unit, _)| unit.eq_ignore_ascii_case(typed.strip_suffix(['B', 'b']).unwrap_or(typed)));
        // A bare 200 would be bytes, which nobody means.
        let sized = found.filter(|(_, bytes)| (1_048_576.0..=1e18).contains(&(number * bytes)));
        sized.map(|(unit, _)| Self { number, unit }).ok_or(ManifestError::Memory)
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.number, self.unit)
    }
}
