//! Fabrics, collectives, schedules, training steps, and the rule that times a message.

pub mod collective;
pub mod cost;
pub mod gpu;
pub mod interconnect;
pub mod kernels;
pub mod library;
pub mod matrix;
pub mod schedule;
pub mod step;
pub mod topology;
pub mod training;
pub mod transformer;
