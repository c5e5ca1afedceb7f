//! MPI's own collective for a plan's job.

use crate::model::collective::Kind;
use crate::runtime::buffers::Segment;
use crate::runtime::trial::Trial;
use crate::runtime::{ElementType, Plan, Rank, Reduction, RunError};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use mpi::collective::SystemOperation;
use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};

pub struct Native {
    kind: Kind,
    root: i32,
    trial: Trial,
    /// The groups that this rank is in. All ranks take theirs in one order, so overlapping groups cannot deadlock.
    groups: Vec<(SimpleCommunicator, Segment)>,
}

impl Native {
    /// Nothing where MPI has no such call, or cannot count the elements. All ranks must call it.
    pub fn new(plan: &Plan, trial: &Trial, rank: Rank) -> Result<Option<Self>, RunError> {
        let (job, view, world) = (&plan.layout.job, plan.view(rank, trial.element)?, SimpleCommunicator::world());
        if job.kind.is_custom() || job.size.0 / trial.element.bytes() as u64 + plan.ranks() as u64 > i32::MAX as u64 {
            return Ok(None);
        }
        // MPI has no averages and no 16-bit floats, and does not say that sums of bytes wrap.
        if job.kind.reduces() && (trial.reduction == Reduction::Avg || trial.element.bytes() < size_of::<i32>()) {
            return Ok(None);
        }
        let groups = (0..job.groups.len() as u32).filter_map(|group| {
            let segment = view.segments.iter().find(|segment| segment.group == group);
            let (color, key) =
                segment.map_or((Color::undefined(), 0), |own| (Color::with_value(0), own.position as i32));
            world.split_by_color_with_key(color, key).zip(segment.cloned())
        });
        Ok(Some(Self { kind: job.kind, root: job.root as i32, trial: *trial, groups: groups.collect() }))
    }

    pub fn run(&self, input: &[u8], output: &mut [u8]) {
        for (group, segment) in &self.groups {
            let (input, output) = (&input[segment.input.clone()], &mut output[segment.output.clone()]);
            match self.trial.element {
                ElementType::F32 => self.call::<f32>(group, input, output),
                ElementType::F64 => self.call::<f64>(group, input, output),
                ElementType::I8 => self.call::<i8>(group, input, output),
                ElementType::I32 => self.call::<i32>(group, input, output),
                ElementType::I64 => self.call::<i64>(group, input, output),
                ElementType::U8 => self.call::<u8>(group, input, output),
                // These are only copied.
                ElementType::F16 | ElementType::Bf16 => self.call::<u16>(group, input, output),
            }
        }
    }

    fn call<T: Pod + Equivalence>(&self, group: &SimpleCommunicator, input: &[u8], output: &mut [u8]) {
        let (input, output): (&[T], &mut [T]) = (cast_slice(input), cast_slice_mut(output));
        let op = match self.trial.reduction {
            Reduction::Sum | Reduction::Avg => SystemOperation::sum(),
            Reduction::Product => SystemOperation::product(),
            Reduction::Min | Reduction::Minimum => SystemOperation::min(),
            Reduction::Max | Reduction::Maximum => SystemOperation::max(),
            Reduction::BitAnd => SystemOperation::bitwise_and(),
            Reduction::BitOr => SystemOperation::bitwise_or(),
            Reduction::BitXor => SystemOperation::bitwise_xor(),
        };
        let root = group.process_at_rank(self.root);
        match (self.kind, group.rank() == self.root) {
            (Kind::AllGather, _) => group.all_gather_into(input, output),
            (Kind::ReduceScatter, _) => group.reduce_scatter_block_into(input, output, op),
            (Kind::AllReduce, _) => group.all_reduce_into(input, output, op),
            (Kind::AllToAll, _) => group.all_to_all_into(input, output),
            (Kind::Broadcast, is_root) => {
                if is_root {
                    output.copy_from_slice(input);
                }
                root.broadcast_into(output);
            }
            (Kind::Reduce, true) => root.reduce_into_root(input, output, op),
            (Kind::Reduce, false) => root.reduce_into(input, op),
            (Kind::Gather, true) => root.gather_into_root(input, output),
            (Kind::Gather, false) => root.gather_into(input),
            (Kind::Scatter, true) => root.scatter_into_root(input, output),
            (Kind::Scatter, false) => root.scatter_into(output),
            (Kind::Custom, _) => unreachable!("`new` gives nothing for it"),
        }
    }
}
