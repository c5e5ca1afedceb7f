//! An edge list: perhaps a count of NPUs, a header with the units, and a directed link per row.

use super::Reading;
use super::fields::{self, Field};
use crate::formats::text::csv::{Row, rows};
use crate::formats::text::{InputError, Note, Source};
use crate::model::topology::{NodeId, Topology};
use crate::support::names;
use crate::support::units::QuantityError;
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
/// A column with the count of NPUs. The nodes after those are switches.
const NPUS: &str = "npus";
/// How many lines of titles may stand above the header.
const PREAMBLE: usize = 100;

pub fn recognises(text: &str) -> bool {
    find_header(text).is_some()
}

/// The header and the delimiter.
fn find_header(text: &str) -> Option<(Row, u8)> {
    let has = |row: &Row, wanted| row.cells.iter().any(|cell| heading(cell).is_some_and(|(role, _)| role == wanted));
    let headers = b",;\t|".iter().filter_map(|&delimiter| {
        Some((rows(text, delimiter).take(PREAMBLE).find(|row| has(row, 0) && has(row, 1))?, delimiter))
    });
    headers.min_by_key(|(row, _)| row.span.start)
}

/// A unit as a column's name spells it. All in lower case, `gb_per_s` is GB/s, as in our JSON keys.
fn unit(written: &str) -> String {
    let words: Vec<_> = written.split(['_', ' ', '-']).collect();
    let ([amount, "per", "s" | "sec" | "second"] | [amount, "s"]) = words[..] else { return written.to_owned() };
    match amount {
        "kb" | "mb" | "gb" | "tb" => format!("{}/s", amount.to_uppercase()),
        "kib" | "mib" | "gib" | "tib" => format!("{}iB/s", amount[..1].to_uppercase()),
        _ => format!("{amount}/s"),
    }
}

/// The position in [`COLUMNS`] and the unit of a heading such as `Latency (ns)` or `latency_ns`.
fn heading(cell: &str) -> Option<(usize, Option<String>)> {
    let role = |name| COLUMNS.iter().position(|known| known.iter().any(|known| names::same(known, name)));
    if let Some(role) = role(cell) {
        return Some((role, names::same(cell, "bytes per second").then(|| "B/s".into())));
    }
    let (name, written) = cell.split_once(['(', '[']).or_else(|| cell.split_once(['_', ' ', '-', '\n']))?;
    let written = written.trim_matches([')', ']', ' ']);
    role(name).filter(|&role| role >= 2).map(|role| (role, Some(unit(written.strip_prefix("in ").unwrap_or(written)))))
}

impl Row {
    fn field<'a>(&'a self, source: &'a Source, column: usize) -> Field<'a> {
        let text = self.cells.get(column).map_or("", String::as_str);
        Field { source, text, span: self.span.clone() }
    }
}

pub fn read(source: &Source) -> Reading {
    let (header, delimiter) =
        find_header(&source.text).ok_or_else(|| source.error(format!("add a header: {EXAMPLE}")))?;
    let mut notes = Vec::new();
    let count = declared_count(source, rows(&source.text[..header.span.start], delimiter))?;
    let columns = columns(source, &header, &mut notes)?;
    let [from, to, latency, bandwidth] = columns.each_ref().map(|(position, unit)| (*position, unit.as_deref()));
    let is_link = |row: &Row| row.span.start > header.span.start && row.cells != header.cells;
    let links = || rows(&source.text, delimiter).filter(is_link);
    let mut marks = DecimalMarks { semicolons: delimiter == b';', ..DecimalMarks::default() };
    for row in links() {
        [latency.0, bandwidth.0].into_iter().for_each(|column| marks.observe(row.field(source, column).text));
    }
    // The result files of TACOS 1.1 end each row with any number of chunks.
    let ragged = header.cells.last().is_some_and(|last| last.to_lowercase().starts_with("chunks"));

    let mut parts = Topology::builder(0);
    let (mut pairs, mut repeated) = (FxHashSet::default(), None);
    for row in links() {
        let field = |column: (usize, _)| row.field(source, column.0);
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
    let nodes = count.unwrap_or(parts.npus);
    let npus = npus_column(source, &header, links(), nodes)?;
    parts.npus = npus.unwrap_or(nodes);
    parts.switches = (parts.npus..nodes).map(|switch| format!("sw{switch}")).collect();
    let topology = parts.build().map_err(|error| source.error(error))?;
    let unlinked = |&npu: &NodeId| topology.outgoing(npu).is_empty() && topology.incoming(npu).is_empty();
    if let Some(npu) = topology.healthy_npus().find(unlinked) {
        let cause = format!("NPU {npu} of {} is in no row", topology.npus());
        return Err(
            source.error(format!("{cause}; number the NPUs from 0 without gaps, and check that no row is lost"))
        );
    }

    let mut note = |message: &str| notes.push(source.note_at(header.span.clone(), message));
    if count.or(npus).is_none() {
        note(&format!(
            "all {nodes} nodes are read as NPUs; if the last ones are switches, count the others in a column `{NPUS}`"
        ));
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

/// The one count in the column [`NPUS`], if there is that column.
fn npus_column(
    source: &Source,
    header: &Row,
    rows: impl Iterator<Item = Row>,
    nodes: u32,
) -> Result<Option<u32>, InputError> {
    let Some(column) = header.cells.iter().position(|cell| names::same(cell, NPUS)) else { return Ok(None) };
    let mut npus = None;
    for row in rows {
        let field = row.field(source, column);
        let own = field.whole("a count of NPUs")?;
        if own > nodes || own != *npus.get_or_insert(own) {
            return Err(
                field.error(format!("`{NPUS}` is {own} here; give every row the same count, of at most {nodes}"))
            );
        }
    }
    Ok(npus)
}

/// A position in the row, and the unit of its bare numbers.
type Column = (usize, Option<String>);

fn columns(source: &Source, header: &Row, notes: &mut Vec<Note>) -> Result<[Column; 4], InputError> {
    let error = |message| source.error_at(header.span.clone(), message);
    let (mut found, mut ignored) = ([const { None }; 4], Vec::new());
    for (position, cell) in header.cells.iter().enumerate() {
        match heading(cell) {
            Some((role, _)) if found[role].is_some() => {
                return Err(error(format!("two columns give {}; keep one of the two", COLUMNS[role][0])));
            }
            Some((role, unit)) => found[role] = Some((position, unit)),
            None if !cell.is_empty() && cell != "link" && !names::same(cell, NPUS) => ignored.push(cell),
            _ => {}
        }
    }
    if !ignored.is_empty() {
        notes.push(source.note_at(header.span.clone(), format!("the columns {ignored:?} are ignored")));
    }
    let column = |role: usize| {
        found[role]
            .clone()
            .ok_or_else(|| error(format!("there is no {} column; the header is {EXAMPLE}", COLUMNS[role][0])))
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
