//! Whether two probes saw the same network.

use super::noise::{WAKING, tolerance};
use crate::formats::text::Source;
use crate::formats::topology::read;
use crate::model::topology::{Link, Topology};

/// Two probes may differ by this much more than the links of one.
const MARGIN: f64 = 1.1;
/// Speeds within a host go with the load on its cores, by up to this ratio.
const LOAD: f64 = 8.0;
/// So do latencies, by up to this one.
const LATENCY: f64 = 3.0;

/// Whether two topology files have the same wiring, and speeds and latencies that differ only by noise.
pub fn alike(topology: &str, other: &str) -> bool {
    let [Ok((first, _)), Ok((second, _))] = [topology, other].map(|text| read(&Source::new("a probe", text))) else {
        return false;
    };
    let frame = |it: &Topology| {
        let ends = Vec::from_iter(it.links().iter().map(|link| (link.from, link.to)));
        (it.npus(), it.switches().to_vec(), it.hosts().into_owned(), ends, it.link_model(), it.startup())
    };
    if frame(&first) != frame(&second) {
        return false;
    }
    let hosts = first.hosts();
    let is_local = |link: &Link| {
        hosts.iter().any(|it| [link.from, link.to].iter().all(|end| it.npus.contains(end) || it.switches.contains(end)))
    };
    let (links, speed) = (|| first.links().iter().zip(second.links()), |link: &Link| link.bandwidth.bytes_per_second());
    // The load changes all links within hosts alike.
    let load = links().find(|(link, _)| is_local(link)).map_or(1.0, |(a, b)| speed(b) / speed(a));
    let is_within = |a: f64, b: f64, ratio: f64| a.max(b) <= a.min(b) * ratio;
    is_within(load, 1.0, LOAD)
        && links().all(|(a, b)| {
            let expected = speed(a) * if is_local(a) { load } else { 1.0 };
            is_within(expected, speed(b), tolerance(expected.max(speed(b))) * MARGIN)
                && is_within(a.latency.seconds() + WAKING, b.latency.seconds() + WAKING, LATENCY)
        })
}
