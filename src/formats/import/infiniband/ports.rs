//! The lines of a listing, each of which shows a cable from one end, and the cables that they pair up to.

use super::rate::{Rate, State};
use crate::formats::import::fields::Field;
use crate::formats::text::{InputError, Source};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Switch,
    Adapter,
    Router,
}

/// A switch, an adapter or a router.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    pub kind: Kind,
    /// Of an adapter, that of the port, which every tool prints.
    pub guid: Option<u64>,
    pub description: &'a str,
}

/// How the lines of a listing refer to a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address<'a> {
    /// A GUID, or a LID with a description.
    pub node: [&'a str; 2],
    pub port: u32,
}

/// A port that has a cable.
pub struct Port<'a> {
    pub line: &'a str,
    pub node: Node<'a>,
    pub address: Address<'a>,
    pub far: Address<'a>,
    /// Only this follows a `--node-name-map` in every tool.
    pub far_description: &'a str,
    pub rate: Option<Rate>,
    /// A cable may be plugged in, and yet carry no data.
    pub is_active: bool,
}

pub struct Cable<'a> {
    pub line: &'a str,
    pub ends: [(Node<'a>, Address<'a>); 2],
    pub state: State,
}

pub fn guid(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// What stands before the first quote, between that and the last, and after it.
pub fn quoted(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once('"')?;
    rest.rsplit_once('"').map(|(within, after)| (before, within.trim(), after))
}

pub fn unreadable(source: &Source, line: &str, tool: &str) -> InputError {
    Field::within(source, line).error(format!("this line is cut short or damaged; save the whole output of `{tool}`"))
}

/// The cables, each of which must be listed from both ends. `tool` prints the listing.
pub fn pair<'a>(source: &Source, ports: &[Port<'a>], tool: &str) -> Result<Vec<Cable<'a>>, InputError> {
    let refuse = |port: &Port<'_>, cause: &str| Field::within(source, port.line).error(cause);
    let mut positions = FxHashMap::default();
    for (at, port) in ports.iter().enumerate() {
        if positions.insert((port.address, port.far), at).is_some() {
            let cause = "this cable is listed twice from this end; keep one listing to a file, and if the ports have \
                         no LIDs, use `iblinkinfo -l`";
            return Err(refuse(port, cause));
        }
    }
    // Without a subnet manager no port is active, which is no fault of a cable.
    let is_managed = ports.iter().any(|port| port.is_active);
    let mut cables = Vec::new();
    for (at, port) in ports.iter().enumerate() {
        let Some(&far_at) = positions.get(&(port.far, port.address)) else {
            let cause = format!(
                "the listing is cut short: it lacks this cable's other end, port {} of {:?}; save the whole output of \
                 `{tool}`, with no option that leaves nodes out",
                port.far.port, port.far_description
            );
            return Err(refuse(port, &cause));
        };
        let far = &ports[far_at];
        if at < far_at {
            let cause = "neither end of this cable has a known width and speed; list the fabric with an \
                         infiniband-diags as new as its switches";
            let rate = port.rate.into_iter().chain(far.rate).min().ok_or_else(|| refuse(port, cause))?;
            let present = (port.is_active && far.is_active || !is_managed).then_some(rate);
            let end = |own: &Port<'a>, other: &Port<'a>| match other.far_description {
                "" => (own.node, own.address),
                description => (Node { description, ..own.node }, own.address),
            };
            cables.push(Cable {
                line: port.line,
                ends: [end(port, far), end(far, port)],
                state: State { intact: rate, present },
            });
        }
    }
    match cables.is_empty() {
        true => Err(source.error(format!("lists no cable that is up; save the whole output of `{tool}`"))),
        false => Ok(cables),
    }
}
