//! What the pages share: the frame, users' text and the colour scale.

use crate::model::topology::{HostNames, NodeId, Topology, short_name};
use std::io::{self, Write};

pub const GIGA: f64 = 1e9;

/// The colour of idleness, then of each tenth of full use. They darken steadily, so they also read in grey.
pub const SHADES: [&str; 11] = [
    "#dde1e6", "#e8dc4a", "#b5d93b", "#7ccd52", "#45ba70", "#22a385", "#238a8d", "#2d708e", "#39558c", "#453581",
    "#440154",
];

/// The position in [`SHADES`] of a share from 0 to 1. Only exact idleness gets the first.
pub fn shade(share: f64) -> usize {
    ((share * 10.0).ceil() as usize).min(SHADES.len() - 1)
}

pub fn write_scale(from: &str, to: &str, out: &mut dyn Write) -> io::Result<()> {
    let swatches = SHADES.map(|colour| format!("<i style='background:{colour}'></i>")).concat();
    writeln!(out, "<p class='scale'>{from} {swatches} {to}</p>")
}

/// A user's text as markup, cut to `limit` characters of at most 5 bytes each.
pub fn text(raw: &str, limit: usize) -> String {
    let mut markup = String::new();
    for (index, character) in raw.chars().enumerate() {
        match character {
            _ if index == limit => return markup + "…",
            '&' | '<' | '>' | '"' | '\'' => markup += &format!("&#{};", u32::from(character)),
            _ if character.is_control() => markup.push(char::REPLACEMENT_CHARACTER),
            _ => markup.push(character),
        }
    }
    markup
}

/// The most characters of a name in a picture.
pub const NAME_LENGTH: usize = 20;

/// A name for a picture, as markup. A long one loses its middle, since names of a kind differ at an end.
pub fn name(raw: &str) -> String {
    let (length, kept) = (raw.chars().count(), NAME_LENGTH / 2);
    if length <= NAME_LENGTH {
        return text(raw, NAME_LENGTH);
    }
    text(raw, kept - 1) + &text(&raw.chars().skip(length - kept).collect::<String>(), kept)
}

/// A long name of a host loses its domain first. This is plain text, for [`name`].
pub fn host(raw: &str) -> String {
    if raw.chars().count() > NAME_LENGTH { short_name(raw) } else { raw.to_owned() }
}

pub fn label(hosts: &HostNames<'_>, node: NodeId) -> String {
    let label = hosts.label(node);
    name(&hosts.place(node).map_or(label.clone(), |(own, _)| label.replacen(&own.name, &host(&own.name), 1)))
}

pub fn fabric_name(topology: &Topology) -> String {
    match topology.name() {
        "" => format!("{} NPUs", topology.npus()),
        name => text(name, 100),
    }
}

/// Figures side by side, each under its name. Both are markup.
pub fn write_figures<'a>(figures: impl IntoIterator<Item = (&'a str, String)>, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "<dl>")?;
    figures.into_iter().try_for_each(|(name, value)| writeln!(out, "<div><dt>{name}</dt><dd>{value}</dd></div>"))?;
    writeln!(out, "</dl>")
}

/// Writes a page around `body`. `title` is markup.
pub fn page(title: &str, out: &mut dyn Write, body: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    writeln!(
        out,
        "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n\
         <meta name='viewport' content='width=device-width, initial-scale=1'>\n\
         <meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{}</style></head>\n<body><h1>{title}</h1>",
        include_str!("page.css")
    )?;
    body(out)?;
    writeln!(out, "<footer>Written by tacos.</footer></body></html>")
}
