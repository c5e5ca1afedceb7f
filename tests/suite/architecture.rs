//! The imports, held against the table of modules in docs/architecture.md.

use crate::repo_path;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Each module's row, counted from the top.
fn rows() -> BTreeMap<String, usize> {
    let page = std::fs::read_to_string(repo_path("docs/architecture.md")).unwrap();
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

/// The first name of each path from the crate's root, outside comments and unit tests.
fn imports(file: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(file).unwrap();
    let depth = file.strip_prefix(repo_path("src")).unwrap().iter().count() - usize::from(file.ends_with("mod.rs"));
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().replace(&"super::".repeat(depth), "crate::");
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let name = |path: &str| path.chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect();
    lines.flat_map(|line| line.split("crate::").skip(1)).map(name).collect()
}

#[test]
fn imports_point_down_the_table() {
    let (rows, root) = (rows(), repo_path("src"));
    for file in sources(&root).iter().filter(|file| !file.ends_with("tests.rs") && !file.ends_with("lib.rs")) {
        let top = file.strip_prefix(&root).unwrap().iter().next().unwrap();
        let module = top.to_str().unwrap().trim_end_matches(".rs");
        let own = rows.get(module).unwrap_or_else(|| panic!("docs/architecture.md has no row for {module}"));
        for import in imports(file).iter().filter(|&import| import != module) {
            assert!(rows.get(import).is_some_and(|row| row > own), "{} imports crate::{import}", file.display());
        }
    }
    for module in rows.keys() {
        assert!(root.join(module).exists() || root.join(format!("{module}.rs")).exists(), "there is no src/{module}");
    }
}

/// A judge that shared code with what it judges would share its mistakes.
#[test]
fn the_interpreter_knows_nothing_of_the_exporter() {
    for file in sources(&repo_path("src/export/interpreter")) {
        assert!(!std::fs::read_to_string(&file).unwrap().contains("msccl::"), "{}", file.display());
    }
}
