//! The verifier, the simulator, the bounds and the interpreter of MSCCL XML. They share no logic with what they judge.

pub mod bound;
pub mod msccl;
pub mod report;
pub mod sim;
pub mod verify;
