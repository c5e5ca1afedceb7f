//! Runs the examples of the README and the manual.
//!
//! In a `console` block, each `$ tacos ...` line must succeed, unless it ends in `# exits with N`. The lines below
//! it, if any, must be its standard output or its error, with `...` for lines left out. `$ cat FILE` makes the file
//! that it shows. A page's examples share one folder.

use crate::{Sandbox, repo_path};
use rayon::prelude::*;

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
        if let Some(file) = command.strip_prefix("cat ") {
            sandbox.write(file, shown.join("\n") + "\n");
            continue;
        }
        let run = sandbox.run(command.strip_prefix("tacos ").expect("only tacos is run"));
        let printed = match lines[0].split_once("# exits with ") {
            Some((_, status)) => run.fails(status.parse().unwrap(), &[]).stderr,
            None => run.ok(),
        };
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

fn manual() -> Vec<String> {
    let names = repo_path("docs").read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.ends_with(".md")).map(|name| format!("docs/{name}")).collect()
}

#[test]
fn the_examples_of_the_manual_work() {
    manual().par_iter().filter(|path| !blocks(&page(path), "console").is_empty()).for_each(|path| run_examples(path));
}

#[test]
fn the_readme_lists_every_page_and_every_link_leads_somewhere() {
    for path in manual().into_iter().chain(["README.md".to_owned()]) {
        assert!(path == "README.md" || page("README.md").contains(&format!("]({path})")), "{path} is not listed");
        let text = page(&path);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { repo_path(&path) } else { repo_path(&path).with_file_name(file) };
            let has_heading = |text: String| {
                let headings = text.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
                headings.map(|(_, words)| words.to_lowercase().replace(' ', "-")).any(|heading| heading == anchor)
            };
            let found = if anchor.is_empty() {
                target.exists()
            } else {
                std::fs::read_to_string(target).is_ok_and(has_heading)
            };
            assert!(found, "{path} links to {link}");
        }
    }
}

#[test]
fn the_example_schedule_file_is_valid() {
    let page = page("docs/schedule-file.md");
    Sandbox::new().write("s.json", blocks(&page, "json")[0]).run("verify s.json").ok();
}
