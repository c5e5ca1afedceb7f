//! A traffic matrix, as a spreadsheet, pandas or NumPy saves it.
//!
//! ```text
//!   Routed tokens (MiB)            titles, which may give the unit
//!   src\dst  gpu1  gpu0  Total     the corner, and the heading
//!   gpu0        8     0      8
//!   gpu1        0     2      2     the side, and the cells
//!   Total       8     2     10
//! ```

mod cells;
mod labels;
mod order;
mod sheet;
mod table;
mod unit;

use super::text::{InputError, Source};
use crate::model::collective::TrafficMatrix;
use crate::support::units::Bytes;
use anstream::adapter::strip_str;
use cells::Amount;
use order::Order;
use sheet::Sheet;
use table::Table;
use unit::Units;

/// Where most numbers are larger than this, fractions of a byte are means, as over steps. Elsewhere they are no bytes.
const LARGEST_SHARE: f64 = 1000.0;

const SCALE: &str = "multiply shares by the bytes that a rank sends, or give what 1 stands for in a line above the \
                     matrix, such as `unit: 64 MiB`";

pub fn read(source: &Source) -> Result<TrafficMatrix, InputError> {
    let source = &Source::new(&source.name, strip_str(&source.text).to_string());
    let table = Table::of(Sheet::read(source));
    let order = Order::of(source, &table)?;
    let (units, ranks) = (Units::of(source, &table), table.rows.len());
    let mut matrix = TrafficMatrix(vec![vec![Bytes(0); ranks]; ranks]);
    let (mut small, mut large, mut fraction) = (0, 0, None);
    for (row, column) in itertools::iproduct!(0..ranks, 0..ranks) {
        let ((from, to), text) = (order.ranks(row, column), table.cell(row, column));
        let error = |cause: String| {
            let place = format!("row {}, column {} (from rank {from} to rank {to})", row + 1, column + 1);
            source.error_at(table.rows[row].span.clone(), format!("{place}: {cause}"))
        };
        if from == to && cells::is_mark(text) {
            continue;
        }
        matrix.0[from][to] = match table.notation.amount(text).map_err(error)? {
            Amount::Size(bytes) => bytes,
            Amount::Percent => {
                return Err(error(format!("{text:?} is a share, not bytes; write it as a fraction, and {SCALE}")));
            }
            Amount::Bare(0.0) => Bytes(0),
            Amount::Bare(number) => match units.at(row, column)? {
                Bytes(1) => {
                    *if number > LARGEST_SHARE { &mut large } else { &mut small } += 1;
                    if number.fract() != 0.0 && fraction.is_none() {
                        fraction = Some(error(format!("{text:?} is no whole number of bytes; {SCALE}")));
                    }
                    Bytes(number.ceil() as u64)
                }
                unit => Bytes((number * unit.0 as f64).round() as u64),
            },
        };
    }
    if let Some(error) = fraction.filter(|_| small > large) {
        return Err(error);
    }
    match matrix.sends().map(|send| send.2).sum() {
        Bytes(0) => {
            Err(source.error("no rank sends to another; put the bytes from rank i to rank j in row i, column j"))
        }
        total if total > Bytes::LIMIT => Err(source.error("the cells add up to more than 1 PiB; lower them")),
        _ => Ok(matrix),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use itertools::Itertools;
    use proptest::prelude::*;
    use proptest::sample::select;

    const CELLS: [&str; 14] = ["", "", "0", "1", "2", "3", "0.5", "r0", "r1", "a", "X", "Total", "MiB", "dst"];

    fn order() -> impl Strategy<Value = Vec<usize>> {
        Just(vec![0, 1, 2, 3]).prop_shuffle()
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]

        #[test]
        fn any_sheet_is_read_as_a_square_or_refused(
            rows in prop::collection::vec(prop::collection::vec(select(&CELLS[..]), 1..5), 1..6),
            delimiter in select(&[",", ";", " ", "|"][..]),
        ) {
            match read(&Source::new("m", rows.iter().map(|row| row.join(delimiter)).join("\n"))) {
                Ok(matrix) => assert!(matrix.0.iter().all(|row| row.len() == matrix.ranks())),
                Err(error) => assert!(error.to_string().starts_with("m:")),
            }
        }

        #[test]
        fn the_order_of_labelled_rows_and_columns_changes_nothing(
            bytes in prop::array::uniform4(prop::array::uniform4(0..5u64)),
            (rows, columns) in (order(), order()),
            (corner, stem) in (select(&["", "src"][..]), select(&["", "gpu"][..])),
        ) {
            let heading = columns.iter().map(|to| format!("{stem}{to}")).join(",");
            let row = |&from: &usize| format!("{stem}{from},{}", columns.iter().map(|&to| bytes[from][to]).join(","));
            let text = format!("{corner},{heading}\n{}", rows.iter().map(row).join("\n"));
            let expected = TrafficMatrix(bytes.iter().map(|row| row.map(Bytes).to_vec()).collect());
            let expected = Some(expected).filter(|matrix| matrix.sends().count() > 0);
            assert_eq!(read(&Source::new("m", text)).ok(), expected);
        }
    }
}
