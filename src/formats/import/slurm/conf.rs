//! `topology.conf`, and `scontrol show topology`, which prints its lines with more keys.

use super::entries::{Entries, Entry, no_switches};
use crate::formats::import::network::Networks;
use crate::formats::import::pasted::without_prompts;
use crate::formats::text::{InputError, Note, Source};
use crate::model::topology::HostNetwork;
use crate::support::host_list;
use rustc_hash::FxHashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

const CUT_SHORT: &str = "this line is cut short; save the whole output of `scontrol show topology`";

pub fn recognises(text: &str) -> bool {
    let is_name =
        |key: &str| ["switchname", "blockname", "ringname"].iter().any(|it| key.trim().eq_ignore_ascii_case(it));
    let is_include =
        |line: &str| included(line).is_some_and(|path| path.contains(['.', '/']) && !path.contains([' ', '=']));
    text.lines().any(|line| line.split_once('=').is_some_and(|(key, _)| is_name(key)) || is_include(line))
}

pub fn read(source: &Source) -> Result<Networks, InputError> {
    let mut reader = Reader::default();
    reader.files.extend(Path::new(&source.name).canonicalize());
    reader.read(source)?;
    // Scripts and stored schedules rely on the released names for the switches of a topology.conf.
    let numbers_own_switches = !source.text.lines().any(is_printed);
    Ok(Networks::one(HostNetwork { numbers_own_switches, ..reader.entries.network(source)? }, reader.notes))
}

/// Whether scontrol printed a line.
fn is_printed(line: &str) -> bool {
    line.split_whitespace().any(|word| word.starts_with("Level=") || word.starts_with("BlockIndex="))
}

/// The path on a line such as `Include racks.conf`.
fn included(line: &str) -> Option<&str> {
    let (word, path) = line.split('#').next()?.trim().split_once(char::is_whitespace)?;
    word.eq_ignore_ascii_case("include").then(|| path.trim().trim_matches('"'))
}

#[derive(Default)]
struct Reader {
    entries: Entries,
    files: FxHashSet<PathBuf>,
    notes: Vec<Note>,
}

impl Reader {
    fn read(&mut self, source: &Source) -> Result<(), InputError> {
        let (source, mut text, mut span) = (Rc::new(without_prompts(source)), String::new(), 0..0);
        let is_listing = source.text.lines().any(is_printed);
        for line in source.text.split_inclusive('\n').chain([""]) {
            span.end += line.len();
            let own = line.split('#').next().unwrap_or_default().trim_end();
            text += own.trim_end_matches('\\');
            if own.ends_with('\\') {
                continue;
            }
            let (entry, text) = (Entry::at(&source, span.clone()), std::mem::take(&mut text));
            span.start = span.end;
            match included(&text) {
                Some(path) => self.include(path, &entry)?,
                None if is_listing && text.split_whitespace().count() == 1 => return Err(entry.error(CUT_SHORT)),
                None => parse(&text, entry)?.into_iter().try_for_each(|entry| self.entries.add(entry))?,
            }
        }
        Ok(())
    }

    fn include(&mut self, path: &str, line: &Entry) -> Result<(), InputError> {
        let path = Path::new(&line.source.name).parent().unwrap_or(Path::new("")).join(path);
        let Some(file) = path.canonicalize().ok().filter(|file| file.is_file()) else {
            return Err(
                line.error(format!("there is no file {} to include; copy it there, or mend the path", path.display()))
            );
        };
        if !self.files.insert(file) {
            return Err(
                line.error(format!("{} is included already, or includes itself; remove this line", path.display()))
            );
        }
        let source = Source::read(&path)?;
        self.notes.extend(source.note.clone());
        self.read(&source)
    }
}

/// The switch or block that a line defines, if any.
fn parse(line: &str, mut entry: Entry) -> Result<Option<Entry>, InputError> {
    // scontrol leaves empty lists blank, where a person may put spaces around `=`.
    let is_printed = is_printed(line);
    let tight = line.split('=').map(str::trim).collect::<Vec<_>>().join("=").replace(", ", ",");
    let mut is_leaf = true;
    for word in if is_printed { line } else { &tight }.split_whitespace() {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        let value = value.trim_matches('"');
        let list = || match value {
            "" | "(null)" => Ok(Vec::new()),
            _ => host_list::expand(value).map_err(|error| entry.error(error)),
        };
        match key.to_ascii_lowercase().as_str() {
            _ if value.is_empty() && !(is_printed && word.ends_with('=')) => {
                return Err(entry.error(format!("{key:?} has no value; write pairs such as Nodes=gpu[01-16]")));
            }
            key @ ("switchname" | "blockname") => (entry.name, entry.is_block) = (value.to_owned(), key == "blockname"),
            // The scheduler groups blocks for its own planning; no hardware joins them.
            "aggregatedblock" => return Ok(None),
            "ringname" => return Err(entry.error(no_switches("ring"))),
            "level" => is_leaf = value == "0",
            // scontrol lists all hosts below a switch, but only those of a leaf have cables to it.
            "nodes" if !is_leaf => {}
            "nodes" => entry.hosts.extend(list()?),
            "switches" => entry.children.extend(list()?),
            // Slurm itself gives LinkSpeed no unit, and the sizes only guide its scheduler.
            "linkspeed" | "blocksizes" | "blocksize" | "blockindex" => {}
            _ => return Err(entry.error(format!("unknown key {key:?}; use SwitchName, BlockName, Nodes or Switches"))),
        }
    }
    match (entry.name.is_empty(), entry.hosts.is_empty(), entry.children.is_empty()) {
        (true, true, true) => Ok(None),
        (true, ..) => Err(entry.error("this line has no name; start it with SwitchName= or BlockName=")),
        (.., true) if !is_leaf => Err(entry.error(CUT_SHORT)),
        (.., false) if entry.is_block => Err(entry.error("a block has no Switches; remove them")),
        _ => Ok(Some(entry)),
    }
}
