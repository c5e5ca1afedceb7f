//! Gives the hosts of a cluster the device names of their NICs.

use super::{LinkId, TopologyBuilder, TopologyError};
use itertools::Itertools;
use rustc_hash::FxHashMap;

impl TopologyBuilder {
    /// `devices` has the link out of each NIC, with a name that may be empty. The fabric's own order of a host's NICs
    /// follows from its links, so the names are sorted into that. A host gets all of its names, or none.
    pub(super) fn name_nics(&mut self, devices: Vec<(LinkId, &str)>) -> Result<(), TopologyError> {
        let devices: FxHashMap<_, _> = devices.into_iter().filter(|(_, name)| !name.is_empty()).collect();
        if devices.is_empty() {
            return Ok(());
        }
        let nics = self.clone().build()?.host_names().nics();
        for (host, ports) in self.hosts.iter_mut().zip(nics) {
            let names: Option<Vec<_>> = ports.iter().map(|port| Some(devices.get(&port.out)?.to_string())).collect();
            host.nics = names.filter(|names| names.iter().all_unique()).unwrap_or_default();
        }
        Ok(())
    }
}
