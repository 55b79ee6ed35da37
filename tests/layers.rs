//! No folders of `src/` import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex_lite::Regex;

/// For each module directly in `folder`, the others there that it names. `prefix` is the folder's own path.
fn imports(folder: &str, prefix: &str) -> BTreeMap<String, BTreeSet<String>> {
    let (root, named) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), Regex::new(&format!(r"{prefix}::(\w+)")).unwrap());
    let mut found: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    let files = walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    for file in files.filter(|file| file.extension().is_some_and(|kind| kind == "rs")) {
        let first = Path::new(file.strip_prefix(&root).unwrap().iter().next().unwrap());
        let (module, text) = (first.file_stem().unwrap().to_string_lossy(), std::fs::read_to_string(&file).unwrap());
        let others = named.captures_iter(&text).map(|each| each[1].to_owned()).filter(|other| *other != module);
        found.entry(module.to_string()).or_default().extend(others);
    }
    found
}

#[test]
fn folders_are_layers() {
    for (folder, prefix) in
        [("src", "crate"), ("src/diagnosis", "crate::diagnosis"), ("src/supervisor", "crate::supervisor")]
    {
        assert_layers(folder, imports(folder, prefix));
    }
}

fn assert_layers(folder: &str, mut left: BTreeMap<String, BTreeSet<String>>) {
    assert!(left.values().any(|others| !others.is_empty()));
    while let Some((bottom, _)) = left.iter().find(|(_, others)| others.iter().all(|other| !left.contains_key(other))) {
        left.remove(&bottom.clone());
    }
    assert!(left.is_empty(), "in {folder}, these import each other or something that does: {left:#?}");
}

/// The names at the top of the probe's package that this file imports when it runs.
fn python_imports(file: &Path, text: &str) -> Vec<String> {
    let for_mypy = Regex::new(r"(?m)^if TYPE_CHECKING:\n(?:    .*\n)+").unwrap();
    let to_top = file.iter().count();
    let import = Regex::new(&format!(r"from \.{{{to_top}}}(?:(\w+)[\w.]* import| import (\([^)]*\)|.*))")).unwrap();
    let text = for_mypy.replace_all(text, "");
    let lists = import.captures_iter(&text).filter_map(|each| each.get(1).or(each.get(2)));
    lists
        .flat_map(|list| list.as_str().split(','))
        .map(|name| name.trim_matches(['(', ')', ' ', '\n']).into())
        .collect()
}

#[test]
fn the_probes_folders_are_layers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/probe/stallcheck_probe");
    let mut found: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    let files = walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    for file in files.filter(|file| file.extension().is_some_and(|kind| kind == "py")) {
        let (inside, text) = (file.strip_prefix(&root).unwrap(), std::fs::read_to_string(&file).unwrap());
        let module = Path::new(inside.iter().next().unwrap()).file_stem().unwrap().to_string_lossy();
        let others = python_imports(inside, &text.replace("\r\n", "\n")).into_iter().filter(|other| *other != module);
        found.entry(module.to_string()).or_default().extend(others);
    }
    assert_layers("the probe", found);
}
