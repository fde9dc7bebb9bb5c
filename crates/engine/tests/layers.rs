//! Cargo keeps the crates in layers. This keeps the engine's modules so.

use std::fs::read_to_string;
use std::path::Path;

#[test]
fn a_module_uses_only_those_of_earlier_paragraphs_of_lib_rs() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let list = read_to_string(source.join("lib.rs")).unwrap();
    let layer = |module: &str| {
        list.split("\n\n").position(|paragraph| paragraph.contains(&format!("mod {module};"))).expect(module)
    };
    let mut uses = 0;
    for file in walkdir::WalkDir::new(&source).into_iter().map(|entry| entry.unwrap().into_path()) {
        if file.extension().is_none_or(|extension| extension != "rs") || file.ends_with("lib.rs") {
            continue;
        }
        let name = |text: &str| text.chars().take_while(char::is_ascii_lowercase).collect::<String>();
        let own = name(file.strip_prefix(&source).unwrap().to_str().unwrap());
        for path in read_to_string(&file).unwrap().split("crate::").skip(1) {
            let grouped = path.strip_prefix('{').map(|group| group.split('}').next().unwrap().split(", "));
            for used in grouped.map_or(vec![path], Vec::from_iter).into_iter().map(name) {
                assert!(used == own || layer(&used) < layer(&own), "{} uses `{used}`", file.display());
                uses += 1;
            }
        }
    }
    assert!(uses > 50);
}
