//! The link lists of ASTRA-sim's ns-3 backend and of SimAI: a header, the switches' ids, and a duplex link per line.

use super::Reading;
use super::fields::{self, Field};
use crate::formats::text::{InputError, Source};
use crate::model::gpu::Gpu;
use crate::model::topology::{NodeId, Topology, TopologyBuilder};

const HEADERS: &str = "`nodes switches links`, or SimAI's `nodes gpus_per_server nvswitches switches links gpu_type`";

pub fn recognises(text: &str) -> bool {
    let header = text.lines().find(|line| starts_with_numbers(line, 2));
    header.is_some_and(|line| starts_with_numbers(line, 3) || line.contains("bps"))
}

fn starts_with_numbers(line: &str, count: usize) -> bool {
    line.split_whitespace().take(count).filter(|word| word.bytes().all(|byte| byte.is_ascii_digit())).count() == count
}

struct Header {
    nodes: u32,
    nvswitches: u32,
    /// NVSwitches included.
    switches: u64,
    links: u32,
    /// Whether the NVSwitches of SimAI's `gpu_type` reduce.
    reduces: bool,
}

impl Header {
    fn read(line: &Field<'_>) -> Result<Self, InputError> {
        let words: Vec<_> = words(line).take(8).collect();
        let count = |index: usize| words[index].whole("a count");
        let numbers = words.iter().take_while(|word| word.whole("").is_ok()).count();
        let (nvswitches, switches, links) = match (numbers, words.len()) {
            (3, 3) => (0, count(1)?, count(2)?),
            (5, _) | (6, 6) => (count(2)?, count(3)?, count(4)?),
            (7, 7) => return Err(line.error(format!("a header of seven numbers is a fork's own; write {HEADERS}"))),
            _ => return Err(line.error(format!("expected the header {HEADERS}"))),
        };
        let nodes = count(0)?;
        Topology::check_size(nodes.into(), 2 * u64::from(links)).map_err(|error| line.error(error))?;
        let reduces = words.get(5).and_then(|word| word.text.parse::<Gpu>().ok()).is_some_and(|gpu| gpu.reduces);
        Ok(Self { nodes, nvswitches, switches: u64::from(nvswitches) + u64::from(switches), links, reduces })
    }
}

pub fn read(source: &Source) -> Reading {
    let lines = source.text.lines().map(|line| line.split('#').next().unwrap_or(line).trim());
    let lines = lines.filter(|line| !line.is_empty()).skip_while(|line| !starts_with_numbers(line, 2));
    let mut lines = lines.map(|line| Field::within(source, line)).peekable();
    let top = lines.next().ok_or_else(|| source.error(format!("the header is missing; begin with {HEADERS}")))?;
    let header = Header::read(&top)?;

    let (mut switches, mut is_switch) = (Vec::new(), vec![false; header.nodes as usize]);
    while let Some(line) = lines.next_if(|line| !line.text.contains(char::is_alphabetic) && header.switches > 0) {
        for word in words(&line) {
            let switch = word.node(header.nodes)?;
            if std::mem::replace(&mut is_switch[switch.index()], true) {
                return Err(word.error(format!("switch {switch} is listed twice; keep one of the two")));
            }
            switches.push(switch);
        }
        if switches.len() as u64 >= header.switches {
            break;
        }
    }
    let miscount = |what, promised: u64, found: usize| {
        top.error(format!("the header counts {promised} {what}, but the file lists {found}; correct one of the two"))
    };
    if switches.len() as u64 != header.switches {
        return Err(miscount("switches", header.switches, switches.len()));
    }
    // Before the links are read, since a surplus one is likely to name a surplus node too.
    let listed = lines.clone().filter(|line| starts_with_numbers(line.text, 2)).count();
    if listed > header.links as usize {
        return Err(miscount("links", header.links.into(), listed));
    }
    let (mut parts, ids) = number_nodes(&header, &switches, &is_switch);
    let mut notes = Vec::new();
    if is_switch[..parts.npus as usize].contains(&true) {
        notes.push(source.note_at(top.span.clone(), "the hosts are renumbered from 0, in the order of their ids"));
    }

    let (mut lossy, mut prose) = (None, None);
    for line in lines {
        // ns-3 stops after the last link, so files often end with an explanation.
        if parts.links.len() / 2 >= header.links as usize && !starts_with_numbers(line.text, 2) {
            prose.get_or_insert(line.span);
            continue;
        }
        let [from, to, rate, delay, loss] = &values(&line)[..] else {
            return Err(line.error("expected `src dst rate delay error_rate`, such as 0 8 400Gbps 0.0005ms 0"));
        };
        let (from, to) = fields::ends(from, to, header.nodes)?;
        parts.duplex(ids[from.index()], ids[to.index()], rate.quantity(None)?, delay.quantity(None)?);
        let share = loss.text.parse::<f64>().ok().filter(|share| (0.0..=1.0).contains(share));
        if share.ok_or_else(|| loss.error("expected an error rate from 0 to 1"))? > 0.0 {
            lossy.get_or_insert(loss.span.clone());
        }
    }
    if parts.links.len() / 2 != header.links as usize {
        return Err(miscount("links", header.links.into(), parts.links.len() / 2));
    }
    notes.extend(lossy.map(|span| source.note_at(span, "error rates are ignored; links lose nothing in this model")));
    notes.extend(prose.map(|span| source.note_at(span, "the text after the last link is ignored")));
    Ok((parts.build().map_err(|error| top.error(error))?, notes))
}

/// The nodes, and the new id of each. A switch keeps the file's id in its name.
fn number_nodes(header: &Header, switches: &[NodeId], is_switch: &[bool]) -> (TopologyBuilder, Vec<NodeId>) {
    let mut parts = Topology::builder(0);
    let mut ids = vec![NodeId(0); is_switch.len()];
    for host in (0..ids.len()).filter(|&node| !is_switch[node]) {
        ids[host] = NodeId(parts.npus);
        parts.npus += 1;
    }
    for (position, switch) in (0..).zip(switches) {
        let kind = if position < header.nvswitches { "nv" } else { "sw" };
        ids[switch.index()] = parts.switch(format!("{kind}{switch}"));
        if header.reduces && position < header.nvswitches {
            parts.reducing_switches.push(ids[switch.index()]);
        }
    }
    (parts, ids)
}

fn words<'a>(line: &Field<'a>) -> impl Iterator<Item = Field<'a>> {
    line.text.split_whitespace().map(|word| Field::within(line.source, word))
}

/// The words of a link, with a unit that stands apart joined to its number.
fn values<'a>(line: &Field<'a>) -> Vec<Field<'a>> {
    let mut values: Vec<Field<'a>> = Vec::new();
    for word in words(line).take(16) {
        match &mut values[..] {
            [_, _, .., last] if fields::is_bare(last.text) && word.text.starts_with(char::is_alphabetic) => {
                *last = Field::within(line.source, &line.source.text[last.span.start..word.span.end]);
            }
            _ => values.push(word),
        }
    }
    values
}
