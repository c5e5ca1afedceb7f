//! The PCIe between a server's GPUs and its NICs, which only a cluster of it uses.

use super::{Link, Nic, NodeId, TopologyBuilder};
use crate::support::units::Bandwidth;

/// It takes the place of the server's fallback switches. Its nodes are the NPUs, and then its own switches.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NicPaths {
    pub switches: Vec<String>,
    pub links: Vec<Link>,
    pub nics: Vec<PlacedNic>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PlacedNic {
    /// The node that sends to the network, and the node that receives from it.
    pub sender: NodeId,
    pub receiver: NodeId,
    /// What the way to those nodes carries.
    pub pcie: Bandwidth,
    /// The line rate, if it is known.
    pub speed: Option<Bandwidth>,
}

impl NicPaths {
    /// The fallback switches of a server, which come after its others, and their links. No NIC is on another switch.
    pub fn of(server: &TopologyBuilder, nics: impl IntoIterator<Item = PlacedNic>) -> Self {
        let own = server.switches.len() - server.fallback_switches.len();
        let id = |node: NodeId| if node.0 < server.npus { node } else { NodeId(node.0 - own as u32) };
        let links = server.links.iter().filter(|link| server.fallback_switches.contains(&link.from.max(link.to)));
        Self {
            switches: server.switches[own..].to_vec(),
            links: links.map(|link| Link { from: id(link.from), to: id(link.to), ..*link }).collect(),
            nics: nics
                .into_iter()
                .map(|nic| PlacedNic { sender: id(nic.sender), receiver: id(nic.receiver), ..nic })
                .collect(),
        }
    }

    /// `server` as one of a cluster, and its NICs. `None` if a NIC has no speed of its own and none is given.
    pub fn attach(&self, server: &TopologyBuilder, speed: Option<Bandwidth>) -> Option<(TopologyBuilder, Vec<Nic>)> {
        let (parts, places) = self.places(server);
        let nic = |PlacedNic { sender, receiver, pcie, speed: own }| {
            let speed = speed.or(own)?;
            Some(Nic { sender, receiver, speed, usable: if pcie < speed { pcie } else { speed } })
        };
        Some((parts, places.into_iter().map(nic).collect::<Option<_>>()?))
    }

    /// `server` as one of a cluster, and where its NICs sit in that.
    pub(super) fn places(&self, server: &TopologyBuilder) -> (TopologyBuilder, Vec<PlacedNic>) {
        let mut parts = server.clone();
        let stays = |node: &NodeId| !server.fallback_switches.contains(node);
        let kept: Vec<_> = (0..server.npus + server.switches.len() as u32).map(NodeId).filter(stays).collect();
        parts.links.retain(|link| stays(&link.from) && stays(&link.to));
        parts.reducing_switches.retain(stays);
        (parts.hosts, parts.fallback_switches, parts.switches) = Default::default();
        parts.renumber(|node| NodeId(kept.partition_point(|&it| it < node) as u32));
        let own = kept[server.npus as usize..].iter().map(|node| &server.switches[(node.0 - server.npus) as usize]);
        parts.switches.extend(own.cloned());

        let first = parts.switches.len() as u32;
        let id = |node: NodeId| if node.0 < server.npus { node } else { NodeId(node.0 + first) };
        parts.fallback_switches = self.switches.iter().map(|name| parts.switch(name)).collect();
        parts.links.extend(self.links.iter().map(|link| Link { from: id(link.from), to: id(link.to), ..*link }));
        let place = |nic: &PlacedNic| PlacedNic { sender: id(nic.sender), receiver: id(nic.receiver), ..*nic };
        (parts, self.nics.iter().map(place).collect())
    }
}
