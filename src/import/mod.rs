//! Topologies in the files that users already have. The format is told by the content, so that a pipe works too.

mod astra;
mod csv;
mod fields;
pub mod gpu;
mod json;
mod nccl_xml;
mod ns3;
mod nvidia_smi;

use crate::input::toml::Document;
use crate::input::{InputError, Note, Source};
use crate::topology::{self, Topology};

/// What the user knows and a file may not say.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    pub server: gpu::ServerHints,
}

/// A fabric, and what its reader assumed.
type Reading = Result<(Topology, Vec<Note>), InputError>;

struct Format {
    name: &'static str,
    /// Sees no `#` comment lines. It should claim a damaged file too, so that `read` can name the damage.
    recognises: fn(&str) -> bool,
    read: fn(&Source, &Hints) -> Reading,
}

/// The formats besides TOML. The first that recognises a text reads it.
const FORMATS: &[Format] = &[
    Format { name: "NCCL topology XML", recognises: nccl_xml::recognises, read: nccl_xml::read },
    Format { name: "nvidia-smi topo -m", recognises: nvidia_smi::recognises, read: nvidia_smi::read },
    Format { name: "tacos JSON", recognises: json::recognises, read: json::read },
    Format { name: "ASTRA-sim network YAML", recognises: astra::recognises, read: astra::read },
    Format { name: "edge-list CSV", recognises: csv::recognises, read: csv::read },
    Format { name: "an ns-3 or SimAI link list", recognises: ns3::recognises, read: ns3::read },
];

/// Reads a topology in any format, with notes on what was assumed.
pub fn read(source: &Source, hints: &Hints) -> Result<(Topology, Vec<Note>), InputError> {
    let lines: Vec<_> = source.text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    let text = lines.join("\n");
    let toml = text.trim().is_empty() || lines.iter().any(|line| resembles_toml(line));
    match FORMATS.iter().find(|format| (format.recognises)(&text)) {
        // A string in a TOML file may quote another format.
        Some(format) if !toml || Document::parse(source).is_err() => (format.read)(source, hints),
        _ if toml => topology::read(source),
        _ => {
            let names: Vec<_> = ["TOML"].into_iter().chain(FORMATS.iter().map(|format| format.name)).collect();
            Err(source.error(format!("is in no known topology format; give one of: {}", names.join(", "))))
        }
    }
}

/// Whether a line was meant as TOML, even if it is not valid.
fn resembles_toml(line: &str) -> bool {
    let line = line.trim();
    let is_key = |key: &str| {
        let key = key.trim().trim_matches(['"', '\'']);
        !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
    };
    let first_word = line.split([' ', '\t', ':']).next().unwrap_or_default();
    line.split_once('=').is_some_and(|(key, _)| is_key(key))
        || line.starts_with('[') && is_key(line.trim_matches(['[', ']']))
        || ["kind", "shape", "npus"].iter().any(|key| key.eq_ignore_ascii_case(first_word))
}
