//! The `tacos` command.

#[global_allocator]
static ALLOCATOR: tacos::CliAllocator = tacos::CliAllocator;

fn main() -> std::process::ExitCode {
    tacos::cli_main()
}
