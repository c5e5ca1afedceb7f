//! The output of `amd-smi topology`: the tables of rocm-smi, with other titles, and with GPUs named by PCI address.

use super::gpu::{Server, ServerHints};
use super::{rocm_smi, square};
use crate::formats::text::{InputError, Source};
use rustc_hash::FxHashMap;

pub fn recognises(text: &str) -> bool {
    let titles = ["ACCESS TABLE", "WEIGHT TABLE", "HOPS TABLE", "TYPE TABLE"];
    let is_titled = |line: &str| {
        let line = line.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_uppercase();
        titles.iter().any(|title| line.contains(title))
    };
    text.split_whitespace().any(is_address) && text.lines().any(is_titled)
}

/// Such as `0000:0c:00.0`.
fn is_address(word: &str) -> bool {
    let parts = || word.split([':', '.']);
    parts().map(str::len).eq([4, 2, 2, 1]) && parts().all(|part| u32::from_str_radix(part, 16).is_ok())
}

pub fn read(source: &Source, hints: &ServerHints) -> Result<Server, InputError> {
    let (mut lines, mut numbers) = (square::lines(&source.text), FxHashMap::default());
    for word in lines.iter_mut().flat_map(|line| &mut line.words) {
        let next = numbers.len();
        match word.trim_end_matches(':') {
            "TABLE" => *word = "==".into(),
            "BW" => *word = "BANDWIDTH".into(),
            address if is_address(address) => {
                *word = format!("GPU{}", numbers.entry(address.to_owned()).or_insert(next))
            }
            _ => {}
        }
    }
    rocm_smi::server(source, &lines, hints, "amd-smi topology")
}
