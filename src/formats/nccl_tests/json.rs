//! The JSON of nccl-tests, which is one object for a run, and of rccl-tests, which has one for each result.

use super::ending::UNDER_MINIMUM;
use super::row::{REDUCTIONS, Row, check_algbw, counts_wrong_values};
use super::{Device, Failure, SPLIT_RUN, Table, test_name};
use crate::formats::text::{InputError, Note, Source};
use serde_json::Value;

/// More GPUs than one process drives.
const MOST_PER_PROCESS: f64 = 128.0;

const PLACEMENTS: [&str; 2] = ["out_of_place", "in_place"];

pub fn recognises(text: &str) -> bool {
    text.trim_start().trim_start_matches('[').trim_start().starts_with('{')
}

pub fn read(source: &Source, tables: &mut Vec<Table>, failures: &mut Vec<Note>) -> Result<(), InputError> {
    let mut values = serde_json::Deserializer::from_str(&source.text).into_iter::<Value>();
    loop {
        let start = source.text.len() - source.text[values.byte_offset()..].trim_start().len();
        let refuse = |cause: String| source.error_at(start..start + 1, cause);
        let value = match values.next() {
            None => return Ok(()),
            Some(Ok(value)) => value,
            Some(Err(error)) => {
                failures
                    .extend(error.is_eof().then(|| source.note_at(start..start + 1, "the run breaks off in its JSON")));
                return Err(refuse(format!("this JSON is damaged ({error}); give the file of a finished run")));
            }
        };
        let table = Table { span: start..start + 1, ..Table::default() };
        for object in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
            if object.get("results").or(object.get("args")).is_some() {
                let failure = failure(object);
                failures.extend(failure.map(|(_, what)| source.note_at(table.span.clone(), what)));
                let table = Table { failure: failure.map(|it| it.0), ..table.clone() };
                tables.push(nccl_table(object, table).map_err(refuse)?);
            } else {
                add_rccl_result(object, &table, tables).map_err(refuse)?;
            }
        }
    }
}

/// nccl-tests closes the JSON of a failed run too, but only one that finishes gets `out_of_bounds`. Its `errors` hold
/// the library's last warning, which fails no test.
fn failure(run: &Value) -> Option<(Failure, &'static str)> {
    let is_false = |okay: &Value| okay == "false" || okay == false;
    match &run["out_of_bounds"] {
        check if check["count"].is_null() => {
            Some((Failure::Crashed, "the run failed before its end: its JSON has no `out_of_bounds`"))
        }
        check if is_wrong(&check["count"]) || is_false(&check["okay"]) => {
            Some((Failure::WrongValues, "the test found wrong values"))
        }
        _ => is_false(&run["average_bus_bandwidth"]["okay"]).then_some((Failure::UnderMinimum, UNDER_MINIMUM)),
    }
}

fn nccl_table(run: &Value, table: Table) -> Result<Table, String> {
    let words: Vec<_> = items(&run["args"]).filter_map(Value::as_str).collect();
    let table = table.of_test(test_name(&words));
    let devices = devices(&run["config"])?;
    // A failed run may leave its last result without a time.
    let is_timed = |result: &&Value| table.failure.is_none() || PLACEMENTS.iter().any(|key| result[key].is_object());
    let rows = items(&run["results"]).filter(is_timed).map(nccl_row).collect::<Result<_, _>>()?;
    Ok(Table { ranks: Some(devices.len() as u32).filter(|&count| count > 0), devices, rows, ..table })
}

/// `empty` is the table to start if the result belongs to none.
fn add_rccl_result(result: &Value, empty: &Table, tables: &mut Vec<Table>) -> Result<(), String> {
    let ranks = figure(&result["ranks"]).or(figure(&result["gpus"])).map(|count| count as u32);
    let table = Table { ranks, ..empty.clone() }.of_test(result["name"].as_str());
    if !tables
        .last()
        .is_some_and(|last| (last.kind, &last.other_test, last.ranks) == (table.kind, &table.other_test, ranks))
    {
        tables.push(table);
    }
    let rows = tables.last_mut().map(|last| &mut last.rows).expect("a table was added");
    // The in-place result follows that of the same size, and stands in only if there is none.
    let repeats = |last: &Row| figure(&result["size"]) == Some(last.size.0 as f64);
    if figure(&result["inPlace"]) != Some(1.0) || !rows.last().is_some_and(repeats) {
        rows.push(row(result, result, ["algBw", "busBw"])?);
    }
    rows.last_mut().expect("a row was added").wrong |= is_wrong(&result["wrong"]);
    Ok(())
}

fn is_wrong(count: &Value) -> bool {
    count.as_f64().is_some_and(|count| count != 0.0) || count.as_str().is_some_and(|it| counts_wrong_values(it.trim()))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Both tools write some numbers as strings.
fn figure(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| super::row::number(value.as_str()?.trim()))
}

/// The list has each process's first rank alone. Its other ranks are on the devices that follow.
fn devices(config: &Value) -> Result<Vec<Device>, String> {
    let list = &config["devices"];
    if items(list).any(|device| figure(&device["group"]).is_some_and(|group| group > 0.0)) {
        return Err(SPLIT_RUN.into());
    }
    let each: f64 = ["nthreads", "ngpus"].iter().map(|key| figure(&config[key]).unwrap_or(1.0)).product();
    if !(1.0..=MOST_PER_PROCESS).contains(&each) {
        return Err(format!("nthreads and ngpus give a process {each} GPUs; give the JSON that nccl-tests wrote"));
    }
    let of_process = |it: &Value| {
        let (host, first) = (it["hostname"].as_str()?.to_owned(), figure(&it["device"])? as u16);
        let gpu = it["device_info"].as_str().and_then(|name| name.parse().ok());
        Some((0..each as u32).map(move |next| Device {
            host: host.clone(),
            index: u32::from(first) + next,
            bus: None,
            gpu,
        }))
    };
    let firsts = items(list).filter(|it| figure(&it["rank"]).is_none_or(|rank| rank % each == 0.0));
    Ok(firsts.filter_map(of_process).flatten().collect())
}

fn nccl_row(result: &Value) -> Result<Row, String> {
    let placements = PLACEMENTS.map(|key| &result[key]);
    let row = row(result, placements[usize::from(placements[0].is_null())], ["alg_bw", "bus_bw"])?;
    Ok(Row { wrong: placements.iter().any(|it| is_wrong(&it["nwrong"])), ..row })
}

/// `keys` name the algorithm and the bus bandwidth in `timing`.
fn row(result: &Value, timing: &Value, keys: [&str; 2]) -> Result<Row, String> {
    let need = |object: &Value, key: &str| {
        let lacks = || format!("a result lacks a number {key:?}; give the JSON that nccl-tests or rccl-tests wrote");
        figure(&object[key]).filter(|&number| number >= 0.0).ok_or_else(lacks)
    };
    let (size, algbw) = (need(result, "size")?, need(timing, keys[0])?);
    let micros = match need(timing, "cpu_time") {
        // That is the time of the launch alone. The collective's shows in the bandwidth.
        Ok(launch) => Some(size / algbw / 1e3).filter(|micros| micros.is_normal()).unwrap_or(launch),
        Err(_) => need(timing, "time")?,
    };
    let row = Row::new(size as u64, micros, algbw)?;
    check_algbw(row.size, micros, algbw)?;
    Ok(Row {
        busbw: Some(need(timing, keys[1])?),
        root: figure(&result["root"]).map_or(0, |root| root as u32),
        reduces: result["redop"].as_str().map(|name| REDUCTIONS.contains(&name.trim())),
        ..row
    })
}
