//! One graph gives one answer, whatever its switches are called and in whatever order its links are listed.

use super::common::fabrics;
use proptest::prelude::*;
use proptest::sample::select;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use tacos::formats::text::Source;
use tacos::formats::topology::Machine;
use tacos::judge::bound::{lower_bound, quick_bound};
use tacos::model::collective::Job;
use tacos::{Bytes, Collective, Kind, Predictor, Topology};

/// Names that suggest a role, in the place of those that had one.
const NAMES: [&str; 6] = ["net", "node0.nvswitch", "leaf", "nv", "spine", "node1.pcie"];

/// Servers with a switch, a mesh or a torus inside, under any network. Their hosts are stated or left to be found.
fn clusters() -> impl Strategy<Value = Topology> {
    let servers =
        select(&["kind = 'switch'\nnpus = 4", "kind = 'full'\nnpus = 3", "kind = 'torus'\nshape = [3, 2]"][..]);
    let networks = select(&["'switch'", "'rail'", "'rail'\nleaf_nodes = 2", "'leaf-spine'\noversubscription = 3"][..]);
    let faults = select(&["", "failed_nics = [1]", "failed_npus = [2]"][..]);
    (servers, networks, faults, 2..5u32, select(&[10, 64, 100][..]), any::<bool>()).prop_map(
        |(server, network, faults, nodes, nic, states_hosts)| {
            let text = format!(
                "{server}\n{faults}\nbandwidth = '64 GB/s'\nlatency = '0.7 us'\n\
                 [cluster]\nnodes = {nodes}\nnic = '{nic} GB/s'\nfabric = {network}"
            );
            let mut parts = tacos::formats::topology::read(&Source::new("cluster", &text)).unwrap().0.to_builder();
            parts.hosts.retain(|_| states_hosts);
            parts.build().unwrap()
        },
    )
}

fn disguised(topology: &Topology, seed: u64) -> Topology {
    let (mut parts, mut random) = (topology.to_builder(), Xoshiro256PlusPlus::seed_from_u64(seed));
    parts.links.shuffle(&mut random);
    for (index, name) in parts.switches.iter_mut().enumerate() {
        *name = format!("{}{index}", NAMES[(index + seed as usize % 6) % 6]);
    }
    parts.build().unwrap()
}

proptest! {
    #![proptest_config(fabrics::seeded(120))]

    #[test]
    fn renaming_switches_and_reordering_links_changes_no_bound_and_no_prediction(
        topology in prop_oneof![fabrics::random(8, 3), clusters()],
        kind in select(&[Kind::AllReduce, Kind::AllGather, Kind::ReduceScatter, Kind::AllToAll, Kind::Broadcast][..]),
        size in select(&[Bytes(1000), Bytes(1 << 30)][..]),
        seed: u64,
    ) {
        let job = Job::new(&Collective::new(kind, size), &topology).unwrap();
        let answers = |topology: &Topology| {
            let predicted = [None, "h100".parse().ok()].map(|gpu| {
                Predictor::new(topology, &Machine { gpu, ..Machine::default() }).time(&Collective::new(kind, size))
            });
            (topology.hosts().into_owned(), lower_bound(topology, &job).time, quick_bound(topology, &job).time, predicted)
        };
        prop_assert_eq!(answers(&disguised(&topology, seed)), answers(&topology));
    }
}
