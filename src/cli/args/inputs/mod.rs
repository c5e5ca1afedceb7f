//! The arguments that name a file or a preset, shared by the commands.

mod collective;
mod faults;
mod matrix;

pub use collective::CollectiveArgs;
pub use faults::FaultArgs;
pub use matrix::MatrixArgs;

use crate::cli::output;
use crate::formats::text::{Preset, Source};
use crate::support::names;
use anyhow::{Result, anyhow, ensure};
use std::io::{self, IsTerminal};
use std::path::Path;

/// The text of a topology file, of standard input (`-`) or of a preset.
pub fn topology_source(arg: &str) -> Result<Source> {
    find(arg, crate::formats::topology::PRESETS)?
        .ok_or_else(|| not_found("topology", arg, crate::formats::topology::PRESETS, &[]))
}

/// The text of a step file, of standard input (`-`) or of a preset.
pub fn step_source(arg: &str) -> Result<Source> {
    find(arg, crate::formats::step::PRESETS)?.ok_or_else(|| not_found("step", arg, crate::formats::step::PRESETS, &[]))
}

/// The text of a file or of standard input (`-`), with a note if some bytes could not be read.
pub fn read(path: impl AsRef<Path>) -> Result<Source> {
    Ok(Source::read(path).inspect(|source| source.note.iter().for_each(output::note))?)
}

/// Refuses an output path that is the file `input`.
pub fn protect_input(input: &str, output: Option<&Path>) -> Result<()> {
    let file = |path: &Path| path.canonicalize().ok().filter(|path| path.is_file());
    let same = output.and_then(file).is_some_and(|output| Some(output) == file(input.as_ref()));
    ensure!(!same, "-o would overwrite the input {input}; give another file name");
    Ok(())
}

/// The file or else the preset that `arg` names.
fn find(arg: &str, presets: &[Preset]) -> Result<Option<Source>> {
    let path = Path::new(arg);
    let piped = arg == "-";
    if piped && io::stdin().is_terminal() {
        output::note("reading standard input; end it with Ctrl-D");
    }
    let exists = piped || !matches!(path.try_exists(), Ok(false));
    Ok(match Preset::find(presets, arg) {
        // A folder of results is often named after its fabric.
        Some(preset) if !exists || path.is_dir() => Some(preset.source()),
        _ => exists.then(|| read(path)).transpose()?,
    })
}

fn not_found(what: &str, arg: &str, presets: &[Preset], others: &[&'static str]) -> anyhow::Error {
    let with_extension = format!("{arg}.toml");
    let stem = Path::new(arg).file_stem().and_then(|stem| stem.to_str()).unwrap_or(arg);
    let choices = presets.iter().map(|preset| preset.name).chain(others.iter().copied());
    let guess =
        if Path::new(&with_extension).is_file() { Some(&*with_extension) } else { names::nearest(stem, choices) };
    let guess = guess.map_or_else(|| "Check the path;".to_owned(), |guess| format!("Did you mean {guess:?}?"));
    anyhow!("there is no {what} file or preset {arg:?}. {guess} `tacos topo` lists the presets")
}
