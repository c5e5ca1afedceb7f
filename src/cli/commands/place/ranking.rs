//! Prints several shapes of one size, fastest first.

use super::mesh::Mesh;
use super::report::{self, form, slice_json};
use super::request::SliceArgs;
use super::times::TimesArgs;
use crate::cli::args::search::with_exit_status;
use crate::cli::output::{self, Align, Format, progress};
use crate::model::collective::{Collective, Kind};
use crate::support::names::joined;
use crate::support::units::{Bytes, Picos};
use crate::tools::place::estimate::estimate;
use crate::tools::place::ranking::{Ranked, Score, rank};
use crate::tools::place::tpu::{Slice, TpuPlan};
use anyhow::Result;
use serde_json::json;

pub struct Ranking {
    /// The collectives that are timed, or none for a mesh.
    kinds: Vec<Kind>,
    size: Bytes,
    rows: Vec<Ranked>,
}

impl Ranking {
    /// Ranks by the best order of `mesh`, or else by the chosen collective plus an all-to-all, which tells tori
    /// of one size apart.
    pub fn new(slices: Vec<Slice>, request: &SliceArgs, times: &TimesArgs, mesh: Option<&Mesh<'_>>) -> Result<Self> {
        let (options, collective) = (times.options()?, times.collective());
        let mut kinds = vec![collective.kind, Kind::AllToAll];
        kinds.dedup();
        kinds.retain(|_| mesh.is_none());
        let shape = |slice| request.network(&slice).and_then(|network| Ok((request.plan(slice)?, network)));
        let shapes = slices.into_iter().map(shape).collect::<Result<_>>()?;
        let rows = progress::with_bar("Ranking", |done| {
            rank(shapes, done, |slices @ (_, _, topology), share| {
                if let Some(mesh) = mesh {
                    return Ok(vec![Score::of_mesh(&mesh.plan(slices, (times, share), &|_| {})?.plan)]);
                }
                let score = |&kind: &Kind| {
                    let found =
                        estimate(topology, &Collective { kind, ..collective.clone() }, options, times.share(share)?);
                    Ok(Score::of_collective(&found.map_err(with_exit_status)?))
                };
                kinds.iter().map(score).collect::<Result<_>>()
            })
        })?;
        Ok(Self { kinds, size: collective.size, rows })
    }

    pub fn print(&self, format: Format) -> Result<()> {
        let Ranked { plan: TpuPlan { slice: best, .. }, .. } = &self.rows[0];
        match format {
            Format::Json => output::print_json(&json!({
                "version": best.version().name(),
                "chips": best.chips(),
                "pod_type": best.pod_type(),
                "shapes": self.rows.iter().map(|row| self.json(row)).collect::<Vec<_>>(),
            })),
            Format::Csv => {
                let column = |heading: &String| heading.to_lowercase().replace([' ', '-'], "_").replace(['(', ')'], "");
                output::print_cells(
                    std::iter::once(self.heading(" (us)").iter().map(column).collect())
                        .chain(self.cells(|time| format!("{:.3}", time.micros()))),
                )
            }
            Format::Table => output::print(|out| {
                let (pod_type, chips, kinds) =
                    (best.pod_type(), best.chips(), self.kinds.iter().map(|kind| kind.name()));
                let (shapes, shape) = (self.rows.len(), best.shape());
                writeln!(
                    out,
                    "{pod_type} ({chips} chips) comes in {shapes} shapes. The fastest is --topology {shape}."
                )?;
                let job = format!("{} of {}", joined(kinds, " plus "), self.size);
                writeln!(
                    out,
                    "Fastest first, by the time of {}:\n",
                    if self.kinds.is_empty() { "the mesh in its best order" } else { &job }
                )?;
                output::write_table(self.heading(""), self.cells(|time| time.to_string()), Align::Left, out)?;
                writeln!(out)?;
                let figures = report::figures(&self.rows[0].plan, &self.rows[0].network).into_iter().skip(1);
                figures.into_iter().try_for_each(|(label, text)| output::field(out, label, text))
            }),
        }
    }

    fn heading(&self, unit: &str) -> Vec<String> {
        let mut heading = ["Topology", "Wiring", "Hosts", "Ray accepts"].map(str::to_owned).to_vec();
        heading.extend(self.kinds.iter().zip(&self.rows[0].scores).map(|(kind, score)| {
            format!("{} {}{unit}", kind.name(), if score.is_simulated() { "simulated" } else { "lower bound" })
        }));
        heading.extend(self.mesh_basis().map(|basis| format!("Mesh {basis}{unit}")));
        heading
    }

    fn mesh_basis(&self) -> Option<&'static str> {
        self.kinds.is_empty().then_some(if self.rows[0].scores[0].is_simulated() { "simulated" } else { "modelled" })
    }

    fn cells(&self, time: fn(Picos) -> String) -> impl Iterator<Item = Vec<String>> {
        let row = move |Ranked { plan: TpuPlan { slice, .. }, network, scores }: &Ranked| {
            let accepted = if slice.ray_accepts() { "yes" } else { "no" };
            let facts = [slice.shape().to_string(), form(network).into(), slice.hosts().to_string(), accepted.into()];
            facts.into_iter().chain(scores.iter().map(|score| time(score.time()))).collect()
        };
        self.rows.iter().map(row)
    }

    fn json(&self, row: &Ranked) -> serde_json::Value {
        let time = |(kind, score): (&Kind, &Score)| {
            let bound = score.estimate.micros();
            let mut json = json!({ "collective": kind.name(), "size_bytes": self.size.0, "lower_bound_us": bound });
            if score.is_simulated() {
                json["simulated_us"] = score.time().micros().into();
            }
            json
        };
        let mut json = slice_json(&row.plan.slice, &row.network);
        json["collectives"] = self.kinds.iter().zip(&row.scores).map(time).collect();
        if let Some(basis) = self.mesh_basis() {
            json["mesh"] = json!({"time_us": row.scores[0].time().micros(), "basis": basis});
        }
        json
    }
}
