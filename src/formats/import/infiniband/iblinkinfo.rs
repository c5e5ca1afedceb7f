//! The output of `iblinkinfo`: a line for each port, under a header for each node, or with `-l` naming both itself.
//!
//! ```text
//! Switch: 0x00a1 tor1:
//!                4  3[  ] ==( 4X 106.25 Gbps Active/ LinkUp)==>         9  1[  ] "n1 mlx5_0" ( )
//! 0x00a1 "tor1"  4  3[  ] ==( 4X 106.25 Gbps Active/ LinkUp)==>  0x00c1 9  1[  ] "n1 mlx5_0" ( )
//! ```

use super::ports::{Address, Kind, Node, Port, guid, quoted, unreadable};
use super::rate::Rate;
use crate::formats::text::{InputError, Source};
use itertools::Itertools;

pub const TOOL: &str = "iblinkinfo";

pub fn recognises(text: &str) -> bool {
    text.contains("] ==(")
}

pub fn ports(source: &Source) -> Result<Vec<Port<'_>>, InputError> {
    let lines = || source.text.lines().map(str::trim);
    // `-l` does not say what is a switch, but only a switch has one GUID for several ports.
    let ports_of =
        lines().filter(|line| line.starts_with("0x")).filter_map(|line| line.split_whitespace().next()).counts();
    let (mut ports, mut section) = (Vec::new(), None);
    for line in lines() {
        let Some((own, rest)) = line.split_once("==(") else {
            if line.starts_with("0x") {
                return Err(unreadable(source, line, TOOL));
            }
            section = header(line).or(section);
            continue;
        };
        let port = || {
            let (link, far) = rest.split_once("==>")?;
            if link.contains("Down/") || far.contains("Port not available") {
                return Some(None);
            }
            let (own, far) = (End::parse(own)?, End::parse(far)?);
            let far_description = far.description?;
            let (node, addresses) = match (own.description, own.guid, far.guid) {
                (Some(description), Some(id), Some(far_id)) => {
                    let kind = if ports_of.get(id) > Some(&1) { Kind::Switch } else { Kind::Adapter };
                    (Node { kind, guid: guid(id), description }, [[id, ""], [far_id, ""]])
                }
                _ => {
                    let node: Node<'_> = section?;
                    let node = Node { guid: node.guid.or(own.guid.and_then(guid)), ..node };
                    (node, [[own.lid, node.description], [far.lid, far_description]])
                }
            };
            let (width, speed) = link.split_whitespace().next_tuple()?;
            Some(Some(Port {
                line,
                node,
                address: Address { node: addresses[0], port: own.port },
                far: Address { node: addresses[1], port: far.port },
                far_description,
                rate: Rate::parse(width, if link.contains("FDR10") { "FDR10" } else { speed }),
                is_active: link.contains("Active"),
            }))
        };
        ports.extend(port().ok_or_else(|| unreadable(source, line, TOOL))?);
    }
    Ok(ports)
}

fn header(line: &str) -> Option<Node<'_>> {
    let (kind, rest) = line.strip_suffix(':')?.split_once([':', ' '])?;
    let node = |kind, guid, description| Some(Node { kind, guid, description: str::trim(description) });
    match kind {
        "Switch" => {
            let (id, description) = rest.trim().split_once(char::is_whitespace).unwrap_or((rest.trim(), ""));
            node(Kind::Switch, guid(id), description)
        }
        "CA" => node(Kind::Adapter, None, rest),
        "Router" => node(Kind::Router, None, rest),
        _ => None,
    }
}

/// What a line says on one side of its arrow.
struct End<'a> {
    guid: Option<&'a str>,
    description: Option<&'a str>,
    lid: &'a str,
    port: u32,
}

impl<'a> End<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (before, description, after) = quoted(text).map_or((text, None, ""), |it| (it.0, Some(it.1), it.2));
        let mut words = before.split_whitespace().chain(after.split_whitespace()).peekable();
        let guid = words.next_if(|word| word.starts_with("0x"));
        let (lid, port) = words.next_tuple()?;
        Some(Self { guid, description, lid, port: port.split_once('[')?.0.parse().ok()? })
    }
}
