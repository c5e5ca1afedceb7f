//! What a halo plan is made for.

use super::{CellRate, Speeds, Stencil, Style};
use crate::model::topology::{NodeId, Topology};
use crate::synth::Options;

#[derive(Clone, Debug)]
pub struct HaloRequest<'a> {
    pub topology: &'a Topology,
    /// Each rank's NPU; healthy, and at least one.
    pub npus: Vec<NodeId>,
    /// Whether the other healthy NPUs may forward borders.
    pub relay: bool,
    pub stencil: Stencil,
    pub style: Style,
    pub rate: CellRate,
    pub speeds: Speeds,
    pub options: Options,
}
