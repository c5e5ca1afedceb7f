//! Schedules: who sends what over which links, and when.

mod deps;
pub mod file;
mod folded;
mod history;
mod moves;
mod transfers;
mod wire;

pub use deps::{Dependencies, Hazard, Wait};
pub use folded::{Fold, Folded};
pub use history::{Access, Touch, each_history};
pub use moves::{Move, MoveStream, Moves, Salvo, TakeMoves};
pub use transfers::{Hop, Op, Transfer, Transfers};
pub use wire::WireTimes;

use crate::collective::Layout;
use crate::topology::Topology;
use crate::units::Picos;
use std::borrow::Cow;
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
    #[doc(hidden)]
    pub topology: Arc<Topology>,
    #[doc(hidden)]
    pub layout: Arc<Layout>,
    #[doc(hidden)]
    pub body: Body,
    #[doc(hidden)]
    pub time: Picos,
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

    /// Visits the transfers in start order, each with its position in the list, until `visit` breaks.
    #[doc(hidden)]
    pub fn try_for_each<B>(&self, mut visit: impl FnMut(usize, Transfer<'_>) -> ControlFlow<B>) -> ControlFlow<B> {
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
    #[doc(hidden)]
    pub fn transfers(&self) -> Cow<'_, Transfers> {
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
