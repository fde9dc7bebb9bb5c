//! Hashes graphs into manifest entries. No other module of this crate makes an entry.

use std::collections::BTreeMap;

use ixbuild_core::digest::Digest;
use ixbuild_core::manifest::{self, ManifestEntry, Part, Section, value};

use crate::graph::{Graph, Hash, Level, Vertex};

/// The manifest entries of a graph. Each use adds an entry for its level, so the most detailed level decides.
pub fn part(graph: &Graph) -> Part {
    let entries = graph.uses().filter_map(|(node, level, is_guess)| {
        entry(node, level)
            .map(|entry| ManifestEntry { is_guess: is_guess && entry.section.is_content(), ..entry })
    });
    Vec::from_iter(entries).into()
}

fn entry(node: &Vertex, level: &Level) -> Option<ManifestEntry> {
    let (name, file) = match node {
        Vertex::Job | Vertex::Command => (manifest::COMMAND.into(), None),
        Vertex::Path(path) => (path.clone(), None),
        Vertex::Function { name, file } => (name.clone(), file.clone()),
    };
    let hashed = |hash: &Hash| value(hash.digest, hash.executable);
    let part_of = |section, part: &str, hash| ManifestEntry {
        file: Some(name.clone()),
        ..ManifestEntry::new(section, format!("{name}:{part}"), hashed(hash))
    };
    let (section, value) = match level {
        Level::Passed => return None,
        Level::Exists => (Section::Present, "".into()),
        Level::Absent => (Section::Absent, "".into()),
        Level::Link(target) => (Section::Link, target.clone()),
        Level::Submodule(state) => (Section::Submodule, state.clone()),
        Level::Effects(tokens) => (Section::Effects, value(Digest::of(tokens), false)),
        Level::Commands { tokens, executable } => {
            let section =
                if matches!(node, Vertex::Function { .. }) { Section::Function } else { Section::Script };
            (section, value(Digest::of(tokens), *executable))
        }
        Level::Python(meaning) => (Section::Python, hashed(meaning)),
        Level::Yaml { selector: None, meaning } => (Section::Recipe, hashed(meaning)),
        Level::Yaml { selector: Some(selector), meaning } => {
            return Some(part_of(Section::Recipe, selector, meaning));
        }
        Level::Library { unit, words } => return Some(part_of(Section::Library, unit, words)),
        Level::Bytes(bytes) => (Section::File, hashed(bytes)),
    };
    Some(ManifestEntry { section, name, value, file, is_guess: false })
}

/// Merges the parts of several node families. Where their entries differ, the hash says which family has which.
pub fn merge(by_family: &[(&Option<String>, Part)]) -> Part {
    let mut all: BTreeMap<_, Vec<(&str, &ManifestEntry)>> = BTreeMap::new();
    for (family, part) in by_family {
        for entry in part.entries() {
            let versions = all.entry((entry.section, &entry.name)).or_default();
            versions.push((family.as_deref().unwrap_or_default(), entry));
        }
    }
    let combine = |versions: Vec<(&str, &ManifestEntry)>| {
        let is_guess = versions.iter().all(|(_, entry)| entry.is_guess);
        let first = ManifestEntry { is_guess, ..versions[0].1.clone() };
        // The effects already say which family reads a file, so an entry that only some families have need not.
        if versions.iter().all(|(_, entry)| entry.value == first.value) {
            return first;
        }
        let digest = Digest::of_parts(versions.iter().flat_map(|(family, entry)| [*family, &entry.value]));
        ManifestEntry { value: value(digest, first.value.ends_with("+x")), ..first }
    };
    all.into_values().map(combine).collect::<Vec<_>>().into()
}
