//! The report for people: the verdict, and then each table, or a line for each of many.

use super::{Report, Row, Table};
use crate::cli::output::{Align, BAD, GOOD, HEADING, count, field, printable, words, write_line, write_table};
use crate::support::host_list;
use crate::support::units::Bytes;
use crate::tools::calibrate::Health;
use itertools::Itertools;
use std::io::{self, Write};

/// More tables than this get a line each.
const MOST_IN_FULL: usize = 4;
/// The flawed tables that the verdict names.
const NAMED: usize = 4;

impl Table<'_> {
    /// Its hosts, or else its log.
    fn subject(&self) -> String {
        if self.hosts.is_empty() { printable(self.log) } else { printable(&host_list::compress(&self.hosts)) }
    }
}

impl Report<'_> {
    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.write_verdict(out)?;
        let basis = match self.model {
            "plain" => "on the nominal links, with no cost of its own; nothing was fitted",
            _ if self.fitted => "with its constants fitted to these logs",
            _ => "with its constants as given; nothing was fitted",
        };
        field(out, "Predictions", format_args!("by the model of {}, {basis}", self.library))?;
        match self.tables.len() {
            ..=MOST_IN_FULL => (0..self.tables.len()).try_for_each(|table| self.write_in_full(table, out))?,
            _ => self.write_overview(out)?,
        }
        if self.moved.is_empty() {
            return Ok(());
        }
        let rows = self.moved.iter().map(|(name, from, to)| [(*name).to_owned(), from.to_string(), to.to_string()]);
        writeln!(out)?;
        write_table(["Constant", "Given", "Fitted"], rows, Align::Left, out)
    }

    /// Without a gate, any flaw is a failure.
    fn write_verdict(&self, out: &mut dyn Write) -> io::Result<()> {
        let flawed = self.tables.iter().filter(|table| !table.flaws.is_empty());
        let flawed =
            flawed.map(|it| format!("{} on {} ({})", it.collective, it.subject(), it.flaws.join(", "))).collect_vec();
        let mut findings =
            Vec::from_iter((!self.failures.is_empty()).then(|| count(self.failures.len(), "failed run")));
        if !flawed.is_empty() {
            let (all, named) = (count(self.tables.len(), "table"), words::first_of(&flawed, NAMED, "; "));
            findings.push(format!("flaws in {} of {all}: {named}", flawed.len()));
        }
        let is_judged = self.passed.is_some() || self.rows.iter().all(|row| row.health.is_some());
        let verdict = match self.passed.unwrap_or(findings.is_empty()) {
            false if self.passed.is_none() => {
                format!("{BAD}fail{BAD:#}, which only a gate exits 1 for: {}", findings.join("; "))
            }
            false => format!("{BAD}fail{BAD:#}: {}", findings.join("; ")),
            true if !findings.is_empty() => format!("{GOOD}pass{GOOD:#}, in spite of {}", findings.join("; ")),
            true => {
                let but = if is_judged { "" } else { ", but no healthy machine of this kind is known to compare with" };
                format!("{GOOD}pass{GOOD:#}: no flaw in {}{but}", count(self.tables.len(), "table"))
            }
        };
        field(out, "Verdict", verdict)
    }

    /// The flawed tables first, and the slowest first among the like.
    fn write_overview(&self, out: &mut dyn Write) -> io::Result<()> {
        let by_need = |a: &&Table<'_>, b: &&Table<'_>| {
            a.flaws.is_empty().cmp(&b.flaws.is_empty()).then(a.efficiency.total_cmp(&b.efficiency))
        };
        let row = |table: &Table<'_>| {
            let left_out = (self.fitted && !table.fitted).then_some("not fitted");
            [
                printable(table.log),
                printable(&host_list::compress(&table.hosts)),
                table.collective.to_owned(),
                table.ranks.to_string(),
                Bytes(table.large_from_bytes).to_string(),
                format!("{:.1}%", 100.0 * table.efficiency),
                if table.error_is_telling { format!("{:.1}%", 100.0 * table.worst_large_error) } else { "-".into() },
                table.flaws.iter().copied().chain(left_out).join(", "),
            ]
        };
        writeln!(
            out,
            "\n{HEADING}The large sizes of each table, worst first; --format csv lists every size{HEADING:#}"
        )?;
        let heading = ["Log", "Hosts", "Collective", "Ranks", "From", "Of bound", "Error", "Flaws"];
        write_table(heading, self.tables.iter().sorted_by(by_need).map(row), Align::Left, out)?;
        let explained =
            self.tables.iter().filter_map(|table| Some((printable(table.log), table.explanation.as_ref()?)));
        explained.take(NAMED).try_for_each(|(log, text)| write_line(out, format_args!("\n{log}: {text}")))
    }

    fn write_in_full(&self, index: usize, out: &mut dyn Write) -> io::Result<()> {
        let table @ Table { collective, ranks, .. } = &self.tables[index];
        let hosts = if table.hosts.is_empty() { String::new() } else { format!(" of {}", table.subject()) };
        let log = printable(table.log);
        write_line(out, format_args!("\n{HEADING}{collective} on {ranks} ranks{hosts}, from {log}{HEADING:#}"))?;
        let (from, share) = (Bytes(table.large_from_bytes), 100.0 * table.efficiency);
        write!(out, "From {from} up the machine reaches {share:.1}% of the bound")?;
        if table.error_is_telling {
            write!(out, ", and predictions are within {:.1}%", 100.0 * table.worst_large_error)?;
        }
        writeln!(out, ".")?;
        let rows = self.rows.iter().filter(|row| row.table == index).collect_vec();
        write_health(&rows, out)?;
        if self.fitted && !table.fitted && table.explanation.is_none() {
            writeln!(out, "This table is left out of the fit.")?;
        }
        table.explanation.iter().try_for_each(|text| write_line(out, text))?;
        let cells = |row: &Row| {
            [
                Bytes(row.size_bytes).to_string(),
                words::time(row.measured_us),
                words::time(row.predicted_us),
                format!("{:+.1}%", 100.0 * row.error),
                words::time(row.lower_bound_us),
                format!("{:.1}%", 100.0 * row.efficiency),
                format!("{:.2}", row.measured_busbw_gb_per_s),
            ]
        };
        let heading = ["Size", "Measured", "Predicted", "Error", "Bound", "Of bound", "busbw GB/s"];
        write_table(heading, rows.into_iter().map(cells), Align::Right, out)
    }
}

fn write_health(rows: &[&Row], out: &mut dyn Write) -> io::Result<()> {
    let span = |run: &[&Row]| match run {
        [first, _, .., last] => format!("{} to {}", Bytes(first.size_bytes), Bytes(last.size_bytes)),
        _ => run.iter().map(|row| Bytes(row.size_bytes)).join(", "),
    };
    for (health, word) in [(Health::Slow, "Slower"), (Health::Fast, "Faster")] {
        let runs = rows.chunk_by(|a, b| a.health == b.health).filter(|run| run[0].health == Some(health));
        if let sizes @ [_, ..] = &runs.map(span).collect_vec()[..] {
            write_line(out, format_args!("{word} than healthy machines of this kind at {}.", sizes.join(", ")))?;
        }
    }
    if rows.iter().all(|row| row.health == Some(Health::Normal)) {
        writeln!(out, "Every size is normal for a healthy machine of this kind.")?;
    }
    Ok(())
}
