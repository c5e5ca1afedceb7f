//! A job's bundles, laid over its slices as Ray's `SlicePlacementGroup` lays them.

use super::{Network, Reserved, Resources, Slice, TpuError, label};
use crate::model::topology::{Topology, TopologyError};
use crate::support::names::joined;
use crate::tools::place::wiring::Wiring;
use itertools::iproduct;
use std::collections::BTreeMap;

pub const MEGASCALE_PORT: u16 = 8081;

/// The labels that a node must have.
pub type Selector = BTreeMap<&'static str, String>;

#[derive(Clone, Debug)]
pub struct TpuPlan {
    pub slice: Slice,
    pub slices: u32,
    /// Of each bundle.
    pub resources: Resources,
    /// How many `TPU` Ray counts for a chip.
    pub tpu_per_chip: u32,
    pub bundles_per_host: u32,
    /// The slices taken from an inventory; empty without one.
    pub reserved: Vec<Reserved>,
}

/// One bundle, which runs one process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bundle {
    /// The process's global rank, and the bundle's index in the job.
    pub rank: u32,
    pub slice: u32,
    pub worker: u32,
    /// Assumed: worker ids need not follow the hosts' positions.
    pub chips: Vec<Vec<u32>>,
}

impl TpuPlan {
    /// Fills in what `resources` leaves out as Ray does: one CPU, and the chips of a host.
    pub fn new(slice: Slice, slices: u32, mut resources: Resources, tpu_per_chip: u32) -> Result<Self, TpuError> {
        let per_host = slice.chips_per_host() * tpu_per_chip;
        resources.0.entry("CPU".into()).or_insert(1.0);
        let tpu = *resources.0.entry("TPU".into()).or_insert(per_host.into());
        let valid: Vec<_> = [1, 2, 4, 8].into_iter().filter(|tpu| per_host.is_multiple_of(*tpu)).collect();
        let Some(whole) = valid.iter().find(|&&whole| f64::from(whole) == tpu) else {
            return Err(TpuError::BundleSize { tpu: tpu.to_string(), per_host, valid: joined(&valid, " or ") });
        };
        Ok(Self { slice, slices, resources, tpu_per_chip, bundles_per_host: per_host / whole, reserved: Vec::new() })
    }

    pub fn tpu_per_host(&self) -> u32 {
        self.slice.chips_per_host() * self.tpu_per_chip
    }

    pub fn tpu_per_bundle(&self) -> u32 {
        self.tpu_per_host() / self.bundles_per_host
    }

    pub fn bundle_count(&self) -> u32 {
        self.slices * self.slice.hosts() * self.bundles_per_host
    }

    pub fn wiring(&self, network: &Network) -> Wiring {
        Wiring {
            shape: self.slice.shape().axes().to_vec(),
            wraparound: network.wraparound.value.clone(),
            twisted: network.twisted,
            bandwidth: network.bandwidth.value,
            latency: network.latency.value,
            slices: self.slices,
            within_chip: None,
            dcn: Some((network.dcn_bandwidth.value, network.dcn_latency.value)),
        }
    }

    /// The chips and links of all slices, with each worker as a host.
    pub fn topology(&self, wiring: &Wiring, name: &str) -> Result<Topology, TopologyError> {
        let mut parts = wiring.topology(name)?.to_builder();
        for (slice, worker) in iproduct!(0..self.slices, 0..self.slice.hosts()) {
            let chips = self.slice.chips_of(worker).iter().map(|at| wiring.chip(slice, at)).collect();
            parts.host(format!("slice{slice}-worker{worker}"), chips, Vec::new());
        }
        parts.build()
    }

    /// The bundles, slice by slice and worker by worker.
    pub fn bundles(&self) -> impl Iterator<Item = Bundle> {
        (0..self.bundle_count()).map(|rank| {
            let (host, share) = (rank / self.bundles_per_host, rank % self.bundles_per_host);
            let worker = host % self.slice.hosts();
            let first = share * self.tpu_per_bundle() / self.tpu_per_chip;
            let chips = self.slice.chips_of(worker).into_iter().skip(first as usize);
            let chips = chips.take(self.tpu_per_bundle().div_ceil(self.tpu_per_chip) as usize).collect();
            Bundle { rank, slice: host / self.slice.hosts(), worker, chips }
        })
    }

    /// The host that the inventory has for a bundle.
    pub fn host(&self, bundle: &Bundle) -> Option<&str> {
        Some(&self.reserved.get(bundle.slice as usize)?.hosts[bundle.worker as usize])
    }

    /// What Ray calls a slice, if the inventory tells.
    pub fn slice_name(&self, slice: u32) -> Option<&str> {
        let reserved = self.reserved.get(slice as usize)?;
        (reserved.named_by == label::SLICE_NAME).then_some(&reserved.name)
    }

    /// The node label that finds the reserved slices in GKE, and its values, if the inventory tells them all.
    pub fn gke_names(&self) -> Option<(&'static str, Vec<&str>)> {
        let key = self.reserved.first()?.in_gke.as_ref()?.0;
        let names = self.reserved.iter().map(|slice| Some(&*slice.in_gke.as_ref().filter(|label| label.0 == key)?.1));
        Some((key, names.collect::<Option<_>>()?))
    }

    /// Finds worker 0 of a slice. Unlike Ray's own, it names the topology, since shapes share pod types.
    pub fn head_selector(&self, slice: u32) -> Option<Selector> {
        let mut selector = Selector::from([
            (label::WORKER_ID, "0".to_owned()),
            (label::POD_TYPE, self.slice.pod_type()),
            (label::TOPOLOGY, self.slice.shape().to_string()),
        ]);
        selector.extend(self.slice_name(slice).map(|name| (label::SLICE_NAME, name.to_owned())));
        (self.slice.hosts() > 1).then_some(selector)
    }

    /// Finds any host of the right kind.
    pub fn kind_selector(&self) -> Selector {
        Selector::from([
            (label::ACCELERATOR_TYPE, self.slice.version().accelerator_type()),
            (label::TOPOLOGY, self.slice.shape().to_string()),
        ])
    }

    /// Finds a bundle's host. A slice name that is known only once the head is reserved stands in angle brackets.
    pub fn selector(&self, bundle: &Bundle) -> Selector {
        let name = self.slice_name(bundle.slice).map(str::to_owned);
        if self.slice.hosts() == 1 {
            return self.kind_selector().into_iter().chain(name.map(|name| (label::SLICE_NAME, name))).collect();
        }
        let name = name.unwrap_or_else(|| format!("<name of slice {}>", bundle.slice));
        Selector::from([(label::SLICE_NAME, name), (label::WORKER_ID, bundle.worker.to_string())])
    }

    /// The variables that join a slice's workers to the other slices; none for a job of one slice.
    pub fn megascale(&self, slice: u32) -> Vec<(&'static str, String)> {
        if self.slices == 1 {
            return Vec::new();
        }
        let coordinator = self.reserved.first().map_or("<address of rank 0>", |first| &first.hosts[0]);
        vec![
            ("MEGASCALE_COORDINATOR_ADDRESS", coordinator.to_owned()),
            ("MEGASCALE_PORT", MEGASCALE_PORT.to_string()),
            ("MEGASCALE_NUM_SLICES", self.slices.to_string()),
            ("MEGASCALE_SLICE_ID", slice.to_string()),
        ]
    }
}
