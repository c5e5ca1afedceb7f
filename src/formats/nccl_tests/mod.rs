//! The results of nccl-tests, rccl-tests and hccl_test, in each form that they write.

mod ending;
mod hccl;
mod json;
pub mod row;
mod tags;
mod text;

use crate::formats::text::{InputError, Note, Source, Span};
use crate::model::collective::Kind;
use crate::model::gpu::Gpu;
use crate::support::names;
use row::Row;

const SPLIT_RUN: &str = "the run is split into groups; measure without NCCL_TESTS_SPLIT and NCCL_TESTS_SPLIT_MASK";

pub struct Log {
    /// The tables that have rows, of which there is at least one.
    pub tables: Result<Vec<Table>, InputError>,
    /// Every run as far as it can be read: also those with no rows, and those of tests that are no collectives.
    pub runs: Vec<Table>,
    pub notes: Vec<Note>,
    /// The first sign of failure in each run: a crash, wrong values or an early end. The tables need not be readable.
    pub failures: Vec<Note>,
}

/// One run of one test.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    /// Its header line.
    pub span: Span,
    /// The collective, if the log names it.
    pub kind: Option<Kind>,
    /// The name of its test if that is no collective, such as `sendrecv`.
    pub other_test: Option<String>,
    /// `None` if the `Rank` lines were cut away.
    pub ranks: Option<u32>,
    /// In rank order, as far as those lines say.
    pub devices: Vec<Device>,
    /// Without the rows of size 0.
    pub rows: Vec<Row>,
    /// Set if its run is among the log's failures.
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    /// It finished, but under its own `NCCL_TESTS_MIN_BW`.
    UnderMinimum,
    /// It stops without a word, as when it hangs.
    BrokeOff,
    WrongValues,
    Crashed,
}

/// Where a rank ran.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub host: String,
    pub index: u32,
    /// Its PCI address, which stays when a launcher numbers the devices anew.
    pub bus: Option<String>,
    /// Its model, if the log names one that is known.
    pub gpu: Option<Gpu>,
}

impl Table {
    fn of_test(self, test: Option<&str>) -> Self {
        let kind = test.and_then(kind_of);
        Self { kind, other_test: test.filter(|_| kind.is_none()).map(str::to_owned), ..self }
    }

    /// In the order of their first ranks.
    pub fn hosts(&self) -> Vec<&str> {
        let mut seen = std::collections::BTreeSet::new();
        self.devices.iter().map(|device| device.host.as_str()).filter(|&host| seen.insert(host)).collect()
    }
}

pub fn read(source: &Source) -> Log {
    let (mut tables, mut failures) = (Vec::new(), Vec::new());
    let outcome = match &source.text {
        text if json::recognises(text) => json::read(source, &mut tables, &mut failures),
        text if hccl::recognises(text) => hccl::read(source, &mut tables, &mut failures),
        _ => return text::read(source),
    };
    for table in tables.iter_mut().filter(|table| table.failure.is_none()) {
        let (failure, what) = match table.rows.iter().find(|row| row.wrong) {
            Some(row) => (Failure::WrongValues, format!("the test found wrong values at {}", row.size)),
            None if table.rows.is_empty() && outcome.is_ok() => {
                (Failure::BrokeOff, "the run ends before its first result".into())
            }
            None => continue,
        };
        table.failure = Some(failure);
        failures.push(source.note_at(table.span.clone(), what));
    }
    tables.iter_mut().for_each(|table| table.rows.retain(|row| row.size.0 > 0));
    let (runs, other) = (tables.clone(), tables.iter().find(|table| table.other_test.is_some()));
    let outcome = outcome.and(other.map_or(Ok(()), |table| {
        let test = table.other_test.as_deref().unwrap_or_default();
        Err(source.error_at(
            table.span.clone(),
            format!("it holds {test:?}, which a calibration does not take; give a collective"),
        ))
    }));
    tables.retain(|table| !table.rows.is_empty());
    let none = || source.error("the log has no results of a size above 0; give the output of a finished run");
    let tables = outcome.and_then(|()| Some(tables).filter(|all| !all.is_empty()).ok_or_else(none));
    Log { tables, runs, notes: Vec::new(), failures }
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
