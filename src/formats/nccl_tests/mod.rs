//! The text that nccl-tests and rccl-tests print, amid whatever else the job wrote. Their JSON and the table of
//! hccl_test have a file each.

mod ending;
mod hccl;
mod json;
pub mod row;

use crate::formats::text::{InputError, Note, Source, Span};
use crate::model::collective::Kind;
use crate::model::gpu::Gpu;
use crate::support::names;
use anstream::adapter::strip_str;
use ending::SizeRange;
use row::{Columns, ParsedRow, Row};
use std::collections::BTreeMap;

/// One run of one test.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    /// Its header line.
    pub span: Span,
    /// The collective, if the log names it.
    pub kind: Option<Kind>,
    /// `None` if the `Rank` lines were cut away.
    pub ranks: Option<u32>,
    /// In rank order, as far as those lines say.
    pub devices: Vec<Device>,
    /// Without the rows of size 0.
    pub rows: Vec<Row>,
}

/// Where a rank ran.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub host: String,
    pub index: u32,
    /// Its model, if the log names one that is known.
    pub gpu: Option<Gpu>,
}

impl Table {
    /// In the order of their first ranks.
    pub fn hosts(&self) -> Vec<&str> {
        let mut seen = std::collections::BTreeSet::new();
        self.devices.iter().map(|device| device.host.as_str()).filter(|&host| seen.insert(host)).collect()
    }
}

/// The tables that have rows, of which there is at least one.
pub fn read(source: &Source) -> Result<(Vec<Table>, Vec<Note>), InputError> {
    other_form(source).map_or_else(|| Reader::through(source).finish(), |log| Ok((log.tables?, Vec::new())))
}

/// The first sign of failure in each run: a crash, wrong values or an early end. The log need not be readable.
pub fn failures(source: &Source) -> Vec<Note> {
    other_form(source).map_or_else(|| Reader::through(source).failures, |log| log.failures)
}

/// A log that is not nccl-tests' text.
struct OtherLog {
    tables: Result<Vec<Table>, InputError>,
    failures: Vec<Note>,
}

fn other_form(source: &Source) -> Option<OtherLog> {
    let (mut failures, mut tables) = (Vec::new(), Vec::new());
    let read = [
        (json::recognises(&source.text), json::read as fn(_, &mut _, &mut _) -> _),
        (hccl::recognises(&source.text), hccl::read),
    ];
    let outcome = read.into_iter().find(|form| form.0)?.1(source, &mut tables, &mut failures);
    for table in &mut tables {
        let wrong =
            table.rows.iter().find(|row| row.wrong).map(|row| format!("the test found wrong values at {}", row.size));
        failures.extend(wrong.map(|what| source.note_at(table.span.clone(), what)));
        table.rows.retain(|row| row.size.0 > 0);
    }
    tables.retain(|table| !table.rows.is_empty());
    let none = || source.error("the log has no results of a size above 0; give the output of a finished run");
    Some(OtherLog {
        tables: outcome.and_then(|()| Some(tables).filter(|all| !all.is_empty()).ok_or_else(none)),
        failures,
    })
}

/// What the log says above a table's header.
#[derive(Default)]
struct Preamble {
    test: Option<String>,
    has_banner: bool,
    ranks: BTreeMap<u32, Option<Device>>,
}

/// How far the current run has come.
#[derive(Default)]
struct RunState {
    /// The banner's line and its sizes, until the run prints its summary.
    promise: Option<(Span, SizeRange)>,
    last_row: Option<(Span, Row)>,
    has_failed: bool,
}

/// The start of a row whose rest is yet to come.
struct PartialRow {
    span: Span,
    tag: String,
    cells: Vec<String>,
}

struct Reader<'a> {
    source: &'a Source,
    /// Each with the name of its test, if that is no collective.
    tables: Vec<(Table, Option<String>)>,
    notes: Vec<Note>,
    run: Preamble,
    columns: Option<Columns>,
    torn: Option<PartialRow>,
    progress: RunState,
    failures: Vec<Note>,
    /// The first line that cannot be read.
    error: Option<InputError>,
}

impl<'a> Reader<'a> {
    fn through(source: &'a Source) -> Self {
        let mut reader = Self {
            source,
            tables: Vec::new(),
            notes: Vec::new(),
            run: Preamble::default(),
            columns: None,
            torn: None,
            progress: RunState::default(),
            failures: Vec::new(),
            error: None,
        };
        let mut start = 0;
        for line in source.text.split('\n') {
            let read = reader.line(&strip_str(line).to_string(), start..start + line.len());
            reader.error = reader.error.or(read.err());
            start += line.len() + 1;
        }
        reader.end_run();
        reader
    }

    fn line(&mut self, original: &str, span: Span) -> Result<(), InputError> {
        let line = original.to_ascii_lowercase();
        let (tag, text) = split_tag(&line);
        let mut words = own_words(text);
        let own = words.join(" ");
        if let Some(at) = ending::crash(&own) {
            let said = original.split_whitespace().collect::<Vec<_>>().join(" ").replace(char::is_control, "");
            self.fail(span.clone(), format!("the run crashed: {said:.200}"));
            // The report may follow the start of a row, with its host's name glued to the last cell.
            words.truncate(own[..at].split_whitespace().count());
            words.truncate(words.iter().rposition(|word| row::number(word).is_some()).map_or(0, |last| last + 1));
        }
        let after = |key: &str| words.iter().position(|word| word.trim_matches(['#', ':']) == key).map(|at| at + 1);
        let number_after = |key| words.get(after(key)?)?.parse::<u32>().ok();
        if let Some(cells) = row::find(&words) {
            self.drop_torn();
            return self.row(PartialRow { span, tag: tag.to_owned(), cells });
        }
        if let Some(columns) = Columns::find(&words) {
            self.header(columns, span);
        } else if let (Some(rank), Some(_)) = (number_after("rank"), after("pid").and(after("device"))) {
            if number_after("group").is_some_and(|group| group > 0) {
                let cause = "the run is split into groups; measure without NCCL_TESTS_SPLIT and NCCL_TESTS_SPLIT_MASK";
                return Err(self.source.error_at(span, cause));
            }
            let host = after("on").and_then(|at| words.get(at));
            let model =
                words.iter().position(|word| word.starts_with('[') && word.ends_with(']')).map(|at| &words[at + 1..]);
            // A serial number may follow the name.
            let gpu =
                model.and_then(|model| (1..=model.len()).rev().find_map(|count| model[..count].join(" ").parse().ok()));
            let device =
                host.zip(number_after("device")).map(|(&host, index)| Device { host: host.into(), index, gpu });
            self.run.ranks.insert(rank, device);
        } else if after("nthread").or(after("nthreads")).is_some() {
            self.end_run();
            let word_after = |key| words.get(after(key)?);
            let promise =
                word_after("maxbytes").zip(word_after("step")).and_then(|(max, step)| SizeRange::new(max, step));
            self.progress.promise = promise.map(|promise| (span, promise));
            // A second banner with no table between: the first run failed, and its name goes with it.
            let test = self.run.test.take().filter(|_| !self.run.has_banner);
            self.run = Preamble { test, has_banner: true, ranks: BTreeMap::new() };
        } else if let Some((_, size)) = own.split_once("reducing maxbytes to ") {
            if let (Some((_, promise)), Some(size)) =
                (&mut self.progress.promise, size.split(' ').next().and_then(row::number))
            {
                promise.largest = size;
            }
        } else if let Some((_, verdict)) = own.split_once("out of bounds values") {
            self.drop_torn();
            (self.progress.promise, self.progress.last_row) = (None, None);
            let count = verdict.split([' ', ':']).find_map(row::number);
            if count.is_some_and(|count| count > 0.0) || verdict.contains("failed") {
                self.fail(span, "the test found wrong values".into());
            }
        } else if let Some(test) = test_name(&words) {
            // Only the announcement or a command line, for error messages name the program as well.
            if after("starting").is_some() || words.iter().any(|word| ["-b", "-e", "--minbytes"].contains(word)) {
                self.run = Preamble { test: Some(test.to_owned()), ..Preamble::default() };
            }
        } else if words.first().is_some_and(|word| row::number(word).is_some())
            && let Some(mut torn) = self.torn.take_if(|torn| torn.tag == tag)
        {
            torn.cells.extend(words.iter().map(|&word| word.to_owned()));
            return self.row(torn);
        } else if self.progress.last_row.is_some()
            && words.len() <= 3
            && words.first().is_some_and(|size| size.parse::<u64>().is_ok())
            && span.end == self.source.text.len()
        {
            // The log ends before the row's type.
            self.drop_torn();
            self.torn = Some(PartialRow { span, tag: tag.to_owned(), cells: Vec::new() });
        }
        Ok(())
    }

    fn fail(&mut self, span: Span, what: String) {
        if !std::mem::replace(&mut self.progress.has_failed, true) {
            self.failures.push(self.source.note_at(span, what));
        }
    }

    /// A run that hangs or is killed says nothing, but leaves half a row or fewer sizes than it promised.
    fn end_run(&mut self) {
        if let Some(torn) = &self.torn {
            self.fail(torn.span.clone(), "the run breaks off in this row".into());
        }
        self.drop_torn();
        match (self.progress.promise.take(), self.progress.last_row.take()) {
            (Some((span, _)), None) => self.fail(span, "the run ends before its first result".into()),
            (Some((_, promise)), Some((span, row))) if promise.goes_past(row.size.0 as f64) => {
                self.fail(span, format!("the run breaks off after {}, short of its maxBytes", row.size));
            }
            _ => {}
        }
        self.progress.has_failed = false;
    }

    fn header(&mut self, columns: Columns, span: Span) {
        self.drop_torn();
        let Preamble { test, ranks, .. } = std::mem::take(&mut self.run);
        let kind = test.as_deref().and_then(kind_of);
        let count = ranks.keys().last().map(|last| last.saturating_add(1));
        let table = Table { span, kind, ranks: count, devices: ranks.into_values().flatten().collect(), rows: vec![] };
        self.tables.push((table, test.filter(|_| kind.is_none())));
        self.columns = Some(columns);
    }

    fn row(&mut self, row: PartialRow) -> Result<(), InputError> {
        let (Some(columns), Some((table, _))) = (&self.columns, self.tables.last_mut()) else {
            let cause = "this row has no header above it; keep the line `# size count type ... time algbw busbw`";
            return Err(self.source.error_at(row.span, cause));
        };
        match columns.read(&row.cells).map_err(|cause| self.source.error_at(row.span.clone(), cause))? {
            ParsedRow::Whole(whole) => {
                table.rows.push(whole);
                if whole.wrong {
                    self.fail(row.span.clone(), format!("the test found wrong values at {}", whole.size));
                }
                self.progress.last_row = Some((row.span, whole));
            }
            ParsedRow::Empty => {}
            ParsedRow::Unfinished => self.torn = Some(row),
        }
        Ok(())
    }

    fn drop_torn(&mut self) {
        if let Some(torn) = self.torn.take() {
            self.notes.push(self.source.note_at(torn.span, "this row breaks off before its results and is left out"));
        }
    }

    fn finish(mut self) -> Result<(Vec<Table>, Vec<Note>), InputError> {
        self.error.map_or(Ok(()), Err)?;
        let (source, mut tables, mut other) = (self.source, Vec::new(), None);
        for (table, test) in self.tables {
            let mut note = |text: String| self.notes.push(source.note_at(table.span.clone(), text));
            if table.rows.is_empty() {
                note("this table has no data rows and is left out".into());
            } else if let Some(test) = test {
                let test = test.escape_debug().to_string();
                note(format!("{test} is not a collective that tacos models; its table is left out"));
                other = Some(test);
            } else {
                tables.push(table);
            }
        }
        if !tables.is_empty() {
            return Ok((tables, self.notes));
        }
        Err(match (other, source.text.find("Test NCCL failure").or(source.text.find("Test CUDA failure"))) {
            (Some(test), _) => {
                source.error(format!("holds only {test}, which tacos does not model; give a collective"))
            }
            (_, Some(at)) => source.error_at(at..at + 17, "the log has no data rows, as the run failed; run it again"),
            _ => {
                source.error("the log has no data rows of a size above 0; give the output of a finished nccl-tests run")
            }
        })
    }
}

fn kind_of(test: &str) -> Option<Kind> {
    Kind::ALL.iter().copied().find(|&kind| !kind.is_custom() && names::same(kind.name(), test))
}

/// The test of a program such as `build/all_reduce_perf`, to which a build may add a suffix such as `_mpi`.
fn test_name<'a>(words: &[&'a str]) -> Option<&'a str> {
    let programs = words.iter().filter_map(|word| word.rsplit('/').next()?.split_once("_perf"));
    let tests = programs.filter(|(_, suffix)| !suffix.starts_with(char::is_alphabetic));
    tests.min_by_key(|&(test, suffix)| (!suffix.is_empty(), kind_of(test).is_none())).map(|(test, _)| test)
}

/// Splits off a launcher's label: `[1,0]<stdout>:` from Open MPI, `[0]` from MPICH, `0:` from Slurm.
fn split_tag(line: &str) -> (&str, &str) {
    if let Some(parts) = line.split_once("<stdout>:") {
        return parts;
    }
    let label = line.trim_start().trim_start_matches('[').split_once([':', ']']);
    label.filter(|(tag, _)| tag.parse::<u32>().is_ok()).unwrap_or(("", line))
}

/// The words before a library message, whose `host:pid:tid [device] NCCL INFO` may be glued to the last of them.
fn own_words(text: &str) -> Vec<&str> {
    let mut words: Vec<_> = text.split_whitespace().collect();
    let message = words.windows(2).position(|pair| matches!(pair, ["nccl", "info" | "warn" | "trace"]));
    let Some(message) = message else { return words };
    let origin = words[..message].iter().position(|word| word.matches(':').count() == 2 && !word.starts_with('['));
    let glued = origin.map_or("", |at| words[at]);
    words.truncate(origin.unwrap_or(message));
    let digits = glued.find(|c: char| !c.is_ascii_digit() && c != '-').unwrap_or(0);
    let cell = if digits > 0 { Some(&glued[..digits]) } else { row::leading_word(glued) };
    words.extend(cell.filter(|_| !words.is_empty()));
    words
}
