//! The text of `nvidia-smi topo -m`, as captured or pasted.

use crate::formats::import::gpu::Server;
use crate::formats::text::{InputError, Source, Span};

const AGAIN: &str = "save the whole output with `nvidia-smi topo -m > topo.txt`";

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
    fn parse(word: &str) -> Option<Self> {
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

/// A square, symmetric matrix: the GPUs, then the NICs.
pub struct Matrix {
    pub header: Span,
    pub names: Vec<String>,
    pub gpus: usize,
    pub cells: Vec<Vec<Cell>>,
}

struct Line {
    span: Span,
    /// In upper case.
    words: Vec<String>,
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
fn lines(text: &str) -> impl Iterator<Item = Line> {
    let mut end = 0;
    text.split_inclusive('\n').filter_map(move |line| {
        let start = end;
        end += line.len();
        let gap = |c: char| c.is_whitespace() || c.is_control() || "|,;\"`>␛\u{200b}".contains(c);
        // A launcher's label may be glued to the first word.
        let plain = plain(line).replace(':', ": ").replace(']', "] ");
        let words = plain.split(gap).filter(|word| !word.trim_matches(['-', ':']).is_empty());
        let words: Vec<_> = words.take(Server::MAX_PARTS + 1).map(str::to_ascii_uppercase).collect();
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

fn is_device(word: &str) -> bool {
    ["GPU", "NIC", "MLX", "CPU"].iter().any(|start| word.starts_with(start)) && !word.ends_with(':')
}

fn is_gpu(word: &str) -> bool {
    word.strip_prefix("GPU").is_some_and(|number| number.parse::<u32>().is_ok())
}

impl Line {
    fn is_row(&self) -> bool {
        // The legend explains each cell after an equals sign.
        self.words.get(1).is_some_and(|word| Cell::parse(word).is_some()) && !self.words.contains(&"=".into())
    }

    fn is_header(&self) -> bool {
        let affinity = self.words.iter().any(|word| word.starts_with("AFFINITY"));
        is_gpu(&self.words[0]) && !self.is_row() && (affinity || self.words.get(1).is_some_and(|word| is_device(word)))
    }

    /// The device columns of a header.
    fn devices(&self) -> Vec<String> {
        let end = self.words.iter().position(|word| word.ends_with("CPU") || word.ends_with("NUMA"));
        let mut names = self.words[..end.map_or(self.words.len(), |end| end + 1)].to_vec();
        if let (Some(_), Some(last)) = (end, names.pop()) {
            let glued = last.trim_end_matches("CPU").trim_end_matches("NUMA");
            names.extend((!glued.is_empty()).then(|| glued.to_owned()));
        }
        names
    }
}

pub fn recognises(text: &str) -> bool {
    let mut candidates =
        text.lines().filter(|line| line.contains("GPU") || line.contains("gpu") || line.contains("Gpu"));
    candidates.any(|line| {
        lines(line)
            .any(|line| is_gpu(&line.words[0]) && (line.is_row() || line.words.iter().any(|word| word == "AFFINITY")))
    })
}

pub fn parse(source: &Source) -> Result<Matrix, InputError> {
    let mut lines = lines(&source.text);
    let header = lines.find(Line::is_header);
    let header =
        header.ok_or_else(|| source.error(format!("the matrix has no header line of GPU0, GPU1, ...; {AGAIN}")))?;
    let fail = |line: &Line, cause: String| source.error_at(line.span.clone(), format!("{cause}; {AGAIN}"));
    let names = header.devices();
    let size = names.len();
    let gpus = names.iter().take_while(|name| is_gpu(name)).count();
    if size > Server::MAX_PARTS {
        return Err(fail(&header, format!("the header names more than {} devices", Server::MAX_PARTS)));
    }
    if let Some(index) = (gpus..size).find(|&index| is_gpu(&names[index])) {
        return Err(fail(&header, format!("{} stands after {}, which is no GPU", names[index], names[gpus])));
    }
    if let Some(index) = (1..size).find(|&index| names[..index].contains(&names[index])) {
        return Err(fail(&header, format!("the header names {} twice", names[index])));
    }

    let mut rows: Vec<Line> = Vec::new();
    for line in lines {
        if line.is_header() {
            return Err(source.error_at(line.span, "a second matrix starts here; keep one server to a file"));
        }
        let due = names.get(rows.len());
        if due == Some(&line.words[0]) {
            rows.push(line);
        } else if line.is_row() && (is_gpu(&line.words[0]) || Cell::parse(&line.words[0]).is_none()) {
            let due = due.map_or("the header has no column for it".to_owned(), |name| format!("{name} is due"));
            return Err(fail(&line, format!("this is the row of {}, but {due}", line.words[0])));
        }
    }
    if rows.len() < size {
        return Err(fail(&header, format!("the matrix is cut short: it has {size} columns but {} rows", rows.len())));
    }
    if let Some(row) = rows.iter().find(|row| row.words.len() <= size) {
        return Err(fail(row, format!("this row has {} cells, but there are {size} columns", row.words.len() - 1)));
    }

    let mut cells = vec![Vec::new(); size];
    for (a, row) in rows.iter().enumerate() {
        for (b, name) in names.iter().enumerate() {
            let (word, mirror) = (&row.words[b + 1], if a == b { "X" } else { &rows[b].words[a + 1] });
            // The CPU list may be glued to the last cell, as in NV120-31. The mirror cell tells where to cut.
            let cpus = |rest: &str| rest == "N/A" || rest.starts_with(|c: char| c.is_ascii_digit());
            let glued = b + 1 == size && word.strip_prefix(mirror).is_some_and(cpus);
            let cell = Cell::parse(word).or_else(|| Cell::parse(mirror).filter(|_| glued)).ok_or_else(|| {
                fail(row, format!("the cell for {name} is {word:?}, not X, NV<count> or one of {}", PATHS.join(", ")))
            })?;
            if (cell == Cell::Own) != (a == b) {
                return Err(fail(row, format!("the cell for {name} is {word}, but X marks the diagonal and only it")));
            }
            if b < a && cells[b][a] != cell {
                let own = &names[a];
                return Err(fail(
                    row,
                    format!("the matrix is not symmetric: {own} to {name} is {word}, back is {mirror}"),
                ));
            }
            if matches!(cell, Cell::Links(_)) && a.max(b) >= gpus {
                return Err(fail(row, format!("the cell for {name} is {word}, but NVLink joins only GPUs")));
            }
            cells[a].push(cell);
        }
    }
    Ok(Matrix { header: header.span, names, gpus, cells })
}
