//! `tacos place`.

use super::output;
use tacos::place::tpu::{Shape, Slice, Version};

const EXAMPLES: &str = "\
Examples:
  tacos place --topology 4x4 --version v6e";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The slice's shape, such as 4x4 or 4x4x8
    #[arg(long, value_name = "SHAPE")]
    topology: Option<Shape>,
    /// The TPU generation: v2, v3, v4, v5e, v5p, v6e or v7x
    #[arg(long, value_name = "NAME")]
    version: Option<Version>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (Some(version), Some(shape)) = (args.version, &args.topology) else {
        anyhow::bail!("name a slice, such as --topology 4x4 --version v6e");
    };
    let slice = Slice::new(version, shape.clone())?;
    output::print(|out| output::field(out, "Slice", format_args!("{slice}, pod type {}", slice.pod_type())))
}
