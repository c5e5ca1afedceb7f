//! Times the release binary, whole process, and prints the tables of docs/internals/performance.md.
//!
//! `cargo bench` runs every table; `cargo bench -- speed` runs those whose name contains the word.

mod damaged;
mod files;
mod measure;
mod quality;
mod runtime;
mod speed;
mod symmetry;

fn main() -> anyhow::Result<()> {
    let filter = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    let tables: [(_, fn() -> _); 7] = [
        ("speed", speed::table),
        ("files", files::table),
        ("quality", quality::table),
        ("symmetry", symmetry::table),
        ("damaged", damaged::table),
        ("runtime", runtime::table),
        ("largest", speed::largest),
    ];
    for (name, table) in tables.into_iter().filter(|(name, _)| name.contains(&filter)) {
        println!("## {name}\n");
        table()?;
        println!();
    }
    Ok(())
}
