//! The text that nccl-tests and rccl-tests print, amid whatever else the job wrote.

use super::ending::{self, SizeRange};
use super::row::{self, Columns, ParsedRow, Row};
use super::tags::{self, Line};
use super::{Device, Failure, Log, SPLIT_RUN, Table, test_name};
use crate::formats::text::{InputError, Note, Source, Span};
use std::collections::BTreeMap;

pub fn read(source: &Source) -> Log {
    let mut reader = Reader {
        source,
        tables: Vec::new(),
        notes: Vec::new(),
        run: Preamble::default(),
        columns: None,
        torn: None,
        progress: RunState::default(),
        failures: Vec::new(),
    };
    // The lines after one that cannot be read may still tell of a failure.
    let outcome = tags::lines(&source.text).into_iter().map(|line| reader.line(line)).fold(Ok(()), Result::and);
    reader.end_run();
    Log {
        tables: outcome.and_then(|()| reader.collective_tables()),
        runs: reader.tables,
        notes: reader.notes,
        failures: reader.failures,
    }
}

/// What the log says above a table's header.
#[derive(Default)]
struct Preamble {
    test: Option<String>,
    has_banner: bool,
    ranks: BTreeMap<u32, Option<Device>>,
}

impl Preamble {
    fn table(&self) -> Table {
        let ranks = self.ranks.keys().last().map(|last| last.saturating_add(1));
        let devices = self.ranks.values().flatten().cloned().collect();
        Table { ranks, devices, ..Table::default() }.of_test(self.test.as_deref())
    }
}

/// How far the current run has come.
#[derive(Default)]
struct RunState {
    /// The line that began it, until it prints its summary.
    start: Option<Span>,
    has_banner: bool,
    has_table: bool,
    /// What its banner announces.
    sizes: Option<SizeRange>,
    /// With whether it has its in-place result too.
    last_row: Option<(Span, Row, bool)>,
    failure: Option<Failure>,
}

/// The start of a row whose rest is yet to come.
struct PartialRow {
    span: Span,
    tag: String,
    cells: Vec<String>,
}

struct Reader<'a> {
    source: &'a Source,
    tables: Vec<Table>,
    notes: Vec<Note>,
    run: Preamble,
    columns: Option<Columns>,
    torn: Option<PartialRow>,
    progress: RunState,
    failures: Vec<Note>,
}

impl Reader<'_> {
    fn line(&mut self, Line { tag, text: original, span }: Line) -> Result<(), InputError> {
        let line = original.to_ascii_lowercase();
        let mut words = own_words(&line);
        let own = words.join(" ");
        if let Some(at) = ending::crash(&own) {
            let said = original.split_whitespace().collect::<Vec<_>>().join(" ").replace(char::is_control, "");
            self.fail(Failure::Crashed, span.clone(), format!("the run crashed: {said:.200}"));
            // The report may follow the start of a row, with its host's name glued to the last cell.
            words.truncate(own[..at].split_whitespace().count());
            words.truncate(words.iter().rposition(|word| row::number(word).is_some()).map_or(0, |last| last + 1));
        }
        let after = |key: &str| words.iter().position(|word| word.trim_matches(['#', ':']) == key).map(|at| at + 1);
        let number_after = |key| words.get(after(key)?)?.parse::<u32>().ok();
        if let Some(cells) = row::find(&words) {
            self.drop_torn();
            return self.row(PartialRow { span, tag, cells });
        }
        if let Some(columns) = Columns::find(&words) {
            self.header(columns, span);
        } else if let (Some(rank), Some(_)) = (number_after("rank"), after("pid").and(after("on"))) {
            if number_after("group").is_some_and(|group| group > 0) {
                return Err(self.source.error_at(span, SPLIT_RUN));
            }
            let as_written = |host| original.split_whitespace().find(|word| word.eq_ignore_ascii_case(host));
            let host = after("on").and_then(|at| words.get(at)).map(|&host| as_written(host).unwrap_or(host));
            let bus = words.iter().position(|word| word.starts_with('[') && word.ends_with(']'));
            // A serial number may follow the name.
            let gpu = bus.and_then(|at| {
                (at + 1..words.len()).rev().find_map(|last| words[at + 1..=last].join(" ").parse().ok())
            });
            let bus = bus.map(|at| words[at].to_owned());
            let device =
                host.zip(number_after("device")).map(|(host, index)| Device { host: host.into(), index, bus, gpu });
            self.run.ranks.insert(rank, device);
        } else if after("nthread").or(after("nthreads")).is_some() {
            if self.progress.has_banner || self.progress.has_table {
                self.end_run();
            }
            let word_after = |key| words.get(after(key)?);
            self.progress.sizes =
                word_after("maxbytes").zip(word_after("step")).and_then(|(max, step)| SizeRange::new(max, step));
            (self.progress.start, self.progress.has_banner) = (Some(span), true);
            // A second banner with no table between: the first run failed, and its name goes with it.
            let test = self.run.test.take().filter(|_| !self.run.has_banner);
            self.run = Preamble { test, has_banner: true, ranks: BTreeMap::new() };
        } else if let Some((_, size)) = own.split_once("reducing maxbytes to ") {
            if let (Some(sizes), Some(size)) = (&mut self.progress.sizes, size.split(' ').next().and_then(row::number))
            {
                sizes.largest = size;
            }
        } else if let Some((_, verdict)) = own.split_once("out of bounds values") {
            self.drop_torn();
            (self.progress.start, self.progress.last_row) = (None, None);
            let count = verdict.split([' ', ':']).find_map(row::number);
            if count.is_some_and(|count| count > 0.0) || verdict.contains("failed") {
                self.fail(Failure::WrongValues, span, "the test found wrong values".into());
            }
        } else if own.contains("avg bus bandwidth") && own.ends_with("failed") {
            self.fail(Failure::UnderMinimum, span, ending::UNDER_MINIMUM.into());
        } else if let Some(test) = test_name(&words) {
            if own.contains("test starting") {
                self.end_run();
                self.progress.start = Some(span);
            }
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
            self.torn = Some(PartialRow { span, tag, cells: Vec::new() });
        }
        Ok(())
    }

    fn fail(&mut self, failure: Failure, span: Span, what: String) {
        if self.progress.failure.is_none() {
            self.progress.failure = Some(failure);
            self.failures.push(self.source.note_at(span, what));
        }
    }

    /// A run that hangs or is killed says nothing, but leaves half a row or fewer sizes than it promised.
    fn end_run(&mut self) {
        if let Some(torn) = &self.torn {
            self.fail(Failure::BrokeOff, torn.span.clone(), "the run breaks off in this row".into());
        }
        self.drop_torn();
        let is_cut = |row: &Row| self.progress.sizes.is_some_and(|sizes| sizes.goes_past(row.size.0 as f64));
        match (self.progress.start.clone(), self.progress.last_row.clone()) {
            (Some(span), None) => self.fail(Failure::BrokeOff, span, "the run ends before its first result".into()),
            (_, Some((span, _, false))) => self.fail(Failure::BrokeOff, span, "the run breaks off in this row".into()),
            (_, Some((span, row, _))) if is_cut(&row) => {
                self.fail(
                    Failure::BrokeOff,
                    span,
                    format!("the run breaks off after {}, short of its maxBytes", row.size),
                );
            }
            _ => {}
        }
        let RunState { has_table, failure, .. } = std::mem::take(&mut self.progress);
        if let Some(table) = self.tables.last_mut().filter(|_| has_table) {
            table.failure = failure;
        } else if failure.is_some() {
            self.tables.push(Table { failure, ..self.run.table() });
        }
    }

    fn header(&mut self, columns: Columns, span: Span) {
        if self.progress.has_table {
            self.end_run();
        }
        self.progress.start.get_or_insert(span.clone());
        self.progress.has_table = true;
        self.tables.push(Table { span, ..std::mem::take(&mut self.run).table() });
        self.columns = Some(columns);
    }

    fn row(&mut self, row: PartialRow) -> Result<(), InputError> {
        let (Some(columns), Some(table)) = (&self.columns, self.tables.last_mut()) else {
            let cause = "this row has no header above it; keep the line `# size count type ... time algbw busbw`";
            return Err(self.source.error_at(row.span, cause));
        };
        match columns.read(&row.cells).map_err(|cause| self.source.error_at(row.span.clone(), cause))? {
            ParsedRow::Whole { row: whole, has_all_results } => {
                table.rows.push(whole);
                if whole.wrong {
                    self.fail(
                        Failure::WrongValues,
                        row.span.clone(),
                        format!("the test found wrong values at {}", whole.size),
                    );
                }
                self.progress.last_row = Some((row.span, whole, has_all_results));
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

    fn collective_tables(&mut self) -> Result<Vec<Table>, InputError> {
        let (source, mut tables, mut other) = (self.source, Vec::new(), None);
        // A run that failed before its header has no span.
        for table in self.tables.iter().filter(|table| !table.span.is_empty()) {
            let mut note = |text: String| self.notes.push(source.note_at(table.span.clone(), text));
            if table.rows.is_empty() {
                note("this table has no data rows and is left out".into());
            } else if let Some(test) = &table.other_test {
                let test = test.escape_debug().to_string();
                note(format!("{test} is no collective that a calibration takes; its table is left out"));
                other = Some(test);
            } else {
                tables.push(table.clone());
            }
        }
        if !tables.is_empty() {
            return Ok(tables);
        }
        Err(match (other, source.text.find("Test NCCL failure").or(source.text.find("Test CUDA failure"))) {
            (Some(test), _) => {
                source.error(format!("holds only {test}, which a calibration does not take; give a collective"))
            }
            (_, Some(at)) => source.error_at(at..at + 17, "the log has no data rows, as the run failed; run it again"),
            _ => {
                source.error("the log has no data rows of a size above 0; give the output of a finished nccl-tests run")
            }
        })
    }
}

/// The words before a library message, whose `host:pid:tid [device] NCCL INFO` may be glued to the last of them.
fn own_words(text: &str) -> Vec<&str> {
    let mut words: Vec<_> = text.split_whitespace().collect();
    let message = words.windows(2).position(|pair| matches!(pair, ["nccl", "info" | "warn" | "trace"]));
    let Some(message) = message else { return words };
    let origin = words[..message].iter().position(|word| tags::is_origin(word));
    let glued = origin.map_or("", |at| words[at]);
    words.truncate(origin.unwrap_or(message));
    let digits = glued.find(|c: char| !c.is_ascii_digit() && c != '-').unwrap_or(0);
    let cell = if digits > 0 { Some(&glued[..digits]) } else { row::leading_word(glued) };
    words.extend(cell.filter(|_| !words.is_empty()));
    words
}
