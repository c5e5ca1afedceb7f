//! The part of a page that shows the fabric.

use super::cluster::Cluster;
use super::drawing::Drawing;
use super::marks::{self, Mark};
use super::markup::write_scale;
use super::picture::{Loads, Picture};
use crate::model::topology::{HostNames, Topology};
use std::io::{self, Write};

/// Up to this size a cluster has room for each NPU and each link.
const MAX_NPUS_IN_FULL: u32 = 32;
/// Beyond this, the names of the hosts do not fit side by side.
const MAX_HOSTS_IN_FULL: usize = 4;

pub fn picture<'a>(
    topology: &'a Topology,
    hosts: &'a HostNames<'a>,
    loads: Option<&'a Loads>,
) -> Box<dyn Picture + 'a> {
    let is_large = topology.npus() > MAX_NPUS_IN_FULL || hosts.all().len() > MAX_HOSTS_IN_FULL;
    match is_large.then(|| Cluster::new(topology, hosts, loads)).flatten() {
        Some(cluster) => Box::new(cluster),
        None => Box::new(Drawing::new(topology, hosts, loads)),
    }
}

/// `is_loaded` says whether the picture was made with loads.
pub fn write(picture: &dyn Picture, marks: &[Mark], is_loaded: bool, out: &mut dyn Write) -> io::Result<()> {
    let colours = "A link's colour is the share of the time for which it is held. The bottleneck has a red halo. ";
    writeln!(out, "<h2>Fabric</h2><p>{}{}</p>", if is_loaded { colours } else { "" }, picture.remark())?;
    if is_loaded {
        write_scale("idle", "always held", out)?;
    }
    marks::write_legend(marks, out)?;
    picture.write(marks, out)
}
