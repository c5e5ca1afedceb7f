//! `tacos place --mesh`: the device order for a logical mesh.

use super::times::TimesArgs;
use crate::cli::output::{GOOD, HEADING, count, field, printable};
use crate::cli::progress::with_bar;
use crate::cli::search::with_exit_status;
use anyhow::Context;
use serde::Serialize;
use std::io::{self, Write};
use tacos::place::mesh::{self, Axis, Basis, MeshError, Plan};
use tacos::place::wiring::Wiring;
use tacos::topology::{NodeId, Topology};

/// The share of the allowance for all the simulations together.
const SHARE: f64 = 1.0;

const CHIPS_PER_LINE: usize = 8;

#[derive(clap::Args)]
#[command(next_help_heading = "Device mesh")]
pub struct MeshArgs {
    /// Find the fastest device order for logical axes, such as data=4:all-reduce:1GiB,model=4:all-gather:64MiB;
    /// an axis without a collective or size takes --collective (else all-gather) and --size
    #[arg(long, value_name = "AXES")]
    mesh: Option<String>,
}

pub struct MeshReport {
    wiring: Wiring,
    axes: Vec<Axis>,
    plan: Plan,
}

#[derive(Serialize)]
struct Json<'a> {
    axes: Vec<AxisJson<'a>>,
    basis: &'static str,
    time_us: f64,
    row_major_us: f64,
    gain_percent: f64,
    order: Vec<ChipJson>,
    python: String,
}

#[derive(Serialize)]
struct AxisJson<'a> {
    name: &'a str,
    chips: u32,
    collective: &'static str,
    size_bytes: u64,
}

#[derive(Serialize)]
struct ChipJson {
    chip: u32,
    slice: u32,
    coordinates: Vec<u32>,
}

impl MeshArgs {
    pub fn is_set(&self) -> bool {
        self.mesh.is_some()
    }

    pub fn plan(&self, wiring: &Wiring, topology: &Topology, times: &TimesArgs) -> anyhow::Result<Option<MeshReport>> {
        let Some(text) = &self.mesh else { return Ok(None) };
        let usual = times.collective();
        let axes = mesh::parse(text, usual.kind, usual.size).context("--mesh")?;
        let (options, share) = (times.options()?, times.share(SHARE)?);
        match with_bar("Mapping", |done| mesh::plan(wiring, topology, &axes, usual.chunks, options, share, done)) {
            Ok(plan) => Ok(Some(MeshReport { wiring: wiring.clone(), axes, plan })),
            Err(MeshError::Axes(error)) => Err(error).context("--mesh"),
            Err(MeshError::Synth(error)) => Err(with_exit_status(error)),
        }
    }
}

impl MeshReport {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let plan = &self.plan;
        writeln!(out, "{HEADING}Device mesh, with the collectives of all axes at once{HEADING:#}")?;
        for Axis { name, size, kind, bytes, defaulted } in &self.axes {
            let note = match defaulted {
                (true, true) => " (default collective and size)",
                (true, false) => " (default collective)",
                (false, true) => " (default size)",
                (false, false) => "",
            };
            field(
                out,
                &format!("Axis {}", printable(name)),
                format_args!("{}, {kind} of {bytes}{note}", count(size, "chip")),
            )?;
        }
        let (basis, ranked) = (self.basis(), count(plan.ranked, "mapping"));
        field(out, "Row-major order", format_args!("{:.3} us {basis}", plan.row_major.micros()))?;
        if plan.time < plan.row_major {
            field(out, "Best order", format_args!("{GOOD}{:.3} us{GOOD:#} {basis}", plan.time.micros()))?;
            field(out, "Gain", format_args!("{:.1}% less time than row-major order", 100.0 * plan.gain()))?;
        } else {
            field(out, "Gain", "none: no order found is 1% faster, so keep row-major order")?;
        }
        let method = match plan.basis {
            Basis::Simulated(orders) => format!("{} simulated", count(orders, "order")),
            Basis::Modelled => "not simulated, which --effort thorough does where memory allows".into(),
        };
        field(out, "Search", format_args!("{ranked} ranked by link load; {method}"))?;
        write!(out, "\n{}", self.python())
    }

    pub fn json(&self) -> impl Serialize {
        let axes = self.axes.iter().map(|axis| AxisJson {
            name: &axis.name,
            chips: axis.size,
            collective: axis.kind.name(),
            size_bytes: axis.bytes.0,
        });
        Json {
            axes: axes.collect(),
            basis: self.basis(),
            time_us: self.plan.time.micros(),
            row_major_us: self.plan.row_major.micros(),
            gain_percent: 100.0 * self.plan.gain(),
            order: self.plan.order.iter().map(|&chip| self.locate(chip)).collect(),
            python: self.python(),
        }
    }

    fn basis(&self) -> &'static str {
        match self.plan.basis {
            Basis::Simulated(_) => "simulated",
            Basis::Modelled => "modelled",
        }
    }

    fn locate(&self, chip: NodeId) -> ChipJson {
        ChipJson { chip: chip.0, slice: chip.0 / self.wiring.chips(), coordinates: self.wiring.coordinates(chip) }
    }

    /// Finds devices by their coordinates, since the numbering of their ids is only assumed.
    fn python(&self) -> String {
        let several = self.wiring.slices > 1;
        let key = |&chip: &NodeId| {
            let ChipJson { slice, coordinates, .. } = self.locate(chip);
            let numbers = several.then_some(slice).into_iter().chain(coordinates);
            format!("({}),", numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(", "))
        };
        let line = |chips: &[NodeId]| format!("    {}\n", chips.iter().map(key).collect::<Vec<_>>().join(" "));
        let order: String = self.plan.order.chunks(CHIPS_PER_LINE).map(line).collect();
        let (rank, slice) = (self.wiring.shape.len(), if several { "device.slice_index, " } else { "" });
        let legend = several.then_some("slice").into_iter().chain(["x", "y", "z"].into_iter().take(rank));
        let legend = legend.collect::<Vec<_>>().join(", ");
        let shape = self.axes.iter().map(|axis| axis.size.to_string()).collect::<Vec<_>>().join(", ");
        let names = self.axes.iter().map(|axis| literal(&axis.name)).collect::<Vec<_>>().join(", ");
        let mut core = "core".to_owned();
        while self.axes.iter().any(|axis| axis.name == core) {
            core.push('_');
        }
        format!(
            r#"import jax
import numpy as np

order = [  # ({legend})
{order}]
chips = {{}}
for device in jax.devices():
    chips.setdefault(({slice}*device.coords[:{rank}],), []).append(device)
devices = np.array([chips[chip] for chip in order])
shape, names = [{shape}], [{names}]
if devices.shape[1] > 1:  # several devices on each chip
    shape, names = shape + [-1], names + ["{core}"]
mesh = jax.sharding.Mesh(devices.reshape(shape), tuple(names))
"#
        )
    }
}

/// A Python string in plain ASCII.
fn literal(text: &str) -> String {
    let escape = |letter| match letter {
        '"' | '\\' => format!("\\{letter}"),
        ' '..='~' => letter.to_string(),
        _ => format!("\\U{:08x}", u32::from(letter)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
