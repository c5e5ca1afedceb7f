//! The fabric with the faults that a diagnosis is certain of.

use super::fabric::Fabric;
use super::parts::Part;
use super::suspect::{Suspect, Symptom};
use super::sweep::Sweep;
use crate::model::topology::{Fault, FaultError, Faults, LinkId, Port, Topology};
use crate::tools::predict::Predictor;
use itertools::Itertools;

/// The share of its bandwidth that a slow part keeps is sought from this up, in so many halvings.
const LEAST_SHARE: f64 = 1e-4;
const HALVINGS: usize = 12;

impl Fabric<'_> {
    /// A part's links in the intact fabric. A host's are its NICs'. None if the fabric has no such part.
    pub fn links(&self, part: &Part) -> Vec<LinkId> {
        let switches = |own: &[usize]| own.iter().map(|&at| &self.switches[at]).collect_vec();
        match part {
            Part::Host(host) => self.nics[host.index()].iter().flat_map(Port::links).collect(),
            &Part::Nic(host, gpu) => {
                self.nic_of(host, gpu).into_iter().flat_map(|nic| self.nics[host.index()][nic].links()).collect()
            }
            Part::Rail(hosts, gpu) => hosts.iter().flat_map(|&host| self.links(&Part::Nic(host, *gpu))).collect(),
            Part::Uplinks(own) => switches(own).into_iter().flat_map(|switch| switch.uplinks.clone()).collect(),
            Part::Switch(own) => switches(own).into_iter().flat_map(|switch| switch.downlinks.clone()).collect(),
            Part::Group(hosts) => {
                let above = self.switches.iter().filter(|switch| switch.below.keys().eq(hosts));
                above.flat_map(|switch| switch.uplinks.clone()).collect()
            }
            Part::Together(_) | Part::All(_) => Vec::new(),
        }
    }

    /// A host that is slow without the network is slow within.
    fn slowed_links(&self, sweep: &Sweep, suspect: &Suspect) -> Vec<LinkId> {
        match (&suspect.part, suspect.symptom) {
            (&Part::Host(host), Symptom::Slow { typical: Some((run, _)) })
                if sweep.are_local(sweep.runs[run].hosts()) =>
            {
                let (intact, own) = (self.intact(), &self.hosts[host]);
                let links = own.npus.iter().chain(&own.switches).flat_map(|&node| intact.outgoing(node)).copied();
                let is_own = |node| own.npus.contains(&node) || own.switches.contains(&node);
                links.filter(|&id| is_own(intact.link(id).to)).collect()
            }
            (part, _) => self.links(part),
        }
    }
}

/// A part that fails its runs is down. A slow one keeps the share of its bandwidth at which its runs are predicted to
/// lose what they lost. Returns also the suspects that are left out.
pub fn with_faults<'s>(
    sweep: &Sweep,
    fabric: &Fabric<'_>,
    suspects: &'s [Suspect],
) -> Result<(Topology, Vec<&'s Suspect>), FaultError> {
    let (before, machine) = (&fabric.cluster.topology, &fabric.cluster.machine);
    let links = |it: &Suspect| {
        fabric.slowed_links(sweep, it).into_iter().filter_map(|id| before.remaining_link(id)).collect_vec()
    };
    let is_written = |it: &&Suspect| it.is_certain && (matches!(it.part, Part::Host(_)) || !links(it).is_empty());
    let (written, left_out): (Vec<_>, Vec<_>) = suspects.iter().partition(is_written);
    let (dead, slow): (Vec<_>, Vec<_>) = written.into_iter().partition(|it| it.symptom == Symptom::Fails);
    let slow_links = slow.iter().map(|it| links(it)).collect_vec();
    let slowed = |shares: &[f64]| {
        let mut faults = Faults::new(before);
        for (links, &share) in slow_links.iter().zip(shares) {
            links.iter().try_for_each(|&id| faults.scale_link(id, share))?;
        }
        Ok::<_, FaultError>(faults)
    };
    let predict = |topology: &Topology| {
        let predictor = Predictor::new(topology, machine);
        let time = |suspect: &&Suspect| match suspect.symptom {
            Symptom::Slow { typical: Some((run, size)) } => fabric.predict(&predictor, &sweep.runs[run], size),
            _ => None,
        };
        slow.iter().map(time).collect_vec()
    };

    let (healthy, mut ranges) = (predict(before), vec![(LEAST_SHARE, 1.0); slow.len()]);
    let middles = |ranges: &[(f64, f64)]| ranges.iter().map(|(low, high)| (low * high).sqrt()).collect_vec();
    for _ in (0..HALVINGS).filter(|_| !slow.is_empty()) {
        let shares = middles(&ranges);
        for (at, time) in predict(&slowed(&shares)?.finish()?).into_iter().enumerate() {
            let gets = healthy[at].zip(time).map_or(shares[at], |(healthy, time)| healthy / time);
            *if gets < slow[at].share { &mut ranges[at].0 } else { &mut ranges[at].1 } = shares[at];
        }
    }
    let rounded = |share: f64| format!("{share:.2e}").parse().unwrap_or(share);
    let mut faults = slowed(&middles(&ranges).into_iter().map(rounded).collect_vec())?;
    for suspect in dead {
        match suspect.part {
            Part::Host(host) => faults.add(Fault::Node(&host.0.to_string()))?,
            _ => links(suspect).into_iter().for_each(|id| faults.fail_link(id)),
        }
    }
    Ok((faults.finish()?, left_out))
}
