//! The groups of a step by kind, held against those of a framework's grid of ranks.

use super::{Recipe, Unfit};
use crate::model::step::{Degrees, Parallelism, Role, Step};
use crate::model::training::Sharding;
use Parallelism::{Context, Data, Expert, Pipeline, Replicate, Shard, Tensor};

/// A framework's ranks, cut into axes, the first fastest. It has no `Data`, only that axis's two parts.
pub struct Grid(pub Vec<(Parallelism, u32)>);

impl Grid {
    /// The group of rank 0 on `kinds`.
    pub fn first_group(&self, kinds: &[Parallelism]) -> Vec<u32> {
        let (mut group, mut stride) = (vec![0], 1);
        for &(kind, size) in &self.0 {
            if kinds.contains(&kind) {
                group = (0..size).flat_map(|at| group.iter().map(move |rank| rank + at * stride)).collect();
            }
            stride *= size;
        }
        group
    }
}

/// Dense layers and experts each cut the same ranks in their own way.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layers {
    Dense,
    Experts,
}

/// The groups of one kind.
struct Family {
    layers: Layers,
    /// On the framework's grid, and on the step's.
    kinds: &'static [Parallelism],
    axes: Vec<usize>,
    first: Vec<u32>,
}

pub struct Groups<'a> {
    step: &'a Step,
    pub degrees: Degrees,
    pub has_experts: bool,
    families: Vec<Family>,
}

impl<'a> Groups<'a> {
    /// Fails unless every line runs on groups that a framework of these kinds of parallelism makes.
    pub fn new(step: &'a Step, recipe: Option<&Recipe>) -> Result<Self, Unfit> {
        let kinds = kinds(step, recipe)?;
        let of = |layers, wanted: &[Parallelism]| {
            let has = |&&(axis, kind): &&(usize, Parallelism)| match (&step.fold, layers) {
                (Some(fold), Layers::Experts) => wanted.contains(&kind) && !fold.over.contains(&axis),
                // Nested experts cut dp in two, and cp only adds to their copies.
                (None, Layers::Experts) => wanted.contains(if kind == Context { &Shard } else { &kind }),
                (_, Layers::Dense) => {
                    axis < step.axes.len() && wanted.contains(if kind == Expert { &Shard } else { &kind })
                }
            };
            Vec::from_iter(kinds.iter().filter(has).map(|it| it.0))
        };
        let size = |layers, wanted: &[Parallelism]| step.group_size(&of(layers, wanted));
        let degrees = Degrees {
            tp: size(Layers::Dense, &[Tensor]),
            cp: size(Layers::Dense, &[Context]),
            pp: size(Layers::Dense, &[Pipeline]),
            dp: size(Layers::Dense, &[Shard, Replicate]),
            dp_replicate: size(Layers::Dense, &[Replicate]),
            ep: size(Layers::Experts, &[Expert]),
            etp: size(Layers::Experts, &[Tensor]),
        };
        let has_experts = recipe.map_or(step.fold.is_some() || degrees.ep > 1, |it| it.model.router().is_some());
        let dense: [&[_]; 6] =
            [&[Tensor], &[Context], &[Pipeline], &[Replicate], &[Context, Shard], &[Shard, Replicate]];
        let experts: &[&[_]] =
            if has_experts { &[&[Tensor], &[Expert], &[Shard], &[Replicate], &[Pipeline]] } else { &[] };
        let all =
            dense.map(|it| (Layers::Dense, it)).into_iter().chain(experts.iter().map(|&it| (Layers::Experts, it)));
        let family = |(layers, kinds)| {
            let axes = of(layers, kinds);
            Family { layers, kinds, first: step.group(&axes, 0), axes }
        };
        let groups = Self { step, degrees, has_experts, families: all.map(family).collect() };
        groups.check_lines().map(|()| groups)
    }

    /// A line's groups must be those of a family, or of several together.
    fn check_lines(&self) -> Result<(), Unfit> {
        for line in &self.step.traffic {
            let wide = Vec::from_iter(line.axes.iter().copied().filter(|&axis| self.step.axis(axis).size > 1));
            let is_within = |family: &&Family| family.axes.iter().all(|axis| wide.contains(axis));
            let is_covered = |axis| self.families.iter().filter(is_within).any(|family| family.axes.contains(axis));
            // A framework numbers a group's ranks in rising order.
            if !wide.iter().all(is_covered) || line.pattern.is_ordered() && !wide.is_sorted() {
                return Err(Unfit::NoSuchGroups(self.step.names(&line.axes)));
            }
        }
        Ok(())
    }

    /// Whether the grids of the dense layers and of the experts have exactly the step's groups.
    pub fn are_those_of(&self, dense: &Grid, experts: &Grid) -> bool {
        let starts_alike = |family: &Family| {
            family.first == if family.layers == Layers::Dense { dense } else { experts }.first_group(family.kinds)
        };
        // A grid's groups are copies of its first, and those tile the ranks in only one way. Only a fold can have others.
        let has_copies = |family: &Family| {
            (1..self.step.ranks() / family.first.len() as u32).all(|group| {
                let ranks = self.step.group(&family.axes, group);
                ranks.iter().map(|rank| rank - ranks[0]).eq(family.first.iter().copied())
            })
        };
        let mut folded = self.families.iter().filter(|it| it.axes.iter().any(|&axis| axis >= self.step.axes.len()));
        self.families.iter().all(starts_alike) && folded.all(has_copies)
    }
}

/// The kind of each axis of more than one rank. `Data` becomes the part that it stands for.
fn kinds(step: &Step, recipe: Option<&Recipe>) -> Result<Vec<(usize, Parallelism)>, Unfit> {
    let kind = |name: &str, is_folded| match is_folded {
        true => Parallelism::of_experts(name),
        false => Role::of(name)?.kind,
    };
    let wide = step.all_axes().enumerate().filter(|(_, axis)| axis.size > 1).map(|(at, axis)| {
        Ok((at, kind(&axis.name, at >= step.axes.len()).ok_or_else(|| Unfit::UnknownAxis(axis.name.clone()))?))
    });
    let mut kinds = wide.collect::<Result<Vec<_>, Unfit>>()?;
    let names_shards = kinds.iter().any(|&(at, kind)| kind == Shard && at < step.axes.len());
    // Where nothing is sharded, the two parts of dp are one group.
    let is_whole = recipe.is_some_and(|it| it.training.sharding == Sharding::None);
    for (_, kind) in &mut kinds {
        *kind = match *kind {
            Data if names_shards => Replicate,
            Data => Shard,
            Replicate if is_whole => Shard,
            other => other,
        };
    }
    Ok(kinds)
}
