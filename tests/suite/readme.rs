//! Runs the examples of the README and the manual.
//!
//! In a `console` block, each `$ tacos ...` line must succeed. The lines below it, if any, must be its
//! standard output, with `...` for lines left out. A page's examples share one folder.

use crate::{Sandbox, repo_path};

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn page(path: &str) -> String {
    std::fs::read_to_string(repo_path(path)).unwrap()
}

fn matches(shown: &[&str], printed: &[&str]) -> bool {
    match shown {
        [] => printed.is_empty(),
        ["...", rest @ ..] => (0..=printed.len()).any(|skipped| matches(rest, &printed[skipped..])),
        [line, rest @ ..] => printed.first() == Some(line) && matches(rest, &printed[1..]),
    }
}

fn run_examples(path: &str) {
    let (page, sandbox) = (page(path), Sandbox::new());
    let script = format!("\n{}", blocks(&page, "console").concat());
    assert!(script.contains("$ tacos "), "{path} has no examples");
    for example in script.split("\n$ ").skip(1) {
        let lines: Vec<_> = example.lines().collect();
        let (command, shown) = (lines[0].split(" # ").next().unwrap(), &lines[1..]);
        let printed = sandbox.run(command.strip_prefix("tacos ").expect("only tacos is run")).ok();
        let same = shown.is_empty() || matches(shown, &printed.lines().collect::<Vec<_>>());
        assert!(same, "{path}: `{command}` now prints:\n{printed}");
    }
}

#[test]
fn the_readme_examples_work() {
    run_examples("README.md");
}

#[test]
fn the_first_command_of_the_readme_works() {
    let page = page("README.md");
    let arguments = blocks(&page, "sh")[0].lines().find_map(|line| line.strip_prefix("cargo run --release -- "));
    assert!(crate::tacos(arguments.unwrap()).ok().contains("Simulated time"));
}

#[test]
fn the_command_examples_work() {
    [
        "docs/commands.md",
        "docs/compare.md",
        "docs/halo.md",
        "docs/html.md",
        "docs/textbook.md",
        "docs/traces.md",
        "docs/tpu.md",
    ]
    .into_iter()
    .for_each(run_examples);
}

#[test]
fn the_example_schedule_file_is_valid() {
    let page = page("docs/schedule-file.md");
    Sandbox::new().write("s.json", blocks(&page, "json")[0]).run("verify s.json").ok();
}
