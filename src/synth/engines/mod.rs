//! The engines. To add one, give it a folder here and a line in [`ENGINES`].

pub mod gossip;
pub mod groups;
pub mod matching;
pub mod overlay;
pub mod paths;
pub mod replay;
pub mod routing;
pub mod symmetry;
pub mod textbook;

use super::engine::Start;
use super::{Options, SynthError};
use crate::support::names;
use textbook::Algorithm;

/// In the order of their turns. Those that cost least on a large job come first.
pub const ENGINES: &[(&str, Start)] = &[
    (replay::NAME, replay::start),
    ("groups", groups::start),
    ("symmetry", symmetry::engine::start),
    ("matching", matching::engine::start),
    ("gossip", gossip::engine::start),
    ("overlay", overlay::engine::start),
    (paths::NAME, paths::engine::start),
    ("routing", routing::engine::start),
    ("textbook", textbook::engine::start),
];

/// The one textbook algorithm that `options` ask for, by either of their fields.
pub fn chosen_algorithm(options: &Options) -> Option<Algorithm> {
    options.algorithm.or_else(|| options.engine.as_ref()?.parse().ok())
}

/// The one engine that `options` ask for.
pub fn chosen(options: &Options) -> Result<Option<&'static str>, SynthError> {
    if chosen_algorithm(options).is_some() {
        return Ok(Some("textbook"));
    }
    let all: Vec<_> =
        ENGINES.iter().map(|engine| engine.0).chain(Algorithm::ALL.iter().map(|one| one.name())).collect();
    let choose = |name: &String| names::choose("engine", name, &all, |name| name).map_err(SynthError::UnknownEngine);
    options.engine.as_ref().map(choose).transpose()
}
