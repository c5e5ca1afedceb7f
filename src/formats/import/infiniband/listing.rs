//! A fabric's switches, the trunks between them, and the NICs at them, whichever tool listed it.

use super::description::{host_and_device, is_aggregation_node, switch_and_chip};
use super::ports::{Address, Cable, Kind, Node};
use super::rate::{Rate, State};
use crate::formats::import::fields::Field;
use crate::formats::text::{InputError, Source};
use crate::support::host_list::name_order;
use itertools::Itertools;
use rustc_hash::FxHashMap;

pub struct Listing {
    pub(super) switches: Vec<Switch>,
    pub(super) trunks: Vec<Trunk>,
    pub(super) nics: Vec<Nic>,
    /// Whether it holds what an earlier listing had.
    pub(super) has_history: bool,
}

#[derive(Clone)]
pub struct Switch {
    pub name: String,
    pub guid: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SwitchPort {
    /// A position in [`Listing::switches`].
    pub switch: usize,
    pub port: u32,
}

/// A cable between two switches.
#[derive(Clone, Copy)]
pub struct Trunk {
    /// The lesser first.
    pub ends: [SwitchPort; 2],
    pub state: State,
}

/// A port of an adapter, with its cable.
#[derive(Clone)]
pub struct Nic {
    pub guid: Option<u64>,
    /// Empty if its description names none, as is the device.
    pub host: String,
    pub device: String,
    pub leaf: SwitchPort,
    pub state: State,
}

/// What tells one switch chip from another.
type ChipId<'a> = (Option<u64>, [&'a str; 2]);

fn chip_id<'a>((node, address): &(Node<'a>, Address<'a>)) -> Option<ChipId<'a>> {
    (node.kind == Kind::Switch).then_some((node.guid, address.node))
}

impl Listing {
    pub(super) fn new(source: &Source, cables: &[Cable<'_>]) -> Result<Self, InputError> {
        let (switches, positions) = switches(cables);
        let at =
            |end: &(Node<'_>, Address<'_>)| Some(SwitchPort { switch: positions[&chip_id(end)?], port: end.1.port });
        let (mut trunks, mut nics) = (Vec::new(), Vec::new());
        for Cable { line, ends: [a, b], state } in cables {
            match ((at(a), a), (at(b), b)) {
                ((Some(a), _), (Some(b), _)) if a.switch == b.switch => {}
                ((Some(a), _), (Some(b), _)) => trunks.push(Trunk { ends: [a.min(b), a.max(b)], state: *state }),
                ((Some(leaf), _), (None, (node, address))) | ((None, (node, address)), (Some(leaf), _)) => {
                    if node.kind == Kind::Adapter && !is_aggregation_node(node.description) {
                        let (host, device) = host_and_device(node.description);
                        // The ports of an older card share one device.
                        let port = if address.port > 1 && !device.is_empty() {
                            format!("/{}", address.port)
                        } else {
                            String::new()
                        };
                        nics.push(Nic {
                            guid: node.guid,
                            host: host.into(),
                            device: format!("{device}{port}"),
                            leaf,
                            state: *state,
                        });
                    }
                }
                _ => {
                    let cause = "this cable joins two adapters, with no switch; write such a fabric as TOML";
                    return Err(Field::within(source, line).error(cause));
                }
            }
        }
        trunks.sort_by_key(|trunk| trunk.ends);
        nics.sort_by_cached_key(|nic| (nic.leaf, nic.device.clone()));
        let trunks = join_planes(trunks, |trunk| (trunk.ends, &mut trunk.state));
        Ok(Self { switches, trunks, nics: join_planes(nics, |nic| (nic.leaf, &mut nic.state)), has_history: false })
    }
}

/// The switches in name order, and the position of each chip's.
///
/// The chips of an XDR switch are planes, each of which takes a lane of every port. They make one
/// switch. The chips of a director are a fabric of their own, and stay apart.
fn switches<'a>(cables: &[Cable<'a>]) -> (Vec<Switch>, FxHashMap<ChipId<'a>, usize>) {
    let chips = cables.iter().flat_map(|cable| &cable.ends).filter_map(|end| Some((chip_id(end)?, end.0.description)));
    let chips = chips.unique_by(|chip| chip.0).sorted().map(|(id, description)| (id, switch_and_chip(description)));

    let mut named: Vec<(String, Vec<ChipId<'a>>)> = Vec::new();
    for (name, chips) in chips.into_group_map_by(|chip| chip.1.0) {
        let are_distinct = chips.iter().map(|chip| chip.1.1).all_unique();
        let is_director = chips.iter().any(|chip| chip.1.1.contains('/'));
        let plain = |name: &str| name.split_whitespace().join("_");
        match name {
            Some(name) if are_distinct && !is_director => {
                named.push((plain(name), chips.iter().map(|chip| chip.0).collect()));
            }
            Some(name) if are_distinct => {
                named.extend(
                    chips
                        .iter()
                        .map(|(id, (_, chip))| (format!("{}.{}", plain(name), chip.replace('/', ".")), vec![*id])),
                );
            }
            _ => named.extend(chips.iter().map(|&(id, _)| {
                let guid = id.0.map_or_else(|| plain(id.1[0]), |guid| format!("{guid:016x}"));
                (format!("{}-{guid}", plain(name.unwrap_or("switch"))), vec![id])
            })),
        }
    }
    named.sort_by_cached_key(|(name, chips)| (name_order(name), chips[0]));
    let positions =
        named.iter().enumerate().flat_map(|(at, (_, chips))| chips.iter().map(move |&chip| (chip, at))).collect();
    (named.into_iter().map(|(name, chips)| Switch { name, guid: chips[0].0 }).collect(), positions)
}

/// Makes one cable of the lanes that end at one port. `lanes` are sorted by that.
fn join_planes<T, K: Eq>(mut lanes: Vec<T>, parts: impl Fn(&mut T) -> (K, &mut State)) -> Vec<T> {
    let sum = |a: Rate, b: Rate| Rate { lanes: a.lanes + b.lanes, generation: a.generation.min(b.generation) };
    lanes.dedup_by(|lane, cable| {
        let ((port, lane), (first, cable)) = (parts(lane), parts(cable));
        if port == first {
            let present = cable.present.into_iter().chain(lane.present).reduce(sum);
            *cable = State { intact: sum(cable.intact, lane.intact), present };
        }
        port == first
    });
    lanes
}
