//! Schedules: who sends what over which links, and when.

mod deps;
mod folded;
mod history;
mod in_flight;
mod transfers;

pub use crate::model::topology::Hop;
pub use deps::{Dependencies, Hazard, Wait};
pub use folded::{Fold, Folded};
pub use history::{Access, Touch, each_history, is_summed_twice};
pub use in_flight::{InFlight, append};
pub use transfers::{Op, Transfer, Transfers};

use crate::model::collective::{ChunkId, Layout};
use crate::model::topology::Topology;
use crate::support::units::{Bytes, Picos};
use std::borrow::Cow;
use std::convert::Infallible;
use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

/// Makes the same transfers again on demand, so that a huge schedule need not be kept.
pub trait Generator: fmt::Debug + Send + Sync {
    /// Hands the transfers to `take` in batches, in start order, until it breaks.
    /// `take` may swap a batch for a spent one.
    fn generate(&self, take: &mut dyn FnMut(&mut Transfers) -> ControlFlow<()>);
}

/// A schedule's transfers.
#[derive(Clone, Debug)]
pub enum Body {
    /// In memory, in any order.
    Listed(Transfers),
    Generated(Arc<dyn Generator>),
}

/// A collective's transfers on a fabric.
///
/// Its link and chunk ids all exist. Whether it is correct is a question for `verify`.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub(crate) topology: Arc<Topology>,
    pub(crate) layout: Arc<Layout>,
    pub(crate) body: Body,
    pub(crate) time: Picos,
}

impl Schedule {
    /// The fabric that it runs on.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// The time of its last arrival, as it claims.
    pub fn time(&self) -> Picos {
        self.time
    }

    /// The size of these chunks together, such as those of a transfer. Panics on a chunk that it does not have.
    pub fn bytes(&self, chunks: &[ChunkId]) -> Bytes {
        self.layout.bytes(chunks)
    }

    /// Visits the transfers in start order. A huge schedule makes them on the way, and never holds them all.
    ///
    /// ```
    /// use tacos::{Bytes, Collective, Kind, NodeId, Options, Topology};
    ///
    /// let (ring, _notes) = Topology::read("topologies/ring-8.toml")?;
    /// let all_gather = Collective::new(Kind::AllGather, Bytes(8000));
    /// let schedule = tacos::synthesize(&ring, &all_gather, &Options::default())?.schedule;
    /// let mut received = Bytes(0);
    /// schedule.for_each_transfer(|transfer| {
    ///     if transfer.receiver(&ring) == NodeId(3) {
    ///         received += schedule.bytes(transfer.chunks);
    ///     }
    /// });
    /// assert!(received >= Bytes(7000), "it needs the shares of the seven others");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn for_each_transfer(&self, mut visit: impl FnMut(Transfer<'_>)) {
        let ControlFlow::Continue(()) = self.try_for_each::<Infallible>(|_, transfer| {
            visit(transfer);
            ControlFlow::Continue(())
        });
    }

    /// Visits the transfers in start order, each with its position in the list, until `visit` breaks.
    pub(crate) fn try_for_each<B>(
        &self,
        mut visit: impl FnMut(usize, Transfer<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        match &self.body {
            Body::Listed(list) if list.is_in_start_order() => {
                list.iter().enumerate().try_for_each(|(index, transfer)| visit(index, transfer))
            }
            Body::Listed(list) => {
                list.start_order().into_iter().try_for_each(|index| visit(index as usize, list.get(index as usize)))
            }
            Body::Generated(generator) => {
                let (mut done, mut outcome) = (0, ControlFlow::Continue(()));
                generator.generate(&mut |batch| {
                    outcome = (done..).zip(batch.iter()).try_for_each(|(index, transfer)| visit(index, transfer));
                    done += batch.len();
                    if outcome.is_break() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                });
                outcome
            }
        }
    }

    /// All transfers in memory. A generated schedule is expanded.
    pub(crate) fn transfers(&self) -> Cow<'_, Transfers> {
        match &self.body {
            Body::Listed(list) => Cow::Borrowed(list),
            Body::Generated(generator) => {
                let mut list = Transfers::default();
                generator.generate(&mut |batch| {
                    list.extend(batch.iter());
                    ControlFlow::Continue(())
                });
                Cow::Owned(list)
            }
        }
    }
}
