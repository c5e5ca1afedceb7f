//! The files of the command line, for users of the library.

use crate::collective::{Collective, CollectiveFile};
use crate::import::{self, Hints};
use crate::input::{InputError, Note, Source, Stream};
use crate::schedule::{Schedule, file};
use crate::topology::Topology;
use std::io::{self, Write};
use std::path::Path;

impl Topology {
    /// Reads a file in any format that `tacos topo` takes without flags, and tells what the reader assumed.
    pub fn read(path: impl AsRef<Path>) -> Result<(Self, Vec<Note>), InputError> {
        import::read(&Source::read(path)?, &Hints::default())
    }
}

impl Collective {
    /// Reads a collective file, which is also the way to a [`Kind::Custom`](crate::Kind::Custom) collective.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, InputError> {
        Ok(CollectiveFile::read(&Source::read(path)?)?.collective)
    }
}

impl Schedule {
    /// Reads a schedule file. Only [`verify`](crate::verify()) tells whether the schedule is correct.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, InputError> {
        file::read(Stream::open(path.as_ref())?)
    }

    /// Streams the schedule file, however large it is. `out` needs no buffer of its own.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        file::write(self, out)
    }
}
