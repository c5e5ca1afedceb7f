//! Takes a launcher's tags out of a log, and joins the lines that they tear.
//!
//! A launcher tags each piece of output as it arrives, and a piece may end anywhere:
//!
//! ```text
//! [1,0]<stdout>:#  Rank 9 on gp[1,8]<stdout>:gpu2:51:51 [0] NCCL INFO ...
//! [1,0]<stdout>:u2 device 1
//! ```

use crate::formats::text::Span;
use anstream::adapter::strip_str;
use std::collections::BTreeMap;

/// A line as its process wrote it, without colours.
pub struct Line {
    pub tag: String,
    pub text: String,
    /// From the line of the log where it starts to that where it ends.
    pub span: Span,
}

/// Each piece's tag and text. There is at least one.
type Pieces<'a> = Vec<(&'a str, &'a str)>;

pub fn lines(log: &str) -> Vec<Line> {
    // Open MPI 5 ends each tag with a space, which the comment lines reveal.
    let is_padded = !log.contains(">:#") && !log.contains("]:#");
    let (mut whole, mut open, mut start) = (Vec::new(), BTreeMap::<String, Line>::new(), 0);
    for raw in log.split('\n') {
        let (span, line) = (start..start + raw.len(), strip_str(raw).to_string());
        start = span.end + 1;
        let new = |tag: &str, text: &str| Line { tag: tag.into(), text: text.into(), span: span.clone() };
        let pieces = match find_marked(&line) {
            Some(first) => {
                let before = &line[..first.start];
                whole.extend((!before.is_empty()).then(|| new("", before)));
                split_marked(&line, first, is_padded)
            }
            None => split_numbered(&line),
        };
        for &(tag, text) in &pieces {
            let joined = open.entry(tag.into()).or_insert_with(|| new(tag, ""));
            joined.text += text;
            joined.span.end = span.end;
        }
        whole.extend(pieces.last().and_then(|&(tag, _)| open.remove(tag)));
    }
    whole.extend(open.into_values());
    whole
}

/// The first tag that nothing else looks like: Open MPI's `[1,0]<stdout>:` or torchrun's `[default0]:`.
fn find_marked(text: &str) -> Option<Span> {
    const LONGEST: usize = 100;
    text.match_indices(':').find_map(|(colon, _)| {
        let bracket = |head: &str| {
            let length = head.strip_suffix(']')?.bytes().rev().take(LONGEST).position(|byte| byte == b'[')?;
            Some(head.len() - length - 2)
        };
        let head = &text[..colon];
        let start = match ["<stdout>", "<stderr>", "<stddiag>"].iter().find_map(|stream| head.strip_suffix(stream)) {
            Some(head) => bracket(head).unwrap_or(head.len()),
            None => bracket(head).filter(|&start| {
                let name = &head[start + 1..colon - 1];
                let role = name.trim_end_matches(|c: char| c.is_ascii_digit());
                (1..name.len()).contains(&role.len()) && role.chars().all(|c| c.is_ascii_alphabetic() || c == '_')
            })?,
        };
        Some(start..colon + 1)
    })
}

fn split_marked(line: &str, first: Span, is_padded: bool) -> Pieces<'_> {
    // What stands before the first tag is a time, and then one stands before each.
    let stamp = &line.as_bytes()[..first.start];
    let is_alike = |(a, b): (u8, &u8)| a == *b || (a.is_ascii_digit() && b.is_ascii_digit());
    let (mut pieces, mut tag, mut rest) = (Vec::new(), &line[first.clone()], &line[first.end..]);
    loop {
        rest = rest.strip_prefix(' ').filter(|_| is_padded).unwrap_or(rest);
        let Some(next) = find_marked(rest) else { break };
        let text = &rest[..next.start];
        let parts = text.len().checked_sub(stamp.len()).and_then(|at| text.split_at_checked(at));
        pieces.push((tag, parts.filter(|(_, end)| end.bytes().zip(stamp).all(is_alike)).map_or(text, |parts| parts.0)));
        (tag, rest) = (&rest[next.clone()], &rest[next.end..]);
    }
    pieces.push((tag, rest));
    pieces
}

/// The length of the tag that `text` starts with: Slurm's `0: ` or MPICH's `[0] `.
fn numbered(text: &str) -> Option<usize> {
    let digits = text.trim_start().trim_start_matches('[');
    let after = digits.trim_start_matches(|c: char| c.is_ascii_digit());
    let rest = after.strip_prefix([':', ']']).filter(|_| after.len() < digits.len())?;
    Some(text.len() - rest.strip_prefix(' ').unwrap_or(rest).len())
}

/// Messages hold such numbers too. So one within a line is a tag only if it repeats the line's own, or if it leads a
/// message of the library, which is all that the other ranks print.
fn split_numbered(line: &str) -> Pieces<'_> {
    let (mut tag, mut rest) = line.split_at(numbered(line).unwrap_or(0));
    let mut pieces = Vec::new();
    while tag.ends_with(' ') {
        let ends = rest.match_indices(&tag[tag.len() - 2..]).map(|(at, _)| at + 2);
        let spans = ends.filter_map(|end| {
            // Slurm pads its tags to one width.
            let digits = rest[..end - 2].trim_end_matches(|c: char| c.is_ascii_digit());
            let start = if tag.contains('[') { digits.strip_suffix('[')?.len() } else { end.checked_sub(tag.len())? };
            Some((start, rest.get(start..end)?, &rest[end..]))
        });
        let leads_message = |text: &str| text.split(' ').next().is_some_and(is_origin);
        let is_tag = |&(_, other, after): &(_, &str, _)| {
            other == tag || (numbered(other) == Some(other.len()) && leads_message(after))
        };
        let Some((start, next, after)) = spans.into_iter().find(is_tag) else { break };
        pieces.push((tag, &rest[..start]));
        (tag, rest) = (next, after);
    }
    pieces.push((tag, rest));
    pieces
}

/// Whether `word` is the `host:pid:tid` that starts a message of the library.
pub fn is_origin(word: &str) -> bool {
    word.matches(':').count() == 2 && !word.starts_with('[')
}
