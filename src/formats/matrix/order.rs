//! Which rank each row and each column stands for.

use super::labels::{Name, Role, are_numbered, roles};
use super::table::Table;
use crate::formats::text::{InputError, Source};
use itertools::Itertools;
use rustc_hash::FxHashMap;

pub struct Order {
    /// The rank of each.
    rows: Vec<usize>,
    columns: Vec<usize>,
    rows_receive: bool,
}

impl Order {
    /// Refuses a table that has no single row and column for each rank.
    pub fn of(source: &Source, table: &Table) -> Result<Self, InputError> {
        let (heading, side) = (table.heading.as_ref().map(|heading| &heading.cells[..]), table.side.as_deref());
        let refuse = |cause: String| match table.heading.iter().chain(&table.rows).next() {
            Some(top) => source.error_at(top.span.clone(), cause),
            None => source.error(cause),
        };
        if is_list_of_pairs(table) {
            let fix = "pivot it into a row for each sender and a column for each receiver";
            return Err(source.error(format!("this is a list of pairs, not a matrix; {fix}")));
        }
        let rows_receive = rows_receive(table).map_err(refuse)?;
        let matched = heading.zip(side).map(|(heading, side)| matched(side, heading)).transpose().map_err(refuse)?;
        check_square(source, table)?;
        let plain = || (0..table.rows.len()).collect_vec();
        let (rows, columns) = match (matched, side.or(heading)) {
            (Some(both), _) => both,
            (None, None) => (plain(), plain()),
            (None, Some(labels)) => {
                let own = ranks(&names(labels, false).map_err(refuse)?, are_numbered(labels));
                let alone = if side.is_some() { (own.clone(), plain()) } else { (plain(), own.clone()) };
                by_diagonal(table, (own.clone(), own), alone).map_err(refuse)?
            }
        };
        Ok(Self { rows, columns, rows_receive })
    }

    /// The sender and the receiver of a cell.
    pub fn ranks(&self, row: usize, column: usize) -> (usize, usize) {
        let (row, column) = (self.rows[row], self.columns[column]);
        if self.rows_receive { (column, row) } else { (row, column) }
    }
}

/// The ranks of the rows, and those of the columns.
type Ranks = (Vec<usize>, Vec<usize>);

fn check_square(source: &Source, table: &Table) -> Result<(), InputError> {
    let ranks = table.rows.len();
    let odd_heading = table.heading.iter().filter(|heading| heading.cells.len() != ranks);
    let odd_rows = table.rows.iter().filter(|row| !(row.cells.len()..=row.width).contains(&ranks));
    odd_rows.chain(odd_heading).next().map_or(Ok(()), |row| {
        let (cells, fix) = (row.cells.len(), "give it one row and one column for each rank");
        let cause = format!("the matrix is not square: it has {ranks} rows, and this one has {cells} cells; {fix}");
        Err(source.error_at(row.span.clone(), cause))
    })
}

/// `by_number` leaves out the stems.
fn names(labels: &[String], by_number: bool) -> Result<Vec<Name>, String> {
    let name = |label: &String| Name::of(label);
    let names = labels.iter().map(name).map(|it| if by_number { Name { stem: String::new(), ..it } } else { it });
    match labels.iter().duplicates_by(|label| name(label)).next() {
        Some(label) => Err(format!("the label {label:?} stands twice; give each rank one row and one column")),
        None => Ok(names.collect()),
    }
}

/// Numbered names are ranks in the order of their numbers, and others in the order given.
fn ranks(names: &[Name], are_numbered: bool) -> Vec<usize> {
    let mut ranks = (0..names.len()).collect_vec();
    if are_numbered {
        (0..names.len()).sorted_by_key(|&at| &names[at].numbers).enumerate().for_each(|(rank, at)| ranks[at] = rank);
    }
    ranks
}

fn matched(side: &[String], heading: &[String]) -> Result<Ranks, String> {
    let by_number = are_numbered(side) && are_numbered(heading);
    let (row_names, column_names) = (names(side, by_number)?, names(heading, by_number)?);
    let rows = ranks(&row_names, by_number);
    let mut unmatched: FxHashMap<_, _> = row_names.iter().zip(rows.iter().copied()).collect();
    let lacks = |own, label: &String, other| {
        format!("the {own} {label:?} has no {other} of that label; label the rows and the columns with the same ranks")
    };
    let rank = |(name, label)| unmatched.remove(name).ok_or_else(|| lacks("column", label, "row"));
    let columns = column_names.iter().zip(heading).map(rank).try_collect()?;
    match row_names.iter().position(|name| unmatched.contains_key(name)) {
        Some(row) => Err(lacks("row", &side[row], "column")),
        None => Ok((rows, columns)),
    }
}

/// Where only the rows or only the columns have labels, the others are in their order or in that of the ranks. The
/// reading that leaves the diagonal empty is the one.
fn by_diagonal(table: &Table, alike: Ranks, alone: Ranks) -> Result<Ranks, String> {
    let is_empty = |(rows, columns): &Ranks| {
        let own = rows.iter().map(|rank| columns.iter().position(|column| column == rank));
        own.flatten().enumerate().all(|(row, column)| table.notation.value(table.cell(row, column)) == 0.0)
    };
    match (is_empty(&alike), is_empty(&alone)) {
        _ if alike == alone => Ok(alike),
        (true, false) => Ok(alike),
        (false, true) => Ok(alone),
        _ => Err("the labels are out of order, and stand on one side only; label both the rows and the columns".into()),
    }
}

/// Whether the file is headed like `src,dst,bytes`. Three such rows would pass for a matrix.
fn is_list_of_pairs(table: &Table) -> bool {
    let is_end = |label: &String, role| roles(label) == [role] && Name::of(label).numbers.is_empty();
    let heads = |labels: Vec<&String>| {
        labels.len() == 3 && is_end(labels[0], Role::Sender) && is_end(labels[1], Role::Receiver)
    };
    let corner = Some(&table.corner).filter(|corner| !corner.is_empty());
    table.heading.iter().any(|heading| heads(corner.into_iter().chain(&heading.cells).collect()))
        || table.titles.iter().any(|title| heads(title.cells.iter().collect()))
}

/// Whether the labels or the corner say that the rows are the receivers, as `dst\src` does.
fn rows_receive(table: &Table) -> Result<bool, String> {
    let heading = table.heading.as_ref().map_or(&[][..], |heading| &heading.cells);
    let role = |labels: &[String]| labels.iter().map(|label| roles(label).first().copied()).all_equal_value().ok()?;
    // pandas names the columns in the corner, and the rows in a line of their own below it.
    let below = table.heading.as_ref().zip(table.rows.first()).and_then(|(heading, first)| {
        table.titles.iter().find(|title| (heading.span.end..first.span.start).contains(&title.span.start))
    });
    let of_rows = table.side.as_deref().and_then(role).or(below.and_then(|title| role(&title.cells)));
    match (of_rows, role(heading), &roles(&table.corner)[..]) {
        (Some(rows), ..) => Ok(rows == Role::Receiver),
        (_, Some(columns), _) => Ok(columns == Role::Sender),
        (.., [Role::Receiver]) => Err(format!(
            "the corner {:?} may name the rows or the columns; write src\\dst if the rows send, or dst\\src",
            table.corner
        )),
        (.., corner) => Ok(corner.first() == Some(&Role::Receiver)),
    }
}
