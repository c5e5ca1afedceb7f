//! Several shapes of one size, fastest first.

use super::mesh::Mesh;
use super::report::{self, form, slice_json};
use super::request::{SliceArgs, wiring};
use super::times::TimesArgs;
use crate::cli::args::search::with_exit_status;
use crate::cli::output::{self, Align, Format, progress};
use crate::model::collective::Kind;
use crate::support::names::joined;
use crate::support::parallel::in_parallel;
use crate::support::units::{Bytes, Picos};
use crate::tools::place::estimate::estimate;
use crate::tools::place::mesh::Basis;
use crate::tools::place::tpu::{Network, Slice, TpuPlan};
use anyhow::Result;
use serde_json::json;

pub struct Ranking {
    /// The collectives that are timed, or none for a mesh.
    kinds: Vec<Kind>,
    size: Bytes,
    /// For each time. A simulated one does not compare with a bound or a model's, so one shape's holds for all.
    simulated: Vec<bool>,
    rows: Vec<Row>,
}

struct Row {
    plan: TpuPlan,
    network: Network,
    times: Vec<Picos>,
    bounds: Vec<Picos>,
}

impl Ranking {
    /// Ranks by the best order of `mesh`, or else by the sum of the chosen collective and an all-to-all, which tells tori of one size apart.
    pub fn new(slices: Vec<Slice>, request: &SliceArgs, times: &TimesArgs, mesh: Option<&Mesh<'_>>) -> Result<Self> {
        let (options, collective) = (times.options()?, times.collective());
        let mut kinds = vec![collective.kind, Kind::AllToAll];
        kinds.dedup();
        kinds.retain(|_| mesh.is_none());
        let row = |slice| {
            Ok(Row {
                network: request.network(&slice)?,
                plan: request.plan(slice)?,
                times: Vec::new(),
                bounds: Vec::new(),
            })
        };
        let mut rows = slices.into_iter().map(row).collect::<Result<Vec<_>>>()?;

        // The order of a shape's axes does not change its speed, so only one order is timed.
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
            let (version, wiring) = (rows[index].plan.slice.version(), wiring(&rows[index].plan, &rows[index].network));
            let topology = wiring.topology("")?;
            if let Some(mesh) = mesh {
                let plan = mesh.plan((version, &wiring, &topology), (times, 1.0 / boxes.len() as f64), &|_| {})?.plan;
                return Ok(vec![((plan.basis != Basis::Modelled).then_some(plan.time), plan.modelled)]);
            }
            let one = |&kind: &Kind| {
                let mut collective = collective.clone();
                collective.kind = kind;
                let found = estimate(&topology, &collective, options, share).map_err(with_exit_status)?;
                Ok((found.simulated.then_some(found.time), found.bound.time))
            };
            kinds.iter().map(one).collect::<Result<Vec<_>>>()
        };
        let timed = progress::with_bar("Ranking", |done| in_parallel(&boxes, done, time))?;

        let simulated: Vec<_> =
            (0..timed[0].len()).map(|kind| timed.iter().all(|times| times[kind].0.is_some())).collect();
        for (index, row) in rows.iter_mut().enumerate() {
            let times = timed[boxes.partition_point(|&first| first < first_alike(index))].iter().zip(&simulated);
            row.bounds = times.clone().map(|(&(_, bound), _)| bound).collect();
            row.times = times.map(|(&(time, bound), &simulated)| time.filter(|_| simulated).unwrap_or(bound)).collect();
        }
        // On a tie, the shape nearer to a cube wins, since its paths are shorter.
        let girth = |row: &Row| row.plan.slice.shape().axes().iter().sum::<u32>();
        rows.sort_by_key(|row| (row.times.iter().copied().sum::<Picos>(), girth(row)));
        Ok(Self { kinds, size: collective.size, simulated, rows })
    }

    pub fn print(&self, format: Format) -> Result<()> {
        let Row { plan: TpuPlan { slice: best, .. }, .. } = &self.rows[0];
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
                let job = format!("{} of {}", joined(kinds, " plus "), self.size);
                writeln!(
                    out,
                    "Fastest first, by the time of {}:\n",
                    if self.kinds.is_empty() { "the mesh in its best order" } else { &job }
                )?;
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
        heading.extend(self.mesh_basis().map(|basis| format!("Mesh {basis} (us)")));
        heading
    }

    fn mesh_basis(&self) -> Option<&'static str> {
        self.kinds.is_empty().then_some(if self.simulated[0] { "simulated" } else { "modelled" })
    }

    fn cells(&self) -> impl Iterator<Item = Vec<String>> {
        let row = |Row { plan: TpuPlan { slice, .. }, network, times, .. }: &Row| {
            let accepted = if slice.ray_accepts() { "yes" } else { "no" };
            let facts = [slice.shape().to_string(), form(network).into(), slice.hosts().to_string(), accepted.into()];
            facts.into_iter().chain(times.iter().map(|time| format!("{:.3}", time.micros()))).collect()
        };
        self.rows.iter().map(row)
    }

    fn json(&self, row: &Row) -> serde_json::Value {
        let time = |(index, kind): (usize, &Kind)| {
            let bound = row.bounds[index].micros();
            let mut json = json!({ "collective": kind.name(), "size_bytes": self.size.0, "lower_bound_us": bound });
            if self.simulated[index] {
                json["simulated_us"] = row.times[index].micros().into();
            }
            json
        };
        let mut json = slice_json(&row.plan.slice, &row.network);
        json["collectives"] = self.kinds.iter().enumerate().map(time).collect();
        if let Some(basis) = self.mesh_basis() {
            json["mesh"] = json!({"time_us": row.times[0].micros(), "basis": basis});
        }
        json
    }
}
