//! Several shapes of one size, fastest first.

use super::report::{self, form, slice_json};
use super::request::{Request, wiring};
use super::times::TimesArgs;
use crate::cli::output::{self, Align, Format};
use crate::cli::progress;
use crate::cli::search::with_exit_status;
use anyhow::Result;
use serde_json::json;
use tacos::collective::Kind;
use tacos::parallel::in_parallel;
use tacos::place::estimate::estimate;
use tacos::place::tpu::{Network, Plan, Slice, joined};
use tacos::units::{Bytes, Picos};

pub struct Ranking {
    kinds: Vec<Kind>,
    size: Bytes,
    /// For each kind. A simulated time and a bound do not compare, so one shape's bound makes all of them bounds.
    simulated: Vec<bool>,
    rows: Vec<Row>,
}

struct Row {
    plan: Plan,
    network: Network,
    times: Vec<Picos>,
}

impl Ranking {
    /// Ranks by the sum of the chosen collective and an all-to-all, which tells tori of one size apart.
    pub fn new(slices: Vec<Slice>, request: &Request, times: &TimesArgs) -> Result<Self> {
        let (options, collective) = (times.options()?, times.collective());
        let mut kinds = vec![collective.kind, Kind::AllToAll];
        kinds.dedup();
        let row = |slice| Ok(Row { network: request.network(&slice)?, plan: request.plan(slice)?, times: Vec::new() });
        let mut rows = slices.into_iter().map(row).collect::<Result<Vec<_>>>()?;

        // A box is as fast however it is turned, so one of each is timed.
        let key = |row: &Row| {
            let axes = row.plan.slice.shape().axes().iter().copied();
            let mut axes: Vec<_> = axes.zip(row.network.wraparound.value.clone()).collect();
            axes.sort_unstable();
            axes
        };
        let keys: Vec<_> = rows.iter().map(key).collect();
        let first_alike = |index: usize| keys.iter().position(|key| *key == keys[index]).unwrap_or(index);
        let boxes: Vec<_> = (0..rows.len()).filter(|&index| first_alike(index) == index).collect();
        let share = times.share(1.0 / boxes.len() as f64)?;
        let time = |&index: &usize| {
            let topology = wiring(&rows[index].plan, &rows[index].network).topology("")?;
            let one = |&kind: &Kind| {
                let mut collective = collective.clone();
                collective.kind = kind;
                let found = estimate(&topology, &collective, options, share).map_err(with_exit_status)?;
                Ok((found.solution.map(|_| found.time), found.bound.time))
            };
            kinds.iter().map(one).collect::<Result<Vec<_>>>()
        };
        let timed = progress::with_bar("Ranking", |done| in_parallel(&boxes, done, time))?;

        let simulated: Vec<_> =
            (0..kinds.len()).map(|kind| timed.iter().all(|times| times[kind].0.is_some())).collect();
        for (index, row) in rows.iter_mut().enumerate() {
            let times = timed[boxes.partition_point(|&first| first < first_alike(index))].iter().zip(&simulated);
            row.times = times.map(|(&(time, bound), &simulated)| time.filter(|_| simulated).unwrap_or(bound)).collect();
        }
        // Among equals, the rounder box has the shorter paths.
        let girth = |row: &Row| row.plan.slice.shape().axes().iter().sum::<u32>();
        rows.sort_by_key(|row| (row.times.iter().copied().sum::<Picos>(), girth(row)));
        Ok(Self { kinds, size: collective.size, simulated, rows })
    }

    pub fn print(&self, format: Format) -> Result<()> {
        let Row { plan: Plan { slice: best, .. }, .. } = &self.rows[0];
        match format {
            Format::Json => output::print_json(&json!({
                "version": best.version().name(),
                "chips": best.chips(),
                "pod_type": best.pod_type(),
                "shapes": self.rows.iter().map(|row| self.json(row)).collect::<Vec<_>>(),
            })),
            Format::Csv => {
                let column = |heading: &String| heading.to_lowercase().replace([' ', '-'], "_").replace(['(', ')'], "");
                output::print_cells(std::iter::once(self.heading().iter().map(column).collect()).chain(self.cells()))
            }
            Format::Table => output::print(|out| {
                let (pod_type, chips, kinds) =
                    (best.pod_type(), best.chips(), self.kinds.iter().map(|kind| kind.name()));
                writeln!(out, "{pod_type} ({chips} chips) comes in {} shapes.", self.rows.len())?;
                writeln!(out, "Fastest first, by the time of {} of {}:\n", joined(kinds, " plus "), self.size)?;
                output::write_table(self.heading(), self.cells(), Align::Left, out)?;
                writeln!(out)?;
                let figures = report::figures(&self.rows[0].plan, &self.rows[0].network).into_iter().skip(1);
                figures.into_iter().try_for_each(|(label, text)| output::field(out, label, text))?;
                writeln!(out, "Choose one with --topology, such as --topology {}.", best.shape())
            }),
        }
    }

    fn heading(&self) -> Vec<String> {
        let mut heading = ["Topology", "Wiring", "Hosts", "Ray accepts"].map(str::to_owned).to_vec();
        heading.extend(self.kinds.iter().zip(&self.simulated).map(|(kind, &simulated)| {
            format!("{} {} (us)", kind.name(), if simulated { "simulated" } else { "lower bound" })
        }));
        heading
    }

    fn cells(&self) -> impl Iterator<Item = Vec<String>> {
        let row = |Row { plan: Plan { slice, .. }, network, times }: &Row| {
            let accepted = if slice.ray_accepts() { "yes" } else { "no" };
            let facts = [slice.shape().to_string(), form(network).into(), slice.hosts().to_string(), accepted.into()];
            facts.into_iter().chain(times.iter().map(|time| format!("{:.3}", time.micros()))).collect()
        };
        self.rows.iter().map(row)
    }

    fn json(&self, row: &Row) -> serde_json::Value {
        let time = |((kind, &simulated), time): ((&Kind, _), &Picos)| {
            let key = if simulated { "simulated_us" } else { "lower_bound_us" };
            json!({ "collective": kind.name(), "size_bytes": self.size.0, key: time.micros() })
        };
        let mut json = slice_json(&row.plan.slice, &row.network);
        json["collectives"] = self.kinds.iter().zip(&self.simulated).zip(&row.times).map(time).collect();
        json
    }
}
