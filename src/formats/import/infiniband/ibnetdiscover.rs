//! The output of `ibnetdiscover`: a paragraph for each node, or with `--ports` a line for each port.
//!
//! ```text
//! Switch  8 "S-00a1"        # "tor1" base port 0 lid 4 lmc 0
//! [3]     "H-00c0"[1](c1)   # "n1 mlx5_0" lid 9 4xNDR
//!
//! SW 4 3 0x00a1 4x NDR - CA 9 1 0x00c1 ( 'tor1' - 'n1 mlx5_0' )
//! ```

use super::ports::{Address, Kind, Node, Port, guid, quoted, unreadable};
use super::rate::Rate;
use crate::formats::text::{InputError, Source};
use itertools::Itertools;

pub const TOOL: &str = "ibnetdiscover";

pub fn recognises(text: &str) -> bool {
    let is_start = |line: &str| line.starts_with("switchguid=0x") || line.starts_with("caguid=0x");
    let mut lines = text.lines().map(str::trim).filter(|line| line.starts_with(char::is_alphabetic));
    lines.any(|line| is_start(line) || header(line).is_some() || is_row(line))
}

pub fn ports(source: &Source) -> Result<Vec<Port<'_>>, InputError> {
    let (mut ports, mut paragraph) = (Vec::new(), None);
    for line in source.text.lines().map(str::trim) {
        let port = if line.strip_prefix('[').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
            paragraph.and_then(|header| port(line, header))
        } else if is_row(line) {
            row(line)
        } else {
            paragraph = header(line).or(paragraph);
            continue;
        };
        ports.push(port.ok_or_else(|| unreadable(source, line, TOOL))?);
    }
    Ok(ports)
}

/// The node of a paragraph, and the id by which other lines refer to it.
fn header(line: &str) -> Option<(&str, Node<'_>)> {
    let (start, rest) = line.split_once('"')?;
    let (kind, ports) = start.split_whitespace().collect_tuple()?;
    let kind = match kind {
        "Switch" => Kind::Switch,
        "Ca" | "Hca" => Kind::Adapter,
        "Rt" => Kind::Router,
        _ => return None,
    };
    let (id, comment) = rest.split_once('"').filter(|_| ports.parse::<u32>().is_ok())?;
    let description = quoted(comment).map_or(id, |it| it.1);
    Some((id, Node { kind, guid: id.strip_prefix("S-").and_then(guid), description }))
}

fn port<'a>(line: &'a str, (id, node): (&'a str, Node<'a>)) -> Option<Port<'a>> {
    let number = |text: &str| text.trim_start().strip_prefix('[')?.split_once(']')?.0.parse().ok();
    let (own, far_id, rest) = line.splitn(3, '"').collect_tuple()?;
    let (_, far_description, after) = quoted(rest)?;
    let is_rate = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit() || c == '?') && word.contains(['x', '?']);
    let rate = after.split_whitespace().find(is_rate)?;
    let port_guid = own.split(['(', ')']).nth(1).and_then(guid);
    Some(Port {
        line,
        node: Node { guid: node.guid.or(port_guid), ..node },
        address: Address { node: [id, ""], port: number(own)? },
        far: Address { node: [far_id, ""], port: number(rest)? },
        far_description,
        // The tool writes `???` for what it does not know. Anything else is damage.
        rate: match rate.contains('?') {
            true => None,
            false => Some(rate.find('x').and_then(|at| Rate::parse(&rate[..=at], &rate[at + 1..]))?),
        },
        is_active: true,
    })
}

fn row_kind(word: &str) -> Option<Kind> {
    [("SW", Kind::Switch), ("CA", Kind::Adapter), ("RT", Kind::Router)].iter().find(|it| it.0 == word).map(|it| it.1)
}

/// Whether it is a line of `--ports` that has a cable. One that has none ends in its own description.
fn is_row(line: &str) -> bool {
    line.split_whitespace()
        .next_tuple()
        .is_some_and(|(kind, _, _, id)| row_kind(kind).is_some() && id.starts_with("0x"))
        && !line.ends_with('\'')
}

fn row(line: &str) -> Option<Port<'_>> {
    let (fields, names) = line.split_once('\'')?;
    let (description, far_description) = names.rsplit_once('\'')?.0.split_once("' - '")?;
    let [kind, _, port, id, width, speed, _, _, _, far_port, far_id] = fields.split_whitespace().next_array()?;
    Some(Port {
        line,
        node: Node { kind: row_kind(kind)?, guid: guid(id), description: description.trim() },
        address: Address { node: [id, ""], port: port.parse().ok()? },
        far: Address { node: [far_id, ""], port: far_port.parse().ok()? },
        far_description: far_description.trim(),
        rate: Rate::parse(width, speed),
        is_active: true,
    })
}
