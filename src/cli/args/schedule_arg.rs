//! The SCHEDULE argument that several commands share.

use crate::cli::output::progress::with_bar;
use crate::cli::{CheckFailed, output};
use crate::formats::schedule;
use crate::formats::text::{InputError, Source, Stream};
use crate::judge::verify::{self, Violation};
use crate::model::schedule::Schedule;
use anyhow::anyhow;
use itertools::Itertools;
use std::path::PathBuf;

const XML_LIMIT: u64 = 512 << 20;

/// What a SCHEDULE argument turned out to hold.
pub enum Content {
    Schedule(Schedule),
    Xml(Source),
}

#[derive(clap::Args)]
pub struct ScheduleArg {
    /// A schedule file, as `tacos synth -o` writes it, or `-` for standard input
    #[arg(value_name = "SCHEDULE")]
    path: PathBuf,
}

impl ScheduleArg {
    pub fn is_stdin(&self) -> bool {
        self.path.as_os_str() == "-"
    }

    pub fn name(&self) -> String {
        if self.is_stdin() { "<stdin>".to_owned() } else { self.path.display().to_string() }
    }

    /// Reads the schedule, and fails with exit status 1 if it breaks the model.
    pub fn load_verified(&self) -> anyhow::Result<Schedule> {
        self.verified(self.parse(Stream::open(&self.path)?)?)
    }

    pub fn verified(&self, schedule: Schedule) -> anyhow::Result<Schedule> {
        self.same_bits(&schedule).map(|_| schedule)
    }

    /// Whether all ranks get the same bits. It fails with exit status 1 if the schedule breaks the model.
    pub fn same_bits(&self, schedule: &Schedule) -> anyhow::Result<bool> {
        Ok(self.verdict(schedule)?.map_err(|violation| self.invalid(schedule, &violation))?)
    }

    /// What the verifier says, if there is memory for it: of a valid schedule, whether all ranks get the same bits.
    pub fn verdict(&self, schedule: &Schedule) -> anyhow::Result<Result<bool, Violation>> {
        verify::check_memory(schedule).map_err(|shortage| anyhow!("{}: verifying it takes {shortage}", self.name()))?;
        Ok(with_bar("Verifying", |_| verify::has_same_bits(schedule)))
    }

    /// Reads a schedule or XML, whichever the first character shows.
    pub fn read(&self) -> anyhow::Result<Content> {
        let stream = Stream::open(&self.path)?;
        let head = stream.head();
        if head.iter().find(|byte| byte.is_ascii_graphic()) != Some(&b'<') {
            return Ok(Content::Schedule(self.parse(stream)?));
        }
        if !head[0].is_ascii() || head.contains(&0) {
            output::note("the runtime reads neither a byte order mark nor UTF-16; save the file as plain UTF-8");
        }
        Ok(Content::Xml(
            Source::from_stream(stream, XML_LIMIT).inspect(|source| source.note.iter().for_each(output::note))?,
        ))
    }

    /// Whatever feeds a pipe may have a bar of its own.
    fn parse(&self, stream: Stream) -> Result<Schedule, InputError> {
        let schedule = match self.is_stdin() {
            true => schedule::read(stream, &|_| {}),
            false => with_bar("Reading", |done| schedule::read(stream, done)),
        }?;
        // Anywhere but in a name, such bytes are an error.
        let topology = schedule.topology();
        let damaged = |name: &str| name.contains(char::REPLACEMENT_CHARACTER);
        if damaged(topology.name()) || topology.switches().iter().any(|name| damaged(name)) {
            output::note(format_args!("{}: in a name, {}", self.name(), Source::UNREADABLE));
        }
        Ok(schedule)
    }

    pub fn invalid(&self, schedule: &Schedule, violation: &Violation) -> CheckFailed {
        let hosts = schedule.topology().host_names();
        let npus = violation.npus().into_iter().unique().filter(|&npu| hosts.place(npu).is_some());
        let names = npus.map(|npu| format!("NPU {npu} is {}", output::printable(&hosts.label(npu)))).join(", ");
        let names = if names.is_empty() { names } else { format!(" ({names})") };
        CheckFailed(format!("{} is not a valid schedule: {violation}{names}", self.name()))
    }
}
