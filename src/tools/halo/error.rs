//! Why a stencil cannot be planned.

use super::Dims;
use crate::support::units::Bytes;
use crate::synth::SynthError;

/// All but an internal error of the synthesizer are faults of the input.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum HaloError {
    #[error("write two or three sizes from 1 to {}, such as 8192x8192 or 512x512x512", u32::MAX)]
    GridSyntax,
    #[error("write auto, strips, blocks, or the number of parts along each axis, such as 4x3")]
    StyleSyntax,
    #[error("write the axes that wrap round, such as x or x,y, or all or none")]
    PeriodicSyntax,
    #[error("write the cells per second as a number from 1 to 1e18, such as 2.5e9 or 40G")]
    RateSyntax,
    #[error("{0:?} is not a speed; write one number per rank, such as 2,1, or 2x8,1x8 for eight ranks at each speed")]
    SpeedSyntax(String),
    #[error(
        "rank {rank} has speed {speed}; give a speed above zero, from 1e-9 to 1e9, or leave its NPU out with --ranks"
    )]
    Speed { rank: usize, speed: String },
    #[error("--speeds: the list's length is {given}, but the number of ranks is {ranks}; give one speed per rank")]
    SpeedCount { given: usize, ranks: usize },
    #[error("--halo: a halo is at least 1 cell wide; give a width from 1 up")]
    NoWidth,
    #[error("--grid: {grid} cells of {element} each are more than 1 PiB; give a smaller grid or --element-size")]
    TooLarge { grid: Dims, element: Bytes },
    #[error("--periodic: the grid {0} has no z axis; name x or y, or give --grid a third size")]
    NoSuchAxis(Dims),
    #[error("--partition: {parts} does not have the axes of the grid {grid}; give one number for each axis")]
    PartAxes { parts: Dims, grid: Dims },
    #[error("--partition: {parts} is not one part per rank; give numbers whose product is {ranks}")]
    PartCount { parts: Dims, ranks: usize },
    #[error(
        "--partition: the number of ranks, {0}, has no two factors to make blocks of; choose strips, or another \
         number of ranks with --ranks"
    )]
    NoBlocks(usize),
    #[error(
        "a part is thinner than the halo: with {parts} parts, one has a thickness of {thickness} along {axis}, and the \
         halo width is {width}; {}give a larger --grid, a smaller --halo or fewer --ranks",
        if *.uneven { "bring the --speeds closer together, or " } else { "" }
    )]
    Thin { parts: Dims, axis: char, thickness: i64, width: u32, uneven: bool },
    #[error("the borders of one step are more than 1 PiB; give a smaller --grid, --halo or --element-size")]
    TooMuchTraffic,
    #[error(
        "neighbouring parts are so far apart that their messages need more than the {limit} of memory that there is; \
         give a --partition of the fabric's shape, or fewer --ranks"
    )]
    PathMemory { limit: Bytes },
    #[error("a step would take more than 11 days; raise --cell-rate or --speeds, or give a smaller --grid")]
    TooSlow,
    #[error("--run solves on a 2D grid, and {0} has three axes; give --grid two sizes, or leave --run out")]
    RunAxes(Dims),
    #[error("--run computes with floats of 4 or 8 bytes, not {0}; change --element-size, or leave --run out")]
    RunElement(Bytes),
    #[error(
        "--run needs about {needed} of memory, but {limit} is the limit; give a smaller --grid, or leave --run out"
    )]
    RunMemory { needed: Bytes, limit: Bytes },
    #[error(transparent)]
    Synth(#[from] SynthError),
}
