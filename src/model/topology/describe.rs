//! The figures that sum up a fabric.

use super::{Diameter, Link, LinkId, NodeId, Topology};
use crate::support::units::{Bandwidth, Picos};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// Working links that join the same kinds of node at the same cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LinkClass {
    /// "NPU-NPU", "NPU-switch" or "switch-switch", in either direction.
    pub joins: &'static str,
    pub bandwidth: Bandwidth,
    pub latency: Picos,
    /// Directed links: a duplex link counts twice.
    pub links: usize,
}

/// A fabric in a few figures. They cover only what works.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    pub classes: Vec<LinkClass>,
    /// The fewest and the most links that leave an NPU.
    pub out_degree: RangeInclusive<usize>,
    /// The fewest and the most links that enter an NPU.
    pub in_degree: RangeInclusive<usize>,
    pub diameter: Diameter,
}

impl Topology {
    pub(crate) fn describe(&self) -> Description {
        let degree = |links: fn(&Self, NodeId) -> &[LinkId]| {
            let counts = || self.healthy_npus().map(|npu| links(self, npu).len());
            counts().min().unwrap_or(0)..=counts().max().unwrap_or(0)
        };
        Description {
            classes: self.link_classes(),
            out_degree: degree(Self::outgoing),
            in_degree: degree(Self::incoming),
            diameter: Diameter::of(self),
        }
    }

    /// The classes of the working links: the most common first, then the fastest.
    pub(crate) fn link_classes(&self) -> Vec<LinkClass> {
        let mut classes = BTreeMap::new();
        for link in self.working_links().iter().map(|&id| self.link(id)) {
            let joins = self.joins(link);
            // Positive floats sort as their bits do.
            let key = (Reverse(link.bandwidth.bytes_per_second().to_bits()), link.latency, joins);
            let class = LinkClass { joins, bandwidth: link.bandwidth, latency: link.latency, links: 0 };
            classes.entry(key).or_insert(class).links += 1;
        }
        let mut classes: Vec<_> = classes.into_values().collect();
        classes.sort_by_key(|class| Reverse(class.links));
        classes
    }

    fn joins(&self, link: &Link) -> &'static str {
        let npus = usize::from(self.is_npu(link.from)) + usize::from(self.is_npu(link.to));
        ["switch-switch", "NPU-switch", "NPU-NPU"][npus]
    }
}
