//! Turns the moves' rough order into due times that the links can meet.
//!
//! Each link packs its moves against the end of the schedule, in their order, and each move is then due before those
//! that wait for it. So a server that has lost a NIC, and must take in its results over a longer time, gets them sooner.

use super::moves::Move;
use super::trees::Flows;
use crate::model::topology::Topology;
use crate::support::units::Bytes;

/// Each link's work is summed in this many slots of time, which spares sorting it.
const SLOTS: usize = 31;

/// A move is due so many of its own flights before its followers. Swept with the overlay's styles.
const SLACK: f32 = 1.5;

/// A link's picoseconds per byte, and its bytes that are due from each slot on.
#[derive(Clone, Copy)]
struct Backlog {
    per_byte: f32,
    bytes: [f32; SLOTS],
}

/// One round. The new times count from the end of the schedule.
pub fn tighten(topology: &Topology, sizes: &[Bytes], flows: &Flows, moves: &mut [Move]) {
    let range = |(least, most): (f32, f32), each: &Move| (least.min(each.due), most.max(each.due));
    let (least, most) = moves.iter().fold((f32::INFINITY, f32::NEG_INFINITY), range);
    let scale = (SLOTS as f32 - 1.001) / (most - least).max(1.0);
    let place = |due: f32| {
        let place = (due - least) * scale;
        let slot = (place as usize).min(SLOTS - 2);
        (slot, place - slot as f32)
    };
    let bytes = |each: &Move| sizes[each.chunk.index()].0 as f32;

    let mut links: Vec<_> =
        topology.links().iter().map(|link| Backlog { per_byte: link.per_byte() as f32, bytes: [0.0; SLOTS] }).collect();
    for each in moves.iter() {
        let (slot, bytes) = (place(each.due).0, bytes(each));
        flows.links(each.flow).iter().for_each(|link| links[link.index()].bytes[slot] += bytes);
    }
    for link in &mut links {
        (1..SLOTS).rev().for_each(|slot| link.bytes[slot - 1] += link.bytes[slot]);
    }

    // A copy's followers lie after it, and a sum's before it.
    let paces: Vec<_> = flows.ids().map(|flow| topology.pace(flows.links(flow))).collect();
    let order = (0..moves.len()).rev().map(|index| (index, true)).chain((0..moves.len()).map(|index| (index, false)));
    order.for_each(|(index, copies)| {
        let each = moves[index];
        if flows.copies(each.flow) != copies {
            return;
        }
        let ((slot, share), mut after) = (place(each.due), 0.0f32);
        for link in flows.links(each.flow).iter().map(|link| &links[link.index()]) {
            after = after.max((link.bytes[slot] * (1.0 - share) + link.bytes[slot + 1] * share) * link.per_byte);
        }
        let needed = moves[each.followers.range()].iter().fold(0.0f32, |needed, follower| needed.min(follower.due));
        moves[index].due = (-after).min(needed - SLACK * paces[each.flow.index()].flight(bytes(&each).into()) as f32);
    });
}
