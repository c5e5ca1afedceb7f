//! The matrix of `nvidia-smi topo -m`, among whatever else was pasted with it.

use super::lines::{Cell, Line, PATHS, is_device, is_gpu, lines};
use crate::formats::import::gpu::MAX_PARTS;
use crate::formats::text::{InputError, Source, Span};
use itertools::Itertools;

const AGAIN: &str = "save the whole output with `nvidia-smi topo -m > topo.txt`";

/// A square, symmetric matrix: the GPUs, then the NICs.
#[derive(Clone)]
pub struct Matrix {
    pub header: Span,
    pub names: Vec<String>,
    /// For each of `names`, the NIC's device, such as `mlx5_0`, if the file tells it.
    pub devices: Vec<Option<String>>,
    pub gpus: usize,
    pub cells: Vec<Vec<Cell>>,
    /// Whether it would show NVLink, as `topo -m` does and `topo -mp` does not. `None` if nothing tells.
    pub shows_links: Option<bool>,
}

pub fn recognises(text: &str) -> bool {
    let candidates = text.lines().filter(|line| line.contains("GPU") || line.contains("gpu") || line.contains("Gpu"));
    candidates.flat_map(lines).any(|line| is_gpu(&line.words[0]) && (line.is_row() || line.has_affinity()))
}

pub fn parse(source: &Source) -> Result<Matrix, InputError> {
    let lines = lines(&source.text).collect_vec();
    let starts = lines.iter().positions(Line::is_header).chain([lines.len()]);
    let tables = starts.tuple_windows().map(|(start, end)| start..end).collect_vec();
    let matrices = tables.iter().filter(|&table| has_paths(&lines[table.clone()])).map(|table| {
        let command = table.start.checked_sub(1).map(|above| &lines[above]);
        let matrix = read(source, &lines[table.clone()])?;
        let shows_links = matrix.shows_links.or(command.and_then(asks_for_links));
        Ok(Matrix { shows_links, ..matrix })
    });
    let matrices: Vec<_> = matrices.take(3).try_collect()?;
    let second = |matrix: &Matrix| {
        source.error_at(matrix.header.clone(), "a second matrix starts here; keep one server to a file")
    };
    match &matrices[..] {
        [a, b] if b.is_pcie_of(a) => Ok(a.clone()),
        [a, b] if a.is_pcie_of(b) => Ok(b.clone()),
        [_, other, ..] => Err(second(other)),
        [only] => Ok(only.clone()),
        [] => Err(match tables.first() {
            // Reading a damaged matrix names its damage.
            Some(table) if lines[table.start].has_affinity() => return read(source, &lines[table.clone()]),
            Some(table) => source.error_at(
                lines[table.start].span.clone(),
                format!("this table shows no paths between GPUs, like that of `topo -p2p`; {AGAIN}"),
            ),
            None => source.error(format!("the matrix has no header line of GPU0, GPU1, ...; {AGAIN}")),
        }),
    }
}

/// Other tables, such as that of `topo -p2p`, have a row and a column for each GPU too.
fn has_paths(table: &[Line]) -> bool {
    let is_path = |word: &String| Cell::parse(word).is_some_and(|cell| cell != Cell::Own);
    let mut rows = table[1..].iter().take_while(|line| is_device(&line.words[0]));
    table[0].has_affinity() && table.get(1).is_some_and(Line::is_row)
        || rows.any(|row| row.words[1..].iter().any(is_path))
}

/// Whether `line` is `topo -m` or `topo -mp`, if it is either.
fn asks_for_links(line: &Line) -> Option<bool> {
    match line.words.iter().skip_while(|&word| word != "TOPO").nth(1)?.as_str() {
        "-M" | "--MATRIX" => Some(true),
        "-MP" | "--MATRIX_PCI" => Some(false),
        _ => None,
    }
}

impl Matrix {
    /// Whether this is `topo -mp` on the server of `full`.
    fn is_pcie_of(&self, full: &Self) -> bool {
        let agree = |(own, other): (&Cell, &Cell)| own == other || matches!(other, Cell::Links(_));
        self.shows_links != Some(true)
            && full.shows_links == Some(true)
            && self.names == full.names
            && self.cells.iter().flatten().zip(full.cells.iter().flatten()).all(agree)
    }
}

/// `table` holds the header, the rows, and then whatever follows them.
fn read(source: &Source, table: &[Line]) -> Result<Matrix, InputError> {
    let (header, below) = (&table[0], &table[1..]);
    let fail = |line: &Line, cause: String| source.error_at(line.span.clone(), format!("{cause}; {AGAIN}"));
    let names = header.devices();
    let size = names.len();
    let gpus = names.iter().take_while(|name| is_gpu(name)).count();
    if size > MAX_PARTS {
        return Err(fail(header, format!("the header names more than {} devices", MAX_PARTS)));
    }
    if let Some(index) = (gpus..size).find(|&index| is_gpu(&names[index])) {
        return Err(fail(header, format!("{} stands after {}, which is no GPU", names[index], names[gpus])));
    }
    if let Some(index) = (1..size).find(|&index| names[..index].contains(&names[index])) {
        return Err(fail(header, format!("the header names {} twice", names[index])));
    }

    let mut rows: Vec<&Line> = Vec::new();
    for line in below {
        let due = names.get(rows.len());
        if due == Some(&line.words[0]) {
            rows.push(line);
        } else if due.is_none() && !(line.is_row() && is_device(&line.words[0]) && line.words.len() > size) {
            break;
        } else if line.is_row() && (is_gpu(&line.words[0]) || Cell::parse(&line.words[0]).is_none()) {
            let due = due.map_or("the header has no column for it".to_owned(), |name| format!("{name} is due"));
            return Err(fail(line, format!("this is the row of {}, but {due}", line.words[0])));
        }
    }
    if rows.len() < size {
        return Err(fail(header, format!("the matrix is cut short: it has {size} columns but {} rows", rows.len())));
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
    let explains = |cell| below.iter().any(|line| line.explains(cell));
    let has_links = cells.iter().flatten().any(|cell| matches!(cell, Cell::Links(_)));
    // The legend ends with PIX, and then with NV# if the command looked for NVLink. One with SOC may be older than it.
    let lacks_links = explains("PIX") && !explains("SOC");
    let shows_links = if has_links || explains("NV#") { Some(true) } else { lacks_links.then_some(false) };
    let devices = names.iter().map(|name| device(source, name, below)).collect();
    Ok(Matrix { header: header.span.clone(), names, devices, gpus, cells, shows_links })
}

/// The legend explains a column such as `NIC0` with `NIC0: mlx5_0`. Older drivers name the column after the device.
fn device(source: &Source, column: &str, below: &[Line]) -> Option<String> {
    let explains = |line: &&Line| line.words.iter().rev().skip(1).any(|word| word.strip_suffix(':') == Some(column));
    let legend = below.iter().find(explains).and_then(|line| source.text[line.span.clone()].rsplit_once(':'));
    let name = legend.and_then(|(_, rest)| rest.split_whitespace().next());
    let name = name.map(|name| name.split(|c: char| !c.is_alphanumeric() && !"_-.".contains(c)).next().unwrap_or(name));
    name.map(str::to_owned).or_else(|| column.starts_with("MLX").then(|| column.to_ascii_lowercase()))
}
