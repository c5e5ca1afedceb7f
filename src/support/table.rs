//! The tables that are built into the binary as CSV.

use serde::Deserialize;

/// The rows of a table with `#` comments. They borrow their text, which is never freed, so read a table once.
pub fn built_in<Row: Deserialize<'static>>(text: &str) -> Vec<Row> {
    let records = csv::ReaderBuilder::new().comment(Some(b'#')).from_reader(text.as_bytes()).into_records();
    records
        .map(|record| Box::leak(Box::new(record?)).deserialize(None))
        .collect::<Result<_, _>>()
        .expect("it is built in")
}
