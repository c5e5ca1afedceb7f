//! What an earlier listing adds. In one listing a dead cable looks like a port that never had one.

use super::listing::{Listing, Nic, SwitchPort, Trunk};
use super::matching::Matching;
use rustc_hash::FxHashSet;

impl Listing {
    /// Adds what has gone since `earlier` as down, and expects each cable to be as fast as it was. A part that was
    /// replaced, renamed or plugged in elsewhere has not gone. `None` if the two share no switch.
    pub fn since(mut self, mut earlier: Self) -> Option<Self> {
        let lists = [&earlier.switches[..], &self.switches];
        let matching = Matching::new(lists[0].len(), lists[1].len());
        let partners = matching.by(lists, |switch| Some(&switch.name)).by(lists, |switch| switch.guid).partners;
        partners.iter().flatten().next()?;
        let position = |(partner, switch): (Option<usize>, _)| {
            partner.unwrap_or_else(|| {
                self.switches.push(switch);
                self.switches.len() - 1
            })
        };
        let positions: Vec<_> = partners.into_iter().zip(earlier.switches).map(position).collect();
        let ends = earlier.trunks.iter_mut().flat_map(|trunk| &mut trunk.ends);
        ends.chain(earlier.nics.iter_mut().map(|nic| &mut nic.leaf)).for_each(|end| end.switch = positions[end.switch]);
        earlier.trunks.iter_mut().for_each(|trunk| trunk.ends.sort());

        let ends = self.trunks.iter().flat_map(|trunk| trunk.ends);
        let in_use: FxHashSet<_> = ends.chain(self.nics.iter().map(|nic| nic.leaf)).collect();
        self.add_trunks(&earlier.trunks, &in_use);
        self.add_nics(&earlier.nics, &in_use);
        Some(Self { has_history: true, ..self })
    }

    fn add_trunks(&mut self, earlier: &[Trunk], in_use: &FxHashSet<SwitchPort>) {
        let lists = [earlier, &self.trunks];
        let matching = Matching::new(earlier.len(), self.trunks.len())
            .by(lists, |trunk| Some(trunk.ends))
            .by(lists, |trunk| Some(trunk.ends.map(|end| end.switch)));
        for (trunk, partner) in earlier.iter().zip(matching.partners) {
            match partner {
                Some(at) => self.trunks[at].state.expect(trunk.state.intact),
                None if trunk.ends.iter().any(|end| in_use.contains(end)) => {}
                None => self.trunks.push(Trunk { state: trunk.state.down(), ..*trunk }),
            }
        }
        self.trunks.sort_by_key(|trunk| trunk.ends);
    }

    fn add_nics(&mut self, earlier: &[Nic], in_use: &FxHashSet<SwitchPort>) {
        let lists = [earlier, &self.nics];
        let matching = Matching::new(earlier.len(), self.nics.len())
            .by(lists, |nic| Some((nic.guid?, &nic.host)))
            .by(lists, |nic| (!nic.device.is_empty()).then_some((&nic.host, &nic.device)))
            .by(lists, |nic| nic.guid)
            .by(lists, |nic| Some(nic.leaf));
        let names: FxHashSet<_> = self.nics.iter().map(|nic| (nic.host.clone(), nic.device.clone())).collect();
        for (nic, partner) in earlier.iter().zip(matching.partners) {
            // A card that falls off the bus leaves its device's name to the next.
            let is_taken = !nic.device.is_empty() && names.contains(&(nic.host.clone(), nic.device.clone()));
            let device = if is_taken { format!("{}-old", nic.device) } else { nic.device.clone() };
            match partner.map(|at| &mut self.nics[at]) {
                Some(own) => {
                    own.state.expect(nic.state.intact);
                    if own.host.is_empty() {
                        (own.host, own.device) = (nic.host.clone(), device);
                    }
                }
                None if nic.host.is_empty() || in_use.contains(&nic.leaf) => {}
                None => self.nics.push(Nic { device, state: nic.state.down(), ..nic.clone() }),
            }
        }
    }
}
