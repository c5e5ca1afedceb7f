//! Parses the XML. `rules.rs` decides whether the runtime would accept it.

use super::program::{Action, Block, Buffer, Gpu, Operand, Program, Protocol, Step};
use super::{CheckError, ErrorKind, XmlSpan};
use quick_xml::Reader;
use quick_xml::events::attributes::Attribute;
use quick_xml::events::{BytesStart, Event};

const NESTING: [&str; 4] = ["algo", "gpu", "tb", "step"];
/// The runtime ignores an element's attributes past this many.
const MAX_ATTRIBUTES: usize = 16;
const MAX_VALUE_BYTES: usize = 254;

struct Element<'a> {
    name: &'a str,
    attributes: Vec<Attribute<'a>>,
}

impl Element<'_> {
    fn find(&self, key: &str) -> Option<&str> {
        self.attributes.iter().take(MAX_ATTRIBUTES).find(|entry| entry.key.0 == key).map(|entry| &*entry.value)
    }

    fn text(&self, key: &str) -> Result<&str, String> {
        self.find(key).ok_or_else(|| format!("<{}> lacks {key}; add it among the first 16 attributes", self.name))
    }

    fn integer(&self, key: &str, least: i64, most: i64) -> Result<i64, String> {
        let text = self.text(key)?;
        let digits = text.trim().trim_start_matches(['-', '+']);
        if digits.len() > 1 && digits.starts_with('0') {
            return Err(format!("{key} is {text:?}, which the runtime does not read as decimal; drop the leading 0"));
        }
        let number = text.trim().parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| format!("{key} is {text:?}; give a whole number from {least} to {most}"))
    }

    fn number(&self, key: &str) -> Result<usize, String> {
        Ok(self.integer(key, 0, i32::MAX.into())? as usize)
    }

    /// A number, or none for -1.
    fn reference(&self, key: &str) -> Result<Option<usize>, String> {
        Ok(self.integer(key, -1, i32::MAX.into())?.try_into().ok())
    }

    fn optional(&self, key: &str, most: i64) -> Result<Option<u64>, String> {
        self.find(key).map(|_| Ok(self.integer(key, 0, most)? as u64)).transpose()
    }

    fn operand(&self, buffer: &str, offset: &str) -> Result<Operand, String> {
        let buffer = match self.text(buffer)? {
            "i" => Buffer::Input,
            "o" => Buffer::Output,
            "s" => Buffer::Scratch,
            other => return Err(format!("{buffer} is {other:?}; give i, o or s, even if the step does not use it")),
        };
        Ok(Operand { buffer, offset: self.integer(offset, -1, i32::MAX.into())? })
    }
}

/// The program, and notes on what was skipped.
pub fn parse(text: &str) -> Result<(Program, Vec<String>), CheckError> {
    let mut reader = Reader::from_str(text);
    let (mut program, mut notes, mut ranks) = (Program::default(), Vec::new(), None);
    // Counts of open elements: `known` ones that the format defines there, and `skipped` ones inside those.
    let (mut known, mut skipped, mut line) = (0, 0, 1);
    loop {
        let start = reader.buffer_position() as usize;
        let event = reader.read_event();
        let end = reader.buffer_position() as usize;
        let raw = text.get(start..end).unwrap_or_default();
        let blank = &raw[..raw.find('\t').unwrap_or(usize::MAX).min(raw.len() - raw.trim_start().len())];
        let place = XmlSpan { line: line + blank.matches('\n').count(), start: start + blank.len(), end };
        line += raw.matches('\n').count();
        let fail = |message: String| place.error(ErrorKind::Malformed, message);
        let broken = |error: quick_xml::Error| fail(format!("the XML is broken: {error}"));
        let mut unreadable = None;
        match &event.map_err(broken)? {
            event @ (Event::Start(tag) | Event::Empty(tag)) => {
                let element = element(tag).map_err(broken)?;
                let opens = usize::from(matches!(event, Event::Start(_)));
                unreadable = unreadable_tag(raw, &element);
                if known == 0 && (element.name != "algo" || ranks.is_some()) {
                    return Err(fail(format!(
                        "<{}> stands outside the one <algo> that an MSCCL file holds",
                        element.name
                    )));
                } else if known == NESTING.len() {
                    return Err(fail("a <step> holds no elements; end it with />".into()));
                } else if skipped > 0 || element.name != NESTING[known] {
                    skipped += opens;
                    if notes.is_empty() {
                        notes.push(format!(
                            "line {}: the runtime skips <{}> here, as was done",
                            place.line, element.name
                        ));
                    }
                } else {
                    match known {
                        0 => header(&mut program, &element, place).map(|count| ranks = Some(count)),
                        1 => gpu(&mut program, &element, place),
                        2 => block(&mut program, &element, place),
                        _ => step(&mut program, &element, place),
                    }
                    .map_err(fail)?;
                    known += opens;
                }
            }
            Event::End(_) if skipped > 0 => skipped -= 1,
            Event::End(_) => known = known.saturating_sub(1),
            Event::Comment(_) => {}
            Event::Text(_) if raw.trim().is_empty() => {
                unreadable = raw.contains('\t').then_some("a tab between elements; indent with spaces");
            }
            Event::Decl(_) | Event::PI(_) | Event::DocType(_) => unreadable = Some("a declaration; remove this line"),
            Event::Eof if known > 0 => {
                return Err(fail(format!("the file is cut short before </{}>", NESTING[known - 1])));
            }
            Event::Eof => {
                let ranks = ranks.ok_or_else(|| fail("there is no <algo>; check that it is the right file".into()))?;
                return sort(program, ranks).map(|program| (program, notes));
            }
            _ => return Err(fail("text stands between the elements; remove it, or make it a comment".into())),
        }
        program.unreadable = program.unreadable.or(unreadable.map(|what| (place, what)));
    }
}

fn element<'a>(tag: &'a BytesStart) -> Result<Element<'a>, quick_xml::Error> {
    Ok(Element { name: tag.name().0, attributes: tag.attributes().collect::<Result<_, _>>()? })
}

fn unreadable_tag(raw: &str, element: &Element) -> Option<&'static str> {
    if element.attributes.iter().any(|entry| entry.value.len() > MAX_VALUE_BYTES) {
        return Some("a value of 255 bytes or more; shorten it");
    }
    raw.split('"').step_by(2).find_map(|outside| {
        if outside.contains(['\n', '\t']) {
            Some("a line break or tab in a tag; keep the tag on one line, with spaces")
        } else if outside.contains('\'') {
            Some("single quotes; use double quotes")
        } else {
            (outside.contains(" =") || outside.contains("= ")).then_some("blanks around =; remove them")
        }
    })
}

/// Returns the number of ranks.
fn header(program: &mut Program, element: &Element, place: XmlSpan) -> Result<usize, String> {
    program.place = place;
    program.name = element.find("name").map(str::to_owned);
    program.collective = element.text("coll")?.to_owned();
    program.protocol = match element.text("proto")? {
        "Simple" => Protocol { tile: 2 << 20, depth: 2 },
        "LL" => Protocol { tile: 32 << 10, depth: 8 },
        "LL128" => Protocol { tile: 576_000, depth: 8 },
        other => return Err(format!("proto is {other:?}; give Simple, LL or LL128")),
    };
    program.channels = element.number("nchannels")?;
    program.loop_chunks = element.integer("nchunksperloop", 1, i32::MAX.into())? as usize;
    program.in_place = element.integer("inplace", 0, 1)? == 1;
    program.out_of_place = element.optional("outofplace", 1)?.map(|flag| flag == 1);
    program.min_bytes = element.optional("minBytes", i64::MAX)?;
    program.max_bytes = element.optional("maxBytes", i64::MAX)?;
    program.threads = element.optional("nthreads", i32::MAX.into())?;
    Ok(element.integer("ngpus", 1, i32::MAX.into())? as usize)
}

fn gpu(program: &mut Program, element: &Element, place: XmlSpan) -> Result<(), String> {
    let lengths = [element.number("i_chunks")?, element.number("o_chunks")?, element.number("s_chunks")?];
    program.gpus.push(Gpu { place, rank: element.number("id")?, lengths, blocks: Vec::new() });
    Ok(())
}

fn block(program: &mut Program, element: &Element, place: XmlSpan) -> Result<(), String> {
    let gpu = program.gpus.last_mut().expect("a <gpu> is open");
    gpu.blocks.push(program.blocks.len());
    program.blocks.push(Block {
        place,
        rank: gpu.rank,
        id: element.number("id")?,
        send: element.reference("send")?,
        recv: element.reference("recv")?,
        channel: element.number("chan")?,
        steps: program.steps.len()..program.steps.len(),
        receiver: None,
        sender: None,
    });
    Ok(())
}

fn step(program: &mut Program, element: &Element, place: XmlSpan) -> Result<(), String> {
    let (block, name) = (program.blocks.len() - 1, element.text("type")?);
    let action = Action::named(name)
        .ok_or_else(|| format!("type is {name:?}; the runtime executes s, r, rcs, rrs, rrc, rrcs, cpy, re and nop"))?;
    let dependency = match (element.reference("depid")?, element.reference("deps")?) {
        (Some(_), None) => return Err("depid names a block but deps is -1; name a step, or make both -1".into()),
        (id, number) => id.zip(number),
    };
    program.steps.push(Step {
        place,
        block,
        number: element.number("s")?,
        action,
        source: element.operand("srcbuf", "srcoff")?,
        destination: element.operand("dstbuf", "dstoff")?,
        count: element.reference("cnt")?.unwrap_or(0),
        dependency,
        publishes: element.integer("hasdep", 0, 1)? == 1,
        waits_for: None,
        fed_by: None,
    });
    program.blocks[block].steps.end += 1;
    Ok(())
}

/// Puts the GPUs and their blocks in the order of their ids, which must count up from 0.
fn sort(mut program: Program, ranks: usize) -> Result<Program, CheckError> {
    let misnumbered = |place: XmlSpan, tag, expected| {
        place.error(
            ErrorKind::Rule,
            format!("expected <{tag}> id {expected}; number them from 0, without gaps or repeats"),
        )
    };
    if program.gpus.len() != ranks {
        let message =
            format!("ngpus is {ranks}, but there are {} <gpu> elements; give each rank one", program.gpus.len());
        return Err(program.place.error(ErrorKind::Rule, message));
    }
    program.gpus.sort_by_key(|gpu| gpu.rank);
    for (rank, gpu) in program.gpus.iter_mut().enumerate() {
        if gpu.rank != rank {
            return Err(misnumbered(gpu.place, "gpu", rank));
        }
        gpu.blocks.sort_by_key(|&block| program.blocks[block].id);
        if let Some((id, &block)) = gpu.blocks.iter().enumerate().find(|&(id, &block)| program.blocks[block].id != id) {
            return Err(misnumbered(program.blocks[block].place, "tb", id));
        }
    }
    Ok(program)
}
