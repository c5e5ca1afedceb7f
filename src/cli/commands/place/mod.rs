//! `tacos place`.

mod emit;
mod hosts;
mod mesh;
mod mesh_report;
mod ranking;
mod report;
mod request;
mod times;
mod tpu;
mod vnpu;
mod vnpu_manifest;
mod vnpu_report;

const EXAMPLES: &str = "\
Examples:
  tacos place --topology 4x4 --version v6e
  tacos place --chips 256 --version v5p
  tacos place --pod-type v6e-16 --num-slices 2 --emit ray
  tacos place --pod-type v5p-4x4x8 --emit gke --image IMAGE --command 'python train.py'
  tacos place --pod-type v6e-16 --mesh data=4,model=4
  tacos place --pod-type v6e-16 --inventory hosts.toml
  tacos place hosts dgx-h100 --nodes 64 --count 16
  tacos place vnpu --cores 4 --level high";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(flatten)]
    tpu: tpu::Args,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Choose a job's hosts and their rank order, and write its launch line
    Hosts(Box<hosts::Args>),
    /// Choose templates for Ascend virtual NPUs, and place jobs on them
    Vnpu(Box<vnpu::Args>),
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    match &args.command {
        Some(Command::Hosts(args)) => hosts::run(args),
        Some(Command::Vnpu(args)) => vnpu::run(args),
        None => tpu::run(&args.tpu),
    }
}
