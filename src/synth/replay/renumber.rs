//! A schedule whose links are all as they were keeps its times. Only their ids change, so it need not be listed.

use crate::judge::sim::Usage;
use crate::judge::verify::{Violation, verify_moved};
use crate::model::schedule::{Body, Generator, Schedule, Transfers};
use crate::model::topology::{LinkId, Topology};
use crate::support::units::Picos;
use crate::synth::Solution;
use crate::synth::timed::Timed;
use std::ops::ControlFlow;
use std::sync::Arc;

/// `used` has each link that `healthy` uses, with its twin of the same speed in `topology`.
pub fn onto(topology: &Arc<Topology>, healthy: &Solution, used: &[(LinkId, LinkId)]) -> Result<Timed, Violation> {
    let Solution { schedule, report, .. } = healthy;
    let (mut twins, mut busy) = (vec![None; report.usage.busy.len()], vec![Picos::ZERO; topology.links().len()]);
    for &(old, new) in used {
        (twins[old.index()], busy[new.index()]) = (Some(new), report.usage.busy[old.index()]);
    }
    let moved = |body| Schedule { topology: topology.clone(), layout: schedule.layout.clone(), body, ..*schedule };
    Ok(match schedule.body.clone() {
        Body::Listed(mut list) => {
            renumber(&mut list, &twins);
            Timed::simulated(moved(Body::Listed(list)))
        }
        Body::Generated(source) => {
            verify_moved(schedule, topology, used)?;
            let body = Body::Generated(Arc::new(Renumbered { source, twins }));
            Timed::judged(moved(body), Usage { busy, ..report.usage.clone() })
        }
    })
}

fn renumber(list: &mut Transfers, twins: &[Option<LinkId>]) {
    for hop in list.hops_mut() {
        hop.link = twins[hop.link.index()].expect("every link in use has a twin");
    }
}

#[derive(Debug)]
struct Renumbered {
    source: Arc<dyn Generator>,
    twins: Vec<Option<LinkId>>,
}

impl Generator for Renumbered {
    fn generate(&self, take: &mut dyn FnMut(&mut Transfers) -> ControlFlow<()>) {
        self.source.generate(&mut |batch| {
            renumber(batch, &self.twins);
            take(batch)
        });
    }
}
