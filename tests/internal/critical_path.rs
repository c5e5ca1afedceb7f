//! `sim --critical-path` on schedules whose chain is known.

use super::common::critical_path::{Row, triangle};
use std::sync::Arc;
use tacos::judge::sim::{Cause, critical_path};
use tacos::model::collective::{ChunkId, Job, Layout};
use tacos::model::schedule::{Body, Hop, Op, Transfers};
use tacos::{Bytes, Collective, Kind, LinkId, Picos, Schedule};

/// Chunks of 1000 bytes on the triangle.
fn schedule(kind: Kind, chunks: usize, op: Op, rows: &[Row<'_>]) -> Schedule {
    let topology = Arc::new(triangle());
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

#[test]
fn an_exchange_waits_until_what_it_overwrites_is_sent() {
    let rows: [Row<'_>; 3] = [(0, &[2, 1], 0.0), (0, &[0, 1], 0.5), (0, &[1, 0], 1.0)];
    let written = schedule(Kind::Reduce, 1, Op::Reduce, &rows);
    let mut parts = written.topology().to_builder();
    for link in parts.links.iter_mut().filter(|link| link.from.0 == 1) {
        link.bandwidth = super::common::fabrics::gb(1e6);
    }
    parts.links[5].bandwidth = super::common::fabrics::gb(0.1);
    let replayed = tacos::judge::sim::simulate_on(written.clone(), Arc::new(parts.build().unwrap())).unwrap();
    let causes: Vec<_> = critical_path(&replayed).iter().map(|step| step.cause).collect();
    assert_eq!(causes, [Cause::Start, Cause::Data(0), Cause::Overwrite(2)]);
}
