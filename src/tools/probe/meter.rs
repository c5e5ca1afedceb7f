//! Times flows between ranks, as small schedules on the communicator.

use super::Path;
use crate::model::collective::{Chunk, ChunkId, Collective, Job, Kind, Layout, Party};
use crate::model::schedule::{Body, Hop, Op, Schedule, Transfers};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::runtime::{Communicator, Plan, Reduction, RunError};
use crate::support::units::{Bandwidth, Bytes, Picos};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The bytes of the first flow between two ranks, and the most in one rank's flows.
const FIRST: f64 = (64 << 10) as f64;
const MOST: f64 = (256 << 20) as f64;
const ROUND_TRIPS: usize = 15;

/// Timed runs of a flow. The run before them empties a shaper's bucket and opens TCP's window.
const RUNS: usize = 2;

pub struct Meter<'a> {
    communicator: &'a mut Communicator,
    seconds: f64,
}

/// Flows that start together, with this rank's buffers.
struct Flows {
    plan: Plan,
    input: Vec<i64>,
    output: Vec<i64>,
}

impl<'a> Meter<'a> {
    pub fn new(communicator: &'a mut Communicator, duration: Duration) -> Self {
        Self { communicator, seconds: duration.as_secs_f64() }
    }

    /// Half the median round trip, in seconds.
    pub fn latency(&mut self, a: usize, b: usize) -> Result<f64, RunError> {
        let (mut there, mut back, mut trips) = (self.flows(&[(a, b, 8.0)])?, self.flows(&[(b, a, 8.0)])?, Vec::new());
        for _ in 0..ROUND_TRIPS {
            let began = Instant::now();
            self.run(&mut there)?;
            self.run(&mut back)?;
            trips.push(began.elapsed());
        }
        trips.sort_unstable();
        Ok(self.communicator.share(&trips[ROUND_TRIPS / 2].as_secs_f64())?[a] / 2.0)
    }

    /// Grows the flow until it lasts long enough.
    pub fn bandwidth(&mut self, from: usize, to: usize, latency: f64) -> Result<f64, RunError> {
        let mut bytes = FIRST;
        loop {
            let seconds = self.time(&[(from, to, bytes)])?;
            if seconds >= self.seconds / 2.0 || bytes >= MOST {
                return Ok(bytes / (seconds - latency).max(seconds / 2.0));
            }
            bytes = (bytes * (self.seconds / seconds).min(8.0)).min(MOST);
        }
    }

    /// How many times as long `flows` take together as each does alone.
    pub fn slowdown(&mut self, flows: &[(usize, usize)], paths: &[Vec<Path>]) -> Result<f64, RunError> {
        let speed = |&(from, to): &(usize, usize)| paths[from][to].bytes_per_second;
        let alone = self.seconds.min(MOST / flows.iter().map(speed).sum::<f64>());
        Ok(self.time(&Vec::from_iter(flows.iter().map(|flow| (flow.0, flow.1, speed(flow) * alone))))? / alone)
    }

    /// The seconds from a barrier until the last rank is done, in the fastest run.
    fn time(&mut self, flows: &[(usize, usize, f64)]) -> Result<f64, RunError> {
        let (mut flows, mut fastest) = (self.flows(flows)?, f64::INFINITY);
        self.run(&mut flows)?;
        for _ in 0..RUNS {
            self.communicator.barrier()?;
            let began = Instant::now();
            self.run(&mut flows)?;
            fastest =
                fastest.min(self.communicator.share(&began.elapsed().as_secs_f64())?.into_iter().fold(0.0, f64::max));
        }
        Ok(fastest)
    }

    fn run(&mut self, Flows { plan, input, output }: &mut Flows) -> Result<(), RunError> {
        self.communicator.run(plan, input, output, Reduction::Sum)
    }

    /// Each flow is a sender, a receiver and its bytes.
    fn flows(&self, flows: &[(usize, usize, f64)]) -> Result<Flows, RunError> {
        let (mut parts, mut transfers) = (Topology::builder(self.communicator.size() as u32), Transfers::default());
        let (mut collective, mut offset) = (Collective::new(Kind::Custom, Bytes(1)), Bytes(0));
        for (id, &(from, to, bytes)) in (0..).zip(flows) {
            let ([from, to], bytes) =
                ([from, to].map(|rank| NodeId(rank as u32)), Bytes((bytes as u64).max(1).next_multiple_of(8)));
            parts.link(from, to, Bandwidth::new(1e9).expect("it is in range"), Picos::ZERO);
            let (sources, destinations) = (Party::One(from), Party::One(to));
            collective.custom.push(Chunk {
                bytes,
                group: 0,
                sources,
                destinations,
                source_offset: Bytes(0),
                destination_offset: offset,
            });
            transfers.push(Op::Copy, &[ChunkId(id)], &[Hop { link: LinkId(id), start: Picos::ZERO }]);
            offset += bytes;
        }
        let topology = Arc::new(parts.build().expect("flows join two ranks"));
        let layout = Arc::new(Layout::cut(&Job::new(&collective, &topology).expect("flows join two ranks"), &[1]));
        let time = transfers.arrivals(&topology, &layout).into_iter().max().unwrap_or_default();
        let (plan, rank) =
            (Plan::new(&Schedule { topology, layout, body: Body::Listed(transfers), time })?, self.communicator.rank());
        Ok(Flows { input: vec![1; plan.input_len::<i64>(rank)?], output: vec![0; plan.output_len::<i64>(rank)?], plan })
    }
}
