//! The JSON of nccl-tests, which is one object for a run, and of rccl-tests, which has one for each result.

use super::row::{REDUCTIONS, Row};
use super::{Device, Table, kind_of, test_name};
use crate::formats::text::{InputError, Note, Source};
use crate::model::collective::Kind;
use serde_json::Value;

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
        let table = |kind, ranks, devices| Table { span: start..start + 1, kind, ranks, devices, rows: Vec::new() };
        for object in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
            if let Some(results) = object["results"].as_array() {
                let words: Vec<_> = items(&object["args"]).filter_map(Value::as_str).collect();
                let kind = test_name(&words).map(collective).transpose().map_err(refuse)?;
                let devices = devices(&object["config"]["devices"]).map_err(refuse)?;
                let rows = results.iter().map(nccl_row).collect::<Result<_, _>>().map_err(refuse)?;
                tables.push(Table {
                    rows,
                    ..table(kind, Some(devices.len() as u32).filter(|&count| count > 0), devices)
                });
                if figure(&object["out_of_bounds"]["count"]).is_some_and(|count| count > 0.0) {
                    failures.push(source.note_at(start..start + 1, "the test found wrong values"));
                }
                continue;
            }
            let mut row = row(object, object, ["algBw", "busBw"]).map_err(refuse)?;
            row.wrong = figure(&object["wrong"]).is_some_and(|count| count > 0.0);
            let kind = object["name"].as_str().map(collective).transpose().map_err(refuse)?;
            let ranks = figure(&object["ranks"]).or(figure(&object["gpus"])).map(|count| count as u32);
            if !tables.last().is_some_and(|last| (last.kind, last.ranks) == (kind, ranks)) {
                tables.push(table(kind, ranks, Vec::new()));
            }
            let rows = tables.last_mut().map(|last| &mut last.rows).expect("a table was added");
            // The in-place result follows that of the same size, and stands in only if there is none.
            match rows.last_mut().filter(|last| last.size == row.size && figure(&object["inPlace"]) == Some(1.0)) {
                Some(last) => last.wrong |= row.wrong,
                None => rows.push(row),
            }
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Both tools write some numbers as strings.
fn figure(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| super::row::number(value.as_str()?.trim()))
}

fn collective(test: &str) -> Result<Kind, String> {
    kind_of(test).ok_or_else(|| format!("it holds {test:?}, which tacos does not model; give a collective"))
}

fn devices(list: &Value) -> Result<Vec<Device>, String> {
    if items(list).any(|device| figure(&device["group"]).is_some_and(|group| group > 0.0)) {
        return Err("the run is split into groups; measure without NCCL_TESTS_SPLIT and NCCL_TESTS_SPLIT_MASK".into());
    }
    let device = |it: &Value| {
        Some(Device {
            host: it["hostname"].as_str()?.into(),
            index: figure(&it["device"])? as u32,
            gpu: it["device_info"].as_str().and_then(|name| name.parse().ok()),
        })
    };
    Ok(items(list).filter_map(device).collect())
}

fn nccl_row(result: &Value) -> Result<Row, String> {
    let placements = [&result["out_of_place"], &result["in_place"]];
    let row = row(result, placements[usize::from(placements[0].is_null())], ["alg_bw", "bus_bw"])?;
    Ok(Row { wrong: placements.iter().any(|it| figure(&it["nwrong"]).is_some_and(|count| count > 0.0)), ..row })
}

/// `keys` name the algorithm and the bus bandwidth in `timing`.
fn row(result: &Value, timing: &Value, keys: [&str; 2]) -> Result<Row, String> {
    let need = |object: &Value, key: &str| {
        let lacks = || format!("a result lacks a number {key:?}; give the JSON that nccl-tests or rccl-tests wrote");
        figure(&object[key]).filter(|&number| number >= 0.0).ok_or_else(lacks)
    };
    let micros = need(timing, "time").or_else(|error| need(timing, "cpu_time").or(Err(error)))?;
    Ok(Row {
        busbw: Some(need(timing, keys[1])?),
        root: figure(&result["root"]).map_or(0, |root| root as u32),
        reduces: result["redop"].as_str().map(|name| REDUCTIONS.contains(&name.trim())),
        ..Row::new(need(result, "size")? as u64, micros, need(timing, keys[0])?)?
    })
}
