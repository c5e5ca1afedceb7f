//! What the loss of each cable costs.

use crate::collective::Collective;
use crate::parallel::in_parallel;
use crate::synth::{Options, SynthError, synthesize};
use crate::topology::{LinkId, NodeId, Topology};
use crate::units::Picos;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::VecDeque;

/// A link and, unless it is one-way, the link that runs against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cable {
    pub link: LinkId,
    pub reverse: Option<LinkId>,
}

impl Cable {
    /// Every working cable. Parallel links pair up by position.
    pub fn all(topology: &Topology) -> Vec<Self> {
        let (mut cables, mut links) = (Vec::<Self>::new(), topology.working_links().to_vec());
        links.sort_unstable();
        let mut unpaired = FxHashMap::<_, VecDeque<usize>>::default();
        for id in links {
            let link = topology.link(id);
            if let Some(cable) = unpaired.get_mut(&(link.to, link.from)).and_then(VecDeque::pop_front) {
                cables[cable].reverse = Some(id);
            } else {
                unpaired.entry((link.from, link.to)).or_default().push_back(cables.len());
                cables.push(Self { link: id, reverse: None });
            }
        }
        cables
    }

    /// Its links, in rising order.
    pub fn links(self) -> impl DoubleEndedIterator<Item = LinkId> {
        [self.link].into_iter().chain(self.reverse)
    }

    /// Its ends as `--fail-link` takes them: `0-1`, or `0>1` if it is one-way.
    pub fn label(self, topology: &Topology) -> String {
        let (link, mark) = (topology.link(self.link), if self.reverse.is_some() { '-' } else { '>' });
        format!("{}{mark}{}", topology.label(link.from), topology.label(link.to))
    }

    fn cut_from(self, topology: &Topology) -> Topology {
        let mut parts = topology.to_builder();
        for id in self.links().rev() {
            parts.links.remove(id.index());
        }
        parts.build().expect("a fabric needs no links")
    }
}

/// A synthesized time and its bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outcome {
    pub time: Picos,
    pub bound: Picos,
}

/// What the job comes to without a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Survived(Outcome),
    /// Data can no longer get from one to the other.
    Disconnected {
        from: NodeId,
        to: NodeId,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failures {
    pub intact: Outcome,
    /// The worst first; of equals, the first cable.
    pub losses: Vec<(Cable, Loss)>,
}

/// Synthesizes `collective` on the whole fabric and without each cable in turn, all with the same options.
pub fn each_link_failure(
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Failures, SynthError> {
    let outcome = |topology: &Topology| {
        let report = synthesize(topology, collective, options)?.report;
        Ok(Outcome { time: report.time, bound: report.bound.time })
    };
    let intact = outcome(topology)?;
    let mut losses = in_parallel(&Cable::all(topology), progress, |&cable| match outcome(&cable.cut_from(topology)) {
        Ok(outcome) => Ok((cable, Loss::Survived(outcome))),
        Err(SynthError::Unreachable { from, to, .. }) => Ok((cable, Loss::Disconnected { from, to })),
        Err(error) => Err(error),
    })?;
    losses.sort_by_key(|&(_, loss)| match loss {
        Loss::Disconnected { .. } => None,
        Loss::Survived(outcome) => Some(Reverse(outcome)),
    });
    Ok(Failures { intact, losses })
}
