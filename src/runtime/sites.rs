//! Where each value of a rank's program lies during a run.
//!
//! A result arrives straight in the output, and any other value in the scratch. In place, a chunk's result has the
//! place of its input, which is handed on only when nothing can read it any more:
//!
//! - A value that is sent at most once gives its place to the merge that takes it, byte by byte as it has been sent.
//! - If the input has reached a value by single uses, and that has a single use too, each byte of the result depends on
//!   that use, and so arrives after it.
//! - Otherwise the result waits in the scratch, and is copied at the end.

use super::buffers::View;
use super::program::{Origin, Program, Value};
use std::ops::Range;

/// Keeps every value in the scratch aligned for any element.
pub const ALIGN: usize = size_of::<u64>();
/// Enough of a landing for what is always merged as soon as it arrives.
const WINDOW: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Buffer {
    Input,
    Output,
    #[default]
    Scratch,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Region {
    pub buffer: Buffer,
    pub bytes: Range<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Site {
    pub place: Region,
    /// Where its bytes wait to be merged, if the place holds the value that they are merged into.
    pub landing: Option<Region>,
}

#[derive(Debug, Default)]
pub struct Sites {
    /// By value.
    pub values: Vec<Site>,
    /// From where to where, after the last transfer.
    pub copies: Vec<(Region, Region)>,
    /// The bytes that the rank needs besides its input and output.
    pub scratch: usize,
}

impl Sites {
    pub fn new(program: &Program, view: &View<'_>, is_in_place: bool) -> Self {
        let mut sites = Self { values: Vec::with_capacity(program.values.len()), ..Self::default() };
        let ends =
            |(from, to)| (Region { buffer: Buffer::Input, bytes: from }, Region { buffer: Buffer::Output, bytes: to });
        for values in program.values.chunk_by(|a, b| a.chunk == b.chunk) {
            let has_input = values[0].origin == Origin::Input;
            let has_output = values.iter().any(|value| value.is_output);
            let (input, output) = if has_input || has_output {
                ends(view.place(values[0].chunk))
            } else {
                ends((0..view.bytes(values[0].chunk), 0..0))
            };
            sites.add_chunk(values, input, output, is_in_place && has_input && has_output);
        }
        sites.copies.extend(view.kept_shares().map(ends));
        sites
    }

    /// For a program whose first value is the whole input, and whose last is the whole output.
    #[cfg(any(feature = "python", test))]
    pub fn of_one_chunk(program: &Program, bytes: usize) -> Self {
        let [input, output] = [Buffer::Input, Buffer::Output].map(|buffer| Region { buffer, bytes: 0..bytes });
        let mut sites = Self::default();
        sites.add_chunk(&program.values, input, output, false);
        sites
    }

    /// `is_shared` says that `input` and `output` are the same memory.
    fn add_chunk(&mut self, values: &[Value], input: Region, output: Region, is_shared: bool) {
        let (first, bytes) = (self.values.len(), input.bytes.len());
        // The last value to have the input's place, and whether it and all before it have a single use.
        let (mut tenant, mut is_one_path) = (0, true);
        for (index, value) in values.iter().enumerate() {
            let held = &values[tenant];
            is_one_path &= held.sends + u32::from(held.next.is_some()) == 1;
            let (place, landing) = match value.origin {
                Origin::Input => (input.clone(), None),
                Origin::Merges(earlier) if is_shared && held.sends <= 1 && earlier.index() == first + tenant => {
                    tenant = index;
                    let never_waits = held.origin == Origin::Input && held.sends == 0;
                    (output.clone(), Some(self.reserve(if never_waits { bytes.min(WINDOW) } else { bytes })))
                }
                origin if value.is_output && (!is_shared || is_one_path && origin == Origin::Arrives) => {
                    (output.clone(), None)
                }
                _ => (self.reserve(bytes), None),
            };
            if value.is_output && place != output {
                self.copies.push((place.clone(), output.clone()));
            }
            self.values.push(Site { place, landing });
        }
    }

    fn reserve(&mut self, bytes: usize) -> Region {
        let start = self.scratch;
        self.scratch = start.saturating_add(bytes.next_multiple_of(ALIGN));
        Region { buffer: Buffer::Scratch, bytes: start..start.saturating_add(bytes) }
    }
}
