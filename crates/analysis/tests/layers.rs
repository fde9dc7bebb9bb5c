//! Keeps the crate's top-level modules in the layers that `lib.rs` lists, so that they form no cycle.

use std::fs::read_to_string;
use std::path::Path;

fn first_name(path: &str) -> &str {
    path.trim_start().split(|char: char| !char.is_alphanumeric() && char != '_').next().unwrap()
}

/// The names that some code takes from the crate's root, which `depth` times `super` also leads to.
fn names_from_root(code: &str, depth: usize) -> Vec<String> {
    let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = Vec::from_iter(code.lines().filter(|line| !line.trim_start().starts_with("//"))).join("\n");
    let mut names = Vec::new();
    for path in code.replace(&"super::".repeat(depth), "crate::").split("crate::").skip(1) {
        let paths = path.strip_prefix('{').map_or(first_name(path), |group| group.split(';').next().unwrap());
        names.extend(paths.split(',').map(first_name).filter(|name| !name.is_empty()).map(str::to_owned));
    }
    names
}

#[test]
fn a_module_uses_only_those_of_earlier_paragraphs_of_lib_rs() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let list = read_to_string(source.join("lib.rs")).unwrap();
    let layer = |module: &str| list.split("\n\n").position(|lines| lines.contains(&format!("mod {module};")));
    let mut uses = 0;
    for file in walkdir::WalkDir::new(&source).into_iter().map(|entry| entry.unwrap().into_path()) {
        let path = file.strip_prefix(&source).unwrap().to_str().unwrap();
        if !path.ends_with(".rs") || path == "lib.rs" {
            continue;
        }
        let (user, depth) = (first_name(path), path.trim_end_matches("/mod.rs").split('/').count());
        for used in names_from_root(&read_to_string(&file).unwrap(), depth) {
            assert!(layer(&used).is_some(), "{path} must import `{used}` from the module that defines it");
            assert!(
                used == user || layer(&used) < layer(user),
                "{path} uses `{used}`, which is not below it"
            );
            uses += 1;
        }
    }
    assert!(uses > 100, "only {uses} imports were found");
}
