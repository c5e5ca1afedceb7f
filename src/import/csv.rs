//! An edge list: perhaps a count of NPUs, a header with the units, and a directed link per row.

use super::fields::{self, Field};
use super::{Hints, Reading};
use crate::input::{InputError, Note, Source, Span, names};
use crate::topology::{NodeId, Topology};
use crate::units::QuantityError;
use rustc_hash::FxHashSet;
use std::str::FromStr;

/// The names of the four columns.
const COLUMNS: [&[&str]; 4] = [
    &["Src", "source", "from", "src id", "source id"],
    &["Dest", "dst", "destination", "to", "target", "dest id", "dst id", "destination id"],
    &["Latency", "delay"],
    &["Bandwidth", "bw", "rate", "speed", "bytes per second"],
];
const EXAMPLE: &str = "Src,Dest,Latency (ns),Bandwidth (GB/s)";
/// How many lines of titles may stand above the header.
const PREAMBLE: usize = 100;

pub fn recognises(text: &str) -> bool {
    find_header(text).is_some()
}

/// The header's line and the delimiter.
fn find_header(text: &str) -> Option<(&str, u8)> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#')).take(PREAMBLE);
    lines.flat_map(|line| b",;\t|".map(|delimiter| (line, delimiter))).find(|&(line, delimiter)| {
        let headings = cells(line, delimiter);
        [0, 1].iter().all(|&wanted| headings.iter().any(|cell| heading(cell).is_some_and(|(role, _)| role == wanted)))
    })
}

/// A row that begins with a spreadsheet's error, such as `#REF!` or `###`, is a damaged link and no comment.
fn is_comment(line: &str, delimiter: u8) -> bool {
    let Some(rest) = line.trim_start().strip_prefix('#') else { return false };
    !rest.split_once(char::from(delimiter)).is_some_and(|(cell, _)| {
        cell.starts_with(|c: char| c.is_uppercase() || c == '#') && !cell.trim_end().contains(' ')
    })
}

/// A reader for each line would be slow, so only lines with quotes get one.
fn cells(line: &str, delimiter: u8) -> Vec<String> {
    let clean = |cell: &str| cell.trim().trim_matches('"').trim().to_owned();
    let mut cells: Vec<_> = if line.contains('"') {
        let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).from_reader(line.as_bytes());
        reader.records().next().and_then(Result::ok).unwrap_or_default().iter().map(clean).collect()
    } else {
        line.split(char::from(delimiter)).map(clean).collect()
    };
    cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
    cells
}

/// The position in [`COLUMNS`] and the unit of a heading such as `Latency (ns)` or `latency_ns`.
fn heading(cell: &str) -> Option<(usize, Option<&str>)> {
    let role = |name| COLUMNS.iter().position(|known| known.iter().any(|known| names::same(known, name)));
    if let Some(role) = role(cell) {
        return Some((role, names::same(cell, "bytes per second").then_some("B/s")));
    }
    let (name, unit) = cell.split_once(['(', '[']).or_else(|| cell.split_once(['_', ' ', '-']))?;
    let unit = unit.trim_matches([')', ']', ' ']);
    role(name).filter(|&role| role >= 2).map(|role| (role, Some(unit.strip_prefix("in ").unwrap_or(unit))))
}

struct Row {
    span: Span,
    cells: Vec<String>,
}

impl Row {
    fn field<'a>(&'a self, source: &'a Source, column: usize) -> Field<'a> {
        let text = self.cells.get(column).map_or("", String::as_str);
        Field { source, text, span: self.span.clone() }
    }
}

pub fn read(source: &Source, _: &Hints) -> Reading {
    let (line, delimiter) =
        find_header(&source.text).ok_or_else(|| source.error(format!("add a header: {EXAMPLE}")))?;
    let row = |line| Row { span: Field::within(source, line).span, cells: cells(line, delimiter) };
    let rows = |text| {
        let lines = str::lines(text).filter(|line| !is_comment(line, delimiter));
        lines.map(row).filter(|row| !row.cells.is_empty())
    };
    let (header, mut notes) = (row(line), Vec::new());
    let count = declared_count(source, rows(&source.text[..header.span.start]))?;
    let [from, to, latency, bandwidth] = columns(source, &header, &mut notes)?;
    let links = || rows(&source.text[header.span.end..]).filter(|row| row.cells != header.cells);
    let mut marks = DecimalMarks { semicolons: delimiter == b';', ..DecimalMarks::default() };
    for row in links() {
        [latency.0, bandwidth.0].into_iter().for_each(|column| marks.observe(row.field(source, column).text));
    }
    // The result files of TACOS 1.1 end each row with any number of chunks.
    let ragged = header.cells.last().is_some_and(|last| last.to_lowercase().starts_with("chunks"));

    let mut parts = Topology::builder(0);
    let (mut pairs, mut repeated) = (FxHashSet::default(), None);
    for row in links() {
        let field = |column: Column<'_>| row.field(source, column.0);
        if row.cells.len() > header.cells.len() && !ragged {
            return Err(field(from).error("this row has more cells than the header; write decimals as 1.5, not 1,5"));
        }
        if let Some(empty) = [from, to, latency, bandwidth].into_iter().find(|&column| field(column).text.is_empty()) {
            return Err(field(from).error(format!("this row has no {:?}; fill it in", header.cells[empty.0])));
        }
        let (a, b) = fields::ends(&field(from), &field(to), count.unwrap_or(u32::MAX))?;
        parts.npus = parts.npus.max(a.max(b).0 + 1);
        Topology::check_size(parts.npus.into(), parts.links.len() as u64 + 1).map_err(|e| field(from).error(e))?;
        parts.link(a, b, marks.quantity(field(bandwidth), bandwidth.1)?, marks.quantity(field(latency), latency.1)?);
        if !pairs.insert((a, b)) {
            repeated.get_or_insert(row.span);
        }
    }
    if pairs.is_empty() {
        return Err(source.error_at(header.span, "no links follow the header; add a row for each directed link"));
    }
    parts.npus = count.unwrap_or(parts.npus);
    let topology = parts.build().map_err(|error| source.error(error))?;
    let unlinked = |&npu: &NodeId| topology.outgoing(npu).is_empty() && topology.incoming(npu).is_empty();
    if let Some(npu) = topology.healthy_npus().find(unlinked) {
        let cause = format!("NPU {npu} of {} is in no row", topology.npus());
        return Err(
            source.error(format!("{cause}; number the NPUs from 0 without gaps, and check that no row is lost"))
        );
    }

    let mut note = |message: &str| notes.push(source.note_at(header.span.clone(), message));
    if count.is_none() {
        note(&format!("all {} nodes are read as NPUs; a CSV file cannot mark switches", topology.npus()));
    }
    if bandwidth.1.is_some_and(|unit| unit == "GB/s") {
        note("GB/s is read as 10^9 bytes per second; write GiB/s for 2^30");
    }
    if pairs.iter().any(|&(a, b)| !pairs.contains(&(b, a))) {
        note("each row is one direction, and some links have no row for the way back");
    }
    notes.extend(repeated.map(|span| source.note_at(span, "rows with the same ends are read as parallel links")));
    Ok((topology, notes))
}

/// A number alone in a row, or after a label such as `NPUs Count`. Other rows are titles.
fn declared_count(source: &Source, rows: impl Iterator<Item = Row>) -> Result<Option<u32>, InputError> {
    let mut count = None;
    for row in rows {
        let cells: Vec<_> = (0..row.cells.len()).filter(|&column| !row.cells[column].is_empty()).collect();
        let is_number = |column: usize| row.cells[column].parse::<f64>().is_ok();
        let is_label = |text| ["npus count", "npus", "nodes"].iter().any(|label| names::same(label, text));
        let field = match cells[..] {
            [only] if is_number(only) => row.field(source, only),
            [label, value] if is_label(&row.cells[label]) => row.field(source, value),
            [_, _, _, _, ..] if cells.iter().all(|&column| is_number(column)) => {
                return Err(source.error_at(row.span, "this link stands above the header; move the header up"));
            }
            _ => continue,
        };
        count = Some(field.whole("a count of NPUs")?);
    }
    Ok(count)
}

/// A position in the row, and the unit of its bare numbers.
type Column<'a> = (usize, Option<&'a str>);

fn columns<'a>(source: &Source, header: &'a Row, notes: &mut Vec<Note>) -> Result<[Column<'a>; 4], InputError> {
    let error = |message| source.error_at(header.span.clone(), message);
    let (mut found, mut ignored) = ([None; 4], Vec::new());
    for (position, cell) in header.cells.iter().enumerate() {
        match heading(cell) {
            Some((role, unit)) if found[role].replace((position, unit)).is_some() => {
                return Err(error(format!("two columns give {}; keep one of the two", COLUMNS[role][0])));
            }
            None if !cell.is_empty() && cell != "link" => ignored.push(cell),
            _ => {}
        }
    }
    if !ignored.is_empty() {
        notes.push(source.note_at(header.span.clone(), format!("the columns {ignored:?} are ignored")));
    }
    let column = |role: usize| {
        found[role].ok_or_else(|| error(format!("there is no {} column; the header is {EXAMPLE}", COLUMNS[role][0])))
    };
    Ok([column(0)?, column(1)?, column(2)?, column(3)?])
}

/// The decimal marks that the file's unambiguous numbers use. They settle what `1,500` and `1.500` mean.
#[derive(Default)]
struct DecimalMarks {
    /// Spreadsheets that write semicolons mark thousands with a point.
    semicolons: bool,
    point: bool,
    comma: bool,
}

impl DecimalMarks {
    fn observe(&mut self, text: &str) {
        if !may_be_thousands(text) {
            self.point |= text.contains('.');
            self.comma |= text.contains(',');
        }
    }

    fn quantity<T: FromStr<Err = QuantityError>>(&self, field: Field<'_>, unit: Option<&str>) -> Result<T, InputError> {
        let decimal = match field.text.contains(',') {
            true => self.comma && !self.point,
            false => !self.comma && (self.point || !self.semicolons),
        };
        if !decimal && may_be_thousands(field.text) || field.text.matches(['.', ',']).count() > 1 {
            let cause = format!("{:?} may mark decimals or thousands", field.text);
            return Err(field.error(format!("{cause}; leave out the thousands mark, or add a fourth decimal")));
        }
        if unit.is_none() && fields::is_bare(field.text) {
            return Err(field.error(format!("{:?} has no unit; put it in the header, as in {EXAMPLE}", field.text)));
        }
        Field { text: &field.text.replace(',', "."), ..field }.quantity(unit)
    }
}

fn may_be_thousands(text: &str) -> bool {
    text.split_once(['.', ',']).is_some_and(|(whole, rest)| {
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        (1..=3).contains(&whole.len()) && !whole.starts_with('0') && digits == 3 && !rest.contains(['e', 'E'])
    })
}
