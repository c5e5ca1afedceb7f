//! Schedules in other tools' formats. Every writer expects a verified schedule.

pub mod chakra;
pub mod html;
pub mod interpreter;
pub mod msccl;
pub mod perfetto;
