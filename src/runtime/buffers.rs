//! Where each chunk lies in a rank's input and output.
//!
//! A rank's buffers hold one segment for each group that it is in. A segment is one share or a share per member:
//!
//! ```text
//!   all-gather, member 1 of 3:   input [ s1 ]   output [ s0 | s1 | s2 ]
//! ```
//!
//! A share is rounded up to whole elements, and so are the borders between its chunks. Padding has no place. At another
//! size than the schedule's, the borders keep their proportions.

use super::{ElementType, RunError};
use crate::model::collective::{ChunkId, Kind, Layout, Role, offsets};
use crate::model::topology::NodeId;
use crate::support::units::Bytes;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A chunk's place, for any element size.
#[derive(Clone, Debug, Default)]
struct Spot {
    group: u32,
    /// Which share of the input and of the output holds it, or for a custom chunk its offsets.
    input: usize,
    output: usize,
    /// Within the share.
    bytes: Range<usize>,
}

#[derive(Debug)]
pub struct Buffers {
    kind: Kind,
    root: usize,
    /// By group: its members, and the bytes of a share.
    groups: Vec<(usize, usize)>,
    spots: Vec<Spot>,
    /// By NPU: its groups in order, each with its position there.
    memberships: FxHashMap<NodeId, Vec<(u32, usize)>>,
    /// By NPU: the bytes of its input and output, for a custom collective.
    extents: FxHashMap<NodeId, [usize; 2]>,
    /// Custom chunks that are reduced, and so must hold whole elements.
    reduced: Vec<ChunkId>,
}

/// The part of a rank's buffers that one group uses, in bytes.
#[derive(Clone, Debug)]
pub struct Segment {
    pub group: u32,
    pub position: usize,
    pub share: usize,
    pub input: Range<usize>,
    pub output: Range<usize>,
}

/// One rank's buffers for one element type, in bytes.
pub struct View<'a> {
    buffers: &'a Buffers,
    element: usize,
    /// The collective's size, if it is not the schedule's.
    size: Option<Bytes>,
    /// A custom collective has none.
    pub segments: Vec<Segment>,
    pub input: usize,
    pub output: usize,
}

/// The bytes of one share, before it is rounded up to whole elements.
fn share(kind: Kind, size: Bytes, members: usize) -> usize {
    (size.0 as usize).div_ceil(if kind.is_sharded() { members } else { 1 })
}

impl Buffers {
    pub fn new(layout: &Layout) -> Result<Self, RunError> {
        let job = &layout.job;
        let mut buffers = Self {
            kind: job.kind,
            root: job.root as usize,
            groups: job.groups.iter().map(|npus| (npus.len(), share(job.kind, job.size, npus.len()))).collect(),
            spots: Vec::with_capacity(layout.chunks.len()),
            memberships: FxHashMap::default(),
            extents: FxHashMap::default(),
            reduced: Vec::new(),
        };
        for (group, npus) in (0..).zip(&job.groups) {
            for (position, &npu) in npus.iter().enumerate() {
                buffers.memberships.entry(npu).or_default().push((group, position));
            }
        }
        if job.kind.is_custom() {
            buffers.place_custom(layout)?;
        } else {
            buffers.place_shares(layout);
        }
        Ok(buffers)
    }

    /// Chunks fill their share in the order listed. One that the collective does not need stays empty.
    fn place_shares(&mut self, layout: &Layout) {
        let mut filled: FxHashMap<_, usize> = FxHashMap::default();
        for id in layout.ids() {
            let (group, bytes) = (layout.chunk(id).group, layout.chunk(id).bytes.0 as usize);
            let spot = self.shares_of(group, layout.sources(id), layout.destinations(id)).map(|(input, output)| {
                let share = self.groups[group as usize].1;
                let end = filled.entry((group, input, output)).or_default();
                let start = std::mem::replace(end, share.min(*end + bytes));
                Spot { group, input, output, bytes: start..*end }
            });
            self.spots.push(spot.unwrap_or(Spot { group, ..Spot::default() }));
        }
    }

    /// Which share of the input goes to which of the output, between these NPUs.
    fn shares_of(&self, group: u32, sources: &[NodeId], destinations: &[NodeId]) -> Option<(usize, usize)> {
        #[derive(Clone, Copy)]
        enum End {
            All,
            One(usize),
        }
        use End::{All, One};
        let members = self.groups[group as usize].0;
        let end = |npus: &[NodeId]| match npus {
            _ if members == 1 => None,
            [npu] => self.memberships[npu].iter().find(|member| member.0 == group).map(|member| One(member.1)),
            _ => (npus.len() == members).then_some(All),
        };
        // The share that an end stands for in the buffers at the other end.
        let share = |role, end| match (role, end) {
            (Role::Each, One(position)) => Some(position),
            (Role::Root, One(position)) if position == self.root => Some(0),
            (Role::All, All) => Some(0),
            _ => None,
        };
        let roles = self.kind.roles()?;
        match (end(sources)?, end(destinations)?) {
            (One(from), One(to)) if from == to => None,
            (from, to) => Some((share(roles.1, to)?, share(roles.0, from)?)),
        }
    }

    fn place_custom(&mut self, layout: &Layout) -> Result<(), RunError> {
        let chunks = offsets::distinct(layout).map_err(|(first, second)| {
            RunError::Usage(format!(
                "chunks {first} and {second} overlap in an output buffer; give them separate destination offsets"
            ))
        })?;
        for (id, chunk) in layout.ids().zip(chunks.iter()) {
            let [input, output, bytes] =
                [chunk.source_offset, chunk.destination_offset, chunk.bytes].map(|b| b.0 as usize);
            for (side, npus, offset) in [(0, layout.sources(id), input), (1, layout.destinations(id), output)] {
                for &npu in npus {
                    let extent = &mut self.extents.entry(npu).or_default()[side];
                    *extent = (offset + bytes).max(*extent);
                }
            }
            if layout.sources(id).len() > 1 {
                self.reduced.push(id);
            }
            self.spots.push(Spot { group: chunk.group, input, output, bytes: 0..bytes });
        }
        Ok(())
    }

    pub fn view(&self, npu: NodeId, element: ElementType, size: Option<Bytes>) -> Result<View<'_>, RunError> {
        let width = element.bytes();
        for &chunk in &self.reduced {
            let Spot { input, output, ref bytes, .. } = self.spots[chunk.index()];
            if !(input | output | bytes.end).is_multiple_of(width) {
                return Err(RunError::Usage(format!(
                    "chunk {chunk} is reduced, but does not hold whole {} elements; make its size and offsets multiples of {width}",
                    element.name()
                )));
            }
        }
        let [input, output] = self.extents.get(&npu).map_or([0, 0], |ends| ends.map(|end| end.next_multiple_of(width)));
        let mut view = View { buffers: self, element: width, size, segments: Vec::new(), input, output };
        for &(group, position) in self.memberships.get(&npu).filter(|_| !self.kind.is_custom()).into_iter().flatten() {
            let counts = self.kind.buffer_parts(self.groups[group as usize].0, position == self.root);
            let share = view.share(group);
            let grow = |end: &mut usize, count| std::mem::replace(end, end.saturating_add(count * share))..*end;
            let (input, output) = (grow(&mut view.input, counts.0), grow(&mut view.output, counts.1));
            view.segments.push(Segment { group, position, share, input, output });
        }
        Ok(view)
    }
}

impl View<'_> {
    pub fn segment(&self, group: u32) -> &Segment {
        &self.segments[self.segments.partition_point(|segment| segment.group < group)]
    }

    fn share(&self, group: u32) -> usize {
        let (members, planned) = self.buffers.groups[group as usize];
        self.size.map_or(planned, |size| share(self.buffers.kind, size, members)).next_multiple_of(self.element)
    }

    fn within_share(&self, spot: &Spot) -> Range<usize> {
        if self.buffers.kind.is_custom() {
            return spot.bytes.clone();
        }
        let (planned, share) = (self.buffers.groups[spot.group as usize].1, self.share(spot.group));
        let border = |byte: usize| {
            let scaled = || (byte as u128 * share as u128 / planned as u128) as usize;
            if self.size.is_some() { scaled() } else { byte }.next_multiple_of(self.element)
        };
        border(spot.bytes.start)..border(spot.bytes.end)
    }

    /// Where the input and the output start within the one buffer of a run in place: the shorter is the rank's own
    /// share of the longer. Only a rank in one group has that form.
    pub fn starts_in_place(&self) -> Option<[usize; 2]> {
        match self.segments[..] {
            _ if self.buffers.kind.is_custom() => None,
            [] => Some([0, 0]),
            [Segment { position, share, .. }] => {
                let start = |own, other| if 0 < own && own < other { position * share } else { 0 };
                Some([start(self.input, self.output), start(self.output, self.input)])
            }
            _ => None,
        }
    }

    pub fn bytes(&self, chunk: ChunkId) -> usize {
        self.within_share(&self.buffers.spots[chunk.index()]).len()
    }

    /// Where a chunk lies in the input of a source and in the output of a destination.
    pub fn place(&self, chunk: ChunkId) -> (Range<usize>, Range<usize>) {
        let spot = &self.buffers.spots[chunk.index()];
        let within = self.within_share(spot);
        let (input, output) = match self.buffers.kind {
            _ if within.is_empty() => return (0..0, 0..0),
            kind if kind.is_custom() => (spot.input, spot.output),
            _ => {
                let segment = self.segment(spot.group);
                (segment.input.start + spot.input * segment.share, segment.output.start + spot.output * segment.share)
            }
        };
        (input + within.start..input + within.end, output + within.start..output + within.end)
    }

    /// The shares that a rank sends to itself, which need no chunk: from where in the input to where in the output.
    pub fn kept_shares(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        self.segments.iter().filter_map(|&Segment { group, position, share, ref input, ref output }| {
            let (from, to) = match self.buffers.kind.roles()? {
                _ if self.buffers.groups[group as usize].0 == 1 => (0, 0),
                (Role::Each, Role::Each) => (position, position),
                (Role::Each, Role::Root) if position == self.buffers.root => (0, position),
                (Role::Root, Role::Each) if position == self.buffers.root => (position, 0),
                _ => return None,
            };
            let (from, to) = (input.start + from * share, output.start + to * share);
            Some((from..from + share, to..to + share))
        })
    }
}
