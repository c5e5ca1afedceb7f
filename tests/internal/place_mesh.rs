//! TPU wiring, collective times within an allowance, and device meshes.

use tacos::formats::topology::Machine;
use tacos::model::step::{Pattern, Step, Traffic};
use tacos::model::topology::Diameter;
use tacos::tools::place::estimate::estimate;
use tacos::tools::place::mesh::{self, Basis, Inline, MeshPlan, Request};
use tacos::tools::place::tpu::Version;
use tacos::tools::place::wiring::Wiring;
use tacos::tools::predict::Routing;
use tacos::tools::step::Library;
use tacos::{Bandwidth, Bytes, Chunking, Collective, Fault, Kind, NodeId, Options, Picos, Predictor, Topology};

const GIB: Bytes = Bytes(1 << 30);

fn wiring(shape: &[u32], wraps: bool) -> Wiring {
    Wiring {
        shape: shape.to_vec(),
        wraparound: vec![wraps; shape.len()],
        twisted: false,
        bandwidth: Bandwidth::new(90e9).unwrap(),
        latency: Picos::from_micros(1.0),
        slices: 1,
        within_chip: None,
        dcn: Some((Bandwidth::new(6e9).unwrap(), Picos::from_micros(10.0))),
    }
}

fn plan(wiring: &Wiring, axes: &str, share: f64) -> MeshPlan {
    let topology = &wiring.topology("").unwrap();
    plan_on(wiring, topology, step(axes, topology), share)
}

fn step(axes: &str, topology: &Topology) -> Step {
    let inline = axes.parse::<Inline>().unwrap();
    inline.step(inline.axes.on(topology.npus(), "chips").unwrap(), (Kind::AllGather, GIB))
}

fn plan_on(wiring: &Wiring, topology: &Topology, step: Step, share: f64) -> MeshPlan {
    let (crosses, options, step) = (&vec![None; step.axes.len()], &Options::default(), &step.into());
    let request =
        Request { version: Version::V4, wiring, topology, step, crosses, chunks: Chunking::Auto, options, share };
    mesh::plan(&request, &|_| {}).unwrap()
}

#[test]
fn a_twist_shortens_the_diameter() {
    for (shape, plain, short) in [([4, 4, 8], 8, 6), ([4, 8, 8], 10, 6), ([8, 4, 4], 8, 6)] {
        for (twisted, diameter) in [(false, plain), (true, short)] {
            let found = Wiring { twisted, ..wiring(&shape, true) }.topology("").unwrap().describe();
            assert_eq!((found.diameter, found.in_degree), (Diameter::Exact(diameter), 6..=6), "{shape:?}");
        }
    }
}

#[test]
fn only_the_given_axes_wrap_and_slices_meet_at_a_switch() {
    let links = |wiring: Wiring| wiring.topology("").unwrap().links().len();
    assert_eq!(links(wiring(&[4, 4], false)), 48);
    assert_eq!(links(wiring(&[2, 2, 1], true)), 8);
    assert_eq!(links(Wiring { wraparound: vec![false, true], ..wiring(&[8, 16], false) }), 2 * (7 * 16 + 8 * 16));
    let two = Wiring { slices: 2, ..wiring(&[4, 4], true) }.topology("").unwrap();
    let between = two.links().iter().filter(|link| link.from.0 / 16 != link.to.0 / 16);
    assert_eq!(between.map(|link| link.from.max(link.to)).collect::<Vec<_>>(), [NodeId(32); 64]);
    assert!(Wiring { slices: u32::MAX, ..wiring(&[4, 4], true) }.topology("").is_err());
}

#[test]
fn small_slices_and_tori_are_simulated_near_the_bound_and_large_meshes_bounded() {
    for kind in [Kind::AllGather, Kind::AllReduce, Kind::AllToAll] {
        let run = |wiring: Wiring, share| {
            estimate(&wiring.topology("").unwrap(), &Collective::new(kind, GIB), &Options::default(), share).unwrap()
        };
        let small = run(wiring(&[4, 4], false), 0.1);
        assert!(small.simulated);
        assert!((1.0..1.15).contains(&(small.time.seconds() / small.bound.time.seconds())), "{kind}");
        let large = run(wiring(&[16, 16, 24], false), 0.1);
        assert!(!large.simulated && large.time == large.bound.time && large.time > Picos::ZERO);
        let torus = run(wiring(&[8, 8, 8], true), 0.5);
        assert!(
            torus.simulated && (1.0..1.05).contains(&(torus.time.seconds() / torus.bound.time.seconds())),
            "{kind}"
        );
    }
}

#[test]
fn the_heavy_axis_gets_tiles() {
    let plan = plan(&wiring(&[4, 4], false), "light=4:1MiB,heavy=4:all-reduce", 0.3);
    assert!(matches!(plan.basis, Basis::Simulated(_)) && plan.gain() > 0.15, "{plan:?}");
    assert!((plan.modelled.seconds() / plan.time.seconds() - 1.0).abs() < 0.05, "{plan:?}");
    for group in plan.order.chunks(4) {
        assert!(group.iter().all(|chip| (chip.0 % 4 / 2, chip.0 / 8) == (group[0].0 % 4 / 2, group[0].0 / 8)));
    }
}

#[test]
fn the_heavy_axis_stays_off_the_data_centre_network() {
    for share in [0.0, 0.3] {
        let plan = plan(&Wiring { slices: 2, ..wiring(&[2, 2], false) }, "model=4,data=2:all-reduce:1MiB", share);
        assert_eq!(plan.basis == Basis::Modelled, share == 0.0);
        assert!(plan.order.iter().step_by(2).all(|chip| chip.0 < 4) && plan.gain() > 0.5, "{plan:?}");
    }
}

#[test]
fn every_order_has_each_chip_once_and_is_no_slower_than_that_of_jax() {
    for shape in [&[1, 1][..], &[2, 4], &[4, 4, 12], &[12, 4, 8]] {
        let wiring = Wiring { slices: 3, ..wiring(shape, true) };
        let chips = 3 * wiring.chips();
        for first in (1..=chips.min(24)).filter(|&first| chips.is_multiple_of(first)) {
            let mut plan = plan(&wiring, &format!("a={first}:all-to-all,one=1,b={}", chips / first), 0.0);
            plan.order.sort();
            assert!(plan.order.into_iter().eq((0..chips).map(NodeId)) && plan.time <= plan.baseline);
        }
    }
}

#[test]
fn a_fault_turns_the_heavy_axis_away_from_it_without_a_simulation() {
    let wiring = wiring(&[8, 8], true);
    for (fault, across) in [("0-1=0.1", 8), ("0-8=0.1", 1)] {
        let topology = wiring.topology("").unwrap().with_faults(&[Fault::Slow(fault)]).unwrap();
        let plan = plan_on(&wiring, &topology, step("light=8:1MiB,heavy=8:all-to-all", &topology), 0.001);
        assert_eq!(plan.basis, Basis::Modelled);
        let has_both = |group: &[NodeId]| group.contains(&NodeId(0)) && group.contains(&NodeId(9 - across));
        assert!(!plan.order.chunks(8).any(has_both), "{fault}: {plan:?}");
    }
}

#[test]
fn the_modelled_time_is_that_of_the_step_in_the_chosen_order() {
    for (shape, axes) in [(&[4, 4, 4][..], "a=2:1MiB,b=8:all-reduce,c=4:all-to-all"), (&[4, 12], "a=3,b=4:4GiB,c=4")] {
        let wiring = wiring(shape, true);
        let topology = wiring.topology("").unwrap();
        let mut step = step(axes, &topology);
        let gather = Pattern::Collective(Kind::AllGather);
        step.traffic.extend([Traffic::new(vec![2], Pattern::Shift, GIB), Traffic::new(vec![0, 2], gather, GIB)]);
        let (plan, predictor) =
            (plan_on(&wiring, &topology, step.clone(), 0.001), Predictor::new(&topology, &Machine::default()));
        let time = |order| Library::new(&predictor, Routing::Adaptive, order).total(&step).unwrap().communication;
        assert!(plan.gain() > 0.0, "{axes}");
        assert_eq!((plan.time, plan.baseline), (time(&plan.order), time(&plan.jax_order)), "{axes}");
    }
}

#[test]
fn axes_read_as_people_type_them() {
    let read = str::parse::<Inline>;
    assert_eq!(read(" a = 4 : 1 MiB : AllReduce , b=2,").unwrap(), read("a=4:all-reduce:1MiB,b=2").unwrap());
    for (text, phrase) in [
        ("", "NAME=CHIPS"),
        ("=4", "NAME=CHIPS"),
        ("a=4:1MiB:2MiB", "NAME=CHIPS"),
        ("a=0", "from 1 up"),
        ("a=2,a=2", "twice"),
        ("a=4:all-redcue", "all-reduce"),
        ("a=4:custom", "custom"),
    ] {
        assert!(read(text).unwrap_err().to_string().contains(phrase), "{text}");
    }
}
