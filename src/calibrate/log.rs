//! The text that nccl-tests and rccl-tests print, amid whatever else the job wrote.

use super::row::{self, Columns, Reading, Row};
use crate::collective::Kind;
use crate::input::{InputError, Note, Source, Span, names};
use std::collections::BTreeSet;

/// One run of one test.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    /// Its header line.
    pub span: Span,
    /// The collective, if the log names it.
    pub kind: Option<Kind>,
    /// `None` if the `Rank` lines were cut away.
    pub ranks: Option<u32>,
    /// Without the rows of size 0.
    pub rows: Vec<Row>,
}

/// The tables that have rows, of which there is at least one.
pub fn read(source: &Source) -> Result<(Vec<Table>, Vec<Note>), InputError> {
    if source.text.trim_start().starts_with('{') {
        return Err(source.error("is JSON; give the table that nccl-tests prints on standard output"));
    }
    let mut reader =
        Reader { source, tables: Vec::new(), notes: Vec::new(), run: Run::default(), columns: None, torn: None };
    let mut start = 0;
    for line in source.text.split('\n') {
        reader.line(&without_escapes(line).to_lowercase(), start..start + line.len())?;
        start += line.len() + 1;
    }
    reader.finish()
}

/// What stands above a table's header.
#[derive(Default)]
struct Run {
    test: Option<String>,
    has_banner: bool,
    ranks: BTreeSet<u32>,
}

/// The start of a row whose rest is yet to come.
struct Torn {
    span: Span,
    tag: String,
    cells: Vec<String>,
}

struct Reader<'a> {
    source: &'a Source,
    /// Each with the name of its test, if that is no collective.
    tables: Vec<(Table, Option<String>)>,
    notes: Vec<Note>,
    run: Run,
    columns: Option<Columns>,
    torn: Option<Torn>,
}

impl Reader<'_> {
    fn line(&mut self, line: &str, span: Span) -> Result<(), InputError> {
        let (tag, text) = split_tag(line);
        let words = own_words(text);
        let after = |key: &str| words.iter().position(|word| word.trim_matches(['#', ':']) == key).map(|at| at + 1);
        let number_after = |key| words.get(after(key)?)?.parse::<u32>().ok();
        if let Some(cells) = row::find(&words) {
            self.drop_torn();
            return self.row(Torn { span, tag: tag.to_owned(), cells });
        }
        if let Some(columns) = Columns::find(&words) {
            self.header(columns, span);
        } else if let (Some(rank), Some(_)) = (number_after("rank"), after("pid").and(after("device"))) {
            if number_after("group").is_some_and(|group| group > 0) {
                let cause = "the run is split into groups; measure without NCCL_TESTS_SPLIT and NCCL_TESTS_SPLIT_MASK";
                return Err(self.source.error_at(span, cause));
            }
            self.run.ranks.insert(rank);
        } else if after("nthread").or(after("nthreads")).is_some() {
            // A second banner with no table between: the first run failed, and its name goes with it.
            let test = self.run.test.take().filter(|_| !self.run.has_banner);
            self.run = Run { test, has_banner: true, ranks: BTreeSet::new() };
        } else if let Some(test) = words.iter().find_map(|word| word.rsplit('/').next()?.strip_suffix("_perf")) {
            // Only the announcement or a command line, for error messages name the program as well.
            if after("starting").is_some() || words.iter().any(|word| ["-b", "-e", "--minbytes"].contains(word)) {
                self.run = Run { test: Some(test.to_owned()), ..Run::default() };
            }
        } else if words.first().is_some_and(|word| row::number(word).is_some())
            && let Some(mut torn) = self.torn.take_if(|torn| torn.tag == tag)
        {
            torn.cells.extend(words.iter().map(|&word| word.to_owned()));
            return self.row(torn);
        }
        Ok(())
    }

    fn header(&mut self, columns: Columns, span: Span) {
        self.drop_torn();
        let Run { test, ranks, .. } = std::mem::take(&mut self.run);
        let kind = test.as_ref().and_then(|test| Kind::ALL.iter().copied().find(|kind| names::same(kind.name(), test)));
        let kind = kind.filter(|&kind| kind != Kind::Custom);
        let ranks = ranks.last().map(|last| last.saturating_add(1));
        self.tables.push((Table { span, kind, ranks, rows: Vec::new() }, test.filter(|_| kind.is_none())));
        self.columns = Some(columns);
    }

    fn row(&mut self, row: Torn) -> Result<(), InputError> {
        let (Some(columns), Some((table, _))) = (&self.columns, self.tables.last_mut()) else {
            let cause = "this row has no header above it; keep the line `# size count type ... time algbw busbw`";
            return Err(self.source.error_at(row.span, cause));
        };
        match columns.read(&row.cells).map_err(|cause| self.source.error_at(row.span.clone(), cause))? {
            Reading::Whole(row) => table.rows.push(row),
            Reading::Empty => {}
            Reading::Unfinished => self.torn = Some(row),
        }
        Ok(())
    }

    fn drop_torn(&mut self) {
        if let Some(torn) = self.torn.take() {
            self.notes.push(self.source.note_at(torn.span, "this row breaks off before its results and is left out"));
        }
    }

    fn finish(mut self) -> Result<(Vec<Table>, Vec<Note>), InputError> {
        self.drop_torn();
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
                if let Some(row) = table.rows.iter().find(|row| row.wrong) {
                    note(format!("the test found wrong values at {}; the machine may be faulty", row.size));
                }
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

fn without_escapes(line: &str) -> String {
    let mut parts = line.split('\x1b');
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|part| part.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest));
    std::iter::once(first).chain(rest).collect()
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
