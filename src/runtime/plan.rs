//! A schedule made ready to run.

use super::buffers::{Buffers, View};
use super::program::{self, Program};
use super::{Element, ElementType, Rank, RunError};
use crate::judge::verify::has_same_bits;
use crate::model::collective::Layout;
use crate::model::schedule::{Schedule, Transfers};
use crate::model::topology::{NodeId, Topology};
use crate::support::units::Bytes;
use std::hash::Hasher;
use std::sync::Arc;
use twox_hash::XxHash64;

/// A verified schedule, cut into a program for each rank. Make it once and run it often.
///
/// The ranks are the collective's NPUs in their order (ascending, if there are several groups), and then the other
/// NPUs and the reducing switches that relay data. Those have empty buffers.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) layout: Arc<Layout>,
    npus: Arc<[NodeId]>,
    /// By NPU. Meaningless for those that take no part.
    rank_of: Arc<[Rank]>,
    buffers: Arc<Buffers>,
    programs: Arc<[Program]>,
    pub(super) digest: u64,
    has_same_bits: bool,
    /// The collective's size, if it is not the schedule's.
    pub(super) size: Option<Bytes>,
}

impl Plan {
    /// Verifies `schedule` and works out every rank's part.
    pub fn new(schedule: &Schedule) -> Result<Self, RunError> {
        let (topology, layout) = (schedule.topology(), &schedule.layout);
        RunError::check_size(layout.job.ranks())?;
        let has_same_bits = has_same_bits(schedule)
            .map_err(|violation| RunError::Usage(format!("the schedule is not valid: {violation}")))?;
        let transfers = schedule.transfers();
        let npus = ranks(topology, layout, &transfers);
        RunError::check_size(npus.len())?;
        let mut rank_of = vec![Rank(0); topology.holder_ids()];
        (0..).zip(&npus).for_each(|(rank, npu)| rank_of[npu.index()] = Rank(rank));
        Ok(Self {
            buffers: Arc::new(Buffers::new(layout)?),
            programs: program::compile(topology, layout, &transfers, &rank_of, npus.len()).into(),
            digest: digest(topology, layout, &transfers),
            layout: Arc::clone(layout),
            npus: npus.into(),
            rank_of: rank_of.into(),
            has_same_bits,
            size: None,
        })
    }

    /// The same plan for a collective of another size, even 0. Chunks are cut in proportion, on whole elements.
    ///
    /// It copies nothing, and so is cheap enough for every call. A custom collective has only the size that it lists.
    pub fn with_size(&self, size: Bytes) -> Result<Self, RunError> {
        if self.layout.job.kind.is_custom() {
            return Err(RunError::Usage(
                "a custom collective has no other size; synthesize it with other chunks".to_owned(),
            ));
        }
        if size.0 > isize::MAX as u64 / 2 {
            return Err(RunError::Usage(format!("no buffer holds {size}; give a smaller size")));
        }
        Ok(Self { size: (size != self.layout.job.size).then_some(size), ..self.clone() })
    }

    /// The plan at the size that a rank's buffers have, and the bytes of each that it uses: none where only the root has one.
    #[cfg(any(feature = "python", test))]
    pub(crate) fn fitted(&self, rank: Rank, [input, output]: [usize; 2]) -> Result<(Self, [usize; 2]), RunError> {
        let (job, ranks) = (&self.layout.job, self.ranks());
        if job.kind.is_custom() || job.groups.len() > 1 || job.ranks() < ranks {
            let fix = "synthesize a standard collective of one group, without relays outside it";
            return Err(RunError::Usage(format!("the buffers do not tell every rank the size of this job; {fix}")));
        }
        let (inputs, outputs) = job.kind.buffer_parts(ranks, rank.0 == job.root);
        let share = output.checked_div(outputs).unwrap_or_else(|| input / inputs);
        let size = Bytes(share as u64) * if job.kind.is_sharded() { ranks as u64 } else { 1 };
        Ok((self.with_size(size)?, [input * inputs.min(1), output * outputs.min(1)]))
    }

    /// Whether all ranks that get a sum add it up in one order, as [`verify_same_bits`](crate::verify_same_bits) checks.
    pub fn has_same_bits(&self) -> bool {
        self.has_same_bits
    }

    /// The size of the communicator that runs it.
    pub fn ranks(&self) -> usize {
        self.npus.len()
    }

    /// The NPU or reducing switch that a rank stands for.
    ///
    /// # Panics
    /// If there is no such rank.
    pub fn npu(&self, rank: Rank) -> NodeId {
        self.npus[rank.index()]
    }

    /// How many elements a rank's input has.
    pub fn input_len<T: Element>(&self, rank: Rank) -> Result<usize, RunError> {
        Ok(self.view(rank, T::TYPE)?.input / size_of::<T>())
    }

    /// How many elements a rank's output has.
    pub fn output_len<T: Element>(&self, rank: Rank) -> Result<usize, RunError> {
        Ok(self.view(rank, T::TYPE)?.output / size_of::<T>())
    }

    pub(super) fn rank(&self, npu: NodeId) -> Rank {
        self.rank_of[npu.index()]
    }

    pub(super) fn view(&self, rank: Rank, element: ElementType) -> Result<View<'_>, RunError> {
        RunError::check_rank(rank, self.ranks())?;
        self.buffers.view(self.npu(rank), element, self.size)
    }

    pub(super) fn program(&self, rank: Rank) -> &Program {
        &self.programs[rank.index()]
    }
}

fn ranks(topology: &Topology, layout: &Layout, transfers: &Transfers) -> Vec<NodeId> {
    let mut npus = layout.job.groups.concat();
    if layout.job.groups.len() > 1 {
        npus.sort_unstable();
        npus.dedup();
    }
    let mut relays = vec![false; topology.holder_ids()];
    transfers.iter().for_each(|transfer| relays[transfer.receiver(topology).index()] = true);
    npus.iter().for_each(|npu| relays[npu.index()] = false);
    npus.extend((0..topology.holder_ids() as u32).map(NodeId).filter(|npu| relays[npu.index()]));
    npus
}

/// Covers all that the buffers and the programs depend on.
fn digest(topology: &Topology, layout: &Layout, transfers: &Transfers) -> u64 {
    let mut hasher = XxHash64::default();
    let mut add = |numbers: &mut dyn Iterator<Item = u64>| {
        numbers.chain([u64::MAX]).for_each(|number| hasher.write(&number.to_le_bytes()));
    };
    let job = &layout.job;
    add(&mut [job.kind as u64, job.size.0, job.root.into()].into_iter());
    job.groups.iter().for_each(|npus| add(&mut npus.iter().map(|npu| npu.0.into())));
    for (id, chunk) in layout.ids().zip(&layout.chunks) {
        add(&mut [chunk.bytes.0, chunk.group.into(), chunk.source_offset.0, chunk.destination_offset.0].into_iter());
        for npus in [layout.sources(id), layout.destinations(id)] {
            add(&mut npus.iter().map(|npu| npu.0.into()));
        }
    }
    for (transfer, arrival) in transfers.iter().zip(transfers.arrivals(topology, layout)) {
        let (from, to) = transfer.ends(topology);
        let head = [transfer.op as u64, from.0.into(), to.0.into(), transfer.start().0, arrival.0];
        add(&mut head.into_iter().chain(transfer.chunks.iter().map(|chunk| chunk.0.into())));
    }
    hasher.finish()
}
