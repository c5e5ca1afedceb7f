//! The arguments that name a file or a preset, shared by the commands.

mod collective;
mod faults;
mod matrix;

pub use collective::{CollectiveArgs, Loaded, SEND_RECV, kind_names, pattern};
pub use faults::FaultArgs;
pub use matrix::MatrixArgs;

use crate::cli::output;
use crate::formats::text::{Preset, Source};
use crate::formats::{model_config, step};
use crate::model::collective::{Collective, Job};
use crate::model::topology::{NodeId, Topology};
use anyhow::{Context, Result, ensure};
use std::io::{self, IsTerminal};
use std::path::Path;

/// The text of a step file, of standard input (`-`) or of a preset.
pub fn step_source(arg: &str) -> Result<Source> {
    Ok(find(arg, step::PRESETS)?.ok_or_else(|| Preset::not_found("step", arg, step::PRESETS, &[]))?)
}

/// The text of a model's config, of standard input (`-`) or of a preset.
pub fn model_source(arg: &str) -> Result<Source> {
    let presets = model_config::PRESETS;
    Ok(find(arg, presets)?.ok_or_else(|| Preset::not_found("model", arg, presets, &[]))?)
}

/// The text of a file or of standard input (`-`), with a note if some bytes could not be read.
pub fn read(path: impl AsRef<Path>) -> Result<Source> {
    Ok(Source::read(path).inspect(|source| source.note.iter().for_each(output::note))?)
}

/// The NPUs that `--ranks` lists, checked against `topology`, or else all healthy ones.
pub fn ranks(text: Option<&str>, topology: &Topology) -> Result<Vec<NodeId>> {
    let groups = Vec::from_iter(text.map(|text| topology.host_names().npus(text)).transpose().context("--ranks")?);
    Ok(Job::new(&Collective { groups, ..Collective::default() }, topology).context("--ranks")?.groups.remove(0))
}

/// Refuses an output path that is the file `input`.
pub fn protect_input(input: &str, output: Option<&Path>) -> Result<()> {
    let file = |path: &Path| path.canonicalize().ok().filter(|path| path.is_file());
    let same = output.and_then(file).is_some_and(|output| Some(output) == file(input.as_ref()));
    ensure!(!same, "-o would overwrite the input {input}; give another file name");
    Ok(())
}

/// The file or else the preset that `arg` names.
pub fn find(arg: &str, presets: &[Preset]) -> Result<Option<Source>> {
    announce_stdin(arg);
    Ok(Preset::or_file(presets, arg)?.inspect(|source| source.note.iter().for_each(output::note)))
}

/// Keeps a user from waiting on a command that waits on the keyboard.
pub fn announce_stdin(arg: &str) {
    if arg == "-" && io::stdin().is_terminal() {
        output::note("reading standard input; end it with Ctrl-D");
    }
}
