//! The report for people: the total and the best order, and then the tables behind them.

use super::{AxisRow, HotRow, OrderRow, Report, Row};
use crate::cli::output::words::{self, time};
use crate::cli::output::{self, Align, GOOD, HEADING, field, printable, summary, write_table};
use crate::support::units::{Bytes, Picos};
use itertools::Itertools;
use std::io::{self, Write};

/// The orders and the splits that a table lists. JSON has all.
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
        let [total, least] = [self.communication_us, self.lower_bound_us].map(Picos::from_micros);
        field(out, "Communication", words::against_bound(total, format_args!(" {}", self.basis), least))?;
        self.predicted_us.iter().try_for_each(|&micros| field(out, &self.predicted(), time(micros)))?;
        if let Some((compute, step)) = self.compute_us.zip(self.step_us) {
            field(
                out,
                "Step",
                format_args!("{}, with the {} of computation that was given", time(step), time(compute)),
            )?;
        }
        if self.overlapped_us > 0.0 {
            let beside = if self.compute_us.is_some() { " and the computation" } else { "" };
            field(out, "Blocking", time(self.blocking_us))?;
            field(out, "Overlapped", format_args!("{}, beside the blocking lines{beside}", time(self.overlapped_us)))?;
        }
        self.model.write_verdict(out)?;
        let Some(best) = &self.best else { return Ok(()) };
        let gain = match 100.0 * (1.0 - self.orders[0].communication_us / self.communication_us) {
            _ if self.orders[0].as_written => "as written".into(),
            gain if gain >= 1.0 => format!("{gain:.1}% less communication than as written"),
            _ => "within 1% of the order as written".into(),
        };
        field(out, "Best order", format_args!("{GOOD}{}{GOOD:#}: {gain}", printable(&best.order)))
    }

    fn write_job(&self, out: &mut dyn Write) -> io::Result<()> {
        summary::write_topology(self.fabric, out)?;
        self.model.write_job(out)?;
        let axis = |AxisRow { name, size, tier }: &AxisRow| {
            field(
                out,
                &format!("Axis {}", printable(name)),
                format_args!("{}; tier: {}", output::count(size, "rank"), printable(tier)),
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
                if row.basis == "bound" { "-".into() } else { time(row.time_us) },
                row.predicted_us.map_or("-".into(), time),
                time(row.lower_bound_us),
            ]
        };
        let heading = ["Axis", "Traffic", "Size", "Count", "Simulated", &self.predicted(), "Lower bound"];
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
                time(it.communication_us),
                format!("{}{}", it.basis, if it.as_written { ", as written" } else { "" }),
            ]
        };
        write_table(["Order", "Communication", "Basis"], listed.map(row), Align::Left, out)?;
        writeln!(out)?;
        best.write(out)
    }
}

fn shown(all: usize) -> String {
    if all > LISTED { format!(" ({LISTED} of {all})") } else { String::new() }
}
