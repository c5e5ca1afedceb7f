//! Executes schedules on real buffers, among threads, processes or hosts.
//!
//! One party makes a [`UniqueId`] and hands it to the ranks by any means. Each rank joins with it, and runs its part of
//! a [`Plan`] on its own slices. Traffic goes over TCP and is not encrypted.
//!
//! ```
//! use std::{net::Ipv4Addr, thread, time::Duration};
//! use tacos::runtime::{Communicator, Plan, Rank, Reduction, RunError, UniqueId};
//! use tacos::{Bandwidth, Bytes, Collective, Kind, NodeId, Options, Picos, Topology};
//!
//! let mut pair = Topology::builder(2);
//! pair.duplex(NodeId(0), NodeId(1), Bandwidth::new(1e9).ok_or("not a speed")?, Picos::from_micros(5.0));
//! let all_reduce = Collective::new(Kind::AllReduce, Bytes(16));
//! let plan = Plan::new(&tacos::synthesize(&pair.build()?, &all_reduce, &Options::default())?.schedule)?;
//!
//! let timeout = Duration::from_secs(60);
//! let id = UniqueId::new(Ipv4Addr::LOCALHOST.into(), timeout)?.to_string();
//! let rank = |rank, input: [i32; 4]| -> Result<_, RunError> {
//!     let mut communicator = Communicator::join(&id.parse()?, Rank(rank), plan.ranks(), timeout)?;
//!     let mut output = [0; 4];
//!     communicator.run(&plan, &input, &mut output, Reduction::Sum)?;
//!     communicator.finish()?;
//!     Ok(output)
//! };
//! thread::scope(|scope| {
//!     scope.spawn(|| rank(1, [10, 20, 30, 40]));
//!     assert_eq!(rank(0, [1, 2, 3, 4]), Ok([11, 22, 33, 44]));
//! });
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod buffers;
mod communicator;
mod deadline;
mod element;
mod error;
mod exchange;
pub(crate) mod local;
mod memory;
#[cfg(feature = "mpi")]
pub(crate) mod mpi;
mod pairs;
mod plan;
mod program;
pub(crate) mod reduction;
mod sample;
mod sites;
mod talk;
mod tcp;
mod transport;
pub(crate) mod trial;

pub use communicator::Communicator;
pub use element::Element;
pub use error::RunError;
pub use half::{bf16, f16};
pub use plan::Plan;
pub use reduction::Reduction;
pub(crate) use talk::{Socket, Talk};
pub use tcp::UniqueId;
pub(crate) use {deadline::Deadline, element::ElementType, reduction::Merge, tcp::interface_address};

use serde::{Deserialize, Serialize};
use std::fmt;

/// The root's work and descriptors grow with the ranks, and its traffic with their square.
const MAX_RANKS: usize = 4096;

/// A member of a communicator, numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Rank(pub u32);

impl Rank {
    /// This rank as an array index.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A buffer, or an error where `vec!` would abort.
fn zeroed<T: bytemuck::Zeroable>(length: usize) -> Result<Vec<T>, RunError> {
    bytemuck::allocation::try_zeroed_vec(length).map_err(|()| {
        let bytes = crate::support::units::Bytes(length as u64) * size_of::<T>() as u64;
        RunError::system(format!("allocate {bytes}"))(std::io::ErrorKind::OutOfMemory.into())
    })
}
