//! The engines. To add one, give it a folder here and a row in the portfolio's table.

pub mod gossip;
pub mod matching;
pub mod overlay;
pub mod paths;
pub mod ports;
pub mod routing;
pub mod symmetry;
pub mod textbook;
