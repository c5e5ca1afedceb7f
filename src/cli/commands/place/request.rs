//! The flags that say which slices a job wants, and how they are wired.

use crate::cli::args::inputs;
use crate::cli::{CheckFailed, output};
use crate::support::names::joined;
use crate::support::units::{Bandwidth, Picos};
use crate::tools::place::tpu::{Inventory, Network, Resources, Shape, Slice, TpuPlan, Version};
use anyhow::{Context, Result, bail, ensure};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(next_help_heading = "Slice")]
pub struct SliceArgs {
    /// The slice's shape, such as 4x4 or 4x4x8
    #[arg(long, value_name = "SHAPE")]
    topology: Option<Shape>,
    /// The TPU generation: v2, v3, v4, v5e, v5p, v6e or v7x, under any of its usual names
    #[arg(long, value_name = "NAME")]
    version: Option<Version>,
    /// A pod type such as v6e-16 or v5p-4x4x8, in place of the version and the shape
    #[arg(long, value_name = "TYPE")]
    pod_type: Option<String>,
    /// The chips of one slice, in place of the shape; several shapes are listed, fastest first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    chips: Option<u32>,
    /// The chips of one host [default: the inventory's, or else Ray's assumption]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    chips_per_vm: Option<u32>,
    /// Slices, joined over the data-centre network
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=4096), allow_negative_numbers = true)]
    num_slices: u32,
    /// What each bundle holds, as TPU=4,CPU=8 or as JSON [default: 1 CPU and the chips of a host]
    #[arg(long, value_name = "LIST")]
    resources_per_bundle: Option<Resources>,
    /// How many TPU Ray counts for a chip, as RAY_TPU_RESOURCE_PER_CHIP sets it
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=2))]
    tpu_resource_per_chip: u32,
    /// Reserve whole free slices among these hosts: TOML, `ray list nodes --format json` or
    /// `kubectl get nodes,pods -A -o json`
    #[arg(long, value_name = "FILE")]
    pub inventory: Option<PathBuf>,

    /// Wire the slice as a twisted torus
    #[arg(long, help_heading = "Links")]
    twisted: bool,
    /// The axes that wrap around, such as x,z, or all or none [default: by version and shape]
    #[arg(long, value_name = "AXES", help_heading = "Links")]
    wraparound: Option<String>,
    /// Of a link between chips, in one direction [default: by version]
    #[arg(long, value_name = "SPEED", value_parser = bandwidth, help_heading = "Links")]
    bandwidth: Option<Bandwidth>,
    /// Of a link between chips [default: 1us]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, help_heading = "Links")]
    latency: Option<Picos>,
    /// Of each chip's share of the data-centre network [default: by version]
    #[arg(long, value_name = "SPEED", value_parser = bandwidth, help_heading = "Links")]
    dcn_bandwidth: Option<Bandwidth>,
    /// From a chip to one in another slice [default: 10us]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, help_heading = "Links")]
    dcn_latency: Option<Picos>,
}

pub const AXES: [char; 3] = ['x', 'y', 'z'];

fn bandwidth(text: &str) -> Result<Bandwidth> {
    let speed = text.parse()?;
    if Bandwidth::is_bare(text) {
        output::note(format_args!("the bandwidth {text} has no unit, so it is taken as GiB/s"));
    }
    Ok(speed)
}

impl SliceArgs {
    /// The slices that the flags allow, at least one.
    pub fn candidates(&self) -> Result<Vec<Slice>> {
        let slices = match (self.pod_type.as_deref(), self.version, &self.topology, self.chips) {
            (Some(pod_type), _, shape, _) => {
                let slices = Slice::with_pod_type(pod_type)?;
                let (version, chips) = (slices[0].version(), slices[0].chips());
                if let Some(other) = self.version.filter(|&other| other != version) {
                    bail!("--pod-type {pod_type} is not of --version {other}; leave one of the two out");
                }
                let Some(shape) = shape else { return self.narrow(slices) };
                let slice = Slice::new(version, shape.clone())?;
                let its = slice.pod_type();
                ensure!(slice.chips() == chips, "{slice} is a {its}, not a {pod_type}; leave --pod-type out");
                let named = Slice::spelled_out(pod_type).is_none_or(|(_, named)| named == *shape);
                ensure!(named, "--pod-type {pod_type} is not of --topology {shape}; leave one of the two out");
                vec![slice]
            }
            (_, Some(version), Some(shape), _) => vec![Slice::new(version, shape.clone())?],
            (_, Some(version), _, Some(chips)) => Slice::with_chips(version, chips)?,
            (_, Some(_), ..) => bail!("the slice's size is missing; add --topology SHAPE or --chips N"),
            (.., None, None) => bail!("name a slice, such as --topology 4x4 --version v6e, or --pod-type v6e-16"),
            _ => bail!("the TPU version is missing; add --version with one of {}", joined(Version::ALL, ", ")),
        };
        self.narrow(slices)
    }

    /// Holds `slices`, all of one size, to `--chips` and `--twisted`.
    fn narrow(&self, mut slices: Vec<Slice>) -> Result<Vec<Slice>> {
        let first = slices[0].clone();
        if let Some(chips) = self.chips {
            ensure!(chips == first.chips(), "{first} has {} chips, not {chips}; leave --chips out", first.chips());
        }
        slices.retain(|slice| Network::of(slice, self.twisted).is_ok());
        if slices.is_empty() {
            Network::of(&first, self.twisted)?;
        }
        Ok(slices)
    }

    /// The bundles on `slice`, before any inventory.
    pub fn plan(&self, slice: Slice) -> Result<TpuPlan> {
        let slice = match self.chips_per_vm {
            Some(chips) => slice.in_vms_of(chips).context("--chips-per-vm")?,
            None => slice,
        };
        let resources = self.resources_per_bundle.clone().unwrap_or_default();
        TpuPlan::new(slice, self.num_slices, resources, self.tpu_resource_per_chip).context("--resources-per-bundle")
    }

    pub fn read_inventory(&self) -> Result<Option<Inventory>> {
        let Some(path) = &self.inventory else { return Ok(None) };
        let inventory = Inventory::read(&inputs::read(path)?)?;
        inventory.notes.iter().for_each(output::note);
        Ok(Some(inventory))
    }

    /// The bundles on slices of `inventory`. A job that does not fit is a failed check.
    pub fn reserve(&self, slice: Slice, inventory: &Inventory) -> Result<TpuPlan> {
        let attempt = |slice: &Slice| -> Result<TpuPlan> {
            let mut plan = self.plan(slice.clone())?;
            let reserved = inventory.reserve(&plan.slice, plan.slices as usize, plan.tpu_per_chip);
            plan.reserved = reserved.map_err(|shortfall| CheckFailed(shortfall.to_string()))?;
            Ok(plan)
        };
        let builds = inventory.builds(&slice, self.tpu_resource_per_chip);
        attempt(&builds[0]).or_else(|error| builds[1..].iter().find_map(|slice| attempt(slice).ok()).ok_or(error))
    }

    /// What the user should know before trusting `plan`, and its bundles if it `runs_bundles`.
    pub fn warnings(&self, plan: &TpuPlan, runs_bundles: bool) -> Vec<String> {
        let (slice, mut warnings) = (&plan.slice, Vec::new());
        if !slice.ray_accepts() {
            warnings.push(format!(
                "Google offers {slice}, but Ray's SlicePlacementGroup refuses it; use --emit ray or gke"
            ));
        }
        if slice.chips_per_host() == 8 && self.chips_per_vm.is_none() && plan.reserved.is_empty() {
            warnings.push(format!(
                "{slice} is planned as one VM of 8 chips; if yours is two VMs of 4, as xpk builds it, add --chips-per-vm 4"
            ));
        }
        if runs_bundles && plan.bundles_per_host > 1 {
            warnings.push(format!(
                "Ray isolates a process that holds part of a host's chips, so JAX does not join these bundles into one \
                 job, and across slices a host's {} would share one MEGASCALE_PORT; for one job use TPU={} in \
                 --resources-per-bundle",
                plan.bundles_per_host,
                plan.tpu_per_host()
            ));
        }
        if self.twisted && slice.version() == Version::V7x {
            warnings.push("that v7x slices can be twisted is unconfirmed".to_owned());
        }
        warnings
    }

    pub fn network(&self, slice: &Slice) -> Result<Network> {
        let mut network = Network::of(slice, self.twisted)?;
        network.wraparound.set(self.wraparound.as_deref().map(|text| wrapped_axes(text, slice)).transpose()?);
        network.bandwidth.set(self.bandwidth);
        network.latency.set(self.latency);
        network.dcn_bandwidth.set(self.dcn_bandwidth);
        network.dcn_latency.set(self.dcn_latency);
        let torus = !network.wraparound.value.contains(&false);
        ensure!(torus || !self.twisted, "a twisted torus wraps on every axis; leave --wraparound or --twisted out");
        let dcn_given = self.dcn_bandwidth.is_some() || self.dcn_latency.is_some();
        ensure!(self.num_slices > 1 || !dcn_given, "one slice uses no data-centre network; add --num-slices N");
        Ok(network)
    }
}

fn wrapped_axes(text: &str, slice: &Slice) -> Result<Vec<bool>> {
    let axes = &AXES[..slice.shape().axes().len()];
    let named = text.to_lowercase().replace([',', ' '], "");
    let known =
        ["all", "none"].contains(&&*named) || !named.is_empty() && named.chars().all(|axis| axes.contains(&axis));
    ensure!(known, "--wraparound {text:?} names no axes of {slice}; use all, none or some of {}", joined(axes, ","));
    Ok(axes.iter().map(|&axis| named == "all" || named.contains(axis)).collect())
}
