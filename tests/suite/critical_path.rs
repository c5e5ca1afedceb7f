//! `sim --critical-path` on schedules whose chain is known.

use crate::Sandbox;
use std::sync::Arc;
use tacos::collective::{ChunkId, Job, Layout};
use tacos::schedule::{Body, Hop, Op, Transfers};
use tacos::sim::{Cause, critical_path};
use tacos::{Bytes, Collective, Kind, LinkId, NodeId, Picos, Schedule, Topology};

/// A transfer as its chunk, its route and its start in microseconds.
type Row<'a> = (u32, &'a [u32], f64);

/// Chunks of 1000 bytes on three NPUs and switch 3, all joined at 1 GB/s with no latency.
fn schedule(kind: Kind, chunks: usize, op: Op, rows: &[Row<'_>]) -> Schedule {
    let mut parts = Topology::builder(3);
    parts.switch("sw");
    for (a, b) in [(0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3)] {
        parts.duplex(NodeId(a), NodeId(b), crate::fabrics::gb(1.0), Picos::ZERO);
    }
    let topology = Arc::new(parts.build().unwrap());
    let job = Job::new(&Collective::new(kind, Bytes(1000 * chunks as u64)), &topology).unwrap();
    let (mut transfers, mut time) = (Transfers::default(), Picos::ZERO);
    for &(chunk, route, micros) in rows {
        let start = Picos::from_micros(micros);
        let link = |ends: &[u32]| topology.links().iter().position(|link| [link.from.0, link.to.0] == ends).unwrap();
        let hops: Vec<_> = route.windows(2).map(|ends| Hop { link: LinkId(link(ends) as u32), start }).collect();
        transfers.push(op, &[ChunkId(chunk)], &hops);
        time = time.max(Picos::from_micros(micros + 1.0));
    }
    Schedule { topology, layout: Arc::new(Layout::cut(&job, &vec![1; chunks])), body: Body::Listed(transfers), time }
}

fn saved(schedule: &Schedule) -> Sandbox {
    let (sandbox, mut file) = (Sandbox::new(), Vec::new());
    tacos::schedule::file::write(schedule, &mut file).unwrap();
    sandbox.write("s.json", file);
    sandbox
}

#[test]
fn the_chain_follows_a_busy_link_and_then_the_data() {
    let rows: [Row<'_>; 4] = [(0, &[0, 3, 1], 0.0), (1, &[0, 3, 1], 1.0), (1, &[1, 2], 2.0), (0, &[0, 2], 0.0)];
    let sandbox = saved(&schedule(Kind::Broadcast, 2, Op::Copy, &rows));
    assert_eq!(
        sandbox.run("sim s.json --critical-path --format csv").ok(),
        "transfer,start_us,arrival_us,from,to,bytes,link,cause,waited_for\n\
         0,0.0,1.0,0,1,1000,6,start,\n2,1.0,2.0,0,1,1000,6,link,0\n3,2.0,3.0,1,2,1000,4,data,2\n"
    );
    let json = sandbox.run("sim s.json --critical-path --format json").json();
    assert_eq!(json["critical_path"][2]["arrival_us"], json["time_us"]);
    let table = sandbox.run("sim s.json --critical-path --max-time 2us").fails(1, &["--max-time"]).stdout;
    assert!(table.contains("link 0->sw, busy with transfer 0") && table.contains("data from transfer 2"), "{table}");
    assert!(sandbox.run("sim s.json --critical-path -o t.json").ok().contains("Critical path of"));
    sandbox.run("verify t.json").ok();
    sandbox.run("sim s.json --critical-path -o -").fails(2, &["--critical-path", "standard output"]);
    sandbox.run("sim s.json --critical-path --npu 0").fails(2, &["--critical-path", "--npu"]);
}

#[test]
fn an_exchange_waits_until_what_it_overwrites_is_sent() {
    let rows: [Row<'_>; 3] = [(0, &[2, 1], 0.0), (0, &[0, 1], 0.5), (0, &[1, 0], 1.0)];
    let written = schedule(Kind::Reduce, 1, Op::Reduce, &rows);
    let mut parts = written.topology().to_builder();
    for link in parts.links.iter_mut().filter(|link| link.from.0 == 1) {
        link.bandwidth = crate::fabrics::gb(1e6);
    }
    parts.links[5].bandwidth = crate::fabrics::gb(0.1);
    let replayed = tacos::sim::simulate_on(&written, Arc::new(parts.build().unwrap())).unwrap();
    let causes: Vec<_> = critical_path(&replayed).iter().map(|step| step.cause).collect();
    assert_eq!(causes, [Cause::Start, Cause::Data(0), Cause::Overwrite(2)]);
}

#[test]
fn a_long_chain_is_cut_to_a_screen() {
    let sent = |chunk| [(chunk, &[0, 1][..], f64::from(chunk)), (chunk, &[0, 2][..], f64::from(chunk))];
    let rows: Vec<_> = (0..30).flat_map(sent).collect();
    let sandbox = saved(&schedule(Kind::Broadcast, 30, Op::Copy, &rows));
    let waits = |flags| sandbox.run(&format!("sim s.json --critical-path {flags}")).ok().matches("busy with").count();
    assert_eq!((waits(""), waits("--all")), (15, 29));
}
