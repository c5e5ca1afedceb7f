//! `tacos place`.

mod vnpu;
mod vnpu_report;

use super::output;
use tacos::place::tpu::{Shape, Slice, Version};

const EXAMPLES: &str = "\
Examples:
  tacos place --topology 4x4 --version v6e";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    other: Option<Other>,
    /// The slice's shape, such as 4x4 or 4x4x8
    #[arg(long, value_name = "SHAPE")]
    topology: Option<Shape>,
    /// The TPU generation: v2, v3, v4, v5e, v5p, v6e or v7x
    #[arg(long, value_name = "NAME")]
    version: Option<Version>,
}

#[derive(clap::Subcommand)]
enum Other {
    /// Choose Ascend vNPU templates, and place jobs on a cluster's chips
    Vnpu(Box<vnpu::Args>),
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if let Some(Other::Vnpu(args)) = &args.other {
        return vnpu::run(args);
    }
    let (Some(version), Some(shape)) = (args.version, &args.topology) else {
        anyhow::bail!("name a slice, such as --topology 4x4 --version v6e");
    };
    let slice = Slice::new(version, shape.clone())?;
    output::print(|out| output::field(out, "Slice", format_args!("{slice}, pod type {}", slice.pod_type())))
}
