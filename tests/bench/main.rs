//! Runs the release binary, whole process, and prints the tables of docs/internals/performance.md.

mod damaged;
mod diagnose;
mod files;
mod inputs;
mod measure;
mod place;
mod predict;
mod quality;
mod runtime;
mod speed;
mod step;
mod symmetry;

use clap::Parser;
use quality::Mode;

#[derive(Parser)]
struct Args {
    /// Run only the tables whose name contains this word
    #[arg(default_value = "")]
    filter: String,
    /// Check only the quick jobs of the quality table
    #[arg(long)]
    quick: bool,
    /// Record today's results in the quality table
    #[arg(long, conflicts_with = "quick")]
    rewrite: bool,
    /// Cargo passes it to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn main() -> anyhow::Result<()> {
    let Args { filter, quick, rewrite, .. } = Args::parse();
    let mode = match (quick, rewrite) {
        (true, _) => Mode::CheckQuickPart,
        (_, true) => Mode::Rewrite,
        _ => Mode::Check,
    };
    let tables: [(_, &dyn Fn() -> _); 11] = [
        ("speed", &speed::table),
        ("files", &files::table),
        ("quality", &|| quality::table(mode)),
        ("symmetry", &symmetry::table),
        ("damaged", &damaged::table),
        ("predict", &predict::table),
        ("place", &place::table),
        ("step", &step::table),
        ("diagnose", &diagnose::table),
        ("runtime", &runtime::table),
        ("largest", &speed::largest),
    ];
    for (name, table) in tables.into_iter().filter(|(name, _)| name.contains(&filter)) {
        println!("## {name}\n");
        table()?;
        println!();
    }
    Ok(())
}
