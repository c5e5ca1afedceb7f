//! One table of a log, checked against a fabric, with the lower bound for each row.

use super::{Row, Shortfall, ranks};
use crate::formats::nccl_tests::Table;
use crate::formats::text::{InputError, Source};
use crate::judge::bound::lower_bound;
use crate::model::collective::{Collective, Job, Kind, Role};
use crate::model::gpu::Gpu;
use crate::model::step::Pattern;
use crate::model::topology::{NodeId, Topology};
use crate::support::units::{Bytes, Picos};
use crate::tools::predict::{self, Task};

/// From this size up, bandwidth decides the time.
pub const LARGE: Bytes = Bytes(256 << 20);

/// Logs round their times, so a result may pass the bound by this factor.
const ROUNDING: f64 = 1.005;

/// Bytes per second that no PCIe slot reaches.
const ABOVE_PCIE: f64 = 150e9;

/// Measurements of one collective.
#[derive(Clone, Debug, PartialEq)]
pub struct Sweep {
    pub log: String,
    pub kind: Kind,
    /// In rank order.
    pub npus: Vec<NodeId>,
    /// Each rank's host and the model of GPU, as far as the log names them.
    pub hosts: Vec<String>,
    pub gpu: Option<Gpu>,
    pub has_failed: bool,
    /// Set if the log's hosts show that GPUs are missing.
    pub shortfall: Option<Shortfall>,
    /// A library sends through its own ranks only, so other NPUs relay only where nothing else joins them.
    relay: bool,
    pub rows: Vec<Row>,
    /// Each row's lower bound on the fabric as given.
    pub bounds: Vec<Picos>,
    /// Set if a row is faster than the links allow.
    pub excess: Option<Excess>,
}

/// The row that beats the links' bandwidth by most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Excess {
    pub row: Row,
    /// The least time that the links' bandwidth allows.
    pub bound: Picos,
    /// Whether reduction would explain it, in a switch that can reduce and is not stated to.
    pub in_switch_reduction: bool,
}

impl Sweep {
    /// Takes `table` as a run of `kind` on `topology`, unless the log itself says otherwise. `listed` overrides the
    /// log's hosts and devices, and `named` is the topology's GPU.
    pub fn new(
        source: &Source,
        table: Table,
        kind: Kind,
        topology: &Topology,
        named: Option<Gpu>,
        listed: Option<&[NodeId]>,
    ) -> Result<Self, InputError> {
        let refuse = |cause: String| source.error_at(table.span.clone(), cause);
        let npus = listed.map_or_else(|| ranks::npus(&table, topology), |npus| Ok(npus.to_vec())).map_err(refuse)?;
        let ranks = npus.len();
        if let Some(logged) = table.ranks.filter(|&logged| logged as usize != ranks) {
            return Err(refuse(format!(
                "the log has {logged} ranks, but --ranks lists {ranks}; list one NPU for each"
            )));
        }
        if ranks < 2 {
            return Err(refuse("a single rank uses no link; measure two or more".into()));
        }
        check_kind(&table, kind, ranks).map_err(refuse)?;

        let mut wires = topology.to_builder();
        wires.startup = Picos::ZERO;
        wires.links.iter_mut().for_each(|link| link.latency = Picos::ZERO);
        let wires = wires.build().map_err(|error| refuse(error.to_string()))?;
        let relay = !ranks::are_joined(&npus, topology);
        let (gpu, spans_hosts) = (table.devices.iter().find_map(|device| device.gpu), table.hosts().len() > 1);
        let mut sweep = Self {
            log: source.name.clone(),
            kind,
            shortfall: listed.is_none().then(|| ranks::shortfall(&npus, topology)).flatten(),
            npus,
            hosts: table.devices.into_iter().map(|device| device.host).collect(),
            gpu,
            has_failed: table.failure.is_some(),
            relay,
            rows: table.rows,
            bounds: vec![],
            excess: None,
        };
        let jobs = sweep.rows.iter().map(|row| Job::new(&sweep.collective(row), topology));
        let jobs = jobs.collect::<Result<Vec<_>, _>>().map_err(|error| refuse(error.to_string()))?;
        let sizes: Vec<_> = sweep.rows.iter().map(|row| row.size).collect();
        let bounds = |job: &Job| predict::bounds(topology, job, job.size, &sizes);
        sweep.bounds = jobs.iter().max_by_key(|job| job.size).map(bounds).unwrap_or_default();

        // Latencies are guesses, so only beating the bandwidth counts.
        let ratio = |bound: Picos, row: &Row| bound.micros() / row.time.micros();
        let rows = sweep.rows.iter().zip(&sweep.bounds).zip(&jobs);
        let fast = rows.filter(|((row, bound), _)| ratio(**bound, row) > ROUNDING);
        let fast = fast.map(|((row, _), job)| (lower_bound(&wires, job).time, row, job));
        let fastest = fast.max_by(|a, b| ratio(a.0, a.1).total_cmp(&ratio(b.0, b.1)));
        let reducing = || wires.with_reducing(&able_to_reduce(topology, gpu.or(named), spans_hosts));
        sweep.excess = fastest.filter(|&(bound, row, _)| ratio(bound, row) > ROUNDING).map(|(bound, &row, job)| {
            let is_explained =
                kind.reduces_and_spreads() && ratio(lower_bound(&reducing(), job).time, &row) <= ROUNDING;
            Excess { row, bound, in_switch_reduction: is_explained }
        });
        Ok(sweep)
    }

    pub(super) fn task(&self) -> Task {
        let root = self.rows.first().map_or(0, |row| self.collective(row).root as usize);
        Task {
            root,
            relay: self.relay,
            ..Task::of_pattern(&Pattern::Collective(self.kind), vec![self.npus.clone()], LARGE)
        }
    }

    fn collective(&self, row: &Row) -> Collective {
        let root = if self.kind.has_root() { row.root } else { 0 };
        Collective { root, groups: vec![self.npus.clone()], relay: self.relay, ..Collective::new(self.kind, row.size) }
    }

    /// The bus bandwidth of `size` in `time`, in GB/s.
    pub fn busbw(&self, size: Bytes, time: Picos) -> f64 {
        size.0 as f64 / time.seconds() / 1e9 * self.kind.bus_factor(self.npus.len())
    }

    /// [`LARGE`], less what nccl-tests may round away, or the largest size of a sweep that ends earlier.
    pub fn large_from(&self) -> Bytes {
        let large = self.rows.iter().filter(|row| row.reaches(LARGE)).map(|row| row.size).min();
        large.or(self.rows.iter().map(|row| row.size).max()).unwrap_or(LARGE)
    }

    /// The bounds over the measured times, each summed over the large sizes.
    pub fn efficiency(&self) -> f64 {
        let from = self.large_from();
        let large = || self.rows.iter().zip(&self.bounds).filter(|(row, _)| row.size >= from);
        large().map(|(_, bound)| bound.micros()).sum::<f64>() / large().map(|(row, _)| row.time.micros()).sum::<f64>()
    }
}

/// The switches that may reduce in the real machine: those stated to, the network's (SHARP), and the NVSwitch of a GPU
/// that has NVLS or is of no known model.
fn able_to_reduce(topology: &Topology, gpu: Option<Gpu>, spans_hosts: bool) -> Vec<NodeId> {
    let servers = topology.servers();
    let is_fast = |switch| {
        let links = topology.incoming(switch).iter().map(|&id| topology.link(id));
        links.filter(|link| topology.is_npu(link.from)).any(|link| link.bandwidth.bytes_per_second() >= ABOVE_PCIE)
    };
    let is_able = |&switch: &NodeId| {
        let is_network = servers.as_ref().map_or(spans_hosts && !is_fast(switch), |it| it.of(switch).is_none());
        topology.reduces(switch) || is_network || (is_fast(switch) && gpu.is_none_or(|gpu| gpu.reduces))
    };
    (topology.npus()..topology.nodes() as u32).map(NodeId).filter(is_able).collect()
}

/// The ratio of the two bandwidths and the reduction column both reveal a wrongly named collective.
fn check_kind(table: &Table, kind: Kind, ranks: usize) -> Result<(), String> {
    let advice =
        if table.kind.is_some() { "check that the log is whole" } else { "check --collective and the topology" };
    let factor = kind.bus_factor(ranks);
    for row in &table.rows {
        let Some(busbw) = row.busbw else { continue };
        if (busbw - row.algbw * factor).abs() > 0.016 + 0.005 * busbw {
            return Err(format!(
                "at {} busbw is {} and algbw {}, but for {kind} on {ranks} ranks their ratio is {factor:.3}; {advice}",
                row.size, busbw, row.algbw
            ));
        }
        match (kind, row.reduces) {
            (kind, Some(true)) if kind.roles() == Some((Role::Each, Role::All)) => {
                return Err(format!("the rows name a reduction, unlike {kind}; {advice}"));
            }
            (kind, Some(false) | None) if kind.reduces() => {
                return Err(format!("the rows name no reduction, unlike {kind}; {advice}"));
            }
            _ => {}
        }
    }
    Ok(())
}
