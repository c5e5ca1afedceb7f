//! Bus bandwidth against size, for each algorithm and the bound.

use super::Point;
use crate::formats::html::markup::{self, GIGA, fabric_name};
use crate::model::collective::Kind;
use crate::model::topology::Topology;
use crate::support::units::Picos;
use crate::synth::engines::textbook::Algorithm;
use std::io::{self, Write};

const COLOURS: [&str; 7] = ["#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6d31", "#7b52ab"];
const LEFT: f64 = 70.0;
const RIGHT: f64 = 760.0;
const TOP: f64 = 20.0;
const BOTTOM: f64 = 440.0;
/// The room that a size's name needs on the axis.
const TICK_ROOM: f64 = 70.0;

struct Series {
    name: String,
    colour: &'static str,
    pen: &'static str,
    /// GB/s at each size.
    values: Vec<Option<f64>>,
}

/// Writes the page of a comparison over sizes.
pub fn write_comparison(topology: &Topology, kind: Kind, points: &[Point], out: &mut dyn Write) -> io::Result<()> {
    let mut points: Vec<_> = points.iter().collect();
    points.sort_by_key(|point| point.size);
    let series = series(&points);
    markup::page(&format!("Simulated bus bandwidth of {kind} on {}", fabric_name(topology)), out, |out| {
        writeln!(out, "<p>Higher is better. No schedule can pass the dashed line.</p>")?;
        if points.iter().any(|point| point.library.is_some()) {
            writeln!(
                out,
                "<p>The two dotted lines pay the same link efficiency and cost for each message, so compare the library only with the dotted blue one.</p>"
            )?;
        }
        write_plot(&points, &series, out)?;
        write!(out, "<h2>Bus bandwidth in GB/s</h2><table><tr><th>Size")?;
        series.iter().try_for_each(|series| write!(out, "<th>{}", series.name))?;
        for (index, point) in points.iter().enumerate() {
            write!(out, "\n<tr><td>{}", point.size)?;
            for series in &series {
                write!(out, "<td>{}", series.values[index].map_or("–".to_owned(), |value| format!("{value:.3}")))?;
            }
        }
        writeln!(out, "</table>")
    })
}

fn series(points: &[&Point]) -> Vec<Series> {
    let line = |name: &str, colour, pen, busbw: &dyn Fn(&Point) -> Option<f64>| {
        let values = points.iter().map(|point| Some(busbw(point)? / GIGA)).collect();
        Series { name: name.to_owned(), colour, pen, values }
    };
    let mut all = vec![
        line("bound", "#1c2430", "stroke-width='1.5' stroke-dasharray='6 4'", &|point| {
            (point.bound.time > Picos::ZERO).then(|| point.speed_at(point.bound.time).busbw)
        }),
        line("synthesized", "#0059b3", "stroke-width='4'", &|point| Some(point.synthesized.busbw)),
    ];
    for (algorithm, colour) in Algorithm::ALL.iter().zip(COLOURS.into_iter().cycle()) {
        all.push(line(algorithm.name(), colour, "stroke-width='1.5'", &|point| {
            Some(point.textbook.iter().find(|(other, _)| other == algorithm)?.1.ok()?.busbw)
        }));
    }
    let library = points.iter().flat_map(|point| &point.library).next();
    let name = library.map(|library| format!("{}, predicted", library.name)).unwrap_or_default();
    all.push(line(&name, "#566070", "stroke-width='3' stroke-dasharray='2 4'", &|point| {
        Some(point.speed_at(point.library.as_ref()?.predicted).busbw)
    }));
    all.push(line("synthesized, at its costs", "#0059b3", "stroke-width='3' stroke-dasharray='2 4'", &|point| {
        Some(point.library.as_ref()?.charged.busbw)
    }));
    all.retain(|series| series.values.iter().any(Option::is_some));
    all
}

/// A round step that reaches `highest` in at most eight, and the decimals that it needs.
fn round_step(highest: f64) -> (f64, usize) {
    let power = 10f64.powf((highest / 8.0).log10().floor());
    let step = power * [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power * 8.0 >= highest).unwrap_or(10.0);
    (step, (-step.log10().floor()) as usize)
}

fn write_plot(points: &[&Point], series: &[Series], out: &mut dyn Write) -> io::Result<()> {
    let logs: Vec<_> = points.iter().map(|point| (point.size.0.max(1) as f64).log2()).collect();
    let (Some(low), Some(high)) = (logs.first(), logs.last()) else { return Ok(()) };
    let x = |index: usize| LEFT + (RIGHT - LEFT) * if high > low { (logs[index] - low) / (high - low) } else { 0.5 };
    let highest = series.iter().flat_map(|series| series.values.iter().flatten().copied()).fold(0.0, f64::max);
    let (step, decimals) = round_step(if highest > 0.0 { highest } else { 1.0 });
    let steps = (highest / step).ceil().max(1.0);
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / (steps * step);

    writeln!(
        out,
        "<svg viewBox='0 0 1000 490' role='img' aria-label='Bus bandwidth against size'>\n\
         <text class='middle' transform='translate(10 230) rotate(-90)'>Bus bandwidth (GB/s)</text>\n\
         <text class='middle' x='415' y='480'>Size (logarithmic)</text>"
    )?;
    for value in (0..=steps as u32).map(|tick| f64::from(tick) * step) {
        writeln!(out, "<path class='rule' d='M{LEFT} {:.1}H{RIGHT}'/>", y(value))?;
        writeln!(out, "<text class='end' x='{}' y='{:.1}'>{value:.decimals$}</text>", LEFT - 8.0, y(value))?;
    }
    let mut free = 0.0;
    for (index, point) in points.iter().enumerate() {
        if x(index) >= free {
            writeln!(out, "<path class='rule' d='M{:.1} {TOP}V{BOTTOM}'/>", x(index))?;
            writeln!(out, "<text class='middle' x='{:.1}' y='{}'>{}</text>", x(index), BOTTOM + 16.0, point.size)?;
            free = x(index) + TICK_ROOM;
        }
    }
    for (place, Series { name, colour, pen, values }) in series.iter().enumerate() {
        let key = TOP + 22.0 * place as f64;
        let (mut path, mut joined) = (format!("M{} {key}h28", RIGHT + 20.0), false);
        for (index, value) in values.iter().enumerate() {
            if let Some(value) = *value {
                let (x, y, size) = (x(index), y(value), points[index].size);
                path += &format!("{}{x:.1} {y:.1}", if joined { 'L' } else { 'M' });
                let title = format!("<title>{name} at {size}: {value:.3} GB/s</title>");
                writeln!(out, "<circle cx='{x:.1}' cy='{y:.1}' r='3.5' fill='{colour}'>{title}</circle>")?;
            }
            joined = value.is_some();
        }
        writeln!(out, "<path fill='none' pointer-events='none' stroke='{colour}' {pen} d='{path}'/>")?;
        writeln!(out, "<text x='{}' y='{key}'>{name}</text>", RIGHT + 56.0)?;
    }
    writeln!(out, "</svg>")
}
