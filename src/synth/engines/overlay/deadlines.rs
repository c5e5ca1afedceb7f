//! Turns the moves' rough order into deadlines that the links can meet.
//!
//! Each link packs its moves against the end of the schedule, in their order, and each move is then due before those
//! that wait for it. So a server that has lost a NIC, and must take in its results over a longer time, gets them sooner.

use super::forest::Move;
use crate::model::collective::Layout;
use crate::model::cost::Pace;
use crate::model::topology::{LinkId, Topology};
use crate::support::lists::Lists;
use crate::synth::tuning::overlay::SLACK;

/// Each link's work is summed in this many spans of time, which spares sorting it.
const SPANS: usize = 31;

/// A link's picoseconds per byte, and its bytes that are due from each span on.
#[derive(Clone, Copy)]
struct Backlog {
    per_byte: f32,
    bytes: [f32; SPANS],
}

/// One round. `end` is the time that the schedule aims at.
pub fn tighten(
    topology: &Topology,
    layout: &Layout,
    (routes, paces): (&Lists<LinkId>, &[Pace]),
    moves: &mut [Move],
    end: f32,
) {
    let range = |(least, most): (f32, f32), each: &Move| (least.min(each.due), most.max(each.due));
    let (least, most) = moves.iter().fold((f32::INFINITY, f32::NEG_INFINITY), range);
    let scale = (SPANS as f32 - 1.001) / (most - least).max(1.0);
    let place = |due: f32| {
        let place = (due - least) * scale;
        let span = (place as usize).min(SPANS - 2);
        (span, place - span as f32)
    };
    let bytes = |each: &Move| layout.chunk(each.chunk).bytes.0 as f32;

    let mut links: Vec<_> =
        topology.links().iter().map(|link| Backlog { per_byte: link.per_byte() as f32, bytes: [0.0; SPANS] }).collect();
    for each in moves.iter() {
        let (span, bytes) = (place(each.due).0, bytes(each));
        routes.get(each.route()).iter().for_each(|link| links[link.index()].bytes[span] += bytes);
    }
    for link in &mut links {
        (1..SPANS).rev().for_each(|span| link.bytes[span - 1] += link.bytes[span]);
    }

    let tighten = |moves: &mut [Move], index: usize| {
        let (each, (span, share)) = (moves[index], place(moves[index].due));
        let mut after = 0.0f32;
        for link in routes.get(each.route()).iter().map(|link| &links[link.index()]) {
            let later = link.bytes[span] * (1.0 - share) + link.bytes[span + 1] * share;
            after = after.max(later * link.per_byte);
        }
        let needed = moves[each.followers()].iter().fold(end, |needed, follower| needed.min(follower.due));
        moves[index].due = (end - after).min(needed - SLACK * paces[each.route()].flight(bytes(&each).into()) as f32);
    };
    // A copy's followers lie after it, and a sum's before it.
    for index in (0..moves.len()).rev() {
        if moves[index].is_copy() {
            tighten(moves, index);
        }
    }
    for index in 0..moves.len() {
        if !moves[index].is_copy() {
            tighten(moves, index);
        }
    }
}
