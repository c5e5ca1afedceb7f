//! The arguments that several commands share.

pub mod given;
pub mod import;
pub mod inputs;
pub mod launch;
pub mod results;
pub mod routing;
pub mod schedule_arg;
pub mod search;
pub mod thresholds;

pub use {
    given::Given, import::ImportArgs, inputs::CollectiveArgs, inputs::FaultArgs, results::ResultArgs,
    routing::RoutingArgs, schedule_arg::ScheduleArg, search::SearchArgs, thresholds::Thresholds,
};
