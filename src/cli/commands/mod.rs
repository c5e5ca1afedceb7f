//! A file or folder for each command.

pub mod calibrate;
pub mod compare;
pub mod diagnose;
pub mod export;
pub mod export_msccl;
pub mod halo;
pub mod manual;
pub mod place;
pub mod predict;
pub mod probe;
pub mod run;
pub mod sim;
pub mod step;
pub mod synth;
pub mod synth_for;
pub mod topo;
pub mod verify;
pub mod xml;
