//! `tacos place --mesh`: the device order for a logical mesh.

use super::mesh_report::MeshReport;
use super::times::TimesArgs;
use crate::cli::args::inputs;
use crate::cli::args::search::line_failure;
use crate::formats::{self, text::Source};
use crate::model::step::{Axis, AxisList, axes};
use crate::model::topology::Topology;
use crate::tools::place::mesh::{self, Inline, MeshError, Request};
use crate::tools::place::tpu::Version;
use crate::tools::place::wiring::Wiring;
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;
use std::sync::Arc;

#[derive(clap::Args)]
#[command(next_help_heading = "Device mesh")]
pub struct MeshArgs {
    /// Find the fastest device order for a step file, or for axes such as data=4:all-reduce:1GiB,model=4:all-gather:64MiB;
    /// an axis without a collective or size takes --collective (else all-gather) and --size
    #[arg(long, visible_alias = "step", value_name = "AXES|FILE")]
    mesh: Option<String>,
    /// Keep these axes within a slice, such as model,fsdp
    #[arg(long, value_name = "AXES", value_delimiter = ',', requires = "mesh")]
    inside_slice: Vec<String>,
    /// Lay these axes, and no others, across the slices, such as data
    #[arg(long, value_name = "AXES", value_delimiter = ',', requires = "mesh")]
    across_slices: Vec<String>,
}

/// The mesh as it was given. It is read once, since it may come from standard input.
pub struct Mesh<'a> {
    args: &'a MeshArgs,
    given: Given,
}

enum Given {
    Inline(Inline),
    File(Source),
}

impl MeshArgs {
    pub fn is_set(&self) -> bool {
        self.mesh.is_some()
    }

    pub fn read(&self) -> Result<Option<Mesh<'_>>> {
        let Some(text) = &self.mesh else { return Ok(None) };
        let is_file = Path::new(text).is_file() || !text.trim().is_empty() && !text.contains(['=', ',', ':']);
        let given = if is_file {
            inputs::step_source(text).map(Given::File)
        } else {
            text.parse().map(Given::Inline).map_err(Into::into)
        };
        Ok(Some(Mesh { args: self, given: given.context("--mesh")? }))
    }

    /// By axis: whether it must cross between slices, or must not.
    fn pins(&self, all: &[Axis], slices: u32) -> Result<Vec<Option<bool>>> {
        ensure!(slices > 1 || self.across_slices.is_empty(), "--across-slices: there is one slice; add --num-slices");
        let mut crosses = vec![(!self.across_slices.is_empty()).then_some(false); all.len()];
        for name in &self.across_slices {
            crosses[axes::find(all, name.trim()).context("--across-slices")?] = Some(true);
        }
        for name in &self.inside_slice {
            let before = crosses[axes::find(all, name.trim()).context("--inside-slice")?].replace(false);
            ensure!(before != Some(true), "axis {name:?} is in both --inside-slice and --across-slices; keep one");
        }
        Ok(crosses)
    }
}

impl Mesh<'_> {
    /// `topology` is that of `wiring`, and the simulations take `share` of the allowance.
    pub fn plan(
        &self,
        (version, wiring, topology): (Version, &Wiring, &Topology),
        (times, share): (&TimesArgs, f64),
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<MeshReport> {
        // JAX shows two devices for each v7x chip. Axes that multiply to the chips leave those as a further axis.
        let (chips, usual) = (topology.npus(), times.collective());
        let resolve = |list: &AxisList| match version {
            Version::V7x if !list.0.iter().all(|axis| axis.1.is_some()) || list.product() != u128::from(chips) => {
                list.on(2 * chips, "devices, two to a chip")
            }
            _ => list.on(chips, "chips"),
        };
        let (step, inline) = match &self.given {
            Given::File(source) => (formats::step::read(source, resolve)?, None),
            Given::Inline(inline) => {
                ensure!(!usual.kind.is_custom(), "--collective: a custom collective needs a file; use `tacos synth`");
                (inline.step(resolve(&inline.axes).context("--mesh")?, (usual.kind, usual.size)), Some(inline.clone()))
            }
        };
        let by_device = (step.ranks() > chips).then(|| wiring.by_device());
        ensure!(
            by_device.is_none() || topology.intact().is_none(),
            "--mesh: faults name chips, and these axes count devices; halve an axis, or leave the faults out"
        );
        let fabric = by_device.as_ref().map(|wiring| wiring.topology(topology.name())).transpose()?;
        let (wiring, topology) = by_device.as_ref().zip(fabric.as_ref()).unwrap_or((wiring, topology));
        let (crosses, step) = (&self.args.pins(&step.axes, wiring.slices)?, &Arc::new(step));
        let (options, share) = (times.options()?, times.share(share)?);
        let plan = match mesh::plan(
            &Request { version, wiring, topology, step, crosses, chunks: usual.chunks, options, share },
            progress,
        ) {
            Err(MeshError::Line(error)) => bail!(line_failure(error)),
            planned => planned.context("--mesh")?,
        };
        Ok(MeshReport { wiring: wiring.clone(), step: step.clone(), inline, plan })
    }
}
