//! A schedule whose links are all as they were keeps its times. Only their ids change, so it need not be listed.

use crate::judge::sim::{Usage, match_links};
use crate::model::schedule::{Body, Generator, Schedule, Transfers};
use crate::model::topology::{LinkId, Topology};
use crate::support::units::Picos;
use crate::synth::Solution;
use crate::synth::timed::Timed;
use std::ops::ControlFlow;
use std::sync::Arc;

/// `topology` has every link that `related` uses, at the same speed.
pub fn onto(topology: &Arc<Topology>, related: &Solution) -> Timed {
    let Solution { schedule, report, .. } = related;
    let twins = match_links(schedule.topology(), topology);
    let mut busy = vec![Picos::ZERO; topology.links().len()];
    for (twin, &time) in twins.iter().zip(&report.usage.busy) {
        twin.iter().for_each(|twin| busy[twin.index()] = time);
    }
    let body = match schedule.body.clone() {
        Body::Listed(mut list) => {
            renumber(&mut list, &twins);
            Body::Listed(list)
        }
        Body::Generated(source) => Body::Generated(Arc::new(Renumbered { source, twins })),
    };
    let (topology, layout) = (topology.clone(), schedule.layout.clone());
    Timed::judged(Schedule { topology, layout, body, time: schedule.time }, Usage { busy, ..report.usage.clone() })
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
