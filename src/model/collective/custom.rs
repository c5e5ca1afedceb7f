//! A custom collective, built in code.

use super::offsets::Buffers;
use super::{Chunk, Collective, Kind, Party};
use crate::model::topology::NodeId;
use crate::support::units::Bytes;

/// Data that every destination must end with: a source's, or the reduction over several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CustomChunk {
    /// Its size.
    pub bytes: Bytes,
    /// The NPUs that start with a value.
    pub sources: Vec<NodeId>,
    /// The NPUs that need it.
    pub destinations: Vec<NodeId>,
}

impl Collective {
    /// A [`Kind::Custom`] collective of one group. In each NPU's buffers its chunks lie in the order given.
    ///
    /// ```
    /// use tacos::{Bytes, Collective, CustomChunk, NodeId, Options, Topology};
    ///
    /// let (ring, _notes) = Topology::read("topologies/ring-8.toml")?;
    /// let shift = Collective::custom((0..8).map(|npu| CustomChunk {
    ///     bytes: Bytes(4096),
    ///     sources: vec![NodeId(npu)],
    ///     destinations: vec![NodeId((npu + 1) % 8)],
    /// }));
    /// tacos::verify(&tacos::synthesize(&ring, &shift, &Options::default())?.schedule)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn custom(chunks: impl IntoIterator<Item = CustomChunk>) -> Self {
        let (mut inputs, mut outputs) = (Buffers::default(), Buffers::default());
        let custom = chunks.into_iter().enumerate().map(|(index, chunk)| {
            let (bytes, sources) = (chunk.bytes, Party::of(&chunk.sources));
            let place = |buffers: &mut Buffers, npus: &[NodeId]| {
                let offset = buffers.next(Some(npus), bytes, &sources);
                // A size past the limit is refused later, and must not overflow here.
                buffers.fill(Some(npus), (offset.min(Bytes::LIMIT) + bytes.min(Bytes::LIMIT), index));
                offset
            };
            let source_offset = place(&mut inputs, &chunk.sources);
            let destination_offset = place(&mut outputs, &chunk.destinations);
            Chunk {
                bytes,
                group: 0,
                sources,
                destinations: Party::of(&chunk.destinations),
                source_offset,
                destination_offset,
            }
        });
        Self { kind: Kind::Custom, custom: custom.collect(), ..Self::default() }
    }
}
