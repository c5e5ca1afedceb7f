//! The readers and writers of files. Every writer of a schedule expects a verified one.

pub mod chakra;
pub mod collective;
pub mod export;
mod files;
pub mod html;
pub mod import;
pub mod launch;
pub mod matrix;
pub mod model_config;
pub mod msccl;
pub mod nccl_tests;
pub mod perfetto;
pub mod rounds;
pub mod schedule;
pub mod sinfo;
pub mod step;
pub mod text;
pub mod topology;
