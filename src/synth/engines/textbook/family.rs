//! What each algorithm tries on one group.

use super::Algorithm;
use super::dimensions::{self, Dimension};
use super::pattern::{Axis, Pattern, Scheme};
use super::rings::{self, Rings};
use super::routes::Routes;
use crate::model::collective::Kind;
use std::cell::OnceCell;

/// What a channel carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// A piece of every share.
    Shares,
    /// A piece of an all-reduce's whole buffer, up to one rank and down again.
    Whole,
    /// A piece of an all-reduce's whole buffer, which partners swap and add. It ignores the pattern.
    Exchange,
}

/// Patterns that run side by side, each on its own pieces.
pub struct Family {
    pub form: Form,
    pub patterns: Vec<Pattern>,
    /// The numbers of leading patterns that are worth trying together.
    pub counts: Vec<usize>,
}

/// One group of at least two ranks, and what is known of its place in the fabric.
pub struct Group<'a> {
    /// Its position in the job.
    pub index: usize,
    pub forward: Routes<'a>,
    /// On the transposed fabric.
    pub backward: Routes<'a>,
    /// The most patterns in a family.
    channels: usize,
    /// One-way and duplex.
    rings: [OnceCell<Rings>; 2],
}

impl<'a> Group<'a> {
    pub fn new(index: usize, forward: Routes<'a>, backward: Routes<'a>, channels: usize) -> Self {
        Self { index, forward, backward, channels, rings: Default::default() }
    }

    pub fn has_dimensions(&self) -> bool {
        dimensions::detect(&self.forward).len() > 1
    }

    /// The forms come in the same order for every group.
    pub fn families(&self, algorithm: Algorithm, kind: Kind) -> Vec<Family> {
        let whole = if kind.reduces_and_spreads() { Form::Whole } else { Form::Shares };
        let doubling = |far_first| Scheme::Doubling { far_first };
        match algorithm {
            Algorithm::Ring => vec![
                self.on_rings(false, Form::Shares, &[(Scheme::Ring, false)]),
                self.on_rings(true, Form::Shares, &[(Scheme::Ring, false), (Scheme::Ring, true)]),
            ],
            Algorithm::BidirectionalRing => {
                vec![self.on_rings(true, Form::Shares, &[false, true].map(|lean| (Scheme::BothWays { lean }, false)))]
            }
            Algorithm::Direct => vec![self.in_rank_order(Form::Shares, &[Scheme::Direct])],
            Algorithm::RecursiveHalvingDoubling => {
                let mut forms = vec![(Form::Shares, true), (Form::Shares, false)];
                if kind.reduces_and_spreads() {
                    forms.extend([(Form::Exchange, false), (Form::Whole, true)]);
                }
                forms.into_iter().map(|(form, far_first)| self.in_rank_order(form, &[doubling(far_first)])).collect()
            }
            Algorithm::DoubleBinaryTree => {
                let trees = [false, true].map(|second| Scheme::Tree { second });
                vec![self.in_rank_order(whole, &trees), self.on_rings(true, whole, &trees.map(|tree| (tree, false)))]
            }
            Algorithm::DimensionByDimension => self.by_dimension(),
            Algorithm::InSwitch => Vec::new(),
        }
    }

    fn rank_order(&self) -> Vec<u32> {
        (0..self.forward.ranks.len() as u32).collect()
    }

    fn width(&self) -> usize {
        self.forward.width().min(self.channels)
    }

    /// `schemes` once, and once for each of the equal routes between neighbours.
    fn in_rank_order(&self, form: Form, schemes: &[Scheme]) -> Family {
        let counts = vec![schemes.len(), schemes.len() * self.width()];
        let patterns = schemes.iter().cycle().take(counts[1]).map(|&scheme| Pattern::flat(self.rank_order(), scheme));
        Family { form, patterns: patterns.collect(), counts }
    }

    /// On every ring, each scheme, with whether it reverses the order.
    fn on_rings(&self, duplex: bool, form: Form, schemes: &[(Scheme, bool)]) -> Family {
        let most = if duplex { self.channels.div_ceil(2) } else { self.channels };
        let rings = self.rings[usize::from(duplex)].get_or_init(|| rings::find(&self.forward, duplex, most));
        let patterns = rings.orders.iter().flat_map(|order| {
            schemes.iter().map(|&(scheme, reversed)| {
                Pattern::flat(if reversed { order.iter().rev().copied().collect() } else { order.clone() }, scheme)
            })
        });
        let mut counts: Vec<_> = rings.counts.iter().map(|count| count * schemes.len()).collect();
        // For a small buffer a second piece only adds latency.
        counts.extend((form == Form::Shares && matches!(schemes[0].0, Scheme::BothWays { .. })).then_some(1));
        Family { form, patterns: patterns.collect(), counts }
    }

    /// A line or a ring of links is crossed both ways. A switch or a full mesh leaves a choice, made apart for the
    /// innermost one and for the others.
    fn by_dimension(&self) -> Vec<Family> {
        const CHOICES: [Scheme; 3] = [Scheme::Direct, Scheme::Doubling { far_first: true }, Scheme::Ring];
        let dimensions = dimensions::detect(&self.forward);
        let free = |dimension: &&Dimension| dimension.clique && dimension.size > 2;
        let innermost = dimensions.iter().find(free).map(|dimension| dimension.stride);
        let choices = CHOICES.len().pow(dimensions.iter().filter(free).count().min(2) as u32);
        let (axes, wired) = (dimensions.len(), dimensions.iter().any(|dimension| !dimension.clique));
        let copies = self.width().max(if wired { 2 } else { 1 });
        let mut families = Vec::new();
        for choice in 0..choices {
            let pattern = |turns: &mut dyn Iterator<Item = usize>, copy: usize| {
                let axis = |Dimension { size, stride, clique }| {
                    let choice = if Some(stride) == innermost { choice } else { choice / CHOICES.len() };
                    let scheme =
                        if clique { CHOICES[choice % CHOICES.len()] } else { Scheme::BothWays { lean: copy % 2 == 1 } };
                    Axis { size, stride, scheme }
                };
                Pattern::new(self.rank_order(), turns.map(|turn| axis(dimensions[turn % axes])))
            };
            // Pieces that start on different axes keep all of them busy.
            let rotated =
                (0..axes * copies).map(|channel| pattern(&mut (channel..channel + axes).rev(), channel / axes));
            let outer_first = (0..copies).map(|copy| pattern(&mut (0..axes).rev(), copy));
            let family = |patterns, counts| Family { form: Form::Shares, patterns, counts };
            families.push(family(rotated.collect(), vec![axes, axes * copies]));
            families.push(family(outer_first.collect(), vec![1, copies]));
            families.push(family(vec![pattern(&mut (0..axes), 0)], vec![1]));
        }
        families
    }
}
