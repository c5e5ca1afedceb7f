//! The imports, held against the table of modules in docs/internals/architecture.md.

use crate::repo_path;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The modules that each one imports.
type Graph = BTreeMap<String, BTreeSet<String>>;

/// Each module's row, counted from the top.
fn rows() -> BTreeMap<String, usize> {
    let page = std::fs::read_to_string(repo_path("docs/internals/architecture.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| `src/` |")).skip(2);
    let cells = table.map_while(|line| line.strip_prefix('|')?.split('|').next());
    let names = cells.enumerate().flat_map(|(row, cell)| cell.split('`').skip(1).step_by(2).map(move |it| (it, row)));
    names.map(|(name, row)| (name.trim_end_matches('/').trim_end_matches(".rs").to_owned(), row)).collect()
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => {
            path.extension().filter(|&extension| extension == "rs").map(|_| path.to_owned()).into_iter().collect()
        }
    }
}

/// The files of src/ that are no tests and not the root, each with the path of its module.
fn modules() -> BTreeMap<Vec<String>, PathBuf> {
    let root = repo_path("src");
    let module = |file: &Path| {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        path.iter().filter(|&name| name != "mod").map(|name| name.to_str().unwrap().to_owned()).collect()
    };
    let files = sources(&root).into_iter().filter(|file| !file.ends_with("tests.rs") && !file.ends_with("lib.rs"));
    files.map(|file| (module(&file), file)).collect()
}

/// Every path in `code` that starts with `crate` or `super`, from the crate's root. Comments and unit tests are left out.
fn imports(module: &[String], code: &str) -> Vec<Vec<String>> {
    let lines = code.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    let mut is_inline = false;
    let lines = lines.filter(|line| !line.trim_start().starts_with("//")).map(|line| {
        // Within a module that is written inline, the first `super` is the file itself.
        is_inline = (line.contains("mod ") && line.ends_with('{')) || (is_inline && line != "}");
        if is_inline { line.replace("super::", "self::").replace("self::self::", "super::") } else { line.to_owned() }
    });
    let code = lines.collect::<Vec<_>>().join(" ");
    let starts = code.match_indices("crate::").chain(code.match_indices("super::"));
    let starts = starts.filter(|&(at, _)| !code[..at].ends_with("::"));
    let mut paths = Vec::new();
    for (at, _) in starts {
        follow(&code[at..], module.to_vec(), &mut paths);
    }
    paths
}

/// Adds the paths of the use tree at the start of `text`, and returns what comes after it.
fn follow<'a>(text: &'a str, mut path: Vec<String>, paths: &mut Vec<Vec<String>>) -> &'a str {
    if let Some(mut rest) = text.trim_start().strip_prefix('{') {
        loop {
            rest = follow(rest, path.clone(), paths);
            let (mark, after) = rest[rest.find([',', '}']).unwrap()..].split_at(1);
            rest = after;
            if mark == "}" {
                return rest;
            }
        }
    }
    let text = text.trim_start();
    let (name, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
    match name {
        "" => return rest,
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        "self" => {}
        _ => path.push(name.to_owned()),
    }
    if let Some(rest) = rest.strip_prefix("::") {
        return follow(rest, path, paths);
    }
    paths.push(path);
    rest
}

/// A module that `from` imports, and so on, until one imports `to`.
fn chain<'a>(graph: &'a Graph, from: &'a str, to: &str, seen: &mut BTreeSet<&'a str>) -> Option<String> {
    let mut next = graph.get(from).filter(|_| seen.insert(from))?.iter();
    let rest = next.find_map(|next| if next == to { Some(next.clone()) } else { chain(graph, next, to, seen) })?;
    Some(format!("{from} -> {rest}"))
}

#[test]
fn the_checks_see_nested_imports_and_long_cycles() {
    let found =
        imports(&["a".into(), "b".into()], "use crate::{c::{self, D as E}, f,\n};\n// crate::x\nsuper::g::h();");
    assert_eq!(found.iter().map(|path| path.join("::")).collect::<Vec<_>>(), ["c", "c::D", "f", "a::g::h"]);
    let graph =
        [("a", "b"), ("b", "c"), ("c", "a"), ("d", "a")].map(|(from, to)| (from.into(), [to.into()].into())).into();
    let cycle = |module| chain(&graph, module, module, &mut BTreeSet::new());
    assert_eq!((cycle("a").as_deref(), cycle("d")), (Some("a -> b -> c -> a"), None));
}

/// The files and folders right inside a folder are siblings. An item that the folder re-exports counts as its file's.
#[test]
fn siblings_form_no_cycle() {
    let (modules, mut graph) = (modules(), Graph::new());
    let home = |folder: &[String], name: &String| {
        let child = [folder, std::slice::from_ref(name)].concat();
        if modules.contains_key(&child) {
            return Some(child);
        }
        let text = std::fs::read_to_string(&modules[folder]).unwrap();
        let exports = text.replace("pub(crate) use ", "pub use ").replace("pub(super) use ", "pub use ");
        let export = imports(&child, &exports.replace("pub use ", "super::"))
            .into_iter()
            .find(|export| export.len() > child.len() && export.last() == Some(name))?;
        Some(export[..child.len()].to_vec()).filter(|home| home.starts_with(folder) && modules.contains_key(home))
    };
    for (module, file) in &modules {
        for path in imports(module, &std::fs::read_to_string(file).unwrap()) {
            let depth = module.iter().zip(&path).take_while(|(a, b)| a == b).count();
            // A topology is made by its builder and holds its hosts, which are found on a topology.
            if depth == 0 || depth == module.len() || module[..depth] == ["model", "topology"] {
                continue;
            }
            let other = path.get(depth).and_then(|name| home(&module[..depth], name));
            let other = other.filter(|other| *other != module[..=depth]).map(|other| other.join("::"));
            graph.entry(module[..=depth].join("::")).or_default().extend(other);
        }
    }
    assert!(graph["model::collective"].contains("model::topology"));
    assert!(graph["model::collective::layout"].contains("model::collective::job"));
    let cycles: Vec<_> =
        graph.keys().filter_map(|module| chain(&graph, module, module, &mut BTreeSet::new())).collect();
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn imports_point_down_the_table() {
    let (rows, root) = (rows(), repo_path("src"));
    for (module, file) in modules() {
        let own = rows.get(&module[0]).unwrap_or_else(|| panic!("the table has no row for {}", module[0]));
        let paths = imports(&module, &std::fs::read_to_string(&file).unwrap());
        for layer in paths.iter().filter_map(|path| path.first()).filter(|&layer| *layer != module[0]) {
            assert!(rows.get(layer).is_some_and(|row| row > own), "{} imports crate::{layer}", file.display());
        }
    }
    for module in rows.keys() {
        assert!(root.join(module).exists() || root.join(format!("{module}.rs")).exists(), "there is no src/{module}");
    }
}

#[test]
fn only_the_command_line_knows_clap_and_anyhow() {
    for (_, file) in modules().into_iter().filter(|(module, _)| module[0] != "cli") {
        let text = std::fs::read_to_string(&file).unwrap();
        assert!(!text.contains("clap::") && !text.contains("anyhow::"), "{}", file.display());
    }
}

/// A judge that shared code with what it judges would share its mistakes.
#[test]
fn the_interpreter_knows_nothing_of_the_exporter() {
    for file in sources(&repo_path("src/judge/msccl")) {
        assert!(!std::fs::read_to_string(&file).unwrap().contains("msccl::"), "{}", file.display());
    }
}

#[test]
fn the_timing_rule_has_one_home() {
    let homes = ["src/model/cost.rs", "src/judge/verify", "src/support/units"].map(repo_path);
    let mut copies = sources(&repo_path("src"));
    copies.retain(|file| {
        let text = std::fs::read_to_string(file).unwrap();
        let calls = ["wire_time(", "::wire_time", ".hold(", "LinkModel::hold"].iter().any(|call| text.contains(call));
        calls && !homes.iter().any(|home| file.starts_with(home))
    });
    assert!(copies.is_empty(), "time messages through src/model/cost.rs in {copies:#?}");
}

#[test]
fn the_verifier_has_a_timing_rule_of_its_own() {
    for file in sources(&repo_path("src/judge/verify")) {
        let text = std::fs::read_to_string(&file).unwrap();
        for shared in ["cost::", ".crossing(", ".overhead(", ".per_byte(", ".hold(", ".arrival(", ".arrivals("] {
            assert!(!text.contains(shared), "{} uses {shared}", file.display());
        }
    }
}

/// The portfolio's table alone says who runs.
#[test]
fn no_engine_reads_the_options_or_knows_the_portfolio() {
    for (module, file) in modules().into_iter().filter(|(module, _)| module.join("::").starts_with("synth::engines")) {
        for path in imports(&module, &std::fs::read_to_string(&file).unwrap()) {
            let is_barred = |name: &String| ["Options", "Effort", "portfolio", "solve"].contains(&name.as_str());
            assert!(!path.iter().any(is_barred), "{} imports {path:?}", file.display());
        }
    }
}
