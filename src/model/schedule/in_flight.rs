//! Messages on their way, by the instant of their arrival.

use crate::model::collective::ChunkId;
use crate::support::calendar::Calendar;
use crate::support::units::Picos;

/// The messages of one instant lie in one array, each as a tag of the caller's, a length and the chunks.
#[derive(Default)]
pub struct InFlight {
    calendar: Calendar<ChunkId>,
    landed: Vec<ChunkId>,
}

impl InFlight {
    #[inline(always)]
    pub fn send(&mut self, arrival: Picos, tag: u32, chunks: &[ChunkId]) {
        let instant = self.calendar.at(arrival);
        instant.extend_from_slice(&[ChunkId(tag), ChunkId(chunks.len() as u32)]);
        append(instant, chunks);
    }

    /// Lands the messages of the earliest instant, unless it is after `until`.
    #[inline]
    pub fn land(&mut self, until: Picos) -> Option<Picos> {
        self.calendar.pop(until, &mut self.landed)
    }

    /// The tag and the chunks of the landed message at `place`.
    #[inline(always)]
    pub fn get(&self, place: usize) -> (u32, &[ChunkId]) {
        (self.landed[place].0, &self.landed[place + 2..][..self.landed[place + 1].index()])
    }

    /// The places of the messages that landed last, in the order sent.
    #[inline(always)]
    pub fn places(&self) -> impl Iterator<Item = usize> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let place = next;
            next += 2 + self.landed.get(place + 1)?.index();
            Some(place)
        })
    }

    #[inline(always)]
    pub fn landed(&self) -> impl Iterator<Item = (u32, &[ChunkId])> {
        self.places().map(|place| self.get(place))
    }
}

/// As `extend_from_slice`. A few chunks are copied as a block of one size, which saves a call.
#[inline(always)]
pub fn append(list: &mut Vec<ChunkId>, chunks: &[ChunkId]) {
    let length = list.len() + chunks.len();
    match *chunks {
        [first, .., last] if chunks.len() <= 4 => {
            list.extend_from_slice(&[first, chunks[1], chunks[2.min(chunks.len() - 1)], last])
        }
        [only] => list.push(only),
        _ => list.extend_from_slice(chunks),
    }
    list.truncate(length);
}
