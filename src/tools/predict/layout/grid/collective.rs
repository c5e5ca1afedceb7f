//! Lays the groups of a collective on their rows, and between slices on the ports of their ranks.

use super::Sheet;
use super::passes::{self, Pass, Span};
use super::rows::{Row, Rows};
use crate::model::collective::Kind;
use crate::model::topology::NodeId;
use crate::tools::predict::links::Lane;
use crate::tools::predict::work::{Meter, Work};
use itertools::Itertools;
use std::ops::Range;

/// A row with this share of the ranks of the longest is taken to cross the middle of its group.
const LONG_ROW: f64 = 0.75;

/// The sorted ranks that a group has in one slice, and their rows.
struct Part<'a> {
    ranks: &'a [NodeId],
    rows: Range<usize>,
}

impl Sheet<'_> {
    /// `groups` have their sorted ranks slice by slice.
    pub fn collective(
        &mut self,
        kind: Kind,
        groups: &[Vec<&[NodeId]>],
        mut rows: Rows<'_>,
        meter: &Meter,
    ) -> Option<()> {
        let (grid, mut part) = (self.grid, |&ranks| Some(Part { ranks, rows: rows.add(ranks)? }));
        let parts: Vec<Vec<_>> =
            groups.iter().map(|slices| slices.iter().map(&mut part).collect()).collect::<Option<_>>()?;
        meter.add(Work::GROUP * groups.len() + Work::ROW_LANE * rows.lanes().len());

        // Rows that interleave share their links.
        let mut users = vec![0.0; grid.wires.len() / 2];
        rows.lanes().iter().for_each(|(lane, share)| users[lane.index() / 2] += share);
        let seconds = |&(lane, _): &(Lane, f64)| {
            users[lane.index() / 2] / grid.wire(lane).speed.min(grid.wire(lane.back()).speed)
        };
        let mut hops = Vec::new();
        let pass = |row: &Row| {
            hops.clear();
            hops.extend(rows.hops(row).iter().map(|hop| rows.path(hop).iter().map(seconds).fold(0.0, f64::max)));
            Pass::new(kind, &hops, row.is_ring)
        };
        let passes = rows.all.iter().map(pass).collect_vec();
        for parts in &parts {
            let micros = match kind.phases() {
                0 => self.all_to_all(parts, (&rows, &passes)),
                _ => self.gather(kind, parts, (&rows, &passes)),
            };
            self.micros = self.micros.max(micros?);
        }
        Some(())
    }

    /// Lays a collective that gathers, reduces or both on one group, and returns its latency.
    fn gather(&mut self, kind: Kind, parts: &[Part<'_>], (rows, passes): (&Rows<'_>, &[Pass])) -> Option<f64> {
        let (grid, phases, slices) = (self.grid, f64::from(kind.phases()), parts.len() as f64);
        let (between, ranks) = (grid.shape.len(), parts.iter().map(|part| part.ranks.len()).sum::<usize>() as f64);
        let mut spans = vec![Span { ranks: 1.0, speed: f64::INFINITY }; between + 1];
        for row in parts.iter().flat_map(|part| part.rows.clone()) {
            let Span { ranks, speed } = &mut spans[rows.all[row].axis];
            (*ranks, *speed) = (ranks.max(rows.all[row].ranks() as f64), speed.min(passes[row].seconds.recip()));
        }
        if parts.len() > 1 {
            let ports = parts.iter().map(|part| self.port_speeds(part).sum::<f64>()).fold(f64::INFINITY, f64::min);
            spans[between] = Span { ranks: slices, speed: (ports * slices / ranks / phases).max(1.0) };
        }
        let used = (0..=between).filter(|&axis| spans[axis].ranks > 1.0).collect_vec();
        let own = if kind.has_one_share() { 0.0 } else { 1.0 };
        let mut shares = vec![0.0; between + 1];
        let divided = passes::divide(&used.iter().map(|&axis| spans[axis]).collect_vec(), ranks, own);
        used.iter().zip(divided).for_each(|(&axis, share)| shares[axis] = share);

        let (within, mut micros) = (shares[..between].iter().sum::<f64>(), [0.0_f64; 2]);
        for part in parts {
            // A rank that lacks a row along one axis takes in more along the others.
            let mut taken = vec![0.0; part.ranks.len()];
            let members = |row: usize| {
                let (row, hops) = (&rows.all[row], rows.hops(&rows.all[row]));
                hops.iter().map(|hop| hop.ends[1]).chain((!row.is_ring).then_some(hops[0].ends[0]))
            };
            part.rows.clone().for_each(|row| members(row).for_each(|rank| taken[rank] += shares[rows.all[row].axis]));
            // Whatever crosses the middle of the group must take the rows that do.
            let is_long = |row: &Row| row.ranks() as f64 >= LONG_ROW * spans[row.axis].ranks;
            let mut long = vec![0.0; between];
            rows.all[part.rows.clone()].iter().filter(|row| is_long(row)).for_each(|row| long[row.axis] += 1.0);
            let bytes = |number: usize| {
                let (row, least) = (&rows.all[number], members(number).map(|rank| taken[rank]).fold(within, f64::min));
                let near = part.ranks.len() as f64 / ranks;
                let crossing = if kind.has_one_share() { 1.0 } else { near - near / row.ranks() as f64 };
                let own = if least > 0.0 { shares[row.axis] * within / least } else { within };
                if is_long(row) { own.max(crossing / long[row.axis]) } else { own }
            };
            micros[0] = micros[0].max(self.add_rows(part, (rows, passes), bytes));
            if parts.len() > 1 {
                micros[1] = micros[1].max(self.add_ports(part, phases * shares[between] * ranks / slices)?);
            }
        }
        Some(phases * (micros[0] + micros[1]))
    }

    /// Each row exchanges all that its ranks hold for their slice. The long rows of an axis share that by their speed.
    fn all_to_all(&mut self, parts: &[Part<'_>], (rows, passes): (&Rows<'_>, &[Pass])) -> Option<f64> {
        let (ranks, mut micros) = (parts.iter().map(|part| part.ranks.len()).sum::<usize>() as f64, 0.0_f64);
        for part in parts {
            let (near, mut longest) = (part.ranks.len() as f64, vec![1.0_f64; self.grid.shape.len()]);
            let own = || part.rows.clone().map(|row| (row, rows.all[row].axis, rows.all[row].ranks() as f64));
            own().for_each(|(_, axis, count)| longest[axis] = longest[axis].max(count));
            let mut speeds = vec![0.0; longest.len()];
            let long = own().filter(|&(_, axis, count)| count >= LONG_ROW * longest[axis]);
            long.for_each(|(row, axis, count)| speeds[axis] += count / passes[row].seconds);
            let cuts = self.short_cuts(part, rows, &longest);
            let bytes = |row: usize| {
                let (axis, count) = (rows.all[row].axis, rows.all[row].ranks() as f64);
                let is_long = count >= LONG_ROW * longest[axis];
                near / ranks * cuts[axis] * if is_long { near / passes[row].seconds / speeds[axis] } else { 1.0 }
            };
            micros = micros.max(self.add_rows(part, (rows, passes), bytes));
            if parts.len() > 1 {
                micros = micros.max(self.add_ports(part, near * (1.0 - near / ranks))?);
            }
        }
        Some(micros)
    }

    /// By axis: the share of a row's way that messages really go. Twisted rows meet twice, which shortens the ways.
    fn short_cuts(&self, part: &Part<'_>, rows: &Rows<'_>, longest: &[f64]) -> Vec<f64> {
        let (grid, ranks) = (self.grid, part.ranks.len() as f64);
        if !grid.is_twisted || longest.iter().product::<f64>() < 2.0 * ranks {
            return vec![1.0; longest.len()];
        }
        let (mut steps, mut laps) = (vec![0.0; longest.len()], vec![1.0_f64; longest.len()]);
        let ways = part.ranks.iter().flat_map(|&to| grid.straight(part.ranks[0], to));
        ways.for_each(|(lane, share)| steps[grid.axis(lane)] += share / ranks);
        for row in &rows.all[part.rows.clone()] {
            let lap = rows.hops(row).iter().flat_map(|hop| rows.path(hop)).map(|lane| lane.1).sum();
            laps[row.axis] = laps[row.axis].max(lap);
        }
        // On a ring the mean way is a quarter of a lap.
        steps.iter().zip(laps).map(|(steps, lap)| (4.0 * steps / lap).min(1.0)).collect()
    }

    /// Returns the latency from one end of the part to the other.
    fn add_rows(&mut self, part: &Part<'_>, (rows, passes): (&Rows<'_>, &[Pass]), bytes: impl Fn(usize) -> f64) -> f64 {
        let mut longest = vec![0.0_f64; self.grid.shape.len()];
        for number in part.rows.clone() {
            let (row, bytes, mut micros) = (&rows.all[number], bytes(number), 0.0);
            for (at, hop) in rows.hops(row).iter().enumerate() {
                self.add(rows.path(hop), passes[number].loads(at).map(|load| load * bytes));
                micros += self.latency(rows.path(hop));
            }
            longest[row.axis] = longest[row.axis].max(if row.is_ring { micros / 2.0 } else { micros });
        }
        longest.iter().sum()
    }

    fn port_speeds(&self, part: &Part<'_>) -> impl Iterator<Item = f64> {
        let (grid, lane) = (self.grid, |&rank| self.grid.lane(rank, self.grid.shape.len()));
        part.ranks.iter().map(lane).map(|lane| grid.wire(lane).speed.min(grid.wire(lane.back()).speed))
    }

    /// The ranks share `bytes` to and from other slices by the speed of their ports. Returns the latency of that.
    fn add_ports(&mut self, part: &Part<'_>, bytes: f64) -> Option<f64> {
        let (speeds, mut micros) = (self.port_speeds(part).collect_vec(), 0.0_f64);
        let all = speeds.iter().sum::<f64>();
        for (&rank, speed) in part.ranks.iter().zip(speeds).filter(|&(_, speed)| speed > 0.0 || all == 0.0) {
            let (path, share) =
                (self.grid.port(rank)?, if all > 0.0 { speed / all } else { 1.0 / part.ranks.len() as f64 });
            self.add(&path, [share * bytes; 2]);
            micros = micros.max(2.0 * self.latency(&path));
        }
        Some(micros)
    }
}
