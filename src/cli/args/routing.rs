//! `--routing`, for the commands that predict a library.

use super::Given;
use crate::tools::predict::{Predictor, Routing};

#[derive(clap::Args)]
pub struct RoutingArgs {
    /// How the switches spread a predicted library's connections over the spines
    #[arg(long, value_name = "KIND", default_value = "adaptive", ignore_case = true)]
    routing: RoutingKind,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RoutingKind {
    /// Evenly
    Adaptive,
    /// By a hash of each connection; the time is the median over many seeded hashes
    Ecmp,
}

impl RoutingArgs {
    /// Notes if the fabric leaves its switches no choice.
    pub fn on(&self, predictor: &Predictor<'_>, seed: u64, given: &Given) -> Routing {
        if predictor.fabric.network.edges.is_empty() {
            given.note_idle("routing", "the fabric has no links between the switches of a network");
        }
        match self.routing {
            RoutingKind::Adaptive => Routing::Adaptive,
            RoutingKind::Ecmp => Routing::Ecmp { seed },
        }
    }
}
