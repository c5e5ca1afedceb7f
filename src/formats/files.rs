//! The files of the command line, for users of the library.

use crate::formats::collective::CollectiveFile;
use crate::formats::import::{self, gpu::ServerHints};
use crate::formats::schedule;
use crate::formats::text::{InputError, Note, Source, Stream};
use crate::model::collective::Collective;
use crate::model::schedule::Schedule;
use crate::model::topology::Topology;
use std::io::{self, Write};
use std::path::Path;

impl Topology {
    /// Reads a file in any format that `tacos topo` takes without flags, and tells what the reader assumed.
    pub fn read(path: impl AsRef<Path>) -> Result<(Self, Vec<Note>), InputError> {
        let source = Source::read(path)?;
        let (topology, notes) = import::read(&source, &ServerHints::default())?;
        Ok((topology, source.note.into_iter().chain(notes).collect()))
    }
}

impl Collective {
    /// Reads a collective file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, InputError> {
        Ok(CollectiveFile::read(&Source::read(path)?)?.collective)
    }
}

impl Schedule {
    /// Reads a schedule file. Only [`verify`](crate::verify) tells whether the schedule is correct.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, InputError> {
        schedule::read(Stream::open(path.as_ref())?, &|_| {})
    }

    /// Streams the schedule file, however large it is. `out` needs no buffer of its own.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        schedule::write(self, out)
    }
}
