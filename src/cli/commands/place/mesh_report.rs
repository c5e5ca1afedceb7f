//! Prints a device mesh: its times, MaxText's settings, and Python that builds it.

use crate::cli::output::python::literal;
use crate::cli::output::{GOOD, HEADING, WIDTH, count, field, printable};
use crate::model::step::{Axis, Role, Step, Traffic};
use crate::model::topology::NodeId;
use crate::support::names::joined;
use crate::tools::place::mesh::{Basis, Inline, MeshPlan};
use crate::tools::place::wiring::Wiring;
use serde::Serialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

const CHIPS_PER_LINE: usize = 8;

pub struct MeshReport {
    pub wiring: Wiring,
    pub step: Arc<Step>,
    /// Unless the step came from a file.
    pub inline: Option<Inline>,
    pub plan: MeshPlan,
}

#[derive(Serialize)]
struct ChipJson {
    chip: u32,
    slice: u32,
    coordinates: Vec<u32>,
    /// Where the mesh counts the devices of a chip.
    #[serde(skip_serializing_if = "Option::is_none")]
    core: Option<u32>,
}

impl MeshReport {
    /// In JAX's order, each with its position in the step and the slices that it lies over.
    fn axes(&self) -> impl Iterator<Item = (usize, &Axis, u32)> {
        self.step.axes.iter().enumerate().rev().map(|(index, axis)| (index, axis, self.plan.slices[index]))
    }

    fn lines(&self, axis: usize) -> impl Iterator<Item = &Traffic> {
        self.step.traffic.iter().filter(move |line| line.axes.contains(&axis))
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (plan, noun) = (&self.plan, if self.wiring.within_chip.is_some() { "device" } else { "chip" });
        let traffic =
            if self.inline.is_some() { "the collectives of all axes at once" } else { "the communication of one step" };
        writeln!(out, "{HEADING}Device mesh, with {traffic}{HEADING:#}")?;
        let (basis, ranked) = (self.basis(), count(plan.ranked, "mapping"));
        let split = if plan.jax_splits_axes { ", with allow_split_physical_axes=True" } else { "" };
        field(out, "JAX's order", format_args!("{} {basis}{split}", plan.baseline))?;
        if plan.time < plan.baseline {
            field(out, "Best order", format_args!("{GOOD}{}{GOOD:#} {basis}", plan.time))?;
            field(out, "Gain", format_args!("{:.1}% less time than JAX's order", 100.0 * plan.gain()))?;
        } else {
            field(out, "Gain", "none: no order found is 1% faster, so keep JAX's order")?;
        }
        for (place, (index, Axis { name, size }, slices)) in self.axes().enumerate() {
            let defaulted = match self.inline.as_ref().map(|inline| inline.traffic[place]) {
                Some((None, None)) => " (default collective and size)",
                Some((None, _)) => " (default collective)",
                Some((_, None)) => " (default size)",
                _ => "",
            };
            let line = |line: &Traffic| {
                let times = if line.count > 1 { format!("{} x ", line.count) } else { String::new() };
                format!(", {times}{} of {}", line.pattern.name(), line.size)
            };
            let place = match slices {
                1 if self.wiring.slices > 1 => "; within a slice".to_owned(),
                1 => String::new(),
                _ => format!("; crosses the data-centre network between {slices} slices"),
            };
            let text =
                format!("{}{}{defaulted}{place}", count(size, noun), self.lines(index).map(line).collect::<String>());
            field(out, &format!("Axis {}", printable(name)), text)?;
        }
        let method = match plan.basis {
            Basis::Simulated(orders) => format!("{} simulated", count(orders, "order")),
            Basis::Modelled => "not simulated, which --effort thorough does where memory allows".into(),
        };
        field(out, "Search", format_args!("{ranked} ranked by the model; {method}"))?;
        match self.maxtext() {
            Some(settings) => {
                field(out, "MaxText", joined(settings.iter().map(|(key, size)| format!("{key}={size}")), " "))?
            }
            None => field(out, "MaxText", "none: name the axes data, fsdp, tensor, context, expert or pipeline")?,
        }
        write!(out, "\n{}", self.python())
    }

    pub fn json(&self) -> serde_json::Value {
        let axes = self.axes().map(|(index, Axis { name, size }, slices)| {
            let heaviest = self.lines(index).max_by_key(|line| line.size * line.count.into());
            let (kind, bytes) = heaviest.map(|line| (line.pattern.name(), line.size.0)).unzip();
            json!({"name": name, "chips": size, "collective": kind, "size_bytes": bytes, "slices": slices, "crosses_dcn": slices > 1})
        });
        let located = |order: &[NodeId]| Vec::from_iter(order.iter().map(|&chip| self.locate(chip)));
        json!({
            "axes": axes.collect::<Vec<_>>(),
            "basis": self.basis(),
            "time_us": self.plan.time.micros(),
            "baseline_us": self.plan.baseline.micros(),
            "gain_percent": 100.0 * self.plan.gain(),
            "order": located(&self.plan.order),
            "baseline_order": located(&self.plan.jax_order),
            "baseline_splits_axes": self.plan.jax_splits_axes,
            "maxtext": self.maxtext(),
            "python": self.python(),
        })
    }

    fn basis(&self) -> &'static str {
        match self.plan.basis {
            Basis::Simulated(_) => "simulated",
            Basis::Modelled => "modelled",
        }
    }

    /// Unless MaxText lacks one of the axes.
    fn maxtext(&self) -> Option<BTreeMap<String, u32>> {
        let mut settings = BTreeMap::new();
        for (_, axis, slices) in self.axes() {
            let name = Role::of(&axis.name)?.maxtext;
            *settings.entry(format!("ici_{name}_parallelism")).or_insert(1) *= axis.size / slices;
            *settings.entry(format!("dcn_{name}_parallelism")).or_insert(1) *= slices;
        }
        Some(settings)
    }

    fn locate(&self, device: NodeId) -> ChipJson {
        let mut coordinates = self.wiring.coordinates(device);
        let core = self.wiring.within_chip.map(|_| coordinates.remove(0));
        ChipJson { chip: device.0 / core.map_or(1, |_| 2), slice: device.0 / self.wiring.chips(), coordinates, core }
    }

    /// Finds devices by their coordinates, since the numbering of their ids is only assumed.
    fn python(&self) -> String {
        let (several, by_device) = (self.wiring.slices > 1, self.wiring.within_chip.is_some());
        let key = |&chip: &NodeId| {
            let ChipJson { slice, coordinates, core, .. } = self.locate(chip);
            format!("({}),", joined(several.then_some(slice).into_iter().chain(coordinates).chain(core), ", "))
        };
        let line = |chips: &[NodeId]| format!("    {}\n", joined(chips.iter().map(key), " "));
        let widest = self.plan.order.iter().map(|chip| key(chip).len() + 1).max().unwrap_or(1);
        let per_line = if CHIPS_PER_LINE * widest < WIDTH - 4 { CHIPS_PER_LINE } else { CHIPS_PER_LINE / 2 };
        let order: String = self.plan.order.chunks(per_line).map(line).collect();
        let rank = self.wiring.shape.len() - usize::from(by_device);
        let legend = several.then_some("slice").into_iter().chain(["x", "y", "z"].into_iter().take(rank));
        let legend = joined(legend.chain(by_device.then_some("core")), ", ");
        let (slice, own) =
            (if several { "device.slice_index, " } else { "" }, if by_device { " device.core_on_chip" } else { "" });
        let shape = joined(self.axes().map(|(_, axis, _)| axis.size), ", ");
        let names = joined(self.axes().map(|(_, axis, _)| literal(&axis.name)), ", ");
        let mut core = "core".to_owned();
        while self.step.axes.iter().any(|axis| axis.name == core) {
            core.push('_');
        }
        format!(
            r#"import jax
import numpy as np

order = [  # ({legend})
{order}]
chips = {{}}
for device in jax.devices():
    chips.setdefault(({slice}*device.coords[:{rank}],{own}), []).append(device)
devices = np.array([chips[chip] for chip in order])
shape, names = [{shape}], [{names}]
if devices.shape[1] > 1:  # several devices on each chip
    shape, names = shape + [-1], names + ["{core}"]
axis_types = jax.make_mesh((1,), ("any",)).axis_types * len(names)
mesh = jax.sharding.Mesh(devices.reshape(shape), tuple(names), axis_types=axis_types)
"#
        )
    }
}
