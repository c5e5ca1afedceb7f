//! The table of Ascend's hccl_test, which has no bus bandwidth and names neither its ranks nor its reduction.

use super::row::{Row, number};
use super::tags::{self, Line};
use super::{Failure, Table, ending, kind_of};
use crate::formats::text::{InputError, Note, Source};

pub fn recognises(text: &str) -> bool {
    text.contains("aveg_time") || text.contains("data_size(Bytes)")
}

pub fn read(source: &Source, tables: &mut Vec<Table>, failures: &mut Vec<Note>) -> Result<(), InputError> {
    let (mut kind, mut columns) = (None, [0; 3]);
    for Line { text, span, .. } in tags::lines(&source.text) {
        let lower = text.to_ascii_lowercase();
        let cells: Vec<_> =
            lower.split(|c: char| c.is_whitespace() || c == '|').filter(|cell| !cell.is_empty()).collect();
        // The command line, such as `mpirun -n 8 ./bin/all_reduce_test`.
        kind = cells.iter().find_map(|word| kind_of(word.rsplit('/').next()?.strip_suffix("_test")?)).or(kind);
        if let Some(header) = find_columns(&cells) {
            columns = header;
            tables.push(Table { span, kind: kind.take(), ..Table::default() });
        } else if ending::crash(&lower).is_some() || lower.contains("hccl interface return err") {
            failures.push(source.note_at(span, "the run crashed"));
            // A command line since the last table began another run.
            tables
                .last_mut()
                .filter(|_| kind.is_none())
                .into_iter()
                .for_each(|table| table.failure = Some(Failure::Crashed));
        } else if let (Some(table), Some(Ok(size))) =
            (tables.last_mut(), cells.get(columns[0]).map(|cell| cell.parse::<u64>()))
        {
            let figure = |column: usize| cells.get(columns[column]).and_then(|cell| number(cell));
            let damaged = || "this row lacks its time or its bandwidth; mend or remove it".to_owned();
            let row =
                figure(1).zip(figure(2)).ok_or_else(damaged).and_then(|(micros, algbw)| Row::new(size, micros, algbw));
            let row = row.map_err(|cause| source.error_at(span, cause))?;
            table.rows.push(Row { wrong: cells.iter().any(|cell| cell.starts_with("fail")), ..row });
        }
    }
    Ok(())
}

/// Where a header has the size, the time and the bandwidth. The tool prints `aveg_time`, and its manual `avg_time`.
fn find_columns(cells: &[&str]) -> Option<[usize; 3]> {
    let headings = || cells.iter().filter(|cell| cell.starts_with(char::is_alphabetic));
    let find = |names: &[&str]| headings().position(|cell| names.iter().any(|name| cell.starts_with(name)));
    Some([find(&["data_size"])?, find(&["aveg_time", "avg_time"])?, find(&["alg_bandwidth"])?])
}
