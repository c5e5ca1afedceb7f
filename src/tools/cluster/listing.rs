//! Puts a server at each host of an InfiniBand listing.

use super::OpenError::{self, Conflict, Value};
use super::{Cluster, Opener};
use crate::formats::import::infiniband::{Listing, Wanted};
use crate::formats::import::{self, Imported};
use crate::formats::text::Source;
use crate::formats::topology::Machine;
use crate::model::interconnect::Interconnect;

impl Opener<'_> {
    pub(super) fn open_listing(&mut self, source: &Source, listing: Listing) -> Result<Cluster, OpenError> {
        let options = self.options;
        let flags = [("--nodes", options.nodes.is_some())].into_iter().chain(options.network_flags());
        if let Some((flag, _)) = flags.filter(|it| !["--nics", "--nic-latency"].contains(&it.0)).find(|it| it.1) {
            return Err(Conflict(format!(
                "{flag} shapes a network, and the listing gives every cable and its speed; remove it, and choose hosts with --nodelist"
            )));
        }
        let listing = self.with_earlier(listing)?;
        let own = self.server_source(source, "")?;
        let (server, mut machine, devices) = match import::open(&own, &options.hints)? {
            Imported::Server(server) => {
                let (topology, notes) = server.without_nics().map_err(|message| own.error(message))?;
                self.notes.extend(notes.into_iter().map(|note| own.note_at(server.span.clone(), note)));
                self.note_idle_hints(&server, &own, true);
                let machine = Machine { gpu: server.gpu, pcie: server.nic_paths(options.nics), ..Machine::default() };
                (topology, machine, server.nic_devices(options.nics))
            }
            Imported::Fabric(topology, machine, notes) => {
                self.notes.extend(notes);
                self.note_hints_without_import();
                (topology, *machine, Vec::new())
            }
            Imported::Network(_) | Imported::Listing(_) => return Err(super::no_server(&own)),
        };

        let placed = machine.pcie.as_ref().map(|paths| paths.nics.len() as u32);
        let count = options.server.as_ref().map(|_| placed.or(machine.network.nics).unwrap_or(server.npus()));
        let count = options.nics.or(count).map(|count| count as usize);
        let wanted = Wanted { count, is_exact: options.nics.is_some(), devices: &devices };
        let network = listing.network(source, options.nodelist.as_deref(), wanted, self.notes)?;
        let topology =
            network.build(&server.to_builder(), machine.pcie.as_ref(), options.nic_latency.or(machine.network.latency));
        // A preset may be sold with another kind of network than the one that was listed.
        machine.interconnect = machine.interconnect.map(|_| Interconnect::Infiniband);
        Ok(Cluster {
            topology: topology.map_err(|error| OpenError::Network(error.into()))?,
            machine,
            server: Some(server),
        })
    }

    fn with_earlier(&mut self, listing: Listing) -> Result<Listing, OpenError> {
        let Some(path) = &self.options.earlier else { return Ok(listing) };
        let read = || {
            let source = Source::read(path)?;
            let Imported::Listing(earlier) = import::open(&source, &self.options.hints)? else {
                return Err(source.error("is no listing; give an earlier output of ibnetdiscover or iblinkinfo"));
            };
            let cause = "shares no switch with the present listing; give an earlier one of the same fabric";
            listing.since(earlier).ok_or_else(|| source.error(cause))
        };
        read().map_err(|error| Value("--earlier", error.into()))
    }
}
