//! The crate's top-level modules form no circle, so each can be read with only those below it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The modules that the code under `path` names, leaving out its comments and its own tests.
fn imports(path: &Path, found: &mut BTreeSet<String>) {
    if path.ends_with("tests.rs") || path.ends_with("simulation") {
        return;
    }
    if path.is_dir() {
        return std::fs::read_dir(path).unwrap().for_each(|entry| imports(&entry.unwrap().path(), found));
    }
    let text = std::fs::read_to_string(path).unwrap();
    let code =
        text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines().filter(|line| !line.trim().starts_with("//"));
    for after in code.flat_map(|line| line.split("crate::").skip(1)) {
        let names = after.strip_prefix('{').map_or_else(|| vec![after], |list| list.split(", ").collect());
        found.extend(names.iter().map(|name| name.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()));
    }
}

#[test]
fn no_module_imports_one_that_imports_it() {
    let mut modules = BTreeMap::new();
    for entry in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let mut found = BTreeSet::new();
        imports(&path, &mut found);
        found.remove(&name);
        modules.insert(name, found);
    }
    assert!(modules["engine"].contains("progress"));
    let is_leaf = |found: &BTreeSet<String>, left: &BTreeMap<_, _>| found.iter().all(|name| !left.contains_key(name));
    while let Some(leaf) = modules.iter().find(|(_, found)| is_leaf(found, &modules)).map(|(name, _)| name.clone()) {
        modules.remove(&leaf);
    }
    assert!(modules.is_empty(), "there is a circle among {modules:#?}");
}
