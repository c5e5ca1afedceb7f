//! The report for people: the predicted time, what synthesis would save and the best order, and then the tables behind them.

use super::{AxisRow, HotRow, OrderRow, Report, Row, Saving};
use crate::cli::output::words::{self, time};
use crate::cli::output::{self, Align, GOOD, HEADING, field, printable, summary, write_table};
use crate::support::units::{Bytes, Picos};
use crate::tools::step::Basis;
use itertools::Itertools;
use std::io::{self, Write};

/// A saving of a lesser share, in percent, is a search's noise.
const LEAST_SAVING: f64 = 0.05;

/// The orders that a table lists. JSON has all.
const LISTED: usize = 10;

impl Report<'_> {
    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.write_verdict(out)?;
        self.write_job(out)?;
        self.model.write_tables(out)?;
        self.write_lines(out)?;
        self.write_orders(out)
    }

    fn predicted(&self) -> String {
        self.library.map_or("Predicted".into(), |name| format!("Predicted {name}"))
    }

    fn write_verdict(&self, out: &mut dyn Write) -> io::Result<()> {
        self.write_prediction(out)?;
        self.model.write_verdict(out)?;
        self.write_saving(out)?;
        self.write_best(out)?;
        let [total, least] = [self.communication_us, self.lower_bound_us].map(Picos::from_micros);
        let basis = format_args!(" of {} communication", self.basis);
        field(out, "At full link speed", words::against_bound(total, basis, least))?;
        let those = |takes: fn(&Row) -> bool| {
            let axes = self.rows.iter().filter(|row| takes(row)).map(|row| &row.axis).unique().collect_vec();
            (!axes.is_empty()).then(|| words::first_of(&axes, 2, "; "))
        };
        if let Some(axes) = those(|row| row.basis == Basis::Bound) {
            field(
                out,
                "Not synthesized",
                format_args!("lines on {axes} count with their bound; more --effort may do"),
            )?;
        }
        those(|row| row.relayed).iter().try_for_each(|axes| {
            field(out, "Relayed", format_args!("other NPUs forward the lines on {axes}, which no library does"))
        })
    }

    fn write_prediction(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(traffic) = self.predicted_us.map(time) else {
            let reason = self.no_prediction.iter().flat_map(|reason| reason.split(": ").take(1)).join("");
            return field(out, "No prediction", format_args!("the library cannot run this: {reason}"));
        };
        let library = self.library.map(|name| format!(" with {name}")).unwrap_or_default();
        let Some((step, compute)) = self.step_us.zip(self.compute_us) else {
            return field(out, "Communication", format_args!("{GOOD}{traffic}{GOOD:#} predicted{library}"));
        };
        let bubble = self.bubble_us.filter(|&it| it > 0.0).map(|it| format!(", {} idle", time(it))).unwrap_or_default();
        let parts = format!("{} computing{bubble}, {traffic} of communication that is not hidden", time(compute));
        field(out, "Predicted step", format_args!("{GOOD}{}{GOOD:#}{library}: {parts}", time(step)))
    }

    fn write_saving(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(Saving { time_us, percent, basis }) = self.saving else { return Ok(()) };
        let whole = if self.step_us.is_some() { "step" } else { "communication" };
        let saved = match percent {
            ..LEAST_SAVING => "nothing".to_owned(),
            _ => format!("{}, {percent:.1}% of the {whole}", time(time_us)),
        };
        let costs = self.library.map(|name| format!(" at {name}'s costs")).unwrap_or_default();
        field(out, "Synthesis", format_args!("would save {saved} ({basis}{costs})"))
    }

    fn write_best(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(best) = self.orders.first() else { return Ok(()) };
        let (own, written) = (best.step_us.or(best.predicted_us), self.step_us.or(self.predicted_us));
        let gain = match own.zip(written).map(|(own, written)| 100.0 * (1.0 - own / written)) {
            _ if best.as_written => "as written".into(),
            None => "the library can run this one".into(),
            Some(..1.0) => "within 1% of the order as written".into(),
            Some(gain) if self.step_us.is_some() => format!("a step {gain:.1}% shorter than as written"),
            Some(gain) => format!("{gain:.1}% less communication than as written"),
        };
        field(out, "Best order", format_args!("{GOOD}{}{GOOD:#}: {gain}", printable(&best.order)))
    }

    fn write_job(&self, out: &mut dyn Write) -> io::Result<()> {
        summary::write_topology(self.fabric, out)?;
        self.model.write_job(out)?;
        let axis = |AxisRow { name, size, tier, folded }: &AxisRow| {
            let fold = if *folded { ", folded over the others" } else { "" };
            field(
                out,
                &format!("Axis {}", printable(name)),
                format_args!("{}{fold}; tier: {}", output::count(size, "rank"), printable(tier)),
            )
        };
        self.axes.iter().try_for_each(axis)?;
        self.hot_ranks.iter().try_for_each(|HotRow { row, hot }| {
            let axis = printable(&self.rows[*row].axis);
            field(out, "Hot rank", format_args!("on axis {axis}, {}", hot.words(self.fabric)))
        })
    }

    fn write_lines(&self, out: &mut dyn Write) -> io::Result<()> {
        let row = |row: &Row| {
            [
                printable(&row.axis),
                format!("{} {}", row.kind, printable(&row.name)),
                Bytes(row.size_bytes).to_string(),
                format!("{}{}", row.count, if row.overlap { " overlapped" } else { "" }),
                row.predicted_us.map_or("-".into(), time),
                row.exposed_us.map_or("-".into(), time),
                match row.basis {
                    Basis::Simulated => time(row.time_us),
                    Basis::Estimated => format!("about {}", time(row.time_us)),
                    Basis::Bound => "-".into(),
                },
                time(row.lower_bound_us),
            ]
        };
        let heading = ["Axis", "Traffic", "Size", "Count", &self.predicted(), "Not hidden", "Simulated", "Lower bound"];
        writeln!(out)?;
        write_table(heading, self.rows.iter().map(row), Align::Left, out)?;
        writeln!(out)?;
        let lines = self.rows.iter().map(|row| ((&row.axis, &row.bottleneck), row.kind)).unique().collect_vec();
        let kinds = |key| lines.iter().filter(|line| line.0 == key).map(|line| line.1).join(", ");
        let causes =
            lines.iter().map(|line| line.0).unique().map(|key| [printable(key.0), kinds(key), printable(key.1)]);
        write_table(["Axis", "Traffic", "Bottleneck"], causes, Align::Left, out)
    }

    fn write_orders(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(best) = &self.best else { return Ok(()) };
        writeln!(out, "\n{HEADING}Orders, the fastest-varying axis first{}{HEADING:#}", shown(self.orders.len()))?;
        let listed = self.orders.iter().enumerate().filter(|(place, order)| *place < LISTED || order.as_written);
        let row = |(_, it): (_, &OrderRow)| {
            [
                printable(&it.order),
                it.step_us.or(it.predicted_us).map_or("-".into(), time),
                it.communication_us.map_or("-".into(), time),
                format!("{}{}", it.basis, if it.as_written { ", as written" } else { "" }),
            ]
        };
        let predicted = if self.step_us.is_some() { "Predicted step".to_owned() } else { self.predicted() };
        write_table(["Order", &predicted, "Synthesized communication", "Basis"], listed.map(row), Align::Left, out)?;
        writeln!(out)?;
        best.write(out)
    }
}

fn shown(all: usize) -> String {
    if all > LISTED { format!(" ({LISTED} of {all})") } else { String::new() }
}
