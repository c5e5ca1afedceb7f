//! The rows of a CSV file, each with its place.

use super::Span;

pub struct Row {
    pub span: Span,
    /// Up to the last that holds something.
    pub cells: Vec<String>,
    /// The cells, empty ones included.
    pub width: usize,
}

/// A row that begins with a spreadsheet's error, such as `#REF!` or `###`, is damaged data and no comment.
fn is_comment(line: &str, delimiter: u8) -> bool {
    let Some(rest) = line.trim_start().strip_prefix('#') else { return false };
    !rest.split_once(char::from(delimiter)).is_some_and(|(cell, _)| {
        cell.starts_with(|c: char| c.is_uppercase() || c == '#') && !cell.trim_end().contains(' ')
    })
}

/// The rows that hold something. A quoted cell may span lines.
pub fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let records = move |range: Span| {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true);
        (range.start, builder.from_reader(&text.as_bytes()[range]))
    };
    let (mut origin, mut reader) = records(0..text.len());
    let mut record = csv::StringRecord::new();
    let all = std::iter::from_fn(move || {
        let start = origin + reader.position().byte() as usize;
        reader.read_record(&mut record).ok().filter(|&more| more)?;
        let raw = text.get(start..origin + reader.position().byte() as usize)?;
        let start = start + raw.len() - raw.trim_start_matches('\n').len();
        let mut raw = raw.trim_matches('\n');
        let comment = is_comment(raw, delimiter);
        // A quote in a comment, or one that is never closed, must not swallow the rows below.
        if let Some((line, _)) = raw.split_once('\n').filter(|_| comment || raw.matches('"').count() % 2 == 1) {
            raw = line;
            records(start..start + line.len()).1.read_record(&mut record).ok()?;
            (origin, reader) = records(start + line.len()..text.len());
        }
        let clean = |cell: &str| cell.trim().trim_matches(['"', '`', '*']).trim().to_owned();
        let mut cells: Vec<_> = record.iter().filter(|_| !comment).map(clean).collect();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
        Some(Row { span: start..start + raw.len(), cells, width: record.len() })
    });
    // Markdown draws a rule under the header.
    all.filter(|row| !row.cells.iter().all(|cell| cell.trim_matches(['-', ':', '+', '=']).is_empty()))
}
