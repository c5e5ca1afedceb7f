//! The trees of all chunks as one array of moves, each with its priority and the moves that wait for it.
//!
//! A move is due when its chunk's turn comes, less the time that it has yet to travel. Moves with little or nothing
//! after them are put off: they fill the idle time of their links, and so keep them all busy up to the end.

use super::Settings;
use super::graph::Route;
use crate::model::collective::ChunkId;
use crate::support::units::Bytes;
use crate::synth::tuning::overlay as tuning;
use std::ops::Range;

/// One chunk on one channel. It is small, as there are tens of millions and they are read all over.
#[derive(Clone, Copy)]
pub struct Move {
    pub chunk: ChunkId,
    /// Twice its route's number among those of all groups, plus one if it copies.
    pub channel: u32,
    /// In picoseconds. The least goes first.
    pub due: f32,
    /// The moves that wait for it lie side by side.
    pub first_follower: u32,
    pub followers: u16,
    /// How many moves it still waits for.
    pub waits: u16,
}

impl Move {
    #[inline]
    pub fn route(&self) -> usize {
        self.channel as usize / 2
    }

    #[inline]
    pub fn is_copy(&self) -> bool {
        self.channel % 2 == 1
    }

    #[inline]
    pub fn followers(&self) -> Range<usize> {
        self.first_follower as usize..self.first_follower as usize + usize::from(self.followers)
    }
}

/// A member in the tree in hand.
#[derive(Clone, Copy, Default)]
struct Place {
    /// The moves that wait for its value, and how many of them have their place yet.
    first: u32,
    count: u16,
    placed: u16,
    /// The longest time from its value to the end.
    tail: f64,
}

/// One chunk's trees, as routes that each start at the root or at the end of an earlier one.
pub struct Trees<'a> {
    pub chunk: ChunkId,
    pub bytes: Bytes,
    /// When its turn comes, as a share of the whole time.
    pub turn: f64,
    pub root: u32,
    pub inward: &'a [u32],
    pub outward: &'a [u32],
}

pub struct Forest {
    pub moves: Vec<Move>,
    /// The whole time, and that of a typical message on the slowest tier.
    span: f64,
    message: f64,
    deferral: f64,
    places: Vec<Place>,
}

impl Forest {
    pub fn new(moves: usize, &Settings { span, message, style, .. }: &Settings) -> Self {
        Self { moves: Vec::with_capacity(moves), span, message, deferral: style.deferral, places: Vec::new() }
    }

    /// `first_route` is the number of the first of `routes`.
    pub fn add(&mut self, (routes, members): (&[Route], usize), first_route: u32, trees: &Trees<'_>) {
        let Self { moves, span, message, deferral, places } = self;
        let (ends, root) = (|id: u32| routes[id as usize].ends.map(|end| end as usize), trees.root as usize);
        let new_move = |id: u32, is_copy: bool, next: Place, waits: u16| {
            let tail = next.tail + routes[id as usize].pace.flight(trees.bytes.0 as f64);
            let nearness = 1.0 / (1.0 + tail / (tuning::NEAR_END * *message));
            let due = (*span * (trees.turn + *deferral * nearness * nearness) - tail) as f32;
            let channel = 2 * (first_route + id) + u32::from(is_copy);
            (Move { chunk: trees.chunk, channel, due, first_follower: next.first, followers: next.count, waits }, tail)
        };
        places.clear();
        places.resize(members, Place::default());

        // The copies from each member lie side by side.
        trees.outward.iter().for_each(|&id| places[ends(id)[0]].count += 1);
        let mut end = moves.len() as u32;
        for member in [root].into_iter().chain(trees.outward.iter().map(|&id| ends(id)[1])) {
            places[member].first = end;
            end += u32::from(places[member].count);
        }
        let blank = Move { chunk: trees.chunk, channel: 0, due: 0.0, first_follower: 0, followers: 0, waits: 0 };
        moves.resize(end as usize, blank);
        for &id in trees.outward.iter().rev() {
            let [from, to] = ends(id);
            let ((copy, tail), sender) = (new_move(id, true, places[to], u16::from(from != root)), &mut places[from]);
            moves[sender.first as usize + usize::from(sender.placed)] = copy;
            (sender.placed, sender.tail) = (sender.placed + 1, sender.tail.max(tail));
        }

        // A partial sum is awaited by its receiver's own, or at the root by all the first copies.
        for &id in trees.inward {
            let [from, to] = ends(id);
            let (sum, tail) = new_move(id, false, places[to], 0);
            sum.followers().for_each(|follower| moves[follower].waits += 1);
            places[from] = Place { first: moves.len() as u32, count: 1, placed: 0, tail };
            moves.push(sum);
        }
    }
}
