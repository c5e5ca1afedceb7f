//! A depth-first search for a cycle through every rank, with a budget counted in steps.

use super::routes::Length;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use std::cmp::Reverse;

/// The looks at an edge that the search for one ring may spend, for each rank and for each edge. Limits on time.
const STEPS_PER_RANK: usize = 400;
const STEPS_PER_EDGE: usize = 4;

/// Backtracking never undoes a wrong turn near the start, so the steps are split among this many fresh starts.
const STARTS: usize = 4;

/// For each rank, where it may go next and how far that is.
pub type Edges = [Vec<(u32, Length)>];

struct DepthFirst<'a> {
    edges: &'a Edges,
    into: Vec<Vec<u32>>,
    random: Xoshiro256PlusPlus,
}

enum Outcome {
    Found(Vec<u32>),
    Impossible,
    OutOfSteps,
}

pub fn cycle(edges: &Edges, seed: u64) -> Option<Vec<u32>> {
    let mut into = vec![Vec::new(); edges.len()];
    for (from, out) in (0..).zip(edges) {
        out.iter().for_each(|&(to, _)| into[to as usize].push(from));
    }
    let steps = STEPS_PER_RANK * edges.len() / STARTS + STEPS_PER_EDGE * edges.iter().map(Vec::len).sum::<usize>();
    let mut search = DepthFirst { edges, into, random: Xoshiro256PlusPlus::seed_from_u64(seed) };
    for attempt in 0..STARTS {
        match search.run(steps, attempt % 2 == 0) {
            Outcome::Found(cycle) => return Some(cycle),
            Outcome::Impossible => break,
            Outcome::OutOfSteps => {}
        }
    }
    None
}

impl DepthFirst<'_> {
    /// Goes next to the rank with the fewest ways on (Warnsdorff's rule); with `near_first`, only among the nearest,
    /// so that a ring leaves each server once.
    fn run(&mut self, mut steps: usize, near_first: bool) -> Outcome {
        let ranks = self.edges.len();
        let ties: Vec<u32> = (0..ranks).map(|_| self.random.random()).collect();
        // The start stays among the ways on, since the cycle ends there.
        let mut ways: Vec<_> = self.edges.iter().map(Vec::len).collect();
        let start = (0..ranks).max_by_key(|&rank| (self.into[rank].len(), ties[rank])).unwrap_or(0);
        let (mut path, mut visited) = (vec![start as u32], vec![false; ranks]);
        visited[start] = true;
        let mut untried: Vec<Vec<(u32, Length)>> = Vec::new();
        while let Some(&last) = path.last() {
            let (out, into) = (&self.edges[last as usize], &self.into[last as usize]);
            if untried.len() < path.len() {
                if path.len() == ranks && out.iter().any(|&(to, _)| to == path[0]) {
                    return Outcome::Found(path);
                }
                let Some(left) = steps.checked_sub(1 + out.len()) else { return Outcome::OutOfSteps };
                steps = left;
                let open = |rank: &u32| !visited[*rank as usize];
                let stranded = into.iter().any(|rank| open(rank) && ways[*rank as usize] == 0);
                let dead_end = stranded || !self.into[start].iter().any(open);
                untried.push(out.iter().copied().filter(|(to, _)| !dead_end && open(to)).collect());
            }
            let choices = &mut untried[path.len() - 1];
            let preference = |&(to, length): &(u32, Length)| {
                Reverse((if near_first { length } else { 0 }, ways[to as usize], length, ties[to as usize]))
            };
            if let Some(best) = (0..choices.len()).max_by_key(|&at| preference(&choices[at])) {
                let (next, _) = choices.swap_remove(best);
                visited[next as usize] = true;
                self.into[next as usize].iter().for_each(|&rank| ways[rank as usize] -= 1);
                path.push(next);
            } else {
                visited[last as usize] = false;
                into.iter().for_each(|&rank| ways[rank as usize] += 1);
                untried.pop();
                path.pop();
            }
        }
        Outcome::Impossible
    }
}
