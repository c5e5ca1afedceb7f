//! Runs the examples of the README and the manual.
//!
//! In a `console` block, each `$ tacos ...` line must succeed, unless it ends in `# exits with N`. The lines below
//! it, if any, must be its standard output, and then any error, with `...` for lines left out, `…` for any text within a
//! line, and `~N` for a number within 3% of N, such as the result of a search. `$ cat FILE` makes the file that it
//! shows, and `$ cd FOLDER` brings the files of that folder. A page's examples share one folder.

use crate::{Sandbox, repo_path};
use rayon::prelude::*;
use std::path::Path;

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn page(path: &str) -> String {
    std::fs::read_to_string(repo_path(path)).unwrap()
}

/// Splits `text` after the number that it starts with.
fn number(text: &str) -> Option<(f64, &str)> {
    let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((digits.parse().ok()?, rest))
}

fn fits(shown: &str, printed: &str) -> bool {
    let Some(at) = shown.find(['…', '~']) else { return shown == printed };
    let Some(printed) = printed.strip_prefix(&shown[..at]) else { return false };
    if let Some(rest) = shown[at..].strip_prefix('…') {
        return (0..=printed.len()).filter_map(|skipped| printed.get(skipped..)).any(|tail| fits(rest, tail));
    }
    let (about, rest) = number(&shown[at + 1..]).expect("a number follows ~");
    number(printed).is_some_and(|(exact, tail)| (exact / about - 1.0).abs() <= 0.03 && fits(rest, tail))
}

#[test]
fn an_example_may_round_or_leave_out_only_what_it_marks() {
    assert!(fits("Time ~12800 us (…)", "Time 12963.486 us (the 30 links)"));
    for printed in ["Time 13300 us (links)", "Time 12800 ms (links)", "Time 12800 us", "Time none us (links)"] {
        assert!(!fits("Time ~12800 us (…)", printed), "{printed}");
    }
}

fn matches(shown: &[&str], printed: &[&str]) -> bool {
    match shown {
        [] => printed.is_empty(),
        ["...", rest @ ..] => (0..=printed.len()).any(|skipped| matches(rest, &printed[skipped..])),
        [line, rest @ ..] => printed.first().is_some_and(|first| fits(line, first)) && matches(rest, &printed[1..]),
    }
}

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for file in from.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let target = to.join(file.file_name().unwrap());
        if file.is_dir() { copy(&file, &target) } else { _ = std::fs::copy(file, target).unwrap() }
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
        if let Some(folder) = command.strip_prefix("cd ") {
            copy(&repo_path(folder), &sandbox.path(""));
            continue;
        }
        let run = sandbox.run(command.strip_prefix("tacos ").expect("only tacos is run"));
        let printed = match lines[0].split_once("# exits with ") {
            Some((_, status)) => {
                let run = run.fails(status.parse().unwrap(), &[]);
                run.stdout + &run.stderr
            }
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

/// The pages in `folder` and in the folders below it.
fn pages(folder: &str) -> Vec<String> {
    let names = repo_path(folder).read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let paths = names.map(|name| format!("{folder}/{name}"));
    let files = paths.flat_map(|path| if repo_path(&path).is_dir() { pages(&path) } else { vec![path] });
    files.filter(|path| path.ends_with(".md")).collect()
}

#[test]
fn the_examples_of_the_manual_work() {
    let has_examples = |path: &String| !blocks(&page(path), "console").is_empty();
    pages("docs").into_par_iter().filter(has_examples).for_each(|path| run_examples(&path));
}

#[test]
fn the_index_lists_every_page() {
    let index = page("docs/README.md");
    for path in pages("docs").iter().map(|path| &path["docs/".len()..]) {
        assert!(path == "README.md" || index.contains(&format!("]({path})")), "docs/README.md does not list {path}");
    }
}

#[test]
fn every_link_leads_somewhere() {
    for path in pages("docs").into_iter().chain(["README.md".to_owned()]) {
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
    let page = page("docs/reference/schedule-file.md");
    Sandbox::new().write("s.json", blocks(&page, "json")[0]).run("verify s.json").ok();
}
