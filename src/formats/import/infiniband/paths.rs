//! The switches that a job's traffic can cross.

use super::listing::Trunk;
use itertools::Itertools;
use std::collections::VecDeque;

pub fn neighbours<'a>(switches: usize, trunks: impl Iterator<Item = &'a Trunk>) -> Vec<Vec<usize>> {
    let mut neighbours = vec![Vec::new(); switches];
    for [a, b] in trunks.map(|trunk| trunk.ends.map(|end| end.switch)).unique() {
        neighbours[a].push(b);
        neighbours[b].push(a);
    }
    neighbours
}

/// How many trunks lie between each switch and the nearest of `starts`.
pub fn distances(neighbours: &[Vec<usize>], starts: impl IntoIterator<Item = usize>) -> Vec<Option<u32>> {
    let (mut distances, mut queue) = (vec![None; neighbours.len()], VecDeque::from_iter(starts.into_iter().unique()));
    queue.iter().for_each(|&start| distances[start] = Some(0));
    while let Some(switch) = queue.pop_front() {
        for &next in &neighbours[switch] {
            if distances[next].is_none() {
                distances[next] = distances[switch].map(|distance| distance + 1);
                queue.push_back(next);
            }
        }
    }
    distances
}

/// For each switch, whether it is on a shortest path between two `leaves`, with the dead trunks or without them.
pub fn between(switches: usize, trunks: &[Trunk], leaves: &[usize]) -> Vec<bool> {
    let mut is_used = vec![false; switches];
    let working = neighbours(switches, trunks.iter().filter(|trunk| trunk.state.present.is_some()));
    for neighbours in [neighbours(switches, trunks.iter()), working].iter().dedup() {
        for &start in leaves {
            let (distances, mut is_seen, mut open) =
                (distances(neighbours, [start]), vec![false; switches], leaves.to_vec());
            while let Some(switch) = open.pop() {
                if !std::mem::replace(&mut is_seen[switch], true) {
                    is_used[switch] = true;
                    open.extend(neighbours[switch].iter().filter(|&&nearer| distances[nearer] < distances[switch]));
                }
            }
        }
    }
    is_used
}
