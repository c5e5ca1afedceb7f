//! Holds the judges of folded schedules against the general ones.

use super::*;
use crate::judge::sim::{Usage, simulate, simulate_folded};
use crate::judge::verify::{verify, verify_folded};
use crate::model::collective::{Collective, Kind};
use crate::model::schedule::Body;
use crate::model::topology::{ClusterSpec, FabricKind, LinkModel, NodeId, Shift, Tiers};
use crate::support::units::Bandwidth;

/// A product of rings and switches, innermost first, each axis slower than the last.
/// The first axis moves `twist` steps along the second when it wraps.
fn fabric(axes: &[(u32, bool)], twist: u32, model: LinkModel) -> Arc<Topology> {
    let npus = axes.iter().map(|axis| axis.0).product();
    let (mut parts, mut stride) = (Topology::builder(npus), 1);
    parts.link_model = model;
    for (index, &(size, switched)) in (1..).zip(axes) {
        let (speed, latency) = (Bandwidth::new(1e11 / f64::from(index)).unwrap(), Picos(500_000));
        for first in (0..npus).filter(|npu| npu / stride % size == 0) {
            let switch = switched.then(|| parts.switch(format!("s{index}-{first}")));
            for step in 0..size {
                let wrap = if index == 1 && step + 1 == size { twist * size } else { 0 };
                let next = NodeId((first + (step + 1) % size * stride + wrap) % npus);
                parts.duplex(NodeId(first + step * stride), switch.unwrap_or(next), speed, latency);
            }
        }
        stride *= size;
    }
    Arc::new(parts.build().unwrap())
}

/// Six servers whose three NPUs stand in a line, with fewer NICs than NPUs. Returns the NPUs of a block too.
fn cluster(network: FabricKind, model: LinkModel) -> (Arc<Topology>, u32) {
    let (mut server, nic) = (Topology::builder(3), Bandwidth::new(1e10).unwrap());
    server.link_model = model;
    server.duplex(NodeId(0), NodeId(1), Bandwidth::new(1e11).unwrap(), Picos(500_000));
    server.duplex(NodeId(1), NodeId(2), Bandwidth::new(5e10).unwrap(), Picos(500_000));
    let (oversubscription, leaf_nodes) =
        ((network != FabricKind::Switch).then_some(2.0), (network == FabricKind::LeafSpine).then_some(2));
    let cluster = ClusterSpec {
        nodes: 6,
        latency: None,
        hosts: None,
        tiers: Tiers { fabric: network, oversubscription, leaf_nodes, ..Tiers::default() },
    };
    (Arc::new(cluster.build(&server, Some(2), nic).unwrap().0.build().unwrap()), 3 * leaf_nodes.unwrap_or(1))
}

/// The simulated schedule with three pieces to a share, and the layout of all its chunks.
fn find(topology: &Arc<Topology>, kind: Kind, size: u64) -> Option<(Folded, Arc<Layout>)> {
    let job = Job::new(&Collective::new(kind, Bytes(size)), topology).unwrap();
    let (symmetry, pipeline) = (Arc::new(Symmetry::find(topology, 256)?), Pipeline::new(3));
    let goal = Goal { bound: Picos::ZERO, enough: Picos::ZERO };
    let draft = schedule(topology, &symmetry, &job, (&pipeline, 1), goal, 0, &|_| {}).unwrap();
    Some((simulate_folded(&draft).unwrap(), Arc::new(Layout::cut(&job, &pipeline.weights()))))
}

fn each_case(mut check: impl FnMut((Folded, Arc<Layout>))) {
    let fabrics: [(&[_], _); 6] = [
        (&[(5, false)], 0),
        (&[(3, false), (4, false)], 0),
        (&[(3, false), (6, false)], 3),
        (&[(2, false), (2, false), (3, false)], 0),
        (&[(4, true), (3, true)], 0),
        (&[(3, true), (5, false)], 0),
    ];
    for (model, size) in
        [(LinkModel::AlphaBeta, 1000), (LinkModel::AlphaBeta, 1 << 28), (LinkModel::Pipelined, 1 << 22)]
    {
        let products = fabrics.iter().map(|&(axes, twist)| (fabric(axes, twist, model), 1));
        for (topology, block) in products.chain(FabricKind::ALL.iter().map(|&network| cluster(network, model))) {
            for kind in [Kind::AllGather, Kind::ReduceScatter, Kind::AllReduce, Kind::AllToAll] {
                let found = find(&topology, kind, size).unwrap();
                assert_eq!(found.0.fold.symmetry.block(), block);
                check(found);
            }
        }
    }
}

#[test]
fn the_full_judges_agree_on_the_unfolded_schedule() {
    each_case(|(folded, layout)| {
        assert_eq!(verify_folded(&folded), Ok(()));
        let (usage, schedule) = (Usage::of_folded(&folded), folded.unfold(layout));
        assert_eq!(verify(&schedule), Ok(()));
        assert_eq!(simulate(&schedule).unwrap().time, schedule.time);
        assert_eq!(Usage::of(&schedule), usage);
    });
}

#[test]
fn the_folded_and_the_full_verifier_reject_the_same_damage() {
    each_case(|(folded, layout)| {
        let (mut early, mut wrong) = (folded.clone(), folded);
        let Body::Listed(transfers) = &mut early.base.body else { panic!("a base is a list") };
        let last = transfers.hops_mut().iter_mut().max_by_key(|hop| hop.start).unwrap();
        last.start = Picos(last.start.0.checked_sub(1).unwrap_or(1));
        wrong.fold.senders[0] = wrong.fold.symmetry.moved(wrong.fold.senders[0], Shift(1));
        for damaged in [early, wrong] {
            assert!(verify_folded(&damaged).is_err());
            assert!(verify(&damaged.unfold(layout.clone())).is_err());
        }
    });
}

#[test]
fn one_slow_link_breaks_the_symmetry() {
    for switched in [false, true] {
        let mut parts = fabric(&[(4, switched), (4, false)], 0, LinkModel::AlphaBeta).to_builder();
        parts.links[9].bandwidth = Bandwidth::new(1e9).unwrap();
        assert!(find(&Arc::new(parts.build().unwrap()), Kind::AllGather, 1 << 20).is_none());
    }
}
