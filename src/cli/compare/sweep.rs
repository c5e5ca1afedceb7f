//! Prints a comparison over sizes.

use super::title;
use crate::cli::output::{self, Align, Format, print_csv, write_table};
use serde::Serialize;
use serde_json::json;
use std::io::{self, Write};
use tacos::compare::{Absence, Point};
use tacos::{Algorithm, Collective, Topology};

#[derive(Serialize)]
struct Row {
    size_bytes: u64,
    algorithm: &'static str,
    time_us: f64,
    lower_bound_us: f64,
    algbw_gb_per_s: f64,
    busbw_gb_per_s: f64,
    speedup_over_best_textbook: Option<f64>,
    chunks_per_share: u32,
    engine: &'static str,
}

pub fn print(topology: &Topology, collective: &Collective, points: &[Point], format: Format) -> anyhow::Result<()> {
    let mut absent: Vec<(Algorithm, Absence)> = Vec::new();
    for &(algorithm, speed) in points.iter().flat_map(|point| &point.textbook) {
        if let Err(reason) = speed
            && !absent.contains(&(algorithm, reason))
        {
            output::note(format_args!("{algorithm} is left out: {reason}"));
            absent.push((algorithm, reason));
        }
    }
    let rows: Vec<_> = points.iter().flat_map(rows).collect();
    match format {
        Format::Table => output::print(|out| {
            writeln!(out, "Simulated time of {}\n", title(topology, collective))?;
            table(points, out)
        }),
        Format::Csv => print_csv(&rows),
        Format::Json => {
            let left_out = |(algorithm, reason): &(Algorithm, Absence)| json!({"algorithm": algorithm.name(), "reason": reason.to_string()});
            output::print_json(&json!({
                "topology": topology.name(),
                "npus": topology.npus(),
                "collective": collective.kind.name(),
                "rows": rows,
                "left_out": absent.iter().map(left_out).collect::<Vec<_>>(),
            }))
        }
    }
}

fn rows(point: &Point) -> impl Iterator<Item = Row> {
    let textbook =
        point.textbook.iter().filter_map(|&(algorithm, speed)| Some((algorithm.name(), algorithm.name(), speed.ok()?)));
    [("synthesized", point.engine, point.synthesized)].into_iter().chain(textbook).map(|(algorithm, engine, speed)| {
        Row {
            size_bytes: point.size.0,
            algorithm,
            time_us: speed.time.micros(),
            lower_bound_us: point.bound.time.micros(),
            algbw_gb_per_s: speed.algbw / 1e9,
            busbw_gb_per_s: speed.busbw / 1e9,
            speedup_over_best_textbook: point.speedup(&speed),
            chunks_per_share: speed.chunks,
            engine,
        }
    })
}

/// Two short lines, so that every column fits a terminal.
fn heading(algorithm: Algorithm) -> [&'static str; 2] {
    match algorithm {
        Algorithm::BidirectionalRing => ["Bidir.", "ring"],
        Algorithm::RecursiveHalvingDoubling => ["Halving,", "doubling"],
        Algorithm::DoubleBinaryTree => ["Double", "tree"],
        Algorithm::DimensionByDimension => ["By", "dimension"],
        Algorithm::Ring => ["", "Ring"],
        Algorithm::Direct => ["", "Direct"],
        other => ["", other.name()],
    }
}

fn table(points: &[Point], out: &mut dyn Write) -> io::Result<()> {
    let built = |&column: &usize| points.iter().any(|point| point.textbook[column].1.is_ok());
    let columns: Vec<_> = (0..Algorithm::ALL.len()).filter(built).collect();
    let mut headings = vec![["", "Size"], ["Lower", "bound"], ["", "Synthesized"]];
    headings.extend(columns.iter().map(|&column| heading(Algorithm::ALL[column])));
    headings.extend((!columns.is_empty()).then_some(["", "Speed-up"]));
    let mut rows = Vec::new();
    for point in points {
        let best = point.best_textbook().map(|(_, speed)| speed.time);
        let mut row = vec![point.size.to_string(), point.bound.time.to_string(), point.synthesized.time.to_string()];
        row.extend(columns.iter().map(|&column| match point.textbook[column].1 {
            Ok(speed) => format!("{}{}", if Some(speed.time) == best { "*" } else { "" }, speed.time),
            Err(_) => "-".into(),
        }));
        row.extend(point.speedup(&point.synthesized).map(|speedup| format!("{speedup:.2}x")));
        rows.push(row);
    }
    write_table(headings.iter().map(|lines| lines.join("\n")), rows, Align::Right, out)?;
    if columns.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n* The fastest textbook algorithm. The speed-up is its time over the synthesized time.")
}
