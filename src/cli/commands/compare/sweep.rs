//! Prints a comparison over sizes.

use super::title;
use crate::cli::output::hot_rank::Hot;
use crate::cli::output::{self, Align, Format, field, print_csv, summary, words, write_line, write_table};
use crate::model::collective::Collective;
use crate::model::topology::Topology;
use crate::synth::engines::textbook::Algorithm;
use crate::tools::compare::{Absence, Point, Speed};
use serde::Serialize;
use serde_json::json;
use std::io::{self, Write};

#[derive(Serialize)]
struct Row {
    size_bytes: u64,
    algorithm: String,
    time_us: f64,
    lower_bound_us: f64,
    algbw_gb_per_s: f64,
    busbw_gb_per_s: f64,
    speedup_over_best_textbook: Option<f64>,
    chunks_per_share: u32,
    engine: &'static str,
}

impl Row {
    fn new(point: &Point, (algorithm, engine): (String, &'static str), speed: Speed, speedup: Option<f64>) -> Self {
        Self {
            size_bytes: point.size.0,
            algorithm,
            time_us: speed.time.micros(),
            lower_bound_us: point.bound.time.micros(),
            algbw_gb_per_s: speed.algbw / 1e9,
            busbw_gb_per_s: speed.busbw / 1e9,
            speedup_over_best_textbook: speedup,
            chunks_per_share: speed.chunks,
            engine,
        }
    }
}

pub fn print(
    topology: &Topology,
    collective: &Collective,
    (points, hot_rank): (&[Point], Option<Hot>),
    format: Format,
) -> anyhow::Result<()> {
    let mut absent: Vec<(Algorithm, Absence)> = Vec::new();
    for &(algorithm, speed) in points.iter().flat_map(|point| &point.textbook) {
        if let Err(reason) = speed
            && !absent.contains(&(algorithm, reason))
        {
            // Most jobs have an algorithm that does not apply to them, which is no news.
            match reason {
                Absence::Mismatch(_) => log::info!("{algorithm} is left out: {reason}"),
                _ => output::note(format_args!("{algorithm} is left out: {reason}")),
            }
            absent.push((algorithm, reason));
        }
    }
    let rows: Vec<_> = points.iter().flat_map(|point| rows(point).chain(library_rows(point))).collect();
    match format {
        Format::Table => output::print(|out| {
            points.iter().max_by_key(|point| point.size).map_or(Ok(()), |point| write_verdict(point, out))?;
            summary::write_faults(topology, summary::LISTED_FAULTS, "; ", out)?;
            hot_rank.iter().try_for_each(|hot| field(out, "Hot rank", hot.words(topology)))?;
            write_line(out, format_args!("\nSimulated time of {}", title(topology, collective)))?;
            table(points, out)?;
            library_table(points, out)
        }),
        Format::Csv => print_csv(&rows),
        Format::Json => {
            let left_out = |(algorithm, reason): &(Algorithm, Absence)| json!({"algorithm": algorithm.name(), "reason": reason.to_string()});
            output::print_json(&json!({
                "topology": topology.name(),
                "npus": topology.npus(),
                "collective": collective.kind.name(),
                "hot_rank": hot_rank,
                "rows": rows,
                "library": points.iter().filter_map(library_entry).collect::<Vec<_>>(),
                "left_out": absent.iter().map(left_out).collect::<Vec<_>>(),
            }))
        }
    }
}

fn write_verdict(point: &Point, out: &mut dyn Write) -> io::Result<()> {
    let basis = format!(" simulated at {}", point.size);
    field(out, "Synthesized", words::against_bound(point.synthesized.time, basis, point.bound.time))?;
    field(out, "Bottleneck", output::printable(&point.bound.bottleneck))?;
    let Some(((name, _), speedup)) = point.best_textbook().zip(point.speedup(&point.synthesized)) else {
        return Ok(());
    };
    field(out, "Speed-up", format_args!("{speedup:.2}x over {name}, the fastest textbook algorithm"))
}

fn rows(point: &Point) -> impl Iterator<Item = Row> {
    let textbook =
        point.textbook.iter().filter_map(|&(algorithm, speed)| Some((algorithm.name(), algorithm.name(), speed.ok()?)));
    let all = [("synthesized", point.engine, point.synthesized)].into_iter().chain(textbook);
    all.map(|(algorithm, engine, speed)| Row::new(point, (algorithm.to_owned(), engine), speed, point.speedup(&speed)))
}

/// The library, and the only schedule that may be held against it.
fn library_rows(point: &Point) -> impl Iterator<Item = Row> {
    let both = point.library.iter().flat_map(|library| {
        [
            (
                format!("predicted-{}", library.name.to_lowercase()),
                library.line.algorithm.name(),
                point.speed_at(library.predicted),
            ),
            ("synthesized-at-library-costs".to_owned(), library.engine, library.charged),
        ]
    });
    both.map(|(algorithm, engine, speed)| Row::new(point, (algorithm, engine), speed, None))
}

fn library_entry(point: &Point) -> Option<serde_json::Value> {
    let library = point.library.as_ref()?;
    Some(json!({
        "size_bytes": point.size.0,
        "predicted_us": library.predicted.micros(),
        "algorithm": library.line.algorithm.name(),
        "protocol": library.line.protocol.name(),
        "synthesized_at_library_costs_us": library.charged.time.micros(),
        "speedup_at_library_costs": library.speedup(),
    }))
}

fn library_table(points: &[Point], out: &mut dyn Write) -> io::Result<()> {
    let known = || points.iter().filter_map(|point| Some((point.size, point.library.as_ref()?)));
    let Some(name) = known().next().map(|(_, library)| library.name) else { return Ok(()) };
    let rows = known().map(|(size, library)| {
        let (time, line) = (library.predicted, library.line);
        let choice = format!("{} {}", line.algorithm.name(), line.protocol.name());
        [
            size.to_string(),
            time.to_string(),
            choice,
            library.charged.time.to_string(),
            format!("{:.2}x", library.speedup()),
        ]
    });
    writeln!(out, "\nBeside {name}, with its link efficiency and cost for each message")?;
    write_table(
        ["\nSize", &format!("Predicted\n{name}"), "\nUsing", "Synthesized,\nat its costs", "\nSpeed-up"],
        rows,
        Align::Right,
        out,
    )
}

/// Two short lines, so that every column fits a terminal.
fn heading(algorithm: Algorithm) -> [&'static str; 2] {
    match algorithm {
        Algorithm::BidirectionalRing => ["Bidir.", "ring"],
        Algorithm::RecursiveHalvingDoubling => ["Halving,", "doubling"],
        Algorithm::DoubleBinaryTree => ["Double", "tree"],
        Algorithm::DimensionByDimension => ["By", "dimension"],
        Algorithm::InSwitch => ["In", "switch"],
        Algorithm::Ring => ["", "Ring"],
        Algorithm::Direct => ["", "Direct"],
    }
}

fn table(points: &[Point], out: &mut dyn Write) -> io::Result<()> {
    let built = |&column: &usize| points.iter().any(|point| point.textbook[column].1.is_ok());
    let columns: Vec<_> = (0..points.first().map_or(0, |point| point.textbook.len())).filter(built).collect();
    let mut headings = vec![["", "Size"], ["Lower", "bound"], ["", "Synthesized"]];
    headings.extend(columns.iter().map(|&column| heading(points[0].textbook[column].0)));
    headings.extend((!columns.is_empty()).then_some(["Speed-up", "over best*"]));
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
    write_table(headings.iter().map(|lines| lines.join("\n")), rows, Align::Right, out)
}
