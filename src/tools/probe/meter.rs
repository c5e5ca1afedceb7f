//! Runs flows between ranks, and tells every rank what was measured.

use super::flow::{Pace, Receiver, Sender};
use super::noise::WAKING;
use super::throughput::Throughput;
use crate::runtime::{Communicator, Rank, RunError, Talk};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// Busy cores can delay a whole series of round trips, so a slow one is repeated.
const TRIES: usize = 4;
/// TCP needs about so many round trips to fill a long path.
const ROUND_TRIPS_IN_FLOW: u32 = 24;
/// The others wait meanwhile, and a group's timeout may be a few seconds.
const LONGEST_STRETCH: Duration = Duration::from_secs(1);

/// Why a probe has no result.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error(transparent)]
    Fault(#[from] RunError),
    #[error("the probe takes too long")]
    OutOfTime,
}

pub struct Meter<'a> {
    communicator: &'a mut Communicator,
    duration: Duration,
    began: Instant,
    patience: Duration,
    /// The longest that was measured.
    round_trip: Duration,
    /// The best bytes per second of each flow so far.
    known: FxHashMap<(Rank, Rank), f64>,
}

impl<'a> Meter<'a> {
    /// A flow lasts `duration`. All ranks stop together once `patience` has passed on one.
    pub fn new(communicator: &'a mut Communicator, duration: Duration, patience: Duration) -> Self {
        Self {
            communicator,
            duration,
            began: Instant::now(),
            patience,
            round_trip: Duration::ZERO,
            known: FxHashMap::default(),
        }
    }

    /// Half the shortest round trip of each pair, in seconds. No rank may be in two pairs.
    pub fn latencies(&mut self, pairs: &[(Rank, Rank)]) -> Result<Vec<f64>, Stop> {
        let mut trips = vec![Duration::MAX; pairs.len()];
        for _ in 0..TRIES {
            let (senders, _) = self.run(pairs, &vec![Pace::RoundTrips; pairs.len()])?;
            let all = self.share(senders.first().map(|sender| sender.shortest_round_trip))?;
            for (trip, pair) in trips.iter_mut().zip(pairs) {
                *trip = all[pair.0.index()].unwrap_or_default().min(*trip);
            }
            if trips.iter().all(|trip| trip.as_secs_f64() < 2.0 * WAKING) {
                break;
            }
        }
        self.round_trip = trips.iter().copied().fold(self.round_trip, Duration::max);
        Ok(trips.iter().map(|trip| trip.as_secs_f64() / 2.0).collect())
    }

    /// For each rank, the lower ones that it has met with no router between them.
    pub fn neighbours(&mut self) -> Result<Vec<Vec<Rank>>, Stop> {
        let own = self.communicator.neighbours()?;
        self.share(own)
    }

    /// Runs the flows at once, each from a rank to a rank. No rank may receive two.
    pub fn throughputs(&mut self, flows: &[(Rank, Rank)]) -> Result<Vec<Throughput>, Stop> {
        let duration = self.duration.max((self.round_trip * ROUND_TRIPS_IN_FLOW).min(LONGEST_STRETCH));
        let (round_trip, is_alone) = (self.round_trip, flows.len() == 1);
        let pace = |flow: &(Rank, Rank)| {
            // Flows that run together must end together, and may have to share a queue.
            let longest = if is_alone { LONGEST_STRETCH.min(3 * duration) } else { duration };
            let known = self.known.get(flow).map_or(0.0, |&speed| if is_alone { speed } else { speed / 2.0 });
            Pace::Flood { duration, longest, round_trip, known }
        };
        let (_, receivers) = self.run(flows, &Vec::from_iter(flows.iter().map(pace)))?;
        let all = self.share(receivers.first().map(Receiver::throughput))?;
        let found = Vec::from_iter(flows.iter().map(|flow| all[flow.1.index()].unwrap_or_default()));
        for (&flow, found) in flows.iter().zip(&found) {
            self.known.entry(flow).and_modify(|speed| *speed = found.best().max(*speed)).or_insert(found.best());
        }
        Ok(found)
    }

    fn run(&mut self, flows: &[(Rank, Rank)], paces: &[Pace]) -> Result<(Vec<Sender>, Vec<Receiver>), RunError> {
        let (own, mut senders, mut receivers) = (self.communicator.rank(), Vec::new(), Vec::new());
        for (&(from, to), &pace) in flows.iter().zip(paces) {
            senders.extend((from == own).then(|| Sender::new(to, pace)));
            receivers.extend((to == own).then(|| Receiver::new(from, pace)));
        }
        let mut talks = Vec::from_iter(senders.iter_mut().map(|it| it as &mut dyn Talk));
        talks.extend(receivers.iter_mut().map(|it| it as &mut dyn Talk));
        self.communicator.talk(&mut talks)?;
        Ok((senders, receivers))
    }

    /// It is also the barrier at which the next flows start.
    fn share<V: serde::Serialize + serde::de::DeserializeOwned>(&mut self, own: V) -> Result<Vec<V>, Stop> {
        let all = self.communicator.share(&(own, self.began.elapsed() > self.patience))?;
        all.into_iter().map(|(value, is_late)| if is_late { Err(Stop::OutOfTime) } else { Ok(value) }).collect()
    }
}
