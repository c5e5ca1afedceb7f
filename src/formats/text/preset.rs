//! Input files built into the binary.

use super::Source;
use crate::support::names;

/// A built-in file.
#[derive(Clone, Copy, Debug)]
pub struct Preset {
    /// The file's name without `.toml`.
    pub name: &'static str,
    pub text: &'static str,
}

impl Preset {
    /// The preset called `name`, in any letter case and with or without `.toml`.
    pub fn find(presets: &[Self], name: &str) -> Option<Self> {
        let name = name.strip_suffix(".toml").unwrap_or(name);
        presets.iter().copied().find(|preset| names::same(preset.name, name))
    }

    /// The comment on its first line.
    pub fn summary(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches(['#', ' ']).trim_end_matches('.')
    }

    pub fn source(&self) -> Source {
        Source::new(self.name, self.text)
    }
}

/// The table of the named TOML files in a folder at the top of the repository.
macro_rules! presets {
    ($folder:literal: $($name:literal),* $(,)?) => {
        &[$($crate::formats::text::Preset {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", $folder, "/", $name, ".toml")),
        }),*]
    };
}
pub(crate) use presets;
