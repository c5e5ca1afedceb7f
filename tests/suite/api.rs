//! The public API, as a caller sees it.

use crate::repo_path;
use tacos::runtime::{Communicator, Element, Plan, Rank, Reduction, RunError, UniqueId};
use tacos::{
    Algorithm, Bandwidth, Bound, Bytes, ChunkId, Chunking, ChunkingError, Cluster, ClusterOptions, Collective,
    CustomChunk, Effort, ExportError, FabricKind, Fault, FaultError, InputError, JobError, Kind, Link, LinkId,
    LinkModel, Mismatch, MscclSettings, NodeId, Note, OpenError, Options, Picos, PredictError, QuantityError, Report,
    Schedule, Search, SimError, Solution, Stop, SynthError, Topology, TopologyBuilder, TopologyError, UnknownName,
    Violation,
};

fn ring() -> Topology {
    Topology::read(repo_path("topologies/ring-8.toml")).unwrap().0
}

/// The compiler is the judge: this stops building when a released item goes or changes its signature.
#[test]
fn every_released_item_is_still_there() {
    fn data<T: std::fmt::Debug>() {}
    fn error<T: std::error::Error + Send + Sync>() {}
    fn element<T: Element>() {}
    data::<(Algorithm, Bandwidth, Bound, Bytes, ChunkId, Chunking, Collective, Effort, Kind, Link, LinkId, LinkModel)>(
    );
    data::<(Mismatch, NodeId, Note, Picos, Report, Schedule, Search, Solution, Stop, Topology, TopologyBuilder)>();
    data::<(Rank, Reduction)>();
    let _: Option<(Communicator, Plan, UniqueId)> = None;
    let _ = [error::<ChunkingError>, error::<InputError>, error::<JobError>, error::<QuantityError>, error::<RunError>];
    let _ = [error::<SimError>, error::<SynthError>, error::<TopologyError>, error::<UnknownName>, error::<Violation>];
    let _ = [element::<i32>, element::<f32>];
    let _: fn(&Topology, &Collective, &Options) -> Result<Solution, SynthError> = tacos::synthesize;
    let _: fn(&Schedule) -> Result<(), Violation> = tacos::verify;
    let _: fn(&Schedule) -> Result<Schedule, SimError> = tacos::simulate;
}

#[test]
fn faults_that_leave_no_npu_are_an_error() {
    assert_eq!(ring().with_faults(&[Fault::Npu("0-7")]), Err(FaultError::Topology(TopologyError::NoNpus)));
}

#[test]
fn a_custom_collective_in_code_equals_its_file() {
    let chunk = |bytes, sources: &[u32], to| CustomChunk {
        bytes: Bytes(bytes),
        sources: sources.iter().copied().map(NodeId).collect(),
        destinations: vec![NodeId(to)],
    };
    let sandbox = crate::Sandbox::new();
    sandbox.write(
        "c.toml",
        "kind = 'custom'\nchunk = [{bytes = '3 B', sources = [0], destinations = [2]}, \
         {bytes = '16 B', sources = [0, 1], destinations = [2]}]",
    );
    let custom = Collective::custom([chunk(3, &[0], 2), chunk(16, &[0, 1], 2)]);
    assert_eq!(custom, Collective::read(sandbox.path("c.toml")).unwrap());

    let solve = |collective| tacos::synthesize(&ring(), &collective, &Options::default());
    assert!(matches!(
        solve(custom).unwrap().schedule.to_msccl(&MscclSettings::default()),
        Err(ExportError::Unsupported(_))
    ));
    for bad in [chunk(8, &[], 2), chunk(8, &[0], 8), chunk(0, &[0], 2), chunk(u64::MAX, &[0], 2)] {
        assert!(solve(Collective::custom([bad.clone(), bad])).is_err());
    }
}

fn rail_options(nodes: u32) -> ClusterOptions {
    let mut options = ClusterOptions::default();
    (options.nodes, options.fabric) = (Some(nodes), Some(FabricKind::Rail));
    options
}

#[test]
fn a_cluster_built_in_code_gets_the_prediction_of_the_command() {
    let mut notes = Vec::new();
    let cluster = Cluster::open("dgx-h100", &rail_options(4), &mut notes).unwrap();
    assert_eq!((cluster.topology.npus(), cluster.topology.hosts().len()), (32, 4));
    assert_eq!(notes, []);

    let predicted = cluster.predict(&Collective::new(Kind::AllReduce, Bytes(1 << 30))).unwrap();
    assert_eq!(
        (predicted.time, &*predicted.limit),
        (Picos(5_994_070_323), "NIC 0 of node1 at 50 GB/s, and others alike")
    );
    let report = crate::tacos("predict dgx-h100 all-reduce --nodes 4 --fabric rail --size 1GiB --format json").json();
    assert_eq!(report["rows"][0]["time_us"], predicted.time.micros());
    assert_eq!(report["rows"][0]["lower_bound_us"], predicted.bound.micros());

    let mut job = Collective::new(Kind::AllReduce, Bytes(1 << 30));
    assert_eq!(cluster.predictor().time(&job), Ok(predicted.time));
    job.groups = vec![vec![NodeId(0), NodeId(9)]];
    assert_eq!(cluster.predict(&job), Err(PredictError::Apart(NodeId(0), NodeId(9))));
}

#[test]
fn a_cluster_that_cannot_be_built_is_a_typed_error() {
    let open = |name, options: &ClusterOptions| Cluster::open(name, options, &mut Vec::new()).unwrap_err();
    assert!(matches!(open("dgx-h1000", &rail_options(4)), OpenError::Input(_)));
    assert!(matches!(open("ring-8", &rail_options(4)), OpenError::Conflict(_)));
    assert!(matches!(open("dgx-h100", &rail_options(0)), OpenError::Value("--nodes", _)));
    assert!(matches!(open("dgx-h100", &rail_options(u32::MAX)), OpenError::Network(_)));
}
