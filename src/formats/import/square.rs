//! The square tables that `rocm-smi` and `npu-smi` print, with a row and a column for each device.

use super::gpu::{Gpu, Kind, Links, MAX_PARTS, Part, Pcie, Server, ServerHints, Vocabulary};
use crate::formats::text::{InputError, Source, Span};
use anstream::adapter::strip_str;
use std::collections::BTreeMap;

const WORDS: Vocabulary = Vocabulary {
    plain: &["XGMI", "PCIE", "XXXX", "X", "HCCS", "HCCS_SW", "SIO", "PIX", "PXB", "PHB", "SYS", "NA", "CPU"],
    numbered: &["GPU", "NPU", "PHY-ID"],
};

pub struct Line {
    pub span: Span,
    /// In upper case.
    pub words: Vec<String>,
}

/// The lines that hold a word.
pub fn lines(text: &str) -> Vec<Line> {
    let mut end = 0;
    let line = |line: &str| {
        let start = end;
        end += line.len();
        let plain = strip_str(line).to_string().to_ascii_uppercase();
        let words = plain
            .split(|c: char| c.is_whitespace() || "|,`*".contains(c))
            .filter(|word| !word.trim_matches(['-', ':', '>']).is_empty())
            .flat_map(|word| WORDS.unglue(word));
        Line { span: start..start + line.trim_end().len(), words: words.map(String::from).collect() }
    };
    text.split_inclusive('\n').map(line).filter(|line| !line.words.is_empty()).collect()
}

/// Two devices, and what a table says of them.
pub type Pair<T> = (usize, usize, T);

pub struct Square<'a> {
    pub header: Span,
    names: &'a [String],
    rows: Vec<(Span, &'a [String])>,
}

impl Line {
    /// The devices that it names side by side, if it is a header. Their names are one of `families` and a number.
    pub fn devices(&self, families: &[&str]) -> &[String] {
        let is_device =
            |word: &String| families.iter().any(|it| word.strip_prefix(it).is_some_and(|it| it.parse::<u32>().is_ok()));
        let from = self.words.iter().position(is_device).unwrap_or(self.words.len());
        let (devices, rest) =
            self.words[from..].split_at(self.words[from..].iter().take_while(|word| is_device(word)).count());
        if devices.len() > 1 || rest.first().is_none_or(|word| word == "CPU") { devices } else { &[] }
    }
}

impl<'a> Square<'a> {
    /// The table whose headers are the lines at `headers`, if there are any. `again` is the command that prints it.
    pub fn find(
        source: &Source,
        lines: &'a [Line],
        headers: impl Iterator<Item = usize>,
        (families, again): (&[&str], &str),
    ) -> Result<Option<Self>, InputError> {
        let mut tables = headers.map(|at| Self::read(source, lines, at, (families, again)));
        let Some(first) = tables.next().transpose()? else { return Ok(None) };
        for table in tables {
            let table = table?;
            if !table.rows.iter().map(|row| row.1).eq(first.rows.iter().map(|row| row.1)) {
                return Err(source.error_at(table.header, "a second matrix starts here; keep one server to a file"));
            }
        }
        Ok(Some(first))
    }

    fn read(
        source: &Source,
        lines: &'a [Line],
        at: usize,
        (families, again): (&[&str], &str),
    ) -> Result<Self, InputError> {
        let (header, names) = (lines[at].span.clone(), lines[at].devices(families));
        if names.len() > MAX_PARTS / 2 {
            return Err(
                source.error_at(header, format!("{} devices are too many for one server; check the file", names.len()))
            );
        }
        let row = |(name, index): (&String, usize)| {
            let line = lines.get(index).and_then(|line| Some((line, line.words.iter().position(|word| word == name)?)));
            let cells =
                line.and_then(|(line, at)| Some((line.span.clone(), line.words.get(at + 1..=at + names.len())?)));
            let span = lines.get(index).map_or(header.clone(), |line| line.span.clone());
            cells.ok_or_else(|| {
                source.error_at(
                    span,
                    format!("the row of {name} is missing or cut short; save the whole output of `{again}`"),
                )
            })
        };
        let rows = names.iter().zip(at + 1..).map(row).collect::<Result<_, _>>()?;
        Ok(Self { header, names, rows })
    }

    pub fn size(&self) -> usize {
        self.names.len()
    }

    /// An error about the pair of `a` and `b`, at the row of `a`.
    pub fn error(&self, source: &Source, (a, b): (usize, usize), cause: &str) -> InputError {
        source.error_at(self.rows[a].0.clone(), format!("from {} to {}: {cause}", self.names[a], self.names[b]))
    }

    /// Each pair of devices with what `read` makes of its cell, which must be the same both ways.
    pub fn pairs<T: PartialEq>(
        &self,
        source: &Source,
        wanted: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<Pair<T>>, InputError> {
        let cell = |a: usize, b: usize| {
            let (span, cells) = &self.rows[a];
            let cause =
                || format!("{:?}, from {} to {}, is not {wanted}; mend it", cells[b], self.names[a], self.names[b]);
            read(&cells[b]).ok_or_else(|| source.error_at(span.clone(), cause()))
        };
        let pair = |(a, b): (usize, usize)| match (cell(a, b)?, cell(b, a)?) {
            (there, back) if there == back => Ok((a, b, there)),
            _ => Err(source.error_at(
                self.rows[b].0.clone(),
                format!("{} and {} disagree about their link; mend one row", self.names[a], self.names[b]),
            )),
        };
        (0..self.size()).flat_map(|a| (a + 1..self.size()).map(move |b| (a, b))).map(pair).collect()
    }

    /// The server of these devices. `cpus` and `switches` label the CPU and the PCIe switch of each.
    pub fn server(
        &self,
        (gpu, links): (Gpu, Links),
        [cpus, switches]: [&[usize]; 2],
        hints: &ServerHints,
        notes: Vec<String>,
    ) -> Server {
        let pcie = hints.pcie.unwrap_or(Pcie(gpu.pcie));
        let part = |kind, parent| Part { kind, parent, speed: pcie.speed(16) };
        let mut sockets = cpus.to_vec();
        sockets.sort_unstable();
        sockets.dedup();
        let mut tree = vec![part(Kind::System, None)];
        tree.extend(sockets.iter().map(|_| part(Kind::Cpu, Some(0))));
        let mut placed = BTreeMap::new();
        for (device, (cpu, switch)) in cpus.iter().zip(switches).enumerate() {
            // Even a lone device has a switch, so that a NIC can go beside it.
            let parent = *placed.entry(switch).or_insert_with(|| {
                tree.push(part(Kind::Switch, Some(1 + sockets.partition_point(|socket| socket < cpu))));
                tree.len() - 1
            });
            tree.push(part(Kind::Gpu(device), Some(parent)));
        }
        Server {
            span: self.header.clone(),
            gpu: Some(gpu),
            names: self.names.to_vec(),
            tree,
            devices: BTreeMap::new(),
            links,
            link_speed: gpu.speed(),
            peer_to_peer: gpu.p2p,
            nvlink_only: hints.nvlink_only,
            notes,
            pcie_notes: Vec::new(),
        }
    }
}

/// The model of `--gpu`, which must be one of `vendor`'s, or else `usual`.
pub fn model(hints: &ServerHints, vendor: &str, usual: Option<&str>) -> Result<Gpu, String> {
    let own = || Gpu::all().iter().copied().filter(|gpu| gpu.vendor == vendor);
    let names = crate::support::names::joined(own().map(|gpu| gpu.name), ", ");
    match hints.gpu.or(own().find(|gpu| Some(gpu.name) == usual)) {
        _ if hints.nvlink.is_some() => {
            Err("the table shows the links; remove --nvlink, which is for files without them".into())
        }
        Some(gpu) if gpu.vendor == vendor => Ok(gpu),
        Some(gpu) => {
            Err(format!("this is {vendor}'s tool, and --gpu {} is not their model; give one of {names}", gpu.name))
        }
        None => Err(format!("the output does not tell which GPU this is; give --gpu with one of {names}")),
    }
}
