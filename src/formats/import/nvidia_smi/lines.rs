//! The lines of nvidia-smi's tables, as captured or pasted.

use crate::formats::import::gpu::{MAX_PARTS, Vocabulary};
use crate::formats::text::Span;

const WORDS: Vocabulary = Vocabulary {
    plain: &["X", "PIX", "PXB", "PHB", "NODE", "SYS", "SOC", "CPU", "NUMA"],
    numbered: &["NV", "GPU", "NIC", "MLX4_", "MLX5_", "MLX5_BOND_"],
};

/// Twice what any GPU has, and below any count with a CPU number glued to two digits.
const MOST_LINKS: u32 = 36;

/// The names of PCIe paths, from the shortest.
pub const PATHS: [&str; 5] = ["PIX", "PXB", "PHB", "NODE", "SYS"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Own,
    Links(u32),
    /// A position in [`PATHS`].
    Path(usize),
}

impl Cell {
    pub fn parse(word: &str) -> Option<Self> {
        match word {
            "X" => Some(Self::Own),
            "SOC" => Self::parse("SYS"),
            _ => match word.strip_prefix("NV") {
                Some(count) => count.parse().ok().filter(|count| (1..=MOST_LINKS).contains(count)).map(Self::Links),
                None => PATHS.iter().position(|&path| path == word).map(Self::Path),
            },
        }
    }
}

pub struct Line {
    pub span: Span,
    /// In upper case.
    pub words: Vec<String>,
}

/// Drops colour codes, also those whose escape byte was lost or spelled out in pasting.
fn plain(line: &str) -> String {
    let line = line.replace("^[[", "[").replace("\\e[", "[").replace("\\x1b[", "[").replace("\\033[", "[");
    let mut pieces = line.split('[');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        plain.push(' ');
        let code = piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        plain += code.strip_prefix(['m', 'M']).unwrap_or(piece);
    }
    plain
}

/// The lines that hold a word.
pub fn lines(text: &str) -> impl Iterator<Item = Line> {
    let mut end = 0;
    text.split_inclusive('\n').filter_map(move |line| {
        let start = end;
        end += line.len();
        let gap = |c: char| c.is_whitespace() || c.is_control() || "|,;\"`>␛\u{200b}".contains(c);
        // A launcher's label may be glued to the first word.
        let plain = plain(line).replace(':', ": ").replace(']', "] ").to_ascii_uppercase();
        let words = plain.split(gap).filter(|word| !word.trim_matches(['-', ':']).is_empty());
        let words: Vec<_> = words.flat_map(|word| WORDS.unglue(word)).take(MAX_PARTS + 1).map(String::from).collect();
        let words = words[prefix(&words)..].to_vec();
        (!words.is_empty()).then(|| Line { span: start..start + line.trim_end().len(), words })
    })
}

/// How many words stand before a row or a header: a host's name, a rank or a timestamp.
fn prefix(words: &[String]) -> usize {
    if words.iter().any(|word| word == "=") {
        return 0;
    }
    let cells = |at: usize| words[at..].iter().take_while(|word| Cell::parse(word).is_some()).count();
    let diagonal = |at: usize| words[at..].iter().take(cells(at) + 1).any(|word| word.starts_with('X'));
    let row = (1..words.len()).find(|&at| Cell::parse(&words[at - 1]).is_none() && cells(at) > 0 && diagonal(at));
    let first_gpu = || words.iter().position(|word| word == "GPU0").or(words.iter().position(|word| is_gpu(word)));
    let header = |&at: &usize| {
        words[at..].iter().any(|word| word.starts_with("AFFINITY")) || words[at..].iter().all(|word| is_device(word))
    };
    match row {
        Some(at) if is_device(&words[at - 1]) || cells(at) > 1 => at - 1,
        _ => first_gpu().filter(header).unwrap_or(0),
    }
}

pub fn is_device(word: &str) -> bool {
    ["GPU", "NIC", "MLX", "CPU"].iter().any(|start| word.starts_with(start)) && !word.ends_with(':')
}

pub fn is_gpu(word: &str) -> bool {
    word.strip_prefix("GPU").is_some_and(|number| number.parse::<u32>().is_ok())
}

impl Line {
    pub fn is_row(&self) -> bool {
        // The legend explains each cell after an equals sign.
        self.words.get(1).is_some_and(|word| Cell::parse(word).is_some()) && !self.words.contains(&"=".into())
    }

    pub fn is_header(&self) -> bool {
        let goes_on = self.has_affinity() || self.words.get(1).is_some_and(|word| is_device(word));
        is_gpu(&self.words[0]) && !self.is_row() && goes_on
    }

    pub fn has_affinity(&self) -> bool {
        self.words.iter().any(|word| word.starts_with("AFFINITY"))
    }

    /// Whether it is the line of a legend that explains `cell`.
    pub fn explains(&self, cell: &str) -> bool {
        self.words.windows(2).any(|pair| pair[0] == cell && pair[1] == "=")
    }

    /// The device columns of a header.
    pub fn devices(&self) -> Vec<String> {
        let end = self.words.iter().position(|word| word.ends_with("CPU") || word.ends_with("NUMA"));
        let mut names = self.words[..end.map_or(self.words.len(), |end| end + 1)].to_vec();
        if let (Some(_), Some(last)) = (end, names.pop()) {
            let glued = last.trim_end_matches("CPU").trim_end_matches("NUMA");
            names.extend((!glued.is_empty()).then(|| glued.to_owned()));
        }
        names
    }
}
