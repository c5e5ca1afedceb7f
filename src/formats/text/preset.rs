//! Input files built into the binary.

use super::{InputError, Source};
use crate::support::names;
use std::path::Path;

/// A built-in file.
#[derive(Clone, Copy, Debug)]
pub struct Preset {
    /// The file's name without its extension.
    pub name: &'static str,
    pub text: &'static str,
}

impl Preset {
    /// The preset called `name`, in any letter case and with or without `.toml` or `.json`.
    pub fn find(presets: &[Self], name: &str) -> Option<Self> {
        let name = name.strip_suffix(".toml").or(name.strip_suffix(".json")).unwrap_or(name);
        presets.iter().copied().find(|preset| names::same(preset.name, name))
    }

    /// The file that `name` names, standard input for `-`, or else the preset.
    pub fn or_file(presets: &[Self], name: &str) -> Result<Option<Source>, InputError> {
        let path = Path::new(name);
        let exists = name == "-" || !matches!(path.try_exists(), Ok(false));
        match Self::find(presets, name) {
            // A folder of results is often named after its fabric.
            Some(preset) if !exists || path.is_dir() => Ok(Some(preset.source())),
            _ => exists.then(|| Source::read(path)).transpose(),
        }
    }

    /// Suggests a file, a preset or one of the `others`.
    pub fn not_found(what: &str, name: &str, presets: &[Self], others: &[&'static str]) -> InputError {
        let file = format!("{name}.toml");
        let stem = Path::new(name).file_stem().and_then(|stem| stem.to_str()).unwrap_or(name);
        let choices = presets.iter().map(|preset| preset.name).chain(others.iter().copied());
        let guess = if Path::new(&file).is_file() { Some(&*file) } else { names::nearest(stem, choices) };
        let guess = guess.map_or_else(|| "Check the path;".to_owned(), |guess| format!("Did you mean {guess:?}?"));
        InputError::new(
            "",
            format!("there is no {what} file or preset {name:?}. {guess} `tacos topo` lists the presets"),
        )
    }

    /// The comment on its first line or, since JSON has none, the text there.
    pub fn summary(&self) -> &'static str {
        let line = self.text.lines().next().unwrap_or_default();
        line.trim_start_matches("{\"summary\": \"").trim_start_matches(['#', ' ']).trim_end_matches(['.', '"', ','])
    }

    pub fn source(&self) -> Source {
        Source::new(self.name, self.text)
    }
}

/// The table of the named files in a folder of the repository. They are TOML unless an extension is given.
macro_rules! presets {
    ($folder:literal: $($name:literal),* $(,)?) => {
        presets!($folder, ".toml": $($name),*)
    };
    ($folder:literal, $extension:literal: $($name:literal),* $(,)?) => {
        &[$($crate::formats::text::Preset {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", $folder, "/", $name, $extension)),
        }),*]
    };
}
pub(crate) use presets;
